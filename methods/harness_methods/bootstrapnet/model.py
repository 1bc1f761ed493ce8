"""BootstrapNet's teacher and student, their losses, and their schedule."""

from collections.abc import Iterator
from math import log

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.special import entr

from harness_datasets.graph import Graph
from harness_methods.bootstrapnet import BootstrapNetConfig, kernels
from harness_methods.nn.config import NetworkConfig
from harness_methods.nn.decoder import (
    Decoder,
    compute_pairwise_cosines,
    evaluate,
    gather_padded_rows,
    gather_rows,
    roll_out,
)
from harness_methods.nn.encoder import attend
from harness_methods.nn.graph import GraphTensors, NodeFeatures, find_components, to_index_tensor
from harness_methods.nn.kernels.cpu.dense import Affine, AttentionWeights, Dropout, normalise_rows
from harness_methods.nn.kernels.dispatch import fused
from harness_methods.nn.kernels.edges import Edges
from harness_methods.nn.losses import compute_cross_entropy
from harness_methods.nn.network import GraphNetwork
from harness_methods.nn.random_source import RandomSource
from harness_methods.nn.selection import PaddedPicks, select_picks
from harness_methods.nn.training_step import TrainingStep, build_adam

NEAR_WEIGHT = 0.1


@fused(kernels.combine)
def combine(messages: Tensor, residual: Tensor, norm: nn.LayerNorm, dropout: Dropout) -> Tensor:
    return norm((dropout(messages) + residual).relu())


class AttentionLayer(nn.Module):
    """α_ij = softmax_j((Q x_i)·(K x_j) / √d),   x_i ← LayerNorm(ReLU(dropout(Σ_j α_ij V x_j) + R x_i)), all affine."""

    def __init__(
        self, target_width: int, source_width: int, config: NetworkConfig, random_source: RandomSource
    ) -> None:
        super().__init__()
        width = config.width
        self.query, self.residual = (random_source.init_glorot_normal(width, target_width) for _ in range(2))
        self.key, self.value = (random_source.init_glorot_normal(width, source_width) for _ in range(2))
        self.query_bias, self.residual_bias, self.value_bias = (
            random_source.init_uniform(input_width**-0.5, width)
            for input_width in (target_width, target_width, source_width)
        )
        self.norm = nn.LayerNorm(width, device=random_source.device)
        self.dropout, self.random_source = config.dropout, random_source

    def forward(self, targets: Tensor, sources: Tensor, edges: Edges) -> Tensor:
        query, value = Affine(self.query, self.query_bias), Affine(self.value, self.value_bias)
        messages = attend(targets, sources, edges, AttentionWeights(query, self.key, value), Dropout())
        residual = Affine(self.residual, self.residual_bias)(targets)
        return combine(messages, residual, self.norm, self.random_source.draw_dropout(self.dropout, self.training))


class AlternatingEncoder(nn.Module):
    """Each layer updates the patterns from the entities, then the entities from the updated patterns."""

    def __init__(self, input_width: int, config: NetworkConfig, random_source: RandomSource) -> None:
        super().__init__()
        widths = [input_width] + [config.width] * (config.layers - 1)
        self.pattern_updates = nn.ModuleList(AttentionLayer(width, width, config, random_source) for width in widths)
        self.entity_updates = nn.ModuleList(
            AttentionLayer(width, config.width, config, random_source) for width in widths
        )

    def forward(self, graph: GraphTensors) -> NodeFeatures:
        entities, patterns = graph.features
        for update_patterns, update_entities in zip(self.pattern_updates, self.entity_updates, strict=True):
            patterns = update_patterns(patterns, entities, graph.to_patterns)
            entities = update_entities(entities, patterns, graph.to_entities)
        return NodeFeatures(entities, patterns)


def compute_affinity(cosines: Tensor) -> Tensor:
    """Return g = (1 + cos) / 2, clamped above zero so that its logarithm is finite."""
    return ((1 + cosines) / 2).clamp(min=1e-12)


class StudentDecoder(Decoder):
    def compute_log_scores(self, states: Tensor, embeddings: Tensor, entities: Tensor) -> Tensor:
        return compute_affinity(self.compute_cosines(states, embeddings, entities)).log()


