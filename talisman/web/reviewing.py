"""The page on a fleet: a batch's picks, answered straight into the ledger."""

import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from talisman.annotations.exports import unused_folder
from talisman.data.tables import IMAGES
from talisman.fleet.labeling.handouts import export_batch, knows_team_classes, team_classes
from talisman.fleet.ledger import answers
from talisman.fleet.ledger.rows import Batch, Label, Pick
from talisman.fleet.ledger.tables import accepted_picks
from talisman.fleet.ledger.transactions import Ledger, open_ledger
from talisman.fleet.workspace import Fleet
from talisman.media.images import UnreadableImageError, read_image_bytes, upright_size
from talisman.reporting.exporting import Exported
from talisman.reporting.pages import box_of
from talisman.support.errors import TalismanError, unknown
from talisman.web.cards import Row, card, has, inside, menus, tally
from talisman.web.messages import Answering, Looking
from talisman.workspace.layout import Step

_SOURCE = "talisman explore"
_MOST_EXAMPLES = 12  # shown for each target


class Reviewing:
    """The ledger is read anew for each request: a night or an import may have changed it."""

    def __init__(self, fleet: Fleet) -> None:
        self.root, self._fleet, self._lock = fleet.root, fleet, threading.Lock()
        self._images: dict[str, Row] = {}  # the ledger's, as far as the page has asked for them
        self._examples: dict[str, Row] = {}
        self._earlier: list[tuple[str, Label | None]] = []  # what each answer replaced, for undo

    def state(self, scope: str | None) -> Row:
        """All that the page shows, cards aside."""
        with open_ledger(self._fleet.ledger) as ledger:
            batches, batch = ledger.batches(), _batch(ledger, scope)
            own, verdicts = [pick.image_id for pick in self._picks(ledger, batch)], _verdicts(ledger)
            waiting = Counter(name for key, name in ledger.handed_out().items() if key not in verdicts)
        own_tally = tally([verdicts.get(image_id) for image_id in own])
        images = pa.Table.from_pylist([self._images[image_id] for image_id in own], IMAGES)
        return {
            "mode": "review",
            "title": str(self.root),
            "batch": batch and batch.id,
            "batches": [{"id": each.id, "open": waiting[each.id]} for each in batches[::-1]],
            "menus": menus(images),
            "targets": [self._target(batch, name) for name in batch.targets] if batch else [],
            "unmatched": [each.get("image_id") for each in batch.examples if each["matches_nothing"]]
            if batch
            else [],
            "accepted": own_tally["yes"],
            "tally": own_tally,
            "verdicts": {image_id: verdicts[image_id] for image_id in own if image_id in verdicts},
            "can_undo": bool(self._earlier),
        }

    def _target(self, batch: Batch, name: str) -> Row:
        examples = []
        for example in [each for each in batch.examples if each["target"] == name][:_MOST_EXAMPLES]:
            if (image_id := example["image_id"]) not in self._examples:
                try:
                    width, height = upright_size(read_image_bytes(example["path"]), example["path"])
                except UnreadableImageError:
                    continue
                self._examples[image_id] = {**example, "width": width, "height": height, "attributes": {}}
            examples.append(card(self._examples[image_id], box=box_of(example)))
        return {"id": name, "name": name, "examples": examples}

    def image(self, image_id: str) -> Row | None:
        """Its row of IMAGES, if it is a pick or an example."""
        if image_id not in self._images and image_id not in self._examples:
            with open_ledger(self._fleet.ledger) as ledger:
                self._remember(ledger)
        return self._images.get(image_id) or self._examples.get(image_id)

    def _picks(self, ledger: Ledger, batch: Batch | None) -> list[Pick]:
        picks = ledger.picks(batch.id) if batch else []
        if any(pick.image_id not in self._images for pick in picks):
            self._remember(ledger)
        return picks

    def _remember(self, ledger: Ledger) -> None:
        for image_id, image in ledger.images().items():
            self._images[image_id] = {
                **image.model_dump(),
                "name": image.path,
                "path": str(ledger.copy_of(image)),
            }

    def cards(self, looking: Looking) -> Row:
        """The batch's next picks, by rank."""
        with open_ledger(self._fleet.ledger) as ledger:
            batch, verdicts, kept = _batch(ledger, looking.scope), _verdicts(ledger), set(looking.keep)
            picks = [
                pick
                for pick in self._picks(ledger, batch)
                if pick.image_id not in kept
                and looking.view in ("results", verdicts.get(pick.image_id))
                and has(self._images[pick.image_id], looking.only)
            ]
            return {"cards": [self._card(ledger, pick) for pick in picks[: looking.count]], "end": ""}

    def _card(self, ledger: Ledger, pick: Pick) -> Row:
        region = label.region if (label := ledger.label(pick.image_id)) else None
        about = {"target": pick.target, "score": pick.score, "rank": pick.rank, "is_outlined": True}
        matched = box_of(pick.model_dump())
        return card(
            self._images[pick.image_id],
            box=region or matched,
            matched=matched,
            is_drawn=bool(region),
            **about,
        )

    def answer(self, said: Answering) -> None:
        """An answer never replaces a label."""
        image = self.image(said.id)
        with self._lock:
            with open_ledger(self._fleet.ledger, write=True) as ledger:
                if not (image and ledger.pick(said.id)):
                    raise TalismanError("That image is no pick of this fleet. Reload the page.")
                before = ledger.label(said.id)
                if before and before.state in ("labeled", "empty"):
                    raise TalismanError("That image has been labelled, and its labels stay.")
                region = inside(said.box, image) if said.box and said.is_drawn else None
                is_news = _say(ledger, said.id, said.verdict, region)
            self._earlier += [(said.id, before)] * is_news

    def undo(self) -> Row:
        """Put back what the last answer replaced. The reply has its `card`."""
        with self._lock:
            if not self._earlier:
                return {"card": None}
            image_id, before = self._earlier[-1]
            with open_ledger(self._fleet.ledger, write=True) as ledger:
                verdict = (
                    "no"
                    if before and before.state == "rejected"
                    else "yes"
                    if before and before.accepted
                    else None
                )
                _say(ledger, image_id, verdict, before.region if before else None)
                pick = ledger.pick(image_id)
                reply = {"card": pick and self._card(ledger, pick)}
            self._earlier.pop()
            return reply

    def classes(self) -> Row:
        """What annotators would be offered, and whether that is more than the query's."""
        return {"classes": team_classes(self._fleet), "are_known": knows_team_classes(self._fleet)}

    def export(self, form: str, scope: str | None) -> Exported:
        """The batch's accepted images."""
        return export_batch(self._fleet, scope, form, None, accepted_only=True)

    def save_query(self) -> Path:
        """That of the last night, with the picks that have been accepted since."""
        try:
            query = self._fleet.problem(Step()).query
        except FileNotFoundError as error:
            raise TalismanError("The fleet has not settled its query yet. Run `talisman nightly`.") from error
        with open_ledger(self._fleet.ledger) as ledger:
            query = replace(query, accepted=accepted_picks(ledger)[0])
        query.save(folder := unused_folder(self.root / "exports" / "query"))
        return folder


def _batch(ledger: Ledger, name: str | None) -> Batch | None:
    batches = {batch.id: batch for batch in ledger.batches()}
    if name and name not in batches:
        raise unknown("batch", name, batches)
    return batches[name] if name else next(reversed(batches.values()), None)


def _verdicts(ledger: Ledger) -> dict[str, str]:
    """Of the images that are answered, or past answering."""
    names = {"rejected": "no", "labeled": "labeled", "empty": "labeled"}
    verdicts = {image_id: names[state] for image_id, state in ledger.states().items() if state in names}
    return dict.fromkeys(ledger.accepted(), "yes") | verdicts


def _say(
    ledger: Ledger, image_id: str, verdict: str | None, region: tuple[float, float, float, float] | None
) -> bool:
    if verdict == "yes":
        return answers.accept(ledger, image_id, region, _SOURCE)
    return (answers.reject if verdict else answers.take_back)(ledger, image_id, _SOURCE)
