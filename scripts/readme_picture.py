"""Draw docs/demo.png from the demo's first round. Run it in the checkout, after `make demo`."""

from PIL import Image, ImageDraw, ImageFont

from talisman.data.tables import rows_by_image, xyxy_of
from talisman.kinds import open_workspace
from talisman.reporting.pages import box_of, draw
from talisman.support.files import read_json
from talisman.support.parquet import read_table
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Step

COLUMNS, WIDTH, HEIGHT, GAP, HEADING = 5, 208, 130, 8, 38


def main() -> None:
    workspace = open_workspace()
    query = Catalog(workspace).read(workspace.seed_data(0) / "query")
    boxes = xyxy_of(query.boxes).tolist()
    examples = [
        (query.paths[image_id], boxes[rows[0]]) for image_id, rows in rows_by_image(query.boxes).items()
    ]
    strips = [(f"You box {len(examples)} motorcycles, which the detector cannot find", examples)]
    for strategy, who in (("random", "Picking at random"), ("gcmi", "Talisman")):
        folder = workspace.run(Step(0, strategy, 1))
        counts, picks = read_json(folder / "yield.json"), read_table(folder / "picks.parquet").to_pylist()
        heading = (
            f"{who}: {counts['target_images_picked']} of {counts['images_picked']} picks hold a motorcycle"
        )
        strips.append((heading, [(pick["path"], box_of(pick)) for pick in picks]))

    page = Image.new("RGB", (COLUMNS * (WIDTH + GAP) + GAP, len(strips) * (HEADING + HEIGHT) + GAP), "white")
    for row, (heading, images) in enumerate(strips):
        top = row * (HEADING + HEIGHT)
        ImageDraw.Draw(page).text((GAP, top + 11), heading, "#1d2330", ImageFont.load_default(19))
        for column, (path, box) in enumerate(images[:COLUMNS]):
            page.paste(draw(path, box, side=WIDTH), (GAP + column * (WIDTH + GAP), top + HEADING))
    page.save(workspace.root / "docs/demo.png", optimize=True)


if __name__ == "__main__":
    main()
