"""Making a workspace, and editing its `params.yaml` without losing the comments."""

import io
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from talisman.support.errors import TalismanError
from talisman.support.files import write_text
from talisman.support.own_files import refuse_to_replace
from talisman.support.progress import say
from talisman.workspace.layout import Workspace
from talisman.workspace.ownership import note_started, refuse_foreign_files, stage_names

_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"
_PREFECT_CONFIG = "[server]\nanalytics_enabled = false\n"
_IGNORED = ["/.talisman/", "/report.html", "/dvc_plots/", "/ledger/", "/batches/", "/exports/"]


def refuse_existing(root: Path) -> None:
    """Raise if the folder already has a file that a new workspace would write."""
    for name in ("params.yaml", "dvc.yaml", "dvc.lock", ".dvc", "prefect.yaml", "prefect.toml"):
        if (root / name).exists():
            raise TalismanError(
                f"{root} already has a {name}. Edit that workspace, or choose another folder."
            )


def create_workspace(workspace: Workspace) -> None:
    """Write its settings and its pipeline."""
    root = workspace.root
    if not shutil.which("git"):
        raise TalismanError("A workspace is a git repository, and git is not installed. Install it.")
    refuse_foreign_files(workspace, template_of(workspace, "pipeline.yaml"))
    refuse_to_replace(root / "report.html")
    root.mkdir(parents=True, exist_ok=True)
    _ignore_own_files(root)
    _write_pipeline(workspace)
    write_text(root / "prefect.toml", _PREFECT_CONFIG)
    with editing(root / "params.yaml", template_of(workspace, "settings.yaml")) as document:
        _fill(document, workspace.settings.model_dump())
    link_command(root)


def restore_pipeline(workspace: Workspace) -> None:
    """Put back what `dvc destroy` removes. Results that DVC has forgotten are computed again."""
    if not (workspace.root / "dvc.yaml").exists():
        say(f"{workspace.root} has lost its dvc.yaml, so it gets a new one")
        for stage in stage_names(template_of(workspace, "pipeline.yaml")):
            note_started(workspace, stage)
    _write_pipeline(workspace)


def template_of(workspace: Workspace, name: str) -> str:
    """The text of a file that this kind of workspace starts from."""
    return (resources.files(workspace.templates) / name).read_text("utf-8")


def _write_pipeline(workspace: Workspace) -> None:
    """Whichever of git's and DVC's files are missing."""
    root = workspace.root
    if not (root / ".dvc").exists():
        command = ["git", "init", "--quiet", "--initial-branch=main", str(root)]
        subprocess.run(command, check=True, capture_output=True)
    for name, text in {
        ".dvc/config": _DVC_CONFIG,
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
        "dvc.yaml": template_of(workspace, "pipeline.yaml"),
    }.items():
        if not (root / name).exists():
            write_text(root / name, text)


def _ignore_own_files(root: Path) -> None:
    """A `data` or `runs` folder that is already there is the user's. DVC itself ignores its outs in it."""
    own_data = ["/data/fingerprints/", "/data/snapshot/"] if (root / "data").exists() else ["/data/"]
    patterns = [*_IGNORED, *own_data, *([] if (root / "runs").exists() else ["/runs/"])]
    with (root / ".gitignore").open("a") as file:
        file.write("\n" * bool(file.tell()) + "".join(f"{pattern}\n" for pattern in patterns))


def link_command(root: Path) -> None:
    """Lets the stages find this installation's `talisman` when its environment is not activated."""
    link = root / ".talisman/bin/talisman"
    link.parent.mkdir(parents=True, exist_ok=True)
    command = Path(sysconfig.get_path("scripts")) / "talisman"
    if command.exists() and link.resolve() != command.resolve():
        link.unlink(missing_ok=True)
        link.symlink_to(command)


def update_settings(root: Path, changes: dict[str, Any]) -> None:
    """Set those values in `params.yaml`. A section's other settings stay as they are."""
    with editing(root / "params.yaml", (root / "params.yaml").read_text("utf-8-sig")) as document:
        _fill(document, changes)


@contextmanager
def editing(path: Path, template: str) -> Iterator[CommentedMap]:
    """Yields the YAML text `template` as a document, and writes what becomes of it to `path`."""
    yaml = YAML()
    yaml.width = 4096
    yaml.indent(sequence=4, offset=2)
    document = yaml.load(template)
    yield document
    text = io.StringIO()
    yaml.dump(document, text)
    write_text(path, text.getvalue())


def _fill(section: CommentedMap, values: dict[str, Any]) -> None:
    for name, value in values.items():
        if isinstance(value, dict) and isinstance(section.get(name), dict):
            _fill(section[name], value)
        elif name == "rounds":  # one to a line, so that adding another is easy
            section[name] = CommentedSeq(map(CommentedMap, value))
            for entry in section[name]:
                entry.fa.set_flow_style()
        elif isinstance(value, list):
            section[name] = CommentedSeq(value)
            section[name].fa.set_flow_style()
        else:
            section[name] = value
