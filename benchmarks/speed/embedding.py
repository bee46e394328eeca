"""Embedding, from JPEG files to Parquet, beside stock inference. Models are loaded and warm on both sides."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from benchmarks.speed.measure import Bench, Row, Timing, in_turns, isolated, timed
from talisman.detection.files import DetectorFiles, find_config
from talisman.embedding.shards import write_shards
from talisman.embedding.spec import EmbeddingSpec
from talisman.embedding.store import Store
from talisman.support.hub import DINOV2, SIGLIP, timm_files


def _ours(specs: Sequence[EmbeddingSpec], paths: list[str]) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        encoders = {Store(f"{folder}/{spec.encoder}"): spec.build() for spec in specs}

        def embed(some: list[str]) -> int:
            return sum(write_shards(encoders, [{path: path for path in some}]))

        embed(paths[:2])
        return timed(lambda: embed(paths))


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


def _stock_mmdetection(files: DetectorFiles, paths: list[str]) -> Timing:
    from talisman.detection.mmdet.config import read_config, set_classes

    # isort: split
    from mmdet.apis import inference_detector, init_detector

    config = read_config(files.config)
    set_classes(config, files.classes())
    config.test_dataloader.dataset.pipeline[0] = {"type": "LoadImageFromFile"}
    model = init_detector(config, str(files.checkpoint), palette="random", device="cpu")
    inference_detector(model, paths[:2])
    return timed(lambda: len(inference_detector(model, paths)))


def r50(bench: Bench) -> Iterator[Row]:
    files = DetectorFiles(find_config("faster_rcnn_r50_voc"), bench.scratch / "r50.pth")
    isolated(_make_checkpoint, files)
    spec, paths = EmbeddingSpec("detector", files, regions_kept=300, device="cpu"), bench.street_images[:8]
    sides = [(_ours, [each], paths) for each in (spec, replace(spec, precision="fp32"))]
    half, full, stock = in_turns(*sides, (_stock_mmdetection, files, paths))
    yield Row(f"embed {len(paths)} images, R50-FPN at 1000x600", half, "stock MMDetection fp32", stock)
    yield Row("the same in fp32", full, "stock MMDetection fp32", stock)


def _plain_timm(paths: list[str]) -> Timing:
    """The result is the part that DINOv2 took, with the decoding. SigLIP's weights do not change its time."""
    import timm
    import torch
    from PIL import Image
    from torchvision.transforms.functional import normalize, to_tensor

    weights = {"file": str(timm_files(DINOV2)[1])}
    regions = timm.create_model(DINOV2, True, pretrained_cfg_overlay=weights, dynamic_img_size=True).eval()
    words = timm.create_model("vit_base_patch16_siglip_224").eval()

    @torch.inference_mode()
    def run(model: Any, images: list[Image.Image], size: tuple[int, int]) -> None:
        statistics = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
        for start in range(0, len(images), 4):
            model(
                torch.stack(
                    [
                        normalize(to_tensor(each.resize(size)), *statistics)
                        for each in images[start : start + 4]
                    ]
                )
            )

    def embed(some: list[str]) -> Timing:
        images = [Image.open(path) for path in some]  # decoded when first used, and only then
        first = timed(lambda: run(regions, images, (560, 308)))
        run(words, images, (224, 224))
        return first

    embed(paths[:2])
    return timed(lambda: embed(paths))


def default_models(bench: Bench) -> Iterator[Row]:
    regions, words = EmbeddingSpec(device="cpu"), EmbeddingSpec("siglip", model=SIGLIP, device="cpu")
    paths, kinds = (
        bench.street_images[:32],
        ([regions, words], [regions], [replace(regions, precision="fp32")]),
    )
    both, half, full, plain = in_turns(*((_ours, specs, paths) for specs in kinds), (_plain_timm, paths))
    yield Row(f"embed {len(paths)} images, DINOv2 and SigLIP 2", both, "plain timm fp32", plain)
    yield Row("DINOv2 alone, at 560x308", half, "plain timm fp32", plain.result)
    yield Row("the same in fp32", full, "plain timm fp32", plain.result)
