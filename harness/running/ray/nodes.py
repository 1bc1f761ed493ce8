"""The nodes of a Ray session, and which of them are excluded from all work or from one workload.

A workload is a method's trials, or the calls that preparations make. A node is excluded from all work if its copy of
this package is missing or differs from the driver's, and from a workload if that failed there with a node error.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness.running.observer import Observer
from harness.running.ray.session import Session
from harness_datasets.support.hashes import compute_digest

Resources = dict[str, float]

REFRESH_SECONDS = 1.0
SLOW_CHECK_SECONDS = 20
CHECK_TIMEOUT_SECONDS = 120
"""A node that has not answered its check by then is excluded until it does."""


class Node(NamedTuple):
    name: str
    """Its host name and address, for messages."""
    resources: Resources


@dataclass
class _Failure:
    message: str
    work_id: Hashable
    """The trial or call that failed. Its success on another node proves that this node was the cause."""
    is_reported: bool = False


class NodeMonitor:
    def __init__(self, session: Session, observer: Observer) -> None:
        self.session, self._observer = session, observer
        self._nodes: dict[str, Node] = {}
        self._checks: dict[ray.ObjectRef, tuple[str, float]] = {}
        self._check_errors: dict[str, str | None] = {}
        self._failures: defaultdict[str, dict[str, _Failure]] = defaultdict(dict)
        self._method_errors: set[tuple[str, str]] = set()
        self._has_reported_slow_check = False
        self._code_digest, self._last_refresh_time = hash_running_code(), -REFRESH_SECONDS
        self.refresh()

    def refresh(self) -> None:
        """Update the list of live nodes, start a check on each new one, and collect the finished checks."""
        if time.monotonic() - self._last_refresh_time >= REFRESH_SECONDS:
            previous, self._last_refresh_time = self._nodes, time.monotonic()
            self._nodes = {
                node["NodeID"]: Node(f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})", node["Resources"])
                for node in ray.nodes()
                if node["Alive"] and {"CPU", "GPU"} & node["Resources"].keys()
            }
            for node_id in self._nodes.keys() - previous.keys():
                self._start_check(node_id)
        if self._checks:
            self._collect_checks()

    @property
    def is_checking(self) -> bool:
        return bool(self._nodes.keys() - self._check_errors.keys())

    def wait_for_checks(self) -> None:
        while self.is_checking:
            time.sleep(0.05)
            self.refresh()

    def list_resources(self, excluded: Collection[str] = ()) -> dict[str, Resources]:
        """Return the resources of each live node that has a CPU or a GPU, except the `excluded` ones."""
        return {node_id: node.resources for node_id, node in self._nodes.items() if node_id not in excluded}

    def get_name(self, node_id: str) -> str:
        return self._nodes[node_id].name if node_id in self._nodes else node_id

    def is_checked(self, node_id: str) -> bool:
        return node_id in self._check_errors

    def list_excluded(self, workloads: Collection[str] = ()) -> frozenset[str]:
        """Return the ids of the nodes that failed their check, or can run none of `workloads`."""
        excluded = {node_id for node_id, error in self._check_errors.items() if error}
        if workloads:
            excluded |= set.intersection(*(set(self._failures[workload]) for workload in workloads))
        return frozenset(excluded)

    def describe_exclusion(self, node_id: str) -> str:
        messages = [failures[node_id].message for failures in self._failures.values() if node_id in failures]
        return f"{self.get_name(node_id)} is excluded: {self._check_errors.get(node_id) or messages[0]}"

    def report_failure(
        self, workload: str, work_id: Hashable, node_id: str, message: str, is_suitable: Callable[[Resources], object]
    ) -> bool:
        """Exclude `node_id` from `workload` after a node error. Return whether the work should run on another node.

        Once no node that `is_suitable` is left, the error counts as the workload's own, and excludes no node.
        """
        if (workload, message) in self._method_errors:
            return False
        failures = self._failures[workload]
        failures.setdefault(node_id, _Failure(message.rstrip("."), work_id))
        if any(map(is_suitable, self.list_resources(self.list_excluded([workload])).values())):
            return True
        self._method_errors.add((workload, message))
        for other_id in [key for key, failure in failures.items() if failure.message == message.rstrip(".")]:
            del failures[other_id]
        failures.pop(node_id, None)
        return False

    def report_success(self, workload: str, work_id: Hashable) -> None:
        """Name each node on which `work_id` had failed."""
        for node_id, failure in self._failures[workload].items():
            if failure.work_id == work_id and not failure.is_reported:
                failure.is_reported = True
                self._observer.on_notice(
                    f"The node {self.get_name(node_id)} cannot run {workload}, which other nodes take over: "
                    f"{failure.message}."
                )

    def _start_check(self, node_id: str) -> None:
        if self.session.is_private:
            self._check_errors[node_id] = None
            return

        def describe_installation() -> tuple[str, str]:
            """Return the package's version and code hash. It is sent by value, so it runs without the package."""
            try:
                version = metadata.version("ese-harness")
            except metadata.PackageNotFoundError:
                version = ""
            try:
                import harness.running.ray.worker  # noqa: F401
                from harness.running.ray.nodes import hash_running_code
            except Exception as error:
                return version, f"{type(error).__name__}: {error}"
            return version, hash_running_code()

        check: Any = ray.remote(describe_installation).options(
            num_cpus=0,
            runtime_env=self.session.runtime_env,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
        )
        self._checks[check.remote()] = node_id, time.monotonic()

    def _collect_checks(self) -> None:
        ready, _ = ray.wait(list(self._checks), num_returns=len(self._checks), timeout=0)
        for reference, (node_id, start_time) in list(self._checks.items()):
            if reference in ready:
                del self._checks[reference]
                error = self._read_check(reference)
            elif time.monotonic() - start_time > CHECK_TIMEOUT_SECONDS and not self.is_checked(node_id):
                error = f"no worker started on it within {CHECK_TIMEOUT_SECONDS} s"
            else:
                if time.monotonic() - start_time > SLOW_CHECK_SECONDS and not self._has_reported_slow_check:
                    self._has_reported_slow_check = True
                    self._observer.on_notice(f"Waiting for a first worker to start on {self.get_name(node_id)}.")
                continue
            self._check_errors[node_id] = error
            if error and node_id in self._nodes:
                self._observer.on_notice(f"The node {self.describe_exclusion(node_id)}.")

    def _read_check(self, reference: ray.ObjectRef) -> str | None:
        try:
            version, result = ray.get(reference)
        except RayError as error:
            return f"no worker could start on it ({type(error).__name__})"
        if result == self._code_digest:
            return None
        package = f"ese-harness {version}".strip()
        cause = f"fails to load ({result})" if ":" in result else "is not the driver's"
        return f"its copy of {package} {cause}. Install the driver's version on every node"


def hash_running_code() -> str:
    """Return a hash of the code through which a driver and its workers communicate. Methods are compared separately."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return compute_digest(*(line for file in files for line in file.read_bytes().splitlines()))


def build_label_selector(excluded: Collection[str]) -> dict[str, str]:
    """Return the Ray label selector for any node but the `excluded` ones, including nodes that are yet to join."""
    return {"ray.io/node-id": f"!in({','.join(sorted(excluded))})"} if excluded else {}
