"""The frozen DINOv2 detector at 960 px, for the many small objects of street scenes."""

_base_ = "./faster_rcnn_dinov2_320.py"

model = dict(
    neck=dict(detail_channels=16),
    rpn_head=dict(anchor_generator=dict(scales=[2.8], ratios=[0.6, 1.1, 2.5])),
    train_cfg=dict(
        rpn=dict(assigner=dict(pos_iou_thr=0.5, min_pos_iou=0.2), sampler=dict(num=256)),
        rpn_proposal=dict(nms_pre=300, max_per_img=300),
        rcnn=dict(sampler=dict(num=128)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=400, max_per_img=200)),
)

train_dataloader = _base_.train_dataloader
train_dataloader.batch_size = 2
train_dataloader.dataset.pipeline[2].scale = (960, 960)
# At this size a mirrored image's features cost as much as ten epochs of training on it.
train_dataloader.dataset.pipeline[3].prob = 0.0
test_dataloader = _base_.test_dataloader
test_dataloader.dataset.pipeline[1].scale = (960, 960)
