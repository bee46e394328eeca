import av
import numpy as np
import pytest

from talisman.media.images import UnreadableImageError, load_image
from talisman.media.video import extract_frames
from talisman.support.files import open_filesystem
from tests.annotations.support import write

CLIPS = [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})]


def write_clip(path, options=None, rotation=0):
    """Three seconds at ten frames a second. The top left corner's brightness is 8 x the frame's number."""
    with av.open(str(path), "w", options=options) as clip:
        stream = clip.add_stream("mpeg4", rate=10, width=64, height=32)
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(30):
            pixels = np.zeros((32, 64, 3), np.uint8)
            pixels[:16, :16] = 8 * number
            pixels[:, 32:48] = np.random.default_rng(number).integers(0, 256, (32, 16, 3))
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        clip.mux(stream.encode())
    return path


@pytest.mark.parametrize(("name", "options"), CLIPS)
def test_frames_are_named_by_time_and_repeatable(tmp_path, name, options):
    clip = str(write_clip(tmp_path / name, options))
    frames = extract_frames(clip, tmp_path / "one", 1.25)
    assert [frame.name for frame in frames] == ["000000000.jpg", "000001300.jpg", "000002500.jpg"]
    assert sorted((tmp_path / "one").iterdir()) == frames
    assert [load_image(frame)[0].getpixel((8, 8))[0] for frame in frames] == pytest.approx(
        [0, 104, 200], abs=4
    )
    again = extract_frames(clip, tmp_path / "two", 1.25)
    assert [frame.read_bytes() for frame in again] == [frame.read_bytes() for frame in frames]


def test_a_rotated_clip_at_a_url(tmp_path):
    url = f"memory://{tmp_path.name}/a.mp4"
    filesystem, path = open_filesystem(url)
    filesystem.pipe_file(path, write_clip(tmp_path / "a.mp4", rotation=90).read_bytes())
    image, size = load_image(extract_frames(url, tmp_path / "frames", 2)[1])
    assert size == (32, 64)
    assert image.getpixel((8, 56))[0] == pytest.approx(160, abs=4)  # a quarter turn anticlockwise


@pytest.mark.parametrize(("name", "options"), CLIPS)
@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.75])
def test_a_cut_off_clip_leaves_nothing(tmp_path, name, options, share):
    content = write_clip(tmp_path / name, options).read_bytes()
    clip = write(tmp_path / name, content[: int(share * len(content))])
    with pytest.raises(UnreadableImageError):
        extract_frames(str(clip), tmp_path / "frames", 1)
    assert list(tmp_path.iterdir()) == [clip]


def test_a_playlist_is_not_followed(tmp_path):
    write_clip(tmp_path / "other.mp4")
    playlist = write(tmp_path / "a.mp4", "ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(UnreadableImageError, match="not a video"):
        extract_frames(str(playlist), tmp_path / "frames", 1)
