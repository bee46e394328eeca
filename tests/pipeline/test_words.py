"""A fleet that searches by words, and one whose picks are accepted before they are boxed."""

import shutil

import pyarrow.parquet as pq

from talisman.data.targets import Target
from talisman.fleet.ledger import answers
from talisman.fleet.ledger.transactions import open_ledger
from talisman.kinds import open_fleet
from talisman.workspace.create import update_settings
from talisman.workspace.layout import Step
from tests.support import batches, status, talisman, write_coco


def test_words_alone_make_a_batch_whose_labels_count_as_hits(fleet, street):
    unpicked = Target("motorcycle").objects(street.without(batches(fleet)[0]))["image_id"].to_pylist()
    for image_id in unpicked[-3:]:
        shutil.copy(street.paths[image_id], fleet / "inbox")
    update_settings(fleet, {"query": None, "text": ["a motorcycle"], "select": {"words": True, "budget": 2}})
    assert "Looking for a motorcycle (by words)" in talisman(fleet, "nightly")
    assert set(batches(fleet)[1]) <= set(unpicked)
    talisman(fleet, "labels", "import", write_coco(fleet / "back.json", street.only(batches(fleet)[1])))
    assert status(fleet)["batches"][1]["hits"] == 2
    assert "a motorcycle (2 examples, by words)" in talisman(fleet, "nightly")


def test_an_accepted_pick_steers_the_next_night(fleet):
    first, second, *_ = batches(fleet)[0]
    with open_ledger(fleet / "ledger", write=True) as ledger:
        answers.accept(ledger, first)
        answers.accept(ledger, second, (10, 20, 60, 70))
    talisman(fleet, "nightly")
    query = open_fleet(fleet).problem(Step()).query
    assert set(query.accepted.image_ids) == {first, second} and query.corrected == [second]
    assert query.accepted.only([second]).boxes["x2"].to_pylist() == [60]
    assert len(batches(fleet)) == 2 and status(fleet)["pending"] == 12


def test_a_target_narrows_a_fleets_query_file(fleet, street):
    write_coco(fleet / "all.json", street.only(street.image_ids[-12:]))
    update_settings(fleet, {"query": "all.json", "targets": ["pedestrian"]})
    talisman(fleet, "nightly")
    assert set(pq.read_table(fleet / "runs/picks.parquet")["target"].to_pylist()) == {"pedestrian"}
