import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray

import harness
from harness import Choice, Range
from harness.protocols.protocol_files import merge_protocol_options
from harness.records.scoring import get_held_back_entities
from harness.records.store import ResultStore
from harness.registry.plugins import find_method
from harness.tuning.journal import Journal
from harness.tuning.sampler import CandidateSampler
from harness.tuning.search import plan_searches
from harness.tuning.space import resolve_space
from harness_datasets.catalog import load_dataset
from harness_datasets.dataset import Gold
from harness_datasets.support.hardware import get_gpu_error
from running.support import ScriptedObserver, start_shared_ray, wait_until

PLUGIN = Path(__file__).with_name("tunable_method.py")
DATASET = "synthetic:entities=600"
OPTIONS = {"plugins": [PLUGIN], "repeats": 2, "iterations": 5, "workers": 1}
OUTCOME_COLUMNS = ["number", "state", "score", "progress", "config.noise"]


@pytest.fixture(scope="module")
def cluster():
    with start_shared_ray(cpus=2, gpus=1):
        yield


@pytest.fixture(scope="module")
def finished_search(cluster, tmp_path_factory):
    out = tmp_path_factory.mktemp("search")
    return out, harness.tune("tunable", DATASET, samples=9, out=out, quiet=True, **OPTIONS)


def test_search_finds_less_noise_and_stops_poor_configs_early(finished_search):
    _, tuning = finished_search
    assert tuning.complete
    assert tuning.best["noise"] < 0.5
    assert set(tuning.candidates["state"]) == {"done", "stopped-early"}
    assert tuning.candidates.loc[0, ["state", "progress"]].tolist() == ["done", 1]
    assert tuning.held_back[["name", "labels", "n"]].values.tolist() == [
        ["tunable (tuned)", "held-back", 2],
        ["tunable", "held-back", 2],
    ]


def test_config_file_runs_and_its_rows_are_marked(finished_search, command, tmp_path):
    out, tuning = finished_search
    assert merge_protocol_options(tuning.config_file).overrides == {"tunable.noise": tuning.best["noise"]}
    same_dataset = harness.run(config=tuning.config_file, repeats=2, out=tmp_path, inline=True, quiet=True)
    assert same_dataset[["name", "labels", "score"]].values.tolist() == [
        ["tunable (tuned)", "held-back", tuning.held_back.loc[0, "score"]]
    ]
    other_dataset = harness.run(datasets="wordnet", config=tuning.config_file, repeats=1, out=tmp_path, inline=True)
    assert other_dataset[["name", "labels"]].values.tolist() == [["tunable (tuned)", "all"]]
    for directory in (out, tmp_path):
        assert "entities=600 tried 10 configs, whose trials took" in command("leaderboard", directory)
    assert harness.compare("tunable (tuned)", "tunable", out).loc[0, "difference"] > 10


def test_query_search_uses_map_and_config_file_keeps_queries(cluster, tmp_path):
    options = OPTIONS | {"iterations": 20, "repeats": 1, "queries": 3, "out": tmp_path}
    tuning = harness.tune("tunable", DATASET, samples=5, quiet=True, **options)
    tuned, default = tuning.held_back.to_dict("records")
    assert (tuned["name"], tuned["queries"], tuned["score"]) == ("tunable (tuned)", 12, tuned["map@50"])
    assert tuned["score"] > default["score"]
    assert merge_protocol_options(tuning.config_file).queries == "3"


def test_no_config_is_stopped_before_it_has_run_on_every_dataset(cluster, tmp_path):
    datasets = [f"{DATASET},random_seed={number}" for number in range(3)]
    tuning = harness.tune("tunable", datasets, samples=6, out=tmp_path, quiet=True, **OPTIONS)
    stopped = tuning.candidates.query("state == 'stopped-early'")
    assert set(stopped["progress"]) == {0.5}  # The first of two repeats.


@pytest.mark.slow
def test_second_search_does_not_overwrite_config_file(cluster, tmp_path):
    def search(noise):
        return harness.tune("tunable", DATASET, space={"noise": noise}, out=tmp_path, quiet=True, **OPTIONS).config_file

    first, second = search(0.1), search(0.2)
    assert (first.name, search(0.2), search(0.1)) == ("tunable-synthetic-entities-600.yaml", second, first)
    assert [merge_protocol_options(path).overrides["tunable.noise"] for path in (first, second)] == [0.1, 0.2]


