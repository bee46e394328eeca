"""A workspace's `embed` and `select` steps, as a `Miner` and a `Search`."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from talisman.detection.files import DetectorFiles
from talisman.detection.predictions.table import Predictions
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.spec import ENCODERS, PROPOSERS
from talisman.search.miner import Miner
from talisman.selection.strategies import STRATEGIES
from talisman.support.files import digest_values, write_json
from talisman.support.parquet import FORMAT_VERSION, write_table
from talisman.support.progress import say
from talisman.workspace.layout import Problem, Step, Workspace


def miner_for(workspace: Workspace, problem: Problem) -> Miner:
    """A detector that only proposes regions is the first one, so that retraining leaves the store valid."""
    settings, embed, query = workspace.settings, workspace.settings.embed, problem.query
    checkpoint: Path | None = problem.first_model if PROPOSERS[embed.regions].reads_detector else None
    if ENCODERS[embed.embedder].reads_detector or STRATEGIES[problem.strategy].reads == "detector":
        checkpoint = problem.latest_model
    return Miner(
        problem.pool,
        workspace.root,
        embedder=embed.embedder,
        store=workspace.store_root,
        ray_address=settings.store.ray_address,
        known=pa.concat_tables([query.labeled_sample().images, query.examples.images]),
        detector=checkpoint and workspace.detector(checkpoint),
        proposer=embed.regions,
        regions_kept=embed.regions_kept,
        model=workspace.model(embed.model),
        text_model=workspace.model(embed.text_model),
        image_size=embed.image_size,
        device=settings.device,
        precision=settings.precision,
    )


def embed(workspace: Workspace, step: Step) -> None:
    """Fill the store. The out is only a manifest: embeddings are too big for DVC."""
    problem, fingerprint = workspace.problem(step), None
    reads, model = STRATEGIES[problem.strategy].reads, problem.query.model
    if reads == "similarity" or (reads == "detector" and not isinstance(model, Predictions)):
        miner, query = miner_for(workspace, problem), problem.query
        is_matched = reads == "similarity"
        stores = (
            miner.stores(workspace.settings.select) if is_matched else [miner.embeddings(problem.strategy)]
        )
        fingerprint, stored_before = stores[-1].spec.fingerprint, _shards(stores)
        if Embeddings.ensure_all(stores, problem.pool) and is_matched:
            Embeddings.ensure_all(
                stores, pa.concat_tables([query.labeled_sample().images, query.examples.images])
            )
        if not workspace.settings.store.location:  # any other store may have other users
            workspace.evict(stores, problem, _shards(stores) - stored_before)
    ids = problem.pool.select(["image_id"]).combine_chunks().to_batches(10_000)
    manifest = {
        "format": FORMAT_VERSION,
        "fingerprint": fingerprint,
        "images": problem.pool.num_rows,
        "image_ids": digest_values([digest_values(batch.to_pydict()) for batch in ids]),
    }
    if workspace.settings.select.prefer_misses and isinstance(model, DetectorFiles):
        manifest["model"] = model.digest()  # so that another model calls for another selection
    write_json(workspace.run(step) / "embeddings.json", manifest)


def _shards(stores: Sequence[Embeddings]) -> set[Path]:
    return {Path(each.store.location, shard) for each in stores for shard in each.index.shards}


def select(workspace: Workspace, step: Step) -> None:
    """Write the step's `picks.parquet`, and the examples that they matched."""
    problem, config = workspace.problem(step), workspace.settings.select.model_dump()
    search = miner_for(workspace, problem).search(
        problem.query, strategy=problem.strategy, seed=[step.seed, step.round], **config
    )
    say(problem.query.describe())
    picks = search.next()
    write_table(workspace.run(step) / "picks.parquet", picks, search.account.notes())
    write_json(workspace.run(step) / "examples.json", search.examples)
    for line in [
        f"{problem.strategy} picked {len(picks)} of {len(problem.pool):,} images",
        *search.account.lines(),
    ]:
        say(line)
