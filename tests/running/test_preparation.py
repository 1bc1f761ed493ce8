"""Caching, isolation and time limits of preparations."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import harness
from harness import Method, Pick, Preparation
from harness.options import RunOptions
from harness.running.preparation import preparer as preparer_module
from harness_datasets.support import hardware
from running.support import SMALL_DATASET, load_picks, run


@dataclass(frozen=True)
class Config:
    read: int = 0
    unread: int = 0


def expand(task, config, runtime):
    yield [Pick(int(np.flatnonzero(~task.excluded_mask())[runtime.prepared["index"]]), 0, 1)]


def build_method(compute, digest="same"):
    def prepare(task, config):
        return Preparation(digest, lambda: compute(task, config))

    return Method(name="mine", summary="", expand=expand, config=Config(), prepare=prepare, deterministic=True)


@pytest.fixture
def computed(tmp_path, monkeypatch):
    """A file that gains a letter for each computation, in whatever process."""
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    (tmp_path / "computed").touch()
    return tmp_path / "computed"


def build_counting_compute(computed, read_task=lambda task: None):
    path = str(computed)

    def compute(task, config):
        read_task(task)
        with Path(path).open("a") as stream:
            stream.write("x")
        return {"index": np.array(config.read), "file": np.zeros(1)}

    return compute


@pytest.mark.parametrize("inline", [True, False], ids=["inline", "ray"])
def test_preparation_is_computed_once_per_value_of_read_fields(tmp_path, computed, inline):
    options = {"sweep": {"read": [0, 1], "unread": [0, 1]}, "seed_entities": "random", "repeats": 2, "inline": inline}
    for directory in ("first", "second") if inline else ("first",):
        outcome = run(tmp_path / directory, build_method(build_counting_compute(computed), b"bytes"), **options)
        assert (outcome.statuses, computed.read_text()) == ({"done": 8}, "xx")
    assert len({record.preparation_seconds for record in outcome.load_records()}) == 2
    picks = harness.picks(tmp_path / "first").query("repeat == 0")
    assert picks.groupby(picks["name"].str.contains(r"\bread=1"))["entity"].nunique().tolist() == [1, 1]
    assert picks["entity"].nunique() == 2


def test_preparation_that_reads_seed_entities_is_not_shared(tmp_path, computed):
    method = build_method(build_counting_compute(computed, lambda task: task.seed_mask()))
    run(tmp_path / "out", method, seed_entities="random", repeats=3, inline=True)
    assert computed.read_text() == "xxx"


def test_changed_code_changed_digest_or_corrupt_entry_is_recomputed(tmp_path, computed):
    first = build_method(build_counting_compute(computed))
    for number, method in enumerate(
        [
            first,
            build_method(build_counting_compute(computed), "other"),
            build_method(build_counting_compute(computed, id)),
        ]
    ):
        run(tmp_path / str(number), method, inline=True)
    for entry in tmp_path.glob("cache/*/*.npz"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert run(tmp_path / "again", first, inline=True).statuses == {"done": 1}
    assert computed.read_text() == "xxxx"


def test_cache_evicts_oldest_entries(tmp_path, computed, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_GB", "0")
    run(tmp_path / "out", build_method(build_counting_compute(computed)), sweep={"read": "0,1,2"}, inline=True)
    assert len(list(tmp_path.glob("cache/preparations/*"))) == 1


def test_method_cannot_mutate_task_of_another_method(tmp_path):
    def mutate_task(task, config):
        task.graph.counts.data[:] = 1
        task.graph.adjacency.data[::2] = 0
        task.seed_entities.popitem()

    mutator = replace(
        build_method(None),
        name="a-mutator",
        prepare=mutate_task,
        estimate_seconds=lambda *arguments: mutate_task(*arguments) or 0,
    )
    run(tmp_path / "mutated", replace(mutator, expand=lambda *_: iter([[]])), "basilisk", inline=True)
    run(tmp_path / "reference", "basilisk", inline=True)
    assert load_picks(tmp_path / "mutated")["basilisk", 0] == load_picks(tmp_path / "reference")["basilisk", 0]


@pytest.mark.parametrize("inline", [True, False], ids=["inline", "ray"])
def test_hung_preparation_times_out_and_blocks_only_its_own_trials(tmp_path, inline):
    hung = build_method(lambda *_: time.sleep(600))
    hung_early = replace(hung, name="early", prepare=lambda *_: time.sleep(600))
    methods = (hung, "gmr", hung_early) if inline else (hung, "gmr")
    records = run(tmp_path, *methods, timeout=0.5 if inline else 6, inline=inline).load_records()
    assert {record.setting.method: record.status for record in records if record.status != "timeout"} == {"gmr": "done"}
    assert len(records) == len(methods)


@pytest.mark.parametrize(("timeout", "expected_end_time"), [(None, 9700), (5000, 6000)])
def test_a_heartbeat_restarts_the_default_timeout_but_not_an_explicit_one(monkeypatch, timeout, expected_end_time):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(preparer_module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    child = Mock(result=None, read_output=str, receive=lambda seconds: [None] if clock.now <= 6000 else [])
    monkeypatch.setattr(preparer_module, "ChildProcess", lambda *arguments, **options: child)
    preparer, request = (
        preparer_module.Preparer(RunOptions(timeout=timeout), Mock()),
        Mock(family="family", field_hashes={}),
    )
    preparer.add(request)
    preparer.start(request)
    for clock.now in (3000, 6000, 9000, 9700):
        if results := list(preparer.collect()):
            break
    assert (clock.now, results[0][1].status) == (expected_end_time, "timeout")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (build_method(lambda *_: [1]), "must give a dictionary of arrays, not a list"),
        (build_method(lambda *_: {}, digest=object), "digest must be text or bytes"),
        (replace(build_method(None), prepare=lambda *_: {"a": 1}), "must return a Preparation or None"),
    ],
    ids=range(3),
)
def test_invalid_preparation_is_reported(tmp_path, method, message):
    assert message in run(tmp_path, method, inline=True).load_records()[0].message


def test_device_cpu_applies_to_encoder(tmp_path, computed, monkeypatch):
    monkeypatch.setattr(hardware, "get_gpu_error", lambda: None)
    for device, index in (("cpu", 0), ("auto", 1)):
        method = build_method(lambda *_: {"index": np.array(int(hardware.get_usable_device() == "cuda"))}, device)
        harness.run(method, SMALL_DATASET, device=device, out=tmp_path / device, inline=True, quiet=True)
        run(
            tmp_path / "plain",
            build_method(build_counting_compute(computed)),
            overrides={"read": index},
            iterations=20,
            inline=True,
        )
        assert set(harness.picks(tmp_path / device)["entity"]) <= set(harness.picks(tmp_path / "plain")["entity"])
    assert harness.picks(tmp_path / "cpu").loc[0, "entity"] != harness.picks(tmp_path / "auto").loc[0, "entity"]
