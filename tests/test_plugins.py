"""A package outside Talisman adds a toy of each kind, and a fleet then runs on toys alone."""

import json
import sys

import pyarrow.parquet as pq

from talisman.workspace.create import update_settings
from tests.support import batches, dvc, talisman, write_coco

TOYS = """
import json
import numpy as np
from talisman import load_image
from talisman.detection.protocols import Detections
from talisman.embedding.proposers import pool_patches
from talisman.embedding.regions import Regions
from talisman.embedding.spec import EncoderKind, ProposerKind
from talisman.search.matching import Located, Matcher, Matches

LEFT_HALF = np.array([[0, 0, 0.5, 1]])
left_halves = lambda paths, patches: [(LEFT_HALF, pool_patches(each, LEFT_HALF)) for each in patches]
PROPOSER = ProposerKind(lambda spec: left_halves)


class MeanColour:
    def __init__(self, spec): ...

    def embed(self, paths):
        return (Regions.of_one(1, boxes=LEFT_HALF, vectors=each) for each in self.describe(paths, None))

    def describe(self, paths, boxes):
        return (np.asarray(load_image(path)[0]).mean((0, 1))[None] for path in paths)


ENCODER = EncoderKind(MeanColour, matcher="toy")


class Darkest(Matcher):
    def match(self, query, pool):
        darkness = -self.embeddings.read(pool, ["vectors"]).dequantize().mean(2)
        locate = lambda rows: Located(LEFT_HALF.repeat(len(rows), 0), None, np.zeros(len(rows), int))
        return [Matches([{"target": str(query.targets[0])}], darkness, darkness[:, 0], None, locate)]


def memorise(training, dataset):
    training.output.write_text(json.dumps(training.classes))
    training.output.with_suffix(".py").write_text("")


class SeesOneOfEach:
    read_classes = staticmethod(lambda config, checkpoint: json.loads(checkpoint.read_text()))

    def __init__(self, config, checkpoint, hardware, feature_cache):
        self.classes = self.read_classes(config, checkpoint)

    def detect(self, paths):
        return (Detections(np.float32([[0, 0, 9, 9]]), np.float32([0.9]), np.array([0])) for _ in paths)
"""
ENTRIES = {
    "proposer": "PROPOSER",
    "encoder": "ENCODER",
    "matcher": "Darkest",
    "detector": "SeesOneOfEach",
    "trainer": "memorise",
}


def install_toys(folder):
    (folder / "toys-1.dist-info").mkdir(parents=True)
    (folder / "toys.py").write_text(TOYS)
    (folder / "toys-1.dist-info/METADATA").write_text("Name: toys\nVersion: 1\n")
    lines = (f"[talisman.{kind}]\ntoy = toys:{name}\n" for kind, name in ENTRIES.items())
    (folder / "toys-1.dist-info/entry_points.txt").write_text("".join(lines))


def test_a_toy_encoder_matcher_trainer_and_detector_serve_a_fleet(fleet, street, tmp_path):
    install_toys(tmp_path / "site")
    talisman(fleet, "labels", "import", write_coco(fleet / "back.json", street.only(batches(fleet)[0])))
    write_coco(fleet / "holdout.json", street.only(street.image_ids[-2:]))
    update_settings(
        fleet, {"embed": {"embedder": "toy"}, "detector": {"backend": "toy"}, "holdout": "holdout.json"}
    )
    dvc(fleet, "repro", env={"PYTHONPATH": str(tmp_path / "site")})
    picks = pq.read_table(fleet / "runs/picks.parquet")
    assert set(street.only(picks["image_id"][:2]).attribute("timeofday").to_pylist()) == {"night"}
    assert "truck" in json.loads((fleet / "runs/model/model.pth").read_text())
    assert json.loads((fleet / "runs/metrics.json").read_text())["test_images"] == 2


def test_a_toy_proposer_registered_in_python_gives_the_picks_their_boxes(fleet, tmp_path, monkeypatch):
    from talisman import Miner
    from talisman.embedding.spec import PROPOSERS

    install_toys(tmp_path / "site")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site")])
    PROPOSERS.register("left half", "toys:PROPOSER")
    picks = (
        Miner(fleet / "inbox", tmp_path / "out", proposer="left half")
        .search(fleet / "query/query.json")
        .next(2)
    )
    assert picks["x2"].to_pylist() == [128, 128]
