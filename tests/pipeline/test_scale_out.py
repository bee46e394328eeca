"""Beyond one machine, against real Ray and S3 servers on loopback."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import huggingface_hub.constants
import psutil
import pytest

from talisman.embedding import embeddings
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.spec import EmbeddingSpec
from talisman.kinds import open_workspace
from talisman.study.rounds import list_rounds
from talisman.workspace.create import update_settings
from tests.support import (
    BIN,
    batches,
    dvc,
    free_port,
    listens,
    run,
    stages_run,
    started,
    talisman,
    wait_for,
)


def test_ray_with_a_worker_killed_writes_the_same_store(street, tmp_path, monkeypatch):
    # Without this file in its home, a Ray head asks the cloud metadata address where it is, stats off or not.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HF_HOME", huggingface_hub.constants.HF_HOME)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps every Ray process on loopback
    monkeypatch.setattr(embeddings, "SHARD_IMAGES", 8)
    from ray.cluster_utils import Cluster

    cluster = Cluster(
        True,
        head_node_args={
            "num_cpus": 2,
            "include_dashboard": False,
            "node_ip_address": "127.0.0.1",
            "object_store_memory": 10**8,
        },
    )
    images = street.images[:64]

    def busy_worker():
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "_write_on_worker" in "".join(child.cmdline()):
                    return child
        return None

    def kill_a_busy_worker():
        wait_for(lambda: list(tmp_path.glob("ray/*/*.parquet")))
        wait_for(busy_worker, every=0.01).kill()

    try:
        with ThreadPoolExecutor(1) as thread:
            killing = thread.submit(kill_a_busy_worker)
            Embeddings(EmbeddingSpec(), tmp_path / "ray", cluster.address).ensure(images)
            killing.result()
    finally:
        cluster.shutdown()
    Embeddings(EmbeddingSpec(), tmp_path / "alone").ensure(images)
    on_ray, alone = (
        {file.name: file.read_bytes() for file in tmp_path.glob(f"{name}/*/*.parquet")}
        for name in ("ray", "alone")
    )
    assert len(alone) == 8
    assert on_ray == alone


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A bucket on SeaweedFS: its filesystem. The environment is set to reach it."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH")
    import s3fs

    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    ports = [
        f"-{part}.port{kind}={free_port()}"
        for part in ("master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
    env = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
    }
    env |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    options = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={folder}",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=200",
        "-volume.max=100",
    ]
    with (
        started(folder, "weed", "server", "-s3", *options, *ports, env=env) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        wait_for(lambda: listens(port) or server.poll() is not None)
        assert server.poll() is None, server.log.read_text()
        for name, value in env.items():
            patch.setenv(name, value)
        filesystem = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        filesystem.mkdir("bucket")
        yield filesystem


def test_images_and_the_store_on_s3_give_the_same_picks(s3, fleet):
    (on_disk,) = batches(fleet)
    s3.put(str(fleet / "inbox"), "bucket/inbox", recursive=True)
    for folder in ("ledger", ".git/talisman", "batches", "inbox", ".talisman/store", ".dvc/cache", "runs"):
        shutil.rmtree(fleet / folder)
    update_settings(
        fleet, {"inbox": {"location": "s3://bucket/inbox"}, "store": {"location": "s3://bucket/store"}}
    )
    talisman(fleet, "nightly")
    assert batches(fleet) == [on_disk]
    assert s3.glob("bucket/store/dinov2-*/*.parquet")


@pytest.mark.parametrize("remote", ["folder", "s3"])
def test_a_colleagues_clone_continues_a_study_without_retraining(
    remote, study, street_folder, tmp_path, request
):
    if remote == "s3":
        request.getfixturevalue("s3")
    dvc(
        study,
        "remote",
        "add",
        "--default",
        "team",
        "s3://bucket/dvc" if remote == "s3" else tmp_path / "team",
    )
    dvc(study, "push")
    run(study, "git", "add", "--", ":!street", ".")
    run(
        study,
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "--message",
        "Round 1",
    )
    clone = tmp_path / "clone"
    run(tmp_path, "git", "clone", study, clone)
    update_settings(clone, {"dataset": str(street_folder)})
    dvc(clone, "pull")
    list_rounds(open_workspace(clone), 2)
    output = dvc(clone, "repro", "select@0-gcmi-after1", env={"PATH": f"{BIN}:{os.environ['PATH']}"})
    assert stages_run(output) == {"embed@0-gcmi-after1", "select@0-gcmi-after1"}


def test_s3_that_is_down_is_named(tmp_path):
    env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}", "AWS_MAX_ATTEMPTS": "1"}
    env |= {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    output = talisman(tmp_path, "embed", "s3://bucket/inbox", "--out", "out", env=env, fails=True)
    assert "Cannot list s3://bucket/inbox: Could not connect" in output
