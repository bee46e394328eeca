"""Whether a GPU gives the right results."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.gpu.setting import Finding, Setting
from talisman import Miner, read_dataset
from talisman.data.split import draw_query
from talisman.data.targets import Target
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.spec import EmbeddingSpec
from talisman.kinds import open_workspace
from talisman.media.scan import scan_images, stat_file
from talisman.search.query import Query
from talisman.selection.similarity import unit
from talisman.study.setup import start_study
from talisman.support.files import read_json
from talisman.support.hub import SIGLIP
from talisman.workspace.create import update_settings
from talisman.workspace.layout import Step

_ROOT = Path(__file__).parents[2]
_LEAST_COSINE = 0.99


def tests(setting: Setting) -> list[Finding]:
    """Those that take the `hardware` fixture, or need a GPU outright."""
    asks = re.compile(r"def test\w+\([^)]*\bhardware\b|needs a GPU")
    files = [file for file in sorted(_ROOT.glob("tests/**/test_*.py")) if asks.search(file.read_text())]
    chosen = "cuda or on_a_gpu" if setting.device == "cuda" else "odd_window and float32"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", chosen, *files]
    done = subprocess.run(command, cwd=_ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    summary = done.stdout.splitlines()[-1]
    if done.returncode:
        print(done.stdout, file=sys.stderr)
    return [Finding("the GPU's tests", summary, "all pass", not done.returncode and "skipped" not in summary)]


def vectors(setting: Setting) -> list[Finding]:
    """What the device stores, beside what the CPU does in fp32."""
    images = scan_images(map(stat_file, setting.frames[: setting.size(16, 2)])).images
    sides = []
    for device, precision in ((setting.device, "auto"), ("cpu", "fp32")):
        options, store = {"device": device, "precision": precision}, setting.folder / "vectors"
        regions = Embeddings(EmbeddingSpec(**options), store)
        words = Embeddings(EmbeddingSpec("siglip", model=SIGLIP, **options), store)
        Embeddings.ensure_all([regions, words], images)
        stored = regions.read(images, ["boxes", "vectors", "scales", "scene"])
        others = {
            "scene": stored.scene,
            "words' image": words.read(images, ["scene"]).scene,
            "phrase": words.of_words(["a motorcycle"]),
        }
        sides.append((stored, {name: unit(np.float32(each)) for name, each in others.items()}))
    (ours, our_others), (theirs, their_others) = sides
    is_same_box = (ours.boxes[:, :, None] == theirs.boxes[:, None]).all(axis=3)
    cosines = {
        "region": (unit(ours.dequantize()) @ unit(theirs.dequantize()).mT)[is_same_box],
        **{name: (each * their_others[name]).sum(axis=1) for name, each in our_others.items()},
    }
    shared = is_same_box.any(axis=2).mean()
    return [
        *(
            Finding(
                f"{name} vectors' mean cosine with the CPU's",
                f"{each.mean():.4f}, and at least {each.min():.4f}",
                str(_LEAST_COSINE),
                bool(each.mean() >= _LEAST_COSINE),
            )
            for name, each in cosines.items()
        ),
        Finding("regions that the CPU keeps too", f"{shared:.0%}"),
    ]


def picks(setting: Setting) -> list[Finding]:
    """A search with feedback. Near ties may change places, so the CPU shows half as many again."""
    scenes, target = read_dataset(setting.folder / "scenes").dataset, Target("motorcycle")
    query, shown = Query([target], draw_query(scenes, [target], 4, seed=0)), []
    pool = scenes.unlabeled()[: setting.size(150, 24)]
    for device, precision, count in ((setting.device, "auto", 6), ("cpu", "fp32", 9)):
        search = Miner(pool, setting.folder / "picks", device=device, precision=precision).search(
            query, words=False
        )
        first = search.next(2)["image_id"].to_pylist()
        search.feedback(accepted=first)
        shown.append({*first, *search.next(count)["image_id"].to_pylist()})
    common = len(shown[0] & shown[1])
    return [Finding("picks that the CPU makes too", f"{common} of {len(shown[0])}", "7", common >= 7)]


def paper(setting: Setting) -> list[Finding]:
    """R50-FPN is trained, embeds, selects by FLMI and is trained again: too briefly for its AP to mean anything."""
    folder, budget = setting.folder / "paper", setting.size(20, 1)
    start_study(folder, setting.folder / "scenes", ["pedestrian"], "paper", rounds=1, strategies=["flmi"])
    split = {"common_objects": setting.size(40, 1), "rare_objects": 1, "query_objects": 2}
    changes = {"split": split, "train": {"epochs": setting.size(2, 1)}, "select": {"budget": budget}}
    update_settings(folder, {**changes, "device": setting.device})
    study, seed, first = open_workspace(folder), Step(), Step(0, "flmi", 1)
    for step, stages in (
        (seed, ["fingerprint", "ingest", "split", "train", "evaluate"]),
        (first, ["embed", "select", "label", "train", "evaluate"]),
    ):
        for stage in stages:
            importlib.import_module(f"talisman.tasks.{stage}").run(study, step)
    picked, scored = (
        len(pq.read_table(study.run(first) / "picks.parquet")),
        read_json(study.run(first) / "metrics.json"),
    )
    found = f"{picked} picks, and a model scored on {scored['test_images']} images"
    return [Finding("a short `paper` round", found, f"{budget} picks", picked == budget)]
