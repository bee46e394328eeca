"""An inbox in a real bucket, on loopback."""

import pytest

from talisman.media.images import load_image
from talisman.media.inbox import scan_inbox
from talisman.support.errors import TalismanError
from tests.annotations.support import write_image
from tests.media.test_video import write_clip
from tests.pipeline.test_scale_out import s3  # noqa: F401

KEYS = [
    "cam::1/a::b",
    "what?x=1",
    "no#1",
    "all*",
    "[ab]",
    "two  words ",
    "50%20+",
    "straße",
    "x//y",
    "http://z",
]


def test_any_key_is_read_and_an_emptied_inbox_is_empty(s3, tmp_path):  # noqa: F811
    inbox, clip = "bucket/in::box #1?", write_clip(tmp_path / "a.mp4").read_bytes()
    files = {
        f"{inbox}/{key}.jpg": write_image(tmp_path / f"{n}.jpg").read_bytes() for n, key in enumerate(KEYS)
    }
    files |= {f"{inbox}/{key}.mp4": clip for key in KEYS}
    for path, content in {**files, f"{inbox}/folder/": b"", f"{inbox}2/other.jpg": b"1"}.items():
        s3.call_s3("put_object", Bucket="bucket", Key=path.removeprefix("bucket/"), Body=content)
    found = scan_inbox(f"s3://{inbox}/", tmp_path / "cache")
    assert (found.images.num_rows, found.skipped) == (len(KEYS) + 3, [])
    assert all(load_image(path)[1][0] in (64, 100) for path in found.images["path"].to_pylist())

    for path in [*files, f"{inbox}/folder/"]:
        s3.call_s3("delete_object", Bucket="bucket", Key=path.removeprefix("bucket/"))
    for location in (inbox, "bucket/never-filled"):
        assert scan_inbox(f"s3://{location}", tmp_path / "cache").images.num_rows == 0
    with pytest.raises(TalismanError, match="There is no folder s3://mistyped/in"):
        scan_inbox("s3://mistyped/in", tmp_path / "cache")
