"""A fleet whose nights are the ledger's own calls, so that tests need no process but git."""

import itertools
import subprocess
from datetime import date

import numpy as np
from PIL import Image

from talisman.annotations.labels import read_labels
from talisman.data.tables import rows_except
from talisman.fleet.labeling.exchange import import_labels
from talisman.fleet.labeling.intake import undo_import
from talisman.fleet.labeling.past_names import note_overwritten
from talisman.fleet.labeling.verdicts import ImportOptions
from talisman.fleet.ledger.rows import Batch, Pick
from talisman.fleet.ledger.tables import keep_images, labeled_dataset
from talisman.fleet.ledger.transactions import open_ledger
from talisman.fleet.settings import FleetSettings
from talisman.fleet.workspace import Fleet as FleetWorkspace
from talisman.media.inbox import scan_inbox
from talisman.support.files import digest_file
from talisman.workspace.catalog import Catalog
from talisman.workspace.create import create_workspace
from tests.annotations.support import coco, write

SIZE = (100, 50)
CAR, BUS, WALKER = ("car", 10, 5, 20, 15), ("bus", 50, 10, 30, 30), ("pedestrian", 40, 20, 5, 15)


def picture(seed, size=SIZE):
    """Smooth, as photos are, and unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def git(folder, *arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(
        ["git", *who, *arguments], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


class Fleet:
    def __init__(self, folder, names=()):
        self.folder, self.inbox, self._numbers = folder, folder / "inbox", itertools.count()
        self.inbox.mkdir(parents=True)
        self.ids = {}
        for name in names:
            self.arrive(name)
        settings = FleetSettings.model_validate(
            {"inbox": {"location": str(self.inbox)}, "query": "query.json"}
        )
        self.workspace = FleetWorkspace(folder / "fleet", settings)
        create_workspace(self.workspace)

    @property
    def root(self):
        return self.workspace.root

    def ledger(self, **options):
        return open_ledger(self.workspace.ledger, **options)

    def arrive(self, name):
        file = self.inbox / name
        file.parent.mkdir(parents=True, exist_ok=True)
        picture(next(self._numbers)).save(file)
        self.ids[name] = digest_file(file)
        return self.ids[name]

    def night(self, budget=2, classes=("car",)):
        """Picks the first candidates, so it would repeat itself if it could."""
        images = scan_inbox(str(self.inbox), self.workspace.cache).images
        note_overwritten(self.workspace, images)
        with self.ledger(write=True) as ledger:
            pool = rows_except(images, ledger.spent_ids())
            Catalog(self.workspace).remember("inbox", pool["image_id"], pool["path"])
            keep_images(ledger, pool[:budget])
            picks = [
                Pick(image_id=image["image_id"], path=image["path"], rank=rank, gain=0, score=0)
                for rank, image in enumerate(pool[:budget].to_pylist(), start=1)
            ]
            if picks:
                about = {"size": len(picks), "candidates": pool.num_rows, "strategy": "first"}
                name = ledger.next_batch_id(date(2026, 3, 1))
                ledger.add_batch(Batch(id=name, targets=classes[:1], classes=classes, **about), picks)
        return [pick.image_id for pick in picks]

    def take(self, content, name=None, **options):
        file = write(self.folder / "files" / (name or f"{next(self._numbers)}.json"), content)
        return self.take_file(file, **options)

    def take_file(self, file, **options):
        return import_labels(self.workspace, read_labels(file), ImportOptions(**options))

    def label(self, image_ids, *boxes, classes=(), **options):
        """By a COCO file that lists the classes of its boxes, and `classes`."""
        content = coco({f"{image_id}.jpg": boxes for image_id in image_ids})
        others = sorted(set(classes) - {box[0] for box in boxes})
        content["categories"] += [{"id": 100 + place, "name": name} for place, name in enumerate(others)]
        return self.take(content, **options)

    def undo(self, **options):
        with self.ledger(write=True) as ledger:
            return undo_import(ledger, **options)

    def boxes(self):
        """Image id -> its sorted (label, x, y, width, height), for the images that have any."""
        with self.ledger() as ledger:
            labels = ledger.labels()
        return {
            image_id: sorted(
                (box.label, *map(round, (box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1)))
                for box in label.boxes
            )
            for image_id, label in labels.items()
            if label.boxes
        }

    def states(self):
        with self.ledger() as ledger:
            return ledger.states()

    def trained_on(self):
        with self.ledger() as ledger:
            return set(labeled_dataset(ledger).image_ids)
