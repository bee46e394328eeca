"""Still frames from video clips."""

import math
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image

from talisman.media.bands import visible
from talisman.media.images import MAX_PIXELS, UnreadableImageError
from talisman.support.errors import TalismanError
from talisman.support.files import PARTIAL_SUFFIX, open_filesystem, replacing, storage_errors
from talisman.support.progress import say

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".lrv", ".mkv", ".webm", ".avi", ".divx"}
    | {".ts", ".mts", ".m2ts", ".m2t", ".mpg", ".mpeg", ".mpe", ".m1v", ".m2v", ".vob", ".mod", ".tod"}
    | {".wmv", ".asf", ".flv", ".ogv", ".mxf", ".dv", ".dav", ".rm", ".rmvb", ".nut", ".ivf", ".y4m"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)

# FFmpeg also reads playlists, whatever their suffix, and those name other files and hosts.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,mxf,dv,dhav,rm,nut,ivf,yuv4mpegpipe"
_BARE_STREAMS = "mpegvideo,m4v,h264,hevc,mjpeg,jpeg_pipe,mpjpeg"
_OPTIONS = {"format_whitelist": f"{_CONTAINERS},{_BARE_STREAMS}"}
_STATE_THEIR_LENGTH = ("mov", "matroska", "avi")  # for the others, FFmpeg's figure is an estimate
_JPEG_QUALITY = 95
_CUT_OFF = "the clip is cut off, or still being written"


def extract_frames(path_or_url: str, out_dir: Path, every_seconds: float) -> list[Path]:
    """Write the first frame of each interval, as a player shows it, to `out_dir/<milliseconds>.jpg`.

    Frames appear only once the whole clip has decoded. The same clip gives the same bytes.
    """
    if not 0 < every_seconds < math.inf:
        raise TalismanError(f"The time between frames must be above 0 seconds, not {every_seconds}.")
    is_new = not out_dir.exists()
    out_dir.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(PARTIAL_SUFFIX, ".", out_dir))
    names, display = [], None
    try:
        with _opened(path_or_url) as (clip, stream):
            frames = _decoded(clip, stream, path_or_url)
            for milliseconds, frame in _sampled(frames, max(1, round(every_seconds * 1000))):
                display = display or _Display.of(stream, frame)
                names.append(f"{milliseconds:09d}.jpg")
                with replacing(scratch / names[-1]) as partial:
                    display.show(frame).save(partial, "JPEG", quality=_JPEG_QUALITY)
        return [(scratch / name).replace(out_dir / name) for name in names]
    finally:
        shutil.rmtree(scratch)
        if is_new and not any(out_dir.iterdir()):
            out_dir.rmdir()


def needs_only_turning(path_or_url: str) -> bool:
    """Whether the clip has square pixels and ordinary depth, and is not mirrored. One frame is decoded."""
    with _opened(path_or_url) as (clip, stream):
        _, frame = next(_decoded(clip, stream, path_or_url))
        return _Display.of(stream, frame) == _Display()


class _Display(NamedTuple):
    """What a player does to each stored frame of a clip, besides turning it."""

    pixel_width: float = 1  # in pixel heights
    is_mirrored: bool = False
    is_deep_grey: bool = False  # as thermal cameras record

    @classmethod
    def of(cls, stream: "av.VideoStream", frame: "av.VideoFrame") -> "_Display":
        pixel_width = float(stream.sample_aspect_ratio or 1)
        matrix: Any = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        return cls(
            pixel_width if 1 / 8 <= pixel_width <= 8 else 1,
            is_mirrored=a * d < b * c,
            is_deep_grey=frame.format.name.startswith("gray") and frame.format.components[0].bits > 8,
        )

    def show(self, frame: "av.VideoFrame") -> Image.Image:
        if self.is_deep_grey:
            image = visible(frame.to_ndarray(format="gray16le")[..., None]).convert("RGB")
        else:
            image = frame.to_image()
        image = image.resize((max(1, round(image.width * self.pixel_width)), image.height))
        if self.is_mirrored:  # the angle says where the x axis goes, which leaves y to be flipped
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        return image.rotate(90 * round(frame.rotation / 90), expand=True)


