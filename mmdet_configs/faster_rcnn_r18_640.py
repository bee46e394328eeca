"""The CPU detector at 640 px, for the small objects of street scenes."""

_base_ = "./faster_rcnn_r18_320.py"

train_dataloader = _base_.train_dataloader
train_dataloader.batch_size = 2
train_dataloader.dataset.pipeline[2].scale = (640, 640)
test_dataloader = _base_.test_dataloader
test_dataloader.dataset.pipeline[1].scale = (640, 640)

train_cfg = dict(max_epochs=12)
