"""Fill the vector store for one selection. The out is only a manifest: vectors are too big for DVC."""

import shutil
from pathlib import Path

from talisman.files import digest_values, read_json, write_json
from talisman.mining.problem import paths_of
from talisman.parquet import FORMAT_VERSION
from talisman.workspace.inputs import selection_inputs
from talisman.workspace.layout import Step, Workspace


def run(workspace: Workspace, step: Step) -> None:
    problem, _, vectors = selection_inputs(workspace, step)
    fingerprint = vectors.spec.fingerprint if vectors else None
    pool = paths_of(problem.pool)
    if vectors:
        _evict_all_but(workspace, vectors.spec.fingerprint)
        vectors.ensure(pool)
    manifest = {
        "format": FORMAT_VERSION,
        "fingerprint": fingerprint,
        "images": len(pool),
        "image_ids": digest_values(sorted(pool)),
    }
    write_json(workspace.run(step) / "embeddings.json", manifest)


def _evict_all_but(workspace: Workspace, current: str) -> None:
    """Each retrained detector leaves vectors that one selection reads once.

    Those of round 1 stay, since every strategy shares them, and so do those whose selection is still to
    come. A store outside the workspace may have other users, and is left alone.
    """
    if workspace.settings.store.location:
        return
    needed = {current}
    for manifest in workspace.root.glob("runs/s*/*/r*/embeddings.json"):
        if manifest.parent.name == "r1" or not manifest.with_name("picks.parquet").exists():
            needed.add(read_json(manifest)["fingerprint"])
    for folder in Path(workspace.store_root).glob("detector-*"):
        if folder.name not in needed:
            shutil.rmtree(folder)
