"""Private APIs change without notice, so each is tried on a small case before it is trusted."""

from collections.abc import Callable

import torch


def agrees(fast: Callable[[], torch.Tensor], plain: Callable[[], torch.Tensor]) -> bool:
    """Whether `fast` runs, and gives what `plain` does up to half precision's rounding."""
    try:
        with torch.inference_mode():
            return torch.allclose(fast().float(), plain().float(), rtol=0.05, atol=0.05)
    except Exception:  # an API that is gone or changed can fail in any way
        return False
