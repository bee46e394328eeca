"""What each check is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.speed.feeding import generate_frames
from talisman.data.synthetic import generate


class Finding(NamedTuple):
    what: str
    found: str
    goal: str = ""
    is_met: bool | None = None


@dataclass(frozen=True)
class Setting:
    device: str
    folder: Path  # holds the labelled `scenes`, and whatever the checks write
    frames: list[str]  # 1280x720 JPEGs

    @classmethod
    def generate(cls, folder: Path, device: str) -> Self:
        generate(folder / "scenes", *((300, 40) if device == "cuda" else (30, 2)))
        return cls(device, folder, generate_frames(folder / "frames"))

    def size(self, on_gpu: int, in_rehearsal: int) -> int:
        return on_gpu if self.device == "cuda" else in_rehearsal


def device_name(device: str) -> str | None:
    """None if it is absent."""
    import torch

    if device == "cpu":
        return "The CPU"
    return f"{torch.cuda.get_device_name()}, torch {torch.__version__}" if torch.cuda.is_available() else None
