"""The events that a run reports to an observer. They are plain data, since they come from another process."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from harness.analysis.leaderboard import format_name, get_setting_tags
from harness.records.locations import Location
from harness.records.record import Record
from harness.running.trials.jobs import Attempt
from harness_datasets.support.terminal import escape_for_terminal

if TYPE_CHECKING:
    from harness.running.planning.plan import Plan

RECENT_LOG_COUNT = 20
"""How many of a trial's most recent logged values are scanned for its progress."""


class TrialProgress(NamedTuple):
    """A snapshot of a running attempt."""

    row_id: str
    """The identity of its setting."""
    method: str
    dataset: str
    repeat: int
    device: str
    yield_count: int
    fraction_done: float
    pick_count: int
    precision: float
    seconds: float
    """Wall-clock time, including imports."""
    seconds_since_update: float
    logged: dict[str, float]
    random_seed: int | None = None
    """Only for a trial whose random seed is not its repeat."""

    @classmethod
    def from_attempt(cls, attempt: Attempt) -> TrialProgress:
        job, history, current_time = attempt.trial.job, attempt.history, time.monotonic()
        # The points of a sweep differ in nothing else.
        tags = [tag for tag in get_setting_tags(job.setting) if tag != job.setting.budget]
        tags += [f"seed_count={job.setting.seed_count}"] if job.setting.seed_count else []
        return cls(
            job.setting.identity,
            format_name(job.setting.method, tags),
            job.setting.dataset,
            attempt.trial.repeat,
            job.device,
            history.yield_count,
            history.yield_count / job.yield_count,
            history.pick_count,
            history.precision,
            current_time - attempt.start_time,
            current_time - attempt.last_update_time,
            {name: value for name, _, value in attempt.log.logged[-RECENT_LOG_COUNT:]},
            job.random_seed,
        )


class AttemptResult(NamedTuple):
    """An attempt that has ended and been stored."""

    record: Record
    progress: TrialProgress
    traceback: Location | None
    will_retry: bool


class Observer:
    """The base class of event handlers, which ignores every event. A display overrides what it shows."""

    def on_plan(self, plan: Plan) -> None:
        pass

    def on_notice(self, text: str) -> None:
        pass

    def on_preparation_start(self, method: str, dataset: str) -> None:
        pass

    def on_progress(self, cpu_workers: int, gpu_workers: int, running: list[TrialProgress]) -> None:
        """Called a few times a second. `cpu_workers` and `gpu_workers` are how many trials can run at once."""

    def on_attempt_end(self, result: AttemptResult) -> None:
        pass

    def on_candidate_update(self, candidate: Any) -> None:
        """Called when a search starts, scores or finishes `candidate`."""


class StderrObserver(Observer):
    """Prints notices. It serves while a run is planned, before any display exists."""

    def on_notice(self, text: str) -> None:
        print(escape_for_terminal(text), file=sys.stderr, flush=True)
