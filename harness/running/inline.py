"""Runs trials one after another in this process, where a debugger can reach them."""

import threading
from contextlib import closing
from itertools import groupby

from harness.options import ExecutionOptions
from harness.protocols.tasks import copy_task
from harness.records.store import ResultStore
from harness.registry.import_scope import IMPORT_LOCK
from harness.running import preparation
from harness.running.observer import Observer, TrialProgress
from harness.running.preparation import PreparationResult
from harness.running.processes.process_setup import REPEATABLE_CUDA, enforce_timeout, set_environment_variables
from harness.running.trials.attempt_writer import AttemptWriter
from harness.running.trials.failures import TrialOutcome, TrialTimeout
from harness.running.trials.jobs import Attempt, Job, Trial
from harness.running.trials.streaming import stream_trial
from harness_datasets.support.errors import InputError
from harness_datasets.support.hardware import get_usable_device, limit_hardware


def run_inline(trials: list[Trial], options: ExecutionOptions, observer: Observer) -> None:
    if options.timeout and threading.current_thread() is not threading.main_thread():
        raise InputError(f"With --inline, --timeout {options.timeout:g} works only in the main thread.")
    writer = AttemptWriter(ResultStore(options.out), observer)
    with IMPORT_LOCK, set_environment_variables(REPEATABLE_CUDA):
        uses_gpu = any(job.uses_gpu for job, _ in trials)
        if uses_gpu:
            with limit_hardware("cuda"):
                get_usable_device()  # It raises if the GPU does not work.
        worker_counts = 1, int(uses_gpu)
        observer.on_progress(*worker_counts, [])
        for job, job_trials in groupby(
            sorted(trials, key=lambda trial: trial.job.estimated_seconds), lambda trial: trial.job
        ):
            prepared = _prepare_job(job, options, observer)
            for trial in job_trials:
                if isinstance(prepared, TrialOutcome):
                    writer.write(Attempt(trial), prepared)
                else:
                    attempt = Attempt(trial, prepared=prepared)
                    writer.write(attempt, _run_attempt(attempt, options, observer, worker_counts))


def _prepare_job(job: Job, options: ExecutionOptions, observer: Observer) -> PreparationResult | TrialOutcome | None:
    if job.preparation_request is None:
        return None
    if prepared := preparation.load_cached_result(job.preparation_request):
        return prepared
    observer.on_preparation_start(job.setting.method, job.setting.dataset)
    try:
        with enforce_timeout(options.timeout, "its preparation"):
            return preparation.compute_result(job.preparation_request, options)
    except (Exception, SystemExit, TrialTimeout) as error:
        return TrialOutcome.from_error(error)


def _run_attempt(
    attempt: Attempt, options: ExecutionOptions, observer: Observer, worker_counts: tuple[int, int]
) -> TrialOutcome:
    job, prepared = attempt.trial.job, attempt.prepared.pickled if attempt.prepared else None
    arguments = attempt.start(options.threads)
    updates = stream_trial(job.configured, copy_task(job.task), prepared, arguments)
    try:
        with closing(updates), enforce_timeout(options.timeout):
            while (outcome := attempt.apply_update(next(updates))) is None:
                observer.on_progress(*worker_counts, [TrialProgress.from_attempt(attempt)])
    except TrialTimeout as error:
        return TrialOutcome.from_error(error)
    return outcome
