"""The ledger survives, and knows when it has not."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pytest

from talisman.fleet.ledger.recovery import recover
from talisman.fleet.ledger.rows import Batch, Model
from talisman.fleet.ledger.transactions import open_ledger
from talisman.support.errors import TalismanError
from talisman.support.parquet import write_table
from tests.annotations.support import write
from tests.fleet.support import BUS, CAR, Fleet, git


@pytest.fixture
def fleet(tmp_path):
    """Two picks, both labelled, and a model."""
    fleet = Fleet(tmp_path, [f"{number}.jpg" for number in range(8)])
    fleet.first = fleet.night()
    fleet.label(fleet.first, CAR)
    write(fleet.root / "ledger/models/a.pth", "weights")
    with fleet.ledger(write=True) as ledger:
        ledger.add_model(Model(path="ledger/models/a.pth", metrics={}))
    return fleet


def assert_whole(fleet):
    assert fleet.boxes() == {image_id: [CAR] for image_id in fleet.first}
    with fleet.ledger() as ledger:
        assert all(ledger.copy_of(image).stat().st_size for image in ledger.images().values())
        assert (fleet.root / ledger.latest_model().path).read_text() == "weights"
    assert set(fleet.night()).isdisjoint(fleet.first)


def as_released(fleet):
    """As format version 1 left a workspace: no spare, no fence, no list."""
    for name in (".git/talisman", "ledger/.git"):
        shutil.rmtree(fleet.root / name)
    (fleet.root / "ledger-picks.txt").unlink()
    with closing(sqlite3.connect(fleet.root / "ledger/ledger.sqlite")) as database:
        database.executescript("DROP TABLE lost; PRAGMA user_version = 1;")


@pytest.mark.parametrize("command", ["clean -xfd", "clean -Xfd", "clean -xffd", "stash --all"])
@pytest.mark.parametrize("setting", ["own repository", "user's repository", "older workspace"])
def test_git_cannot_take_the_ledger(fleet, command, setting):
    repository = fleet.root
    if setting == "older workspace":
        as_released(fleet)
    if setting == "user's repository":
        shutil.rmtree(fleet.root / ".git")
        repository = fleet.folder
        git(repository, "init")
    fleet.states()
    git(repository, "add", "--all")
    git(repository, "commit", "--message", "all")
    git(repository, *command.split())
    assert (fleet.root / "ledger/ledger.sqlite").exists() == (command != "clean -xffd")
    assert_whole(fleet)


def test_a_ledger_that_git_does_not_ignore_can_be_committed(fleet):
    shutil.rmtree(fleet.root / "ledger/.git")
    (fleet.root / ".gitignore").unlink()
    fleet.states()
    git(fleet.root, "add", "--all")
    assert "ledger/ledger.sqlite" in git(fleet.root, "ls-files")


@pytest.mark.parametrize("name", ["ledger", "ledger/images", "ledger/models"])
def test_a_folder_that_is_gone_comes_back_from_the_spare(fleet, name):
    shutil.rmtree(fleet.root / name)
    assert_whole(fleet)


@pytest.mark.parametrize("length", [None, 0, 1, 5000])
def test_a_missing_empty_or_damaged_file_stops_the_night_and_is_recovered(fleet, length):
    file = fleet.root / "ledger/ledger.sqlite"
    content = file.read_bytes()
    file.unlink()
    if length is not None:
        file.write_bytes(content[:length])
    with pytest.raises(TalismanError, match="labels recover"):
        fleet.night()
    assert recover(fleet.root / "ledger") == 0
    assert_whole(fleet)


def test_a_damaged_spare_is_made_again(fleet):
    (fleet.root / ".git/talisman/ledger/ledger.sqlite").write_bytes(b"not a database, but long enough" * 9)
    fleet.states()
    shutil.rmtree(fleet.root / "ledger")
    assert_whole(fleet)


def test_an_older_backup_is_brought_up_to_date(fleet, capsys):
    backup = shutil.copytree(fleet.root / "ledger", fleet.folder / "backup")
    second = fleet.night()
    fleet.label(second, BUS)
    before = fleet.boxes()
    shutil.rmtree(fleet.root / "ledger")
    shutil.copytree(backup, fleet.root / "ledger")
    with pytest.raises(TalismanError, match="out of date"):
        fleet.night()
    assert recover(fleet.root / "ledger") == 0
    assert fleet.boxes() == before
    assert "is restored" in capsys.readouterr().err
    assert len(list(fleet.root.glob("ledger/images/*"))) == 4
    assert set(fleet.night()).isdisjoint(before)


def test_a_ledger_with_another_history_destroys_neither(fleet):
    other = shutil.copytree(fleet.root, fleet.folder / "other", symlinks=True)
    with open_ledger(other / "ledger", write=True) as ledger:
        ledger.add_model(Model(path="theirs", metrics={}))
    fleet.label(fleet.first, BUS)
    shutil.copy(other / "ledger/ledger.sqlite", fleet.root / "ledger")
    assert fleet.boxes() == {image_id: [CAR] for image_id in fleet.first}
    (aside,) = fleet.root.glob(".git/talisman/ledger-until-*")
    with open_ledger(aside, guarded=False) as ledger:
        assert len(ledger.label(fleet.first[0]).boxes) == 2


@pytest.mark.parametrize("sign", ["list", "batch folder", "copies"])
def test_with_no_spare_any_sign_of_lost_picks_stops_the_night_until_recovery(fleet, sign):
    shutil.rmtree(fleet.root / ".git/talisman")
    (fleet.root / "ledger/ledger.sqlite").write_bytes(b"")
    if sign != "list":
        (fleet.root / "ledger-picks.txt").unlink()
    if sign != "copies":
        shutil.rmtree(fleet.root / "ledger/images")
    if sign == "batch folder":
        write_table(fleet.root / "batches/2026-03-01-0001/picks.parquet", pa.table({"image_id": fleet.first}))
    for _ in range(2):
        with pytest.raises(TalismanError, match=r"lacks 2 images.*labels recover"):
            fleet.night()
    assert recover(fleet.root / "ledger") == 2
    assert set(fleet.night()).isdisjoint(fleet.first)
    with fleet.ledger() as ledger:
        assert ledger.batches()[0].id.endswith("0001" if sign == "copies" else "0002")
    if sign == "copies":
        shutil.rmtree(fleet.inbox)
    fleet.label(fleet.first, CAR)
    assert fleet.trained_on() == set(fleet.first)


def test_a_clone_knows_that_it_has_no_ledger(fleet):
    git(fleet.root, "add", "--all")
    git(fleet.root, "commit", "--message", "all")
    git(fleet.folder, "clone", "--config", "core.autocrlf=true", "fleet", "clone")
    original, fleet.workspace = fleet.root, replace(fleet.workspace, root=fleet.folder / "clone")
    with pytest.raises(TalismanError, match="cloned from"):
        fleet.night()
    shutil.copytree(original / "ledger", fleet.root / "ledger")
    assert_whole(fleet)


def test_a_ledger_on_a_disk_that_is_away_is_not_started_again(fleet):
    shutil.rmtree(fleet.root / "ledger")
    (fleet.root / "ledger").symlink_to(fleet.folder / "unmounted")
    with pytest.raises(TalismanError, match="Mount or restore"):
        fleet.night()


def test_the_ledger_itself_refuses_a_second_pick(fleet):
    with pytest.raises(TalismanError, match="picked or labelled before"), fleet.ledger(write=True) as ledger:
        ledger.add_batch(Batch(id="again", size=2, candidates=2, strategy="first"), ledger.picks())


def test_reading_changes_no_ledger_and_writing_raises_its_version(fleet):
    as_released(fleet)
    file = fleet.root / "ledger/ledger.sqlite"
    before = file.read_bytes()
    assert fleet.boxes() and file.read_bytes() == before
    assert_whole(fleet)
    with closing(sqlite3.connect(file)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(TalismanError, match="newer Talisman"):
        fleet.states()


def test_reading_makes_no_ledger_and_an_unguarded_one_leaves_no_trace(tmp_path):
    git(tmp_path, "init")
    with open_ledger(tmp_path / "ledger") as ledger:
        assert not ledger.states()
    assert not (tmp_path / "ledger").exists()
    with open_ledger(tmp_path / "ledger", write=True, guarded=False) as ledger:
        ledger.add_lost({"a" * 32: "1"})
    assert not [*tmp_path.glob("*.txt"), *tmp_path.glob(".git/talisman")]
