"""Fill the vector store for one selection. The out is only a manifest: vectors are too big for DVC."""

import shutil
import time
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from talisman.embedding.embeddings import Vectors
from talisman.search.query import Problem
from talisman.selection.strategies import strategy_named
from talisman.support.files import digest_values, read_json, write_json
from talisman.support.own_files import is_own
from talisman.support.parquet import FORMAT_VERSION
from talisman.workspace.inputs import selection_inputs
from talisman.workspace.layout import Step, Workspace

_UNUSED_SECONDS = 30 * 24 * 3600


def run(workspace: Workspace, step: Step) -> None:
    problem, strategy, vectors = selection_inputs(workspace, step)
    if vectors:
        is_own_store = not workspace.settings.store.location  # any other may have other users
        if is_own_store:
            _evict_spent_detectors(workspace, vectors.spec.fingerprint)
        stored_before = set(vectors.index.shards)
        if vectors.ensure(problem.pool) and strategy_named(strategy).reads == "similarity":
            _embed_what_is_known(problem, vectors)
        if is_own_store and workspace.is_fleet and problem.pool.num_rows:
            _evict_unused_shards(vectors, problem, set(vectors.index.shards) - stored_before)
    ids = problem.pool.select(["image_id"]).combine_chunks().to_batches(10_000)
    manifest = {
        "format": FORMAT_VERSION,
        "fingerprint": vectors.spec.fingerprint if vectors else None,
        "images": problem.pool.num_rows,
        "image_ids": digest_values([digest_values(batch.to_pydict()) for batch in ids]),
    }
    write_json(workspace.run(step) / "embeddings.json", manifest)


def _embed_what_is_known(problem: Problem, vectors: Vectors) -> None:
    """The model is loaded now. Matching one image has it see the examples, so `select` need not load it."""
    from talisman.mining.matches import match_pool

    match_pool(replace(problem, pool=problem.pool[:1]), vectors)


def _evict_spent_detectors(workspace: Workspace, current: str) -> None:
    """Each retrained detector leaves vectors that one selection reads once.

    Those of round 1 stay, since every strategy shares them, and so do those whose selection is still to come.
    """
    needed = {current}
    for manifest in workspace.root.glob("runs/s*/*/r*/embeddings.json"):
        if manifest.parent.name == "r1" or not manifest.with_name("picks.parquet").exists():
            needed.add(read_json(manifest)["fingerprint"])
    for folder in Path(workspace.store_root).glob("detector-*"):
        if folder.name not in needed:
            shutil.rmtree(folder)


def _evict_unused_shards(vectors: Vectors, problem: Problem, new_shards: set[str]) -> None:
    """Shards that nothing has needed for a month go, but only as fast as new ones take their place.

    So the store of an inbox that is cleared stops growing, and an inbox that is away loses nothing.
    """
    folder = Path(vectors.store.location)
    needed = [problem.pool, problem.query.images, problem.labeled_sample().images, problem.rejected]
    for shard, _, _ in vectors.index.locate(pa.concat_tables(needed)["image_id"]):
        (folder / shard).touch()  # a shard's time says when it was last needed
    last_needed = {file: file.stat().st_mtime for file in folder.parent.glob("*/*.parquet")}
    unused = [file for file, moment in last_needed.items() if moment < time.time() - _UNUSED_SECONDS]
    unused = sorted(filter(is_own, unused), key=last_needed.__getitem__)
    carried_over = folder.parent / "replaced-bytes.json"
    allowance = read_json(carried_over) if carried_over.exists() else 0
    allowance += sum((folder / shard).stat().st_size for shard in new_shards)
    while unused and (size := unused[0].stat().st_size) <= allowance:
        unused.pop(0).unlink()
        allowance -= size
    write_json(carried_over, allowance if unused else 0)
