import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from talisman.media.sidecar import read_sidecar
from talisman.support.errors import TalismanError
from tests.annotations.support import write

PATHS = ["/in/left/1.jpg", "/in/right/1.jpg", "/in/left/café.jpg", "/in/drive.mp4"]


def read_csv(tmp_path, content):
    return read_sidecar(write(tmp_path / "attributes.csv", content), PATHS, "/in")


@pytest.mark.parametrize(
    "content",
    [
        'file,camera_id,speed\ndrive.mp4,007,"1,5"\n',
        "\ufeffFile Name; Camera ID ;SPEED\r\n\r\n;;\r\n drive.mp4 ;007;1,5;\r\n",
        "sep=;\nDrives in March;;\n\ncamera_id;speed;clip\n007;1,5;drive.mp4",
        "path\tcamera_id\tspeed\tnote\rdrive.mp4\t007\t1,5\rlater.mp4\t1\t1\r",
        'file,camera_id,speed\ndrive.mp4,007,\ndrive.mp4,007,"1,5"\n',
    ],
)
def test_csv_as_people_save_it(tmp_path, content):
    assert read_csv(tmp_path, content) == {"/in/drive.mp4": {"camera_id": "007", "speed": "1,5"}}


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("left/1.jpg", PATHS[0]),
        ("./left/1.jpg", PATHS[0]),
        ("/in/right/1.jpg", PATHS[1]),
        ("D:\\fleet\\right\\1.jpg", PATHS[1]),
        ("cafe\u0301.JPG", PATHS[2]),
        ("drive", PATHS[3]),
        ("right/café.jpg", None),
        ("rear/drive.mp4", None),
    ],
)
def test_names(tmp_path, name, path):
    assert read_csv(tmp_path, f"file,time\n{name},night") == ({path: {"time": "night"}} if path else {})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,time\n1.jpg,night", "row 2: 1.jpg could be /in/left/1.jpg or /in/right/1.jpg"),
        ("file,time\ndrive.mp4,night\ndrive.mp4,day", "row 3: .* an earlier row says 'night'"),
        ("file,speed\ndrive.mp4,1,5", "row 2, has more cells"),
        ('file,time\ndrive.mp4,"night\ncafé.jpg,day', "Cannot read the attributes"),
        ("file,Time,time\n", "two columns named 'time'"),
        ("photo,time\n", "no column that names the files"),
        ("file,time\ncafé.jpg,day".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_mistakes(tmp_path, content, message):
    with pytest.raises(TalismanError, match=message):
        read_csv(tmp_path, content)


def test_no_break_spaces_are_spaces(tmp_path):
    file = write(tmp_path / "a.csv", "file,camera\ndrive\xa01.mp4,rear\xa0left")
    assert read_sidecar(file, ["/in/drive 1.mp4"], "/in") == {"/in/drive 1.mp4": {"camera": "rear left"}}


def test_a_table_about_other_files_is_pointed_out(tmp_path, capsys):
    assert read_csv(tmp_path, "file,time\nother.jpg,night") == {}
    assert "No row" in capsys.readouterr().err


def test_parquet_values_become_text(tmp_path):
    table = pa.table({"File": ["drive.mp4"], "camera": [7], "wet": [True], "note": [None], "pose": [[1, 2]]})
    pq.write_table(table, tmp_path / "a.parquet")
    assert read_sidecar(tmp_path / "a.parquet", PATHS, "/in") == {PATHS[3]: {"camera": "7", "wet": "true"}}


def test_accents_as_macos_encodes_them(tmp_path):
    table = write(tmp_path / "side.csv", "file,came\u0301ra\na.jpg,entre\u0301e\n")
    assert read_sidecar(table, ["/in/a.jpg"], "/in") == {"/in/a.jpg": {"cam\xe9ra": "entr\xe9e"}}
