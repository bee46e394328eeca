"""A folder that fills with images and clips, as a table of candidates."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from talisman.datasets.images import IMAGE_SUFFIXES, UnreadableImageError
from talisman.datasets.scan import FileStat, Skipped, list_files, scan_images, stat_file, suffix_of
from talisman.datasets.sidecar import read_sidecar
from talisman.datasets.tables import IMAGES, among, attribute_names
from talisman.datasets.video import VIDEO_SUFFIXES, extract_frames
from talisman.errors import unknown
from talisman.files import digest_values, read_json, write_json
from talisman.progress import say, track


@dataclass(frozen=True)
class Inbox:
    images: pa.Table
    skipped: list[Skipped]  # cut off, empty or still being written; tried again on the next scan

    def report_skipped(self) -> None:
        for file, reason in self.skipped[:20]:
            say(f"Set aside {file}: {reason}")
        if len(self.skipped) > 20:
            say(f"... and {len(self.skipped) - 20:,} more")


def scan_inbox(
    location: str,
    cache: Path,
    frame_seconds: float = 1.0,
    sidecar: Path | None = None,
    only: Mapping[str, Sequence[str]] | None = None,
) -> Inbox:
    """Only new files are opened. `only` keeps the images whose attributes have those values."""
    files = list_files(location, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    clips = [file for file in files if suffix_of(file.path) in VIDEO_SUFFIXES]
    clip_of, unreadable = _frames(clips, cache / "frames", frame_seconds)
    stills = [file for file in files if suffix_of(file.path) in IMAGE_SUFFIXES]
    scan = scan_images([*stills, *map(stat_file, clip_of)], cache / "inbox.parquet", forget_others=True)
    images = scan.images
    if sidecar or clip_of:
        described = read_sidecar(sidecar, [file.path for file in files], location) if sidecar else {}
        by_id: dict[str, dict[str, str]] = {}
        for path, image_id in scan.ids.items():  # the sidecar may know an image by any of its names
            own = {"clip": clip_of[path], "clip_ms": str(int(Path(path).stem))} if path in clip_of else {}
            by_id[image_id] = {**own, **described.get(clip_of.get(path, path), {}), **by_id.get(image_id, {})}
        attributes = [by_id[image_id] for image_id in images["image_id"].to_pylist()]
        videos = pa.array([each.get("clip") or each.get("video") for each in attributes], pa.string())
        images = images.drop_columns(["video", "attributes"]).append_column("video", videos)
        images = images.append_column("attributes", pa.array(attributes, IMAGES.field("attributes").type))
    return Inbox(_matching(images, only or {}), scan.skipped + unreadable)


def _matching(images: pa.Table, only: Mapping[str, Sequence[str]]) -> pa.Table:
    names, kept = attribute_names(images), images
    for name, wanted in only.items() if images.num_rows else ():
        if name not in names:
            raise unknown("attribute in `inbox.only`", name, names)
        values = pc.map_lookup(kept["attributes"], name, "first")
        kept = kept.filter(among(values, wanted))
        seen = pc.unique(values).drop_null().to_pylist()
        if absent := set(wanted).difference(seen):
            say(
                f"`inbox.only`: no image has {name} {' or '.join(sorted(absent))}, but some have {', '.join(seen[:10])}"
            )
    return kept


def _frames(
    clips: Sequence[FileStat], folder: Path, every_seconds: float
) -> tuple[dict[str, str], list[Skipped]]:
    """Frame -> clip. A clip is decoded once, and its frames are kept for as long as it is there."""
    homes = {clip: folder / digest_values(clip, every_seconds) for clip in clips}
    for gone in set(folder.glob("*")).difference(homes.values()):
        shutil.rmtree(gone)
    clip_of, skipped = {}, []
    for clip, home in track(homes.items(), "Sampling clips", len(homes)):
        try:
            if not (home / "frames.json").exists():
                write_json(
                    home / "frames.json",
                    [frame.name for frame in extract_frames(clip.path, home, every_seconds)],
                )
            clip_of.update({str(home / name): clip.path for name in read_json(home / "frames.json")})
        except UnreadableImageError as error:
            skipped.append(Skipped(clip.path, error.reason))
    return clip_of, skipped
