"""The papers' equations with dense matrices and loops: the reference for the tests of the graph networks."""

import copy
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch

from harness_datasets.graph import Graph
from harness_datasets.task import Features, Task
from harness_methods.nn.encoder import Encoder
from harness_methods.nn.graph import EdgeList, GraphTensors, to_node_features
from harness_methods.nn.random_source import RandomSource

WIDTH = 6


def build_small_task(random_seed=0, entity_count=24, pattern_count=30, feature_width=WIDTH, **changes):
    """Return a task with three components and three unequal seed lists, whose last steps run out of candidates."""
    rng = np.random.default_rng(random_seed)
    adjacency = rng.random((entity_count, pattern_count)) < 0.15
    adjacency[np.arange(entity_count), rng.integers(pattern_count, size=entity_count)] = True
    adjacency[rng.integers(entity_count, size=pattern_count), np.arange(pattern_count)] = True
    slots = ("@ENTITY p{:02}", "p{:02} @ENTITY x", "p{:02} @ENTITY")
    edges = [(f"e{e:02}", slots[p % 3].format(p), 1) for e, p in zip(*adjacency.nonzero(), strict=True)]
    graph = Graph.from_edges([*edges, ("y1", "q @ENTITY", 1), ("y2", "q @ENTITY", 1), ("z", "r @ENTITY", 1)])
    tables = (rng.standard_normal((size, feature_width), dtype=np.float32) for size in graph.counts.shape)
    task = Task(graph, {"a": (0, 1, 2), "b": (3, 4), "c": (5, 6, 7)}, Features("random", *tables, ""), 4, 2)
    return replace(task, **changes)


def to_dense(task):
    """Return the adjacency matrix and both feature matrices, in float64."""
    tables = task.graph.adjacency.toarray(), task.features.entities, task.features.patterns
    return (torch.tensor(table, dtype=torch.float64) for table in tables)


def attend(layer, targets, sources, adjacency, dropout_mask=1.0):
    query, key, value, residual = layer.query, layer.key, layer.value, layer.residual
    scores = (targets @ query.T) @ (sources @ key.T).T / WIDTH**0.5
    alpha = scores.masked_fill(adjacency == 0, -torch.inf).softmax(1) * dropout_mask
    return (1 + layer.epsilon) * targets @ residual.T + alpha @ sources @ value.T


def apply_batch_norm(norm, rows, training):
    mean, variance = (rows.mean(0), rows.var(0, correction=0)) if training else (norm.running_mean, norm.running_var)
    return (rows - mean) / (variance + 1e-5).sqrt() * norm.weight + norm.bias


def encode(encoder, task, training=True, masks=None):
    """`masks` yields each layer's three dropout masks: on the entities' α, on the patterns' α, on the output."""
    adjacency, entities, patterns = to_dense(task)
    for to_entities, to_patterns, norm in zip(
        encoder.entity_updates, encoder.pattern_updates, encoder.norms, strict=True
    ):
        layer_masks = next(masks) if masks else (1.0, 1.0, 1.0)
        rows = torch.cat(
            [
                attend(to_entities, entities, patterns, adjacency, layer_masks[0]),
                attend(to_patterns, patterns, entities, adjacency.T, layer_masks[1]),
            ]
        )
        entities, patterns = (apply_batch_norm(norm, rows.relu(), training) * layer_masks[2]).split(
            list(adjacency.shape)
        )
    return entities, patterns


def find_candidates(task, members, min_match):
    """Return the set of candidate entities of each category."""
    entity_patterns = [set(row.nonzero()[0]) for row in task.graph.adjacency.toarray()]
    excluded = {*task.rejected, *task.withheld, *(entity for group in members for entity in group)}
    return [
        {
            entity
            for entity, patterns in enumerate(entity_patterns)
            if entity not in excluded and sum(bool(patterns & entity_patterns[member]) for member in group) >= min_match
        }
        for group in members
    ]


def select_greedily(scores, candidates, picks_per_iteration):
    def get_best_category(entity):
        return max((c for c, group in enumerate(candidates) if entity in group), key=lambda c: scores[c, entity].item())

    return [
        sorted(
            (entity for entity in group if get_best_category(entity) == c), key=lambda entity: -scores[c, entity].item()
        )[:picks_per_iteration]
        for c, group in enumerate(candidates)
    ]


