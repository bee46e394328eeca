"""Generated street scenes, by day and night, with motorcycles as the rare class: the demo's and tests' data."""

import random
import sys
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from talisman.support.files import write_json

WIDTH, HEIGHT = 256, 160
_SCALE = 2  # drawn larger, then reduced, for smooth edges
_SHAPES = {"car": (1.0, 0.5), "truck": (1.25, 0.85), "pedestrian": (0.32, 0.85), "motorcycle": (0.75, 0.72)}
_SKIN, _TYRE, _GLASS = (226, 180, 145), (20, 20, 22), (170, 210, 232)

Box = tuple[float, float, float, float]


def generate(folder: Path, train: int = 500, test: int = 100, seed: int = 0) -> None:
    """Write a dataset laid out as BDD100K. The test split has many motorcycles, so that their AP means something."""
    for split, count, rare_share in (("train", train, 0.09), ("val", test, 0.5)):
        (folder / "images" / split).mkdir(parents=True, exist_ok=True)
        frames = []
        for number in range(count):
            rng = random.Random(f"{seed} {split} {number}")
            night, name = rng.random() < 0.35, f"{split}-{number:04d}.jpg"
            image, labels = _scene(rng, night, rng.random() < rare_share)
            image.save(folder / "images" / split / name, quality=92)
            frames.append(
                {"name": name, "attributes": {"timeofday": "night" if night else "daytime"}, "labels": labels}
            )
        write_json(folder / "labels" / f"det_{split}.json", frames)


def _scene(rng: random.Random, night: bool, has_motorcycle: bool) -> tuple[Image.Image, list[dict[str, Any]]]:
    image = Image.new("RGB", (WIDTH * _SCALE, HEIGHT * _SCALE), (40, 48, 96) if night else (150, 196, 235))
    canvas = ImageDraw.Draw(image)
    horizon = _street(canvas, rng, night)
    names = ["motorcycle"] * has_motorcycle + rng.choices(
        ["car", "truck", "pedestrian"], [5, 2, 3], k=rng.randint(2, 4)
    )
    placed: list[tuple[str, Box]] = []
    for name in names:
        size = rng.uniform(44, 66) * _SCALE
        width, height = (size * share for share in _SHAPES[name])
        left, bottom = (
            rng.uniform(0, image.width - width),
            rng.uniform(max(horizon + 20, height), image.height - 2),
        )
        box = (left, bottom - height, left + width, bottom)
        if all(
            box[2] < other[0] or other[2] < box[0] or box[3] < other[1] or other[3] < box[1]
            for _, other in placed
        ):
            placed.append((name, box))
            _object(canvas, rng, name, box)
    image = image.filter(ImageFilter.SMOOTH).resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS)
    labels = [
        {
            "category": name,
            "box2d": {
                key: round(value / _SCALE, 1)
                for key, value in zip(("x1", "y1", "x2", "y2"), box, strict=True)
            },
        }
        for name, box in placed
    ]
    return ImageEnhance.Brightness(image).enhance(0.55 if night else 1), labels


def _colour(rng: random.Random, low: int = 30, high: int = 240) -> tuple[int, int, int]:
    return rng.randint(low, high), rng.randint(low, high), rng.randint(low, high)


