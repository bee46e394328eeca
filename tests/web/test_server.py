"""What the page's server refuses, and what it never loses."""

import csv
import json
import re
import shutil
import socket
import threading
from pathlib import Path

import pytest

from talisman import TalismanError, mine
from talisman.detection.predictions.source import PredictionFiles
from talisman.embedding.store import Store
from talisman.mining.origin import Origin
from talisman.search.query import Query
from talisman.support.files import digest_file
from talisman.web import pool, serving
from tests.support import BIN, started, wait_for, write_coco
from tests.web.support import Client, exploring, served


def ids(cards):
    return [card["id"] for card in cards]


def test_only_the_page_itself_is_answered(blank):
    for foreign in (
        {"Host": "example.com"},
        {"Host": "127.0.0.1.example.com"},
        {"Host": "localhost:80@example.com"},
        {"Origin": "http://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert blank.get("/api/state", headers=foreign).status_code == 403, foreign
        assert blank.post("/api/targets", json={"name": "bus"}, headers=foreign).status_code == 403, foreign
    assert blank.state()["targets"] == []
    assert blank.get("/api/state", headers={"Host": "localhost:9000"}).is_success  # a forwarded port
    link = blank.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert link.is_success and "default-src 'self'" in link.headers["Content-Security-Policy"]
    with serving.listen(0) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


def test_images_are_served_by_id_alone(blank, scenes, street):
    image_id = min(scenes.holders)
    assert blank.get(f"/images/{image_id}").content == Path(street.paths[image_id]).read_bytes()
    elsewhere = street.without(scenes.truth.image_ids).image_ids[0]
    file = next(scenes.pool.glob("train*"))
    for other in (elsewhere, file.name, str(file), str(file).replace("/", "%2F"), "..%2Fsidecar.csv"):
        assert blank.get(f"/images/{other}").status_code == 404, other
    assert blank.get("/static/..%2Fapp.py").status_code == 404


def test_answers_steer_the_search_and_undo_takes_them_back(searching, scenes):
    first = searching.cards(8)
    assert len(scenes.holders.intersection(ids(first))) >= 7
    before = searching.cards(10, keep=ids(first[:2]))
    searching.answer(first[0], "yes", drawn=[10, 20, 60, 70])
    searching.answer(first[1], "no")
    after = searching.cards(10)
    assert not set(ids(first[:2])).intersection(ids(after))
    assert [card["score"] for card in after] != pytest.approx([card["score"] for card in before], abs=1e-3)
    assert searching.cards(view="yes")[0]["box"] == [10, 20, 60, 70]
    assert [searching.call("undo")["card"]["id"] for _ in range(2)] == ids(first[:2])[::-1]
    assert ids(searching.cards(8)) == ids(first)


def test_a_search_runs_dry_after_twenty_answers_with_one_hit_until_it_gets_another_example(searching):
    cards, states = searching.cards(22), []
    for card, verdict in zip(cards, ["yes"] * 2 + ["no"] * 19, strict=False):
        searching.answer(card, verdict)
        states.append(searching.state()["targets"][0]["is_dry"])
    assert states == [False] * 20 + [True]
    searching.call("examples", id=cards[-1]["id"], box=[10, 20, 60, 70], name="motorcycle")
    assert not searching.state()["targets"][0]["is_dry"]


def test_what_is_embedded_so_far_can_be_searched(scenes, tmp_path, monkeypatch):
    may_go_on, write = threading.Event(), Store.write

    def held_but_for_the_first(store, image_ids, arrays):
        assert len(image_ids) <= 12 or may_go_on.wait(120)
        write(store, image_ids, arrays)

    monkeypatch.setattr(Store, "write", held_but_for_the_first)
    monkeypatch.setattr(pool, "_FIRST_IMAGES", 12)
    with (
        serving.exploring(str(scenes.pool), tmp_path, query=scenes.query) as session,
        served(session) as client,
    ):
        try:
            client.results(12)
            assert client.state()["regions"] == {"done": 12, "is_running": True, "error": None}
            assert len(client.cards(40)) == 12
        finally:
            may_go_on.set()
        session.pool.wait()
        assert len(client.cards(40)) > 30


def test_a_kill_loses_no_answer(scenes, out):
    command = [BIN / "talisman", "explore", scenes.pool, "--out", out, "--port", 0, "--query", scenes.query]
    with started(out.parent, *command) as process:
        address = wait_for(lambda: re.search(r"http://127\S+", process.log.read_text()))[0]
        with Client(base_url=address, timeout=120, trust_env=False) as client:
            cards = client.results(3)
            with pytest.raises(TalismanError, match="is running on"), exploring(scenes.pool, out):
                pass
            for card, verdict in zip(cards, ("yes", "no", "yes"), strict=True):
                client.answer(card, verdict)
            process.kill()
    with serving.exploring(None, out) as session, served(session) as client:
        assert client.state()["verdicts"] == dict(zip(ids(cards), ("yes", "no", "yes"), strict=True))
        assert client.call("undo")["card"]["id"] == cards[2]["id"]
        session.pool.wait()


def test_the_export_has_the_accepted_and_the_saved_query_is_one_that_mine_takes(searching, scenes, out):
    assert "no picks to export" in searching.refusal("export", format="coco")
    cards = searching.cards(3)
    for card, verdict in zip(cards, ("yes", "no", "yes"), strict=True):
        searching.answer(card, verdict)
    folder = Path(searching.call("export", format="coco", classes="car, truck")["folder"])
    assert {digest_file(file) for file in folder.glob("images/*.jpg")} == set(ids(cards[::2]))
    content = json.loads((folder / "annotations.json").read_text())
    assert [each["name"] for each in content["categories"]] == ["car", "truck", "motorcycle"]
    with (folder / "picks.csv").open(encoding="utf-8-sig") as table:
        assert [row["image_id"] for row in csv.DictReader(table)] == ids(cards[::2])
    saved = searching.call("save-query")["folder"]
    assert Query.read(saved).describe() == "Looking for motorcycle (5 examples)"
    shutil.copytree(scenes.vectors, out.parent / "again/store")
    picked = set(mine(scenes.pool, saved, 3, out.parent / "again")["image_id"].to_pylist())
    assert picked <= scenes.holders - set(ids(cards[::2]))


def test_a_mine_folders_labelled_images_are_never_shown_and_its_models_finds_come_later(scenes, out):
    first, second, *_ = mine(scenes.pool, scenes.query, 4, out).to_pylist()
    labeled = write_coco(out.parent / "labeled.json", scenes.truth.only([first["image_id"]]))
    box = {"file_name": Path(second["path"]).name, "category_id": 0, "bbox": [0, 0, 256, 160], "score": 1}
    (found := out.parent / "found.json").write_text(json.dumps([{**box, "image_id": 1}]))
    predictions = PredictionFiles(location=str(found), classes=["motorcycle"], first_class_id=0, all_run=True)
    mine(scenes.pool, scenes.query, 4, out, labeled=labeled, predictions=predictions)
    with exploring(scenes.pool, out) as client:
        shown = ids(client.cards(40))
        assert first["image_id"] not in shown and shown.index(second["image_id"]) > 8
    labeled.unlink()
    with exploring(scenes.pool, out) as client:
        assert "labeled.json, which is gone" in client.state()["regions"]["error"]


def test_a_folder_that_cannot_be_searched_says_why_and_can_be_tried_again(scenes, out, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    with exploring(empty, out) as client:
        assert "no readable image" in client.state()["regions"]["error"]
        assert Origin.read(out).images is None
        shutil.copy(next(scenes.pool.glob("train*")), empty)
        client.call("retry")
        wait_for(lambda: client.state()["regions"] == {"done": 1, "is_running": False, "error": None})
    assert Origin.read(out).images == str(empty)


def test_mistakes_get_a_message(blank, scenes, tmp_path):
    image_id = min(scenes.holders)
    assert "no area" in blank.refusal("examples", id=image_id, box=[300, 0, 400, 50], name="bus")
    assert "not in the pool" in blank.refusal("answer", id="0" * 32, verdict="yes")
    assert "words is off" in blank.refusal("targets", name="bus", words="a bus")
    assert "no query yet" in blank.refusal("save-query")
    for path, name in (("pictures", "notes.jpg"), ("labels", "notes.json")):
        reply = blank.post(f"/api/{path}", params={"name": name}, content=b"neither")
        assert reply.status_code == 400 and name in reply.json()["error"]
    assert not blank.state()["can_undo"]
    with pytest.raises(TalismanError, match="There is no folder"), exploring(tmp_path / "absent", tmp_path):
        pass
    with serving.listen(0) as taken, pytest.raises(TalismanError, match="another --port"):
        serving.listen(taken.getsockname()[1])


def test_a_reply_is_not_held_back_for_the_last_ones_receipt():
    with serving.listen(0) as listener, socket.create_connection(listener.getsockname()):
        connection, _ = listener.accept()
        with connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
