"""Making a fleet of a `mine` or `explore` folder, in place, with its query, its answers and its vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from talisman.annotations.exports import unused_folder
from talisman.annotations.queries import saved_part
from talisman.data.tables import Dataset
from talisman.fleet.ledger import answers
from talisman.fleet.ledger.rows import Batch, Pick
from talisman.fleet.ledger.tables import keep_images
from talisman.fleet.ledger.transactions import open_ledger
from talisman.fleet.publish import publish_batches
from talisman.fleet.setup import FleetQuery, start_fleet
from talisman.fleet.workspace import Fleet
from talisman.media.inbox import scan_inbox
from talisman.mining.findings import (
    SAVED_QUERY,
    answered_and_mined,
    folder_classes,
    present_images,
    scanned_files,
)
from talisman.mining.journal import Journal, Standing
from talisman.mining.origin import Origin
from talisman.mining.questions import query_of
from talisman.search.query import Query
from talisman.support.errors import TalismanError
from talisman.support.locks import locked
from talisman.support.progress import say
from talisman.workspace.create import refuse_existing

_SOURCE = "talisman explore"


def start_fleet_from_findings(
    folder: Path, inbox: str | None, asked: FleetQuery, files: Mapping[str, Path | None], **shared: Any
) -> Fleet:
    """As `start_fleet`. What is not given is what the folder was made with."""
    refuse_existing(folder)
    root = folder.absolute()
    origin, journal = Origin.read(root), Journal(root)
    if not (inbox := inbox or origin.images):
        raise TalismanError(f"{folder} does not say where its images are. Give them as --inbox.")
    with journal.only_writer(), locked(root, "run"):
        query = _own_query(root, standing := journal.standing())
        known = {"sidecar": origin.sidecar, "labeled": origin.labeled}
        files = {**files, **{name: Path(path) for name, path in known.items() if path and not files[name]}}
        if query.targets and not (files["query"] or asked.texts):
            query.save(saved := unused_folder(root / "queries" / "fleet"))
            files = {**files, "query": saved}
        if asked.words is None:  # a folder that was embedded without words stays without
            has_words = any(root.glob("store/siglip-*/*.parquet"))
            asked = asked._replace(words=has_words or bool(asked.texts or query.texts))
        shared["predictions"] = shared["predictions"] or origin.predictions
        fleet = start_fleet(folder, inbox, asked, files, **_with_embedding(shared, origin))
        if picks := _keep_picks(fleet):
            _enter_batch(fleet, picks, standing, query)
        _move_vectors(root / "store", Path(fleet.store_root))
        with (root / ".gitignore").open("a") as ignored:  # like the ledger, these hold copies of pictures
            ignored.write(f"/explore/\n/picked-frames/\n/review.html\n/{SAVED_QUERY}/\n")
    for batch in publish_batches(fleet):
        say(f"The {batch.size} picks so far are batch {batch.id}")
    return fleet


def _own_query(root: Path, standing: Standing) -> Query:
    """The page's, or else `mine`'s. Accepted picks stay out of it: they have yet to be labelled."""
    query = replace(query_of(root, standing), accepted=Dataset.empty())
    return Query.read(root / SAVED_QUERY) if saved_part(root / SAVED_QUERY) and not query.targets else query


def _with_embedding(shared: Mapping[str, Any], origin: Origin) -> dict[str, Any]:
    """A detector that is new to the folder does not supply the regions, since that would void the vectors."""
    embed = dict(origin.embedding)
    earlier = {name: embed.pop(name, None) for name in ("config", "checkpoint")}
    precision = embed.pop("precision", "auto")
    if earlier["checkpoint"] and embed.get("embedder", "dinov2") == "dinov2":
        embed["regions"] = "detector"
    detector = {} if shared["config"] or shared["checkpoint"] else earlier
    return {**shared, **detector, "settings": {"embed": embed, "precision": precision}}


def _keep_picks(fleet: Fleet) -> list[Pick]:
    """Copy the picks' images into the ledger, and return those picks whose images could be found."""
    picks = answered_and_mined(fleet.root)
    with open_ledger(fleet.ledger, write=True) as ledger:
        keep_images(ledger, present_images(fleet.root, picks)[0])
        kept = ledger.images()
        if moved := [pick for pick in picks if pick["image_id"] not in kept]:
            # Only now, since a scan drops the frames of clips that are not in this inbox.
            scan_inbox(fleet.resolve(fleet.settings.inbox.location), fleet.cache)
            images, notes = present_images(fleet.root, moved)
            keep_images(ledger, images)
            kept = ledger.images()
            for note in notes:
                say(note)
        found = list[Pick]()
        for pick in (each for each in picks if each["image_id"] in kept):
            image = kept[pick["image_id"]]
            path = image.path if pick["seconds"] is None else ledger.copy_of(image)  # frames are only cached
            found.append(Pick.model_validate({**pick, "rank": len(found) + 1, "path": str(path)}))
    return found


def _enter_batch(fleet: Fleet, picks: Sequence[Pick], standing: Standing, query: Query) -> None:
    """As the fleet's first, so that no pick is made again and their labels can come back."""
    examples = [example for target in query.targets for example in query.examples_of(target)]
    targets = [*map(str, query.targets), *(pick.target for pick in picks if pick.target)]
    with open_ledger(fleet.ledger, write=True) as ledger:
        batch = Batch(
            id=ledger.next_batch_id(date.today()),
            size=len(picks),
            candidates=len({image_id for _, image_id in scanned_files(fleet.root)}),
            strategy=_SOURCE if standing.answers else "talisman mine",
            targets=list(dict.fromkeys(targets)),
            classes=folder_classes(fleet.root),
            examples=[{**example, "matches_nothing": False} for example in examples],
        )
        ledger.add_batch(batch, picks)
        for pick in (each for each in picks if each.image_id in standing.answers):
            answer = standing.answers[pick.image_id]
            if answer.verdict == "yes":
                answers.accept(ledger, pick.image_id, answer.box if answer.is_drawn else None, _SOURCE)
            else:
                answers.reject(ledger, pick.image_id, _SOURCE)


def _move_vectors(store: Path, to: Path) -> None:
    """Into the fleet's own store, which drops what it no longer needs. Each encoder's has its own folder."""
    for folder in store.glob("*-" + "[0-9a-f]" * 32):
        to.mkdir(parents=True, exist_ok=True)
        folder.rename(to / folder.name)
    if store.is_dir() and not store.is_symlink() and not any(store.iterdir()):
        store.rmdir()
