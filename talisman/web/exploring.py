"""The page on a folder of images: a search that follows what the person says."""

import math
import tempfile
import threading
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from talisman.annotations.export_record import ExportRecord
from talisman.annotations.exports import unused_folder
from talisman.annotations.formats.common import class_name
from talisman.annotations.labels import read_labels
from talisman.annotations.matching import match_images
from talisman.data.tables import IMAGES, XYXY
from talisman.data.targets import Target
from talisman.media.scan import suffix_of
from talisman.mining.findings import export_findings, folder_classes
from talisman.mining.journal import Answer, Entry, Journal, Removal, Sought
from talisman.mining.questions import entries_for, example_of, keep_picture, new_id, query_of
from talisman.reporting.exporting import Exported
from talisman.reporting.pages import box_of
from talisman.search.picks import PICKS
from talisman.search.query import Query
from talisman.support.errors import TalismanError
from talisman.support.recent import Recent
from talisman.web.cards import Row, card, has, has_run_dry, inside, tally
from talisman.web.messages import Answering, Boxing, Looking, Naming
from talisman.web.pool import Pool

if TYPE_CHECKING:
    from talisman.search.search import Search

_MOST_LISTED = 50  # files that were set aside
_MOST_REMEMBERED = 1000  # picks on some page, whose boxes may yet be outlined


