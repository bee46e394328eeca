from collections import Counter

import numpy as np
import pytest

from talisman.data.split import split_study
from talisman.data.tables import Dataset
from talisman.data.targets import Target
from talisman.support.errors import TalismanError

NIGHT_BIKES = Target.parse("bike@time=night")


def made_up(seed, with_splits=False):
    rng = np.random.default_rng(seed)
    images, boxes = [], []
    for n in range(900):
        split = ("test" if n % 10 == 0 else "train") if with_splits else None
        images.append(
            {
                "image_id": f"i{n}",
                "video": f"v{n // 3}",
                "split": split,
                "attributes": {"time": ["day", "night"][rng.integers(2)]},
            }
        )
        for place, label in enumerate(
            rng.choice(["car", "bus", "bike"], rng.integers(4), p=[0.6, 0.25, 0.15])
        ):
            boxes.append(
                {
                    "image_id": f"i{n}",
                    "label": label,
                    "x1": place,
                    "y1": 0,
                    "x2": 9,
                    "y2": 9,
                    "difficult": rng.random() < 0.1,
                }
            )
    return Dataset.from_rows(images, boxes)


@pytest.mark.parametrize("with_splits", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_the_papers_protocol(seed, with_splits):
    split = split_study(made_up(seed, with_splits), [NIGHT_BIKES], seed, common_objects=40, query_objects=7)
    counts = Counter(split.labeled.objects["label"].to_pylist())
    assert (NIGHT_BIKES.objects(split.labeled).num_rows, counts["bike"]) == (10, 20)
    assert counts["bus"] >= 40 and counts["car"] >= 40
    assert NIGHT_BIKES.objects(split.query).num_rows == split.query.boxes.num_rows == 7
    parts = [split.labeled, split.query, split.pool, split.test]
    assert len({image_id for part in parts for image_id in part.image_ids}) == sum(map(len, parts))
    test_videos = set(split.test.images["video"].to_pylist())
    assert test_videos and all(test_videos.isdisjoint(part.images["video"].to_pylist()) for part in parts[:3])


def test_the_seed_decides_everything_but_the_test_set():
    first, again, other = (split_study(made_up(0), [Target("bike")], seed) for seed in (0, 0, 1))
    assert first == again
    assert first.labeled.image_ids != other.labeled.image_ids
    assert first.test == other.test


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("bikes", "Did you mean 'bike'.*bike, bus, car"),
        ("bike@weather=rain", "attribute 'weather'.*time"),
        ("bike@time=dusk", "'dusk'.*day, night"),
        ("bike@night", "CLASS@ATTRIBUTE=VALUE"),
        ("bike@time=night", r"has \d+ objects, and a study needs 506.*car \d+"),
    ],
)
def test_a_wrong_target_lists_what_exists(target, message):
    with pytest.raises(TalismanError, match=message):
        split_study(made_up(0), [Target.parse(target)], 0, rare_objects=500)
