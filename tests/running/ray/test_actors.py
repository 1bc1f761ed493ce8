"""Trials on a real Ray with two cores."""

import errno
import os
from dataclasses import dataclass, replace

import pytest
import ray

from data.corpora import TAGGED
from harness import Lexicon, Method
from harness.records.store import ResultStore
from harness.registry.plugins import find_method
from harness.running.ray import pool
from harness.running.trials import failures
from running.support import STUB_PLUGIN, ScriptedObserver, load_picks, read_notes, run, start_shared_ray


@pytest.fixture(scope="module", autouse=True)
def private_ray(scratch_cache):
    with start_shared_ray(cpus=2, gpus=0):
        yield


def test_picks_do_not_depend_on_where_or_in_what_order_trials_run(tmp_path):
    methods, one = ("probe-cpu", "probe-vectors", "setexpan"), ScriptedObserver()
    run(tmp_path / "inline", *methods, repeats=3, inline=True)
    run(tmp_path / "one", *methods, repeats=3, workers=1, observer=one)
    run(tmp_path / "two", *methods[::-1], repeats=3, workers=2)
    expected = load_picks(tmp_path / "inline")
    assert load_picks(tmp_path / "one") == load_picks(tmp_path / "two") == expected
    assert expected["probe-cpu", 0] != expected["probe-cpu", 1]
    assert [record.setting.method for record in one.records[:3]] == ["setexpan"] * 3  # the cheapest


def test_actor_is_reused_and_has_neither_gold_labels_nor_torch(tmp_path, notes):
    run(tmp_path, "basilisk", "probe-cpu", repeats=2, workers=1, threads=2, overrides={"notes": str(notes)})
    first, second = read_notes(notes)
    assert first["pid"] == second["pid"] != os.getpid()
    assert not first["has_gold"] and not first["has_torch"]
    assert {
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "2",
    }.items() <= first["variables"].items()


def test_each_failure_has_its_status_and_other_trials_continue(tmp_path):
    expected = {
        "raise": ("error", 1, "ValueError: a planted fault"),
        "exit": ("error", 1, "SystemExit"),
        "nan": ("diverged", 1, "the loss is NaN"),
        "duplicate": ("invalid-picks", 1, "already in that category"),
        "garbage": ("invalid-picks", 1, "must yield a list of Pick"),
        "die": ("actor-died", 2, "crashed or was killed"),
        "memory": ("out-of-host-memory", 2, "Unable to allocate"),
        "gpu-memory": ("out-of-gpu-memory", 2, "CUDA out of memory"),
        "skip": ("skipped", 1, "it does not apply"),
        "none": ("done", 1, ""),
    }
    probe = find_method("probe-cpu", [STUB_PLUGIN])
    methods = [replace(probe, name=fault, config=replace(probe.config, fault=fault)) for fault in expected]
    outcome = run(tmp_path, *methods, retries=1)
    records = {record.setting.method: record for record in outcome.load_records()}
    assert outcome.failure_count == 8
    for fault, (status, attempt, message) in expected.items():
        assert (records[fault].status, records[fault].attempt) == (status, attempt)
        assert message in records[fault].message
        tracebacks = list(tmp_path.glob(f"failures/{records[fault].key}.attempt-*.txt"))
        assert len(tracebacks) == (0 if status in ("done", "skipped") else attempt)
    assert "in inject_fault" in (tmp_path / "failures" / f"{records['raise'].key}.attempt-1.txt").read_text()


@pytest.mark.parametrize("timeout", [5, None])
def test_timeout_kills_trial_and_frees_worker_slot(tmp_path, monkeypatch, timeout):
    monkeypatch.setattr(failures, "MIN_IDLE_TIMEOUT_SECONDS", 5)
    monkeypatch.setattr(failures, "IDLE_TIMEOUT_FACTOR", 0)
    overrides = {"probe-cpu.fault": "hang"}
    outcome = run(tmp_path, "probe-cpu", "probe-vectors", overrides=overrides, timeout=timeout, workers=1)
    assert {r.setting.method: r.status for r in outcome.load_records()} == {
        "probe-cpu": "timeout",
        "probe-vectors": "done",
    }


