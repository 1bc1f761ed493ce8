"""Trials on real Ray nodes that share this machine's loopback interface, with logical GPUs."""

import os
import shutil
import socket
import threading

import pytest
import ray
import yaml
from ray._raylet import AuthenticationTokenLoader
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.cluster_utils import Cluster

from harness import InputError
from harness.running.processes.process_setup import set_environment_variables
from harness.running.ray import placement
from harness.running.ray.connection import connect_ray, is_loopback_cluster, restrict_to_loopback
from harness.running.ray.placement import ResourceRequest, list_autoscaler_node_types, may_grow
from harness.tuning.search import plan_searches
from running.support import (
    ROOT,
    SMALL_DATASET,
    STUB_PLUGIN,
    ScriptedObserver,
    build_options,
    load_picks,
    read_notes,
    run,
    run_command,
    wait_until,
)

OBJECT_STORE_OPTIONS = {"object_store_memory": 100 * 2**20}


@pytest.fixture(scope="module")
def head(scratch_cache):
    """A head that runs no trials, as cluster.yaml has it."""
    with restrict_to_loopback(), set_environment_variables({"RAY_AUTH_TOKEN": "0123456789abcdef" * 4}):
        cluster = Cluster(
            initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **OBJECT_STORE_OPTIONS}
        )
        try:
            assert is_loopback_cluster(cluster.address)
            yield cluster
        finally:
            cluster.shutdown()
    AuthenticationTokenLoader.instance().reset_cache()


@pytest.fixture
def cluster(head):
    yield head
    for node in list(head.worker_nodes):
        head.remove_node(node)


def test_each_gpu_has_one_worker_and_cpu_trials_see_no_gpu(cluster, tmp_path, notes):
    def steps():
        yield lambda: len(read_notes(notes)) == 5
        concurrent_notes.extend(read_notes(notes))
        (notes / "hold.lock").unlink()

    for gpus in (1, 2):
        cluster.add_node(num_cpus=1, num_gpus=gpus, **OBJECT_STORE_OPTIONS)
    (notes / "hold.lock").touch()
    # The workers can have the plugin only from the driver, since its files are gone before any of them starts.
    directory = shutil.copytree(STUB_PLUGIN.parent, tmp_path / "plugin")
    concurrent_notes, script = [], ScriptedObserver(steps())
    script.on_plan = lambda plan: shutil.rmtree(directory)
    changes = {"plugins": [directory / STUB_PLUGIN.name], "overrides": {"notes": str(notes)}, "observer": script}
    outcome = run(
        tmp_path / "out", "probe-gpu", "probe-vectors", repeats=4, address=cluster.address, device="cuda", **changes
    )
    assert outcome.statuses == {"done": 8}
    assignments = {
        device: {
            (note["node"], note["variables"]["CUDA_VISIBLE_DEVICES"])
            for note in concurrent_notes
            if note["device"] == device
        }
        for device in ("cuda", "cpu")
    }
    assert sorted(gpu for _, gpu in assignments["cuda"]) == ["0", "0", "1"]
    assert [gpu for _, gpu in assignments["cpu"]] == ["", ""]


@pytest.mark.slow
def test_run_waits_for_first_node_and_retries_after_node_loss(cluster, tmp_path, notes):
    def steps():
        state = cluster.global_state
        yield lambda: script.notices
        # What an autoscaler acts on.
        yield lambda: any(actor["State"] == "PENDING_CREATION" for actor in state.actor_table(None).values())
        first = cluster.add_node(num_cpus=0, num_gpus=1, **OBJECT_STORE_OPTIONS)
        yield lambda: len(read_notes(notes)) == 2
        assert {note["variables"]["CUDA_VISIBLE_DEVICES"] for note in read_notes(notes)} == {"0"}
        cluster.remove_node(first, allow_graceful=False)
        yield lambda: len(script.records) == 2
        yield (
            lambda: sum(node["Alive"] for node in state.node_table()) == 1
        )  # By now, the workers that Ray placed on the lost node have failed too.
        (notes / "hold.lock").unlink()
        cluster.add_node(num_cpus=0, num_gpus=1, **OBJECT_STORE_OPTIONS)

    (notes / "hold.lock").touch()
    script, changes = ScriptedObserver(steps()), {"repeats": 3, "overrides": {"notes": str(notes)}}
    run(
        tmp_path / "faulty",
        "probe-gpu",
        address=cluster.address,
        device="cuda",
        trials_per_gpu=2,
        observer=script,
        **changes,
    )
    assert "Waiting up to 1800 s" in script.notices[0]
    assert sorted((record.repeat, record.attempt, record.status) for record in script.records) == [
        (0, 1, "node-lost"),
        (0, 2, "done"),
        (1, 1, "node-lost"),
        (1, 2, "done"),
        (2, 1, "done"),
    ]
    run(tmp_path / "reference", "probe-gpu", inline=True, device="cpu", **changes)
    assert load_picks(tmp_path / "faulty") == load_picks(tmp_path / "reference")


