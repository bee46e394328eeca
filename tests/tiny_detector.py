"""A Faster R-CNN that trains in a moment. It learns nothing of use."""

_base_ = ["mmdet::_base_/models/faster-rcnn_r50_fpn.py"]

model = dict(
    backbone=dict(
        depth=18,
        stem_channels=4,
        base_channels=4,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(2,),
        frozen_stages=-1,
        init_cfg=None,
    ),
    neck=dict(in_channels=[16], out_channels=8, num_outs=1),
    rpn_head=dict(in_channels=8, feat_channels=8, anchor_generator=dict(scales=[2], strides=[16])),
    roi_head=dict(
        bbox_roi_extractor=dict(roi_layer=dict(output_size=3), out_channels=8, featmap_strides=[16]),
        bbox_head=dict(in_channels=8, roi_feat_size=3, fc_out_channels=16),
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=50, max_per_img=20), rcnn=dict(sampler=dict(num=16))),
    test_cfg=dict(rpn=dict(nms_pre=50, max_per_img=10), rcnn=dict(max_per_img=5)),
)
load, resize = dict(type="LoadImageFromFile"), dict(type="Resize", scale=(128, 128), keep_ratio=True)
train_dataloader = dict(
    batch_size=4,
    dataset=dict(
        type="BaseDetDataset",
        pipeline=[load, dict(type="LoadAnnotations"), resize, dict(type="PackDetInputs")],
    ),
)
test_dataloader = dict(
    dataset=dict(type="BaseDetDataset", pipeline=[load, resize, dict(type="PackDetInputs")])
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=1)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="SGD", lr=0.01))
