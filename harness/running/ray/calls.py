"""Runs batches of calls, such as the chunks of an encoding, on Ray workers of their own."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import ray
from ray.exceptions import RayError

from harness.options import MAX_WORKERS, ExecutionOptions
from harness.records.record import Status
from harness.running.observer import Observer
from harness.running.preparation.batches import CallBatch, CallResult, Reply
from harness.running.ray.nodes import NodeMonitor, Resources
from harness.running.ray.placement import Placement
from harness.running.ray.pool import WorkerHandle, WorkerPool, classify_worker_error, wait_for_workers
from harness.running.ray.session import Session
from harness.running.trials.failures import TrialOutcome
from harness_datasets.support.hardware import has_nvidia_driver

WORKLOAD = "encoding and pre-training"
MIN_CALLS_PER_WORKER = 4
"""A worker loads the model before its first call, so a short batch is not spread over many."""
IDLE_TIMEOUT_SECONDS = 3
"""How long a worker is kept for the next batch."""


@dataclass(eq=False)
class SubmittedBatch:
    batch: CallBatch
    reference: ray.ObjectRef
    """The batch without its items, in the object store."""
    pool: WorkerPool
    queued: deque[int]
    """The indices of the items that no worker has."""
    running: dict[WorkerHandle, int] = field(default_factory=dict)
    attempt_counts: Counter[int] = field(default_factory=Counter)
    replies: list[Reply] = field(default_factory=list)
    """For the submitter to take: a result for each item, or else a failure that ends the batch."""

    @property
    def is_waiting(self) -> bool:
        """Whether it waits for a worker."""
        return bool(self.queued) and not self.running


class CallRunner:
    def __init__(self, options: ExecutionOptions, nodes: NodeMonitor, observer: Observer) -> None:
        self._options, self._nodes = replace(options, trials_per_gpu=None), nodes
        self._gpu_pool, self._cpu_pool = self._pools = [
            WorkerPool(Placement(device, self._options, nodes, observer), options, observer)
            for device in ("cuda", "cpu")
        ]
        self._batches: list[SubmittedBatch] = []
        self._may_use_gpu, self._last_busy_time = options.device != "cpu", 0.0

    @property
    def is_worthwhile(self) -> bool:
        """Whether workers have hardware that the driver's own process cannot use as well: other nodes, or GPUs."""
        if not self._nodes.session.is_private:
            return True
        return self._may_use_gpu and has_nvidia_driver() and self._gpu_pool.placement.is_available

    @property
    def is_busy(self) -> bool:
        return bool(self._batches)

    def list_workers(self) -> list[WorkerHandle]:
        return [worker for pool in self._pools for worker in pool.workers]

    def count_resources(self) -> Resources:
        """Return the resources that its workers hold or wait for."""
        requests = [(pool.placement.request, len(pool.workers)) for pool in self._pools]
        return {request.resource: request.amount * worker_count for request, worker_count in requests}

    def has_worker(self) -> bool:
        return any(pool.has_worker() for pool in self._pools)

    def submit(self, batch: CallBatch) -> SubmittedBatch:
        has_gpu = self._may_use_gpu and (self._options.device == "cuda" or self._gpu_pool.placement.is_available)
        pool = self._gpu_pool if batch.device == "cuda" or (batch.device == "auto" and has_gpu) else self._cpu_pool
        submitted = SubmittedBatch(batch, ray.put(batch._replace(items=())), pool, deque(range(len(batch.items))))
        self._batches.append(submitted)
        return submitted

    def cancel(self, submitted: SubmittedBatch) -> None:
        for worker in submitted.running:
            submitted.pool.remove_worker(worker)
        submitted.running.clear()
        submitted.queued.clear()
        if submitted in self._batches:
            self._batches.remove(submitted)

    def poll(self, has_other_worker: Callable[[], bool]) -> None:
        """Collect finished calls, resize the pools and start queued calls, without blocking."""
        for pool in self._pools:
            if pool.workers or self._list_batches(pool):
                self._collect_results(pool)
                self._resize_pool(pool)
                self._dispatch_calls(pool)
            has_pending_calls = bool(self._list_batches(pool))
            if outcome := pool.placement.check_node_timeout(
                has_pending_calls, lambda: self.has_worker() or has_other_worker()
            ):
                self._fail_pool(pool, outcome)

    def close(self) -> None:
        for pool in self._pools:
            pool.close()

    def _list_batches(self, pool: WorkerPool) -> list[SubmittedBatch]:
        return [submitted for submitted in self._batches if submitted.pool is pool]

    def _resize_pool(self, pool: WorkerPool) -> None:
        pool.placement.workloads, batches = [WORKLOAD], self._list_batches(pool)
        call_counts = (len(submitted.queued) + len(submitted.running) for submitted in batches)
        needed_count = sum(math.ceil(call_count / MIN_CALLS_PER_WORKER) for call_count in call_counts)
        if batches:
            self._last_busy_time = time.monotonic()
        if time.monotonic() - self._last_busy_time < IDLE_TIMEOUT_SECONDS:
            needed_count = max(needed_count, sum(worker.node_id is not None for worker in pool.workers))
        pool.resize(min(needed_count, pool.get_request_limit(), self._options.workers or MAX_WORKERS))

    def _dispatch_calls(self, pool: WorkerPool) -> None:
        for worker in pool.list_idle_workers():
            batches = [submitted for submitted in self._list_batches(pool) if submitted.queued]
            if not batches:
                return
            # A worker stays with the batch whose model it has loaded, and otherwise takes the least served one.
            submitted = min(batches, key=lambda each: (each.batch.token != worker.batch_token, len(each.running)))
            if not pool.assign_owner(worker, submitted.batch.owner):
                continue
            index = submitted.running[worker] = submitted.queued.popleft()
            worker.batch_token = submitted.batch.token
            worker.pending = worker.actor.call.remote(
                submitted.reference,
                submitted.batch.items[index],
                pool.placement.device,
                self._options.threads,
                ray.get_runtime_context().get_node_id(),
            )

    def _collect_results(self, pool: WorkerPool) -> None:
        workers = {worker.pending: worker for worker in pool.workers if worker.pending}
        for reference in ray.wait(list(workers), num_returns=len(workers), timeout=0)[0] if workers else ():
            if (worker := workers[reference]) not in pool.workers:
                continue
            if worker.node_id is not None:
                self._collect_result(next(each for each in self._batches if worker in each.running), worker)
            elif outcome := pool.handle_start(worker):
                self._fail_pool(pool, outcome)

    def _collect_result(self, submitted: SubmittedBatch, worker: WorkerHandle) -> None:
        index, pool = submitted.running.pop(worker), submitted.pool
        try:
            reply = ray.get(worker.pending)
        except RayError as error:
            reply = classify_worker_error(error, worker.node_id)
        worker.pending = None
        outcome = reply if isinstance(reply, TrialOutcome) else TrialOutcome(Status.DONE)
        is_moved = pool.report_outcome(worker, WORKLOAD, (submitted.batch.token, index), outcome)
        if not isinstance(reply, TrialOutcome):
            submitted.replies.append(CallResult(index, *reply))
            if not (submitted.queued or submitted.running):
                self._batches.remove(submitted)
            return
        pool.remove_worker(worker)
        if not is_moved:
            submitted.attempt_counts[index] += 1
        if is_moved or outcome.should_retry(submitted.attempt_counts[index], self._options.retries):
            submitted.queued.appendleft(index)
        else:
            self._fail_batch(submitted, outcome)

    def _fail_pool(self, pool: WorkerPool, outcome: TrialOutcome) -> None:
        """End the batches of a `pool` that can get no worker. Those that need no GPU move to the CPUs."""
        for submitted in self._list_batches(pool):
            if pool.uses_gpu and submitted.batch.device == "auto" and not submitted.running:
                self._may_use_gpu, submitted.pool = False, self._cpu_pool
            else:
                self._fail_batch(submitted, outcome)

    def _fail_batch(self, submitted: SubmittedBatch, outcome: TrialOutcome) -> None:
        self.cancel(submitted)
        submitted.replies.append(outcome)


def run_batch(batch: CallBatch, options: ExecutionOptions, session: Session, observer: Observer) -> list[Reply]:
    """Return the replies to `batch`, once it has ended."""
    nodes = NodeMonitor(session, observer)
    runner = CallRunner(options, nodes, observer)
    try:
        submitted = runner.submit(batch)
        while runner.is_busy:
            wait_for_workers(runner.list_workers())
            nodes.refresh()
            runner.poll(has_other_worker=lambda: False)
    finally:
        runner.close()
    return submitted.replies