def test_command_of_a_tuned_record_gives_the_same_trial_in_another_directory(finished_search, command, tmp_path):
    tuned = [record for record in ResultStore(finished_search[0]).read_records() if record.setting.tuned_on]
    arguments = shlex.split(tuned[0].command)[1:]
    arguments[arguments.index("--plugin") + 1] = PLUGIN  # A record holds no absolute path.
    command(*arguments, "--out", tmp_path, "--inline")
    assert ResultStore(tmp_path).list_finished_keys() == {record.key for record in tuned}
    assert harness.leaderboard(tmp_path)[["name", "labels"]].values.tolist() == [["tunable (tuned)", "held-back"]]


def test_rounded_tuned_values_are_recognised_without_fixed_overrides(cluster, tmp_path):
    options = OPTIONS | {"out": tmp_path, "quiet": True}
    harness.tune("tunable", DATASET, space={"noise": 0.12345}, overrides={"failure_mode": "unused"}, **options)
    board = harness.run("tunable", DATASET, overrides={"noise": 0.123}, inline=True, **options)
    assert board[["name", "labels"]].values.tolist() == [["tunable (tuned)", "held-back"]]


def test_changing_the_held_back_labels_cannot_change_a_search(finished_search, tmp_path, monkeypatch):
    _, first = finished_search
    dataset = load_dataset(DATASET)
    held_back = get_held_back_entities(dataset.graph)
    flipped = Gold({category: members ^ held_back for category, members in dataset.gold.members.items()})
    monkeypatch.setattr("harness.running.planning.planner.load_dataset", lambda _: replace(dataset, gold=flipped))
    second = harness.tune("tunable", DATASET, samples=9, out=tmp_path, quiet=True, **OPTIONS)
    pd.testing.assert_frame_equal(first.candidates[OUTCOME_COLUMNS], second.candidates[OUTCOME_COLUMNS])
    assert second.best == first.best
    assert second.held_back["name"].tolist() == ["tunable", "tunable (tuned)"]


class InterruptingObserver(ScriptedObserver):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def on_candidate_update(self, candidate):
        if candidate.number == self.number:
            raise KeyboardInterrupt


def test_resumed_search_matches_uninterrupted_search(finished_search, tmp_path):
    plan_searches(merge_protocol_options(None, methods=["tunable"], datasets=[DATASET], out=tmp_path, **OPTIONS), 9)[
        0
    ].run(InterruptingObserver(5))
    resumed = harness.tune("tunable", DATASET, samples=9, out=tmp_path, quiet=True, **OPTIONS)
    pd.testing.assert_frame_equal(resumed.candidates[OUTCOME_COLUMNS], finished_search[1].candidates[OUTCOME_COLUMNS])
    assert "stopped-early" in set(resumed.candidates["state"][5:])


def test_search_checks_gpu_and_retries_after_out_of_memory(cluster, tmp_path):
    marker = str(tmp_path / "ran out")

    def expand(task, config, runtime):
        if not Path(marker).exists():
            Path(marker).touch()
            raise MemoryError
        runtime.note(f"on {runtime.device}")
        yield []

    method, observer = replace(find_method("tunable", [PLUGIN]), expand=expand, uses_gpu=True), ScriptedObserver()
    options = merge_protocol_options(None, methods=[method], datasets=[DATASET], out=tmp_path, repeats=1)
    assert plan_searches(options, samples=1)[0].run(observer).is_complete
    notices = " ".join(observer.notices)
    assert "out-of-host-memory" in notices and (
        ("GPU cannot be used" in notices) == ("on cpu" in notices) == bool(get_gpu_error())
    )


def test_interrupted_search_is_reported_and_resumes(cluster, command, tmp_path):
    options = merge_protocol_options(None, methods=["tunable"], datasets=[DATASET], out=tmp_path, **OPTIONS)
    [search] = plan_searches(options, samples=3)
    result = search.run(InterruptingObserver(2))
    assert (result.is_interrupted, result.is_complete) == (True, False)
    wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], timeout=20)
    assert "best of 2 of 4 configs" in result.config_file.read_text()
    before = [vars(candidate) for candidate in Journal(search.journal.path).candidates]
    flags = ["--plugin", PLUGIN, "--repeats", 2, "--iterations", 5, "--samples", 3, "--out", tmp_path]
    assert "2 already tried" in command("tune", "-m", "tunable", "-d", DATASET, *flags)
    after = Journal(search.journal.path).candidates
    assert [vars(candidate) for candidate in after[:2]] == before
    assert [candidate.is_finished for candidate in after] == [True] * 4


