"""Which device and precision to compute in."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from talisman.support.errors import TalismanError


@lru_cache(maxsize=1)
def _thread_pools(_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import brings new ones."""
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """This thread's operations keep to it. A model that another thread runs keeps all its cores.

    Threads that share small operations mostly wait for each other, and far longer on a busy machine.
    """
    torch.get_num_threads()  # torch sets a thread's count on first use, which would undo the limit
    with _thread_pools(len(sys.modules)).limit(limits=1):
        yield


@dataclass(frozen=True)
class Hardware:
    """A torch device, and the type that heavy arithmetic runs in there."""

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
        half = precision == "auto" and getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
        return cls("cpu", torch.bfloat16 if half else torch.float32)

    @property
    def is_half(self) -> bool:
        return self.dtype != torch.float32

    @property
    def batch_pixels(self) -> int:
        """A CPU is fastest while a batch's activations fit its caches; a GPU wants to be filled."""
        return 24_000_000 if self.device == "cuda" else 350_000

    @property
    def threads(self) -> int:
        """How many to run side by side, each under `one_thread`."""
        return min(torch.get_num_threads(), 4 if self.device == "cuda" else 16)

    def empty(self, *shape: int) -> torch.Tensor:
        """On a CPU through NumPy, which asks for huge pages, and so meets far fewer page faults."""
        if self.device != "cpu":
            return torch.empty(shape, dtype=self.dtype, device=self.device)
        return torch.from_numpy(np.empty(shape, f"i{self.dtype.itemsize}")).view(self.dtype)

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        """Call it off the main thread: the copy has a stream of its own, and overlaps the model's work."""
        if self.device != "cuda":
            return tensor
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            uploaded = tensor.pin_memory().to("cuda", non_blocking=True)
        stream.synchronize()
        uploaded.record_stream(torch.cuda.default_stream())
        return uploaded
