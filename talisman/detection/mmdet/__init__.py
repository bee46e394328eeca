"""The MMDetection back end: the only code that imports MMDetection, mmcv or mmengine."""

from talisman.detection.mmdet.ops import provide_missing_ops, quietly

with quietly():
    provide_missing_ops()
    import mmdet.models  # noqa: F401
