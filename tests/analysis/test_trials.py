"""Per-trial rows, variance components and cost."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pytest

import harness
from harness.analysis.variance import estimate_variance_components, find_largest_grid
from harness.records.record import Status
from harness.records.store import ResultStore
from records.factories import make_record, make_records, make_spec, store_records
from running.support import SMALL_DATASET


def test_variance_components_match_worked_values():
    # The mean squares are 400 for lists, 36 for random seeds and 4 for the residuals (±1).
    assert estimate_variance_components(np.array([[38, 42], [56, 64]])) == [(400 - 4) / 2, (36 - 4) / 2, 4]


def test_variance_components_recover_simulated_ones():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 4, (400, 1)) + rng.normal(0, 2, 400) + rng.normal(0, 1, (400, 400))
    assert estimate_variance_components(scores) == pytest.approx([16, 4, 1], rel=0.15)


def test_grid_omits_lists_with_missing_trials():
    scores = {(repeat, seed): 10 * repeat + seed for repeat in range(3) for seed in range(3)} | {(3, 3): 0}
    del scores[1, 1]
    assert find_largest_grid(scores).tolist() == [[0, 1, 2], [20, 21, 22]]
    assert find_largest_grid({(0, 0): 1, (0, 1): 2, (1, 1): 3}) is None


def test_crossed_trials_feed_the_variance_and_leave_the_leaderboard_unchanged(command, tmp_path):
    spec = make_spec(seed_entities="random")
    store_records(tmp_path, make_records(spec, 38, 64))
    before = harness.leaderboard(tmp_path)
    with pytest.raises(harness.InputError, match="--random-seeds"):
        harness.decompose_variance(tmp_path)
    crossed = [replace(make_record(spec, 42), random_seed=1), replace(make_record(spec, 56, 1), random_seed=0)]
    store_records(tmp_path, [replace(record, key=f"crossed-{record.repeat}") for record in crossed])
    assert harness.leaderboard(tmp_path).equals(before)
    trials = harness.load_trials(tmp_path)[["repeat", "random_seed", "score"]].round(9)
    assert trials.values.tolist() == [[0, 0, 38], [0, 1, 42], [1, 0, 56], [1, 1, 64]]
    shares = harness.decompose_variance(tmp_path).filter(like="_share").iloc[0]
    assert shares.tolist() == pytest.approx([100 * variance / 218 for variance in (198, 16, 4)])
    assert command("leaderboard", tmp_path, "--variance").splitlines()[3].split()[-3:] == ["91%", "7%", "2%"]


def test_each_trial_has_one_row_even_if_failed_or_in_two_tables(tmp_path):
    tuned = make_spec("b", tuned_on=["l"], saw_labels=True)
    failed = make_record(make_spec(), repeat=1, status=Status.TIMEOUT)
    store_records(tmp_path, [make_record(make_spec(), 50), failed, make_record(tuned, 70, held_back_correct=20)])
    assert harness.load_trials(tmp_path)[["name", "labels", "status", "score"]].fillna(-1).values.tolist() == [
        ["a", "all", "done", 50],
        ["a", "all", "timeout", -1],
        ["b (tuned)", "held-back", "done", 40],
    ]


def test_cost_counts_threads_gpus_failures_and_each_preparation_once(command, tmp_path):
    on_cpu = [*make_records(make_spec(), 1, 2), make_record(make_spec(), repeat=2, status=Status.TIMEOUT)]
    on_gpu = make_records(make_spec("b", hashes={"device": "cuda", "prepared": "p"}), 1, 2)
    store_records(tmp_path, [replace(record, seconds=1800, environment={"threads": 4}) for record in on_cpu])
    store_records(tmp_path, [replace(record, seconds=3600, preparation_seconds=900) for record in on_gpu])
    cost = harness.compute_cost(tmp_path)[["method", "trials", "cpu_hours", "gpu_hours"]]
    assert cost.values.tolist() == [["a", 3, 6, 0], ["b", 2, 2.25, 2.25]]
    assert "| **Total** | **5** | **8.2** | **2.2** |" in command(
        "leaderboard", tmp_path, "--cost", "--format", "markdown"
    )


def expand_at_random(task, config, runtime):
    runtime.log(draw=runtime.rng.random())
    lexicon = harness.Lexicon(task)
    lexicon.promote(runtime.rng.random(lexicon.members.shape))
    yield lexicon.picks


@dataclass(frozen=True)
class EmptyConfig:
    pass


def test_run_crosses_lists_with_random_seeds_and_reuses_stored_repeats(tmp_path):
    method = harness.Method(name="noise", summary="", expand=expand_at_random, config=EmptyConfig())
    options = {"out": tmp_path, "repeats": 3, "iterations": 1, "inline": True, "quiet": True}
    with pytest.raises(harness.InputError, match="needs --seed-entities random"):
        harness.run(method, SMALL_DATASET, random_seeds=2, **options)
    before = harness.run([method, "gmr"], SMALL_DATASET, seed_entities="random", **options)
    assert harness.run([method, "gmr"], SMALL_DATASET, seed_entities="random", random_seeds=2, **options).equals(before)
    store = ResultStore(tmp_path)
    assert len(store.read_records()) == 3 + 7  # gmr is deterministic, so it is not crossed.
    records = [record for record in store.read_records() if record.setting.method == "noise"]
    assert {(record.repeat, record.random_seed) for record in records} == {*product(range(3), range(2)), (2, 2)}
    assert len({(record.repeat, repr(record.seed_entities)) for record in records}) == 3
    draws = {(record.random_seed, store.read_logged_values(record.key)["value"][0].as_py()) for record in records}
    assert len(draws) == len({draw for _, draw in draws}) == 3
    assert harness.decompose_variance(tmp_path)[["seed_lists", "random_seeds"]].values.tolist() == [[3, 2]]
