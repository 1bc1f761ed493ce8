"""Stores each attempt when it ends, and decides whether its trial is retried."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from itertools import count
from typing import TYPE_CHECKING

from harness.records.record import Status
from harness.records.sources import write_source
from harness.records.store import ResultStore
from harness.running.inputs.freshness import merge_states
from harness.running.observer import AttemptResult, Observer, TrialProgress
from harness.running.trials.failures import TrialOutcome
from harness.running.trials.jobs import Attempt

if TYPE_CHECKING:
    import pyarrow as pa


class AttemptWriter:
    def __init__(self, store: ResultStore, observer: Observer, retries: int = 0) -> None:
        self._store, self._observer, self._retries = store, observer, retries
        self._write_source = cache(lambda bundle: write_source(store.directory, bundle.source))

    def write(self, attempt: Attempt, outcome: TrialOutcome, may_retry: bool = True) -> bool:
        """Store `attempt` with its `outcome`, notify the observer, and return whether to retry the trial."""
        if outcome.status == Status.DONE and (
            name := merge_states(attempt.trial.job.known_inputs, attempt.input_states)
        ):
            reason = (
                f"its input, {name}, differs from what the method's other trials read. "
                "It must be the same on every node, and stay so during a run"
            )
            outcome = outcome._replace(status=Status.ERROR, message=reason, traceback=f"{reason}\n")
        record, logs = attempt.build_record(outcome), (_build_log_table(attempt), "".join(attempt.log.printed))
        traceback = None
        if outcome.status == Status.DONE:
            record = replace(record, source=self._write_source(attempt.trial.job.configured.bundle))
            self._store.write(
                record, attempt.history.build_picks_table(), *logs, attempt.log.output_files, attempt.trial.job.force
            )
        else:
            traceback = self._store.write_failure(record, outcome.traceback, *logs)
        attempt.log.output_files.clear()  # They may be large, and the attempt may stay referenced.
        will_retry = may_retry and outcome.should_retry(attempt.number, self._retries)
        self._observer.on_attempt_end(AttemptResult(record, TrialProgress.from_attempt(attempt), traceback, will_retry))
        return will_retry


def _build_log_table(attempt: Attempt) -> pa.Table | None:
    if not attempt.log.logged:
        return None
    import pyarrow as pa

    names, yields, values = zip(*attempt.log.logged, strict=True)
    counters = {name: count(1) for name in names}
    steps = [next(counters[name]) for name in names]
    return pa.table(
        {
            "metric": pa.array(names, pa.string()),
            "step": pa.array(steps, pa.int32()),
            "before_yield": pa.array(yields, pa.int32()),
            "value": pa.array(values, pa.float64()),
        }
    )
