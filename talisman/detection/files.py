"""Finding and identifying a detector's config and checkpoint, without loading MMDetection."""

import re
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from talisman.support.errors import TalismanError, unknown
from talisman.support.files import digest_file, digest_values


def find_config(name: str | Path, root: Path = Path()) -> Path:
    """A config file, or one of Talisman's own by name."""
    if Path(name).suffix:
        if not (root / name).is_file():
            raise TalismanError(f"There is no config at {root / name}. Check `detector.config` or --config.")
        return (root / name).absolute()
    folder = Path(str(resources.files("talisman.mmdet_configs")))
    bundled = {path.stem: path for path in folder.glob("[!_]*.py")}
    if str(name) not in bundled:
        raise unknown("detector config", str(name), bundled)
    return bundled[str(name)]


def config_digest(path: Path) -> str:
    """Covers the files that the config inherits from."""
    bases = re.search(
        r"^_base_\s*=\s*(\[.*?\]|\(.*?\)|[^\n]*)", path.read_text("utf-8"), re.MULTILINE | re.DOTALL
    )
    parents = [path.parent / name for name in re.findall(r"""["']([^"']+)["']""", bases[1] if bases else "")]
    return digest_values(digest_file(path), [config_digest(parent) for parent in parents if parent.is_file()])


@dataclass(frozen=True)
class DetectorFiles:
    config: Path
    checkpoint: Path

    @classmethod
    def given(cls, config: str | Path | None, checkpoint: str | Path | None) -> "DetectorFiles | None":
        if config is None and checkpoint is None:
            return None
        if config is None or checkpoint is None:
            raise TalismanError(
                "A detector is a config and a checkpoint. Give both --config and --checkpoint."
            )
        return cls(find_config(config), Path(checkpoint).absolute())

    def digest(self) -> str:
        if not self.checkpoint.is_file():
            raise TalismanError(
                f"There is no checkpoint at {self.checkpoint}. Check `detector.checkpoint` or --checkpoint."
            )
        return digest_values(config_digest(self.config), digest_file(self.checkpoint))

    def save_config(self) -> None:
        """Write beside the checkpoint, as `NAME.py`, a config with which stock MMDetection loads it."""
        from talisman.detection.mmdet.stock_config import write_stock_config

        write_stock_config(self.config, self.classes(), self.checkpoint.with_suffix(".py"))

    def classes(self) -> list[str]:
        from talisman.detection.mmdet.config import detector_classes

        return detector_classes(self.config, self.checkpoint)
