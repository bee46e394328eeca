import json

from talisman.annotations.summary import summarize
from talisman.cli.inspect import inspect
from tests.annotations.support import bdd_frame, write, write_image

ODD = "[bold]it's <script>"


def write_street(folder):
    """Forty cars and thirty buses by day, one bus at night, and two of a class with an odd name."""
    scenes = [("car", "day")] * 40 + [("bus", "day")] * 30 + [("bus", "night")] + [(ODD, "day")] * 2
    frames = [
        bdd_frame(f"{row}.jpg", label, attributes={"time": time, "serial": row})
        for row, (label, time) in enumerate(scenes)
    ]
    return write(folder / "street.json", frames)


def test_rare_classes_and_slices_of_labels_without_images(tmp_path):
    summary = summarize(write_street(tmp_path))
    assert (summary.images, summary.boxes) == (73, 73)
    assert [count.target for count in summary.rare_classes] == [ODD]
    assert [count.target for count in summary.rare_slices] == ["bus@time=night", f"{ODD}@time=day"]
    assert "images are missing" in summary.notes[0]


def test_json_counts_the_images_that_can_be_used(tmp_path, capsys):
    write_image(tmp_path / "a.jpg")
    write(tmp_path / "b.jpg", "")
    inspect(write(tmp_path / "labels.json", [bdd_frame("a.jpg"), bdd_frame("b.jpg")]), as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert (report["images"], report["boxes"], report["classes"]) == (1, 1, {"car": 1})
    assert report["skipped"] == [{"file": f"{tmp_path}/b.jpg", "reason": "the file is empty"}]


def test_names_stay_text(tmp_path, capsys):
    write(tmp_path / "more.json", [bdd_frame("\x1b[2J.jpg", "car\x1b[2J")] * 30)
    inspect(write_street(tmp_path).parent)
    output = capsys.readouterr().out
    assert f"\n{ODD} " in output
    assert "--target '[bold]it'\"'\"'s <script>'" in output
    assert "\x1b" not in output
