"""Small seeded inputs on which each Triton kernel must agree with its equation.

A case calls fused operators and returns their outputs and gradients. `CASES` launches every binary that a built-in
method does. A case with dropout needs a width from 49 to 64, for which the CPU's mask and the GPU's are the same.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from harness_methods.nn.decoder import advance, unroll
from harness_methods.nn.encoder import attend, attend_both_ways, normalise
from harness_methods.nn.kernels.cpu.dense import Affine, AttentionWeights, Dropout
from harness_methods.nn.kernels.edges import Edges
from harness_methods.nn.losses import compute_discriminator_loss
from harness_methods.nn.scores import compute_bilinear_scores, compute_log_scores, standardise
from harness_methods.nn.selection import (
    EXCLUDED_PENALTY,
    UNMATCHED_PENALTY,
    PaddedPicks,
    count_matches,
    perturb_scores,
    select_picks,
)


class InputFactory:
    """Makes the same random inputs on any device and in any type, and differentiates by those that it made."""

    def __init__(self, device: str, dtype: torch.dtype) -> None:
        self.device, self.dtype, self.rng = device, dtype, np.random.default_rng(0)
        self._leaves: list[Tensor] = []

    def convert(self, values: np.ndarray) -> Tensor:
        if values.dtype.kind == "f":
            return torch.tensor(values.astype(np.float32), dtype=self.dtype, device=self.device)
        return torch.tensor(values, device=self.device)

    def make_table(self, *shape: int, scale: float = 1.0) -> Tensor:
        return self.convert(np.asarray(self.rng.normal(0, scale, shape)))

    def make_leaf(self, *shape: int, scale: float = 1.0) -> nn.Parameter:
        self._leaves.append(leaf := nn.Parameter(self.make_table(*shape, scale=scale)))
        return leaf

    def fill_module[Module: nn.Module](self, module: Module, scale: float) -> Module:
        module.to(self.device, self.dtype)
        for name, parameter in list(module.named_parameters()):
            setattr(module, name, self.make_leaf(*parameter.shape, scale=scale))
        return module

    def make_dropout(self, rate: float) -> Dropout:
        key = int(self.rng.integers(2**32))
        return Dropout(rate, key if self.device == "cpu" else self.convert(np.array(key)))

    def make_edges(self, shape: tuple[int, int], edge_count: int) -> Edges:
        """Return edges of six kinds. The first nodes of each side are hubs, and the last three are isolated."""
        ends = np.stack([self.rng.random(edge_count) ** 4 * (size - 3) for size in shape]).astype(np.int64)
        targets, sources = np.unique(ends, axis=1)
        kinds = self.rng.integers(6, size=len(targets))
        return Edges(self.convert(targets), self.convert(sources), shape, self.convert(kinds))

    def make_picks(self, entity_count: int, *shape: int) -> PaddedPicks:
        """Return distinct entities. The first category's last step has no filled slot if there are others."""
        entities = self.rng.permutation(entity_count)[: np.prod(shape)].reshape(shape)
        filled = self.rng.random(shape) < 0.8
        filled.reshape(-1, *shape[-2:])[-1, 0] &= shape[-2] == 1
        return PaddedPicks(self.convert(entities), self.convert(filled))

    def differentiate(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Return `outputs`, and then the gradients of a random linear function of them."""
        directions = [self.make_table(*output.shape) for output in outputs]
        return [*outputs, *torch.autograd.grad(outputs, self._leaves, directions, materialize_grads=True)]


Case = Callable[[InputFactory], list[Tensor]]


def run_attention(
    inputs: InputFactory,
    shape: tuple[int, int] = (150, 210),
    widths: tuple[int, int, int] = (50, 50, 50),
    rate: float = 0.1,
    has_kinds: bool = False,
    is_one_way: bool = False,
) -> list[Tensor]:
    """`widths` is that of each table and then the output's. One-way attention has biases, as BootstrapNet's does."""
    edges, width = inputs.make_edges(shape, 8 * shape[0]), widths[2]
    tables = [inputs.make_leaf(count, input_width) for count, input_width in zip(shape, widths[:2], strict=True)]

    def make_weights(target_width: int, source_width: int) -> AttentionWeights:
        sizes = target_width, target_width, source_width, source_width
        query, residual, key, value = (inputs.make_leaf(width, size, scale=size**-0.5) for size in sizes)
        if is_one_way:
            return AttentionWeights(Affine(query, inputs.make_leaf(width)), key, Affine(value, inputs.make_leaf(width)))
        kind_keys = inputs.make_leaf(6, width) if has_kinds else None
        return AttentionWeights(Affine(query), key, Affine(value), residual, inputs.make_leaf(), kind_keys)

    weights, dropouts = [make_weights(*widths[:2])], [inputs.make_dropout(rate), inputs.make_dropout(rate)]
    if is_one_way:
        return inputs.differentiate([attend(tables[0], tables[1], edges, weights[0], dropouts[0])])
    return inputs.differentiate(
        attend_both_ways(tables, edges, [*weights, make_weights(widths[1], widths[0])], dropouts)
    )


def run_normalisation(
    inputs: InputFactory,
    shape: tuple[int, int] = (170, 301),
    width: int = 50,
    relus: tuple[bool, bool] = (True, False),
    is_training: bool = True,
    used_count: int = 2,
) -> list[Tensor]:
    """Only the first `used_count` outputs have a gradient."""
    norm = inputs.fill_module(nn.BatchNorm1d(width), 1.0).train(is_training)
    dropouts = [inputs.make_dropout(0.1 if is_training and width > 48 else 0.0) for _ in shape]
    outputs = normalise([inputs.make_leaf(count, width) for count in shape], norm, dropouts, *relus)
    return [*inputs.differentiate(outputs[:used_count]), *(each for each in norm.buffers() if each.ndim)]


def run_dropout(inputs: InputFactory) -> list[Tensor]:
    return [inputs.make_dropout(0.3)(inputs.make_table(*shape)) for shape in ((1500,), (3, 20, 50))]


def run_selection(
    inputs: InputFactory, shape: tuple[int, int] = (5, 700), slot_count: int = 10, candidate_share: float = 0.5
) -> list[Tensor]:
    penalties = inputs.convert(UNMATCHED_PENALTY * (inputs.rng.random(shape) > candidate_share))
    picks = select_picks(inputs.make_table(*shape), inputs.make_table(*shape), penalties, slot_count)
    is_in_range = (picks.entities >= 0) & (picks.entities < shape[1])
    uniforms = inputs.convert(inputs.rng.random((shape[0] + 1, shape[1])))
    perturbed = perturb_scores(inputs.make_table(*shape, scale=3) + penalties, uniforms, 1e-3)
    return [picks.entities * picks.filled, picks.filled, is_in_range, *(each * (penalties == 0) for each in perturbed)]


def run_matching(
    inputs: InputFactory, shape: tuple[int, int] = (300, 2200), category_count: int = 3, min_match: int = 2
) -> list[Tensor]:
    links, picks = inputs.make_edges(shape, 5 * max(shape)), inputs.make_picks(10 * category_count, category_count, 10)
    penalties = inputs.convert(UNMATCHED_PENALTY * inputs.rng.integers(min_match + 1, size=(category_count, shape[0])))
    penalties = count_matches(penalties, links, *picks, min_match, -UNMATCHED_PENALTY, EXCLUDED_PENALTY)
    return [(penalties / UNMATCHED_PENALTY).clamp(max=min_match + 1)]


def run_recurrence(
    inputs: InputFactory, shape: tuple[int, int, int] = (3, 4, 10), width: int = 50, has_pooling: bool = True
) -> list[Tensor]:
    """`shape` is the number of steps, categories and slots."""
    embeddings, picks = inputs.make_leaf(200, width), inputs.make_picks(200, *shape)
    pooling = inputs.make_leaf(width, width, scale=width**-0.5) if has_pooling else None
    cell, states = inputs.fill_module(nn.GRUCell(width, width), width**-0.5), [embeddings.new_zeros(shape[1], width)]
    with torch.no_grad():
        for step in zip(*picks, strict=True):
            states.append(advance(states[-1], embeddings, PaddedPicks(*step), pooling, cell))
    return [states[-1], *inputs.differentiate([unroll(torch.stack(states[:-1]), embeddings, picks, pooling, cell)])]


def run_scores(inputs: InputFactory, shape: tuple[int, int, int] = (3, 4, 500), pick_count: int = 40) -> list[Tensor]:
    """`shape` is the number of steps, categories and entities."""
    queries, embeddings = inputs.make_leaf(*shape[:2], 50), inputs.make_leaf(shape[2], 50) + 0.5
    entities = inputs.make_picks(shape[2], shape[0], pick_count).entities
    with torch.no_grad():
        scores = compute_bilinear_scores(queries[0], inputs.make_table(50, 50), embeddings)
    return [scores, standardise(scores), *inputs.differentiate([compute_log_scores(queries, embeddings, entities)])]


def run_discriminator_loss(inputs: InputFactory, category_count: int = 4) -> list[Tensor]:
    real, fake = (inputs.make_picks(30 * category_count, category_count, count) for count in (13, 30))
    logits = inputs.make_leaf(category_count, 43, category_count, scale=2)
    return inputs.differentiate([compute_discriminator_loss(logits, real, fake)])


CASES: dict[str, Case] = {
    "attention": run_attention,
    "attention with edge kinds": partial(run_attention, has_kinds=True),
    "attention in one direction": partial(run_attention, rate=0.0, is_one_way=True),
    "normalisation": run_normalisation,
    "dropout": run_dropout,
    "selection": run_selection,
    "match counting": run_matching,
    "the decoder's recurrence": run_recurrence,
    "scores": run_scores,
    "the discriminator's loss": run_discriminator_loss,
}
