"""A label lands on its own image or nowhere."""

import shutil

import pytest
from PIL import Image, ImageOps

from talisman.support.errors import TalismanError
from tests.annotations.support import annotation, coco, cvat, cvat_box, rectangle, task, write
from tests.fleet.support import BUS, CAR, Fleet, picture


@pytest.fixture
def fleet(tmp_path):
    """The three images of `front` are picked."""
    fleet = Fleet(tmp_path, ["front/0000.jpg", "front/0001.jpg", "front/0002.jpg", "rear/0000.jpg"])
    fleet.night(3)
    return fleet


def by_name(fleet):
    boxes = fleet.boxes()
    return {name: boxes[image_id] for name, image_id in fleet.ids.items() if image_id in boxes}


def save(image, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file)


@pytest.mark.parametrize(
    "name", ["rear/0000.jpg", "/mnt/inbox/rear/0000.jpg", "D:\\Rear\\0000.JPG", "rear/0000"]
)
def test_the_folder_tells_cameras_apart_even_with_no_snapshot(fleet, name):
    shutil.rmtree(fleet.root / ".talisman")
    fleet.take(coco({name: [BUS]}))
    assert by_name(fleet) == {"rear/0000.jpg": [BUS]}


def test_labels_that_lie_among_their_images_are_of_those(fleet):
    fleet.take_file(write(fleet.inbox / "rear/labels.json", coco({"0000.jpg": [BUS]})))
    assert by_name(fleet) == {"rear/0000.jpg": [BUS]}


@pytest.mark.parametrize("name", ["0001.jpg", "images/train/0001.jpg", "/data/upload/3/0a1b2c3d-0001.jpg"])
def test_a_name_that_one_image_has_needs_no_folder(fleet, name):
    assert "Not taken: 1" in str(fleet.take(coco({name: [BUS], "gone.jpg": [BUS]})))
    assert by_name(fleet) == {"front/0001.jpg": [BUS]}


def test_a_name_is_shared_with_images_that_no_night_has_seen_and_with_duplicates(fleet):
    fleet.arrive("rear/0001.jpg")
    shutil.copy(fleet.inbox / "front/0000.jpg", fleet.inbox / "rear/0002.jpg")
    for name in ("0000.jpg", "0001.jpg", "0002.jpg"):
        with pytest.raises(TalismanError, match=f"could be .*front/{name} or .*rear/{name}"):
            fleet.take(coco({name: [BUS]}))


@pytest.mark.parametrize("name", ["front/0001.jpg", "rear/0000.jpg"])
def test_a_file_that_was_overwritten_is_told_by_its_picture_or_not_at_all(fleet, name):
    old = fleet.ids[name]
    copy = fleet.folder / "job/images" / name
    save(Image.open(fleet.inbox / name), copy)
    fleet.arrive(name)
    for written in (name, str(fleet.inbox / name)):
        with pytest.raises(TalismanError, match="has held"):
            fleet.take(coco({written: [BUS]}))
        fleet.night(0)
        fleet.night(0)
    if name.startswith("front"):
        fleet.take_file(write(fleet.folder / "job/a.json", coco({name: [BUS]})))
        assert fleet.boxes() == {old: [BUS]}


@pytest.mark.parametrize(
    ("names", "size"),
    [
        (["rear/0001.jpg"], (100, 50)),
        (["side/0001.jpg"], (100, 50)),
        (["side/0000.jpg"], (100, 50)),
        (["fruit/images/0001.jpg"], (100, 50)),
        (["0001.png"], (100, 50)),
        (["0001.jpg"], (200, 100)),
        (["front/0001.jpg"], (500, 375)),
        (["0001.jpg", "0100.jpg", "0101.jpg"], (100, 50)),
        (["front/0001.jpg", "front/0100.jpg", "front/0101.jpg"], (100, 50)),
    ],
)
def test_another_projects_names_fit_by_chance(fleet, names, size):
    with pytest.raises(TalismanError, match=r"Nothing in .* was taken"):
        fleet.take(coco({name: [BUS] for name in names}, size))


