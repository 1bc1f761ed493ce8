"""Runs a benchmark. `harness run` and the Python API are thin callers of `run_benchmark`."""

from collections import Counter
from dataclasses import dataclass

from harness.options import ExecutionOptions, RunOptions
from harness.records.hosts import redact_hosts
from harness.records.locations import BucketError
from harness.records.record import Record, Status, get_timestamp
from harness.records.store import ResultStore
from harness.running.inline import run_inline
from harness.running.observer import AttemptResult, Observer
from harness.running.planning.plan import Plan
from harness.running.planning.planner import plan_run
from harness.running.ray.session import RayLostError, Session, run_on_ray
from harness.running.trials.attempt_writer import AttemptWriter
from harness.running.trials.failures import TrialOutcome
from harness.running.trials.jobs import Attempt, Trial


@dataclass(frozen=True)
class RunResult:
    plan: Plan
    statuses: Counter[Status]
    """The final statuses of the trials that this run executed."""

    @property
    def failure_count(self) -> int:
        """The number of requested trials and jobs that are still missing.

        A method that does not apply is not counted.
        """
        failed_count = self.statuses.total() - self.statuses[Status.DONE] - self.statuses[Status.SKIPPED]
        return failed_count + sum(skipped_job.is_failure for skipped_job in self.plan.skipped_jobs)

    def load_records(self) -> list[Record]:
        """Return the records of this run, including those stored earlier."""
        return self.plan.load_records()


class _StatusTracker(Observer):
    """Forwards every event to `observer`, and keeps the final status of each trial."""

    def __init__(self, observer: Observer) -> None:
        self.statuses: dict[str, Status] = {}
        self._observer = observer
        for name in ("on_notice", "on_preparation_start", "on_progress"):
            setattr(self, name, getattr(observer, name))

    def on_attempt_end(self, result: AttemptResult) -> None:
        if not result.will_retry:
            self.statuses[result.record.key] = result.record.status
        self._observer.on_attempt_end(result)


def run_benchmark(options: RunOptions, observer: Observer | None = None) -> RunResult:
    """Run and store the trials that are missing from the directory `options.out`."""
    return run_plan(plan_run(options), observer or Observer())


def run_plan(plan: Plan, observer: Observer) -> RunResult:
    options, store, tracker = plan.options.execution, ResultStore(plan.options.out), _StatusTracker(observer)
    if plan.missing or plan.skipped_jobs:
        store.check_writable()
    for skipped_job in plan.skipped_jobs:
        status, message, traceback, *_ = skipped_job.outcome
        record = Record(
            key=skipped_job.key,
            setting=skipped_job.setting,
            repeat=0,
            random_seed=0,
            status=status,
            message=message,
            finished_at=get_timestamp(),
        )
        store.write_failure(record, traceback)
    observer.on_plan(plan)
    for notice in plan.notices:
        observer.on_notice(notice)
    try:
        store.write_request(plan.request)
    except (OSError, BucketError) as error:
        if plan.missing:
            raise
        cause = error.strerror if isinstance(error, OSError) else error.__cause__
        observer.on_notice(f"{options.out} is not writable, so these rows cannot be marked as current: {cause}.")
    if plan.missing and options.inline:
        run_inline(plan.missing, options, tracker)
    elif plan.missing:
        try:
            run_on_ray(
                _run_scheduler, lambda: _list_unfinished_trials(plan, tracker), options, len(plan.missing), tracker
            )
        except RayLostError as error:
            message = redact_hosts(str(error), [(options.address or "").rpartition(":")[0]])
            for trial in _list_unfinished_trials(plan, tracker):
                AttemptWriter(store, tracker).write(Attempt(trial), TrialOutcome(Status.NODE_LOST, message))
    return RunResult(plan, Counter(tracker.statuses.values()))


def _list_unfinished_trials(plan: Plan, tracker: _StatusTracker) -> list[Trial]:
    return [trial for trial in plan.missing if trial.key not in tracker.statuses]


def _run_scheduler(trials: list[Trial], options: ExecutionOptions, session: Session, observer: Observer) -> None:
    from harness.running.ray.scheduler import Scheduler

    Scheduler(trials, options, session, observer).run()
