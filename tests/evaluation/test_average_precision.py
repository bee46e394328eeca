import numpy as np
import pyarrow as pa
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from talisman.annotations.reading import read_dataset
from talisman.data.tables import DETECTIONS, Dataset
from talisman.data.targets import Target
from talisman.evaluation import average_precision
from talisman.evaluation.average_precision import score_detections
from talisman.evaluation.comparison import compare_models
from tests.support import write_coco


def box(image, x=0, label="a", **more):
    return {"image_id": image, "label": label, "x1": x, "y1": 0, "x2": x + 10, "y2": 10, **more}


def dataset(boxes, **times):
    images = [
        {"image_id": name, "attributes": {"time": time}} for name, time in (times or {"i": "day"}).items()
    ]
    return Dataset.from_rows(images, boxes)


def table(detections):
    return pa.Table.from_pylist(detections, DETECTIONS)


def perfect(truth):
    return table([{**each, "score": 0.9} for each in truth.boxes.to_pylist()])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("interpolation", "points", "tolerance"),
    [("101-point", 101, 1e-9), ("11-point", 11, 1e-9), ("area", 20001, 1e-3)],
)
def test_ap_equals_pycocotools(seed, interpolation, points, tolerance, monkeypatch):
    monkeypatch.setattr(average_precision, "_IMAGES_AT_ONCE", 1 + seed)
    rng = np.random.default_rng(seed)

    def scatter(count, **columns):
        return [
            box(
                str(rng.integers(6)),
                int(rng.integers(60)),
                "ab"[rng.integers(2)],
                **{name: make() for name, make in columns.items()},
            )
            for _ in range(count)
        ]

    boxes = scatter(40, crowd=lambda: bool(rng.random() < 0.1))
    found = scatter(120, score=lambda: float(np.float32(rng.random())))

    def as_coco(rows):
        return [
            {
                "id": n + 1,
                "image_id": int(row["image_id"]),
                "category_id": ord(row["label"]),
                "bbox": [row["x1"], 0, 10, 10],
                "area": 100,
                "iscrowd": row.get("crowd", 0),
                "score": row.get("score"),
            }
            for n, row in enumerate(rows)
        ]

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(6)],
        "categories": [{"id": ord(c)} for c in "ab"],
        "annotations": as_coco(boxes),
    }
    truth.createIndex()
    reference = COCOeval(truth, truth.loadRes(as_coco(found)), "bbox")
    reference.params.recThrs = np.arange(11) / 10 if points == 11 else np.linspace(0, 1, points)
    reference.evaluate()
    reference.accumulate()
    ours = score_detections(dataset(boxes, **dict.fromkeys("012345", "day")), table(found), [], interpolation)
    assert [ours["classes"][name]["ap"] for name in "ab"] == pytest.approx(
        reference.eval["precision"][0, :, :, 0, -1].mean(axis=0), abs=tolerance
    )


@pytest.mark.parametrize("flag", ["difficult", "crowd"])
def test_ignored_boxes_are_neither_hits_nor_false_positives(flag):
    truth = dataset([box("i"), box("i", 50, **{flag: True})])
    on_ignored, on_plain = box("i", 50, score=0.9), box("i", score=0.5)
    assert score_detections(truth, table([on_ignored, on_plain]), [], "area")["map"] == 1
    assert score_detections(truth, table([on_ignored]), [], "area")["map"] == 0
    assert Target("a").objects(truth).num_rows == 1


def test_a_slice_counts_false_positives_in_its_images_without_the_class():
    truth = dataset([box("night"), box("day")], night="night", bare="night", day="day")
    found = table([box("bare", score=0.9), box("night", score=0.5), box("day", 50, score=0.99)])
    (entry,) = score_detections(truth, found, [Target.parse("a@time=night")], "area")["targets"].values()
    assert entry == {"ap": 0.5, "test_objects": 1, "test_images": 2, "test_images_with_object": 1}


def test_ap_is_null_without_ground_truth_and_zero_without_detections():
    scores = score_detections(dataset([box("i")]), table([]), [Target("b")], "area")
    assert (scores["map"], scores["target_ap"]) == (0, None)


def test_classes_go_by_name_whatever_ids_the_file_uses(street, tmp_path):
    renumbered = read_dataset(write_coco(tmp_path / "test.json", street)).dataset  # has annotation id 0, too
    assert score_detections(renumbered, perfect(street), [], "area")["map"] == 1


def test_a_comparison_has_an_interval_and_names_what_got_worse():
    names = [f"i{n}" for n in range(20)]
    truth = dataset(
        [box(name, label=label) for name in names for label in "ab"], **dict.fromkeys(names, "day")
    )
    before = table([box(name, label="b", score=0.9) for name in names])
    after = table([box(name, score=0.9) for name in names[:10]])
    result = compare_models(truth, before, after, [Target("a")], "area")
    low, high = result["targets"]["a"]["change_interval"]
    assert (result["target_ap_before"], result["target_ap"], result["classes_worse"]) == (0, 0.5, ["b"])
    assert 0.2 < low < 0.5 < high < 0.8
