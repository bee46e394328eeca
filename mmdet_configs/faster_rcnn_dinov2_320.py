"""A small Faster R-CNN on a frozen DINOv2-small, at 320 px. Talisman supplies the dataset and the classes."""

# No "mmdet::" base: finding one takes MMEngine longer than it takes to build this model.
default_scope = "mmdet"
custom_imports = dict(imports=["talisman.detection.mmdet.frozen_vit"])

model = dict(
    type="FasterRCNN",
    # The backbone normalises pixels itself, and knows padding by its value.
    data_preprocessor=dict(type="DetDataPreprocessor", bgr_to_rgb=True, pad_value=-1, pad_size_divisor=16),
    backbone=dict(type="FrozenViT", model="timm/vit_small_patch14_dinov2.lvd142m"),
    neck=dict(type="PatchPyramid", in_channels=384, out_channels=64),
    rpn_head=dict(
        type="RPNHead",
        in_channels=64,
        feat_channels=64,
        anchor_generator=dict(
            type="AnchorGenerator", scales=[2.5, 4], ratios=[0.5, 1.0, 2.0], strides=[8, 16, 32, 64]
        ),
        loss_bbox=dict(type="L1Loss"),
    ),
    roi_head=dict(
        type="StandardRoIHead",
        bbox_roi_extractor=dict(
            type="SingleRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=5, sampling_ratio=2),
            out_channels=64,
            featmap_strides=[8, 16, 32],
            finest_scale=32,
        ),
        bbox_head=dict(
            type="Shared2FCBBoxHead",
            in_channels=64,
            roi_feat_size=5,
            fc_out_channels=512,
            num_classes=80,
            reg_class_agnostic=True,
            loss_bbox=dict(type="L1Loss"),
        ),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.6, neg_iou_thr=0.3, min_pos_iou=0.3),
            sampler=dict(type="RandomSampler", num=128, pos_fraction=0.5, add_gt_as_proposals=False),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=dict(
            nms_pre=150, max_per_img=200, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0
        ),
        rcnn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False),
            sampler=dict(type="RandomSampler", num=64, pos_fraction=0.25),
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=200, max_per_img=100, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0),
        rcnn=dict(score_thr=0.01, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100),
    ),
)

train_dataloader = dict(
    batch_size=4,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=True),
    batch_sampler=dict(type="AspectRatioBatchSampler"),
    dataset=dict(
        type="BaseDetDataset",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="Resize", scale=(320, 320), keep_ratio=True),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ],
    ),
)
test_dataloader = dict(
    dataset=dict(
        type="BaseDetDataset",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(320, 320), keep_ratio=True),
            dict(type="PackDetInputs"),
        ],
    )
)

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=6)
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05, fused=True)
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
