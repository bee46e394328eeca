import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from talisman.data.tables import Dataset
from talisman.data.targets import Target, assume_slices, hits
from talisman.support.errors import TalismanError

NAMES = st.text("ab@= ", min_size=1, max_size=6).map(str.strip).filter(bool)


@settings(derandomize=True)
@given(NAMES, st.lists(st.tuples(st.sampled_from(["camera", "time"]), NAMES), max_size=2))
def test_any_class_name_survives_being_written(label, conditions):
    target = Target(label, tuple(conditions))
    assert Target.parse(str(target)) == target


def test_an_at_sign_needs_no_escape_unless_it_looks_like_a_condition():
    assert Target.parse("sign@night") == Target("sign@night")
    assert str(Target("sign@night", (("camera", "a"),))) == "sign@night@camera=a"
    with pytest.raises(TalismanError, match="Write CLASS or"):
        Target.parse("sign@camera=")


def test_a_pick_is_a_hit_unless_an_attribute_says_it_is_outside_the_slice():
    attributes = {"night": {"time": "night"}, "day": {"time": "day"}, "unknown": {}, "crowd": {}, "car": {}}
    corners = {"x1": 0, "y1": 0, "x2": 1, "y2": 1}
    picked = Dataset.from_rows(
        [{"image_id": name, "attributes": each} for name, each in attributes.items()],
        [
            {
                "image_id": name,
                "label": "car" if name == "car" else "bus",
                "crowd": name == "crowd",
                **corners,
            }
            for name in attributes
        ],
    )
    targets = [Target.parse("bus@time=night")]
    assert hits(assume_slices(picked, targets), targets).image_ids == ["night", "unknown"]
