"""A stage whose results change must raise its version, or workspaces would keep stale results.

Each stage runs alone on the inputs that 0.1.0 stored, so a change shows in that stage only.
`make golden` records the results anew.
"""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from talisman.accel.hardware import Hardware
from talisman.data.tables import DETECTIONS, XYXY, xyxy_of
from talisman.detection.files import DetectorFiles
from talisman.kinds import open_workspace
from talisman.support.files import digest_values, read_json
from talisman.tasks import embed, evaluate, fingerprint, ingest, label, query, select, snapshot, split, train
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Step
from talisman.workspace.selecting import miner_for
from talisman.workspace.stages import STAGES
from tests.support import ROOT

GOLDEN = ROOT / "tests/released/golden.json"
ROUND = Step(0, "gcmi", 1)
# Arithmetic differs a little between CPUs, and training compounds that.
TOLERANCES = {"train": {"rel": 0.02}, "embed": {"abs": 0.005}, "select": {"abs": 0.005}}


def tables(workspace, *patterns):
    """A hash of each table's rows."""
    files = sorted(file for pattern in patterns for file in workspace.root.glob(f"{pattern}.parquet"))
    return {
        str(file.relative_to(workspace.root)): digest_values(pq.read_table(file).to_pydict())
        for file in files
    }


def ingested(study, fleet, _):
    ingest.run(study, Step())
    ingest.run(fleet, Step())
    return {**tables(study, "data/dataset/*"), **tables(fleet, "data/query/*", "data/holdout/*")}


def divided(study, *_):
    split.run(study, Step())
    return tables(study, "data/s0/**/*", "runs/s0/r0/labeled/*")


def queried(_study, fleet, _):
    query.run(fleet, Step())
    return {**tables(fleet, "data/examples/*"), "targets": read_json(fleet.data / "targets.json")}


def trained(study, *_):
    """How far a round moves each part of the model, and how large each is after training from scratch."""

    def weights(step):
        return torch.load(study.run(step) / "model.pth", weights_only=False)["state_dict"]

    def sizes(tensors):
        parts = ("backbone", "neck", "rpn_head", "roi_head")
        names = {
            part: [name for name in tensors if name.startswith(part) and "weight" in name] for part in parts
        }
        return {
            part: float(torch.cat([tensors[name].flatten() for name in names[part]]).norm()) for part in parts
        }

    before = weights(Step())
    train.run(study, ROUND)
    train.run(study, Step())
    moved = {name: tensor - before[name] for name, tensor in weights(ROUND).items()}
    return {"moved": sizes(moved), "from scratch": sizes(weights(Step()))}


def embedded(_study, fleet, _):
    shutil.rmtree(fleet.store_root)
    embed.run(fleet, Step())
    problem = fleet.problem(Step())
    embeddings = miner_for(fleet, problem).embeddings(problem.strategy)
    regions = embeddings.read(problem.pool, ["boxes", "vectors", "scales", "scene"])
    arrays = {
        "boxes": regions.boxes,
        "regions": regions.dequantize(),
        "scenes": regions.scene,
        "examples": embeddings.of_boxes(problem.query.examples),
    }
    return {
        name: each.astype(float).reshape(-1, each.shape[-1]).mean(axis=0)[:4].tolist()
        for name, each in arrays.items()
    }


def selected(study, fleet, _):
    results = {}
    for kind, workspace, step in (("study", study, ROUND), ("fleet", fleet, Step())):
        select.run(workspace, step)
        picks = pq.read_table(workspace.run(step) / "picks.parquet")
        results[kind] = picks.select(["image_id", "target", "gain", "score"]).to_pydict()
        results[kind]["first box"] = (xyxy_of(picks)[0] / 256).tolist()
    return results


def labelled(study, *_):
    label.run(study, ROUND)
    return {**tables(study, "runs/s0/gcmi/r1/labeled/*"), **read_json(study.run(ROUND) / "yield.json")}


def evaluated(study, fleet, monkeypatch):
    """The stored model finds nothing, so the scoring is shown on true boxes, a third of them shifted too far."""
    evaluate.run(study, ROUND)
    found = pq.read_table(study.run(ROUND) / "detections.parquet")
    results = {"detections": len(found), "mean score": float(found["score"].to_numpy().mean())}
    for kind, workspace, step, folder in (
        ("study", study, ROUND, "s0/test"),
        ("fleet", fleet, Step(), "holdout"),
    ):
        truth = Catalog(workspace).read(workspace.data / folder).boxes
        place = np.arange(len(truth))
        boxes = xyxy_of(truth)
        shifted = boxes + np.outer((boxes[:, 2] - boxes[:, 0]) * (place % 3) * 0.25, [1, 0, 1, 0])
        guesses = pa.table(
            {**truth.to_pydict(), **dict(zip(XYXY, shifted.T, strict=True)), "score": 1 / (1 + place)}
        )
        guesses = guesses.select(DETECTIONS.names).cast(DETECTIONS)
        monkeypatch.setattr(DetectorFiles, "detect", lambda *_, guesses=guesses: guesses)
        evaluate.run(workspace, step)
        metrics = read_json(workspace.run(step) / "metrics.json")
        results[kind] = {"map": metrics["map"], "targets": metrics["targets"]}
    return results


RESULTS = {
    "ingest": ingested,
    "split": divided,
    "query": queried,
    "train": trained,
    "embed": embedded,
    "select": selected,
    "label": labelled,
    "evaluate": evaluated,
}


def leaves(value, name=""):
    """Nested values by their dotted names."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, f"{name}.{key}".lstrip("."))
    else:
        yield name, float(f"{value:.5g}") if isinstance(value, float) else value


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_gives_what_its_version_always_gave(name, released, monkeypatch, request):
    monkeypatch.setattr(Hardware, "choose", lambda *_, **__: Hardware("cpu", torch.float32))
    study, fleet = (open_workspace(released / kind) for kind in ("study", "fleet"))
    fingerprint.run(study, Step())
    fingerprint.run(fleet, Step())
    snapshot.run(fleet, Step())
    results, golden = dict(leaves(RESULTS[name](study, fleet, monkeypatch))), read_json(GOLDEN)
    if request.config.getoption("--record-golden"):
        golden[name] = {"version": STAGES[name].version, "results": results}
        GOLDEN.write_text(json.dumps(golden, indent=1) + "\n")
    assert golden[name]["version"] == STAGES[name].version, "The stage has a new version. Run `make golden`."
    assert results == pytest.approx(golden[name]["results"], **TOLERANCES.get(name, {"abs": 1e-3})), (
        f"`{name}` gives other results. Raise its version in talisman/workspace/stages.py, and run `make golden`."
    )
