"""Files as real tools wrote them."""

import pytest

from talisman.annotations.labels import read_labels
from talisman.annotations.summary import summarize
from talisman.support.errors import TalismanError
from tests.annotations.support import SHARED_DATA, needs_shared_data

pytestmark = needs_shared_data
FORMATS = SHARED_DATA / "formats"


@pytest.mark.parametrize(
    ("name", "images", "boxes"),
    [
        ("bdd/det_20_det_train.json", 2, 13),
        ("bdd/scalabel_sample_export.json", 99, 2),
        ("bdd/unitest_val_bdd_2020.json", 1, 34),
        ("coco/cvat_instances_default.json", 100, 273),
        ("coco/labelstudio_result.json", 11, 11),
        ("coco/roboflow_chess_test", 29, 376),
        ("cvat_xml/datumaro_task.xml", 2, 1),
        ("cvat_xml/datumaro_video.xml", 3, 1),
        ("cvat_xml/voc100_annotations.xml", 100, 273),
        ("label_studio/data.json", 2, 4),
        ("label_studio/data_obb.json", 3, 25),
        ("label_studio/data_polygons.json", 1, 1),
        ("voc", 4, 8),
        ("yolo/cvat_darknet/obj.data", 1, 1),
        ("yolo/polygon_rows", 3, 49),
    ],
)
def test_counts(name, images, boxes):
    summary = summarize(FORMATS / name)
    assert (summary.images, summary.boxes) == (images, boxes)


@pytest.mark.parametrize("name", ["bdd/poly2d_only.json", "bdd/tags_only.json"])
def test_files_without_boxes_are_refused(name):
    with pytest.raises(TalismanError, match="holds no boxes"):
        summarize(FORMATS / name)


def test_two_exports_of_one_task_agree():
    as_coco, as_xml = (
        {record.name: sorted(record.boxes) for record in read_labels(FORMATS / name).images}
        for name in ("coco/cvat_instances_default.json", "cvat_xml/voc100_annotations.xml")
    )
    assert as_coco == as_xml


@pytest.mark.parametrize(
    ("name", "splits", "boxes"),
    [("VOCdevkit", {"train": 2613, "test": 669}, 10_072), ("bdd100k", {"train": 3194, "test": 759}, 49_911)],
)
def test_samples_of_the_benchmarks(name, splits, boxes):
    summary = summarize(SHARED_DATA / name)
    assert (summary.splits, summary.boxes, summary.skipped, summary.notes) == (splits, boxes, [], [])
