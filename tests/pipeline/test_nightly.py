import json
import os
import shutil
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from talisman.datasets.inbox import scan_inbox
from talisman.datasets.targets import Target
from talisman.embedding.store import Store
from talisman.workspace.create import update_settings
from tests.support import batches, dvc, status, talisman, write_coco


def test_a_half_written_file_waits_and_too_many_pending_hold_the_batch(fleet, street):
    update_settings(fleet, {"nightly": {"max_pending": 8}})
    first, second = (street.paths[image_id] for image_id in street.image_ids[60:62])
    (fleet / "inbox/late.jpg").write_bytes(Path(first).read_bytes()[:2000])
    output = talisman(fleet, "nightly")
    assert "late.jpg" in output and "no new images or labels" in output
    shutil.copy(first, fleet / "inbox/late.jpg")
    assert "Embedding 1 of" in talisman(fleet, "nightly")
    shutil.copy(second, fleet / "inbox")
    assert "8 images are still out" in talisman(fleet, "nightly")
    assert [len(batch) for batch in batches(fleet)] == [6, 2]
    assert status(fleet)["pool"] == 22 - 8


def test_a_batch_lost_between_ledger_and_folder_is_published_again_unchanged(fleet):
    (folder,) = fleet.glob("batches/*")
    before = (folder / "picks.parquet").read_bytes()
    shutil.rmtree(folder)
    talisman(fleet, "nightly")
    assert [file.read_bytes() for file in fleet.glob("batches/*/picks.parquet")] == [before]


def test_vectors_go_once_nothing_has_needed_them_for_a_month(fleet):
    needed = set(fleet.glob(".talisman/store/*/*.parquet"))
    store = Store(str(next(iter(needed)).parent))
    store.write(["left long ago"], {"vectors": np.zeros((1, 2))})
    for shard in fleet.glob(".talisman/store/*/*.parquet"):
        os.utime(shard, (0, 0))
    store.write(["left today"], {"vectors": np.zeros((1, 2))})
    dvc(fleet, "repro", "--single-item", "--force", "fingerprint", "snapshot", "embed")
    assert [each for each in store.index().image_ids.to_pylist() if "left" in each] == ["left today"]
    assert all(shard.exists() for shard in needed)


def test_clips_and_a_sidecar(street, tmp_path, capsys):
    inbox, frames = tmp_path / "inbox", list(street.paths.values())
    inbox.mkdir()
    with av.open(inbox / "drive.mp4", "w") as clip:
        stream = clip.add_stream("mpeg4", rate=2, width=256, height=160)
        for path in frames[:6]:
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(np.array(Image.open(path)))))
        clip.mux(stream.encode())
    for name, path in zip(("front.jpg", "rear.jpg"), frames[6:], strict=False):
        shutil.copy(path, inbox / name)
    (tmp_path / "side.csv").write_text("file;Camera\ndrive.mp4;front\nfront.jpg;front\nrear.jpg;rear\n")
    images = scan_inbox(
        str(inbox), tmp_path / "cache", 1.0, tmp_path / "side.csv", {"camera": ["front"]}
    ).images
    assert sorted(images["video"].to_pylist(), key=str) == [*[str(inbox / "drive.mp4")] * 3, None]
    scan_inbox(str(inbox), tmp_path / "cache", 1.0, tmp_path / "side.csv", {"camera": ["Rear"]})
    assert "no image has camera Rear, but some have front, rear" in capsys.readouterr().err


def test_examples_come_from_the_labelled_data_or_from_the_models_misses(
    street, street_folder, detector_files, tmp_path
):
    (tmp_path / "inbox").mkdir()
    model = ["--config", detector_files.config, "--checkpoint", detector_files.checkpoint]
    target = "motorcycle@timeofday=night"
    talisman(tmp_path, "init", "a", "--inbox", "inbox", "--labeled", street_folder, "--target", target)
    dvc(tmp_path / "a", "repro", "query")
    training = street.only(
        street.images.filter([each == "train" for each in street.images["split"].to_pylist()])[
            "image_id"
        ].to_pylist()
    )
    assert (
        pq.read_table(tmp_path / "a/data/examples/boxes.parquet").num_rows
        == Target.parse(target).objects(training).num_rows
    )

    development = street.only(street.image_ids[-16:])
    talisman(
        tmp_path,
        "init",
        "b",
        "--inbox",
        "inbox",
        "--misses",
        write_coco(tmp_path / "dev.json", development),
        *model,
    )
    dvc(tmp_path / "b", "repro", "query")
    assert "motorcycle" in json.loads((tmp_path / "b/data/targets.json").read_text())
    assert 0 < pq.read_table(tmp_path / "b/data/examples/boxes.parquet").num_rows < development.boxes.num_rows


def test_with_no_model_a_round_trains_one_and_query_images_never_count(fleet, street):
    query = pq.read_table(fleet / "data/examples/images.parquet")["image_id"].to_pylist()
    holdout = write_coco(fleet / "holdout.json", street.only([*street.image_ids[-4:], *query]))
    update_settings(
        fleet,
        {"holdout": str(holdout), "detector": {"config": "faster_rcnn_r18_192"}, "train": {"epochs": 1}},
    )
    talisman(fleet, "labels", "import", write_coco(fleet / "back.json", street.only(batches(fleet)[0])))
    dvc(fleet, "repro", "evaluate")
    assert json.loads((fleet / "runs/metrics.json").read_text())["test_images"] == len(
        set(street.image_ids[-4:]) - set(query)
    )


def test_doctor_names_an_op_that_is_missing(fleet, detector_files):
    config = fleet / "soft.py"
    config.write_text(
        f"_base_ = {str(detector_files.config)!r}\nmodel = dict(test_cfg=dict(rcnn=dict(nms=dict(type='soft_nms'))))\n"
    )
    update_settings(fleet, {"detector": {"config": "soft.py", "checkpoint": str(detector_files.checkpoint)}})
    output = talisman(fleet, "doctor", fails=True)
    assert "FAIL detector: This model needs mmcv's compiled op 'softnms'" in output
    assert "ok   embedder" in output
