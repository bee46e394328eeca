"""When a stage's code counts as changed. DVC is blind to installed code, so it watches a stamp for each."""

import hashlib
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

from talisman.support.files import digest_values, read_json, write_json, write_text
from talisman.workspace.layout import Workspace


class Stage(NamedTuple):
    """Raise `version` when a change alters the stage's results; `tests/released/test_golden.py` watches."""

    version: int
    libraries: str  # those whose next minor release may alter them
    released: str  # 0.1.0 hashed the source: its stamps from a wheel and from a checkout, both of version 1


STAGES = {
    "ingest": Stage(1, "", "67e6f86dbb6ab9fb5305095e66331211 d3b9051f11bdfe4b9df7c5ca801c18b4"),
    "split": Stage(1, "", "a9eec1b98e49587b825f1f5e9126a75a 11fba13455f873a2fc1673f8de474ddd"),
    "query": Stage(1, "", "9783482405b4263219bce7fe225090d0 60c368608c90203dbac0b177016abc2d"),
    "train": Stage(
        1, "torch mmdet mmengine", "abe990b6f2c685cb16d797bf8edfee61 abf41408254cbecdf9beac17e49168c8"
    ),
    "embed": Stage(1, "", "16066a313a4e2697e2f75a4980ecbd38 d449b1b93ffc55a93fac4094771f0fa8"),
    "select": Stage(1, "", "cbe8b0659e83d8f8494854e85b9ef8c5 36c3b2b9f1773a6a11e1f3e75b38b6f9"),
    "label": Stage(1, "", "dd8acc7ac1ed5f8617d8df995dffc63f 6814b4585525a91f3907b38afbb0b69b"),
    "evaluate": Stage(
        1, "torch mmdet hotcoco", "3c6750671c80c979ed68f472b451efcc 581c7dbea8ef7ec51f79e858ab2d7e47"
    ),
}


def write_stamps(workspace: Workspace, still_holds: Callable[[str], bool]) -> None:
    """A stamp that 0.1.0 left in `dvc.lock` stays for as long as the stage does, if its result `still_holds`."""
    lock, adopted_file = workspace.root / "dvc.lock", workspace.cache / "adopted-stamps.json"
    recorded = lock.read_text("utf-8") if lock.exists() else ""
    adopted = read_json(adopted_file) if adopted_file.exists() else {}
    for name, stage in STAGES.items():
        libraries = {library: version(library).split(".")[:2] for library in stage.libraries.split()}
        stamp = digest_values(name, stage.version, libraries)
        old = next((each for each in stage.released.split() if _md5(each) in recorded), None)
        if old and name not in adopted and stage.version == 1 and still_holds(name):
            adopted[name] = stamp
            write_json(adopted_file, adopted)
        write_text(workspace.fingerprints / name, old if old and adopted.get(name) == stamp else stamp)


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
