"""On one cluster whose nodes share no network stack, disk or cache with the driver. Its GPUs are logical.

The tests run in order: later ones remove a node, and then the head's GCS.
"""

import shutil
import sys
from contextlib import contextmanager

import pytest

from harness.records.store import ResultStore
from running.ray.namespace_cluster import ADDRESS, NamespaceCluster, are_namespaces_allowed
from running.support import HARNESS_COMMAND, SMALL_DATASET, STUB_PLUGIN, load_picks, run, wait_until

pytestmark = pytest.mark.skipif(not are_namespaces_allowed(), reason="creating namespaces needs root and iproute2")

PLUGIN = STUB_PLUGIN.with_name("node_methods.py")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """w1 is healthy, w2 lacks a library, and w3 has another release of this package. The head runs no trials."""
    cluster = NamespaceCluster(tmp_path_factory.mktemp("cluster"))
    try:
        for name in ("head", "w1", "w2", "w3"):
            cluster.create_node(name)
        for name in ("head", "w1"):
            cluster.run_shell(name, "mkdir -p site-packages && echo VALUE=1 > site-packages/rare_library.py")
        cluster.run_shell("w3", "mkdir -p site-packages/harness && touch site-packages/harness/__init__.py")
        cluster.start_ray("head", "--num-cpus=0")
        for name in ("w1", "w2", "w3"):
            cluster.start_ray(name, "--num-cpus=1", "--num-gpus=1")
        yield cluster
    finally:
        cluster.close()


def start_run(cluster, out, *arguments):
    common = ["--plugin", PLUGIN, "-d", SMALL_DATASET, "--iterations", 5, "--address", "auto", "--out", out]
    return cluster.start_process("head", *HARNESS_COMMAND, "run", *common, *arguments)


def read_until(process, text):
    """Return the output of `process` up to the first line that contains `text`."""
    output = ""
    while text not in output:
        line = process.stdout.readline()
        assert line, f"the process ended without printing {text!r}: {output}"
        output += line
    return output


@contextmanager
def run_with_held_trials(cluster, out, *arguments):
    """Yield a run once w1 and w2 each have a trial, which stay blocked until the block ends."""
    homes = [cluster.directory / name for name in ("w1", "w2")]
    for home in homes:
        (home / "hold.lock").touch()
        (home / "started.lock").unlink(missing_ok=True)
    process = start_run(cluster, out, *arguments)
    try:
        wait_until(lambda: all((home / "started.lock").exists() for home in homes), timeout=300)
        yield process
    finally:
        for home in homes:
            (home / "hold.lock").unlink()


def list_records(cluster, out):
    return ResultStore(cluster.directory / "head" / out).read_records()


def test_bad_nodes_are_named_and_their_trials_run_elsewhere(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with run_with_held_trials(cluster, "bad", "-m", "needs-library", "--repeats", 6) as process:
        pass
    output = process.communicate()[0]
    outcomes = sorted((record.setting.method, record.status, record.attempt) for record in list_records(cluster, "bad"))
    assert outcomes == [("needs-library", "done", 1)] * 6, output
    notices = sorted(line for line in output.splitlines() if line.startswith("The node"))
    assert len(notices) == 2, output
    assert "w2 (10.77.0.12) cannot run needs-library" in notices[0] and "No module named 'rare_library'" in notices[0]
    assert "w3 (10.77.0.13) is excluded" in notices[1] and "No module named 'harness.running'" in notices[1]
    run(tmp_path / "out", "needs-nothing", plugins=[PLUGIN], repeats=6, inline=True)
    assert sorted(map(str, load_picks(cluster.directory / "head/bad").values())) == sorted(
        map(str, load_picks(tmp_path / "out").values())
    )


def test_method_that_fails_on_every_node_fails_once_and_blames_no_node(cluster):
    output = start_run(cluster, "broken", "-m", "fails-everywhere", "--repeats", 4).communicate()[0]
    assert [(record.status, record.attempt) for record in list_records(cluster, "broken")] == [("error", 1)] * 4
    assert "No module named 'absent_library'" in output and "cannot run" not in output


def test_heavy_work_runs_on_gpu_workers_with_model_from_driver(cluster, model):
    shutil.copytree(model, cluster.directory / "head/model")
    (cluster.directory / "head/key.txt").write_text("secret")
    methods = ("-m", "encodes", "-m", "pretrains", "-m", "reads-key")
    with start_run(cluster, "heavy", *methods, "--repeats", 1, "--device", "cuda") as process:
        output = process.communicate()[0]
    notes = {record.setting.method: record.notes for record in list_records(cluster, "heavy")}
    assert process.returncode == 0, output
    assert notes["reads-key"] == ["secret"]
    assert notes["pretrains"] in (["GPU 0 of node 1"], ["GPU 0 of node 2"])
    assert notes["encodes"] == ["True"]
    for name in ("w1", "w2"):
        assert len(list((cluster.directory / name).glob(".cache/ese-harness/models/*/model.safetensors"))) == 1


def test_trial_of_failed_node_is_retried_on_another(cluster):
    with run_with_held_trials(cluster, "lost", "-m", "needs-nothing", "--repeats", 2) as process:
        cluster.remove_node("w2")
    output = process.communicate()[0]
    assert sorted((record.status, record.attempt) for record in list_records(cluster, "lost")) == [
        ("done", 1),
        ("done", 2),
    ], output
    assert "node-lost" in output


def test_waits_for_other_job_and_for_dead_head_are_reported_and_time_out(cluster):
    # Ray counts the cores of a failed node for some seconds, so the request is repeated until it fits.
    script = f"""
import ray, time
ray.init({ADDRESS!r})
while not (group := ray.util.placement_group([{{'CPU': 1}}] * int(ray.cluster_resources()['CPU']))).wait(2):
    ray.util.remove_placement_group(group)
print('held', flush=True)
time.sleep(600)
"""
    other_job = cluster.start_process("head", sys.executable, "-c", script)
    read_until(other_job, "held")
    output = start_run(cluster, "busy", "-m", "gmr", "--wait-for-nodes", 1).communicate(timeout=300)[0]
    assert "Other jobs hold every CPU core that a trial can use, and released none within 1 s" in output
    with start_run(cluster, "dead", "-m", "gmr", "--wait-for-nodes", 1) as process:
        read_until(process, "is excluded")
        next(each for each in cluster.list_processes("head") if each.name() == "gcs_server").kill()
        output = process.stdout.read()
    assert process.returncode == 1
    assert f"The Ray head at {ADDRESS} does not answer. Waiting up to 1 s." in output
    assert [record.status for record in list_records(cluster, "dead")] == ["node-lost"]
    other_job.stdout.close()
