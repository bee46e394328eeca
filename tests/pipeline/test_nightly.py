import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from talisman.data.targets import Target
from talisman.embedding.segments import write_segment
from talisman.embedding.store import Store
from talisman.fleet.ledger.transactions import open_ledger
from talisman.fleet.models import keep_model
from talisman.fleet.report import model_summary
from talisman.kinds import open_workspace
from talisman.media.inbox import scan_inbox
from talisman.support.files import digest_file
from talisman.workspace.checkup import checkup
from talisman.workspace.create import update_settings
from tests.support import (
    CONFIG,
    TINY,
    batches,
    dvc,
    refusing_server,
    status,
    talisman,
    write_clip,
    write_coco,
)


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


def test_vectors_unneeded_for_a_month_go_only_as_new_ones_take_their_place(fleet, street):
    def night_with(image_ids):
        for image_id in image_ids:
            shutil.copy(street.paths[image_id], fleet / "inbox")
        dvc(fleet, "repro", "--single-item", "--force", "fingerprint", "snapshot", "embed")

    old = set(fleet.glob(".talisman/store/*/*.parquet"))
    for shard in old:
        os.utime(shard, (0, 0))
    shutil.rmtree(fleet / "inbox")  # its mount is away, and a stray image lands in the mount point
    (fleet / "inbox").mkdir()
    night_with(street.image_ids[60:61])
    assert all(shard.exists() for shard in old)
    night_with(street.image_ids[61:85])
    assert [shard.exists() for shard in sorted(old, key=lambda each: not each.exists())] == [True, False]


def test_the_index_of_an_embedding_no_longer_used_goes_with_its_last_vectors(fleet, street):
    former = Store(str(fleet / ".talisman/store/former"), fleet / ".talisman")
    former.write(["one"], {"scene": np.zeros((1, 4))})
    os.utime(next(Path(former.location).iterdir()), (0, 0))
    codes = write_segment(former.index_folder, [former.read_mapped(*former.index().shards)[0]], "", {}).file
    (foreign := codes.with_name("mine.parquet")).touch()
    shutil.copy(street.paths[street.image_ids[60]], fleet / "inbox")
    dvc(fleet, "repro", "--single-item", "--force", "fingerprint", "snapshot", "embed")
    assert list(former.index_folder.glob("[!.]*")) == [foreign]


def test_a_night_heeds_new_settings_and_why_explains_what_it_left(fleet, street):
    (first,) = batches(fleet)
    left = [file for file in sorted((fleet / "inbox").iterdir()) if digest_file(file) not in first]
    for source, name in ((street.paths[first[0]], "inbox/again.jpg"), (left[0], "held.jpg")):
        Image.open(source).save(fleet / name, quality=80)
    (fleet / "inbox/cut.jpg").write_bytes(left[0].read_bytes()[:900])
    write_coco(fleet / "holdout.json", street.only([digest_file(left[0])]), lambda _: "held.jpg")
    update_settings(fleet, {"holdout": "holdout.json", "select": {"min_similarity": 1}})
    assert "No new batch: of 15 candidates, it passed over 15 less like the query" in talisman(
        fleet, "nightly"
    )
    update_settings(fleet, {"select": {"min_similarity": None, "budget": 50}})
    output = talisman(fleet, "nightly")
    assert "1 duplicates" in output and "1 near-copies of holdout images" in output
    assert len(batches(fleet)[1]) == 13
    for image, cause in (
        ("again.jpg", f"it repeats {first[0]}"),
        (left[0], "holdout"),
        ("cut.jpg", "cut off"),
    ):
        assert cause in talisman(fleet, "why", image)


def test_a_clearly_worse_model_is_kept_but_not_adopted(labels_back, detector_files, street, tmp_path):
    fleet = shutil.copytree(labels_back, tmp_path / "fleet", symlinks=True)
    write_coco(fleet / "holdout.json", street.only(street.image_ids[-16:]))
    in_use = {"config": CONFIG, "checkpoint": str(detector_files.checkpoint)}
    update_settings(fleet, {"detector": in_use, "retrain": {"start": "scratch"}})
    dvc(fleet, "repro", "evaluate")
    model = keep_model(open_workspace(fleet))
    assert "kept but not adopted" in model_summary(model)
    assert (fleet / model.path).exists() and (fleet / model.config).exists()
    assert keep_model(open_workspace(fleet)) is None
    with open_ledger(fleet / "ledger") as ledger:
        assert ledger.latest_model() is None


def test_clips_and_a_sidecar(street, tmp_path, capsys):
    inbox, frames = tmp_path / "inbox", list(street.paths.values())
    inbox.mkdir()
    write_clip(inbox / "drive.mp4", frames[:6])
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
        {"holdout": str(holdout), "detector": {"config": str(TINY)}, "train": {"epochs": 1}},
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
    assert "ok   embedder" in output and "ok   training" in output


def test_doctor_refuses_a_config_that_cannot_be_trained(fleet):
    def refusal(base, backbone):
        (fleet / "own.py").write_text(
            f"_base_ = {str(base)!r}\nmodel = dict(backbone=dict(init_cfg={backbone}))\n"
        )
        update_settings(fleet, {"detector": {"config": "own.py"}})
        return next(finding for _, passed, finding in checkup(open_workspace(fleet)) if not passed)

    assert "learns from masks" in refusal("mmdet::rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py", None)
    with refusing_server(404) as url:
        weights = {"_delete_": True, "type": "Pretrained", "checkpoint": f"{url}/absent.pth"}
        assert "cannot be downloaded" in refusal(TINY, weights)
