"""What the Triton tests run in processes of their own, since Triton reads TRITON_INTERPRET when it is imported."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from harness_datasets.catalog import load_dataset
from harness_datasets.features.vectors import load_features
from harness_datasets.task import Task
from harness_methods.contract import Runtime
from harness_methods.nn import kernel_cases
from harness_methods.nn.kernel_check import measure_error
from harness_methods.nn.kernels.dispatch import use_triton
from harness_methods.nn.training_step import TrainingStep
from harness_methods.registry import get_built_in_methods


def measure_case(name, options):
    """Return the error of a case in the interpreter, and the number of kernels that it launched."""
    from triton.runtime.interpreter import InterpretedFunction

    case = kernel_cases.CASES[name]
    with patch.object(InterpretedFunction, "run", autospec=True, side_effect=InterpretedFunction.run) as run:
        return measure_error(lambda inputs: case(inputs, **options), "cpu"), run.call_count


def compile_kernels(capability):
    """Return the name and the shared memory of each binary that the workers' check launches. Nothing runs."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    target, launch, binaries = GPUTarget("cuda", capability, 32), JITFunction.run, {}
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: target,
        )
    )

    def compile_only(self, *arguments, grid, warmup, **options):
        binary = launch(self, *arguments, grid=grid, warmup=True, **options)
        binaries[binary.hash] = binary

    with patch.object(JITFunction, "run", compile_only), use_triton():
        for case in kernel_cases.CASES.values():
            case(kernel_cases.InputFactory("cpu", torch.float32))
    return [(binary.name, binary.metadata.shared) for binary in binaries.values()]


def build_task(**options):
    dataset = load_dataset("synthetic:entities=120,categories=3")
    return Task(dataset.graph, dataset.seed_entities, load_features(dataset.graph, "corpus"), **options)


def run_short_trial(name, changes, uses_triton):
    """Return the losses that a trial logs, and its last picks."""
    method, losses = get_built_in_methods()[name], []
    runtime = Runtime(np.random.default_rng(0), log=lambda **values: losses.extend(map(float, values.values())))
    with use_triton() if uses_triton else nullcontext():
        task = build_task(iterations=2, picks_per_iteration=3)
        *_, picks = method.expand(task, replace(method.config, **changes), runtime)
    return losses, [pick[:3] for pick in picks]


class OperatorCounter(TorchDispatchMode):
    """Counts the torch operators that launch a kernel on a GPU."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += not (operation.is_view or any(word in operation.__name__ for word in ("unsafe", "empty")))
        return operation(*args, **(kwargs or {}))


def count_operators(round_number):
    """Return the operators in each of BootstrapGAN's losses and its backward pass. A Triton launch counts as one."""
    from triton.runtime.interpreter import InterpretedFunction

    method, counts, steps = get_built_in_methods()["bootstrapgan-no-pretrain"], {}, {}
    config = replace(method.config, rounds=round_number, epochs=1)
    with patch.object(TrainingStep, "__call__", lambda step: steps.update({step._loss.__name__: step})):
        list(method.expand(build_task(picks_per_iteration=2), config, Runtime(np.random.default_rng(0))))

    def count_launch(kernel, *arguments, **options):
        """Runs nothing, but leaves valid indices."""
        counter.count += 1
        with _disable_current_modes():
            for argument in arguments:
                if isinstance(argument, torch.Tensor) and argument.dtype == torch.int64:
                    argument.data.zero_()

    with use_triton(), patch.object(InterpretedFunction, "run", count_launch):
        for name, step in [*steps.items()] * 2:  # The first call fills lazy caches.
            step._optimizer.zero_grad()
            with OperatorCounter() as counter:
                step._loss().backward()
            counts[name] = counter.count
    return counts
