import pytest
import torch
import torchvision

import talisman.detection  # noqa: F401 (provides the ops)
from talisman.support.errors import TalismanError


@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("seed", range(10))
def test_roi_align_and_its_gradient_equal_torchvisions(seed, sampling_ratio):
    from mmcv.ops import RoIAlign

    torch.manual_seed(seed)
    features = torch.randn(2, 5, 13, 21, requires_grad=True)
    corners = torch.rand(30, 2) * 110 - 20  # some start outside the image
    sizes = torch.rand(30, 2) ** 3 * 120 * (torch.arange(30) > 0)[:, None]  # and one is empty
    rois = torch.cat([torch.randint(2, (30, 1)), corners, corners + sizes], dim=1)
    ours = RoIAlign((3, 4), 0.25, sampling_ratio)(features, rois)
    theirs = torchvision.ops.roi_align(features, rois, (3, 4), 0.25, sampling_ratio, aligned=True)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(output.square().sum(), features)[0] for output in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_nms_keeps_the_better_of_two_overlapping_boxes():
    from mmcv.ops import nms

    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
    assert nms(boxes, torch.tensor([0.5, 0.9, 0.1]), 0.5)[1].tolist() == [1, 2]


def test_the_gpus_focal_loss_equals_mmdetections_cpu_one():
    from mmdet.models.losses.focal_loss import FocalLoss, sigmoid_focal_loss

    logits, labels = torch.randn(9, 3), torch.tensor([0, 1, 2, 3, 3, 3, 0, 1, 3])
    torch.testing.assert_close(sigmoid_focal_loss(logits, labels), FocalLoss()(logits, labels))


def test_an_op_with_no_stand_in_is_named():
    from mmcv.ops import DeformConv2d

    with pytest.raises(TalismanError, match=r"deform_conv_forward.*compiled mmcv"):
        DeformConv2d(1, 1, 1)(torch.zeros(1, 1, 2, 2), torch.zeros(1, 2, 2, 2))
