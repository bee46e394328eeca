"""From a `mine` or `explore` folder to a fleet, and a fleet's batch on the page and in its report."""

import csv
import json
import shutil

import pytest

from talisman import TalismanError, mine
from talisman.annotations.reading import read_dataset
from talisman.cli.init import init
from talisman.detection.predictions.source import PredictionFiles
from talisman.fleet.ledger.transactions import open_ledger
from talisman.kinds import open_fleet
from talisman.media.inbox import scan_inbox
from talisman.mining.findings import export_findings
from talisman.search.query import Query
from talisman.web.reviewing import Reviewing
from talisman.workspace.layout import Step
from tests.fleet.support import BUS, CAR, Fleet
from tests.support import batches, picked_ids, talisman, write_coco
from tests.web.support import exploring, served


def vectors(folder):
    return {file.name: file.stat().st_ino for file in folder.rglob("store/*/*.parquet")}


def test_an_explore_folder_becomes_a_fleet_with_its_query_answers_and_vectors(scenes, out):
    with exploring(scenes.pool, out, sidecar=scenes.sidecar, query=scenes.query) as client:
        yes, here, no = client.cards(3)
        client.answer(yes, "yes")
        client.answer(here, "yes", drawn=[10, 20, 60, 70])
        client.answer(no, "no")
        with pytest.raises(TalismanError, match="is running on"):
            init(out)
    stored = vectors(out)
    init(out, budget=4)
    output = talisman(out, "nightly")
    assert "motorcycle (3 examples)" in output
    assert "Embedding" not in output and vectors(out) == vectors(out / ".talisman") == stored != {}
    first, second = batches(out)
    assert first == [yes["id"], here["id"], no["id"]]
    assert len(second) == 4 and set(second) <= scenes.holders - set(first)
    fleet = open_fleet(out)
    query = fleet.problem(Step()).query
    assert set(query.accepted.image_ids) == {yes["id"], here["id"]} and query.corrected == [here["id"]]
    assert query.rejected["image_id"].to_pylist() == [no["id"]]
    assert fleet.settings.inbox.sidecar == str(scenes.sidecar)
    with served(Reviewing(fleet)) as client:
        client.answer(client.cards(1)[0], "yes")
        (target,) = client.state()["targets"]
        assert [client.get(f"/images/{each['id']}").status_code for each in target["examples"]] == [200] * 3
        assert Query.read(client.call("save-query")["folder"]).examples.boxes.num_rows == 6


def test_a_mine_folders_picks_go_out_and_their_labels_come_back(scenes, out):
    box = {"image_id": 1, "category_id": 0, "bbox": [5, 5, 20, 20], "score": 0.9}
    (found := out.parent / "found.json").write_text(
        json.dumps([{**box, "file_name": next(scenes.pool.glob("train*")).name}])
    )
    predictions = PredictionFiles(location=str(found), classes=["motorcycle"], first_class_id=0)
    picks = mine(scenes.pool, scenes.query, 3, out, predictions=predictions)
    assert "Exported 3 images" in talisman(out, "labels", "export", "--format", "images", "--out", "sent")
    sent = scan_inbox(str(out / "sent"), out.parent / "cache").images
    assert set(sent["image_id"].to_pylist()) == set(picks["image_id"].to_pylist())
    with (export_findings(out, "csv", None).folder / "picks.csv").open(encoding="utf-8-sig") as table:
        assert [row["path"] for row in csv.DictReader(table)] == picks["path"].to_pylist()
    assert "talisman init ." in talisman(out, "labels", "export", "--labeled", fails=True)
    init(out)
    assert open_fleet(out).settings.predictions == predictions
    names = {each["image_id"]: each["path"].rpartition("/")[2] for each in picks.to_pylist()}
    labels = scenes.truth.only(names)
    talisman(
        out, "labels", "import", write_coco(out / "back.json", labels, lambda each: names[each["image_id"]])
    )
    assert open_fleet(out).status()["batches"][0]["hits"] == 3
    talisman(out, "labels", "export", "--labeled", "--format", "yolo", "--out", "done")
    exported = read_dataset(out / "done").dataset
    assert (set(exported.image_ids), len(exported.boxes)) == (set(names), len(labels.boxes))


def test_a_folder_of_the_first_release_must_be_told_its_images_and_query(released):
    folder, out = released / "mine", released / "mine/out"
    with pytest.raises(TalismanError, match="Give them as --inbox"):
        init(out)
    stored = vectors(out)
    init(out, inbox=str(folder / "pool"), query=folder / "query/query.json")
    assert vectors(out / ".talisman") == stored
    assert batches(out) == [picked_ids(out / "picks.parquet")]


def test_a_fleet_of_the_first_release_can_be_reviewed(released):
    with served(Reviewing(open_fleet(released / "fleet"))) as client:
        first = client.state()["batches"][-1]["id"]
        cards = client.cards(scope=first)
        assert [card["id"] for card in cards] == batches(released / "fleet")[0]
        assert all(client.get(f"/images/{card['id']}").is_success for card in cards)


def test_init_takes_words_and_crops_as_mine_does(scenes, tmp_path):
    inbox = str(scenes.pool)
    init(tmp_path / "words", inbox=inbox, text=["a  bus at night"], target=["bus"])
    settings = open_fleet(tmp_path / "words").settings
    assert (settings.text, settings.targets, settings.select.words) == (["a bus at night"], ["bus"], True)
    (crops := tmp_path / "crops/bus").mkdir(parents=True)
    shutil.copy(next(scenes.pool.glob("train*")), crops)
    init(tmp_path / "boxes", inbox=inbox, query=crops.parent, target=["bus"])
    assert not open_fleet(tmp_path / "boxes").settings.select.words
    with pytest.raises(TalismanError, match="Did you mean 'bus'"):
        init(tmp_path / "typo", inbox=inbox, query=crops.parent, target=["buss"])
    with pytest.raises(TalismanError, match="Leave out --no-words"):
        init(tmp_path / "mute", inbox=inbox, text=["a bus"], words=False)


def test_an_answer_never_replaces_a_label(tmp_path):
    fleet = Fleet(tmp_path, ["a.jpg", "b.jpg"])
    fleet.night()
    with served(Reviewing(fleet.workspace)) as client:
        first, second = client.cards()
        client.answer(first, "no")
        fleet.label([first["id"], second["id"]], CAR)
        assert "its labels stay" in client.refusal("answer", id=second["id"], verdict="no")
        client.call("undo")
        assert set(client.state()["verdicts"].values()) == {"labeled"}
    assert fleet.boxes() == {first["id"]: [CAR], second["id"]: [CAR]}


def test_the_report_shows_what_became_of_each_pick_and_plots_the_hit_rate(tmp_path):
    fleet = Fleet(tmp_path, [f"{number}.jpg" for number in range(5)])
    hit, miss = fleet.night()
    assert "Hit rate over the nights" not in fleet.workspace.report().read_text()
    fleet.label([hit], CAR)
    fleet.label([miss], BUS, classes=["car"])
    fleet.night(3)
    with served(Reviewing(fleet.workspace)) as client:
        for card, verdict in zip(client.cards(), ("yes", "no"), strict=False):
            client.answer(card, verdict)
    with open_ledger(fleet.workspace.ledger) as ledger:
        assert len(ledger.accepted()) == 1
    page = fleet.workspace.report().read_text()
    assert "Hit rate over the nights" in page and page.count("data:image/jpeg") == 5
    places = [
        page.index(f">{caption}</span>")
        for caption in ("accepted", "rejected", "pending", "hit", "no target")
    ]
    assert places == sorted(places)
