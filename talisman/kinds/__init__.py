"""Which kind of workspace a folder is. That is decided here, and nowhere else."""

from pathlib import Path

from talisman.fleet.settings import FleetSettings
from talisman.fleet.workspace import Fleet
from talisman.study.settings import StudySettings
from talisman.study.workspace import Study
from talisman.support.errors import TalismanError
from talisman.workspace.settings import read_values

_MARKS = (
    "dvc.yaml",
    ".talisman",
    "ledger",
)  # `dvc destroy` takes the first away, and the next run puts it back


def open_workspace(folder: str | Path = ".") -> Study | Fleet:
    root = Path(folder).absolute()
    if not ((file := root / "params.yaml").is_file() and any((root / mark).exists() for mark in _MARKS)):
        raise TalismanError(f"{root} is not a workspace. Go to one, or make one with `talisman init`.")
    if "inbox" in (values := read_values(file)):
        return Fleet(root, FleetSettings.checked(values, file))
    return Study(root, StudySettings.checked(values, file))


def open_fleet(folder: str | Path = ".") -> Fleet:
    if isinstance(workspace := open_workspace(folder), Fleet):
        return workspace
    raise TalismanError(f"{workspace.root} is a study, and this needs a fleet workspace (`init --inbox`).")
