import pickle
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from talisman.media.images import UnreadableImageError, load_image
from talisman.support.files import open_filesystem
from tests.annotations.support import write, write_image


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_exif_rotation(tmp_path, orientation, suffix):
    path = write_image(tmp_path / f"a{suffix}", orientation=orientation)
    image, size = load_image(path)
    assert image.size == size == ((50, 100) if orientation > 4 else (100, 50))
    with path.open("rb") as file:
        assert np.array_equal(image, ImageOps.exif_transpose(Image.open(file)))
    image.save(tmp_path / "copy.png")
    assert np.array_equal(load_image(tmp_path / "copy.png")[0], image)


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "rgb"),
    [
        ("L", 100, ".jpg", (100, 100, 100)),
        ("1", 1, ".png", (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), ".jpg", (255, 0, 0)),
        ("I;16", 100 * 256, ".png", (100, 100, 100)),
        ("I;16B", 100 * 256, ".tif", (100, 100, 100)),
        ("P", (0, 0, 200), ".png", (0, 0, 200)),
        ("RGBA", (0, 0, 200, 255), ".png", (0, 0, 200)),
        ("RGBA", (0, 0, 200, 0), ".png", (255, 255, 255)),
        ("LA", (0, 128), ".png", (127, 127, 127)),
    ],
)
def test_colours(tmp_path, mode, colour, suffix, rgb):
    Image.new(mode, (8, 8), colour).save(tmp_path / f"a{suffix}")
    assert load_image(tmp_path / f"a{suffix}")[0].getpixel((4, 4)) == pytest.approx(rgb, abs=2)


@pytest.mark.parametrize(
    ("longest_side", "decoded"), [(200, (100, 200)), (201, (200, 400)), (900, (400, 800))]
)
def test_reduced_decoding_never_goes_below_the_side(tmp_path, longest_side, decoded):
    image, size = load_image(write_image(tmp_path / "a.jpg", (800, 400), orientation=6), longest_side)
    assert (image.size, size) == (decoded, (400, 800))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_header_that_promises_too_many_pixels(tmp_path, side):
    content = bytearray(write_image(tmp_path / "a.bmp").read_bytes())
    content[18:26] = struct.pack("<ii", side, side)
    with pytest.raises(UnreadableImageError, match="more than 120,000,000 pixels"):
        load_image(write(tmp_path / "a.bmp", bytes(content)))


def test_a_missing_file_is_an_error_that_crosses_processes(tmp_path):
    with pytest.raises(UnreadableImageError) as caught:
        load_image(tmp_path / "gone.jpg")
    assert pickle.loads(pickle.dumps(caught.value)).reason == "the file is missing"


def test_a_url(tmp_path):
    filesystem, path = open_filesystem(f"memory://{tmp_path.name}/a.jpg")
    filesystem.pipe_file(path, write_image(tmp_path / "a.jpg").read_bytes())
    assert load_image(f"memory://{tmp_path.name}/a.jpg")[1] == (100, 50)
