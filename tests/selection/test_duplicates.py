import numpy as np
import pytest
from PIL import Image, ImageEnhance

from talisman.selection.duplicates import Frame, Repeats, sketch


def shaken(image, rng):
    """As another frame of the same moment: moved, noisy and exposed anew."""
    moved = np.roll(np.asarray(image), rng.integers(-2, 3, 2), (0, 1)) + rng.normal(
        0, 4, (image.height, image.width, 3)
    )
    return ImageEnhance.Brightness(Image.fromarray(moved.clip(0, 255).astype(np.uint8))).enhance(
        rng.uniform(0.9, 1.1)
    )


def admitted(images, box=None):
    repeats, names = Repeats({}, 0.8), []
    for name, image in images:
        if not repeats.original_of(frame := Frame(sketch(image)), lambda: box):
            repeats.add(str(name), frame.signature)
            names.append(name)
    return names


def with_event(street, view, event):
    """One fixed view, with a thing from another scene somewhere in it."""
    paths = list(street.paths.values())
    image = Image.open(paths[view]).copy()
    image.paste(Image.open(paths[20 + event]).resize((36, 28)), (14 + 37 * event, 80 + 23 * event % 45))
    return image


@pytest.mark.parametrize("view", range(3))
def test_six_events_in_a_fixed_view_give_six_picks(view, street):
    rng = np.random.default_rng(view)
    frames = [(event, shaken(with_event(street, view, event), rng)) for event in rng.permutation(24) % 6]
    assert sorted(admitted(frames)) == list(range(6))


def test_changes_away_from_a_matched_object_make_no_new_pick(street):
    frames = [(event, with_event(street, 0, event)) for event in range(6)]
    assert admitted(frames, box=np.array([0.4, 0.0, 0.6, 0.2])) == [0]


def test_a_repeat_is_found_among_many_others(street):
    images = [Image.open(path) for path in street.paths.values()]
    assert admitted([*enumerate(images), ("copy", shaken(images[70], np.random.default_rng(0)))]) == list(
        range(146)
    )