def test_search_reports_each_failure_status_and_continues(cluster, command, tmp_path):
    (tmp_path / "space.yaml").write_text("noise:\nFailure_Mode: [raise, die, hang, invalid]\n")
    flags = ["--plugin", PLUGIN, "--repeats", 1, "--timeout", 5, "--retries", 0, "--space", tmp_path / "space.yaml"]
    text = command("tune", "-m", "tunable", "-d", DATASET, "--out", tmp_path, *flags, status=1)
    for part in ("error: RuntimeError: boom", "actor-died", "timeout", "invalid-picks", "4 failed", "No config beat"):
        assert part in text
    assert re.search(r"held-back labels\): tunable scores \d", text) and text.endswith(f" --out {tmp_path}\n")
    assert "tunable on synthetic:entities=600 tried 5 configs" in command("leaderboard", tmp_path)
    assert any("boom" in path.read_text() for path in (tmp_path / "tuning").glob("*.txt"))


def test_gpu_method_receives_gpu_and_per_config_preparation(cluster, tmp_path):
    def prepare(task, config):
        return harness.Preparation(str(config.noise), lambda: {"noise": np.array(config.noise)})

    def expand(task, config, runtime):
        assert (runtime.device, len(ray.get_gpu_ids()), runtime.prepared["noise"]) == ("cuda", 1, config.noise)
        yield []

    method = replace(find_method("tunable", [PLUGIN]), expand=expand, prepare=prepare, uses_gpu=True)
    tuning = harness.tune(method, DATASET, samples=2, repeats=1, out=tmp_path, device="cuda", quiet=True)
    assert tuning.candidates[["state", "message"]].values.tolist() == [["done", ""]] * 3
    assert tuning.best == {}


def test_several_methods_get_searches_of_one_size(cluster, tmp_path):
    options = OPTIONS | {"repeats": 1, "overrides": {"failure_mode": "unused"}, "out": tmp_path, "quiet": True}
    space = {"noise": [0.1], "basilisk.pool_size": [5], "pool_size": [6], "pool_growth": None}
    tunings = harness.tune(["tunable", "basilisk"], DATASET, samples=1, space=space, **options)
    assert [(name, len(tuning.candidates), tuning.complete) for name, tuning in tunings.items()] == [
        ("basilisk", 2, True),
        ("tunable", 2, True),
    ]
    assert tunings["basilisk"].candidates.loc[1, "config.pool_size"] == 5
    assert tunings["tunable"].best == {"noise": 0.1}
    assert merge_protocol_options(tunings["tunable"].config_file).overrides["tunable.failure_mode"] == "unused"


def test_small_space_is_sampled_without_duplicates(tmp_path):
    journal = Journal(tmp_path / "search.json")
    sampler = CandidateSampler({"a": Choice(([1, 2], None, "x")), "b": Range(1, 4)}, journal, samples=50)
    while not sampler.is_exhausted:
        candidate = sampler.next_candidate()
        candidate.state, candidate.score = "done", candidate.values.get("b", 0)
    tried = [repr(candidate.values) for candidate in journal.candidates[1:]]
    assert len(tried) == len(set(tried)) == 12


def test_user_space_is_converted_to_field_types():
    method = find_method("tunable", [PLUGIN])
    space = resolve_space(method, {"noise": {"low": 0, "high": "1e1"}, "failure_mode": "none"}, ())
    assert repr(space) == repr({"failure_mode": Choice(("none",)), "noise": Range(0.0, 10.0)})
    for changes, fixed, message in [
        ({"nois": [1]}, (), "Did you mean noise"),
        ({"noise": ["loud"]}, (), "cannot be 'loud'"),
        ({"noise": {"low": 2, "high": 1}}, (), "two numbers in order"),
        ({"noise": {"low": 0, "high": 1, "log": True}}, (), "above 0"),
        ({"noise": [1]}, ("noise",), "not both"),
        (None, ("noise",), "nothing to search"),
    ]:
        with pytest.raises(harness.InputError, match=message):
            resolve_space(method, changes, fixed)
