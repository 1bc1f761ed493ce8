"""The driver's side of its actors: starts them, reads their streams, and classifies their deaths."""

import socket
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, OutOfMemoryError, RayActorError, RayError, RayTaskError

from harness.options import ExecutionOptions
from harness.records.record import Status
from harness.running.observer import Observer
from harness.running.ray.nodes import build_label_selector
from harness.running.ray.placement import MIN_SPARE_REQUESTS, Placement
from harness.running.ray.worker import Worker
from harness.running.trials.failures import TrialOutcome
from harness.running.trials.jobs import Attempt
from harness.running.trials.streaming import TrialUpdate

POLL_SECONDS = 0.1
MAX_FAILED_STARTS = 3
MAX_QUERIED_ACTORS = 4

# Ray's own restarts stay off: they would run a generator again and hide the items already delivered.
_ACTOR: Any = ray.remote(Worker)


@dataclass(eq=False)
class WorkerHandle:
    """One actor. It is starting until it has a `node_id`, and then busy whenever something is `pending`."""

    actor: Any
    pending: Any
    """The result of its health check or of a call, or the stream of `attempt`."""
    excluded_nodes: frozenset[str]
    """Those that were excluded when it was requested."""
    node_id: str | None = None
    gpu_error: str | None = None
    attempt: Attempt | None = None
    batch_token: str = ""
    """That of the batch of its latest call."""
    owner: str = ""
    """The owner of the plugin whose code the actor has run. No other method may run there."""

    def read_update(self) -> TrialUpdate | TrialOutcome:
        """Return the stream's next update, which must be ready, or how the actor failed."""
        try:
            return ray.get(next(self.pending))
        except RayError as error:
            return classify_worker_error(error, self.node_id)


class WorkerPool:
    """The actors of one device."""

    def __init__(self, placement: Placement, options: ExecutionOptions, observer: Observer) -> None:
        self.placement, self.uses_gpu, self._observer = placement, placement.device == "cuda", observer
        self.workers: list[WorkerHandle] = []
        self.target_count = 0
        self._requires_working_gpu = options.device == "auto"
        # These keep holding their GPU, so that Ray places no other worker there.
        self._unhealthy_workers: list[WorkerHandle] = []
        self._failed_start_count = 0

    def get_capacity(self) -> int:
        return max(self.placement.get_capacity() - len(self._unhealthy_workers), 0)

    def get_request_limit(self) -> int:
        """Return how many workers to request at most. An autoscaler adds nodes only for requests that wait."""
        capacity = self.get_capacity()
        return capacity if self.placement.nodes.session.is_private else capacity + max(capacity, MIN_SPARE_REQUESTS)

    def list_busy_workers(self) -> list[WorkerHandle]:
        return [worker for worker in self.workers if worker.node_id and worker.pending]

    def list_idle_workers(self) -> list[WorkerHandle]:
        """Return the workers that can take work: those that are idle on a node that has passed its check."""
        nodes, excluded = self.placement.nodes, self.placement.excluded_nodes
        return [
            worker
            for worker in self.workers
            if worker.node_id
            and not worker.pending
            and nodes.is_checked(worker.node_id)
            and worker.node_id not in excluded
        ]

    def has_worker(self) -> bool:
        """Return whether Ray has placed any of the workers on a node, even one that is still starting."""
        if any(worker.node_id for worker in self.workers):
            return True
        states = (ray._private.state.actors(each.actor._actor_id.hex()) for each in self.workers[:MAX_QUERIED_ACTORS])
        # An actor that waits for resources already has an address, that of a raylet, but no process.
        return any(state and state["Pid"] for state in states)

    def resize(self, target_count: int) -> None:
        self.target_count, excluded = target_count, self.placement.excluded_nodes
        for worker in list(self.workers):
            is_stale_request = worker.node_id is None and not worker.excluded_nodes <= excluded
            if is_stale_request or (worker.node_id in excluded and not worker.pending):
                self.remove_worker(worker)
        while len(self.workers) < target_count:
            self._add_worker(excluded)
        # Remove pending requests before started actors. An idle one would keep a node from being released.
        unused = [worker for worker in reversed(self.workers) if not (worker.node_id and worker.pending)]
        for worker in sorted(unused, key=lambda worker: worker.node_id is not None)[: len(self.workers) - target_count]:
            self.remove_worker(worker)

    def _add_worker(self, excluded: frozenset[str]) -> None:
        # A GPU worker holds no core, so that counting methods can never keep a GPU idle by taking them all.
        request = self.placement.request
        actor = _ACTOR.options(
            num_cpus=0 if self.uses_gpu else request.amount,
            num_gpus=request.amount if self.uses_gpu else 0,
            runtime_env=self.placement.nodes.session.runtime_env,
            label_selector=build_label_selector(excluded),
        ).remote()
        self.workers.append(WorkerHandle(actor, actor.check_health.remote(self.uses_gpu), excluded))

    def remove_worker(self, worker: WorkerHandle) -> None:
        self.workers.remove(worker)
        # `ray.cancel` cannot stop a stuck actor, and leaves its stream blocked.
        ray.kill(worker.actor)

    def close(self) -> None:
        self.workers += self._unhealthy_workers
        for worker in list(self.workers):
            self.remove_worker(worker)

    def assign_owner(self, worker: WorkerHandle, owner: str) -> bool:
        """Return whether `worker` may run the code of `owner`. It is removed if another plugin has run in it."""
        if worker.owner not in ("", owner):
            self.remove_worker(worker)
            return False
        worker.owner = owner
        return True

    def handle_start(self, worker: WorkerHandle) -> TrialOutcome | None:
        """Read the health check of `worker`. Return the outcome for the queued work if no worker can run it."""
        try:
            worker.node_id, worker.gpu_error = ray.get(worker.pending)
        except RayError as error:
            self.remove_worker(worker)
            # Ray places actors on a lost node until it notices the loss, and on a broken one until it is excluded.
            is_node_lost = "node has died" in str(error) or isinstance(error, ActorUnavailableError)
            may_be_excluded = self.placement.nodes.is_checking or self.placement.excluded_nodes - worker.excluded_nodes
            self._failed_start_count += not (is_node_lost or may_be_excluded)
            if self._failed_start_count >= MAX_FAILED_STARTS + len(self.workers) and not self.list_busy_workers():
                return classify_worker_error(error, None)
            return None
        worker.pending, self._failed_start_count = None, 0
        if worker.gpu_error and self._requires_working_gpu:
            self.workers.remove(worker)
            self._unhealthy_workers.append(worker)
            if not self.get_capacity():
                return TrialOutcome(Status.UNAVAILABLE, f"No GPU works: {worker.gpu_error}. Use --device cpu.")
            node_name = self.placement.nodes.get_name(worker.node_id or "")
            self._observer.on_notice(f"One GPU of {node_name} is left unused: {worker.gpu_error}.")
        return None

    def report_outcome(self, worker: WorkerHandle, workload: str, work_id: Hashable, outcome: TrialOutcome) -> bool:
        """Call `Placement.report_outcome`. Any error of a worker whose GPU does not work may be its node's."""
        if worker.gpu_error and outcome.status == Status.ERROR:
            outcome = outcome._replace(is_node_error=True)
        return self.placement.report_outcome(workload, work_id, worker.node_id, outcome)


