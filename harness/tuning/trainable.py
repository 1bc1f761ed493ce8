"""The Tune trainable: runs one config's trials in sequence, and reports after every iteration."""

import faulthandler
import pickle
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import ray
from ray import tune

from harness.analysis.metrics import LabelSplit, PickCounts
from harness.records.record import Status
from harness.records.scoring import PickHistory
from harness.running.ray.worker import Worker, fetch_arguments
from harness.running.trials.failures import TimeLimit, TrialOutcome
from harness.tuning.journal import RUNG, SCORE
from harness_datasets.queries import QueryBatch
from harness_methods.lexicon import InvalidExpansionError

HEARTBEAT_SECONDS = 1.0
"""The interval of heartbeat reports between steps."""


class TrialInput(NamedTuple):
    """The inputs of one trial of a candidate."""

    arguments: dict[str, Any]
    """The arguments of `Worker.run`."""
    labels: ray.ObjectRef
    """The development labels."""
    limit: TimeLimit


class TrialArgumentStore:
    """An actor that holds trial inputs. Passing them in the config would keep them alive, since Tune retains it."""

    def __init__(self) -> None:
        self._trial_inputs: dict[str, list[TrialInput]] = {}

    def put(self, name: str, trial_inputs: list[TrialInput]) -> None:
        self._trial_inputs[name] = trial_inputs

    def take(self, name: str) -> list[TrialInput]:
        return self._trial_inputs.pop(name, [])


def run_candidate(config: dict[str, Any]) -> None:
    trial_inputs: list[TrialInput] = ray.get(ray.get_actor(config["argument_store"]).take.remote(config["name"]))
    node, rung = ray.get_runtime_context().get_node_id(), config["first_rung"]
    try:
        for step, report in _generate_reports(trial_inputs):
            while step >= rung:  # The scheduler judges only the reports that reach a rung.
                report[RUNG], rung = rung, 2 * rung
            # `tune.report` blocks on the driver, which does not count against the timeout.
            _set_exit_timer(None)
            tune.report(report | {"node": node})
            _set_exit_timer(report["time_left"])
    finally:
        _set_exit_timer(None)


def _generate_reports(trial_inputs: list[TrialInput]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each step and its report. A trial spans one step per iteration, however often the method yields."""
    scores: list[float] = []
    notes: list[str] = []
    iterations, seconds = trial_inputs[0].arguments["bare"].iterations, 0.0

    def make_report(
        step: int, score: float, elapsed: float, outcome: TrialOutcome | None = None
    ) -> tuple[int, dict[str, Any]]:
        time_left = max(
            trial_inputs[min(len(scores), len(trial_inputs) - 1)].limit.get_remaining_seconds(elapsed), 0.001
        )
        progress = step / (len(trial_inputs) * iterations)
        details = {"progress": progress, "seconds": seconds + elapsed, "time_left": time_left, "notes": notes.copy()}
        notes.clear()
        return step, {SCORE: score, **details, "ending": outcome and pickle.dumps(outcome)}

    # The clock starts here, so that waiting for a worker is never taken for a timeout.
    yield make_report(0, 0.0, 0.0)
    for references, labels, _ in trial_inputs:
        arguments = fetch_arguments(references)
        history = PickHistory(replace(arguments["bare"], graph=pickle.loads(arguments["graph"])), ray.get(labels))
        outcome, elapsed, last_report_time = None, 0.0, 0.0
        try:
            for update in _get_worker().run(**arguments):
                notes += update.log.notes
                for picks, is_addition, elapsed in update.deltas:
                    history.add(picks, is_addition)
                    # A batch yields once for each query, and its steps are equal shares of them.
                    expected_yields = (
                        len(history.task.categories) if isinstance(history.task, QueryBatch) else iterations
                    )
                    previous_steps, completed_steps = (
                        yields * iterations // expected_yields
                        for yields in (history.yield_count - 1, history.yield_count)
                    )
                    if completed_steps > previous_steps or elapsed - last_report_time > HEARTBEAT_SECONDS:
                        step, last_report_time = (
                            len(scores) * iterations + min(completed_steps, iterations - 1),
                            elapsed,
                        )
                        yield make_report(step, fmean([*scores, _compute_score(history)]), elapsed)
                outcome = update.outcome
        except (InvalidExpansionError, FloatingPointError) as error:
            outcome = TrialOutcome.from_error(error)
        if outcome and outcome.status != Status.DONE:
            yield make_report(0, 0.0, elapsed, outcome)
            return
        scores.append(_compute_score(history))
        seconds += elapsed
        yield make_report(
            len(scores) * iterations, fmean(scores), 0.0, outcome if len(scores) == len(trial_inputs) else None
        )


@cache
def _get_worker() -> Worker:
    return Worker()


def _compute_score(history: PickHistory) -> float:
    counts = PickCounts.from_tallies(
        [history.compute_tally()], history.task.picks_per_iteration, LabelSplit.DEVELOPMENT
    )
    return float(counts.score[0])


def _set_exit_timer(seconds: float | None) -> None:
    """Exit the process after `seconds`, even if it hangs in native code. None cancels the timer."""
    faulthandler.cancel_dump_traceback_later()
    if seconds and sys.__stderr__:
        faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__)
