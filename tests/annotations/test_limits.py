"""Past a limit, a file is refused by name and at once: here under a cap of 1 GiB and 20 CPU seconds."""

import struct
import sys
import zipfile
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from talisman.annotations.tree import MAX_LABEL_BYTES
from talisman.media.scan import MAX_IMAGE_BYTES
from tests.annotations.support import coco, write, write_image
from tests.support import run

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from talisman.cli.main import main
main()
"""


def refusal(folder, *arguments):
    return run(folder, sys.executable, "-c", CAPPED, *arguments, fails=True)


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def xml_entities(path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    write(path, f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><annotation>&e10;</annotation>')


def yaml_aliases(path):
    levels = "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 10}]\n" for n in range(10))
    write(path, f"l0: &l0 [ha]\n{levels}names: [*l10]")


def zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.json", bytes(2**25))


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.xml", xml_entities, "XML entities"),
        ("data.yaml", yaml_aliases, "aliases"),
        ("a.zip", zip_bomb, "over 200 times its size"),
        ("a.json", lambda path: write(path, "[" * 10**6), "nested"),
        ("data.yaml", lambda path: write(path, "names: " + "[" * 10**5), "nested"),
        ("a.json", lambda path: sparse(path, MAX_LABEL_BYTES + 1), "larger than the limit"),
        ("a.json", lambda path: sparse(path, MAX_LABEL_BYTES), "too large for the memory"),
    ],
)
def test_label_files(name, make, message, tmp_path):
    make(tmp_path / name)
    output = refusal(tmp_path, "inspect", name)
    assert name in output and message in output


def test_images(tmp_path):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    (inbox := tmp_path / "inbox").mkdir()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0))
    write(inbox / "bomb.png", b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(2**24))))
    sparse(inbox / "huge.jpg", MAX_IMAGE_BYTES + 1)
    output = refusal(tmp_path, "embed", "inbox", "--out", "out")
    assert (
        "bomb.png: it has more than 120,000,000 pixels" in output and "huge.jpg: it is larger than" in output
    )


@pytest.mark.parametrize(("rows", "cell"), [(10**8, "a"), (10**5, "a" * 10**6)], ids=["rows", "long cells"])
def test_a_sidecar_that_unpacks_to_gigabytes(rows, cell, tmp_path):
    write_image(tmp_path / "a.jpg")
    write(tmp_path / "query.json", coco({"a.jpg": [("car", 1, 1, 5, 5)]}))
    part = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), rows // 100), [cell])
    table = pa.table({name: pa.chunked_array([part] * 100) for name in ("file", "camera")})
    pq.write_table(table, tmp_path / "side.parquet", store_schema=False, write_statistics=False)
    options = ["--inbox", ".", "--query", "query.json", "--sidecar", "side.parquet"]
    assert "side.parquet is larger than the limit" in refusal(tmp_path, "init", "fleet", *options)


def test_settings_whose_aliases_multiply(tmp_path):
    levels = "".join(f"l{n + 1}: &l{n + 1} {{<<: [*l{n}, *l{n}]}}\n" for n in range(40))
    write(tmp_path / "params.yaml", f"l0: &l0 {{a: 1}}\n{levels}")
    write(tmp_path / "dvc.yaml", "")
    assert "params.yaml is not valid YAML in UTF-8: it has more than 16 aliases" in refusal(
        tmp_path, "status"
    )
