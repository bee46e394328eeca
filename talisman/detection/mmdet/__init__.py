"""The only code that imports MMDetection, mmcv or mmengine."""

from talisman.detection.mmdet.ops import provide_missing_ops

provide_missing_ops()
