"""What a `mine` or `explore` folder has found, and exporting it."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from talisman.annotations.export_record import ExportRecord
from talisman.annotations.exports import check_format, unused_folder
from talisman.annotations.handout import Handout
from talisman.annotations.queries import saved_part
from talisman.data.tables import IMAGES, XYXY
from talisman.data.targets import Target
from talisman.media.images import UnreadableImageError, read_image_bytes, upright_size
from talisman.media.walking import OWN_FOLDER_MARK
from talisman.mining.journal import Answer, Journal, Row, Standing
from talisman.reporting.exporting import Exported, export
from talisman.support.errors import TalismanError
from talisman.support.files import digest
from talisman.support.own_files import is_own
from talisman.support.parquet import read_table
from talisman.support.progress import track

SAVED_QUERY = "saved-query"  # the folder with what `mine` was last asked


def has_findings(folder: Path) -> bool:
    """Whether `mine` or `explore` has worked in the folder."""
    return Journal(folder).file.exists() or is_own(folder / "picks.parquet")


def pick_of(answer: Answer, standing: Standing) -> Row:
    """The answered pick, with the box that the person saw or drew, and its target's present name."""
    target = standing.targets.get(answer.target or "")
    box = dict(zip(XYXY, answer.box, strict=True)) if answer.box else {}
    return {**answer.pick, **box, **({"target": target.name} if target else {})}


def wanted_picks(folder: Path, accepted_only: bool = False) -> list[Row]:
    """Rows of PICKS, ranked anew: those accepted on the page, then those of `mine` that no one has answered."""
    standing = Journal(folder).standing()
    picks = [pick_of(answer, standing) for answer in standing.answered("yes")]
    if not accepted_only and is_own(folder / "picks.parquet"):
        mined = read_table(folder / "picks.parquet").to_pylist()
        picks += [pick for pick in mined if pick["image_id"] not in standing.answers]
    return [
        {"source": pick["path"], "seconds": None, **pick, "rank": rank}  # 0.1.0 wrote no source
        for rank, pick in enumerate(picks, start=1)
    ]


def answered_and_mined(folder: Path) -> list[Row]:
    """`wanted_picks`, then those that were turned down."""
    standing = Journal(folder).standing()
    return [*wanted_picks(folder), *(pick_of(answer, standing) for answer in standing.answered("no"))]


def scanned_files(folder: Path) -> list[tuple[str, str]]:
    """Each (path, image id) of the pool, as of its last scan."""
    with suppress(FileNotFoundError):
        table = read_table(folder / OWN_FOLDER_MARK / "inbox.parquet", ["path", "digest"])
        return list(zip(table["path"].to_pylist(), table["digest"].to_pylist(), strict=True))
    return []


def present_images(folder: Path, picks: list[Row]) -> tuple[pa.Table, list[str]]:
    """The IMAGES of the picks whose files are still what was picked, and a note if some are not."""
    scanned = {image_id: path for path, image_id in scanned_files(folder)}
    answers, images, gone = Journal(folder).standing().answers, [], []
    for pick in track(picks, "Checking images", len(picks)):
        image_id, picked_at = pick["image_id"], str(pick["path"])
        for path in dict.fromkeys([picked_at, scanned.get(image_id, picked_at)]):
            with suppress(UnreadableImageError):
                if digest(content := read_image_bytes(path)) == image_id:
                    width, height = upright_size(content, path)
                    about = answers[image_id].image if image_id in answers else _image_of(pick)
                    images.append({**about, "path": path, "width": width, "height": height})
                    break
        else:
            gone.append(picked_at)
    notes = (
        [f"Left out {len(gone):,} images that are gone or have changed, such as {gone[0]}."] if gone else []
    )
    return pa.Table.from_pylist(images, IMAGES), notes


def _image_of(pick: Row) -> Row:
    """As much of its row of IMAGES as a pick tells."""
    if pick["seconds"] is None:
        return {"image_id": pick["image_id"], "attributes": {}}
    attributes = {"clip": pick["source"], "clip_ms": str(round(1000 * pick["seconds"]))}
    return {"image_id": pick["image_id"], "video": pick["source"], "attributes": attributes}


def folder_classes(folder: Path) -> list[str]:
    """The team's classes, if people have listed them, and the targets' own. Words that name a class are none."""
    sought, listed = Journal(folder).standing().targets.values(), ExportRecord(folder).classes()
    targets = [target.name for target in sought]
    targets += [pick["target"] for pick in wanted_picks(folder) if pick["target"]]
    phrases = [
        *(target.words for target in sought),
        *saved_part(folder / SAVED_QUERY).get("texts", {}).values(),
    ]
    named = {
        text for each in phrases for text in each if any(Target(name).is_named_in(text) for name in listed)
    }
    labels = (Target.parse(name).label for name in targets)
    return list(dict.fromkeys([*listed, *(label for label in labels if label not in named)]))


def export_findings(folder: Path, form: str, out: Path | None, accepted_only: bool = False) -> Exported:
    """Write the folder's `wanted_picks` for a labelling tool."""
    check_format(form)
    picks = wanted_picks(folder, accepted_only)
    if not picks:
        raise TalismanError(f"{folder} has no picks to export yet. Say yes to some in `talisman explore`.")
    images, notes = present_images(folder, picks)
    if not images.num_rows:
        raise TalismanError(f"There is nothing to export. {notes[0]} Put them back.")
    names = ExportRecord(folder).name(picks, scanned_files(folder))
    handout = Handout(images, folder_classes(folder), {}, {pick["image_id"]: pick for pick in picks}, names)
    return export(handout, form, out or unused_folder(folder / "exports" / form), *notes)