def compute_seed_loss(embeddings: Tensor, seed_entities: PaddedPicks) -> Tensor:
    """[Σ cos(seeds of different categories) − Σ cos(seeds of one) + Σ cos(categories' means)] / number of terms."""
    rows = gather_padded_rows(embeddings, seed_entities)
    normalized = normalize(rows, dim=-1)
    sums = normalized.sum(1)
    within = (sums.square().sum() - normalized.square().sum()) / 2
    between = (sums.sum(0).square().sum() - sums.square().sum()) / 2
    means, seed_count = compute_pairwise_cosines(rows.sum(1)), seed_entities.filled.sum()
    return (between - within + means.sum()) / (seed_count * (seed_count - 1) / 2 + len(means)).clamp(min=1)


class GraphLoss:
    """The weighted mean of cos over disconnected pairs, and of −cos over the edges of the 2N lowest-degree patterns."""

    def __init__(self, graph: Graph, config: BootstrapNetConfig, device: torch.device) -> None:
        labels = find_components(graph)
        component_count = max(side.max() for side in labels) + 1
        self._members = [
            Edges(to_index_tensor(side, device), torch.arange(len(side), device=device), (component_count, len(side)))
            for side in labels
        ]
        entities, patterns = graph.counts.nonzero()
        patterns_by_degree = np.argsort(np.bincount(patterns, minlength=len(graph.patterns)), kind="stable")
        is_near = np.isin(patterns, patterns_by_degree[: 2 * len(graph.entities)])
        self._near = Edges(
            to_index_tensor(entities[is_near], device), to_index_tensor(patterns[is_near], device), graph.counts.shape
        )
        self._far_weight, self._apart_weight = config.far_weight, config.apart_weight
        # With every unit vector the scalar 1, the sum of cosines counts the pairs.
        sizes = [torch.tensor(np.bincount(side, minlength=component_count))[:, None] for side in labels]
        self._total_weight = float(self._sum_disconnected_pairs(*sizes)) + NEAR_WEIGHT * len(self._near)

    def __call__(self, nodes: NodeFeatures) -> Tensor:
        normalized = [normalise_rows(rows) for rows in nodes]
        sums = [
            edges.aggregate(rows.new_ones(len(rows)), rows)
            for edges, rows in zip(self._members, normalized, strict=True)
        ]
        return (
            self._sum_disconnected_pairs(*sums) - NEAR_WEIGHT * self._near.dot(*normalized).sum()
        ) / self._total_weight

    def _sum_disconnected_pairs(self, entities: Tensor, patterns: Tensor) -> Tensor:
        """Return the weighted sum over ordered pairs in different components, from (components, width) sums."""
        others = self._far_weight * patterns + self._apart_weight * entities
        return (entities * (others.sum(0) - others)).sum()


def compute_confidence(values: Tensor, dim: int) -> Tensor:
    """Return 1 − H / (C ln C), where H = −Σ v ln v over the C categories along `dim`."""
    category_count = values.shape[dim]
    return 1 - entr(values).sum(dim) / (category_count * log(max(category_count, 2)))


