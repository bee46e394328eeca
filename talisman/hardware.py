"""Which device and precision to compute in."""

import ctypes
import platform
from dataclasses import dataclass

import torch

from talisman.errors import TalismanError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    device: str
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """`precision` is `fp32`, or `auto` for half precision wherever the hardware is fast at it."""
        has_gpu = device != "cpu" and torch.cuda.is_available()
        if device == "cuda" and not has_gpu:
            raise TalismanError("`device` is cuda, but torch sees no GPU. Set `device` to auto or cpu.")
        if has_gpu:
            return cls("cuda", torch.float16 if precision == "auto" else torch.float32)
        half = precision == "auto" and torch.cpu._is_avx512_bf16_supported()
        return cls("cpu", torch.bfloat16 if half else torch.float32)

    @property
    def is_half(self) -> bool:
        return self.dtype != torch.float32

    @property
    def has_onednn(self) -> bool:
        return (
            self.device == "cpu" and torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"
        )

    @property
    def batch_pixels(self) -> int:
        """A CPU is fastest while a batch's activations fit its caches; a GPU wants to be filled."""
        return 16_000_000 if self.device == "cuda" else 350_000

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.device == "cuda":
            return tensor.pin_memory().to("cuda", non_blocking=True)
        return tensor


def reuse_freed_memory() -> None:
    """By default glibc unmaps each large tensor when it is freed, and every layer pays page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
