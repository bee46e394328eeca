"""Embedding, from JPEG files to Parquet, beside stock inference. Models are loaded and warm on both sides."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.speed.measure import Bench, Row, Timing, in_turns, isolated, timed
from talisman.detection.files import DetectorFiles, find_config
from talisman.embedding.shards import write_shard
from talisman.embedding.spec import EmbeddingSpec
from talisman.embedding.store import Store
from talisman.support.hub import DINOV2, timm_files


def _ours(spec: EmbeddingSpec, paths: list[str]) -> Timing:
    embedder = spec.build()
    list(embedder.embed(paths[:2]))
    with tempfile.TemporaryDirectory() as folder:
        return timed(lambda: write_shard(embedder, Store(folder), {path: path for path in paths}))


def best_device() -> str:
    from talisman.accel.hardware import Hardware

    return Hardware.choose().device


def _make_checkpoint(files: DetectorFiles) -> None:
    """An ImageNet backbone under untrained heads: what the weights are does not change the time."""
    from talisman.detection.mmdet.checkpoints import write_checkpoint
    from talisman.detection.mmdet.config import read_config, set_classes

    # isort: split
    from mmdet.registry import MODELS

    config, classes = read_config(files.config), [str(number) for number in range(20)]
    set_classes(config, classes)
    model = MODELS.build(config.model)
    model.init_weights()
    write_checkpoint(files.checkpoint, model, classes)


def _stock_mmdetection(files: DetectorFiles, paths: list[str], device: str) -> Timing:
    from talisman.detection.mmdet.config import read_config, set_classes

    # isort: split
    from mmdet.apis import inference_detector, init_detector

    config = read_config(files.config)
    set_classes(config, files.classes())
    config.test_dataloader.dataset.pipeline[0] = {"type": "LoadImageFromFile"}
    model = init_detector(config, str(files.checkpoint), palette="random", device=device)
    inference_detector(model, paths[:2])
    return timed(lambda: len(inference_detector(model, paths)))


def _compare(work: str, spec: EmbeddingSpec, paths: list[str], peer: str, *theirs: object) -> Iterator[Row]:
    sides = [(_ours, replace(spec, precision=precision), paths) for precision in ("auto", "fp32")]
    half, full, stock = in_turns(*sides, (*theirs, paths, spec.device))
    yield Row(f"embed {len(paths)} images, {work}", half, peer, stock)
    yield Row("the same in fp32", full, peer, stock)


def r50(bench: Bench) -> Iterator[Row]:
    files = DetectorFiles(find_config("faster_rcnn_r50_voc"), bench.scratch / "r50.pth")
    isolated(_make_checkpoint, files)
    spec = EmbeddingSpec("detector", files, 300, device=bench.device)
    paths = bench.street_images[: 512 if bench.device == "cuda" else 8]
    return _compare("R50-FPN at 1000x600", spec, paths, "stock MMDetection fp32", _stock_mmdetection, files)


def _plain_timm(paths: list[str], device: str) -> Timing:
    import timm
    import torch
    from PIL import Image
    from torchvision.transforms.functional import normalize, to_tensor

    weights, batch = {"file": str(timm_files(DINOV2)[1])}, 64 if device == "cuda" else 4
    model = (
        timm.create_model(DINOV2, True, pretrained_cfg_overlay=weights, dynamic_img_size=True)
        .eval()
        .to(device)
    )
    statistics = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]

    @torch.inference_mode()
    def embed(some: list[str]) -> None:
        for start in range(0, len(some), batch):
            images = [Image.open(path).resize((560, 308)) for path in some[start : start + batch]]
            model.forward_features(
                torch.stack([normalize(to_tensor(each), *statistics) for each in images]).to(device)
            ).cpu()

    embed(paths[:2])
    return timed(lambda: embed(paths))


def dinov2(bench: Bench) -> Iterator[Row]:
    paths = bench.street_images[: 2048 if bench.device == "cuda" else 32]
    return _compare(
        "dinov2 at 560x308", EmbeddingSpec(device=bench.device), paths, "plain timm fp32", _plain_timm
    )
