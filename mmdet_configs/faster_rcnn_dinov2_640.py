"""The frozen DINOv2 detector for street scenes at 640 px, where its features cost a third as much as at 960."""

_base_ = "./faster_rcnn_dinov2_960.py"

model = dict(rpn_head=dict(anchor_generator=dict(scales=[2.0])))

train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[2].scale = (640, 640)
test_dataloader = _base_.test_dataloader
test_dataloader.dataset.pipeline[1].scale = (640, 640)
