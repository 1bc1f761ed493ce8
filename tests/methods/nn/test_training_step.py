"""What a CUDA graph needs of a training step, checked without a GPU; and the real thing where there is one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from harness_datasets.catalog import load_dataset
from harness_datasets.features.vectors import load_features
from harness_datasets.task import Task
from harness_methods.contract import Runtime
from harness_methods.nn import network, replay
from harness_methods.nn.kernel_check import check_kernels
from harness_methods.nn.kernels import dispatch, edges
from harness_methods.nn.kernels.cpu import dense
from harness_methods.nn.random_source import RandomSource
from harness_methods.nn.training_step import TrainingContext, TrainingStep, build_adam
from harness_methods.registry import get_built_in_methods

NAMES = [
    "bootstrapgan",
    "bootstrapgan-no-refine",
    "bootstrapgan-no-global-refine",
    "bootstrapgan-guided",
    "gbn",
    "bootstrapnet",
]
HOST_SYNCS = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "index", "is_nonzero", "equal"}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def run_method(name, task, device="cpu", may_capture=True, **changes):
    method = get_built_in_methods()[name]
    config = replace(method.config, **{**method.quick, **changes, **({"external": ()} if name == "gbn" else {})})
    return list(
        method.expand(
            task, config, Runtime(np.random.default_rng(0), device, note=pytest.fail, may_capture=may_capture)
        )
    )


def disable_cpu_kernels(monkeypatch):
    """As on a GPU: the equations run, and dropout draws on the device."""
    for module in (dispatch, dense, edges):
        monkeypatch.setattr(module, "has_cpu_kernels", lambda values: False)
    monkeypatch.setattr(dense.Dropout, "__call__", lambda self, values: torch.nn.functional.dropout(values, self.rate))


class OperationTrace(TorchDispatchMode):
    """Each operation's name, with the shapes and plain numbers that a captured graph would freeze."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        constants = [getattr(leaf, "shape", leaf) for leaf in tree_leaves((args, kwargs))]
        if operation.namespace != "profiler":
            self.calls.append((operation.overloadpacket.__name__, constants))
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", NAMES)
def test_captured_steps_have_static_operations_and_no_host_sync(name, task, monkeypatch):
    traces = {}
    disable_cpu_kernels(monkeypatch)

    def call_with_trace(self):
        self._call_count += 1
        if self._call_count == 1:  # fills lazy caches, as on a GPU
            return self._function()
        with OperationTrace() as trace:
            self._function()
        assert not HOST_SYNCS & {operation for operation, _ in trace.calls}
        assert all(
            constants[-1] is not None for operation, constants in trace.calls if operation == "repeat_interleave"
        )
        assert trace.calls == traces.setdefault(self, trace.calls)

    monkeypatch.setattr(replay.ReplayedFunction, "__call__", call_with_trace)
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: None)
    monkeypatch.setattr(torch.optim.RMSprop, "step", lambda self: None)
    monkeypatch.setattr(RandomSource, "draw_uniform", lambda self, *shape: torch.rand(shape))
    run_method(name, task, layers=2, **({"rounds": 2, "epochs": 2, "steps_per_epoch": 2} if "gan" in name else {}))
    assert len(traces) >= 2


class SingleDeviceCheck(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.ndim]
        assert len({tensor.device for tensor in tensors}) <= 1, operation
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", NAMES)
def test_training_keeps_all_tensors_on_the_device(name, task, monkeypatch):
    """The meta device stands in for a GPU. Only reporting an expansion may read from it."""
    monkeypatch.setattr(network, "expand_greedily", lambda decoder, embeddings, tensors: embeddings.device.type)
    monkeypatch.setattr(network, "write_weights", lambda *arguments: None)
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: None)
    monkeypatch.setattr(torch.optim.RMSprop, "step", lambda self: None)
    monkeypatch.setattr(edges, "index2ptr", lambda index, size: index.new_empty(size + 1))
    steps = ("steps_per_epoch", "warm_up_steps", "encoder_steps", "decoder_steps", "first_steps", "round_steps")
    config = get_built_in_methods()[name].config
    single_steps = {
        field: 1 for field in (*steps, "first_teacher_steps", "first_student_steps") if hasattr(config, field)
    }
    with SingleDeviceCheck():
        assert set(run_method(name, replace(task, iterations=2), "meta", layers=2, **single_steps)) == {"meta"}


def take_five_steps(capture=None, notes=None):
    """`capture` stands in for the GPU's."""
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
    context = TrainingContext(Runtime(np.random.default_rng(0), note=lambda text: notes.append(text)))
    step = TrainingStep(context, build_adam([module], 0.1, 0), lambda: module(torch.eye(3)).sin().sum(), [module])
    if capture:
        context.graphs.is_enabled, context.graphs.capture = True, capture
    loss = step.repeat(5)
    assert context.graphs.is_enabled == bool(capture and not notes)
    return loss, module.state_dict()


def fail_capture(function):
    raise RuntimeError("operation not permitted when stream is capturing")


def test_correct_capture_is_replayed_without_extra_steps():
    replays = []
    state = take_five_steps(lambda function: lambda: replays.append(function()))
    torch.testing.assert_close(state, take_five_steps(), rtol=0, atol=0)
    assert len(replays) == 4


@pytest.mark.parametrize(
    "capture", [fail_capture, lambda function: lambda: None, lambda function: lambda: [function() for _ in range(2)]]
)
def test_failed_or_incorrect_capture_falls_back_to_eager_result(capture):
    notes = []
    state = take_five_steps(capture, notes)
    assert ["without CUDA graphs" in note for note in notes] == [True]
    torch.testing.assert_close(state, take_five_steps(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("device", "may_capture", "expected"), [("cuda", True, True), ("cuda", False, False), ("cpu", True, False)]
)
def test_capture_requires_gpu_and_may_capture(device, may_capture, expected):
    assert (
        TrainingContext(Runtime(np.random.default_rng(0), device, may_capture=may_capture)).graphs.is_enabled
        == expected
    )


def test_logged_losses_are_spaced_and_keep_their_values():
    logged, weight = [], torch.nn.ParameterList([torch.zeros(())])
    context = TrainingContext(Runtime(np.random.default_rng(0), log=lambda loss: logged.append(loss)))
    TrainingStep(context, torch.optim.SGD(weight), lambda: weight[0] * 1, [weight]).run("loss", [1.0] * 25)
    assert [loss.item() for loss in logged] == [-4, -14, -24]
    assert not any(loss.requires_grad for loss in logged)


@needs_gpu
@pytest.mark.parametrize("name", NAMES)
def test_on_a_gpu_captured_trials_repeat_and_equal_eager_ones(name):
    data = load_dataset("synthetic:entities=2000")
    task = Task(data.graph, data.seed_entities, load_features(data.graph, "corpus"))
    captured = run_method(name, task, "cuda")
    assert run_method(name, task, "cuda") == captured
    assert run_method(name, task, "cuda", may_capture=False) == captured


@needs_gpu
def test_on_a_gpu_triton_kernels_agree_with_their_equations():
    assert check_kernels("cuda") is None
