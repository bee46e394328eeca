"""Searching with words, crops and feedback, on generated scenes with the real models."""

import json
import shutil
from dataclasses import replace

import pyarrow as pa
import pytest
from PIL import Image

from talisman import Miner, TalismanError
from talisman.data.split import draw_query
from talisman.data.tables import XYXY, Dataset, rows_by_image, xyxy_of
from talisman.data.targets import Target
from talisman.search import whitened
from talisman.search.query import Query
from tests.support import write_coco

MOTORCYCLE = Target("motorcycle")


@pytest.fixture(scope="module")
def examples(street):
    return draw_query(street, [MOTORCYCLE], 4, seed=0)


@pytest.fixture(scope="module")
def holders(street, examples):
    return set(MOTORCYCLE.objects(street.without(examples.image_ids))["image_id"].to_pylist())


@pytest.fixture(scope="module")
def miner(street, examples, holders, tmp_path_factory):
    """Of 48 images, of which 8 hold a motorcycle."""
    others = street.without([*holders, *examples.image_ids]).image_ids[:40]
    return Miner(street.only([*sorted(holders)[:8], *others]).images, tmp_path_factory.mktemp("out"))


def ids(picks):
    return picks["image_id"].to_pylist()


def hits(search, holders, count=8):
    return len(holders.intersection(ids(search.next(count, outline=False))))


def renamed(examples, name):
    return Query(
        [Target(name)], examples.with_boxes(examples.boxes.set_column(1, "label", pa.repeat(name, 4)))
    )


def iou(one, other):
    width, height = (max(0, min(one[i + 2], other[i + 2]) - max(one[i], other[i])) for i in (0, 1))
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other))
    return width * height / (areas - width * height)


def test_words_alone_find_the_object_and_box_it(miner, holders, street):
    picks = miner.search(text="a motorcycle").next(6)
    truth = MOTORCYCLE.objects(street)
    rows = rows_by_image(truth)
    overlaps = [
        iou(box, xyxy_of(truth)[rows[each][0]])
        for each, box in zip(ids(picks), xyxy_of(picks), strict=True)
        if each in rows
    ]
    assert sum(overlap > 0.2 for overlap in overlaps) >= 5
    assert set(picks["target"].to_pylist()) == {"a motorcycle"} and picks["query_path"].null_count == 6


@pytest.mark.parametrize(
    ("name", "verdict"), [("motorcycle", "help"), ("class_3", None), ("no-motorcycle", None), ("bus", None)]
)
def test_a_class_name_helps_or_does_no_harm(name, verdict, miner, examples, holders):
    search = miner.search(renamed(examples, name), words=True)
    assert hits(search, holders) >= hits(miner.search(renamed(examples, name), words=False), holders) >= 7
    assert not verdict or search.account.remarks[0].endswith(verdict)


def test_a_folder_of_crops_is_a_query_whose_subfolders_are_classes(miner, examples, holders, tmp_path):
    (tmp_path / "class 7").mkdir()
    for number, box in enumerate(examples.boxes.to_pylist()):
        crop = Image.open(examples.paths[box["image_id"]]).crop([box[corner] for corner in XYXY])
        crop.save(tmp_path / f"class 7/Screenshot {number}.png")
    search = miner.search(tmp_path, words=False)
    assert search.query.describe() == "Looking for class 7 (4 examples)"
    assert hits(search, holders) >= 6
    (tmp_path / "class 7/Screenshot 0.txt").write_text("labels in a format that is not read")
    with pytest.raises(TalismanError, match="Found no labels"):
        miner.search(tmp_path)


def test_a_picks_box_outlines_its_object(miner, examples, street):
    picks, truth = miner.search(Query([MOTORCYCLE], examples)).next(6), MOTORCYCLE.objects(street)
    rows = rows_by_image(truth)
    overlaps = [
        iou(box, xyxy_of(truth)[rows[each][0]]) for each, box in zip(ids(picks), xyxy_of(picks), strict=True)
    ]
    assert sorted(overlaps)[2] > 0.5


def test_feedback_turns_a_poor_example_into_a_good_search(miner, street, holders):
    """The example is of the road, so only what people say can lead to the motorcycles."""
    image = street.without(miner.pool["image_id"]).images[:1]
    road = {"image_id": ids(image)[0], "label": "motorcycle", "x1": 0, "y1": 140, "x2": 30, "y2": 160}
    query, truth = (
        Query([MOTORCYCLE], Dataset(image, Dataset.from_rows([], [road]).boxes)),
        MOTORCYCLE.objects(street),
    )
    silent, helped = (miner.search(query) for _ in range(2))
    shown = ids(helped.next(16, outline=False))
    assert shown == ids(silent.next(16, outline=False))
    regions = {each: xyxy_of(truth)[rows_by_image(truth)[each][0]] for each in shown if each in holders}
    helped.feedback(rejected=[each for each in shown if each not in holders], regions=regions)
    left = 8 - len(regions)
    assert 0 < left < 8 and hits(helped, holders, left) == left > hits(silent, holders, left)


def test_an_answer_can_be_changed_and_must_be_about_a_shown_image(miner, examples):
    search, undisturbed = (miner.search(Query([MOTORCYCLE], examples)) for _ in range(2))
    shown = search.next(3, outline=False)["image_id"]
    undisturbed.next(3, outline=False)
    search.feedback(rejected=shown)
    search.feedback(accepted=shown)
    undisturbed.feedback(accepted=shown.to_pylist())
    assert search.next(5, outline=False) == undisturbed.next(5, outline=False)
    with pytest.raises(TalismanError, match="has not shown nonsense"):
        search.feedback(accepted=["nonsense"])


