"""Embedding, from JPEG files to Parquet, beside stock inference. Models are loaded and warm on both sides."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.measure import Row, Timing, isolated, timed
from talisman.detector_files import DetectorFiles, find_config
from talisman.embedding.spec import DINOV2, EmbedderSpec
from talisman.embedding.store import Store
from talisman.embedding.vectors import write_shard


def street_images(data: Path) -> list[str]:
    return sorted(map(str, data.absolute().glob("bdd100k/images/100k/train/*.jpg")))


def _ours(spec: EmbedderSpec, paths: list[str]) -> Timing:
    embedder = spec.build()
    list(embedder.embed(paths[:2]))
    with tempfile.TemporaryDirectory() as folder:
        return timed(lambda: write_shard(embedder, Store(folder), {path: path for path in paths}))


def _device() -> str:
    from talisman.hardware import Hardware

    return Hardware.choose().device


def _make_checkpoint(files: DetectorFiles) -> Timing:
    """An ImageNet backbone under untrained heads: what the weights are does not change the time."""
    from talisman.detection.checkpoints import write_checkpoint
    from talisman.detection.config import read_config, set_classes

    # isort: split
    from mmdet.registry import MODELS

    config, classes = read_config(files.config), [str(number) for number in range(20)]
    set_classes(config, classes)
    model = MODELS.build(config.model)
    model.init_weights()
    return timed(lambda: write_checkpoint(files.checkpoint, model, classes))


def _stock_mmdetection(files: DetectorFiles, paths: list[str]) -> Timing:
    from talisman.detection.config import read_config, set_classes

    # isort: split
    from mmdet.apis import inference_detector, init_detector

    config = read_config(files.config)
    set_classes(config, files.classes())
    config.test_dataloader.dataset.pipeline[0] = {"type": "LoadImageFromFile"}
    model = init_detector(config, str(files.checkpoint), palette="random", device=_device())
    inference_detector(model, paths[:2])
    return timed(lambda: len(inference_detector(model, paths)))


def r50(data: Path, scratch: Path) -> Iterator[Row]:
    files = DetectorFiles(find_config("faster_rcnn_r50_voc"), scratch / "r50.pth")
    isolated(_make_checkpoint, files)
    paths = street_images(data)[:16]
    stock = isolated(_stock_mmdetection, files, paths)
    for precision in ("auto", "fp32"):
        ours = isolated(_ours, EmbedderSpec("detector", files, 300, precision=precision), paths)
        yield Row(f"embed 16 images, R50-FPN at 1000x600, {precision}", ours, "stock MMDetection fp32", stock)


def _plain_timm(paths: list[str]) -> Timing:
    import timm
    import torch
    from PIL import Image
    from torchvision.transforms.functional import normalize, to_tensor

    device, weights = _device(), {"file": str(EmbedderSpec().model_files()[1])}
    model = (
        timm.create_model(DINOV2, True, pretrained_cfg_overlay=weights, dynamic_img_size=True)
        .eval()
        .to(device)
    )
    statistics = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]

    @torch.inference_mode()
    def embed(some: list[str]) -> None:
        for start in range(0, len(some), 4):
            images = [Image.open(path).resize((560, 308)) for path in some[start : start + 4]]
            model.forward_features(
                torch.stack([normalize(to_tensor(each), *statistics) for each in images]).to(device)
            ).cpu()

    embed(paths[:2])
    return timed(lambda: embed(paths))


def dinov2(data: Path, _scratch: Path) -> Iterator[Row]:
    paths = street_images(data)[:48]
    plain = isolated(_plain_timm, paths)
    for precision in ("auto", "fp32"):
        ours = isolated(_ours, EmbedderSpec(precision=precision), paths)
        yield Row(f"embed 48 images, dinov2 at 560x308, {precision}", ours, "plain timm fp32", plain)
