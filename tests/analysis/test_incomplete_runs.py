"""Tables of a run that was stopped before its trials ended."""

import pytest

import harness
from harness.options import RunOptions
from harness.running.driver import run_benchmark
from harness.running.observer import Observer
from running.support import SMALL_DATASET

OPTIONS = {"datasets": [SMALL_DATASET], "seed_entities": "random", "iterations": 2, "inline": True}
NOT_RUN = "not run: the command was stopped, or is still running"


class InterruptingObserver(Observer):
    def __init__(self, trial_count):
        self.remaining_count = trial_count

    def on_attempt_end(self, result):
        self.remaining_count -= 1
        if not self.remaining_count:
            raise KeyboardInterrupt


def interrupt_run(trial_count, **options):
    with pytest.raises(KeyboardInterrupt):
        run_benchmark(RunOptions(**OPTIONS, **options), InterruptingObserver(trial_count))


def test_every_table_marks_the_trials_that_never_ran(command, tmp_path):
    interrupt_run(4, methods=["basilisk", "setexpan"], repeats=30, out=tmp_path)
    assert harness.leaderboard(tmp_path)[["name", "n", "missing"]].values.tolist() == [
        ["basilisk", 4, f"26 × {NOT_RUN}"],
        ["setexpan", 0, NOT_RUN],
    ]
    assert " 4! " in command("leaderboard", tmp_path)
    assert "basilisk has 4 of 30; setexpan has none" in command("leaderboard", tmp_path, "--per-category")
    summary = command("leaderboard", tmp_path, "--summary", "--format", "latex")
    assert r"!\rlap{$^{*}$}" in summary
    assert f"Basilisk on {SMALL_DATASET} has 4 of 30; SetExpan on {SMALL_DATASET} has none" in summary


def test_the_latest_request_sets_the_expected_trial_count(tmp_path):
    interrupt_run(4, methods=["basilisk"], repeats=30, out=tmp_path)
    harness.run("basilisk", repeats=5, out=tmp_path, quiet=True, **OPTIONS)
    assert harness.leaderboard(tmp_path)[["n", "missing"]].values.tolist() == [[5, ""]]


def test_a_sweep_shows_the_values_that_never_ran(command, tmp_path):
    interrupt_run(1, methods=["basilisk"], repeats=2, sweep={"pool_size": "5,6"}, out=tmp_path)
    sweep_table = command("leaderboard", tmp_path).partition("score by pool_size")[2]
    assert "has 1 of 2" in sweep_table and "has none" in sweep_table
    assert harness.report(tmp_path).exists()