def decode(decoder, embeddings, task, min_match, length):
    """Return the states, the matrix of ℓ_t(c, e), and the picks, for each greedy step of BootstrapGAN's decoder."""
    members = [list(group) for group in task.seed_entities.values()]
    last_picks, states, steps = members, torch.zeros(len(members), WIDTH), []
    for t in range(length):
        inputs = []
        for state, group in zip(states, last_picks, strict=True):
            rows = embeddings[group]
            scores = (rows @ decoder.pool_entity.T) @ (decoder.pool_state @ state) / (WIDTH // 2) ** 0.5
            inputs.append(rows.mean(0) if t == 0 else scores.softmax(0) @ rows)
        states = decoder.cell(torch.stack(inputs), states)
        raw = (states @ decoder.score_state.T) @ (embeddings @ decoder.score_entity.T).T
        scores = (raw - raw.mean()) / raw.std()
        last_picks = select_greedily(scores, find_candidates(task, members, min_match), task.picks_per_iteration)
        members = [group + new for group, new in zip(members, last_picks, strict=True)]
        steps.append((states, scores.log_softmax(1) + scores.log_softmax(0), last_picks))
    return steps


def compute_cosine(first, second):
    return first @ second / (first.norm() * second.norm())


def compute_pairwise_cosines(rows):
    return torch.stack([compute_cosine(first, second) for first, second in combinations(rows, 2)])


def to_lists(slots):
    return [entities[filled].tolist() for entities, filled in zip(*slots, strict=True)]


def perturb_parameters(*networks):
    """Perturb ε, biases and BatchNorm, because their initial values of 0 and 1 would hide a missing term."""
    generator = torch.Generator().manual_seed(0)
    for network in networks:
        for value in network.state_dict().values():
            if value.ndim < 2 and value.is_floating_point():
                value += 0.3 * torch.rand(value.shape, generator=generator)


def assert_same_with_gradients(actual, expected, *networks):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-10)
    parameters = [parameter for network in networks for parameter in network.parameters()]
    direction = torch.randn(actual.shape, generator=torch.Generator().manual_seed(1))
    gradients = [
        torch.autograd.grad(value, parameters, direction, materialize_grads=True) for value in (actual, expected)
    ]
    assert max(gradient.abs().max() for gradient in gradients[1]) > 1e-3
    torch.testing.assert_close(*gradients, rtol=1e-7, atol=1e-9)


def make_random_tensors(*shapes, random_seed=0):
    generator = torch.Generator().manual_seed(random_seed)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def assert_kernel_matches_equation(operator, *inputs):
    """`operator(*inputs)` in float32, which runs the kernels, against float64, which runs the equations.

    The inputs are tensors and modules. Outputs, gradients and the modules' buffers must all agree.
    """

    def run_operator(dtype):
        copies = [copy.deepcopy(argument).to(dtype) for argument in inputs]
        modules = [argument for argument in copies if isinstance(argument, torch.nn.Module)]
        leaves = [argument for argument in copies if isinstance(argument, torch.Tensor) and argument.requires_grad]
        leaves += [parameter for module in modules for parameter in module.parameters()]
        output = operator(*copies)
        (direction,) = make_random_tensors(output.shape, random_seed=1)
        gradients = torch.autograd.grad(output, leaves, direction.to(dtype), materialize_grads=True)
        buffers = [value for module in modules for value in module.buffers() if value.is_floating_point()]
        return [value.double() for value in (output, *gradients, *buffers)]

    for actual, expected in zip(run_operator(torch.float32), run_operator(torch.float64), strict=True):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4 * max(1, expected.abs().max().item()))


def build_encoder_and_graph(task, config, encoder_class=Encoder, edge_list=None):
    random_source = RandomSource(np.random.default_rng(0))
    encoder = encoder_class(task.features.entities.shape[1], config, random_source)
    perturb_parameters(encoder)
    return encoder, GraphTensors.build(
        to_node_features(task.features, random_source.device), edge_list or EdgeList.from_graph(task.graph)
    )
