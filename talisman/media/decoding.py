"""Image files to pixels of the sizes that models take, in other processes if one core would not keep up."""

import os
import socket
import subprocess
import sys
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from talisman.media.images import load_image
from talisman.support.errors import TalismanError
from talisman.support.memory import reuse_freed_memory

Allocate = Callable[[tuple[int, ...]], Any]  # a shape to a uint8 array or tensor
Sizes = tuple[tuple[int, tuple[int, int]], ...]  # some fits by number, each with its (width, height)


@dataclass(frozen=True)
class Fit:
    """How a model takes images: no longer than `longest`, in whole patches of `stride`; or else `square`."""

    longest: int  # a JPEG is decoded at a reduced size, down to this one
    stride: int = 1
    square: int | None = None

    def size_for(self, size: Sequence[float]) -> tuple[int, int]:
        """(width, height), for an image of that size."""
        if self.square:
            return self.square, self.square
        scale = min(1, self.longest / max(size))
        width, height = (max(1, round(side * scale / self.stride)) * self.stride for side in size)
        return width, height


class Stack(NamedTuple):
    """Those of some files whose pixels have one shape, and are wanted at the same sizes."""

    rows: list[int]  # among the files
    sizes: Sizes
    pixels: Any  # uint8 (rows, height, width, 3)


def decode(
    paths: Sequence[str], fits: Sequence[Fit], allocate: Allocate, roughly: bool = False
) -> list[Stack]:
    """Each file is read and decoded once, for all the fits.

    Resizing takes longer than decoding. `roughly` leaves it to the caller, unless the image is far too large.
    """
    longest = max(fit.longest for fit in fits)
    alike: dict[tuple[tuple[int, int], Sizes], dict[int, Image.Image]] = defaultdict(dict)
    for row, path in enumerate(paths):
        image, full_size = load_image(path, longest)
        sizes = tuple((number, fit.size_for(full_size)) for number, fit in enumerate(fits))
        if roughly and max(image.size) <= 2 * longest:
            alike[image.size, sizes][row] = image
            continue
        for number, size in sizes:
            alike[size, ((number, size),)][row] = image.resize(size, Image.Resampling.BILINEAR)
    stacks = []
    for ((width, height), sizes), images in alike.items():
        stacks.append(Stack(list(images), sizes, allocate((len(images), height, width, 3))))
        for pixels, image in zip(np.asarray(stacks[-1].pixels), images.values(), strict=True):
            pixels[:] = np.asarray(image)
    return stacks


class DecodingProcess:
    """Runs `decode`, roughly, for one thread, and ends with this object or this process.

    It is started afresh, since a fork of a process with threads can hang, and multiprocessing's `spawn`
    would run the user's script again. Pixels come by a socket: containers allow little shared memory.
    """

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        with theirs:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**22)  # or it wakes this end every 200 KB
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=theirs.fileno(),
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
                start_new_session=True,  # so that Ctrl-C is reported once
            )
        self._messages = Connection(os.dup(self._socket.fileno()))
        weakref.finalize(self, _end, process)

    def decode(self, paths: Sequence[str], fits: Sequence[Fit], allocate: Allocate) -> list[Stack]:
        """As the function. The pixels are received straight into what `allocate` gives, outside the GIL."""
        try:
            self._messages.send((paths, fits))
            reply = self._messages.recv()
            if isinstance(reply, Exception):
                raise reply
            stacks = [Stack(rows, sizes, allocate(shape)) for rows, sizes, shape in reply]
            for stack in stacks:
                rest = np.asarray(stack.pixels).reshape(-1)
                while len(rest):
                    if not (received := self._socket.recv_into(rest.data, 0, socket.MSG_WAITALL)):
                        raise EOFError
                    rest = rest[received:]
        except (EOFError, ConnectionError) as error:
            raise TalismanError(
                f"A process that decodes images died near {paths[0]}, perhaps for lack of memory. "
                "Finished work is kept; run again to continue."
            ) from error
        return stacks


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()


def serve() -> None:
    """The other end of a `DecodingProcess`."""
    reuse_freed_memory()
    warnings.simplefilter("ignore")  # the scan has shown any that concern the files
    channel, messages = socket.socket(fileno=os.dup(0)), Connection(0)
    with suppress(EOFError, ConnectionError):
        while True:
            paths, fits = messages.recv()
            try:
                stacks = decode(paths, fits, partial(np.empty, dtype=np.uint8), roughly=True)
            except (TalismanError, MemoryError) as error:
                messages.send(error)
                continue
            messages.send([(stack.rows, stack.sizes, stack.pixels.shape) for stack in stacks])
            for stack in stacks:
                channel.sendall(stack.pixels.reshape(-1).data)
