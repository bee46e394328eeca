"""Clips as cameras and recorders leave them."""

from fractions import Fraction

import av
import numpy as np
import pytest

from talisman.media import inbox
from talisman.media.images import load_image
from talisman.media.inbox import scan_inbox
from talisman.support.files import read_json, write_json
from tests.annotations.support import write, write_image


def write_clip(
    path, codec="mpeg4", pixel_width=None, display=None, title=None, options=None, pixels="yuv420p"
):
    """Three seconds of 128 x 64, with a red top left corner."""
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w", options=options) as clip:
        clip.metadata["title"] = title or ""
        stream = clip.add_stream(codec, rate=25, width=128, height=64, pix_fmt=pixels)
        if pixel_width:
            stream.codec_context.sample_aspect_ratio = pixel_width
        if display:
            stream.set_display_rotation(**display)
        for number in range(75):
            values = np.full((64, 128, 3), number, np.uint8)
            values[:16, :16] = (255, 0, 0)
            frame = av.VideoFrame.from_ndarray(values)
            if pixels == "gray16le":
                frame = av.VideoFrame.from_ndarray(values[..., 0].astype("u2") + 7700, format=pixels)
            frame.pts = number
            clip.mux(stream.encode(frame))
        clip.mux(stream.encode())
    return path


def scan(tmp_path):
    return scan_inbox(str(tmp_path / "in"), tmp_path / "cache")


def first_frame(tmp_path):
    return np.asarray(load_image(scan(tmp_path).images["path"][0].as_py())[0])


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.ts", "libx264"),
        ("a.MTS", "libx264"),
        ("a.mpg", "mpeg2video"),
        ("a.vob", "mpeg2video"),
        ("a.wmv", "wmv2"),
        ("a.flv", "flv"),
        ("a.3gp", "mpeg4"),
        ("a.h264", "libx264"),
        ("a.m2v", "mpeg2video"),
        ("a.y4m", "rawvideo"),
        ("a.mjpeg", "mjpeg"),
    ],
)
def test_containers(tmp_path, name, codec):
    write_clip(
        tmp_path / "in" / name.lower(), codec, pixels="yuvj420p" if codec == "mjpeg" else "yuv420p"
    ).rename(tmp_path / "in" / name)
    found = scan(tmp_path)
    assert (found.images.num_rows, found.skipped) == (3, [])


def test_a_live_recording_that_states_no_length(tmp_path):
    write_clip(tmp_path / "in/a.mkv", options={"live": "1"})
    assert scan(tmp_path).images.num_rows == 3


def test_joined_recordings_are_read_to_the_end(tmp_path):
    clip = write_clip(tmp_path / "in/a.ts", "mpeg2video")
    write(clip, clip.read_bytes() * 2)
    scan(tmp_path)
    assert len(list(tmp_path.glob("cache/frames/*/*.jpg"))) == 6


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mp4"])
def test_a_title_that_is_not_utf8(tmp_path, name):
    clip = write_clip(tmp_path / "in" / name, title="Entr_e")
    write(clip, clip.read_bytes().replace(b"Entr_e", b"Entr\xe9e"))
    assert scan(tmp_path).images.num_rows == 3


def test_an_unknown_codec_is_set_aside(tmp_path):
    write_image(tmp_path / "in/a.jpg")
    clip = write_clip(tmp_path / "in/a.avi", "huffyuv", pixels="yuv422p")
    write(clip, clip.read_bytes().replace(b"HFYU", b"QQQQ"))
    found = scan(tmp_path)
    assert found.images.num_rows == 1
    assert [(file, "codec is unknown" in reason) for file, reason in found.skipped] == [(str(clip), True)]


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_one_damaged_packet_costs_no_more_than_itself(tmp_path, name):
    clip = write_clip(tmp_path / "in" / name, "libx264")
    with av.open(str(clip)) as opened:
        position = [packet.pos for packet in opened.demux()][30]
    content = bytearray(clip.read_bytes())
    content[position : position + 12] = b"\xff" * 12
    write(clip, bytes(content))
    assert scan(tmp_path).images.num_rows == 3


@pytest.mark.parametrize(("pixel_width", "width"), [(Fraction(2), 256), (Fraction(3, 4), 96)])
def test_pixels_that_are_not_square(tmp_path, pixel_width, width):
    write_clip(tmp_path / "in/a.mp4", pixel_width=pixel_width, display={"degrees": 90})
    assert first_frame(tmp_path).shape == (width, 64, 3)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("flip", ["hflip", "vflip"])
def test_mirrored_clips(tmp_path, degrees, flip):
    write_clip(tmp_path / "in/a.mp4", display={"degrees": degrees, flip: True})
    stored = np.zeros((64, 128), bool)
    stored[:16, :16] = True
    shown = np.flip(np.rot90(stored, degrees // 90), axis=int(flip == "hflip"))
    assert ((first_frame(tmp_path)[..., 0] > 128) == shown).mean() > 0.99


def test_thermal_counts_in_a_clip(tmp_path):
    write_clip(tmp_path / "in/a.mkv", "ffv1", pixels="gray16le")
    frame = first_frame(tmp_path)
    assert frame[8, 8, 0] > 240 > 15 > frame[40, 80, 0]


@pytest.mark.parametrize(("pixel_width", "decoded_again"), [(None, 0), (Fraction(2), 1)])
def test_frames_of_the_first_format_stay_unless_they_were_wrong(
    tmp_path, monkeypatch, pixel_width, decoded_again
):
    write_clip(tmp_path / "in/a.mp4", pixel_width=pixel_width)
    first = scan(tmp_path)
    (index,) = tmp_path.glob("cache/frames/*/frames.json")
    write_json(index, read_json(index)["frames"])
    calls, extract = [], inbox.extract_frames
    monkeypatch.setattr(inbox, "extract_frames", lambda *given: calls.append(given) or extract(*given))
    assert scan(tmp_path) == scan(tmp_path) == first
    assert len(calls) == decoded_again