def _street(canvas: ImageDraw.ImageDraw, rng: random.Random, night: bool) -> int:
    width, height = WIDTH * _SCALE, HEIGHT * _SCALE
    horizon, left = rng.randint(height * 35 // 100, height * 60 // 100), -rng.randint(0, 40)
    while left < width:
        right, top = left + rng.randint(40, 110), rng.randint(0, horizon - 35)
        if rng.random() < 0.25:
            canvas.rectangle(
                ((left + right) // 2 - 4, top + 20, (left + right) // 2 + 4, horizon), (92, 66, 44)
            )
            canvas.ellipse((left, top, right, (top + horizon) // 2 + 10), (40, rng.randint(95, 150), 56))
        else:
            canvas.rectangle((left, top, right, horizon), _colour(rng, 95, 175))
            for x in range(left + 8, right - 12, 18):
                for y in range(top + 8, horizon - 14, 22):
                    canvas.rectangle(
                        (x, y, x + 9, y + 12),
                        (255, 232, 140) if night and rng.random() < 0.5 else (62, 78, 98),
                    )
        left = right + rng.randint(0, 24)
    grey = rng.randint(95, 135)
    canvas.rectangle((0, horizon, width, height), (grey, grey, grey + 6))
    canvas.rectangle((0, horizon, width, horizon + 10), (172, 170, 164))
    lane = rng.randint(horizon + 40, height - 16)
    for x in range(-rng.randint(0, 60), width, 76):
        canvas.rectangle((x, lane, x + 40, lane + 4), (232, 230, 216))
    return horizon


def _object(canvas: ImageDraw.ImageDraw, rng: random.Random, name: str, box: Box) -> None:
    paint, clothes, mirrored = _colour(rng), _colour(rng), rng.random() < 0.5

    def at(*fractions: float) -> list[tuple[float, float]]:
        points = zip(fractions[::2], fractions[1::2], strict=True)
        return [
            (box[0] + (1 - x if mirrored else x) * (box[2] - box[0]), box[1] + y * (box[3] - box[1]))
            for x, y in points
        ]

    def disc(x: float, y: float, radius: float, colour: tuple[int, int, int]) -> None:
        canvas.circle(at(x, y)[0], radius * (box[3] - box[1]), colour)

    def wheels(places: list[float], radius: float) -> None:
        for x in places:
            disc(x, 1 - radius, radius, _TYRE)
            disc(x, 1 - radius, radius / 2, (190, 190, 196))

    if name == "car":
        canvas.polygon(
            at(0, 0.82, 0.02, 0.42, 0.16, 0.38, 0.28, 0, 0.64, 0, 0.8, 0.38, 1, 0.5, 1, 0.82), paint
        )
        canvas.polygon(at(0.23, 0.38, 0.31, 0.09, 0.61, 0.09, 0.73, 0.38), _GLASS)
        wheels([0.22, 0.78], 0.2)
    elif name == "truck":
        canvas.polygon(at(0, 0, 0.7, 0, 0.7, 0.84, 0, 0.84), clothes)
        canvas.polygon(at(0.72, 0.28, 0.92, 0.28, 1, 0.55, 1, 0.84, 0.72, 0.84), paint)
        canvas.polygon(at(0.78, 0.34, 0.9, 0.34, 0.96, 0.54, 0.78, 0.54), _GLASS)
        wheels([0.14, 0.36, 0.84], 0.14)
    elif name == "pedestrian":
        canvas.line(at(0.15, 1, 0.5, 0.52, 0.85, 1), paint, 9)
        canvas.line(at(0.05, 0.55, 0.5, 0.22, 0.95, 0.55), clothes, 6)
        canvas.polygon(at(0.26, 0.2, 0.74, 0.2, 0.7, 0.6, 0.3, 0.6), clothes)
        disc(0.5, 0.1, 0.1, _SKIN)
    else:
        wheels([0.18, 0.82], 0.19)
        canvas.polygon(at(0.06, 0.5, 0.42, 0.56, 0.6, 0.46, 0.78, 0.5, 0.62, 0.8, 0.34, 0.8), paint)
        canvas.line(at(0.82, 0.8, 0.7, 0.36, 0.62, 0.36), (205, 205, 210), 4)
        canvas.line(at(0.44, 0.76, 0.54, 0.58, 0.36, 0.5, 0.46, 0.2), clothes, 11, "curve")
        canvas.line(at(0.46, 0.24, 0.66, 0.37), clothes, 6)
        disc(0.5, 0.1, 0.1, paint)


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
