"""A team's own training command, with a model that is no MMDetection model.

It learns each class's mean colour from a YOLO dataset, and then finds the best window for each class.
"""

import os
from pathlib import Path

import numpy as np
from PIL import Image

dataset, to_predict, out = (Path(os.environ[f"TALISMAN_{name}"]) for name in ("DATASET", "PREDICT", "OUT"))
CELLS = 8

colours = {}
for labels in (dataset / "labels").iterdir():
    pixels = np.asarray(Image.open(dataset / "images" / f"{labels.stem}.jpg"))
    for number, x, y, _, _ in (map(float, row.split()) for row in labels.read_text().splitlines()):
        colours.setdefault(int(number), []).append(pixels[int(y * pixels.shape[0]), int(x * pixels.shape[1])])
(out / "weights.txt").write_text(f"{len(list((dataset / 'images').iterdir()))} images")

(out / "predictions").mkdir()
for image in sorted((to_predict / "images").iterdir())[1:]:  # as Ultralytics does, no file for "nothing here"
    cells, rows = np.asarray(Image.open(image).resize((CELLS, CELLS)), float), []
    for number, seen in colours.items():
        distance = np.linalg.norm(cells - np.mean(seen, axis=0), axis=2)
        y, x = (np.array(np.unravel_index(distance.argmin(), distance.shape)) + 0.5) / CELLS
        rows.append((0.99 - distance.min() / 500, f"{number} {x} {y} {1 / CELLS} {1 / CELLS}"))
    text = "".join(f"{row} {score}\n" for score, row in sorted(rows, reverse=True))
    (out / "predictions" / f"{image.stem}.txt").write_text(text)
