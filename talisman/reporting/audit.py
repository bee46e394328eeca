"""What state things are in, and why an image was picked."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from talisman.data.tables import paths_of, rows_except, rows_of
from talisman.data.targets import Target, assume_slices, hits
from talisman.fleet.ledger.rows import STATES, Pick
from talisman.fleet.ledger.tables import labeled_dataset
from talisman.fleet.ledger.transactions import open_ledger
from talisman.search.account import Account
from talisman.support.errors import TalismanError
from talisman.support.files import digest_file, read_json
from talisman.support.parquet import read_table
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Step, Workspace


def _count(images: Path, other_than: Iterable[str] = ()) -> int:
    return rows_except(read_table(images, ["image_id"]), other_than).num_rows if images.exists() else 0


def status(workspace: Workspace) -> dict[str, Any]:
    """Counts by state, and each batch's hit rate. A fleet's `pool` is as of the inbox's last scan."""
    if not workspace.is_fleet:
        return _study_status(workspace)
    with open_ledger(workspace.ledger) as ledger:
        states, returned, counts = ledger.states(), labeled_dataset(ledger), ledger.counts()
        batches, picks = ledger.batches(), ledger.picks()
    members: dict[str, list[str]] = {batch.id: [] for batch in batches}
    for pick in picks:
        members[pick.batch].append(pick.image_id)
    rows, hit_ids = [], {}
    for names in {tuple(batch.targets) for batch in batches}:
        targets = [Target.parse(name) for name in names]
        hit_ids[names] = set(hits(assume_slices(returned, targets), targets).image_ids)
    for batch in batches:
        own = members[batch.id]
        row = {state: sum(states[image_id] == state for image_id in own) for state in STATES}
        found, came_back = len(hit_ids[tuple(batch.targets)].intersection(own)), row["labeled"] + row["empty"]
        rows.append(
            {
                "id": batch.id,
                "size": len(own),
                **row,
                "hits": found,
                "hit_rate": found / came_back if came_back else None,
            }
        )
    pool = _count(workspace.snapshot / "pool.parquet", states)
    return {"pool": pool, **counts, "batches": rows}


def _study_steps(workspace: Workspace) -> list[Step]:
    return [step for listed in workspace.study.rounds for step in workspace.steps(listed.n)]


def _study_status(workspace: Workspace) -> dict[str, Any]:
    """The counts are those of the first seed's split; each finished selection is a batch."""
    seed, rows = workspace.study.seeds[0], []
    for step in _study_steps(workspace):
        if (file := workspace.run(step) / "yield.json").exists():
            size, found = (read_json(file)[key] for key in ("images_picked", "target_images_picked"))
            name = str(workspace.run(step).relative_to(workspace.root))
            counts = {**dict.fromkeys(STATES, 0), "labeled": size}
            rows.append(
                {
                    "id": name,
                    "size": size,
                    **counts,
                    "hits": found,
                    "hit_rate": found / size if size else None,
                }
            )
    return {
        "pool": _count(workspace.seed_data(seed) / "pool.parquet"),
        **dict.fromkeys(STATES, 0),
        "labeled": _count(workspace.run(Step(seed)) / "labeled/images.parquet"),
        "batches": rows,
    }


def _candidates_for(image: str, paths: Mapping[str, str]) -> set[str]:
    """The ids that a file, an id or its start, or a path or name that has since gone may mean."""
    if Path(image).is_file():
        return {digest_file(Path(image))} & paths.keys() or _at_path(image, paths, exact=True)
    stem = Path(image).stem.lower()
    return {each for each in paths if len(stem) >= 8 and each.startswith(stem)} | _at_path(image, paths)


def _at_path(image: str, paths: Mapping[str, str], exact: bool = False) -> set[str]:
    absolute = os.path.abspath(image)  # noqa: PTH100 (it also takes out "..")
    return {
        image_id
        for image_id, path in paths.items()
        if path in (image, absolute) or (not exact and path.endswith(f"/{image}"))
    }


def identify(image: str, paths: Mapping[str, str], absent: str = "was never picked here") -> str:
    """The one image among `paths`, which are by id, that the user means."""
    found = _candidates_for(image, paths)
    if len(found) > 1:
        raise TalismanError(f"{image} could be {' or '.join(sorted(found)[:3])}. Give one of those ids.")
    if not found:
        raise TalismanError(f"{image} {absent}. Give an image's file, name or id.")
    return found.pop()


