"""The page's main paths, in a real Chromium."""

import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from talisman.annotations.export_record import ExportRecord
from talisman.data.tables import xyxy_of
from talisman.mining.journal import Journal
from talisman.web.reviewing import Reviewing
from tests.fleet.support import Fleet
from tests.support import wait_for, write_coco
from tests.web.conftest import MOTORCYCLE
from tests.web.support import MARKUP, exploring, served

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (
        program := next(
            filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
        )
    ):
        pytest.skip("needs Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def tab(browser):
    """Opens a client's page. A script error, a pop-up, or a request to another address fails the test."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 640}), []

    def open_tab(client):
        page, address = context.new_page(), str(client.base_url)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.goto(address)
        return page

    yield open_tab
    context.close()
    assert not faults


def shown(page):
    return page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.id)")


def results(page):
    expect(page.locator(".card:not(.is-plain)").nth(7)).to_be_attached()
    return shown(page)


def card(page, image_id):
    return page.locator(f".card[data-id='{image_id}']")


def button(place, name):
    return place.get_by_role("button", name=name, exact=isinstance(name, str))


def drag(page, box):
    """In the large view. `box` is in pixels of a generated scene."""
    area = page.locator("#stage img").bounding_box()
    x1, y1, x2, y2 = (
        start + value * area["width"] / 256
        for start, value in zip([area["x"], area["y"]] * 2, box, strict=True)
    )
    page.mouse.move(x1, y1)
    page.mouse.down()
    page.mouse.move(x2, y2, steps=2)
    page.mouse.up()


def unlabelled(page):
    """The controls that a screen reader could not name."""
    return re.findall(
        r"- (?:button|textbox|searchbox|combobox|radio)\b(?! \").*", page.locator("body").aria_snapshot()
    )


def saved(client, verdicts):
    return wait_for(lambda: client.state()["verdicts"] == verdicts, 30)


def motorcycle_in(scenes, image_id):
    return xyxy_of(MOTORCYCLE.objects(scenes.truth.only([image_id])))[0].tolist()


def test_from_one_box_to_a_labelling_job(tab, blank, scenes, out):
    page, example = tab(blank), max(scenes.holders)
    button(page, "1 file set aside").click()
    expect(page.get_by_role("dialog")).to_contain_text("cut.jpg: the file is cut off")
    page.keyboard.press("Escape")
    page.get_by_label("File name").fill(Path(scenes.truth.paths[example]).name)
    expect(page.locator(".card")).to_have_count(1)
    card(page, example).click()
    drag(page, motorcycle_in(scenes, example))
    page.get_by_label("What is it?").fill("motorcycle")
    page.keyboard.press("Enter")
    ids = results(page)
    (kept,) = Journal(out).standing().examples.values()
    assert kept.box == pytest.approx(motorcycle_in(scenes, example), abs=1)
    assert set(ids[:3]) <= scenes.holders

    for key in "yyn":
        page.keyboard.press(key)
    expect(page.locator("#tally")).to_contain_text("67% hits in the last 3")
    assert not unlabelled(page)
    page.keyboard.press("z")
    saved(blank, dict.fromkeys(ids[:2], "yes"))
    expect(page.locator(".is-current")).to_have_attribute("data-id", ids[2])
    page.keyboard.press("h")
    drag(page, [30, 40, 90, 100])
    page.keyboard.press("Enter")
    button(card(page, ids[3]), "No").click()
    saved(blank, {**dict.fromkeys(ids[:3], "yes"), ids[3]: "no"})
    assert Journal(out).standing().answers[ids[2]].box == pytest.approx([30, 40, 90, 100], abs=1)

    button(page, "Export 3").click()
    expect(page.get_by_text("Only the query’s classes are known")).to_be_visible()  # noqa: RUF001
    assert not unlabelled(page)
    page.keyboard.type(", car")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Exported 3 images")).to_be_visible()
    folder = Path(page.locator("#done code").first.inner_text())
    tasks = json.loads((folder / "tasks.json").read_text())
    assert [task["data"]["talisman_image_id"] for task in tasks] == ids[:3]
    assert 'value="car"' in (folder / "labeling_config.xml").read_text()
    button(page, "Done").click()
    button(page, "Save query").click()
    expect(page.get_by_text("Saved the query")).to_be_visible()
    assert (out / "queries/query/query.json").exists()


def test_the_ranking_follows_out_of_sight_and_a_second_tab_or_a_reload_loses_nothing(tab, searching):
    page = tab(searching)
    before, places = (
        results(page),
        "cards => cards.slice(0, 8).map(card => [card.dataset.id, card.offsetTop])",
    )
    in_view = page.locator(".card").evaluate_all(places)
    for key in "nnnn":
        page.keyboard.press(key)
    saved(searching, dict.fromkeys(before[:4], "no"))
    wait_for(lambda: shown(page)[: len(before)] != before, 30)
    assert page.locator(".card").evaluate_all(places) == in_view

    second = tab(searching)
    other = results(second)[0]
    assert other not in before[:4]
    button(card(second, other), "Yes").click()
    page.bring_to_front()
    expect(button(page, "Export 1")).to_be_enabled()
    page.reload()
    button(page, re.compile("Rejected")).click()
    expect(page.locator(".card[data-verdict=no]")).to_have_count(4)

    button(page, "Results").click()
    page.get_by_label("Filter by timeofday").select_option("night")
    expect(page.get_by_text("No more results")).to_be_attached()
    at_night = searching.cards(40, view="pool", only={"timeofday": "night"})
    assert set() < set(shown(page)) <= {each["id"] for each in at_night}


def test_a_label_file_and_a_pasted_picture_start_targets_whose_names_stay_text(
    tab, blank, scenes, street, tmp_path
):
    page = tab(blank)
    expect(page.locator(".card time").last).to_have_text("0:01.0")
    expect(card(page, min(scenes.holders))).to_contain_text(f"{MARKUP}.jpg")
    boxed = scenes.truth.only(sorted(scenes.holders)[-2:])
    labels = write_coco(
        tmp_path / "labels.json",
        boxed.with_boxes(MOTORCYCLE.objects(boxed)),
        lambda image: Path(image["path"]).name,
    )
    labels.write_text(labels.read_text().replace("motorcycle", MARKUP))
    with page.expect_file_chooser() as chooser:
        button(page, re.compile("Load a label file")).click()
    chooser.value.set_files(labels)
    assert set(results(page)[:3]) <= scenes.holders
    expect(page.get_by_label("Class name")).to_have_value(MARKUP)

    button(page, "New target").click()
    expect(page.get_by_text("What are you looking for?")).to_be_visible()
    outside = street.without(scenes.truth.image_ids)
    content = list(Path(outside.paths[outside.image_ids[-1]]).read_bytes())
    hand_over = """([bytes, name]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], name));
        const drop = new DragEvent("drop", {dataTransfer: data});
        dispatchEvent(name === "dropped.jpg" ? drop : new ClipboardEvent("paste", {clipboardData: data}));
    }"""
    for name in ("dropped.jpg", "pasted.jpg"):
        page.evaluate(hand_over, [content, name])
        expect(page.get_by_role("heading", name=name)).to_be_visible()
    assert not unlabelled(page)
    page.get_by_label("What is it?").fill("street")
    button(page, "Use the whole picture").click()
    page.get_by_label("All targets").check()
    expect(page.locator(".card .tag").nth(7)).to_be_attached()
    assert set(page.locator(".card .tag").all_inner_texts()) == {MARKUP, "street"}
    assert page.locator("img[src=x]").count() == 0

    button(page, re.compile("Remove the example")).first.click()
    expect(page.locator(".examples .see")).to_have_count(2)
    button(page, "Undo").click()
    expect(page.locator(".examples .see")).to_have_count(3)


def test_words_start_a_search(tab, scenes, tmp_path):
    (pool := tmp_path / "pool").mkdir()
    for image_id in [*sorted(scenes.holders)[:3], *scenes.truth.without(scenes.holders).image_ids[:9]]:
        shutil.copy(scenes.truth.paths[image_id], pool)
    shutil.copytree(scenes.vectors, tmp_path / "out/store")
    with exploring(pool, tmp_path / "out", words=True) as client:
        page = tab(client)
        page.get_by_label("What to look for, in words").fill("a motorcycle")
        page.keyboard.press("Enter")
        assert len(scenes.holders.intersection(results(page)[:3])) >= 2
        assert client.get("/api/classes").json() == {"classes": ["a motorcycle"], "are_known": False}
        ExportRecord(tmp_path / "out").set_classes(["car", "motorcycle"])
        assert client.get("/api/classes").json() == {"classes": ["car", "motorcycle"], "are_known": True}


def test_a_fleets_batch_is_reviewed_straight_into_the_ledger(tab, tmp_path):
    fleet = Fleet(tmp_path, ["a.jpg", "b.jpg", "c.jpg"])
    with served(Reviewing(fleet.workspace)) as client:
        page = tab(client)
        expect(page.get_by_text("No batch yet")).to_be_visible()
        first, second, third = fleet.night(3)
        expect(page.locator(".card")).to_have_count(3)
        for key in ("n", "y", "Enter", "n", "z", "h", "Enter"):
            page.keyboard.press(key)
        saved(client, {first: "no", second: "yes", third: "yes"})
        with fleet.ledger() as ledger:
            assert ledger.states()[first] == "rejected"
            assert ledger.accepted() == {second: None, third: (40, 20, 60, 30)}
        page.keyboard.press("Escape")
        button(page, "Export 2").click()
        page.get_by_label("Folder of images").check()
        button(page.get_by_role("dialog"), "Export").click()
        expect(page.get_by_text("Exported 2 images")).to_be_visible()
        button(page, "Done").click()
    expect(page.get_by_text("Talisman does not answer")).to_be_visible()
    button(card(page, first), "Yes").click()
    expect(page.get_by_text("That answer was not saved")).to_be_visible()
    expect(card(page, first)).to_have_attribute("data-verdict", "no")