def test_the_user_can_vouch_for_names_and_a_picture_can_belie_them(fleet):
    save(picture(99), fleet.folder / "job/images/0002.jpg")
    with pytest.raises(TalismanError, match="not the image of that name"):
        fleet.take_file(write(fleet.folder / "job/a.json", coco({"0002.jpg": [BUS]})), trust_names=True)
    fleet.take(coco({"to label/0001.png": [BUS]}), trust_names=True)
    assert by_name(fleet) == {"front/0001.jpg": [BUS]}


def test_a_name_that_no_other_project_would_have_is_enough(fleet):
    fleet.arrive("front/b1cd1e94-26dd524f.jpg")
    fleet.take(coco({name: [CAR] for name in ("job/b1cd1e94-26dd524f.png", "a.png", "b.png")}))
    assert by_name(fleet) == {"front/b1cd1e94-26dd524f.jpg": [CAR]}


@pytest.mark.parametrize("form", ["for video", "for images"])
def test_a_cvat_video_has_no_names(fleet, form):
    fleet.arrive("front/frame_000000.jpg")
    track = "<annotations><track>" + cvat_box(extra='frame="0"') + "</track></annotations>"
    frames = cvat({"frame_000000": cvat_box()}).replace("<job>", "<job><mode>interpolation</mode>")
    with pytest.raises(TalismanError, match="frame numbers"):
        fleet.take(track if form == "for video" else frames, "annotations.xml")


@pytest.mark.parametrize("form", ["coco", "yolo zip"])
@pytest.mark.parametrize(
    ("change", "drawn"),
    [
        (lambda image: ImageOps.pad(image, (200, 200), color="gray"), (20, 60, 40, 30)),
        (lambda image: ImageOps.pad(image, (200, 200), centering=(0, 0)), (20, 10, 40, 30)),
        (lambda image: image.resize((200, 200)), (20, 20, 40, 60)),
        (lambda image: ImageOps.mirror(image.resize((200, 200))), None),
        (lambda image: ImageOps.fit(image, (200, 200)), None),
    ],
    ids=["letterboxed", "padded below", "stretched", "mirrored", "cropped"],
)
def test_the_labelled_picture_shows_where_the_boxes_belong(fleet, form, change, drawn):
    stem, job = fleet.ids["front/0001.jpg"], fleet.folder / "job"
    save(change(Image.open(fleet.inbox / "front/0001.jpg")), job / f"images/{stem}.jpg")
    x, y, width, height = drawn or (1, 1, 9, 9)
    if form == "coco":
        file = write(job / "a.json", coco({f"{stem}.jpg": [("car", x, y, width, height)]}, (200, 200)))
    else:
        row = [value / 200 for value in (x + width / 2, y + height / 2, width, height)]
        write(job / f"labels/{stem}.txt", " ".join(map(str, [0, *row])))
        write(job / "classes.txt", "car")
        file = shutil.make_archive(str(job), "zip", job)
    if drawn:
        fleet.take_file(file)
        assert by_name(fleet) == {"front/0001.jpg": [CAR]}
    else:
        with pytest.raises(TalismanError, match="mirrored or cropped"):
            fleet.take_file(file)


def test_without_the_picture_only_a_copy_of_the_same_shape_is_taken(fleet):
    name = fleet.ids["front/0001.jpg"]
    square = {**rectangle(), "original_width": 64, "original_height": 64}
    for content in (coco({name: [CAR]}, (64, 64)), [task(name, annotation(square))]):
        with pytest.raises(TalismanError, match="letterboxed or stretched"):
            fleet.take(content)
    fleet.take(coco({name: [("car", 20, 10, 40, 30)]}, (200, 100)))
    assert by_name(fleet) == {"front/0001.jpg": [CAR]}


def test_no_message_prints_an_embedded_picture(fleet):
    embedded = "data:image/jpeg;base64," + "QUJD" * 20_000
    for data in ({"image": embedded}, {"img": embedded, "talisman_image_id": "e" * 32}):
        with pytest.raises(TalismanError) as refusal:
            fleet.take([task("", annotation(rectangle()), data=data)])
        assert "QUJD" not in str(refusal.value)
