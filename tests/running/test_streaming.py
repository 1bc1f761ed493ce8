"""A trial as a stream: its yields, its clock, what it logs and prints, and the forecast of a run's time."""

import re
import sys
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness import Pick
from harness.progress.plain_progress import PlainProgress
from harness.progress.time_estimate import TimeEstimator
from harness.registry.serialization import ConfiguredMethod, MethodBundle
from harness.running.observer import TrialProgress
from harness.running.planning.planner import plan_run
from harness.running.trials.jobs import Attempt, Trial
from harness.running.trials.streaming import TrialArguments, stream_trial
from harness_methods.registry import get_built_in_methods
from running.support import SMALL_DATASET, build_options


@pytest.fixture
def trial(tmp_path):
    return plan_run(build_options(tmp_path, "basilisk")).missing[0]


def build_method(expand, **changes):
    return replace(get_built_in_methods()["basilisk"], name="mine", expand=expand, **changes)


def collect_updates(trial, expand, arguments=TrialArguments(0)):  # noqa: B008
    method = build_method(expand)
    return list(stream_trial(ConfiguredMethod(MethodBundle(method), method.config), trial.job.task, None, arguments))


def test_a_method_that_only_appends_sends_each_pick_once(trial):
    updates = collect_updates(trial, get_built_in_methods()["basilisk"].expand)
    assert [(delta.is_addition, len(delta.picks)) for update in updates for delta in update.deltas][:2] == [
        (True, 40)
    ] * 2


def test_driver_reconstructs_any_sequence_of_yields(trial):
    free, names = (~trial.job.task.excluded_mask()).nonzero()[0], trial.job.task.graph.entities

    @given(st.lists(st.lists(st.sampled_from(list(free[:3])), unique=True)))
    def check(sequences):
        def expand(*_):
            reused = []
            for reused[:] in ([Pick(entity, 0, 1) for entity in entities] for entities in sequences):
                yield reused

        attempt = Attempt(trial)
        assert [attempt.apply_update(update) for update in collect_updates(trial, expand)][-1].status == "done"
        rows = attempt.history.build_picks_table().to_pylist()
        for number, entities in enumerate(sequences, 1):
            present = {row["entity"] for row in rows if row["first_yield"] <= number <= row["last_yield"]}
            assert present == {names[entity] for entity in entities}

    check()


def test_nan_score_has_status_diverged(tmp_path):
    def expand(task, config, runtime):
        yield [Pick(int((~task.excluded_mask()).argmax()), 0, 1, float("nan"))]

    leaderboard = harness.run(build_method(expand), SMALL_DATASET, out=tmp_path, inline=True, quiet=True)
    assert leaderboard.loc[0, "n"] == 0 and "diverged" in leaderboard.loc[0, "missing"]


def test_import_time_is_excluded_from_trial_time(trial, tmp_path, monkeypatch):
    (tmp_path / "slow_import.py").write_text("import sys; sys.clock.append(100)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "clock", [], raising=False)

    def expand(*_):
        __import__("slow_import")
        sys.clock.append(2)
        yield []

    monkeypatch.setattr(time, "perf_counter", lambda: sum(sys.clock))
    assert (collect_updates(trial, expand)[0].deltas[0].seconds, sys.clock) == (2, [100, 2])


class FakeGpuTensor:
    """A stand-in for a GPU tensor, which records each read, since a read would block the host."""

    def __init__(self, value, reads):
        self.value, self.reads = value, reads

    def detach(self):
        return self

    def clone(self):
        return FakeGpuTensor(self.value, self.reads)

    def __float__(self):
        self.reads.append(self.value)
        return float(self.value)


def test_logged_values_are_read_at_the_yield_and_kept_with_what_was_printed(tmp_path):
    def expand(task, config, runtime):
        loss = FakeGpuTensor(0, [])
        for loss.value in (3, 2):
            runtime.log(loss=loss, rate=0.5)
        assert not loss.reads
        print("half way")
        yield []
        runtime.log(loss=1)
        runtime.note("a slow path")

    board = harness.run(build_method(expand), SMALL_DATASET, out=tmp_path, inline=True, quiet=True)
    assert board.loc[0, ["n", "notes"]].tolist() == [1, "a slow path"]
    losses = harness.logs(tmp_path).query("metric == 'loss'")
    assert losses[["step", "before_yield", "value"]].values.tolist() == [[1, 1, 3], [2, 1, 2], [3, 2, 1]]
    assert [path.read_text() for path in tmp_path.glob("logs/*.txt")] == ["half way\n"]
    harness.report(tmp_path)
    assert list(tmp_path.glob("report/figures/*-logged.pdf"))


def test_invalid_logged_value_error_names_value(trial):
    def expand(task, config, runtime):
        runtime.log(loss="low")
        yield []

    assert "but loss is 'low'" in collect_updates(trial, expand)[-1].outcome.message


def test_time_estimate_uses_running_and_finished_trials(trial):
    job = replace(trial.job, estimated_seconds=100.0)
    forecast, row = TimeEstimator(Trial(job, repeat) for repeat in range(5)), job.setting.identity
    assert (forecast.estimate_seconds_left(2, 0), forecast.estimate_seconds_left(50, 0)) == (250, 100)
    # Half done in 150 s: 150 s of this one are left, and 300 s of each of the other four.
    half = TrialProgress.from_attempt(Attempt(Trial(job, 0)))._replace(
        fraction_done=0.5, seconds=150, seconds_since_update=0
    )
    assert forecast.estimate_seconds_left(1, 0, [half]) == 1350
    forecast.record_outcome(row, 10.0)
    assert forecast.estimate_seconds_left(2, 0) == 20


def test_a_run_of_hours_names_the_standard_budget_with_its_time(tmp_path, capsys):
    cost = {"estimate_seconds": lambda task, config: 180 * config.pool_size, "deterministic": False}
    plan, lines = (
        plan_run(build_options(tmp_path, build_method(iter, standard={"pool_size": 2}, **cost), repeats=6)),
        PlainProgress(),
    )
    lines.on_plan(plan)
    lines.on_progress(2, 0, [])
    assert re.search(r"about 3.0h. With --budget standard.* about 18min", capsys.readouterr().out)
