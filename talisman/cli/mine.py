"""Commands that need no workspace."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from talisman.support.hub import DINOV2

Images = Annotated[str, Argument(help="A folder or s3:// URL of images and clips.")]
Out = Annotated[Path, Option(help="Where results go. A second run reuses the vectors there.")]
Embedder = Annotated[str, Option(help="dinov2, or detector for the paper's features.")]
Config = Annotated[str | None, Option(help="An MMDetection config. With dinov2, it supplies the regions.")]
Checkpoint = Annotated[Path | None, Option(help="Its trained weights.")]
Model = Annotated[str, Option(help="Another timm model, or a folder with one, in place of DINOv2.")]
Words = Annotated[bool | None, Option(help="Search by words too, with a 1.5 GB model. On in a new folder.")]
Predictions = Annotated[
    Path | None, Option(help="Any model's predictions: Ultralytics', COCO results, or MMDetection's preds/.")
]
Classes = Annotated[
    str | None, Option(help="That model's classes in its order, such as car,bus; or a file of them.")
]
FirstClassId = Annotated[
    int | None, Option(min=0, max=1, help="Where Ultralytics' JSON starts to count classes.")
]
Annotations = Annotated[Path | None, Option(help="The annotation file that COCO results refer to.")]
AllRun = Annotated[
    bool, Option("--all-run", help="The model saw every image: one with no prediction is empty.")
]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]


def mine(
    images: Images,
    budget: Annotated[int, Option(min=1, help="How many images to pick.")],
    out: Out,
    query: Annotated[
        Path | None, Option(help="A label file, or a folder of crops: examples of what to find.")
    ] = None,
    text: Annotated[
        list[str] | None, Option(metavar="WORDS", help='What to find, such as "a bus at night".')
    ] = None,
    target: Annotated[
        list[str] | None, Option(help="Only this class or slice of the query. Repeat for several.")
    ] = None,
    labeled: Annotated[Path | None, Option(help="Labelled data: learned from, and never picked.")] = None,
    predictions: Predictions = None,
    classes: Classes = None,
    first_class_id: FirstClassId = None,
    annotations: Annotations = None,
    all_run: AllRun = False,
    words: Words = None,
    strategy: Annotated[str, Option(help="gcmi, flmi, or any other strategy.")] = "gcmi",
    embedder: Embedder = "dinov2",
    config: Config = None,
    checkpoint: Checkpoint = None,
    model: Model = DINOV2,
    device: Device = "auto",
    per_video: Annotated[int | None, Option(min=1, help="The most picks from one clip.")] = None,
    select: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Any `select` setting of params.yaml, such as eta=2."),
    ] = None,
) -> None:
    """Pick from a folder the images that best match a few boxes, crops or words."""
    from talisman.detection.predictions.source import PredictionFiles
    from talisman.mining import folder
    from talisman.search.config import SelectionConfig

    options: dict[str, Any] = {
        "embedder": embedder,
        "config": config,
        "checkpoint": checkpoint,
        "model": model,
        "device": device,
    }
    options |= SelectionConfig.from_options(select or []).model_dump(exclude_unset=True, exclude={"budget"})
    options |= {
        "text": text,
        "targets": target,
        "labeled": labeled,
        "predictions": PredictionFiles.from_options(
            predictions, classes, first_class_id, annotations, all_run
        ),
        **({} if words is None else {"words": words}),
    }
    picks = folder.mine(images, query, budget, out, strategy=strategy, per_video=per_video, **options)
    print(f"Picked {picks.num_rows} images: {out / 'picks.parquet'}\nReview them: {out / 'review.html'}")
    print(f"To go on, run `talisman explore` or `talisman labels export` in {out}.")


def embed(
    images: Images,
    out: Out,
    embedder: Embedder = "dinov2",
    config: Config = None,
    checkpoint: Checkpoint = None,
    model: Model = DINOV2,
    device: Device = "auto",
    words: Words = None,
    ray_address: Annotated[str | None, Option(help="Embed on this Ray cluster.")] = None,
) -> None:
    """Embed a folder's images into a Parquet store."""
    from talisman.mining.folder import embed_folder

    options: dict[str, Any] = {
        "embedder": embedder,
        "config": config,
        "checkpoint": checkpoint,
        "model": model,
        "device": device,
    }
    print(f"Vectors: {embed_folder(images, out, words, ray_address=ray_address, **options)}")
