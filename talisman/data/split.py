"""The paper's protocol: an imbalanced seed set, a query, a pool and a test set."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import Dataset, among
from talisman.data.targets import Target
from talisman.support.errors import TalismanError
from talisman.support.files import digest


@dataclass(frozen=True)
class Split:
    labeled: Dataset
    query: Dataset  # holds the example boxes only
    pool: Dataset  # with its labels: the caller hides them
    test: Dataset


def shuffled(names: Iterable[str], salt: str) -> list[str]:
    """The distinct names in a seeded order. Adding or removing one leaves the others' order alone."""
    return sorted(set(names), key=lambda name: digest(f"{salt} {name}".encode()))


def split_study(
    dataset: Dataset,
    targets: Sequence[Target],
    seed: int,
    *,
    common_objects: int = 100,
    rare_objects: int = 10,
    query_objects: int = 5,
    min_images: int = 0,
    test_fraction: float = 0.2,
) -> Split:
    for target in targets:
        target.check(dataset)
    train, test = hold_out(dataset, test_fraction)
    for target in targets:
        found, needed = target.objects(train).num_rows, rare_objects + query_objects + 1
        if found < needed:
            counts = Counter(train.objects["label"].to_pylist()).most_common()
            raise TalismanError(
                f"Outside the test set {target} has {found} objects, and a study needs {needed}. Lower "
                "`split.rare_objects` or `split.query_objects`, or choose another target. Objects by "
                f"class: {', '.join(f'{name} {count}' for name, count in counts)}."
            )
    labeled = train.only(_seed_set(train, targets, common_objects, rare_objects, min_images, seed))
    rest = train.without(labeled.image_ids)
    query = draw_query(rest, targets, query_objects, seed)
    return Split(labeled, query, rest.without(query.image_ids), test)


def hold_out(dataset: Dataset, test_fraction: float) -> tuple[Dataset, Dataset]:
    """(Train, test), sharing no image and no video. The dataset's own test split is used if it has one."""
    images = dataset.images
    groups = pc.coalesce(images["video"], images["image_id"])
    test_groups = groups.filter(pc.equal(images["split"], "test")).to_pylist()
    if len(test_groups) in (0, len(dataset)):
        # The same for every seed, so that their scores can be compared.
        names = shuffled(groups.to_pylist(), "test")
        test_groups = names[: max(1, round(len(names) * test_fraction))]
        in_test = among(groups, test_groups)
    else:
        in_test = pc.equal(images["split"], "test")
    train_ids = images["image_id"].filter(pc.invert(among(groups, test_groups)))
    return dataset.only(train_ids.to_pylist()), dataset.only(images["image_id"].filter(in_test).to_pylist())


def draw_query(dataset: Dataset, targets: Sequence[Target], count: int, seed: int) -> Dataset:
    """`count` objects of each target, from as few random images as hold them."""
    drawn = []
    for target in targets:
        objects = target.objects(dataset)
        if objects.num_rows < count:
            raise TalismanError(
                f"Only {objects.num_rows} objects of {target} are left for a query of {count}. "
                "Lower `split.query_objects` or `split.rare_objects`."
            )
        ids = objects["image_id"].to_pylist()
        order = {image_id: place for place, image_id in enumerate(shuffled(ids, f"query {seed}"))}
        drawn.append(objects.take(np.argsort([order[each] for each in ids], kind="stable")[:count]))
    boxes = pa.concat_tables(drawn)
    return dataset.only(boxes["image_id"].to_pylist()).with_boxes(boxes)


def _seed_set(
    train: Dataset, targets: Sequence[Target], common: int, rare: int, min_images: int, seed: int
) -> list[str]:
    """Fill each group's quota from random images, the scarcest group first, never passing a rare quota.

    A group is a target, the rest of a target's class, or a common class.
    """
    slices = {target: set(target.slice_ids(train)) for target in targets}
    contents: dict[str, Counter[Target | str]] = defaultdict(Counter)
    objects = train.objects
    for image_id, label in zip(objects["image_id"].to_pylist(), objects["label"].to_pylist(), strict=True):
        contents[image_id].update(
            [t for t in targets if t.label == label and image_id in slices[t]] or [label]
        )
    totals: Counter[Target | str] = Counter()
    for content in contents.values():
        totals.update(content)
    capped = {*targets, *(target.label for target in targets)}
    # A small dataset keeps at least half of each common class for the pool.
    quota = {group: rare if group in capped else min(common, total // 2) for group, total in totals.items()}

    order = shuffled(contents, f"seed set {seed}")
    chosen: set[str] = set()
    held: Counter[Target | str] = Counter()
    for group in sorted(totals, key=lambda each: (each not in capped, totals[each], str(each))):
        for image_id in order:
            if held[group] >= quota[group]:
                break
            content = contents[image_id]
            if group not in content or image_id in chosen:
                continue
            if all(
                held[other] + count <= quota[other] for other, count in content.items() if other in capped
            ):
                chosen.add(image_id)
                held.update(content)
    # Crowded scenes fill every quota from too few images to learn from.
    for image_id in order:
        if len(chosen) < min(min_images, len(train) // 3) and capped.isdisjoint(contents[image_id]):
            chosen.add(image_id)
    return sorted(chosen)
