"""A fleet whose inbox has a million generated images, stored and indexed. It is made once, and kept."""

import subprocess
from pathlib import Path

from benchmarks.speed.generated_store import generate, real_dataset
from benchmarks.speed.measure import Bench, isolated
from benchmarks.support import BIN, write_coco
from talisman.data.split import draw_query
from talisman.data.targets import Target
from talisman.workspace.create import update_settings


def large_fleet(bench: Bench, name: str = "fleet") -> Path:
    """Its folder. It looks for boats, by ten boxes and their name, and has had its first night."""
    fleet = bench.out / f"speed/{name}-{bench.stored_images}"
    if not (fleet / "params.yaml").exists():
        (fleet / "inbox").mkdir(parents=True, exist_ok=True)
        query = draw_query(real_dataset(bench, "voc"), [Target("boat")], 10, seed=0)
        _talisman(fleet, "init", ".", "--inbox", "inbox", "--query", write_coco(fleet / "boats.json", query))
    if not any(fleet.glob("batches/*/picks.parquet")):
        update_settings(fleet, {"select": {"words": True}, "nightly": {"max_pending": 100_000}})
        isolated(generate, bench, fleet / "inbox", fleet / ".talisman/store", bench.stored_images)
        _talisman(fleet, "nightly")
    return fleet


def _talisman(fleet: Path, *arguments: str | Path) -> None:
    """With its progress shown, and no limit on its time."""
    subprocess.run([BIN / "talisman", *arguments], cwd=fleet, check=True)