def test_workers_that_cannot_start_fail_the_trials_with_the_cause(tmp_path, monkeypatch):
    class Uninstalled:
        def __init__(self):
            raise ModuleNotFoundError("No module named 'harness'")

        def check_health(self, must_check_gpu):
            pass

    monkeypatch.setattr(pool, "_ACTOR", ray.remote(Uninstalled))
    [record] = run(tmp_path, "basilisk").load_records()
    assert record.message == "a worker could not start: ModuleNotFoundError: No module named 'harness'"


def test_retry_discards_previous_attempt(tmp_path, notes):
    [record] = run(
        tmp_path / "faulty", "probe-cpu", overrides={"fault": "die-once", "notes": str(notes)}
    ).load_records()
    run(tmp_path / "reference", "probe-cpu", overrides={"fault": "die-once", "notes": str(notes)}, inline=True)
    assert (record.status, record.attempt, record.tally["yields"]) == ("done", 2, 6)
    assert load_picks(tmp_path / "faulty") == load_picks(tmp_path / "reference")


def test_preparation_blocks_only_its_own_trials(tmp_path, notes):
    def steps():
        yield lambda: len(script.records) == 2
        (notes / "hold-preparation").unlink()

    (notes / "hold-preparation").touch()
    script, overrides = ScriptedObserver(steps()), {"probe-prepared.notes": str(notes)}
    outcome = run(tmp_path, "probe-prepared", "probe-cpu", repeats=2, workers=1, overrides=overrides, observer=script)
    assert [record.setting.method for record in script.records] == ["probe-cpu"] * 2 + ["probe-prepared"] * 2
    assert (outcome.statuses, len(list(notes.glob("*.computed")))) == ({"done": 4}, 1)


def test_a_failed_preparation_fails_its_trials(tmp_path, notes):
    outcome = run(tmp_path, "probe-prepared", repeats=2, overrides={"notes": str(notes), "fault": "nan"})
    assert outcome.statuses == {"diverged": 2}


def test_run_resumes_to_same_results_after_full_disk(tmp_path, monkeypatch):
    free_blocks = iter(range(9))  # The request, three files of source, two trials, and a third trial's picks.

    def sync_until_full(descriptor):
        if next(free_blocks, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    run(tmp_path / "reference", "probe-cpu", repeats=4, inline=True)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", sync_until_full)
        run(tmp_path / "full", "probe-cpu", repeats=4, workers=1)
    assert len(ResultStore(tmp_path / "full").read_records()) == 2
    assert run(tmp_path / "full", "probe-cpu", repeats=4, workers=1).statuses == {"done": 2}
    assert load_picks(tmp_path / "full") == load_picks(tmp_path / "reference")


def test_queries_and_sentences_reach_an_actor_and_the_corpus_is_shipped_once(tmp_path, write, monkeypatch):
    shipped, put = [], ray.put
    monkeypatch.setattr(ray, "put", lambda value: shipped.append(value) or put(value))
    options = {"datasets": [str(write("t.conll", TAGGED))], "queries": 2, "repeats": 2, "iterations": 20}
    options["overrides"] = {"case.patterns": "skip-grams", "case.power": 0}
    for directory, inline in (("ray", False), ("inline", True)):
        assert not run(
            tmp_path / directory, "case", "setexpan", **options, inline=inline, sweep={"entities_per_pattern": [50, 60]}
        ).failure_count
    picks = load_picks(tmp_path / "ray")
    assert picks == load_picks(tmp_path / "inline")
    assert {(pick["query"], pick["correct"]) for pick in picks["case", 0]} == {(1, True), (2, True)}
    assert sum(b"harness_datasets.corpus" in value and b"peeled" in value for value in shipped) == 1


def test_a_method_from_a_notebook_reaches_an_actor(tmp_path):
    cell = {"__name__": "__main__", "dataclass": dataclass, "Lexicon": Lexicon}
    exec(
        "@dataclass(frozen=True)\nclass Config:\n    limit: int = 2\n"
        "def expand(task, config, runtime):\n"
        "    lexicon = Lexicon(task)\n"
        "    yield lexicon.promote(runtime.rng.random(lexicon.members.shape), limit=config.limit)\n",
        cell,
    )
    method = Method(name="cell", summary="", expand=cell["expand"], config=cell["Config"]())
    [record] = run(tmp_path, method, overrides={"limit": 3}).load_records()
    assert record.tally["picks"] == [12, 0, 0, 0, 0]
