import numpy as np
import pytest
import torch

from harness_methods.bootstrapnet.model import StudentDecoder
from harness_methods.contract import Runtime
from harness_methods.gbn.model import CosineDecoder
from harness_methods.nn.decoder import TaskTensors, advance, roll_out
from harness_methods.nn.graph import EdgeList
from harness_methods.nn.kernel_cases import InputFactory, run_recurrence
from methods import reference_implementations as reference


@pytest.mark.parametrize("has_pooling", [True, False])
def test_kernel_matches_equation(has_pooling):
    actual, expected = (
        run_recurrence(InputFactory("cpu", dtype), width=6, has_pooling=has_pooling)
        for dtype in (torch.float32, torch.float64)
    )
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("has_pooling", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "equations"])
def test_batched_rollout_gradient_matches_sequential_steps(task, has_pooling, dtype):
    tensors = TaskTensors.build(task, EdgeList.from_graph(task.graph), 2, Runtime(np.random.default_rng(0)))
    decoder = (CosineDecoder if has_pooling else StudentDecoder)(reference.WIDTH, tensors.random_source).to(dtype)
    embeddings = reference.make_random_tensors((27, reference.WIDTH))[0].to(dtype).requires_grad_()
    rollout = roll_out(decoder, embeddings, tensors, 6)
    states = [embeddings.new_zeros(3, reference.WIDTH)]
    for step, picks in enumerate([tensors.seed_entities, *rollout.steps[:-1]]):
        states.append(
            advance(states[-1], embeddings, picks, decoder.compute_pooling_matrix() if step else None, decoder.cell)
        )
    leaves = [embeddings, *decoder.parameters()]
    gradients = (torch.autograd.grad(value.sin().sum(), leaves) for value in (rollout.states, torch.stack(states[1:])))
    torch.testing.assert_close(*gradients)
