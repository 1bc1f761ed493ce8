"""The driver's loop: resizes the pools, dispatches trials to idle actors, scores their updates and handles failures."""

import time

import ray

from harness.options import MAX_WORKERS, ExecutionOptions
from harness.records.record import Status
from harness.records.store import ResultStore
from harness.running.observer import Observer, TrialProgress
from harness.running.preparation.preparer import Preparer
from harness.running.ray.calls import CallRunner
from harness.running.ray.nodes import NodeMonitor
from harness.running.ray.placement import Placement
from harness.running.ray.pool import POLL_SECONDS, WorkerHandle, WorkerPool, wait_for_workers
from harness.running.ray.session import Session
from harness.running.ray.trial_queue import TrialQueue
from harness.running.ray.worker import ObjectStoreCache
from harness.running.trials.attempt_writer import AttemptWriter
from harness.running.trials.failures import MACHINE_FAILURE_STATUSES, OUT_OF_MEMORY_STATUSES, TimeLimit, TrialOutcome
from harness.running.trials.jobs import Attempt, Trial
from harness_datasets.support.hardware import get_usable_core_count


class Scheduler:
    def __init__(self, trials: list[Trial], options: ExecutionOptions, session: Session, observer: Observer) -> None:
        self._options, self._is_private, self._observer = options, session.is_private, observer
        self._writer = AttemptWriter(ResultStore(options.out), observer, options.retries)
        self._nodes, self._object_cache = NodeMonitor(session, observer), ObjectStoreCache()
        self._calls = CallRunner(options, self._nodes, observer)
        self._queue = TrialQueue(trials, Preparer(options, self._calls), observer)
        gpu_trial_count = sum(job.uses_gpu for job, _ in trials)
        self._gpu_pool, self._cpu_pool = self._pools = [
            WorkerPool(Placement(device, options, self._nodes, observer, gpu_trial_count), options, observer)
            for device in ("cuda", "cpu")
        ]
        self._node_id, self._last_report_time = ray.get_runtime_context().get_node_id(), 0.0

    def run(self) -> None:
        try:
            while self._queue or self._list_busy_workers():
                self._nodes.refresh()
                for attempt, outcome in self._queue.collect_preparations():
                    self._writer.write(attempt, outcome, may_retry=False)
                self._calls.poll(self._has_worker)
                self._resize_pools()
                self._queue.start_preparations(self._count_local_slots(), len(self._list_busy_workers(self._node_id)))
                for pool in self._pools:
                    self._check_node_timeout(pool)
                    for worker in pool.list_idle_workers():
                        self._dispatch(pool, worker)
                self._poll_workers()
        finally:
            self._queue.preparer.close()
            for pool in self._pools:
                pool.close()

    def _list_busy_workers(self, node_id: str | None = None) -> list[WorkerHandle]:
        return [
            worker for pool in self._pools for worker in pool.list_busy_workers() if node_id in (None, worker.node_id)
        ]

    def _has_worker(self) -> bool:
        return any(pool.has_worker() for pool in self._pools)

    def _count_local_slots(self) -> int:
        """Return how many trials and preparations the driver's machine can run at once."""
        options = self._options
        if self._is_private and not options.workers:
            return max(self._cpu_pool.placement.get_capacity(), 1)
        return max(get_usable_core_count() // options.threads, options.workers or 1)

    def _resize_pools(self) -> None:
        gpu_pool, cpu_pool = self._pools
        max_workers = (self._options.workers or MAX_WORKERS) - len(self._calls.list_workers())
        self._resize_pool(gpu_pool, max_workers - len(cpu_pool.list_busy_workers()))
        max_workers -= sum(worker.node_id is not None for worker in gpu_pool.workers)
        cpu_slot_count = cpu_pool.get_capacity()
        if self._is_private:  # Each GPU worker keeps a core busy, though it holds none.
            cpu_slot_count = min(cpu_slot_count, max(cpu_slot_count - len(gpu_pool.workers), 1))
            max_workers = min(max_workers, cpu_slot_count)
        self._resize_pool(cpu_pool, max_workers)
        if time.monotonic() - self._last_report_time > POLL_SECONDS:
            self._last_report_time = time.monotonic()
            attempts = [worker.attempt for worker in self._list_busy_workers() if worker.attempt]
            running = list(map(TrialProgress.from_attempt, attempts))
            self._observer.on_progress(cpu_slot_count, gpu_pool.get_capacity(), running)

    def _resize_pool(self, pool: WorkerPool, max_workers: int) -> None:
        pool.placement.workloads = self._queue.list_methods(pool.uses_gpu)
        needed_count = len(pool.list_busy_workers()) + self._queue.count_ready(pool.uses_gpu)
        if self._queue.has_unprepared_trials(pool.uses_gpu) and not self._calls.is_busy:
            needed_count = max(needed_count, len(pool.workers))
        # Other trials wait for a preparation's calls, so those get the resources first.
        call_slot_count = pool.placement.request.count_slots(self._calls.count_resources())
        limit = pool.get_capacity() - call_slot_count if call_slot_count else pool.get_request_limit()
        pool.resize(max(min(needed_count, limit, max_workers), 0))

    def _check_node_timeout(self, pool: WorkerPool) -> None:
        has_pending_trials = bool(self._queue.count_ready(pool.uses_gpu))
        if outcome := pool.placement.check_node_timeout(
            has_pending_trials, lambda: self._has_worker() or self._calls.has_worker()
        ):
            self._fail_queued_trials(pool, outcome)

    def _may_start(self, pool: WorkerPool, worker: WorkerHandle) -> bool:
        if len(pool.workers) > pool.target_count or not (pool.uses_gpu or self._has_free_cores(worker.node_id)):
            return False
        if self._options.workers and len(self._list_busy_workers()) >= self._options.workers:
            return False
        reserved_count = self._queue.count_reserved_slots(slot_count := self._count_local_slots())
        if worker.node_id != self._node_id or not reserved_count:
            return True
        # With a single core, a trial shares it rather than wait for a preparation that may hang.
        return len(self._list_busy_workers(self._node_id)) < (slot_count - reserved_count if slot_count > 1 else 1)

    def _has_free_cores(self, node_id: str | None) -> bool:
        """Return whether another CPU trial leaves a core to each GPU worker of the node. One CPU trial always fits."""
        gpu_worker_count = sum(worker.node_id == node_id for worker in self._gpu_pool.workers)
        if not gpu_worker_count:
            return True
        trial_count = sum(worker.node_id == node_id for worker in self._cpu_pool.list_busy_workers())
        core_count = self._nodes.list_resources().get(node_id or "", {}).get("CPU", 0)
        return not trial_count or (trial_count + 1) * self._options.threads + gpu_worker_count <= core_count

    def _dispatch(self, pool: WorkerPool, worker: WorkerHandle) -> None:
        attempt = self._queue.peek(
            pool.uses_gpu, lambda method: worker.node_id not in self._nodes.list_excluded([method])
        )
        if not (attempt and self._may_start(pool, worker)):
            return
        if pool.assign_owner(worker, attempt.trial.job.configured.bundle.owner):
            self._queue.remove(attempt)
            arguments = self._object_cache.build_arguments(attempt, attempt.start(self._options.threads))
            worker.attempt, worker.pending = attempt, worker.actor.run.remote(**arguments)

    def _poll_workers(self) -> None:
        workers = [(pool, worker) for pool in self._pools for worker in pool.workers if worker.pending]
        ready = wait_for_workers([*(worker for _, worker in workers), *self._calls.list_workers()])
        for pool, worker in workers:
            attempt = worker.attempt
            if attempt and worker in ready:
                self._handle_update(pool, worker, attempt)
            elif worker in ready and (outcome := pool.handle_start(worker)):
                self._fail_queued_trials(pool, outcome)
            if attempt and attempt is worker.attempt and (outcome := self._check_timeout(attempt, worker in ready)):
                self._finish_attempt(pool, worker, attempt, outcome, is_worker_reusable=False)

    def _handle_update(self, pool: WorkerPool, worker: WorkerHandle, attempt: Attempt) -> None:
        update = worker.read_update()
        if isinstance(update, TrialOutcome):
            self._finish_attempt(pool, worker, attempt, update, is_worker_reusable=False)
        elif outcome := attempt.apply_update(update):
            # After an error or a failed capture on a GPU, the process's CUDA context may be broken for good.
            has_gpu_error = pool.uses_gpu and (
                outcome.status == Status.ERROR or any("CUDA graph" in note for note in attempt.log.notes)
            )
            is_broken = has_gpu_error or outcome.status in MACHINE_FAILURE_STATUSES
            self._finish_attempt(pool, worker, attempt, outcome, update.outcome is not None and not is_broken)

    def _finish_attempt(
        self, pool: WorkerPool, worker: WorkerHandle, attempt: Attempt, outcome: TrialOutcome, is_worker_reusable: bool
    ) -> None:
        worker.attempt = worker.pending = None
        if is_moved := pool.report_outcome(worker, attempt.trial.job.setting.method, attempt.trial, outcome):
            self._queue.push(attempt.restart())
        if is_worker_reusable:
            self._dispatch(pool, worker)  # First, so that the worker does not wait for the disk.
        else:
            pool.remove_worker(worker)
        if outcome.status in OUT_OF_MEMORY_STATUSES:
            pool.placement.reduce_concurrency(len(pool.workers))
        if not is_moved and self._writer.write(attempt, outcome):
            self._queue.push(attempt.build_retry(outcome))

    def _check_timeout(self, attempt: Attempt, has_new_update: bool) -> TrialOutcome | None:
        limit = TimeLimit.from_timeout(self._options.timeout, attempt.trial.job.estimated_seconds)
        now = time.monotonic()
        # While updates are still queued, the driver is the bottleneck, so the trial's clock is used.
        elapsed_seconds = attempt.seconds if has_new_update else now - attempt.start_time
        is_late = limit.get_remaining_seconds(elapsed_seconds, now - attempt.last_update_time) < 0
        return limit.build_outcome() if is_late else None

    def _fail_queued_trials(self, pool: WorkerPool, outcome: TrialOutcome) -> None:
        while attempt := self._queue.peek(pool.uses_gpu):
            self._queue.remove(attempt)
            self._writer.write(attempt, outcome, may_retry=False)
