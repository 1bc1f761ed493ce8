"""Estimates a run's remaining time: first from the methods' own estimates, then from measured trials."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from harness.running.observer import TrialProgress
from harness.running.trials.jobs import Trial

GPU_SPEED_UP = 20
"""An assumed factor, used only until a trial of the method reports progress."""
OVERRUN_FACTOR = 1.2
"""A trial that has exceeded its estimate is assumed to need this multiple of its elapsed time."""
PRIOR_SECONDS = 60
"""The weight of the methods' estimates, in seconds of measured trials, when estimating this machine's speed."""


@dataclass(eq=False)
class _RowWork:
    """The remaining and the measured trials of one row."""

    estimate: float = 0.0
    uses_gpu: bool = False
    remaining_count: int = 0
    timed_count: int = 0
    seconds: float = 0.0


class TimeEstimator:
    def __init__(self, trials: Iterable[Trial], estimates: Mapping[str, float] | None = None) -> None:
        """`estimates` replaces the jobs' own seconds per trial, by the identity of a row."""
        self._work: defaultdict[str, _RowWork] = defaultdict(_RowWork)
        for job, trial_count in Counter(trial.job for trial in trials).items():
            work = self._work[job.setting.identity]
            work.estimate, work.uses_gpu = (
                (estimates or {}).get(job.setting.identity, job.estimated_seconds),
                job.uses_gpu,
            )
            work.remaining_count += trial_count

    def record_outcome(self, row: str, seconds: float | None) -> None:
        """Record the final outcome of a trial of `row`. `seconds` is None if it failed."""
        work = self._work[row]
        work.remaining_count -= 1
        if seconds is not None:
            work.timed_count, work.seconds = work.timed_count + 1, work.seconds + seconds

    def estimate_seconds_left(
        self, cpu_workers: int, gpu_workers: int, running: Collection[TrialProgress] = ()
    ) -> float:
        seconds, trial_counts, longest = ({False: 0.0, True: 0.0} for _ in range(3))
        on_cpu = [work for work in self._work.values() if not (gpu_workers and work.uses_gpu)]
        slowdown = (PRIOR_SECONDS + sum(work.seconds for work in on_cpu)) / (
            PRIOR_SECONDS + sum(work.timed_count * work.estimate for work in on_cpu)
        )
        for row, work in self._work.items():
            on_gpu, row_trials = (
                bool(gpu_workers and work.uses_gpu),
                [trial for trial in running if trial.row_id == row],
            )
            trial_seconds = _estimate_trial_seconds(
                work, work.estimate / GPU_SPEED_UP if on_gpu else work.estimate * slowdown, row_trials
            )
            remaining = [
                max(trial_seconds - progress.seconds, (OVERRUN_FACTOR - 1) * progress.seconds_since_update)
                for progress in row_trials
            ]
            if work.remaining_count > len(row_trials):
                remaining.append(trial_seconds)
            seconds[on_gpu] += sum(remaining) + trial_seconds * max(work.remaining_count - len(remaining), 0)
            trial_counts[on_gpu] += work.remaining_count
            longest[on_gpu] = max([longest[on_gpu], *remaining])
        workers = {False: cpu_workers, True: gpu_workers}
        return max(max(seconds[gpu] / max(min(workers[gpu], trial_counts[gpu]), 1), longest[gpu]) for gpu in seconds)


def _estimate_trial_seconds(work: _RowWork, expected: float, running: list[TrialProgress]) -> float:
    if work.timed_count:
        return work.seconds / work.timed_count
    furthest = max(running, key=lambda progress: progress.fraction_done, default=None)
    if furthest is None or not 0 < furthest.fraction_done <= 1:
        return expected
    # The first yields include the setup time, so the extrapolation gains weight as the trial progresses.
    extrapolated, weight = (
        (furthest.seconds - furthest.seconds_since_update) / furthest.fraction_done,
        min(4 * furthest.fraction_done, 1),
    )
    return weight * extrapolated + (1 - weight) * expected
