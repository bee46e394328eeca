"""A model's detections on some images, as a table."""

from collections.abc import Mapping

import pyarrow as pa

from talisman.data.tables import XYXY
from talisman.detection.files import DetectorFiles
from talisman.evaluation.average_precision import DETECTIONS
from talisman.support.progress import track


def detect(files: DetectorFiles, paths: Mapping[str, str], device: str, precision: str) -> pa.Table:
    from talisman.accel.hardware import Hardware
    from talisman.detection.mmdet.inference import Detector

    detector = Detector(files.config, files.checkpoint, Hardware.choose(device, precision))
    classes, batches = pa.array(detector.classes), []
    for image_id, found in zip(
        paths, track(detector.detect(list(paths.values())), "Detecting", len(paths)), strict=True
    ):
        columns = {
            "image_id": [image_id] * len(found.scores),
            "label": classes.take(found.labels),
            "score": found.scores,
        }
        batches.append(pa.record_batch({**columns, **dict(zip(XYXY, found.xyxy.T, strict=True))}, DETECTIONS))
    return pa.Table.from_batches(batches, DETECTIONS).combine_chunks()
