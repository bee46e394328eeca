import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageEnhance

import talisman
from talisman.data.split import draw_query
from talisman.data.tables import Dataset
from talisman.data.targets import Target
from talisman.support.files import digest_file
from tests import support


@pytest.fixture
def folders(street, tmp_path):
    """A pool of 24 images with 4 motorcycles among them, and a query of 3 others."""
    query = draw_query(street, [Target("motorcycle")], 3, seed=0)
    rest = street.without(query.image_ids)
    holders = Target("motorcycle").objects(rest)["image_id"].to_pylist()
    pool = tmp_path / "pool"
    pool.mkdir()
    for number, image_id in enumerate(holders[:4]):
        shutil.copy(rest.paths[image_id], pool / f"hit <script>$'é {number}.jpg")
    for path in list(rest.without(holders).paths.values())[:20]:
        shutil.copy(path, pool)
    return pool, support.write_coco(tmp_path / "query.json", query), tmp_path / "out"


def test_a_folder_and_a_few_boxes_give_picks_and_a_page(folders):
    pool, query, out = folders
    (pool / "cut.jpg").write_bytes(next(pool.glob("hit*")).read_bytes()[:900])
    query.write_text(query.read_text().replace("motorcycle", "<script>moto</script>"))
    output = support.talisman(pool.parent, "mine", "pool", "--query", query, "--budget", 4, "--out", "out")
    picks = pq.read_table(out / "picks.parquet").to_pylist()
    assert sorted(pick["path"] for pick in picks) == sorted(map(str, pool.glob("hit*")))
    assert all(pick["x1"] < pick["x2"] and pick["query_path"] for pick in picks)
    assert "cut.jpg" in output
    page = (out / "review.html").read_text()
    assert page.count('alt="example"') == 4
    assert "&lt;script&gt;moto" in page and "<script>" not in page


def test_of_300_near_copies_of_the_best_frame_one_is_picked(folders):
    pool, query, out = folders
    best = talisman.mine(pool, query, 1, out, image_size=112)["path"][0].as_py()
    frame, rng = np.asarray(Image.open(best)), np.random.default_rng(0)
    for number in range(300):
        shaken = np.roll(frame, rng.integers(-3, 4, 2), (0, 1)) + rng.normal(0, 5, frame.shape)
        copy = ImageEnhance.Brightness(Image.fromarray(shaken.clip(0, 255).astype(np.uint8)))
        copy.enhance(rng.uniform(0.85, 1.15)).save(
            pool / f"copy{number}.jpg", quality=int(rng.integers(60, 95))
        )
    for strategy in ("gcmi", "flmi", "random"):
        paths = talisman.mine(pool, query, 20, out, strategy=strategy, image_size=112)["path"].to_pylist()
        assert len(paths) == 20
        assert sum("/copy" in path or path == best for path in paths) == 1


def test_an_example_that_matches_nothing_is_flagged(folders, street_folder, tmp_path):
    _, query, out = folders
    pool = street_folder / "images"
    talisman.mine(pool, query, 2, out)
    assert "matches nothing" not in (out / "review.html").read_text()
    Image.effect_mandelbrot((256, 160), (-2, -1, 1, 1), 60).convert("RGB").save(tmp_path / "odd.jpg")
    image = {"image_id": "odd", "path": str(tmp_path / "odd.jpg"), "width": 256, "height": 160}
    odd = Dataset.from_rows(
        [image], [{"image_id": "odd", "label": "odd", "x1": 70, "y1": 20, "x2": 200, "y2": 140}]
    )
    talisman.mine(pool, support.write_coco(tmp_path / "odd.json", odd), 2, out)
    assert "matches nothing" in (out / "review.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--strategy", "gmci"], "Did you mean 'gcmi'"),
        (["--strategy", "entropy"], "Give --config and --checkpoint"),
        (["--config", support.CONFIG], "Give both"),
        (["--config", support.CONFIG, "--checkpoint", "gone.pth"], "no checkpoint at"),
    ],
)
def test_mistakes_get_a_message(folders, options, message):
    pool, query, out = folders
    assert message in support.talisman(
        pool, "mine", pool, "--query", query, "--budget", 1, "--out", out, *options, fails=True
    )


def test_the_hub_out_of_reach_is_named(folders, tmp_path):
    pool, _, out = folders
    nowhere = {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{support.free_port()}"}
    assert "Hugging Face hub" in support.talisman(pool, "embed", pool, "--out", out, env=nowhere, fails=True)


@pytest.mark.parametrize("name", ["review.html", "picks.parquet"])
def test_a_users_file_in_the_output_folder_is_not_replaced(name, folders):
    pool, query, out = folders
    out.mkdir()
    (out / name).write_text("a user's")
    with pytest.raises(talisman.TalismanError, match="did not write"):
        talisman.mine(pool, query, 1, out, strategy="random")
    assert (out / name).read_text() == "a user's"


def test_a_picked_frame_outlives_later_runs_in_the_same_folder(folders, tmp_path):
    pool, query, out = folders
    support.write_clip(tmp_path / "clips/drive.mp4", sorted(pool.iterdir())[:4])
    picks = talisman.mine(tmp_path / "clips", query, 2, out, strategy="random").to_pylist()
    talisman.mine(pool, query, 2, out, strategy="random")
    assert [digest_file(Path(pick["path"])) for pick in picks] == [pick["image_id"] for pick in picks] != []


def test_black_frames_are_duplicates_and_the_run_says_what_it_passed_over(folders, tmp_path, capsys):
    _, query, out = folders
    (pool := tmp_path / "dark").mkdir()
    for number, noise in enumerate(np.random.default_rng(0).integers(0, 4, (5, 160, 256), np.uint8)):
        Image.fromarray(noise * (number > 1)).save(pool / f"{number}.jpg", quality=70 + number)
    assert talisman.mine(pool, query, 3, out, strategy="random").num_rows == 1
    assert (
        "Picked 1 of the 3 asked for: of 5 candidates, it passed over 4 duplicates" in capsys.readouterr().err
    )
