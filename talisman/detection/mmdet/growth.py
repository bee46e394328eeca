"""Continuing from a checkpoint whose classes are not those of the labels."""

from collections.abc import Sequence

import torch


def carry_classes_over(
    weights: dict[str, torch.Tensor],
    known: Sequence[str],
    wanted: Sequence[str],
    model: torch.nn.Module,
    wider: torch.nn.Module,
) -> None:
    """Lay out the per-class rows of `weights` for `wanted`, in place. A new class starts as in `model`.

    `wider` is `model` with one class more, which shows which layers have rows per class, and how many.
    """
    shared = [name for name in wanted if name in known]
    old_places, new_places = ([classes.index(name) for name in shared] for classes in (known, wanted))
    wider_weights = wider.state_dict()
    for name, fresh in model.state_dict().items():
        old = weights.get(name)
        if old is None or not fresh.ndim or name not in wider_weights or old.shape[1:] != fresh.shape[1:]:
            continue
        per_class = len(wider_weights[name]) - len(fresh)
        if not per_class or len(old) - len(fresh) != per_class * (len(known) - len(wanted)):
            continue
        grown = fresh.detach().cpu().contiguous().clone()
        source, destination = (_by_class(each, per_class, name) for each in (old, grown))
        # Other rows are a softmax's background, after the classes, or YOLO's box and objectness, before them.
        others = len(source) - len(known)
        before = others if _is_in_yolo_head(model, name) else 0
        destination[:before] = source[:before]
        destination[before:][new_places] = source[before:][old_places].to(grown.dtype)
        destination[before + len(wanted) :] = source[before + len(known) :]
        weights[name] = grown


def _by_class(layer: torch.Tensor, per_class: int, name: str) -> torch.Tensor:
    """A view of shape (classes + other rows, per_class, ...)."""
    if "reg" in name:  # each class's coordinates lie together
        return layer.unflatten(0, (-1, per_class))
    return layer.unflatten(0, (per_class, -1)).transpose(0, 1)  # each anchor's classes lie together


def _is_in_yolo_head(model: torch.nn.Module, name: str) -> bool:
    return any(
        hasattr(module, "num_attrib") and name.startswith(f"{path}.")
        for path, module in model.named_modules()
    )