def _why_in_study(workspace: Workspace, image: str) -> list[str]:
    catalog = Catalog(workspace)
    files = [
        file for step in _study_steps(workspace) if (file := workspace.run(step) / "picks.parquet").exists()
    ]
    picks = {
        file: {pick["image_id"]: Pick(**pick) for pick in read_table(file).to_pylist()} for file in files
    }
    paths = {pick.image_id: pick.path for each in picks.values() for pick in each.values()}
    if not _candidates_for(image, paths):
        paths = paths_of(catalog.read_images(workspace.data / "dataset/images.parquet"))
    image_id, lines = identify(image, paths, "is not in the dataset"), []
    for step in _study_steps(workspace):
        if (file := workspace.run(step) / "picks.parquet") in picks:
            lines.append(f"run       {file.parent}")
            if pick := picks[file].get(image_id):
                lines += [*_reasons(pick), ""]
            elif _holds(workspace.run(step.previous) / "labeled/images.parquet", image_id):
                lines += ["skipped   labelled already", ""]
            elif _holds(workspace.seed_data(step.seed) / "pool.parquet", image_id):
                lines += [f"skipped   {Account.read(file).explain(image_id)}", ""]
            else:
                lines += ["skipped   not in the pool: it is in the query, or with the test set", ""]
    return lines


def _holds(images: Path, image_id: str) -> bool:
    return bool(rows_of(read_table(images, ["image_id"]), [image_id]).num_rows)


def _why_not(workspace: Workspace, image: str, kept: Mapping[str, str]) -> list[str] | None:
    """As of the last night. None if the image is one of those that the ledger has `kept`."""
    if Path(image).is_file() and digest_file(Path(image)) in kept:
        return None
    catalog, pool_file = Catalog(workspace), workspace.snapshot / "pool.parquet"
    left_out = {row["image_id"] or row["path"]: row for row in catalog.left_out().to_pylist()}
    paths = paths_of(catalog.read_images(pool_file)) if pool_file.exists() else {}
    paths |= {key: row["path"] for key, row in left_out.items()}
    if not Path(image).is_file() and _candidates_for(image, kept):
        return None
    key = identify(
        image, {**paths, **kept}, "was never picked here, and was not in the inbox at its last scan"
    )
    if key in kept:
        return None
    picks_file = workspace.run(Step()) / "picks.parquet"
    if key in left_out:
        cause = left_out[key]["reason"]
    else:
        with open_ledger(workspace.ledger) as ledger:
            is_judged = picks_file.exists() and ledger.was_considered(key)
        cause = (
            Account.read(picks_file).explain(key)
            if is_judged
            else "a candidate that no selection has seen yet"
        )
    return [f"image     {paths[key]}", f"skipped   {cause}"]


def why(workspace: Workspace, image: str) -> list[str]:
    """When and why the image was picked, and what became of it; or why it was not."""
    if not workspace.is_fleet:
        return _why_in_study(workspace, image)
    with open_ledger(workspace.ledger) as ledger:
        images = ledger.images()
    paths = {image_id: kept.path for image_id, kept in images.items()}
    if skipped := _why_not(workspace, image, paths):
        return skipped
    image_id = identify(image, paths)
    with open_ledger(workspace.ledger) as ledger:
        pick, history = ledger.pick(image_id), ledger.history(image_id)
        batches = {batch.id: batch for batch in ledger.batches()}
    lines = [f"image     {image_id} ({images[image_id].path})"]
    if clip := images[image_id].attributes.get("clip_ms"):
        lines.append(f"frame     {int(clip) / 1000:g} s into {images[image_id].video}")
    if pick:
        batch = batches[pick.batch]
        model = f"{batch.model.path} ({batch.model.digest})" if batch.model else "no detector"
        lines += [
            f"night     batch {batch.id}, made {batch.at} by {batch.strategy} "
            f"from {batch.candidates:,} candidates",
            f"model     {model}; vectors {batch.vectors}",
            *_reasons(pick),
        ]
    labels = [
        f"{label.state:<9} {label.at}, {len(label.boxes)} boxes, from {label.source}" for label in history
    ]
    return lines + (labels or ["pending"])


def _reasons(pick: Pick) -> list[str]:
    def box(prefix: str) -> str:
        return ", ".join(f"{getattr(pick, prefix + corner):.0f}" for corner in ("x1", "y1", "x2", "y2"))

    lines = [f"rank      {pick.rank}, with gain {pick.gain:.4f} and score {pick.score:.4f}"]
    if pick.query_path:
        lines += [
            f"box       {box('')}",
            f"query     {pick.target} at {box('query_')} in {pick.query_path}",
        ]
    return lines
