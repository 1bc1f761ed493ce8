from itertools import combinations

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, layer_norm

from harness_methods.bootstrapnet import BootstrapNetConfig
from harness_methods.bootstrapnet.model import (
    AlternatingEncoder,
    BootstrapNet,
    GraphLoss,
    combine,
    compute_confidence,
    compute_seed_loss,
)
from harness_methods.contract import Runtime
from harness_methods.nn.graph import NodeFeatures, find_components
from harness_methods.nn.kernels.cpu.dense import Dropout
from methods import reference_implementations as reference

CONFIG = BootstrapNetConfig(width=6, dropout=0.0, far_weight=0.2, apart_weight=0.7)


def test_entities_read_the_already_updated_patterns(task, tensors):
    encoder = AlternatingEncoder(6, CONFIG, tensors.random_source)
    reference.perturb_parameters(encoder)

    def update(layer, targets, sources, linked):
        def affine(rows, weight, bias):
            return rows @ weight.T + bias

        queries, keys = affine(targets, layer.query, layer.query_bias), affine(sources, layer.key, torch.arange(6))
        alpha = (queries @ keys.T / 6**0.5).masked_fill(linked == 0, -torch.inf).softmax(1)
        rows = alpha @ affine(sources, layer.value, layer.value_bias) + affine(
            targets, layer.residual, layer.residual_bias
        )
        return layer_norm(rows.relu(), (6,), layer.norm.weight, layer.norm.bias)

    linked, entities, patterns = reference.to_dense(task)
    for to_patterns, to_entities in zip(encoder.pattern_updates, encoder.entity_updates, strict=True):
        patterns = update(to_patterns, patterns, entities, linked.T)
        entities = update(to_entities, entities, patterns, linked)
    reference.assert_same_with_gradients(encoder(tensors.graph).entities, entities, encoder)


def test_regularisers_equal_the_sums_over_listed_pairs(task, tensors):
    tables = torch.nn.ParameterList(tensors.random_source.init_uniform(1, size, 4) for size in task.graph.counts.shape)
    entities, patterns = tables
    seeds = [(c, e) for c, group in enumerate(task.seed_entities.values()) for e in group]
    terms = [
        (-1 if c == d else 1) * reference.compute_cosine(entities[e], entities[f])
        for (c, e), (d, f) in combinations(seeds, 2)
    ]
    terms += reference.compute_pairwise_cosines(
        [entities[list(group)].mean(0) for group in task.seed_entities.values()]
    )
    reference.assert_same_with_gradients(
        compute_seed_loss(entities, tensors.seed_entities), torch.stack(terms).mean(), tables
    )

    entity_components, pattern_components = find_components(task.graph)
    far = cosine_similarity(entities[:, None], patterns, dim=2)[entity_components[:, None] != pattern_components]
    apart = cosine_similarity(entities[:, None], entities, dim=2)[entity_components[:, None] != entity_components]
    near = cosine_similarity(entities[:, None], patterns, dim=2)[task.graph.adjacency.toarray() > 0]
    expected = (0.2 * far.sum() + 0.7 * apart.sum() - 0.1 * near.sum()) / (
        0.2 * len(far) + 0.7 * len(apart) + 0.1 * len(near)
    )
    reference.assert_same_with_gradients(
        GraphLoss(task.graph, CONFIG, tensors.random_source.device)(NodeFeatures(*tables)), expected, tables
    )


def test_confidence_divides_the_entropy_by_c_ln_c():
    assert compute_confidence(torch.tensor([[0.25] * 4, [1.0, 0, 0, 0]]), 1).tolist() == pytest.approx([0.75, 1])


@pytest.mark.parametrize("learns", [False, True])
def test_picks_have_zero_weight_unless_teacher_learns_picks(task, tensors, learns):
    trainer = BootstrapNet(
        task, BootstrapNetConfig(width=6, teacher_learns_picks=learns), Runtime(np.random.default_rng(0))
    )
    trainer.tensors = tensors
    trainer.build_networks()
    members, weights = trainer.get_weighted_members(trainer.encoder(trainer.tensors.graph).entities)
    assert weights[:, :3][members.filled[:, :3]].tolist() == [1] * 8
    pick_weights = weights[:, 3:][members.filled[:, 3:]]
    assert len(pick_weights) > 0
    assert ((pick_weights > 0) & (pick_weights < np.exp(-0.1))).all() if learns else not pick_weights.any()


@pytest.mark.parametrize("width", [6, 50, 70])
def test_layer_norm_kernel_matches_equation(width):
    norm, tables = torch.nn.LayerNorm(width), reference.make_random_tensors((33, width), (33, width))
    reference.perturb_parameters(norm)
    inputs = *(rows.requires_grad_() for rows in tables), norm
    reference.assert_kernel_matches_equation(lambda *arguments: combine(*arguments, Dropout(0.5, 7)), *inputs)