class BootstrapNet(GraphNetwork[BootstrapNetConfig]):
    """The teacher is `encoder` and `head`. The student, `decoder`, only reads the encoder, so it needs no copy."""

    def build_networks(self) -> None:
        config, self.random_source = self.config, self.tensors.random_source
        self.encoder = AlternatingEncoder(self.tensors.feature_width, config, self.random_source)
        self.head = self.random_source.build_linear(config.width, self.tensors.category_count)
        self.head.weight = self.random_source.init_glorot_uniform(self.tensors.category_count, config.width)
        self.decoder = StudentDecoder(config.width, self.random_source)

    def train(self) -> Iterator[None]:
        config, seed_entities = self.config, self.tensors.seed_entities
        self._graph_loss = GraphLoss(self.task.graph, config, self.random_source.device)
        self._teacher_optimizer = build_adam([self.encoder, self.head], config.learning_rate, config.weight_decay)
        self._student_optimizer = build_adam([self.decoder], config.learning_rate, config.weight_decay)
        self.train_teacher(seed_entities, torch.ones_like(seed_entities.filled), config.first_teacher_steps)
        for round_number in range(1, config.rounds + 1):
            embeddings = self.compute_embeddings()
            self.train_student(embeddings, config.first_student_steps if round_number == 1 else config.round_steps)
            yield
            if round_number < config.rounds:
                members, weights = self.get_weighted_members(embeddings)
                self.train_teacher(members, weights, config.round_steps)

    def train_teacher(self, members: PaddedPicks, weights: Tensor, step_count: int) -> None:
        def compute_loss() -> Tensor:
            nodes = self.encoder(self.tensors.graph)
            rows = gather_rows(nodes.entities, members.entities)
            cross_entropies = compute_cross_entropy(
                self.head(self.random_source.draw_dropout(self.config.dropout)(rows)), members
            )
            regularisers = compute_seed_loss(nodes.entities, self.tensors.seed_entities) + self._graph_loss(nodes)
            return members.mean(weights * cross_entropies) + self.config.regulariser_weight * regularisers

        step = TrainingStep(self.tensors.context, self._teacher_optimizer, compute_loss, [self.encoder, self.head])
        step.run("teacher_loss", [self.config.learning_rate] * step_count)

    def train_student(self, embeddings: Tensor, step_count: int) -> None:
        """Σ_t [mean_{c<c′} cos(h_c, h_c′) − mean_picks w_e log g(ŷ_e, e)], with ŷ drawn once from the teacher."""
        probabilities = evaluate(self.head, embeddings).softmax(-1)
        labels, weights = (
            (probabilities.log() + self.random_source.draw_gumbel(*probabilities.shape)).argmax(-1),
            compute_confidence(probabilities, -1),
        )

        def compute_loss() -> Tensor:
            with torch.no_grad():
                noisy_embeddings = self.encoder(self.tensors.graph).entities
            rollout = roll_out(self.decoder, noisy_embeddings, self.tensors, self.tensors.iterations, self._select)
            states, picks = rollout.states, PaddedPicks.stack(rollout.steps)
            log_scores = self.decoder.compute_pick_log_scores(
                states, noisy_embeddings, picks, gather_rows(labels, picks.entities)
            )
            state_similarity = compute_pairwise_cosines(states)
            agreement = picks.mean(gather_rows(weights, picks.entities) * log_scores, (1, 2))
            return state_similarity.sum() / max(1, state_similarity.shape[1]) - agreement.sum()

        step = TrainingStep(self.tensors.context, self._student_optimizer, compute_loss, [self.decoder])
        step.run("student_loss", [self.config.learning_rate] * step_count)

    @torch.no_grad()
    def get_weighted_members(self, embeddings: Tensor) -> tuple[PaddedPicks, Tensor]:
        """Return the members and their weights: 1 for a seed entity, confidence · exp(−t/10) for a pick of step t."""
        tensors = self.tensors
        rollout = roll_out(self.decoder, embeddings, tensors, tensors.iterations)
        steps, states, picks = rollout.steps, rollout.states, PaddedPicks.stack(rollout.steps)
        scores = compute_affinity(self.decoder.compute_cosines(states, embeddings, picks.entities.flatten(1)))
        decay = (-torch.arange(1, len(steps) + 1, device=scores.device) / 10).exp()
        weights = (decay[:, None] * compute_confidence(scores, 1)).view_as(picks.entities)
        if not self.config.teacher_learns_picks:
            weights = torch.zeros_like(weights)
        return PaddedPicks.join([tensors.seed_entities, *steps]), torch.cat(
            [tensors.seed_entities.filled.to(weights.dtype), *weights], dim=1
        )

    def _select(self, cosines: Tensor, penalties: Tensor, slot_count: int) -> PaddedPicks:
        """Sample each entity's category in proportion to g, and return each category's top `slot_count`."""
        assignment = compute_affinity(cosines).log_() + self.random_source.draw_gumbel(*cosines.shape)
        return select_picks(assignment, cosines, penalties, slot_count)
