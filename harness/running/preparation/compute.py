"""Computes one preparation, in this process or with the help of workers."""

import pickle
from collections.abc import Mapping
from functools import partial

import numpy as np

from harness.options import ExecutionOptions
from harness.protocols.tasks import copy_task
from harness.registry.serialization import ConfiguredMethod
from harness.running.inputs.tracking import track_inputs
from harness.running.preparation.batches import Submit, map_remotely
from harness.running.preparation.cache import write_cache_entry
from harness.running.preparation.field_tracking import pickle_with_tracking, track_field_reads
from harness.running.preparation.request import PreparationRequest, PreparationResult, call_prepare, normalize_digest
from harness.running.processes.process_setup import ImportClock, limit_threads, retain_freed_memory
from harness.running.trials.trial import get_query_prefix
from harness_datasets.queries import QueryBatch, split_task
from harness_datasets.support.errors import InputError
from harness_datasets.support.hardware import limit_hardware
from harness_datasets.support.remote import use_executor
from harness_datasets.task import Task
from harness_methods.contract import Preparation


def compute_result(
    request: PreparationRequest, options: ExecutionOptions, cores: int | None = None, submit: Submit | None = None
) -> PreparationResult:
    """Compute and cache the result of `request`. Heavy work goes to `submit`, if given. Exceptions propagate."""
    bundle, read_fields = request.configured.bundle, set[str]()
    config = track_field_reads(request.configured.config, "config", read_fields)

    clock, worker_states = ImportClock(), dict[str, str]()
    executor = partial(map_remotely, submit, owner=bundle.owner, clock=clock) if submit else None

    def compute_arrays(preparation: Preparation) -> Mapping[str, np.ndarray]:
        if not (preparation.on_worker and executor):
            return preparation.compute()
        with tracker.paused():
            with pickle_with_tracking():
                pickled = bundle.dumps((preparation.compute, read_fields))
            function = partial(_compute_on_worker, request.configured)
            [(_, (arrays, fields, states))] = executor(function, [pickled], device=request.device)
        read_fields.update(fields)
        worker_states.update(states)
        return arrays

    def prepare(task: Task) -> tuple[Preparation | None, Mapping[str, np.ndarray]]:
        preparation = call_prepare(bundle.method, track_field_reads(copy_task(task), "task", read_fields), config)
        arrays = (compute_arrays(preparation) if preparation else None) or {}
        if not isinstance(arrays, Mapping):
            raise InputError(f"a preparation must give a dictionary of arrays, not a {type(arrays).__name__}")
        return preparation, arrays

    # With --device cuda the GPUs may all be on other nodes, so an encoder uses this node's hardware.
    hardware = limit_hardware("cpu" if "cpu" in (options.device, request.device) else "auto", cores)
    with (
        track_inputs(request.configured) as tracker,
        bundle.activate(),
        hardware,
        use_executor(executor),
        limit_threads(options.threads),
        retain_freed_memory(),
        tracker.including_this_thread(),
        clock.running(),
    ):
        first_task, *other_tasks = split_task(request.task)
        preparation, arrays = prepare(first_task)
        if isinstance(request.task, QueryBatch) and "task.seed_entities" in read_fields:
            parts = [arrays, *(prepare(task)[1] for task in other_tasks)]
            arrays = {get_query_prefix(index) + name: part[name] for index, part in enumerate(parts) for name in part}
            read_fields.add(
                "task.query_categories"
            )  # Only a batch has this field, so no other task takes these arrays.
        try:
            pickled = pickle.dumps(dict(arrays), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            raise InputError(f"a preparation must give a dictionary of arrays: {error}") from None
        states = tracker.collect_states() | worker_states
    prepared = PreparationResult(
        pickled,
        clock.seconds,
        {name: request.field_hashes[name] for name in sorted(read_fields)},
        request.family,
        states,
    )
    is_cacheable = all(
        isinstance(name, str) and type(array) is np.ndarray and not array.dtype.hasobject
        for name, array in arrays.items()
    )
    # If its inputs changed since the run was planned, this is not what the digest stands for.
    if (
        is_cacheable
        and preparation
        and normalize_digest(preparation.digest) == request.digest
        and not bundle.uncacheable_reasons
    ):
        write_cache_entry(request, prepared, arrays)
    return prepared


def _compute_on_worker(configured: ConfiguredMethod, pickled: bytes) -> tuple[object, set[str], dict[str, str]]:
    """Return the arrays of a pickled `Preparation.compute`, the fields that it read, and the states of its inputs."""
    with track_inputs(configured) as tracker, configured.bundle.activate():
        compute, read_fields = pickle.loads(pickled)
        with tracker.including_this_thread():
            arrays = compute()
        return arrays, read_fields, tracker.collect_states()
