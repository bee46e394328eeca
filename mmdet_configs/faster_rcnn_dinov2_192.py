"""The frozen DINOv2 detector at 192 px, for the demo."""

_base_ = "./faster_rcnn_dinov2_320.py"

train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[2].scale = (192, 192)
test_dataloader = _base_.test_dataloader
test_dataloader.dataset.pipeline[1].scale = (192, 192)
