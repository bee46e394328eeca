"""Real parts, made small: a generated dataset, a briefly trained detector, and a finished study."""

import os
import shutil
import tarfile

import pytest
from filelock import FileLock

from tests.support import CONFIG, ROOT, dvc, make_fleet, make_study, talisman

pytest_plugins = ["tests.choosing"]

# Tests run two at a time on two cores, where more threads only fight.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["TALISMAN_WORDS"] = "0"  # their model is large and slow to load; the tests of words ask for it
for inherited in ("PREFECT_API_URL", "LABEL_STUDIO_URL", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(inherited, None)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Builds a folder once for all the workers of a run."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def build_once(name, build):
        folder, done = base / name, base / f"{name}.done"
        with FileLock(base / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                build(folder)
                done.touch()
        return folder

    return build_once


@pytest.fixture(scope="session")
def street_folder(shared):
    from talisman.data.synthetic import generate

    return shared("street", lambda folder: generate(folder, train=130, test=16))


@pytest.fixture(scope="session")
def street(street_folder):
    from talisman.annotations.reading import read_dataset

    return read_dataset(street_folder).dataset


@pytest.fixture(scope="session")
def detector_files(shared, street):
    from talisman.detection.files import DetectorFiles, find_config

    def build(folder):
        from talisman.accel.hardware import Hardware
        from talisman.detection.mmdet.training import train
        from talisman.detection.protocols import Training

        job = Training(
            find_config(CONFIG),
            street.classes,
            folder,
            folder / "model.pth",
            Hardware.choose("cpu"),
            epochs=4,
        )
        train(job, street.only(street.image_ids[:100]))

    return DetectorFiles(find_config(CONFIG), shared("detector", build) / "model.pth")


@pytest.fixture(scope="session")
def finished_study(shared, street_folder):
    """One round of gcmi, run by plain `dvc repro`, with its dataset inside it. Copy it to change it."""

    def build(folder):
        shutil.copytree(street_folder, folder / "street")
        make_study(folder, folder / "street")
        dvc(folder, "repro")

    return shared("study", build)


@pytest.fixture
def study(finished_study, tmp_path):
    """A copy, so every test of it also shows that a workspace can be moved."""
    return shutil.copytree(finished_study, tmp_path / "moved $tudy's copy é", symlinks=True)


@pytest.fixture(scope="session")
def first_night(shared, street):
    def build(folder):
        make_fleet(folder, street)
        talisman(folder, "nightly")

    return shared("fleet", build)


@pytest.fixture
def fleet(first_night, tmp_path):
    """A copy of a workspace, with no model, that has handed out one batch of six."""
    folder = shutil.copytree(first_night, tmp_path / "fleet", symlinks=True)
    return folder


@pytest.fixture(params=["cpu bfloat16", "cpu float32", "cuda float16"])
def hardware(request):
    import torch

    from talisman.accel.hardware import Hardware

    device, dtype = request.param.split()
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if dtype == "bfloat16" and not Hardware.choose("cpu").is_half:
        pytest.skip("needs a CPU with bf16")
    return Hardware(device, getattr(torch, dtype))


@pytest.fixture
def released(tmp_path):
    """A folder with the study, fleet and mine folder that 0.1.0 made."""
    with tarfile.open(ROOT / "tests/released/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path
