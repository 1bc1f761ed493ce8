"""Every random draw of a neural trial, derived from the trial's one generator."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from harness_methods.nn.kernels.cpu.dense import Dropout
from harness_methods.nn.kernels.dispatch import is_triton_active


class RandomSource:
    """Creates parameters and random tensors. Initial weights are the same on every device; other draws are not."""

    def __init__(self, rng: np.random.Generator, device: str | torch.device = "cpu") -> None:
        self.rng = np.random.Generator(np.random.SFC64(rng.integers(2**63)))
        self.device = torch.device(device)
        self.generator: torch.Generator | None = None
        if self.device.type == "cuda":
            self.generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**63)))

    def to_parameter(self, values: np.ndarray) -> nn.Parameter:
        return nn.Parameter(torch.tensor(values, dtype=torch.get_default_dtype(), device=self.device))

    def init_uniform(self, bound: float, *shape: int) -> nn.Parameter:
        return self.to_parameter(self.rng.uniform(-bound, bound, shape))

    def init_glorot_uniform(self, output_width: int, input_width: int) -> nn.Parameter:
        return self.init_uniform(math.sqrt(6 / (output_width + input_width)), output_width, input_width)

    def init_glorot_normal(self, output_width: int, input_width: int) -> nn.Parameter:
        return self.to_parameter(
            self.rng.normal(0, math.sqrt(2 / (output_width + input_width)), (output_width, input_width))
        )

    def init_orthogonal(self, row_count: int, width: int) -> nn.Parameter:
        return self.to_parameter(np.linalg.qr(self.rng.normal(size=(width, row_count))).Q.T.copy())

    def build_linear(self, input_width: int, output_width: int) -> nn.Linear:
        """Return a linear layer with torch's default initialisation."""
        layer = nn.Linear(input_width, output_width, device="meta")
        layer.weight, layer.bias = (
            self.init_uniform(input_width**-0.5, output_width, input_width),
            self.init_uniform(input_width**-0.5, output_width),
        )
        return layer

    def build_mlp(self, input_width: int, output_width: int, activation: nn.Module) -> nn.Sequential:
        """Return two layers with a hidden width of `input_width // 2`, Glorot weights and zero biases."""
        layers = (
            nn.Linear(input_width, input_width // 2, device="meta"),
            nn.Linear(input_width // 2, output_width, device="meta"),
        )
        for layer in layers:
            layer.weight = self.init_glorot_uniform(layer.out_features, layer.in_features)
            layer.bias = self.to_parameter(np.zeros(layer.out_features))
        return nn.Sequential(layers[0], activation, layers[1])

    def build_gru_cell(self, width: int) -> nn.GRUCell:
        """Return a GRU cell with torch's default initialisation."""
        cell = nn.GRUCell(width, width, device="meta")
        for name, placeholder in list(cell.named_parameters()):
            setattr(cell, name, self.init_uniform(width**-0.5, *placeholder.shape))
        return cell

    def draw_uniform(self, *shape: int) -> Tensor:
        """Return a tensor of `shape`, uniform on [0, 1)."""
        if self.device.type == "cpu":
            return torch.from_numpy(self.rng.random(shape, dtype=np.float32))
        return torch.rand(shape, device=self.device, generator=self.generator)

    def draw_gumbel(self, *shape: int) -> Tensor:
        return to_gumbel(self.draw_uniform(*shape))

    def draw_dropouts(self, rate: float, count: int) -> list[Dropout]:
        """Return `count` new masks. A GPU draws its own keys, since a replayed graph cannot advance the host's."""
        if rate == 0:
            return [Dropout()] * count
        if self.device.type == "cpu":
            return [Dropout(rate, self.rng.bit_generator.random_raw() >> 32) for _ in range(count)]
        if not is_triton_active():
            return [Dropout(rate, self.generator)] * count
        keys = torch.randint(2**32, (count,), device=self.device, generator=self.generator)
        return [Dropout(rate, key) for key in keys]

    def draw_dropout(self, rate: float, training: bool = True) -> Dropout:
        return self.draw_dropouts(rate if training else 0, 1)[0]


def to_gumbel(uniforms: Tensor) -> Tensor:
    """Return Gumbel noise. The n largest of log-weight + noise are a draw of n without replacement."""
    return uniforms.clamp(min=1e-20).log_().neg_().log_().neg_()
