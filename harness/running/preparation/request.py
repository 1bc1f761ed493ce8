"""What identifies a preparation, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from harness.registry.configs import serialize_config
from harness.registry.serialization import ConfiguredMethod
from harness.running.trials.missing_inputs import explain_missing_inputs
from harness_datasets.queries import split_task
from harness_datasets.support.errors import InputError
from harness_datasets.support.hashes import compute_digest
from harness_datasets.support.remote import FileSet, list_published_files
from harness_datasets.task import Task
from harness_methods.contract import Method, Preparation


@dataclass(frozen=True, eq=False)
class PreparationResult:
    """The result of a preparation. Only trials refer to it, so it is freed with the last of them."""

    pickled: bytes
    """The arrays, from which each trial makes its own copy."""
    seconds: float
    field_hashes: dict[str, str]
    """A hash of each field of the task and the config that it depends on."""
    family: str
    input_states: dict[str, str]
    """The states of the files, variables and libraries that it read."""


@dataclass(frozen=True, eq=False)
class PreparationRequest:
    """One config's preparation for one task."""

    configured: ConfiguredMethod
    task: Task
    digest: str
    """The method's own hash of the inputs that the task and the config do not cover."""
    field_hashes: dict[str, str]
    """A hash of each field of the task and the config."""
    device: str
    """The trials' device for a preparation that runs on a worker, and otherwise empty."""
    published_files: dict[str, FileSet]
    """The models that the driver has fetched, for the trials' workers."""

    @cached_property
    def family(self) -> str:
        return compute_digest(
            self.configured.bundle.preparation_digest, self.digest, self.task.graph.digest, self.device
        )

    def is_satisfied_by(self, field_hashes: Mapping[str, str]) -> bool:
        return field_hashes.items() <= self.field_hashes.items()


def build_preparation_request(
    configured: ConfiguredMethod, task: Task, task_copy: Task, device: str = "cpu"
) -> PreparationRequest | None:
    """Return the request for the method's preparation on `task`, or None if it has none.

    The method's `prepare` receives `task_copy`, so that it cannot modify `task`. `device` is the trials'.
    """
    if configured.bundle.method.prepare is None:
        return None
    with configured.bundle.activate():
        preparation = call_prepare(configured.bundle.method, split_task(task_copy)[0], configured.config)
    if preparation is None:
        return None
    values = {f"config.{name}": value for name, value in serialize_config(configured.config).items()}
    for each in fields(task):
        value = getattr(task, each.name)
        values[f"task.{each.name}"] = (
            list(value.items()) if isinstance(value, dict) else getattr(value, "digest", value)
        )
    field_hashes = {name: compute_digest(value) for name, value in values.items()}
    digest, device = normalize_digest(preparation.digest), device if preparation.on_worker else ""
    return PreparationRequest(configured, task, digest, field_hashes, device, list_published_files())


def call_prepare(method: Method[Any], task: Task, config: Any) -> Preparation | None:
    with explain_missing_inputs(method):
        preparation = method.prepare(task, config) if method.prepare else None
    if preparation is not None and not isinstance(preparation, Preparation):
        raise InputError(f"prepare must return a Preparation or None, not a {type(preparation).__name__}")
    return preparation


def normalize_digest(value: object) -> str:
    try:
        return value if isinstance(value, str) else compute_digest(value)
    except TypeError:
        raise InputError(f"a Preparation's digest must be text or bytes, not a {type(value).__name__}") from None
