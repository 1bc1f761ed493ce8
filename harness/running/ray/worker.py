"""The Ray actor, which runs one trial or call at a time and is reused, and its arguments."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any
from weakref import WeakKeyDictionary

import ray

from harness.registry.serialization import MethodBundle
from harness.running.preparation.batches import CallBatch
from harness.running.processes.process_setup import ImportClock, limit_threads, retain_freed_memory
from harness.running.ray.file_transfer import install_file_fetchers
from harness.running.trials.failures import TrialOutcome
from harness.running.trials.jobs import Attempt
from harness.running.trials.streaming import TrialArguments, TrialUpdate, stream_trial
from harness_datasets.support.hardware import get_gpu_error, limit_hardware
from harness_datasets.support.remote import FileSet
from harness_datasets.task import Task


class Worker:
    def __init__(self) -> None:
        self._bundles: dict[str, MethodBundle] = {}
        self._functions: dict[str, Callable[[Any], Any]] = {}

    def check_health(self, must_check_gpu: bool) -> tuple[str, str | None]:
        """Return this worker's node id, and its GPU's error if `must_check_gpu` is set and the GPU does not work."""
        return ray.get_runtime_context().get_node_id(), get_gpu_error() if must_check_gpu else None

    def run(
        self,
        order: TrialArguments,
        method: bytes,
        prepared: bytes | None,
        bare: Task,
        published_files: dict[str, FileSet],
        driver_node_id: str,
        **pickled_fields: bytes,
    ) -> Iterator[TrialUpdate]:
        install_file_fetchers(published_files, driver_node_id)
        configured = pickle.loads(method)
        configured.bundle = self._bundles.setdefault(configured.bundle.token, configured.bundle)
        # Each trial unpickles a copy of its own, so that nothing it writes can reach a later one.
        task = replace(bare, **{name: pickle.loads(part) for name, part in pickled_fields.items()})
        yield from stream_trial(configured, task, prepared, order)

    def call(
        self, batch: CallBatch, item: Any, device: str, threads: int, driver_node_id: str
    ) -> tuple[bytes, float] | TrialOutcome:
        """Return the pickled result of the function of `batch` for `item` and the seconds it took, or the failure."""
        install_file_fetchers(batch.published_files, driver_node_id)
        clock, hardware = ImportClock(), limit_hardware("cpu" if device == "cpu" else "auto", threads)
        try:
            with hardware, limit_threads(threads), retain_freed_memory():
                if batch.token not in self._functions:
                    self._functions = {batch.token: pickle.loads(batch.function)}
                with clock.running():
                    result = self._functions[batch.token](item)
            return pickle.dumps(result, pickle.HIGHEST_PROTOCOL), clock.seconds
        except (Exception, SystemExit) as error:
            return TrialOutcome.from_error(error)


def fetch_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` with each reference to the object store replaced by its value."""
    return {name: ray.get(each) if isinstance(each, ray.ObjectRef) else each for name, each in arguments.items()}


class ObjectStoreCache:
    """Puts each method, graph, feature table and preparation in the object store once, and so once on each node.

    Workers then need neither the driver's files nor a network.
    """

    def __init__(self) -> None:
        self._references: WeakKeyDictionary[object, ray.ObjectRef] = WeakKeyDictionary()
        self._node_id = ray.get_runtime_context().get_node_id()

    def build_arguments(self, attempt: Attempt, order: TrialArguments) -> dict[str, Any]:
        """Return the keyword arguments of `Worker.run` for `attempt`."""
        job, prepared = attempt.trial.job, attempt.prepared
        task_fields = {each.name: getattr(job.task, each.name) for each in fields(Task)}
        references = {name: self._put(part) for name, part in task_fields.items() if hasattr(part, "digest")}
        return references | {
            "order": order,
            "published_files": job.preparation_request.published_files if job.preparation_request else {},
            "driver_node_id": self._node_id,
            "method": self._put(job.configured),
            "prepared": prepared and self._put(prepared, prepared.pickled),
            "bare": replace(job.task, **dict.fromkeys(references)),  # type: ignore[arg-type]
        }

    def _put(self, value: object, pickled: bytes | None = None) -> ray.ObjectRef:
        if value not in self._references:
            self._references[value] = ray.put(pickled or pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        return self._references[value]
