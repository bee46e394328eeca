"""A Faster R-CNN cut down for two CPU cores, at 320 px. Talisman supplies the dataset and the classes."""

_base_ = "./faster_rcnn_r50_voc.py"

model = dict(
    backbone=dict(
        depth=18,
        frozen_stages=2,
        out_indices=(1, 2, 3),
        norm_cfg=dict(type="BN", requires_grad=False),
        init_cfg=dict(type="Pretrained", checkpoint="torchvision://resnet18"),
    ),
    neck=dict(in_channels=[128, 256, 512], out_channels=96, num_outs=4),
    rpn_head=dict(
        in_channels=96,
        feat_channels=96,
        anchor_generator=dict(scales=[2.5, 4], strides=[8, 16, 32, 64]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(output_size=5, sampling_ratio=2),
            out_channels=96,
            featmap_strides=[8, 16, 32],
            finest_scale=32,
        ),
        bbox_head=dict(in_channels=96, roi_feat_size=5, fc_out_channels=512, reg_class_agnostic=True),
    ),
    train_cfg=dict(
        rpn=dict(sampler=dict(num=128)),
        rpn_proposal=dict(nms_pre=150, max_per_img=200),
        rcnn=dict(sampler=dict(num=64)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=200, max_per_img=100), rcnn=dict(score_thr=0.01)),
)

train_dataloader = _base_.train_dataloader
train_dataloader.batch_size = 4
train_dataloader.dataset.pipeline[2].scale = (320, 320)
test_dataloader = _base_.test_dataloader
test_dataloader.dataset.pipeline[1].scale = (320, 320)

train_cfg = dict(max_epochs=8)
optim_wrapper = dict(
    _delete_=True,
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=6e-4, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.15))),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
