"""Runs preparations concurrently in child processes, and shares each result among the requests that it satisfies."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakSet

from harness.options import ExecutionOptions
from harness.records.record import Status
from harness.running.preparation.batches import CallBatch, Reply
from harness.running.preparation.cache import load_cached_result
from harness.running.preparation.compute import compute_result
from harness.running.preparation.request import PreparationRequest, PreparationResult
from harness.running.processes.child_process import Channel, ChildLostError, ChildProcess
from harness.running.trials.failures import TimeLimit, TrialOutcome
from harness_datasets.support.heartbeat import listen_for_heartbeats

if TYPE_CHECKING:
    from harness.running.ray.calls import CallRunner, SubmittedBatch

MAX_LOADED_BYTES = 2 * 2**30
"""No further preparation is loaded or started while pending trials hold this many bytes."""
MAX_DELEGATING = 8
"""This many preparations may wait for workers without using a slot of the driver."""


def _compute_in_child(
    channel: Channel, request: PreparationRequest, options: ExecutionOptions, cores: int, uses_workers: bool
) -> PreparationResult | TrialOutcome:
    def submit(batch: CallBatch) -> Iterator[Reply]:
        channel(batch)
        while True:
            token, reply = channel.messages.get()
            if token == batch.token:
                yield reply

    os.nice(15)  # The niceness of Ray's workers, which this process would otherwise starve.
    try:
        with listen_for_heartbeats(lambda: channel(None)):
            return compute_result(request, options, cores, submit if uses_workers else None)
    except (Exception, SystemExit) as error:
        return TrialOutcome.from_error(error)


@dataclass
class _RunningPreparation:
    request: PreparationRequest
    child: ChildProcess
    slot_count: int
    last_poll_time: float
    elapsed_seconds: float = 0.0
    """Without the time that it waited for a worker."""
    idle_seconds: float = 0.0
    submitted: SubmittedBatch | None = None
    """The latest batch that it has handed to workers."""


class Preparer:
    """Runs preparations concurrently, one of each family at a time. A slot is as many cores as a trial has."""

    def __init__(self, options: ExecutionOptions, calls: CallRunner) -> None:
        self._calls = calls
        self._options, self._limit = options, TimeLimit.from_timeout(options.timeout, 0)
        self._waiting: dict[str, list[PreparationRequest]] = {}
        self._cache_misses: set[PreparationRequest] = set()
        self._running: dict[str, _RunningPreparation] = {}
        self._loaded: WeakSet[PreparationResult] = WeakSet()
        self._attempts: dict[PreparationRequest, int] = {}

    def add(self, request: PreparationRequest) -> None:
        self._waiting.setdefault(request.family, []).append(request)

    @property
    def used_slot_count(self) -> int:
        local_counts = [running.slot_count for running in self._running.values() if not running.submitted]
        return sum(local_counts) + max(len(self._running) - len(local_counts) - MAX_DELEGATING, 0)

    def list_pending(self) -> list[PreparationRequest]:
        """Return the next request of each family that the cache cannot satisfy."""
        if self._is_full:
            return []
        first_requests = (requests[0] for family, requests in self._waiting.items() if family not in self._running)
        return [request for request in first_requests if request in self._cache_misses]

    def start(self, request: PreparationRequest, slot_count: int = 1) -> None:
        variables = {"CUDA_VISIBLE_DEVICES": ""} if self._options.device == "cpu" else {}
        arguments = request, self._options, slot_count * self._options.threads, self._calls.is_worthwhile
        child = ChildProcess(_compute_in_child, *arguments, variables=variables)
        self._running[request.family] = _RunningPreparation(request, child, slot_count, time.monotonic())
        self._attempts[request] = self._attempts.get(request, 0) + 1

    def collect(self) -> Iterator[tuple[PreparationRequest, PreparationResult | TrialOutcome]]:
        """Yield each request that has been satisfied or has failed since the last call, with its result."""
        for running in list(self._running.values()):
            if (result := self._poll_result(running)) is not None:
                self._stop(running)
                attempt = self._attempts[running.request]
                if not (isinstance(result, TrialOutcome) and result.should_retry(attempt, self._options.retries)):
                    yield from self._resolve_requests(running.request, result)
        for family in list(self._waiting):
            while family in self._waiting and (request := self._waiting[family][0]) not in self._cache_misses:
                loaded = next(
                    (
                        prepared
                        for prepared in self._loaded
                        if prepared.family == request.family and request.is_satisfied_by(prepared.field_hashes)
                    ),
                    None,
                )
                if loaded is None and self._is_full:
                    break
                if prepared := loaded or load_cached_result(request):
                    yield from self._resolve_requests(request, prepared)
                else:
                    self._cache_misses.add(request)

    def close(self) -> None:
        for running in list(self._running.values()):
            self._stop(running)
        self._calls.close()

    @property
    def _is_full(self) -> bool:
        return sum(len(prepared.pickled) for prepared in self._loaded) > MAX_LOADED_BYTES

    def _stop(self, running: _RunningPreparation) -> None:
        del self._running[running.request.family]
        running.child.close()
        if running.submitted:
            self._calls.cancel(running.submitted)

    def _exchange_messages(self, running: _RunningPreparation) -> None:
        """Submit the child's batches, pass their replies to it, and advance its timers."""
        now, submitted = time.monotonic(), running.submitted
        if not (submitted and submitted.is_waiting):
            running.elapsed_seconds += now - running.last_poll_time
            running.idle_seconds += now - running.last_poll_time
        running.last_poll_time = now
        while submitted and submitted.replies:
            running.child.send((submitted.batch.token, submitted.replies.pop(0)))
        for batch in running.child.receive(0):
            running.idle_seconds = 0.0
            if batch is not None:
                if running.submitted:
                    self._calls.cancel(running.submitted)
                running.submitted = self._calls.submit(batch)

    def _poll_result(self, running: _RunningPreparation) -> PreparationResult | TrialOutcome | None:
        try:
            self._exchange_messages(running)
        except ChildLostError:
            output = running.child.read_output() or "\n"
            return TrialOutcome(Status.ACTOR_DIED, "its preparation crashed or was killed", output)
        result = running.child.result
        if result is None and self._limit.get_remaining_seconds(running.elapsed_seconds, running.idle_seconds) < 0:
            result = self._limit.build_outcome("its preparation")
        if isinstance(result, TrialOutcome) and result.traceback:
            return result._replace(traceback=running.child.read_output() + result.traceback)
        return result

    def _resolve_requests(
        self, request: PreparationRequest, result: PreparationResult | TrialOutcome
    ) -> Iterator[tuple[PreparationRequest, PreparationResult | TrialOutcome]]:
        if isinstance(result, PreparationResult):
            self._loaded.add(result)
            field_hashes = result.field_hashes
        else:  # It would fail again for any seed entities with the same config.
            field_hashes = {name: value for name, value in request.field_hashes.items() if name.startswith("config.")}
        requests = self._waiting.pop(request.family)
        if remaining := [other for other in requests if not other.is_satisfied_by(field_hashes)]:
            self._waiting[request.family] = remaining
        self._cache_misses.discard(request)
        self._attempts.pop(request, None)
        yield from ((other, result) for other in requests if other.is_satisfied_by(field_hashes))