def test_infeasible_resource_request_fails_with_reason(cluster, tmp_path):
    cluster.add_node(num_cpus=1, num_gpus=0, **OBJECT_STORE_OPTIONS)
    outcome = run(tmp_path, "probe-gpu", "probe-cpu", address=cluster.address, device="cuda", wait_for_nodes=0.5)
    records = {record.setting.method: record for record in outcome.load_records()}
    assert (outcome.failure_count, records["probe-cpu"].status) == (1, "done")
    assert "No node with a GPU joined" in records["probe-gpu"].message


def test_rejected_token_raises_input_error(head, tmp_path):
    arguments = ("run", "-m", "gmr", "-d", SMALL_DATASET, "--out", tmp_path, "--address", head.address)
    result = run_command(*arguments, env=os.environ | {"RAY_AUTH_TOKEN": "f" * 64})
    assert result.returncode == 2
    assert "refused this machine's token" in result.stderr and "Traceback" not in result.stderr


def test_ray_version_mismatch_raises_input_error(head, tmp_path, monkeypatch):
    monkeypatch.setattr(ray, "__version__", "2.0.0")
    with pytest.raises(InputError, match=r"same Ray and Python.*2\.0\.0"), connect_ray(head.address):
        pass
    ray.shutdown()


def test_invalid_address_fails_immediately(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot join a Ray cluster"):
            run(tmp_path, "gmr", address=f"127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(InputError, match="neither HOST:PORT nor auto"):
        run(tmp_path, "gmr", address="127.0.0.1")


def test_launcher_config_is_valid_and_not_public():
    text = (ROOT / "cluster.yaml").read_text()
    config = yaml.safe_load(text)
    assert config["auth_mode"] == "token" and "0.0.0.0" not in text
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in config["available_node_types"].values())
    assert all(kind["node_config"]["ImageId"].startswith("ami-") for kind in config["available_node_types"].values())
    assert config["docker"]["image"].startswith(f"rayproject/ray:{ray.__version__.rpartition('.')[0]}.")
    validate_config(prepare_config(config))


def test_launcher_config_determines_whether_cluster_may_grow(monkeypatch):
    monkeypatch.setattr(placement, "LAUNCHER_CONFIG", ROOT / "cluster.yaml")
    assert may_grow(ResourceRequest("GPU", 1), [{"CPU": 4}], list_autoscaler_node_types())
    assert not may_grow(ResourceRequest("CPU", 9), [], list_autoscaler_node_types())


def test_search_completes_after_node_loss(cluster, tmp_path, notes):
    def lose_a_busy_node():
        wait_until(lambda: len({note["node"] for note in read_notes(notes)}) == 2)
        cluster.remove_node(nodes[0], allow_graceful=False)
        # A worker outlives its node for a moment, in which it could finish its trial.
        wait_until(lambda: any("Starting it again" in notice for notice in observer.notices))
        (notes / "hold.lock").unlink()

    nodes, observer = (
        [cluster.add_node(num_cpus=1, num_gpus=0, **OBJECT_STORE_OPTIONS) for _ in range(2)],
        ScriptedObserver(),
    )
    (notes / "hold.lock").touch()
    search_options = build_options(
        tmp_path, "probe-cpu", address=cluster.address, overrides={"notes": str(notes)}, workers=2
    )
    [search] = plan_searches(search_options, samples=3, space={"fault": ["a", "b", "c"]})
    thread = threading.Thread(target=lose_a_busy_node)
    thread.start()
    result = search.run(observer)
    thread.join()
    assert result.is_complete and len(search.journal.candidates) == 4
    assert any("node-lost" in notice and "Starting it again" in notice for notice in observer.notices), observer.notices
