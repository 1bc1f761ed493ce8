"""A trial as a stream of updates that are cheap to send. Gold labels are no part of it."""

import gc
import math
import pickle
import reprlib
import sys
import time
from bdb import BdbQuit
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from operator import index
from typing import Any, NamedTuple

from harness.records.record import Status
from harness.registry.serialization import ConfiguredMethod
from harness.running.inputs.tracking import track_inputs
from harness.running.trials.failures import TrialOutcome
from harness.running.trials.output_files import make_output_directory, read_output_files
from harness.running.trials.trial import Step, describe_environment, run_trial
from harness.running.trials.trial_log import (
    Recorder,
    TrialLog,
    record_output,
)
from harness_datasets.task import Task
from harness_methods.lexicon import InvalidExpansionError

BATCH_SECONDS = 0.1
"""After the first, yields that come faster than this are sent in one update."""


class TrialArguments(NamedTuple):
    """The arguments that differ between the trials of a job, or between their attempts."""

    random_seed: int
    device: str = "cpu"
    threads: int = 1
    may_capture: bool = True


class YieldDelta(NamedTuple):
    """The change that one yield makes to the expansion."""

    picks: list[tuple[int, int, int, float]]
    is_addition: bool
    """Whether the picks extend those of the previous yield, rather than replace them."""
    seconds: float


class TrialUpdate(NamedTuple):
    deltas: list[YieldDelta]
    log: TrialLog
    outcome: TrialOutcome | None = None
    """Set on a stream's last update."""


def stream_trial(
    configured: ConfiguredMethod, task: Task, prepared: bytes | None, arguments: TrialArguments
) -> Generator[TrialUpdate, None, None]:
    """Run a trial and yield its updates. `task` must be a private copy.

    The method's exceptions are not raised: they become the outcome of the last update.
    """
    recorder, deltas, previous = Recorder(), list[YieldDelta](), list[Any]()
    last_send_time, outcome = -math.inf, TrialOutcome(Status.DONE)
    try:
        with record_output(recorder):
            method, config = configured.bundle.method, configured.config
        with make_output_directory() as directory, track_inputs(configured) as tracker, configured.bundle.activate():
            arrays = pickle.loads(prepared) if prepared else None
            runtime = {"device": arguments.device, "may_capture": arguments.may_capture, "prepared": arrays or {}}
            steps = run_trial(
                method,
                task,
                config,
                arguments.random_seed,
                arguments.threads,
                **runtime,
                log=recorder.log,
                note=recorder.note,
                output_directory=directory,
            )
            with closing(steps):
                while True:
                    with record_output(recorder), tracker.including_this_thread():
                        step = next(steps, None)
                    if step is None:
                        break
                    delta, previous = _compute_delta(step, previous)
                    deltas.append(delta)
                    recorder.yield_count += 1
                    if time.monotonic() - last_send_time > BATCH_SECONDS:
                        yield TrialUpdate(deltas, recorder.flush())
                        deltas, last_send_time = [], time.monotonic()
            log = replace(recorder.flush(), input_states=tracker.collect_states())
            log.output_files = read_output_files(directory)
    except BdbQuit:
        raise KeyboardInterrupt from None
    except (Exception, SystemExit) as error:
        outcome = TrialOutcome.from_error(error)
        on_gpu = arguments.device != "cpu"
        is_capture_failure = (
            on_gpu and arguments.may_capture and bool(recorder.notes) and outcome.status == Status.ERROR
        )
        outcome = outcome._replace(is_cuda_graph_failure=is_capture_failure)
        log = recorder.flush_after_error()
    _release_gpu_memory()
    environment = describe_environment(arguments.device, arguments.threads)
    yield TrialUpdate(deltas, log, outcome._replace(environment=environment))


def _compute_delta(step: Step, previous: list[Any]) -> tuple[YieldDelta, list[Any]]:
    try:
        current = [pick if isinstance(pick, tuple) else tuple(pick) for pick in step.expansion]
        is_addition = current[: len(previous)] == previous
        new_picks = current[len(previous) :] if is_addition else current
        # Built-in numbers, so that the driver never has to import what a method's own types need.
        picks = [
            (index(entity), index(category), index(iteration), float(score))
            for entity, category, iteration, score in new_picks
        ]
    except (TypeError, ValueError):
        shown = reprlib.repr(step.expansion)
        raise InvalidExpansionError(f"a method must yield a list of Pick, with integer indices, not {shown}") from None
    return YieldDelta(picks, is_addition, step.seconds), current


def _release_gpu_memory() -> None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        gc.collect()
        with suppress(RuntimeError):  # A worker with a broken context is replaced.
            torch.cuda.empty_cache()
