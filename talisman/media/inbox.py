"""A folder that fills with images and clips, as a table of candidates."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import IMAGES, among, attribute_names, attribute_of, rows_except
from talisman.media.images import IMAGE_SUFFIXES, OTHER_MEDIA_SUFFIXES, UnreadableImageError, unread_type
from talisman.media.scan import (
    NOT_UTF8,
    READER_VERSION,
    FileStat,
    Skipped,
    find_files,
    scan_images,
    stat_file,
    suffix_of,
)
from talisman.media.sidecar import read_sidecar
from talisman.media.video import VIDEO_SUFFIXES, extract_frames, needs_only_turning
from talisman.support.errors import unknown
from talisman.support.files import digest_values, printable, read_json, write_json
from talisman.support.progress import say, track

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | OTHER_MEDIA_SUFFIXES


@dataclass(frozen=True)
class Inbox:
    images: pa.Table
    skipped: list[Skipped]  # files and folders that cannot be read; tried again on the next scan
    filtered: pa.Table  # the images that `only` left out
    found: str  # the media files by kind, from `count_by_kind`

    def report_skipped(self) -> None:
        """Say what was found, and what of it was set aside."""
        say(f"Found {self.found}" + (f"; set aside {len(self.skipped):,}." if self.skipped else "."))
        for file, reason in self.skipped[:20]:
            say(f"Set aside {file}: {reason}")
        if len(self.skipped) > 20:
            say(f"... and {len(self.skipped) - 20:,} more")


def count_by_kind(files: Sequence[FileStat]) -> str:
    """Such as `12 media files (10 avif, 1 mp4, 1 dng not read)`."""
    return _by_kind(Counter(suffix_of(file.path) for file in files))


def _by_kind(suffixes: Counter[str]) -> str:
    kinds = [
        f"{count:,} {suffix[1:]}" + " not read" * (suffix in OTHER_MEDIA_SUFFIXES)
        for suffix, count in suffixes.most_common()
    ]
    total = suffixes.total()
    return f"{total:,} media file{'s' * (total != 1)}" + (f" ({', '.join(kinds)})" if kinds else "")


def scan_inbox(
    location: str,
    cache: Path,
    frame_seconds: float = 1.0,
    sidecar: Path | None = None,
    only: Mapping[str, Sequence[str]] | None = None,
) -> Inbox:
    """Only new files are opened. `only` keeps the images whose attributes have those values."""
    skipped: list[Skipped] = []
    suffixes, clips, names, clip_of = Counter[str](), list[FileStat](), list[str](), dict[str, str]()

    def stills_and_frames() -> Iterator[FileStat]:
        for file in find_files(location, MEDIA_SUFFIXES, skipped):
            suffixes[suffix := suffix_of(file.path)] += 1
            if suffix in OTHER_MEDIA_SUFFIXES:
                skipped.append(Skipped(printable(file.path), unread_type(suffix)))
            elif printable(file.path) != file.path:
                skipped.append(Skipped(printable(file.path), NOT_UTF8))
            else:
                if sidecar:
                    names.append(file.path)
                if suffix in VIDEO_SUFFIXES:
                    clips.append(file)
                else:
                    yield file
        clip_of.update(_frames(sorted(clips), cache / "frames", frame_seconds, skipped))
        yield from map(stat_file, clip_of)

    scan = scan_images(stills_and_frames(), cache / "inbox.parquet", forget_others=True)
    images = scan.images
    if sidecar or clip_of:
        described = read_sidecar(sidecar, sorted(names), location) if sidecar else {}
        by_id: dict[str, dict[str, str]] = {}
        for path, image_id in scan.ids.items():  # the sidecar may know an image by any of its names
            own = {"clip": clip_of[path], "clip_ms": str(int(Path(path).stem))} if path in clip_of else {}
            by_id[image_id] = {**own, **described.get(clip_of.get(path, path), {}), **by_id.get(image_id, {})}
        attributes = [by_id[image_id] for image_id in images["image_id"].to_pylist()]
        videos = pa.array([each.get("clip") or each.get("video") for each in attributes], pa.string())
        images = images.drop_columns(["video", "attributes"]).append_column("video", videos)
        images = images.append_column("attributes", pa.array(attributes, IMAGES.field("attributes").type))
    kept = _matching(images, only or {})
    filtered = rows_except(images, kept["image_id"]) if len(kept) < len(images) else images[:0]
    return Inbox(kept, sorted(skipped + scan.skipped), filtered, _by_kind(suffixes))


def _matching(images: pa.Table, only: Mapping[str, Sequence[str]]) -> pa.Table:
    names, kept = attribute_names(images), images
    for name, wanted in only.items() if images.num_rows else ():
        if name not in names:
            raise unknown("attribute in `inbox.only`", name, names)
        values = attribute_of(kept, name)
        kept = kept.filter(among(values, wanted))
        seen = pc.unique(values).drop_null().to_pylist()
        if absent := set(wanted).difference(seen):
            say(
                f"`inbox.only`: no image has {name} {' or '.join(sorted(absent))}, but some have {', '.join(seen[:10])}"
            )
    return kept


def _frames(
    clips: Sequence[FileStat], folder: Path, every_seconds: float, skipped: list[Skipped]
) -> dict[str, str]:
    """Frame -> clip. A clip is decoded once, and its frames are kept for as long as it is there."""
    homes = {clip: folder / digest_values(clip, every_seconds) for clip in clips}
    for gone in set(folder.glob("*")).difference(homes.values()):
        shutil.rmtree(gone)
    clip_of = {}
    for clip, home in track(homes.items(), "Sampling clips", len(homes)):
        try:
            clip_of.update({str(home / name): clip.path for name in _frame_names(clip, home, every_seconds)})
        except UnreadableImageError as error:
            skipped.append(Skipped(clip.path, error.reason))
    return clip_of


def _frame_names(clip: FileStat, home: Path, every_seconds: float) -> list[str]:
    index = home / "frames.json"
    kept = read_json(index) if index.exists() else None
    if isinstance(kept, dict) and kept.get("format") == READER_VERSION:
        return kept["frames"]
    # The first format was a bare list, of frames that had been turned and no more.
    if not (isinstance(kept, list) and needs_only_turning(clip.path)):
        kept = [frame.name for frame in extract_frames(clip.path, home, every_seconds)]
    write_json(index, {"format": READER_VERSION, "frames": kept})
    return kept
