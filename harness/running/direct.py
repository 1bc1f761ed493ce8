"""Prepares, runs and validates one trial in this process, with no record. `check` and `expand` use it."""

import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from harness.options import ExecutionOptions
from harness.protocols.tasks import copy_task
from harness.registry.serialization import ConfiguredMethod
from harness.running.preparation import build_preparation_request, compute_result, load_cached_result
from harness.running.processes.process_setup import REPEATABLE_CUDA, set_environment_variables
from harness.running.trials.trial import run_trial
from harness_datasets.task import Task
from harness_methods.contract import Expansion, Input
from harness_methods.lexicon import check_expansion

NO_PROGRESS = nullcontext(lambda step_count: None)


def run_method(
    configured: ConfiguredMethod,
    task: Task,
    random_seed: int,
    progress: AbstractContextManager[Callable[[int], None]] = NO_PROGRESS,
    **runtime: Any,
) -> Expansion:
    """Return the method's last expansion of `task`, after validating every one. Exceptions propagate.

    The method gets only the inputs that it declares. `progress` is entered after the preparation, and gives a
    function that takes the number of yields so far. `runtime` holds fields of `Runtime`.
    """
    method = configured.bundle.method
    task = replace(
        task,
        features=task.features if Input.VECTORS in method.inputs else None,
        corpus=task.corpus if Input.CORPUS in method.inputs else None,
    )
    method.check_applies(task)
    request = build_preparation_request(configured, task, copy_task(task))
    result = request and (load_cached_result(request) or compute_result(request, ExecutionOptions()))
    expansion: Expansion = ()
    with configured.bundle.activate(), set_environment_variables(REPEATABLE_CUDA), progress as on_step:
        prepared = pickle.loads(result.pickled) if result else {}
        steps = run_trial(method, copy_task(task), configured.config, random_seed, prepared=prepared, **runtime)
        for step_count, step in enumerate(steps, 1):
            expansion = tuple(step.expansion)
            check_expansion(task, expansion)
            on_step(step_count)
    return expansion
