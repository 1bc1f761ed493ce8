import pytest
import torch

from harness_methods.nn.encoder import normalise
from harness_methods.nn.kernels.cpu.dense import Dropout
from methods import reference_implementations as reference


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("relus", [(True, False), (False, True), (False, False)])
@pytest.mark.parametrize(("width", "used_table_count"), [(50, 1), (70, 2)])
def test_kernel_matches_equation(training, relus, width, used_table_count):
    norm, tables = torch.nn.BatchNorm1d(width).train(training), reference.make_random_tensors((300, width), (17, width))
    reference.perturb_parameters(norm)

    def operator(entities, patterns, norm):
        return torch.cat(
            normalise((entities, patterns), norm, [Dropout(0.2, 1), Dropout(0.2, 2)], *relus)[:used_table_count]
        )

    reference.assert_kernel_matches_equation(operator, *((rows + 0.3).requires_grad_() for rows in tables), norm)
