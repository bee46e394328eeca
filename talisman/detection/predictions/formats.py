"""Telling which kind of predictions a file or folder holds."""

import posixpath

from talisman.annotations.tree import Tree
from talisman.detection.predictions import inferencer, results_json, ultralytics_text
from talisman.detection.predictions.records import Hints, Run
from talisman.media.scan import suffix_of
from talisman.support.errors import TalismanError

_PICKLES = (".pkl", ".pickle")


def read_run(tree: Tree, hints: Hints) -> Run:
    """The one run that the tree holds."""
    files = list(tree.walk(tree.given)) if tree.is_folder else [tree.given]
    results, inferencer_folders = {}, set()
    json_files = [file for file in files if suffix_of(file) == ".json"]
    for file in json_files:
        if posixpath.dirname(file) not in inferencer_folders:
            content = tree.parse(file)
            if inferencer.is_instances(content):
                inferencer_folders.add(posixpath.dirname(file))
            elif results_json.is_results(content) and not file.endswith(".segm.json"):
                results[file] = content
    if len(results) + bool(inferencer_folders) > 1:
        several = " and ".join([*results, *sorted(inferencer_folders)][:3])
        raise TalismanError(f"{tree.given} holds several runs, such as {several}. Give one of them.")
    if inferencer_folders:
        own = [file for file in json_files if posixpath.dirname(file) in inferencer_folders]
        return inferencer.read(tree, posixpath.commonpath(inferencer_folders), own, hints)
    if results:
        ((file, content),) = results.items()
        return results_json.read(tree, file, content, hints)
    texts = ultralytics_text.text_files(tree, files)
    text_folders = {posixpath.dirname(file) for file in texts} or {
        folder for folder in (tree.given, f"{tree.given}/labels") if _is_empty_labels_folder(tree, folder)
    }
    if text_folders:
        return ultralytics_text.read(tree, posixpath.commonpath(text_folders), texts, hints)
    if pickle := next((file for file in files if suffix_of(file) in _PICKLES), None):
        raise TalismanError(
            f"{pickle} is a pickle, as MMDetection's DumpDetResults writes, and loading one can run code. Give "
            "DetInferencer's `preds` folder, or the COCO results that CocoMetric's `outfile_prefix` writes."
        )
    raise TalismanError(
        f"{tree.given} holds no predictions. Give Ultralytics' predictions.json or `labels` folder, "
        "COCO results, or the `preds` folder of MMDetection's DetInferencer."
    )


def _is_empty_labels_folder(tree: Tree, folder: str) -> bool:
    """As a run leaves it that found nothing at all."""
    parent, name = posixpath.split(folder)
    return name == "labels" and tree.entries(parent).get(name, False) and not any(tree.walk(folder))