class Exploring:
    """Everything that the person says goes into the journal of `out` before it has any other effect."""

    def __init__(self, pool: Pool, out: Path) -> None:
        self.pool, self.root, self._journal = pool, out, Journal(out)
        self._standing, self._lock = self._journal.standing(), threading.RLock()
        self._dropped: dict[str, Row] = {}  # pictures that may become examples
        self._shown: Recent[tuple[Search, Row]] = Recent(_MOST_REMEMBERED)
        self._record([])

    def state(self, scope: str | None) -> Row:
        """All that the page shows, cards aside."""
        pool = self.pool
        with self._lock:
            standing = self._standing
            answers = list(standing.answers.values())
            targets = [
                {
                    **target.model_dump(include={"id", "name"}),
                    "words": "; ".join(target.words),
                    "yes": sum(each.target == target.id for each in standing.answered("yes")),
                    "is_dry": has_run_dry(standing.fresh_verdicts(target.id)),
                    "examples": [
                        card({**each.image, "name": each.name}, box=each.box, example=each.id)
                        for each in standing.examples.values()
                        if each.target == target.id
                    ],
                }
                for target in standing.targets.values()
            ]
        return {
            "mode": "explore",
            "title": pool.location,
            "out": str(self.root),
            "images": len(pool.images),
            "set_aside": {"count": len(pool.set_aside), "first": pool.set_aside[:_MOST_LISTED]},
            "regions": asdict(pool.regions),
            "words": asdict(pool.words) if pool.words_allowed else None,
            "menus": pool.menus,
            "targets": targets,
            "accepted": sum(each.verdict == "yes" for each in answers),
            "tally": tally([each.verdict for each in answers if scope in (None, each.target)]),
            "verdicts": {each.image["image_id"]: each.verdict for each in answers},
            "can_undo": standing.steps > 0,
        }

    def image(self, image_id: str) -> Row | None:
        """Its row of IMAGES, if it is in the pool, an example, answered, or was dropped on the page."""
        if found := self.pool.images.get(image_id) or self._dropped.get(image_id):
            return found
        with self._lock:
            for example in self._standing.examples.values():
                if example.image["image_id"] == image_id:
                    return {**example.image, "path": str(self.root / example.image["path"])}
            return answer.image if (answer := self._standing.answers.get(image_id)) else None

    def cards(self, looking: Looking) -> Row:
        """The next `cards`, and if they are fewer than were asked for, the `end`: why."""
        if looking.view == "results":
            return self._results(looking)
        kept, name = set(looking.keep), looking.name.casefold()
        if looking.view == "pool":
            images = (
                each for key, each in self.pool.images.items() if key not in kept and has(each, looking.only)
            )
            cards = (each for each in map(card, images) if name in each["source"].casefold())
        else:
            with self._lock:
                answers = self._standing.answered(looking.view)[::-1]
            cards = (
                self._card(
                    each.image, each.pick, each.target, box=each.box, is_drawn=each.is_drawn, is_outlined=True
                )
                for each in answers
                if each.image["image_id"] not in kept
                and looking.scope in (None, each.target)
                and has(each.image, looking.only)
            )
        return {"cards": list(islice(cards, looking.count)), "end": ""}

    def _results(self, looking: Looking) -> Row:
        pool = self.pool
        with self._lock:
            standing = self._standing
            boxed = {example.target for example in standing.examples.values()}
            asked = [each for each in standing.targets.values() if looking.scope in (None, each.id)]
            # Words hold the search to the images that have their embeddings, so boxes do not wait for them.
            needs_words = any(each.words and each.id not in boxed for each in asked)
            with_words = pool.words.done > 0 and (needs_words or pool.words.done >= 0.8 * pool.regions.done)
            ids = {each.name: each.id for each in asked if each.id in boxed or (each.words and with_words)}
            query = query_of(self.root, standing, ids.values())
            spent = {*looking.keep, *standing.answers}
            served = [
                standing.targets[key].name
                for each in standing.answers.values()
                if (key := each.target or "") in standing.targets
            ]
        if not (ids and pool.miner and pool.regions.done):
            return {"cards": [], "end": "", "is_waiting": True}
        spent.difference_update(query.accepted.image_ids, query.rejected["image_id"].to_pylist())
        pending = pa.Table.from_pylist(
            [pool.images[key] for key in sorted(spent) if key in pool.images], IMAGES
        )
        query = replace(query, pending=pending, served=served, texts=query.texts if with_words else {})
        query = replace(query, labeled=pool.labeled, model=pool.predictions)
        only = {name: [value] for name, value in looking.only.items()}
        is_filling = min(pool.regions.done, pool.words.done if with_words else math.inf) < len(pool.images)
        search = pool.miner.search(query, ready_only=is_filling, only=only, words=with_words)
        picks = search.next(looking.count, outline=False).to_pylist()
        with self._lock:
            for pick in picks:
                self._shown[pick["image_id"]] = search, pick
        return {
            "cards": [
                self._card(pool.images[pick["image_id"]], pick, ids.get(pick["target"])) for pick in picks
            ],
            "end": search.account.shortfall(),
            "unmatched": [each["image_id"] for each in search.examples if each["matches_nothing"]],
        }

    @staticmethod
    def _card(image: Row, pick: Row, target: str | None, **more: object) -> Row:
        return card(
            image, target=target, score=pick["score"], matched=box_of(pick), **{"box": box_of(pick), **more}
        )

    def outline(self, image_id: str) -> Row:
        """A shown pick's `box`, drawn closely around its object."""
        if not (shown := self._shown.get(image_id)):
            return {"box": None}
        search, pick = shown
        return {"box": box_of(search.outline(pa.Table.from_pylist([pick], PICKS)).to_pylist()[0])}

    def answer(self, said: Answering) -> None:
        """The page sends what it showed, so an answer also counts after the server was restarted."""
        image = self._known(said.id)
        about = card(image)
        with self._lock:
            target = self._standing.targets.get(said.target or "")
            pick = {
                **dict.fromkeys(PICKS.names),
                **dict(zip(XYXY, said.matched or said.box or [None] * 4, strict=True)),
                **{name: about[name] for name in ("source", "seconds")},
                **{"image_id": said.id, "path": image["path"], "score": said.score, "gain": said.score},
                "target": target and target.name,
            }
            box = inside(said.box, image) if said.box and said.is_drawn else said.box
            image = {**image, "attributes": dict(image["attributes"])}
            is_drawn = said.is_drawn and bool(box)
            self._record(
                [
                    Answer(
                        image=image,
                        verdict=said.verdict,
                        target=said.target,
                        pick=pick,
                        box=box,
                        is_drawn=is_drawn,
                    )
                ]
            )

    def undo(self) -> Row:
        """Take back the last step. If that was an answer, the reply has its `card` as it is now."""
        with self._lock:
            step = self._journal.undo()
            self._standing = self._journal.standing()
            if not (step and isinstance(undone := step[0], Answer)):
                return {"card": None}
            now = self._standing.answers.get(undone.image["image_id"])
        box = now.box if now else None if undone.is_drawn else undone.box
        drawn = {
            "is_drawn": bool(now and now.is_drawn),
            "is_outlined": bool(box),
            **({"box": box} if box else {}),
        }
        return {"card": self._card(undone.image, undone.pick, undone.target, **drawn)}

    def name(self, naming: Naming) -> Row:
        """Add, rename or describe a target. Semicolons separate its descriptions."""
        with self._lock:
            target = self._target(naming.name, naming.id)
            if naming.words is not None:
                words = [" ".join(each.split()) for each in naming.words.split(";") if each.strip()]
                if words and not self.pool.words_allowed:
                    raise TalismanError("Searching by words is off. Start `talisman explore` with --words.")
                target = target.model_copy(update={"words": words})
            if target != self._standing.targets.get(target.id):
                self._record([target])
        return {"target": target.id}

    def _target(self, name: str, target_id: str | None = None) -> Sought:
        name = str(Target.parse(class_name(name) or "object"))
        targets = self._standing.targets
        namesake = next((each for each in targets.values() if each.name == name), None)
        if target_id is None:
            return namesake or Sought(id=new_id(), name=name)
        if target_id not in targets:
            raise TalismanError("That target has been removed.")
        if namesake and namesake.id != target_id:
            raise TalismanError(f"There is a target called {name} already. Choose another name.")
        return targets[target_id].model_copy(update={"name": name})

    def add_example(self, boxing: Boxing) -> Row:
        """A box in a pool image, or in a dropped picture."""
        image = self._known(boxing.id)
        with self._lock:
            target = self._target(boxing.name)
            self._record([target, example_of(self.root, image, inside(boxing.box, image), target.id)])
        return {"target": target.id}

    def remove(self, key: str) -> None:
        """A target, or an example."""
        with self._lock:
            if key in self._standing.targets or key in self._standing.examples:
                self._record([Removal(id=key)])

    def add_picture(self, content: bytes, name: str) -> Row:
        """Keep a picture that was dropped or pasted, so that it can be boxed."""
        kept = keep_picture(self.root, content, name)
        self._dropped[kept["image_id"]] = image = {
            **kept,
            "path": str(self.root / kept["path"]),
            "name": name,
        }
        return card(image)

    def load_labels(self, content: bytes, name: str) -> Row:
        """A label file's boxes become examples. Its images are looked for in the pool, and among dropped pictures."""
        if self.pool.table is None:
            raise TalismanError("The images are still being listed. Load the file again in a moment.")
        dropped = list(self._dropped.values())
        known = pa.concat_tables([self.pool.table, pa.Table.from_pylist(dropped, IMAGES)])
        with tempfile.TemporaryDirectory() as scratch:
            suffix = suffix_of(name) if suffix_of(name) in (".xml", ".zip") else ".json"
            (file := Path(scratch) / f"labels{suffix}").write_bytes(content)
            try:
                names = [(f"/{each['name']}", each["image_id"]) for each in dropped]
                imported = match_images(read_labels(file), known, other_files=names)
            except TalismanError as error:
                raise TalismanError(str(error).replace(str(file), name)) from error
        examples = imported.dataset.with_boxes(imported.dataset.objects)
        lost = "".join(
            f" Left out {len(files):,} (such as {files[0][:100]}), since {reason}"
            for reason, files in imported.not_taken.items()
        )
        if not examples.classes:
            raise TalismanError(
                f"{name} has no box on any of these images.{lost} If its pictures are elsewhere, drop them here "
                "with it, or start `talisman explore` with --query."
            )
        added = self.load(Query([Target(label) for label in examples.classes], examples))
        return {"note": f"Added {added:,} of the {len(examples.boxes):,} boxes in {name} as examples.{lost}"}

    def load(self, query: Query) -> int:
        """Add a query's targets, words and examples, in one step. Returns how many examples were new."""
        with self._lock:
            self._record(entries := entries_for(self.root, query, self._standing))
        return sum(entry.kind == "example" for entry in entries)

    def classes(self) -> Row:
        """What annotators would be offered, and whether that is more than the query's."""
        return {"classes": folder_classes(self.root), "are_known": bool(ExportRecord(self.root).classes())}

    def export(self, form: str, scope: str | None) -> Exported:
        """Every target's accepted images."""
        return export_findings(self.root, form, None, accepted_only=True)

    def save_query(self) -> Path:
        """Into a new folder, so that one which a fleet uses never changes by itself."""
        with self._lock:
            query = query_of(self.root, self._standing, as_shown=True)
        if not query.targets:
            raise TalismanError("There is no query yet. Type some words, or box an example.")
        query.save(folder := unused_folder(self.root / "queries" / "query"))
        return folder

    def _known(self, image_id: str) -> Row:
        if not (image := self.image(image_id)):
            raise TalismanError("That image is not in the pool any more. Reload the page.")
        return image

    def _record(self, step: list[Entry]) -> None:
        if step:
            self._journal.add(step)
            self._standing.apply(step)
        if any(target.words for target in self._standing.targets.values()):
            self.pool.want_words()
