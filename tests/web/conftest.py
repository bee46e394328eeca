import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from talisman.data.split import draw_query
from talisman.data.tables import Dataset
from talisman.data.targets import Target
from talisman.mining.folder import embed_folder
from tests.support import write_clip, write_coco
from tests.web.support import MARKUP, exploring

MOTORCYCLE = Target("motorcycle")


class Scenes(NamedTuple):
    """38 stills, of which 8 hold a motorcycle, a clip of two frames, and a damaged file."""

    pool: Path
    sidecar: Path
    query: Path  # three motorcycles that are not in the pool
    vectors: Path
    truth: Dataset
    holders: set[str]


@pytest.fixture(scope="session")
def scenes(shared, street):
    examples = draw_query(street, [MOTORCYCLE], 3, seed=0)
    rest = street.without(examples.image_ids)
    holders = sorted(set(MOTORCYCLE.objects(rest)["image_id"].to_pylist()))
    *others, first_frame, second_frame = rest.without(holders).image_ids[:32]
    truth = rest.only([*holders[:8], *others])

    def build(folder):
        (pool := folder / "pool").mkdir(parents=True)
        rows = ["file,timeofday"]
        for image in truth.images.to_pylist():
            name = f"{MARKUP}.jpg" if image["image_id"] == holders[0] else Path(image["path"]).name
            shutil.copy(image["path"], pool / name)
            rows.append(f"{name},{dict(image['attributes'])['timeofday']}")
        write_clip(pool / "drive.mp4", [rest.paths[first_frame]] * 2 + [rest.paths[second_frame]] * 2)
        (pool / "cut.jpg").write_bytes(Path(rest.paths[first_frame]).read_bytes()[:900])
        (folder / "sidecar.csv").write_text("\n".join(rows))
        write_coco(folder / "query.json", examples)
        embed_folder(pool, folder / "out")

    folder = shared("scenes", build)
    files = (folder / name for name in ("pool", "sidecar.csv", "query.json", "out/store"))
    return Scenes(*files, truth, set(holders[:8]))


@pytest.fixture
def out(scenes, tmp_path):
    """A folder that has the pool's vectors, and nothing else."""
    shutil.copytree(scenes.vectors, tmp_path / "out/store")
    return tmp_path / "out"


@pytest.fixture
def blank(scenes, out):
    """A server that has been asked nothing."""
    with exploring(scenes.pool, out, sidecar=scenes.sidecar) as client:
        yield client


@pytest.fixture
def searching(scenes, out):
    """A server that looks for motorcycles."""
    with exploring(scenes.pool, out, sidecar=scenes.sidecar, query=scenes.query) as client:
        yield client
