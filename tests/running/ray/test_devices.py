"""On a Ray that counts a GPU which torch may not be able to use, as on a Mac or under an old driver."""

import os
import time
from dataclasses import replace

import numpy as np
import pytest
import ray

import harness
from harness.registry.plugins import find_method
from harness.running.planning.planner import plan_run
from harness_datasets.support.errors import UnavailableError
from harness_datasets.support.hardware import get_gpu_error
from harness_datasets.support.remote import map_on_workers
from running.support import SMALL_DATASET, STUB_PLUGIN, ScriptedObserver, build_options, run, start_shared_ray


@pytest.fixture(scope="module", autouse=True)
def ray_with_logical_gpu(scratch_cache):
    with start_shared_ray(cpus=1, gpus=1):
        yield


def test_auto_uses_a_gpu_only_if_a_kernel_runs_on_it(tmp_path):
    script = ScriptedObserver()
    records = run(tmp_path, "probe-gpu", repeats=2, observer=script).load_records()
    assert [record.environment["device"] for record in records] == ["cpu" if get_gpu_error() else "cuda"] * 2
    assert [get_gpu_error() in notice and "run on the CPU" in notice for notice in script.notices] == [True] * bool(
        get_gpu_error()
    )


def test_failed_cuda_graph_capture_is_recorded_and_fails_no_trial(tmp_path):
    def expand(task, config, runtime):
        if runtime.may_capture:
            assert "BROKEN" not in os.environ
            os.environ["BROKEN"] = "by the capture"
            runtime.note("no CUDA graph")
            if config.fault:
                raise RuntimeError("the stream is still capturing")
        yield []

    method = replace(find_method("probe-gpu", [STUB_PLUGIN]), expand=expand)
    records = run(tmp_path, method, repeats=2, device="cuda").load_records()
    assert [(record.status, record.attempt, record.notes) for record in records] == [("done", 1, ["no CUDA graph"])] * 2
    [record] = run(tmp_path, method, device="cuda", overrides={"fault": "lasting"}).load_records()
    assert (record.status, record.attempt) == ("done", 2) and "without CUDA graphs" in record.notes[0]


def build_method_that_prepares_on_worker():
    def prepare(task, config):
        def compute():
            return {"text": np.array(f"{config.fault} on {len(ray.get_gpu_ids())} GPU, {time.time()}")}

        return harness.Preparation("", compute, on_worker=True)

    def expand(task, config, runtime):
        runtime.note(str(runtime.prepared["text"]))
        yield []

    return replace(find_method("probe-gpu", [STUB_PLUGIN]), expand=expand, prepare=prepare)


def test_preparation_on_worker_holds_gpu_and_is_shared_by_fields_that_it_read(tmp_path):
    sweep = {"fault": ["a", "b"], "notes": ["unread", "also unread"]}
    records = run(tmp_path, build_method_that_prepares_on_worker(), device="cuda", sweep=sweep).load_records()
    notes = {record.notes[0] for record in records}
    assert (len(records), sorted(note.partition(",")[0] for note in notes)) == (4, ["a on 1 GPU", "b on 1 GPU"])


@pytest.mark.slow
def test_search_releases_only_gpu_for_each_preparation(tmp_path):
    method = replace(build_method_that_prepares_on_worker(), search_space={"fault": harness.Choice(("c",))})
    tuning = harness.tune(method, SMALL_DATASET, samples=1, repeats=1, out=tmp_path, device="cuda", quiet=True)
    assert tuning.candidates["state"].tolist() == ["done", "done"]


def test_features_are_encoded_on_worker_while_run_is_planned(tmp_path, monkeypatch):
    def load_features(graph, choice):
        results.update(map_on_workers(os.readlink, ["/proc/self"] * 2))
        raise UnavailableError("only the encoding is under test")

    results = {}
    monkeypatch.setattr("harness.running.planning.planner.load_features", load_features)
    plan_run(build_options(tmp_path, "probe-vectors", device="cpu"))
    assert sorted(results) == [0, 1] and results[0] == results[1] != str(os.getpid())
