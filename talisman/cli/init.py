"""`talisman init`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from talisman.cli.mine import AllRun, Annotations, Classes, FirstClassId, Predictions
from talisman.support.errors import TalismanError


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The new workspace.")],
    dataset: Annotated[
        Path | None, Option(help="Study: a labelled dataset, whose labels get hidden.")
    ] = None,
    target: Annotated[
        list[str] | None, Option(help="CLASS or CLASS@ATTRIBUTE=VALUE. Repeat for several.")
    ] = None,
    preset: Annotated[str | None, Option(help="Study: cpu (the default) or paper.")] = None,
    rounds: Annotated[int | None, Option(min=1, help="Study: how many selections.")] = None,
    strategies: Annotated[str | None, Option(help="Study: such as gcmi,random.")] = None,
    seeds: Annotated[str | None, Option(help="Study: such as 0,1,2.")] = None,
    inbox: Annotated[
        str | None, Option(help="Fleet: the folder or s3:// URL that fills with images.")
    ] = None,
    query: Annotated[
        Path | None, Option(help="Fleet: a label file, crops or a saved query: examples of the miss.")
    ] = None,
    text: Annotated[
        list[str] | None, Option(metavar="WORDS", help='Fleet: what to find, such as "a bus at night".')
    ] = None,
    words: Annotated[
        bool | None, Option(help="Fleet: search by words too, with a 1.5 GB model. On by default.")
    ] = None,
    labeled: Annotated[Path | None, Option(help="Fleet: the labelled data you have.")] = None,
    holdout: Annotated[Path | None, Option(help="Fleet: labelled data to score models on.")] = None,
    misses: Annotated[Path | None, Option(help="Fleet: labelled data to find the model's misses in.")] = None,
    sidecar: Annotated[Path | None, Option(help="Fleet: a CSV or Parquet table of attributes.")] = None,
    config: Annotated[str | None, Option(help="An MMDetection config.")] = None,
    checkpoint: Annotated[Path | None, Option(help="Its trained weights.")] = None,
    predictions: Predictions = None,
    classes: Classes = None,
    first_class_id: FirstClassId = None,
    annotations: Annotations = None,
    all_run: AllRun = False,
    budget: Annotated[int | None, Option(min=1, help="Images per selection.")] = None,
    embedder: Annotated[str | None, Option(help="dinov2, or detector for the paper's features.")] = None,
) -> None:
    """Make a workspace: a study (--dataset) or a fleet (--inbox). A mine or explore folder becomes a fleet."""
    from talisman.detection.predictions.source import PredictionFiles
    from talisman.fleet.setup import FleetQuery, start_fleet
    from talisman.kinds.from_findings import start_fleet_from_findings
    from talisman.mining.findings import has_findings
    from talisman.study.setup import start_study
    from talisman.workspace.layout import Step

    study = {"preset": preset, "rounds": rounds, "strategies": strategies, "seeds": seeds}
    fleet = {"query": query, "labeled": labeled, "holdout": holdout, "misses": misses, "sidecar": sidecar}
    if (dataset and inbox) or not (dataset or inbox or has_findings(folder)):
        raise TalismanError("Give either --dataset, for a study, or --inbox, for a fleet.")
    for name, value in (
        {**fleet, "text": text, "words": words, "predictions": predictions} if dataset else study
    ).items():
        if value is not None:
            raise TalismanError(f"--{name} goes with {'--inbox' if dataset else '--dataset'}. Leave it out.")
    files = PredictionFiles.from_options(predictions, classes, first_class_id, annotations, all_run)
    shared: dict[str, Any] = {
        "config": config,
        "checkpoint": checkpoint,
        "budget": budget,
        "embedder": embedder,
    }
    if dataset:
        names, numbers = (_listed(text) for text in (strategies, seeds))
        if numbers and not all(number.isdecimal() for number in numbers):
            raise TalismanError(f"--seeds takes whole numbers such as 0,1,2, not {seeds!r}.")
        whole = [int(number) for number in numbers or []]
        start_study(folder, dataset, target or [], preset or "cpu", rounds, names, whole, **shared)
        print(f"Made the study {folder}. In it, run `talisman run` or `dvc repro`.")
    else:
        from talisman.tasks import fingerprint, snapshot
        from talisman.workspace.ownership import note_started

        asked = FleetQuery(target or [], text or [], words)
        if inbox and not has_findings(folder):
            workspace = start_fleet(folder, inbox, asked, fleet, predictions=files, **shared)
        else:
            workspace = start_fleet_from_findings(folder, inbox, asked, fleet, predictions=files, **shared)
        for stage in (fingerprint, snapshot):  # so that `status` and `labels import` know the inbox at once
            note_started(workspace, stage.__name__.rpartition(".")[2])
            stage.run(workspace, Step())
        print(f"Made the fleet workspace {folder}. In it, run `talisman doctor`, then `talisman nightly`.")


def _listed(text: str | None) -> list[str] | None:
    return text.replace(",", " ").split() if text else None