@contextmanager
def _opened(location: str) -> Iterator[tuple["av.container.InputContainer", "av.VideoStream"]]:
    import av

    filesystem, path = open_filesystem(location)
    with storage_errors("read", location, keep=(OSError,)):
        try:
            size = filesystem.size(path)
            file = filesystem.open(path, "rb")
        except OSError as error:
            raise UnreadableImageError(location, error.strerror or "the file is missing") from error
        # Cameras write titles in any encoding. From version 19, PyAV takes them as they come.
        tags: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
        with file:
            if not size:
                raise UnreadableImageError(location, "the file is empty")
            try:
                with av.open(file, "r", options=_OPTIONS, **tags) as clip:
                    yield clip, _picture_stream(clip, location)
            except (av.FFmpegError, ValueError) as error:
                cause = getattr(error, "strerror", error)
                raise UnreadableImageError(location, f"{_CUT_OFF}, or not a video ({cause})") from error
        if not filesystem.exists(path) or filesystem.size(path) != size:
            raise UnreadableImageError(location, _CUT_OFF)


def _picture_stream(clip: "av.container.InputContainer", location: str) -> "av.VideoStream":
    import av

    streams = [
        each for each in clip.streams.video if not each.disposition & av.stream.Disposition.attached_pic
    ]
    if not streams:
        raise UnreadableImageError(location, "it holds no video")
    stream = next((each for each in streams if each.codec_context), None)
    if stream is None:
        raise UnreadableImageError(
            location, "its codec is unknown; convert it to H.264 with its maker's tool"
        )
    if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
        raise UnreadableImageError(location, f"its frames have more than {MAX_PIXELS:,} pixels")
    return stream


def _decoded(
    clip: "av.container.InputContainer", stream: "av.VideoStream", location: str
) -> Iterator[tuple[float, "av.VideoFrame"]]:
    """Each frame that decodes, with its time in seconds. Damaged packets are passed over."""
    import av

    interval = 1 / float(stream.average_rate or 25)
    end, packets, damaged, frames = 0.0, 0, 0, 0
    for packet in _packets(clip):
        if packet.pts is not None and packet.time_base and not packet.is_corrupt:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        packets += bool(packet.size)
        try:
            decoded = [] if packet.is_corrupt else stream.decode(packet)
        except av.FFmpegError:
            decoded, damaged = [], damaged + 1
        damaged += packet.is_corrupt
        frames += len(decoded)
        for frame in decoded:
            yield frame.time if frame.pts is not None else (packets - 1) * interval, frame
    # A cut between two packets raises no error. It shows against the length that the header promises.
    promised = max((clip.duration or 0) / 1e6, stream.frames * interval if clip.format.name == "avi" else 0)
    if clip.format.name.startswith(_STATE_THEIR_LENGTH) and end < promised - max(0.25, 2 * interval):
        raise UnreadableImageError(location, _CUT_OFF)
    if not frames:
        raise UnreadableImageError(location, f"no frame decodes: {_CUT_OFF}, or damaged")
    if damaged:
        say(f"{location}: passed over {damaged:,} damaged of {packets:,} packets.")


def _packets(clip: "av.container.InputContainer") -> Iterator["av.Packet"]:
    """As far as the container can be followed."""
    import av

    # PyAV raises IndexError at the end of a broadcast stream in which a new track appeared.
    with suppress(av.InvalidDataError, IndexError):
        yield from clip.demux()


def _sampled(
    frames: Iterator[tuple[float, "av.VideoFrame"]], step: int
) -> Iterator[tuple[int, "av.VideoFrame"]]:
    """The first frame of each `step` milliseconds, with its time since the first."""
    start, previous, due = None, 0.0, 0
    for time, frame in frames:
        if start is None:
            start = time
        elif time < previous - 1:  # recordings that were joined each have their own clock
            start -= previous - time
        previous = time
        milliseconds = round((time - start) * 1000)
        if milliseconds >= due:
            due = (milliseconds // step + 1) * step
            yield milliseconds, frame
