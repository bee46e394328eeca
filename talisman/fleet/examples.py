"""Settle what a fleet looks for: its targets and their examples, from a file, the labels or a model's misses."""

from collections import Counter

from talisman.annotations.queries import saved_part
from talisman.data.split import draw_query
from talisman.data.tables import Dataset
from talisman.data.targets import Target, assume_slices
from talisman.fleet.layout import FleetLayout
from talisman.fleet.steps import fleet_labels
from talisman.search.misses import missed_objects
from talisman.search.query import DRAWN_EXAMPLES, with_words
from talisman.support.errors import TalismanError
from talisman.support.files import write_json
from talisman.support.progress import say
from talisman.workspace.catalog import Catalog, write_dataset
from talisman.workspace.layout import Step


def settle_examples(workspace: FleetLayout, _step: Step) -> None:
    settings, catalog, model = workspace.settings, Catalog(workspace), workspace.given_model
    given, development = (catalog.read(workspace.data / name) for name in ("query", "misses"))
    labeled, holdout = fleet_labels(workspace, Dataset.empty())
    saved = saved_part(query_file) if (query_file := workspace.datasets["query"]) else {}
    targets = [Target.parse(target) for target in settings.targets or saved.get("targets", [])]
    # An example cannot stand for two slices of its class.
    listed = Counter(target.label for target in targets)
    given, source = assume_slices(given, [each for each in targets if listed[each.label] == 1]), labeled
    if model and len(development):
        source = missed_objects(development, workspace.predict(model, development.images))
        targets = targets or [Target(name) for name in source.classes]

    examples, drawn_too = given.with_boxes(given.objects), set(targets)
    if not any(target.objects(given).num_rows for target in targets):  # otherwise they narrow the query file
        targets += [Target(name) for name in examples.classes]
    wanted, texts = with_words(targets, settings.text, saved.get("texts", {}))
    targets = []
    for target in wanted:
        if not (target.objects(given).num_rows or str(target) in texts):
            target.check(given.updated(labeled).updated(development).updated(holdout))
        if target in drawn_too and (count := min(DRAWN_EXAMPLES, target.objects(source).num_rows)):
            examples = examples.joined(draw_query(source, [target], count, seed=0))
        count = target.objects(examples).num_rows
        say(f"{target}: {count} examples")
        targets += [target] * bool(count or (str(target) in texts and settings.select.words))
    if not targets:
        raise TalismanError(
            "There is no example to look for; difficult and crowd boxes do not count. "
            "Check `query`, `targets` and `misses`, or `text` and `select.words`."
        )
    classes = [
        *workspace.model_classes(),
        *labeled.classes,
        *holdout.classes,
        *examples.classes,
    ]
    write_dataset(workspace.data / "examples", examples)
    write_json(workspace.data / "targets.json", [str(target) for target in targets])
    write_json(workspace.data / "classes.json", list(dict.fromkeys(classes)))
