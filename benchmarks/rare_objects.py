"""Rare objects per label: every strategy's yield on six tasks, and AP after one round."""

import argparse
from statistics import geometric_mean, mean, stdev

import numpy as np

from benchmarks.studies import SEEDS, TARGETS, dvc, parser, print_table, reproduce, study
from talisman.data.split import draw_query
from talisman.data.targets import Target
from talisman.detection.files import DetectorFiles
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.spec import Embedder, EmbeddingSpec
from talisman.evaluation.mining_yield import count_targets
from talisman.search.picks import Options, pick
from talisman.search.query import Problem
from talisman.selection.strategies import STRATEGIES
from talisman.support.files import read_json, write_json
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Step
from talisman.workspace.models import detector_config

TASKS = {
    "voc": {"boat and bottle": TARGETS["voc"]},
    "bdd": {
        "pedestrian at night": TARGETS["bdd"],
        "bus at night": ["bus@timeofday=night"],
        "bicycle at night": ["bicycle@timeofday=night"],
        "motorcycle": ["motorcycle"],
        "pedestrian in rain": ["pedestrian@weather=rainy"],
    },
}
REPORTED_DRAWS = range(5)  # defaults are chosen on draws from 100 up
DEFAULT = "dinov2 gcmi"
# "embedder strategy". "unlabeled" has the query alone to go on, as `talisman mine` does.
METHODS = [
    *(f"dinov2 {name}" for name, each in STRATEGIES.items() if each.reads == "similarity"),
    *(f"detector {name}" for name in STRATEGIES),
    "unlabeled gcmi",
    # What the fast paths and the small store are checked against.
    "dinov2-fp32-410KB gcmi",
    "detector-fp32 flmi",
    "detector-fp32 gcmi",
]


class Uncompressed(EmbeddingSpec):
    """The default embedder with its vectors left in fp32."""

    def build(self) -> Embedder:
        embedder = super().build()
        embedder.compress = lambda vectors: {"vectors": vectors, "scales": np.ones_like(vectors[:, :1])}
        return embedder


def measure_yield(arguments: argparse.Namespace, dataset: str) -> dict[str, dict[str, list[int]]]:
    """Task -> method -> target images among 100 picks, per query draw."""
    every_target = [target for targets in TASKS[dataset].values() for target in targets]
    workspace = study(arguments, dataset, "detector", every_target, "" if dataset == "voc" else "yield")
    dvc(workspace, "repro", Step(0).stage("train"))
    catalog, seed_round = Catalog(workspace), workspace.run(Step(0))
    labeled = catalog.read(seed_round / "labeled")
    rest = catalog.read(workspace.data / "dataset").without(labeled.image_ids)
    detector = DetectorFiles(detector_config(workspace), seed_round / "model.pth")
    frozen = Embeddings(EmbeddingSpec("dinov2"), workspace.store_root)
    vectors = {
        "dinov2": frozen,
        "unlabeled": frozen,
        "detector": Embeddings(EmbeddingSpec("detector", detector), workspace.store_root),
        "detector-fp32": Embeddings(
            EmbeddingSpec("detector", detector, precision="fp32"), workspace.store_root
        ),
        # 267 regions of 384 take as much room as the paper's 100 of 1024.
        "dinov2-fp32-410KB": Embeddings(
            Uncompressed(regions_kept=267, precision="fp32"), workspace.store_root
        ),
    }

    results = {}
    for task, names in TASKS[dataset].items():
        targets, draws = [Target.parse(name) for name in names], []
        for draw in arguments.draws:
            saved = workspace.root.parent / "yields" / f"{task} {draw}.json"
            counts = read_json(saved) if saved.exists() else {}
            query = draw_query(rest, targets, 10 // len(targets), draw)
            truth = rest.without(query.image_ids)
            pool = truth.unlabeled()
            counts["in pool"], counts["pool"] = count_targets(truth, targets)[0], len(truth)
            for method in (each for each in METHODS if each not in counts):
                embedder, strategy = method.split()
                problem = Problem(
                    pool, targets, query, labeled.only([]) if embedder == "unlabeled" else labeled
                )
                picks = pick(
                    problem, vectors[embedder], Options(strategy, 100, [draw]), workspace.cache
                ).picks
                counts[method] = count_targets(truth.only(picks["image_id"].to_pylist()), targets)[0]
                write_json(saved, counts)
            draws.append(counts)
        results[task] = {
            method: [counts[method] for counts in draws] for method in ["pool", "in pool", *METHODS]
        }
    return results


def report_yield(results: dict[str, dict[str, list[int]]]) -> None:
    paper = [max(mean(task["detector flmi"]), mean(task["detector gcmi"])) for task in results.values()]
    rows = [
        [name, *(round(mean(task[name])) for task in results.values()), ""] for name in ("pool", "in pool")
    ]
    for method in METHODS:
        draws = [task[method] for task in results.values()]
        ratio = geometric_mean(
            max(mean(counts), 0.1) / best for counts, best in zip(draws, paper, strict=True)
        )
        rows.append(
            [method, *(f"{mean(counts):.1f} ± {stdev(counts):.1f}" for counts in draws), f"{ratio:.2f}"]
        )
    print_table(["method", *results, "x paper"], rows)


def report_ap(arguments: argparse.Namespace, dataset: str) -> None:
    paper, default = (study(arguments, dataset, embedder) for embedder in ("detector", "dinov2"))

    def total_yield(strategy: str) -> int:
        counts = reproduce(paper, (Step(seed, strategy, 1) for seed in SEEDS), "label")
        return sum(each["target_images_picked"] for each in counts)

    better = max(("flmi", "gcmi"), key=total_yield)
    methods = {
        "seed set": (paper, None),
        "random": (paper, "random"),
        "targeted-entropy": (paper, "targeted-entropy"),
        f"detector {better}": (paper, better),
        DEFAULT: (default, "gcmi"),
    }
    rows = []
    for name, (workspace, strategy) in methods.items():
        results = reproduce(workspace, (Step(seed, strategy, int(bool(strategy))) for seed in SEEDS))
        columns = np.array(
            [[each["target_images_picked"], 100 * each["target_ap"], 100 * each["map"]] for each in results]
        ).T
        rows.append([name, *(f"{mean(column):.1f} ± {stdev(column):.1f}" for column in columns)])
    print_table([dataset, "target images", "target AP", "mAP"], rows)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=["yield", "ap"], default=["yield", "ap"])
    options.add_argument("--draws", nargs="+", type=int, default=REPORTED_DRAWS)
    arguments = options.parse_args()
    if "yield" in arguments.parts:
        results = {}
        for dataset in arguments.datasets:
            results.update(measure_yield(arguments, dataset))
        report_yield(results)
    if "ap" in arguments.parts:
        for dataset in arguments.datasets:
            report_ap(arguments, dataset)


if __name__ == "__main__":
    main()
