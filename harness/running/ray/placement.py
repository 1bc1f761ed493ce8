"""Where trials can run: a worker's resources, the current and expected nodes, and whether their GPUs work."""

import math
import os
import time
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
import yaml

from harness.options import MAX_WORKERS, ExecutionOptions
from harness.records.record import Status
from harness.running.observer import Observer
from harness.running.ray.nodes import NodeMonitor, Resources, build_label_selector
from harness.running.trials.failures import TrialOutcome
from harness_datasets.support.errors import InputError
from harness_datasets.support.hardware import get_gpu_error

SHORT_WAIT_SECONDS = 20
LONG_WAIT_SECONDS = 1800
NOTICE_INTERVAL_SECONDS = 50
WORKER_START_SECONDS = 10
"""Ray places a worker on free resources within this time, so a longer wait means that other jobs hold them."""
MIN_SPARE_REQUESTS = 4
GPU_CHECK_TIMEOUT_SECONDS = 60
MAX_CHECKED_GPUS = 4
LAUNCHER_CONFIG = Path("~/ray_bootstrap_config.yaml")
"""Where Ray's cluster launcher leaves its file on the head node."""


@dataclass(frozen=True)
class ResourceRequest:
    """The resources that one worker reserves."""

    resource: str
    amount: float

    @classmethod
    def from_options(cls, device: str, options: ExecutionOptions) -> "ResourceRequest":
        if device == "cpu":
            return cls("CPU", options.threads)
        # Ray counts in ten-thousandths, and rounding a share up would lose a GPU's last slot.
        return cls("GPU", 10_000 // (options.trials_per_gpu or 1) / 10_000)

    @property
    def hint(self) -> str:
        """The advice for an error message when no node satisfies this request."""
        return "Use --device cpu" if self.resource == "GPU" else "Lower --threads"

    def count_slots(self, node: Resources) -> int:
        """Return how many such workers fit on `node`."""
        return int(node.get(self.resource, 0) / self.amount + 1e-6)

    def __str__(self) -> str:
        if self.resource == "GPU":
            return "a GPU"
        return f"{self.amount:g} CPU {'cores' if self.amount > 1 else 'core'}"


def list_autoscaler_node_types() -> list[Resources]:
    """Return the resources of each node type that the launcher's autoscaler may add. Ray has no API for this."""
    path = LAUNCHER_CONFIG.expanduser()
    config = yaml.safe_load(path.read_bytes()) if os.path.isfile(path) else None  # noqa: PTH113
    node_types = (config or {}).get("available_node_types", {}).values()
    return [node_type.get("resources", {}) for node_type in node_types if node_type.get("max_workers", 1) > 0]


def may_grow(request: ResourceRequest, nodes: list[Resources], node_types: list[Resources]) -> bool:
    """Return whether a node that satisfies `request` can be expected to join."""
    if node_types:
        return any(map(request.count_slots, node_types))
    has_only_a_head = not any(node.get("CPU") or node.get("GPU") for node in nodes)
    return has_only_a_head or "KUBERNETES_SERVICE_HOST" in os.environ


class Placement:
    """The capacity for workers on one device, as nodes join, leave or are excluded, and as memory runs out."""

    def __init__(
        self,
        device: str,
        options: ExecutionOptions,
        nodes: NodeMonitor,
        observer: Observer,
        trial_count: int = MAX_WORKERS,
    ) -> None:
        self.device, self.nodes, self._options, self._observer = device, nodes, options, observer
        # Ray fills one GPU before it uses the next, so trials share no more than their number requires.
        gpu_count = sum(node.get("GPU", 0) for node in nodes.list_resources().values())
        needed_per_gpu = math.ceil(min(trial_count, options.workers or trial_count) / (gpu_count or 1))
        trials_per_gpu = min(options.trials_per_gpu or 1, needed_per_gpu or 1)
        self.request = ResourceRequest.from_options(device, replace(options, trials_per_gpu=trials_per_gpu))
        self.workloads: Collection[str] = ()
        """The workloads that have pending work. A node that can run none of them has no capacity."""
        self._is_private = nodes.session.is_private
        self._node_types = [] if self._is_private else list_autoscaler_node_types()
        self._had_capacity, self._max_workers = False, options.workers
        self._wait: _Wait | None = None

    @property
    def excluded_nodes(self) -> frozenset[str]:
        return self.nodes.list_excluded(self.workloads)

    def get_capacity(self) -> int:
        """Return how many workers fit on the live nodes that are not excluded."""
        capacity = sum(map(self.request.count_slots, self.nodes.list_resources(self.excluded_nodes).values()))
        self._had_capacity |= capacity > 0 and not self.nodes.is_checking
        return min(capacity, self._max_workers or capacity)

    @property
    def is_available(self) -> bool:
        """Whether a live node, or one that the autoscaler may add, can host a worker."""
        return bool(self.get_capacity()) or any(map(self.request.count_slots, self._node_types))

    @property
    def may_grow(self) -> bool:
        nodes = list(self.nodes.list_resources().values())
        return not self._is_private and may_grow(self.request, nodes, self._node_types)

    def reduce_concurrency(self, other_worker_count: int) -> None:
        """Limit a private Ray to `other_worker_count` workers after an out-of-memory error.

        On a cluster, Ray may place the next worker on another node instead.
        """
        if self._is_private:
            self._max_workers = max(other_worker_count, 1)

    def report_outcome(self, workload: str, work_id: Hashable, node_id: str | None, outcome: TrialOutcome) -> bool:
        """Record how `work_id` ended on `node_id`. Return whether to run it on another node, without counting this."""
        if outcome.status == Status.DONE:
            self.nodes.report_success(workload, work_id)
        if not (outcome.is_node_error and node_id):
            return False
        return self.nodes.report_failure(workload, work_id, node_id, outcome.message, self.request.count_slots)

    def check_node_timeout(self, has_pending_work: bool, has_worker: Callable[[], bool]) -> TrialOutcome | None:
        """Report what pending work waits for. Return its outcome once the wait has timed out, and otherwise None.

        `has_worker` returns whether Ray has given any resources to this run, which then waits only for itself.
        """
        has_capacity, request = bool(self.get_capacity()), self.request
        if not has_pending_work or (has_capacity and (self._is_private or self.nodes.is_checking or has_worker())):
            self._wait = None
            return None
        if self._is_private:
            raise InputError(f"A trial needs {request}, which this machine does not have. {request.hint}.")
        now = time.monotonic()
        if self._wait is None or self._wait.has_capacity != has_capacity:
            self._wait = _Wait(has_capacity, now, now + (WORKER_START_SECONDS if has_capacity else 0))
        if has_capacity and now - self._wait.start_time < WORKER_START_SECONDS:
            return None
        resources = self.nodes.list_resources()
        excluded = [node_id for node_id in self.excluded_nodes if request.count_slots(resources.get(node_id, {}))]
        timeout = self._options.wait_for_nodes
        if timeout is None:
            is_expected = has_capacity or self._had_capacity or (self.may_grow and not excluded)
            timeout = LONG_WAIT_SECONDS if is_expected else SHORT_WAIT_SECONDS
        remaining_seconds = timeout - (now - self._wait.start_time)
        busy_state = f"Other jobs hold every {'GPU' if request.resource == 'GPU' else 'CPU core'} that a trial can use"
        if remaining_seconds <= 0:
            if has_capacity:
                reason = f"{busy_state}, and released none within {timeout:g} s. Raise --wait-for-nodes."
            elif excluded:
                cause = self.nodes.describe_exclusion(min(excluded))
                reason = f"No working node with {request} joined within {timeout:g} s. The node {cause}."
            else:
                reason = (
                    f"No node with {request} joined within {timeout:g} s. {request.hint}, or raise --wait-for-nodes."
                )
            return TrialOutcome(Status.UNAVAILABLE, reason)
        if now >= self._wait.next_notice_time:
            self._wait.next_notice_time = now + NOTICE_INTERVAL_SECONDS
            waiting = f"Waiting up to {remaining_seconds:.0f} s"
            if has_capacity:
                self._observer.on_notice(f"{busy_state}. {waiting}.")
            else:
                subject = "working node" if excluded else "node"
                self._observer.on_notice(f"No {subject} has {request}. {waiting} for one to join.")
        return None


@dataclass
class _Wait:
    has_capacity: bool
    """Whether suitable nodes exist, so that the wait is for other jobs to release them."""
    start_time: float
    next_notice_time: float


def check_cluster_gpus(placement: Placement) -> str | None:
    """Return the error of the cluster's GPUs if none works. One that is busy is assumed to work."""
    if ray.available_resources().get("GPU", 0) < placement.request.amount:
        return None
    check: Any = ray.remote(max_calls=1)(lambda: get_gpu_error()).options(
        num_cpus=0, num_gpus=placement.request.amount, label_selector=build_label_selector(placement.excluded_nodes)
    )
    pending, error = [check.remote() for _ in range(min(placement.get_capacity(), MAX_CHECKED_GPUS))], None
    while pending:
        ready, pending = ray.wait(pending, timeout=GPU_CHECK_TIMEOUT_SECONDS)
        if not ready or not (error := ray.get(ready[0])):
            for reference in pending:
                ray.cancel(reference, force=True)
            return None
    return error
