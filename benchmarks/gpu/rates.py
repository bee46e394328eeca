"""Images a second, from 1280x720 JPEGs in the page cache. Models and decoding processes are warm on every side."""

import os
from collections.abc import Callable
from itertools import cycle, islice

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms.functional import pil_to_tensor

from benchmarks.gpu.setting import Finding, Setting
from benchmarks.speed.feeding import feed_stand_in, repeated
from benchmarks.speed.measure import isolated, timed
from talisman.accel.backbone import Backbone
from talisman.embedding.feeding import decoders_for
from talisman.embedding.shards import SHARD_IMAGES, write_shards
from talisman.embedding.spec import EmbeddingSpec
from talisman.embedding.store import Store
from talisman.support.hub import DINOV2, SIGLIP, timm_files

_WIDTH, _HEIGHT = 560, 308  # what DINOv2 makes of them


def _rate(setting: Setting, work: Callable[[int], object]) -> float:
    """`work` takes a number of images. It runs once to warm up."""

    def finished(count: int) -> None:
        work(count)
        if setting.device == "cuda":
            torch.cuda.synchronize()

    finished(setting.size(4096, 2))
    count = setting.size(24_576, 4)
    return count / timed(lambda: finished(count)).seconds


def _talisman(setting: Setting, *specs: EmbeddingSpec) -> float:
    encoders = {Store(str(setting.folder / "rates" / spec.encoder)): spec.build() for spec in specs}
    decoders = max(1, decoders_for(specs[0].hardware))
    return _rate(
        setting, lambda count: sum(write_shards(encoders, repeated(setting.frames, count), decoders))
    )


def _model_alone(setting: Setting, spec: EmbeddingSpec) -> float:
    """Talisman's own build of it, on a batch that is already on the device."""
    model, batch = Backbone(*timm_files(DINOV2), spec.hardware), setting.size(SHARD_IMAGES, 2)
    pixels = torch.randint(256, (batch, _HEIGHT, _WIDTH, 3), dtype=torch.uint8, device=setting.device)

    def work(count: int) -> None:
        for _ in range(count // batch):
            model(pixels.permute(0, 3, 1, 2))

    return _rate(setting, work)


class _Frames:
    def __init__(self, paths: list[str]) -> None:
        self._paths = paths

    def __getitem__(self, number: int) -> torch.Tensor:
        image = Image.open(self._paths[number]).convert("RGB")
        return pil_to_tensor(image.resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR))


def _timm_loop(setting: Setting, spec: EmbeddingSpec) -> float:
    """Half precision, a loader process on each core, pinned uint8 batches. It keeps one vector, and writes none."""
    weights, dtype = {"file": str(timm_files(DINOV2)[1])}, spec.hardware.dtype
    model = timm.create_model(DINOV2, True, pretrained_cfg_overlay=weights, dynamic_img_size=True)
    model.eval().to(setting.device, dtype)
    mean, std = (
        255 * torch.tensor(model.pretrained_cfg[name]).view(3, 1, 1).to(setting.device, dtype)
        for name in ("mean", "std")
    )
    order: list[int] = []
    loader = DataLoader(
        _Frames(setting.frames),
        batch_size=64,
        sampler=order,
        num_workers=len(os.sched_getaffinity(0)),
        pin_memory=setting.device == "cuda",
        persistent_workers=True,
        multiprocessing_context="fork",
    )

    @torch.inference_mode()
    def work(count: int) -> torch.Tensor:
        order[:] = islice(cycle(range(len(setting.frames))), count)
        batches = ((pixels.to(setting.device, non_blocking=True).to(dtype) - mean) / std for pixels in loader)
        return torch.cat([model.forward_features(batch)[:, 0].clone() for batch in batches]).cpu()

    return _rate(setting, work)


def rates(setting: Setting) -> list[Finding]:
    regions, words = (
        EmbeddingSpec(device=setting.device),
        EmbeddingSpec("siglip", model=SIGLIP, device=setting.device),
    )
    peer, alone, ours = (side(setting, regions) for side in (_timm_loop, _model_alone, _talisman))
    return [
        Finding("DINOv2, from files to Parquet", f"{ours:,.0f} images/s"),
        Finding("beside a timm loop", f"{ours / peer:.2f}x its {peer:,.0f}", "2x", ours >= 2 * peer),
        Finding(
            "beside the model alone", f"{ours / alone:.0%} of its {alone:,.0f}", "70%", ours >= 0.7 * alone
        ),
        Finding("DINOv2 and SigLIP 2 together", f"{_talisman(setting, regions, words):,.0f} images/s"),
    ]


def feeding(setting: Setting) -> list[Finding]:
    """What this machine's cores could give a GPU that took no time."""
    findings, cores = [], len(os.sched_getaffinity(0))
    for count in sorted({min(4, cores), cores}):
        images = setting.size(1024 * count, 128)
        timing = isolated(feed_stand_in, setting.frames, setting.folder / "feeding", images, count)
        findings.append(
            Finding(f"feeding no model from {count} cores", f"{images / timing.seconds:,.0f} images/s")
        )
    return findings
