"""What state things are in, and why an image was picked."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from talisman.datasets.tables import rows_except
from talisman.errors import TalismanError
from talisman.files import digest_file, read_json
from talisman.labeling.ledger import open_ledger
from talisman.labeling.rows import STATES, KeptImage, Label, Pick
from talisman.parquet import read_table
from talisman.workspace.layout import Step, Workspace


def _count(images: Path, other_than: Iterable[str] = ()) -> int:
    return rows_except(read_table(images, ["image_id"]), other_than).num_rows if images.exists() else 0


def status(workspace: Workspace) -> dict[str, Any]:
    """Counts by state, and each batch's hit rate. A fleet's `pool` is as of the inbox's last scan."""
    if not workspace.is_fleet:
        return _study_status(workspace)
    with open_ledger(workspace.ledger) as ledger:
        states, labels, images, counts = ledger.states(), ledger.labels(), ledger.images(), ledger.counts()
        batches, picks = ledger.batches(), ledger.picks()
    members: dict[str, list[str]] = {batch.id: [] for batch in batches}
    for pick in picks:
        members[pick.batch].append(pick.image_id)
    rows = []
    for batch in batches:
        own = members[batch.id]
        row = {state: sum(states[image_id] == state for image_id in own) for state in STATES}
        hits = sum(_is_hit(labels[each], images[each], batch.targets) for each in own if each in labels)
        judged = len(own) - row["pending"]
        rows.append(
            {
                "id": batch.id,
                "size": len(own),
                **row,
                "hits": hits,
                "hit_rate": hits / judged if judged else None,
            }
        )
    pool = _count(workspace.snapshot / "pool.parquet", states)
    return {"pool": pool, **counts, "batches": rows}


def _is_hit(label: Label, image: KeptImage, targets: Iterable[str]) -> bool:
    """A condition on an attribute that the image lacks cannot be checked, and is taken as met."""
    found = {box.label for box in label.boxes if not (box.difficult or box.crowd)}
    for name, *conditions in (target.split("@") for target in targets):
        pairs = (condition.split("=", 1) for condition in conditions)
        if name in found and all(image.attributes.get(key, value) == value for key, value in pairs):
            return True
    return False


def _study_steps(workspace: Workspace) -> list[Step]:
    return [step for listed in workspace.study.rounds for step in workspace.steps(listed.n)]


def _study_status(workspace: Workspace) -> dict[str, Any]:
    """The counts are those of the first seed's split; each finished selection is a batch."""
    seed, rows = workspace.study.seeds[0], []
    for step in _study_steps(workspace):
        if (file := workspace.run(step) / "yield.json").exists():
            size, hits = (read_json(file)[key] for key in ("images_picked", "target_images_picked"))
            name = str(workspace.run(step).relative_to(workspace.root))
            counts = {**dict.fromkeys(STATES, 0), "labeled": size}
            rows.append(
                {"id": name, "size": size, **counts, "hits": hits, "hit_rate": hits / size if size else None}
            )
    return {
        "pool": _count(workspace.seed_data(seed) / "pool.parquet"),
        **dict.fromkeys(STATES, 0),
        "labeled": _count(workspace.run(Step(seed)) / "labeled/images.parquet"),
        "batches": rows,
    }


def identify(image: str, paths: Mapping[str, str]) -> str:
    """The id of the picked image that a file, an id or its start, or a path or name that has since gone means."""
    if Path(image).is_file() and (content := digest_file(Path(image))) in paths:
        return content
    stem, absolute = Path(image).stem.lower(), str(Path(image).absolute())
    found = {
        image_id
        for image_id, path in paths.items()
        if (len(stem) >= 8 and image_id.startswith(stem))
        or path in (image, absolute)
        or path.endswith(f"/{image}")
    }
    if len(found) > 1:
        raise TalismanError(f"{image} could be {' or '.join(sorted(found)[:3])}. Give one of those ids.")
    if not found:
        raise TalismanError(f"{image} was never picked here. Give a picked image's file, name or id.")
    return found.pop()


def why(workspace: Workspace, image: str) -> list[str]:
    if not workspace.is_fleet:
        files = (workspace.run(step) / "picks.parquet" for step in _study_steps(workspace))
        picks = [
            Pick(**pick, batch=str(file.parent))
            for file in files
            if file.exists()
            for pick in read_table(file).to_pylist()
        ]
        image_id = identify(image, {pick.image_id: pick.path for pick in picks})
        return [
            line
            for pick in picks
            if pick.image_id == image_id
            for line in (f"run       {pick.batch}", *_reasons(pick), "")
        ]
    with open_ledger(workspace.ledger) as ledger:
        images = ledger.images()
        image_id = identify(image, {image_id: kept.path for image_id, kept in images.items()})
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
