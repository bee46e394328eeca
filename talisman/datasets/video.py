"""Still frames from video clips."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from PIL import Image

from talisman.datasets.images import MAX_PIXELS, UnreadableImageError
from talisman.errors import TalismanError
from talisman.files import PARTIAL_SUFFIX, is_url, open_filesystem, replacing

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"})

# FFmpeg also reads playlists, whatever their suffix, and those name other files and hosts.
_OPTIONS = {"format_whitelist": "mov,matroska,avi"}
_JPEG_QUALITY = 95
_CUT_OFF = "the clip is cut off, or still being written"


def extract_frames(path_or_url: str, out_dir: Path, every_seconds: float) -> list[Path]:
    """Write the first frame of each interval, upright, as `out_dir/<milliseconds>.jpg`.

    Frames appear only once the whole clip has decoded. The same clip gives the same bytes.
    """
    import av

    if not 0 < every_seconds < math.inf:
        raise TalismanError(f"The time between frames must be above 0 seconds, not {every_seconds}.")
    is_new = not out_dir.exists()
    out_dir.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(PARTIAL_SUFFIX, ".", out_dir))
    names = []
    try:
        with _opened(path_or_url) as file, av.open(file, "r", options=_OPTIONS) as clip:
            for milliseconds, frame in _sampled(clip, path_or_url, max(1, round(every_seconds * 1000))):
                names.append(f"{milliseconds:09d}.jpg")
                with replacing(scratch / names[-1]) as partial:
                    _upright(frame).save(partial, "JPEG", quality=_JPEG_QUALITY)
        return [(scratch / name).replace(out_dir / name) for name in names]
    except av.FFmpegError as error:
        raise UnreadableImageError(path_or_url, f"{_CUT_OFF}, or not a video ({error.strerror})") from error
    finally:
        shutil.rmtree(scratch)
        if is_new and not any(out_dir.iterdir()):
            out_dir.rmdir()


@contextmanager
def _opened(location: str) -> Iterator[BinaryIO]:
    filesystem, path = open_filesystem(location if is_url(location) else "file://")
    path = path if is_url(location) else location
    try:
        size = filesystem.size(path)
        file = filesystem.open(path, "rb")
    except OSError as error:
        raise UnreadableImageError(location, error.strerror or "the file is missing") from error
    with file:
        if not size:
            raise UnreadableImageError(location, "the file is empty")
        yield file
    if not filesystem.exists(path) or filesystem.size(path) != size:
        raise UnreadableImageError(location, _CUT_OFF)


def _sampled(
    clip: "av.container.InputContainer", location: str, step: int
) -> Iterator[tuple[int, "av.VideoFrame"]]:
    if not clip.streams.video:
        raise UnreadableImageError(location, "it holds no video")
    stream = clip.streams.video[0]
    if stream.width * stream.height > MAX_PIXELS:
        raise UnreadableImageError(location, f"its frames have more than {MAX_PIXELS:,} pixels")
    interval = 1 / float(stream.average_rate or 25)
    start, due, end, packets = None, 0, 0.0, 0
    for packet in clip.demux():
        if packet.is_corrupt:
            raise UnreadableImageError(location, _CUT_OFF)
        if packet.pts is not None and packet.time_base:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        packets += bool(packet.size)
        for frame in stream.decode(packet):
            time = frame.time if frame.pts is not None else (packets - 1) * interval
            start = time if start is None else start
            milliseconds = round((time - start) * 1000)
            if milliseconds >= due:
                due = (milliseconds // step + 1) * step
                yield milliseconds, frame
    # A cut between two packets raises no error. It shows against the length that the header promises,
    # which a recorder writes last.
    promised = max((clip.duration or 0) / 1e6, stream.frames * interval if clip.format.name == "avi" else 0)
    if not promised:
        raise UnreadableImageError(location, f"{_CUT_OFF}: it states no length. If it is whole, remux it")
    if start is None or end < promised - max(0.25, 2 * interval):
        raise UnreadableImageError(location, _CUT_OFF)


def _upright(frame: "av.VideoFrame") -> Image.Image:
    """Phones store the picture as the sensor saw it, with the angle to turn it by."""
    return frame.to_image().rotate(90 * round(frame.rotation / 90), expand=True)