def wait_for_workers(workers: Iterable[WorkerHandle]) -> set[WorkerHandle]:
    """Return those `workers` whose pending result is ready, waiting up to POLL_SECONDS for the first."""
    by_reference = {worker.pending: worker for worker in workers if worker.pending}
    if not by_reference:
        time.sleep(POLL_SECONDS)
        return set()
    ready, others = ray.wait(list(by_reference), timeout=POLL_SECONDS)
    if ready and others:
        ready += ray.wait(others, num_returns=len(others), timeout=0)[0]
    return {by_reference[reference] for reference in ready}


def classify_worker_error(error: RayError, node_id: str | None) -> TrialOutcome:
    """Return the outcome for an actor's `error`. `node_id` is None if the actor had not started."""
    traceback = TrialOutcome.from_error(error).traceback
    if isinstance(error, OutOfMemoryError):
        return TrialOutcome(Status.HOST_MEMORY, "Ray ended the worker because its node ran out of memory", traceback)
    if isinstance(error, RayTaskError):
        return TrialOutcome.from_error(error.cause)._replace(traceback=traceback)
    if node_id and not _is_node_reachable(node_id):
        return TrialOutcome(Status.NODE_LOST, "the worker's node left the cluster", traceback)
    if node_id is None and isinstance(error, RayActorError):
        causes = [line for line in str(error).splitlines() if "Error: " in line] or str(error).splitlines()
        return TrialOutcome(Status.ACTOR_DIED, f"a worker could not start: {causes[-1].strip()}", traceback)
    return TrialOutcome(Status.ACTOR_DIED, "the worker's process crashed or was killed", traceback)


def _is_node_reachable(node_id: str) -> bool:
    """Return whether the node accepts a connection. Ray reports an actor's death before its node's."""
    for node in ray.nodes():
        if node["NodeID"] == node_id and node["Alive"]:
            try:
                socket.create_connection((node["NodeManagerAddress"], node["NodeManagerPort"]), timeout=1).close()
            except OSError:
                return False
            return True
    return False
