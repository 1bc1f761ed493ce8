"""Progress of a run as plain lines, for a pipe, a log or a debugger."""

import platform
import time
from collections import defaultdict
from operator import attrgetter

from harness.progress.time_estimate import TimeEstimator
from harness.records.record import Status
from harness.reporting.text_table import format_duration
from harness.running.observer import AttemptResult, Observer, TrialProgress
from harness.running.planning.plan import Plan
from harness_datasets.support.terminal import escape_for_terminal

LONG_RUN_SECONDS = 3600
HEARTBEAT_SECONDS = 60
MAX_MESSAGE_LENGTH = 400


class PlainProgress(Observer):
    def __init__(self) -> None:
        self.total_count = self.ended_count = self.failed_count = 0
        self.running: list[TrialProgress] = []
        self.estimator = TimeEstimator(())
        self.workers = (0, 0)
        self._unchecked_plan: Plan | None = None
        self._is_inline = False
        self._logged_messages: set[str] = set()
        self._last_output_time = time.monotonic()

    def log(self, text: str, style: str = "") -> None:
        print(escape_for_terminal(text), flush=True)
        self._last_output_time = time.monotonic()

    def close(self) -> None:
        pass

    def on_plan(self, plan: Plan) -> None:
        self.total_count, self.estimator = len(plan.missing), TimeEstimator(plan.missing)
        self._unchecked_plan, self._is_inline = plan, plan.options.inline
        self.log(describe_plan(plan))
        for line in describe_skipped_jobs(plan):
            self.log(line, "yellow")

    def on_notice(self, text: str) -> None:
        self.log(text, "yellow")

    def on_preparation_start(self, method: str, dataset: str) -> None:
        self._log_once(f"Preparing {method} on {dataset}.", "dim")

    def on_progress(self, cpu_workers: int, gpu_workers: int, running: list[TrialProgress]) -> None:
        self.workers, self.running = (cpu_workers, gpu_workers), running
        if self._unchecked_plan and any(self.workers):
            if warning := format_long_run_warning(self._unchecked_plan, *self.workers):
                self.on_notice(warning)
            self._unchecked_plan = None
        self.tick()

    def tick(self) -> None:
        if time.monotonic() - self._last_output_time > HEARTBEAT_SECONDS:
            state = f"{len(self.running)} running, about {self.format_time_left()} left"
            self.log(f"{self._format_counter()} {state if self.running else 'waiting for a worker or a preparation'}")

    def format_time_left(self) -> str:
        return format_duration(max(self.estimator.estimate_seconds_left(*self.workers, self.running), 1))

    def on_attempt_end(self, result: AttemptResult) -> None:
        record, progress, traceback, will_retry = result
        get_trial_id = attrgetter("row_id", "repeat", "random_seed")
        self.running = [other for other in self.running if get_trial_id(other) != get_trial_id(progress)]
        is_done = record.status == Status.DONE
        if not will_retry:
            self.ended_count += 1
            self.failed_count += record.status not in (Status.DONE, Status.SKIPPED)
            self.estimator.record_outcome(progress.row_id, progress.seconds if is_done else None)
        for note in record.notes:
            self._log_once(f"{progress.method} on {progress.dataset}: {note}", "yellow")
        if is_done:
            self.on_trial_success(result)
            return
        message = " ".join(record.message.split())[:MAX_MESSAGE_LENGTH].rstrip(".")
        retry = f" Starting attempt {record.attempt + 1}." if will_retry else ""
        location = f" Traceback: {traceback}" if traceback else ""
        host = record.environment.get("host", platform.node())  # The stored record does not have it.
        if host != platform.node():
            location += f" Node: {host}"
        style = "yellow" if will_retry or record.status == Status.SKIPPED else "red"
        self.log(
            f"{self._format_counter()} {_format_trial_label(progress)}: {record.status}: {message}.{retry}{location}",
            style,
        )
        if traceback and self._is_inline:
            for line in traceback.read_bytes().decode().splitlines():
                self.log(line)

    def on_trial_success(self, result: AttemptResult) -> None:
        progress = result.progress
        metrics = f"precision {progress.precision:.1f}% of {progress.pick_count} picks"
        logged = f", {format_logged_values(progress)}" if progress.logged else ""
        outcome = f"done in {format_duration(result.record.seconds)}, {metrics}{logged}"
        self.log(f"{self._format_counter()} {_format_trial_label(progress)}: {outcome}")

    def _log_once(self, text: str, style: str) -> None:
        if text not in self._logged_messages:
            self._logged_messages.add(text)
            self.log(text, style)

    def _format_counter(self) -> str:
        return f"[{self.ended_count}/{self.total_count}]"


def _format_trial_label(progress: TrialProgress) -> str:
    label = f"{progress.method} on {progress.dataset}, repeat {progress.repeat}"
    return label if progress.random_seed is None else f"{label}, random seed {progress.random_seed}"


def format_logged_values(progress: TrialProgress) -> str:
    return " ".join(f"{name}={value:.3g}" for name, value in progress.logged.items())


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def describe_plan(plan: Plan) -> str:
    options = plan.options
    return (
        f"{format_count(len(plan.missing), 'trial')} to run at the {' or '.join(plan.budgets)} budget, "
        f"{len(plan.stored):,} already stored in {options.out}."
    )


def describe_skipped_jobs(plan: Plan) -> list[str]:
    """Return the plan's notes, and one line for each cause of skipped trials."""
    methods = defaultdict(list)
    for setting, outcome, _ in plan.skipped_jobs:
        methods[setting.dataset, outcome.status, " ".join(outcome.message.split())].append(setting.method)
    return plan.notes + [
        f"{', '.join(names) if len(names) < 4 else format_count(len(names), 'method')} "
        f"on {dataset}: {status}: {message}"
        for (dataset, status, message), names in methods.items()
    ]


def format_long_run_warning(plan: Plan, cpu_workers: int, gpu_workers: int) -> str:
    """Return a warning if the estimated time exceeds LONG_RUN_SECONDS, or else ""."""
    seconds = TimeEstimator(plan.missing).estimate_seconds_left(cpu_workers, gpu_workers)
    if seconds <= LONG_RUN_SECONDS:
        return ""
    standard_estimator = TimeEstimator(plan.missing, plan.standard_estimates)
    standard_seconds = standard_estimator.estimate_seconds_left(cpu_workers, gpu_workers)
    hint = "Fewer --repeats shorten it."
    if plan.options.budget == "paper" and standard_seconds < 0.9 * seconds:
        hint = f"With --budget standard, which is about as precise, it takes about {format_duration(standard_seconds)}."
    return f"This will take about {format_duration(seconds)}. {hint} Ctrl-C is safe: the same command resumes."