def test_flmi_covers_each_look_of_two_classes_under_one_name(street, tmp_path):
    def holding(name):
        return set(Target(name).objects(street)["image_id"].to_pylist())

    trucks, motorcycles = holding("truck") - holding("motorcycle"), holding("motorcycle") - holding("truck")
    examples = draw_query(street.only(trucks), [Target("truck")], 8, 0).joined(
        draw_query(street.only(motorcycles), [MOTORCYCLE], 2, 0)
    )
    common, rare = (sorted(each - set(examples.image_ids)) for each in (trucks, motorcycles))
    neither = street.without([*holding("truck"), *holding("motorcycle")]).image_ids[:16]
    miner = Miner(street.only([*common[:20], *rare[:4], *neither]).images, tmp_path)
    query = Query(
        [Target("vehicle")],
        examples.with_boxes(examples.boxes.set_column(1, "label", pa.repeat("vehicle", 10))),
    )
    covering, summing = (
        ids(miner.search(query, strategy=name).next(8, outline=False)) for name in ("flmi", "gcmi")
    )
    assert set(covering) <= {*common, *rare}
    assert len(set(covering) & set(rare)) == 4 > len(set(summing) & set(rare)) > 0


def test_a_large_pool_is_narrowed_to_the_same_picks_and_widened_when_that_runs_out(
    miner, examples, monkeypatch
):
    query = Query([MOTORCYCLE], examples)
    exact = miner.search(query).next(5, outline=False)
    monkeypatch.setattr(whitened, "MOST_EXACT", 10)
    assert ids(miner.search(query).next(5, outline=False)) == ids(exact)
    at_night = pa.array(
        [[("camera", "rear" if row == 47 else "front")] for row in range(48)], miner.pool["attributes"].type
    )
    capped = Miner(miner.pool.set_column(6, "attributes", at_night), miner.out).search(
        query, caps={"camera": 1}
    )
    assert ids(miner.pool)[47] in ids(capped.next(2, outline=False))


def test_targets_narrow_a_label_file_and_words_go_to_the_target_that_they_name(street, tmp_path):
    file = write_coco(tmp_path / "labels.json", street.only(street.image_ids[:40]))
    assert len(Query.read(file).targets) == 4
    query = Query.read(file, ["truck", "car"], ["red trucks", "at night"])
    assert (query.targets, query.texts) == (
        [Target("truck"), Target("car")],
        {"truck": ["red trucks"], "car": ["at night"]},
    )
    for arguments, message in [
        ((file, "lorry", "a lorry"), "Unknown target class"),
        ((None,), "Say what to look for"),
        ((None, None, " "), "empty"),
    ]:
        with pytest.raises(TalismanError, match=message):
            Query.read(*arguments)
    drawn = Query.read(None, "truck", labeled_path=file)
    assert drawn.examples.classes == ["truck"] and len(drawn.labeled) == 40


def test_a_saved_query_reads_back_with_its_words_and_accepted_picks(examples, street, holders, tmp_path):
    accepted = street.only(sorted(holders)[:1])
    query = Query([MOTORCYCLE, Target("a <b> bus")], examples, texts={"a <b> bus": ["a <b> bus"]})
    replace(query, accepted=accepted.with_boxes(MOTORCYCLE.objects(accepted))).save(tmp_path / "saved")
    read = Query.read(shutil.move(tmp_path / "saved", tmp_path / "moved"))
    assert (read.targets, read.texts) == (query.targets, query.texts)
    assert set(read.examples.image_ids) == {*examples.image_ids, *accepted.image_ids}
    Query.read(None, texts="a bus").save(tmp_path / "moved")
    assert Query.read(tmp_path / "moved").describe() == "Looking for a bus (by words)"
    (tmp_path / "query.json").write_text(json.dumps({"a": "user's"}))
    with pytest.raises(TalismanError, match="did not write"):
        query.save(tmp_path)


def test_an_unreachable_text_model_names_the_way_out(miner, examples, tmp_path):
    search = Miner(miner.pool, miner.out, text_model=str(tmp_path)).search(
        Query([MOTORCYCLE], examples), words=True
    )
    with pytest.raises(TalismanError, match=r"set `select\.words` to false \(--no-words\)"):
        search.next(1)


def test_words_are_on_in_a_new_folder_but_not_in_one_that_was_embedded_without(
    miner, released, tmp_path, monkeypatch
):
    monkeypatch.delenv("TALISMAN_WORDS")
    assert Miner(miner.pool, tmp_path / "new").words_by_default
    assert not Miner(miner.pool, released / "mine/out").words_by_default


def test_a_search_of_what_is_ready_embeds_no_candidate(miner, examples, tmp_path):
    partly = Miner(miner.pool, tmp_path)
    assert partly.search(Query([MOTORCYCLE], examples), ready_only=True).next(5).num_rows == 0
    Miner(miner.pool[:3], tmp_path).embed()
    assert set(ids(partly.search(Query([MOTORCYCLE], examples), ready_only=True).next(5))) == set(
        ids(miner.pool[:3])
    )
