"""A trained detector: its detections, its region proposals, and the features of its box head."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from mmcv.transforms import Compose
from mmdet.models.dense_heads import CenterNetHead, CornerHead, SSDHead
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi
from mmengine.model import revert_sync_batchnorm

from talisman.accel.batching import map_batches
from talisman.accel.hardware import Hardware
from talisman.detection.mmdet.acceleration import optimize_for_inference
from talisman.detection.mmdet.checkpoints import load_weights, read_checkpoint
from talisman.detection.mmdet.config import (
    detector_classes,
    forget_pretrained,
    innermost,
    read_config,
    sections,
    set_classes,
)
from talisman.detection.mmdet.frozen_vit import cache_frozen_features
from talisman.detection.mmdet.ops import quietly
from talisman.detection.protocols import Detections, Proposals
from talisman.support.errors import TalismanError


class MMDetector:
    """Implements `talisman.detection.protocols.Detector`."""

    read_classes = staticmethod(detector_classes)

    @quietly()
    def __init__(
        self, config_path: Path, checkpoint_path: Path, hardware: Hardware, feature_cache: Path | None = None
    ) -> None:
        config, checkpoint = read_config(config_path), read_checkpoint(checkpoint_path)
        self.classes = detector_classes(config_path, checkpoint_path)
        set_classes(config, self.classes)
        forget_pretrained(config)
        self.model = revert_sync_batchnorm(MODELS.build(config.model))
        _mend_head(getattr(self.model, "bbox_head", None))
        load_weights(self.model, checkpoint, checkpoint_path)
        optimize_for_inference(self.model.to(hardware.device), hardware)
        if feature_cache:
            cache_frozen_features(self.model, feature_cache)
        steps = innermost(config.test_dataloader.dataset)["pipeline"]
        self._pipeline = Compose([step for step in steps if not step["type"].endswith("LoadAnnotations")])
        self._hardware, self._config_path = hardware, config_path
        self.is_two_stage = hasattr(self.model, "rpn_head") and hasattr(self._box_head()[1], "fc_cls")

    def detect(self, paths: Sequence[str]) -> Iterator[Detections]:
        return self._map(paths, self._detect)

    def propose(self, paths: Sequence[str]) -> Iterator[Proposals]:
        """A two-stage detector's own proposals; of any other, its detections however faint."""
        if self.is_two_stage:
            return self._map(paths, self._propose)
        return self._map(paths, self._propose_from_detections)

    def describe(self, paths: Sequence[str], boxes: Sequence[np.ndarray]) -> Iterator[Proposals]:
        """What the box head makes of given boxes, one array of them per image."""
        self.require_box_head()

        def compute(inputs: torch.Tensor, samples: list[Any]) -> list[Proposals]:
            given = [
                torch.tensor(boxes[s.img_id], dtype=torch.float32, device=inputs.device) for s in samples
            ]
            scaled = [xyxy * _scale(sample, xyxy) for xyxy, sample in zip(given, samples, strict=True)]
            return self._read_regions(self.model.extract_feat(inputs), scaled, samples)

        return self._map(paths, compute)

    def require_box_head(self) -> None:
        if not self.is_two_stage:
            raise TalismanError(
                f"{self._config_path} is not a two-stage detector, so it has no region features. "
                "Use the dinov2 embedder, for which it can still supply regions."
            )

    def _map(self, paths: Sequence[str], compute: Callable[[Any, list[Any]], list[Any]]) -> Iterator[Any]:
        def prepare(index: int) -> tuple[torch.Tensor, Any]:
            packed = self._pipeline({"img_path": paths[index], "img_id": index})
            packed["data_samples"].set_metainfo({"img_id": index})
            return self._hardware.upload(packed["inputs"]), packed["data_samples"]

        @quietly()
        @torch.inference_mode()
        def run(pixels: list[torch.Tensor], samples: list[Any]) -> list[Any]:
            batch = self.model.data_preprocessor({"inputs": pixels, "data_samples": samples}, False)
            return compute(
                batch["inputs"].contiguous(memory_format=torch.channels_last), batch["data_samples"]
            )

        return map_batches(range(len(paths)), prepare, run, self._hardware)

    def _detect(self, inputs: torch.Tensor, samples: list[Any]) -> list[Detections]:
        found = [sample.pred_instances.numpy() for sample in self.model.predict(inputs, samples)]
        # A model that pads its input clips boxes to the padded size only.
        limits = [np.tile(sample.ori_shape[::-1], 2).astype(np.float32) for sample in samples]
        return [
            Detections(each.bboxes.clip(0, limit), each.scores, each.labels)
            for each, limit in zip(found, limits, strict=True)
        ]

    def _propose(self, inputs: torch.Tensor, samples: list[Any]) -> list[Proposals]:
        pyramid = self.model.extract_feat(inputs)
        proposals = self.model.rpn_head.predict(pyramid, samples, rescale=False)
        return self._read_regions(pyramid, [each.bboxes for each in proposals], samples)

    def _propose_from_detections(self, inputs: torch.Tensor, samples: list[Any]) -> list[Proposals]:
        limits = [(part, part["score_thr"]) for part in sections(self.model.test_cfg) if "score_thr" in part]
        for part, _ in limits:
            part["score_thr"] = 0.001
        try:
            detections = self._detect(inputs, samples)
        finally:
            for part, limit in limits:
                part["score_thr"] = limit
        proposals = []
        for (xyxy, scores, labels), sample in zip(detections, samples, strict=True):
            kept = torchvision.ops.nms(torch.tensor(xyxy), torch.tensor(scores), 0.7).numpy()
            probabilities = np.zeros((len(kept), len(self.classes) + 1), np.float32)
            probabilities[np.arange(len(kept)), labels[kept]] = scores[kept]
            probabilities[:, -1] = 1 - scores[kept]
            no_features = np.zeros((len(kept), 0), np.float32)
            proposals.append(Proposals(xyxy[kept], probabilities, no_features, sample.ori_shape[::-1]))
        return proposals

    def _box_head(self) -> tuple[Any, Any]:
        """(RoI extractor, head). Of a cascade, the first stage: the one trained on raw proposals."""
        extractor, head = self.model.roi_head.bbox_roi_extractor, self.model.roi_head.bbox_head
        return (extractor[0], head[0]) if isinstance(head, torch.nn.ModuleList) else (extractor, head)

    def _read_regions(self, pyramid: Any, boxes: list[torch.Tensor], samples: list[Any]) -> list[Proposals]:
        extractor, head = self._box_head()
        pooled = extractor(pyramid[: extractor.num_inputs], bbox2roi(boxes))
        if self.model.roi_head.with_shared_head:
            pooled = self.model.roi_head.shared_head(pooled)
        features = []
        with head.fc_cls.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0].float())):
            logits = head(pooled)[0]
        counts = [len(each) for each in boxes]
        parts = zip(boxes, logits.softmax(-1).split(counts), features[0].split(counts), samples, strict=True)
        return [
            Proposals(
                (xyxy / _scale(sample, xyxy)).cpu().numpy(),
                probabilities.cpu().numpy(),
                vectors.cpu().numpy(),
                sample.ori_shape[::-1],
            )
            for xyxy, probabilities, vectors, sample in parts
        ]


def _mend_head(head: Any) -> None:
    """Two kinds of one-stage head cannot predict as they are."""
    if isinstance(head, SSDHead):
        head.loss_cls = None  # MMDetection 3.3 reads it, and SSD has none
    if isinstance(
        head, CenterNetHead | CornerHead
    ):  # they flatten heat maps in a way that channels-last forbids
        head.register_forward_hook(
            lambda *call: tuple(
                [each if each is None else each.contiguous() for each in maps] for maps in call[2]
            )
        )


def _scale(sample: Any, like: torch.Tensor) -> torch.Tensor:
    return like.new_tensor(sample.metainfo.get("scale_factor", (1, 1))).repeat(2)
