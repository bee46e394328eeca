"""The paper trains the same detector on BDD100K as on VOC. Only the regions kept differ: `embed.regions_kept`."""

_base_ = "./faster_rcnn_r50_voc.py"
