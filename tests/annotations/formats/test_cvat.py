from datetime import UTC, datetime

import pytest

from talisman.annotations.labels import read_labels
from talisman.annotations.reading import read_dataset
from talisman.support.errors import TalismanError
from tests.annotations.support import boxes_of, column_by_name, cvat, cvat_box, write, write_image

EMPTY = '<tag label="Empty" source="manual"/>'


def read_image(tmp_path, shapes):
    return read_labels(write(tmp_path / "annotations.xml", cvat({"a.jpg": shapes}))).images[0]


@pytest.mark.parametrize(
    ("shapes", "corners"),
    [
        (cvat_box(), (10, 5, 30, 20)),
        (cvat_box(extra='rotation="90"'), (12.5, 2.5, 27.5, 22.5)),
        ('<polygon label="car" points="1,2;9,4;5,8"/>', (1, 2, 9, 8)),
        ('<ellipse label="car" cx="20" cy="20" rx="10" ry="5" rotation="90"/>', (15, 10, 25, 30)),
        ('<mask label="car" rle="4" left="3" top="4" width="2" height="2"/>', (3, 4, 5, 6)),
    ],
)
def test_shapes(tmp_path, shapes, corners):
    assert [box[1:5] for box in read_image(tmp_path, shapes).boxes] == [pytest.approx(corners)]


@pytest.mark.parametrize(
    ("shapes", "status", "boxes", "prelabels_only"),
    [
        ("", "unmarked", 0, False),
        ('<polyline label="lane" points="1,2;3,4"/>', "unmarked", 0, False),
        (EMPTY, "empty", 0, False),
        (EMPTY + cvat_box("file"), "empty", 0, False),
        ('<tag label="rejected"/>' + cvat_box(), "rejected", 0, False),
        (cvat_box("auto") + cvat_box("file"), "labeled", 2, True),
        (cvat_box("file") + cvat_box("semi-auto"), "labeled", 2, False),
    ],
)
def test_status(tmp_path, shapes, status, boxes, prelabels_only):
    record = read_image(tmp_path, shapes)
    assert (record.status, len(record.boxes), record.prelabels_only) == (status, boxes, prelabels_only)
    assert record.updated_at == datetime(2026, 3, 1, 9, 0, 0, 500_000, UTC)


def test_empty_with_a_drawn_box_is_a_contradiction(tmp_path):
    with pytest.raises(TalismanError, match=r"a\.jpg: it is tagged 'empty'"):
        read_image(tmp_path, EMPTY + cvat_box())


def test_a_project_has_a_folder_for_each_subset(tmp_path):
    xml = cvat({"a.jpg": cvat_box()}).replace("<image ", '<image subset="Test" ')
    write_image(tmp_path / "images/Test/a.jpg")
    dataset = read_dataset(write(tmp_path / "annotations.xml", xml)).dataset
    assert column_by_name(dataset, "split") == {"a.jpg": "test"}


def test_tracks_become_frames(tmp_path):
    shapes = "".join(
        f'<box frame="{frame}" outside="{frame}" xtl="10" ytl="5" xbr="30" ybr="20"/>' for frame in (0, 1)
    )
    xml = f'<annotations><meta><source>t.mp4</source></meta><track label="car">{shapes}</track></annotations>'
    for frame in (0, 1):
        write_image(tmp_path / f"images/frame_00000{frame}.PNG")
    dataset = read_dataset(write(tmp_path / "annotations.xml", xml)).dataset
    assert boxes_of(dataset) == [("car", 10, 5, 30, 20)]
    assert dataset.images["video"].to_pylist() == ["t.mp4", "t.mp4"]
