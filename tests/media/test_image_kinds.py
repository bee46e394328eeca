"""Deep, many-band and newer kinds of image."""

import base64

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from talisman.media.images import UnreadableImageError, load_image
from tests.annotations.support import write

OBJECT, BACKGROUND = np.s_[12:18, 22:28], np.s_[30:38, 10:50]
COLOURS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)


def scene(low, high, dtype, bands=None):
    """A bright object on a background with a little noise."""
    values = low + (high - low) * np.random.default_rng(0).uniform(0, 0.05, (40, 60, bands or 1))
    values[10:20, 20:30] = high
    return (values if bands else values[..., 0]).astype(dtype)


def pixels(path):
    return np.asarray(load_image(path)[0])


def contrast(path):
    shown = pixels(path)
    assert shown.shape == (40, 60, 3)
    return shown[OBJECT].mean() - shown[BACKGROUND].mean()


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 4095, "u2"),
        (7700, 7900, "u2"),
        (29000, 31000, ">u2"),
        (-500, 900, "i2"),
        (-100, 100, "i1"),
        (10**6, 2 * 10**6, "i4"),
        (3 * 10**9, 4 * 10**9, "u4"),
        (0, 1, "f2"),
        (0.001, 0.002, "f4"),
        (280, 310, "f8"),
    ],
)
@pytest.mark.parametrize("bands", [None, 2, 3, 4, 8])
def test_a_deep_tiff_is_visible(tmp_path, low, high, dtype, bands):
    layout = {"photometric": "rgb" if bands in (3, 4) else "minisblack", "planarconfig": bands and "contig"}
    tifffile.imwrite(tmp_path / "a.tif", scene(low, high, dtype, bands), compression="lzw", **layout)
    assert contrast(tmp_path / "a.tif") > 200


def test_bands_in_planes_or_with_rows_as_pages(tmp_path):
    values = scene(0, 4095, "u2", 5)
    tifffile.imwrite(
        tmp_path / "a.tif", np.moveaxis(values, 2, 0), photometric="minisblack", planarconfig="separate"
    )
    tifffile.imwrite(tmp_path / "b.tif", values, photometric="minisblack")
    assert contrast(tmp_path / "a.tif") > 200
    assert np.array_equal(pixels(tmp_path / "a.tif"), pixels(tmp_path / "b.tif"))


@pytest.mark.parametrize("bands", [None, 3])
def test_twelve_bits_in_a_png(tmp_path, bands):
    assert (
        contrast(write(tmp_path / "a.png", bytes(imagecodecs.png_encode(scene(0, 4095, "u2", bands))))) > 200
    )


@pytest.mark.parametrize("suffix", [".pgm", ".jp2"])
def test_thermal_counts_in_other_files(tmp_path, suffix):
    Image.fromarray(scene(7700, 7900, "u2")).save(tmp_path / f"a{suffix}")
    assert contrast(tmp_path / f"a{suffix}") > 200


@pytest.mark.parametrize(
    ("dtype", "place", "value"),
    [
        ("u2", np.s_[0, 0], 60000),
        ("u2", np.s_[:, 3], 12),
        ("u2", np.s_[:8], 0),
        ("f4", np.s_[:8], np.nan),
        ("f4", np.s_[:8], -9999),
        ("f4", np.s_[:8], -3.4e38),
        ("f4", np.s_[:3, :3], 1e6),
    ],
)
def test_hot_pixels_glints_and_missing_data_do_not_flatten_the_rest(tmp_path, dtype, place, value):
    values = scene(7700, 7900, dtype)
    values[place] = value
    tifffile.imwrite(tmp_path / "a.tif", values)
    assert contrast(tmp_path / "a.tif") > 150


def test_sixteen_bits_that_are_all_used_keep_their_top_eight(tmp_path):
    deep = COLOURS.astype("u2") * 257
    tifffile.imwrite(tmp_path / "a.tif", deep)
    write(tmp_path / "a.png", bytes(imagecodecs.png_encode(deep)))
    assert np.array_equal(pixels(tmp_path / "a.tif"), COLOURS)
    assert np.array_equal(pixels(tmp_path / "a.png"), COLOURS)


@pytest.mark.parametrize("declared", ["unassalpha", "assocalpha", "unspecified"])
def test_near_infrared_is_not_transparency(tmp_path, declared):
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([COLOURS, COLOURS[::-1, :, 0]]), extrasamples=[declared])
    assert np.array_equal(pixels(tmp_path / "a.tif"), COLOURS)


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_a_real_mask_is_white_and_an_unfilled_one_is_ignored(tmp_path, suffix):
    alpha, expected = np.full((40, 60), 255, np.uint8), COLOURS.copy()
    alpha[:10], expected[:10] = 0, 255
    Image.fromarray(np.dstack([COLOURS, alpha])).save(tmp_path / f"a{suffix}")
    Image.fromarray(np.dstack([COLOURS, 0 * alpha])).save(tmp_path / f"b{suffix}")
    assert np.array_equal(pixels(tmp_path / f"a{suffix}"), expected)
    assert np.array_equal(pixels(tmp_path / f"b{suffix}"), COLOURS)


def test_a_deep_tiff_is_turned_upright(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", scene(0, 1, "f4"), extratags=[(274, "H", 1, 6)])
    image, size = load_image(tmp_path / "a.tif")
    assert (size, image.size, image.getpixel((25, 25))) == ((40, 60), (40, 60), (255, 255, 255))


@pytest.mark.parametrize("suffix", [".avif", ".jfif", ".gif", ".jp2", ".ppm"])
def test_other_types(tmp_path, suffix):
    Image.fromarray(scene(0, 250, "u1", 3)).save(tmp_path / f"a{suffix}")
    assert contrast(tmp_path / f"a{suffix}") > 200


def test_heic_is_upright_and_refused_when_cut_off(tmp_path):
    content = base64.b64decode(HEIC)
    image, size = load_image(write(tmp_path / "a.heic", content))
    assert size == image.size == (40, 60)
    assert image.getpixel((25, 25))[0] > 200 > 50 > image.getpixel((5, 5))[0]
    with pytest.raises(UnreadableImageError, match="not a whole"):
        load_image(write(tmp_path / "a.heic", content[:-30]))


# `scene` without its noise, stored with the EXIF orientation 6.
HEIC = """
AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAchtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9j
AAAAAERAAAIAAQAAAAAB7AABAAAAAAAAADkAAgAAAAACJQABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAA
ABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABB2lwcnAAAADmaXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNg
AAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAqQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZE
AcFzwIkAAAATY29scm5jbHgAAQANAAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xhcAAAADwAAAABAAAAKAAAAAH////8AAAAAv///+gA
AAACAAAAEHBpeGkAAAAAAwgICAAAAAlpcm90AwAAABlpcG1hAAAAAAAAAAEAAQaBAgMFhIYAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAA
AGVtZGF0AAAANSgBr1j4gy//4jpcNQBBTVivRmnkp9c4vz6+B96DjQqpW2oQ6BJfnqvvLyRKiwG/uLyvBpjwAAAABkV4aWYAAE1NACoAAAAI
AAEBEgADAAAAAQAGAAAAAAAA
"""
