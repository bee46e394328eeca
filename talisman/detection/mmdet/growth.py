"""Continuing from a checkpoint that knows fewer classes than the labels have."""

from typing import Any

import torch


def grow_classifier(checkpoint: dict[str, Any], model: torch.nn.Module, known: int, wanted: int) -> None:
    """Widen the checkpoint's per-class layers in place. New classes come last, and start as in `model`."""
    weights = checkpoint["state_dict"]
    for name, fresh in model.state_dict().items():
        old = weights.get(name)
        if old is None or old.shape == fresh.shape or old.shape[1:] != fresh.shape[1:]:
            continue
        grown = fresh.detach().cpu().contiguous().clone()
        if (len(old), len(grown)) == (known + 1, wanted + 1):  # a softmax, with background last
            grown[:known], grown[-1] = old[:known], old[-1]
        elif len(old) * wanted != len(grown) * known:
            continue
        elif "reg" in name:  # each class's coordinates lie together
            grown[: len(old)] = old
        else:  # each anchor's classes lie together
            grown.view(len(old) // known, wanted, -1)[:, :known] = old.reshape(len(old) // known, known, -1)
        weights[name] = grown
