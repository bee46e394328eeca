import json

from benchmarks import week
from talisman.data.targets import Target
from tests.support import dvc, talisman

TARGET = "car@timeofday=daytime"


def test_a_short_week(street, detector_files, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(week, "talisman", talisman)
    monkeypatch.setattr(week, "dvc", dvc)
    holdout = street.only(street.image_ids[-10:])
    model = ["--config", detector_files.config.stem, "--checkpoint", detector_files.checkpoint]
    fleet = week.live_the_week(
        tmp_path,
        street.without(holdout.image_ids),
        holdout,
        TARGET,
        model,
        per_night=16,
        budget=3,
        kill_in=["select"],
    )
    scores = json.loads((fleet / "runs/metrics.json").read_text())["targets"][TARGET]
    assert scores["test_objects"] == Target.parse(TARGET).objects(holdout).num_rows
    assert scores["change_interval"][0] <= scores["ap"] - scores["ap_before"] <= scores["change_interval"][1]
    printed = capsys.readouterr().out
    assert "batch-" in printed and "model-" in printed and "ledger/models" in printed
