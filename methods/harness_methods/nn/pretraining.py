"""GBN's two external stages: link prediction with L_con, then classification. Only the encoder is kept."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus

from harness_datasets.graph import Graph
from harness_datasets.support.cache import Arrays
from harness_datasets.support.hardware import get_usable_device
from harness_methods.nn.config import ExternalCorpus, PretrainedConfig
from harness_methods.nn.contrastive import ContrastiveLoss
from harness_methods.nn.device import flush_denormals, use_deterministic_algorithms
from harness_methods.nn.encoder import Encoder
from harness_methods.nn.graph import EdgeList, GraphTensors, to_index_tensor, to_node_features
from harness_methods.nn.random_source import RandomSource
from harness_methods.nn.training_step import apply_gradient_step, build_adam, compute_rate_factor, set_learning_rate

LEARNING_RATE = 1e-3
MASKED_EDGE_FRACTION = 0.1

Objective = tuple[nn.Module, Callable[[], Tensor]]
"""The prediction head for one corpus, and a function that computes its loss."""


def pretrain(
    corpora: list[ExternalCorpus],
    config: PretrainedConfig,
    encoder_class: type[Encoder],
    build_edges: Callable[[Graph], EdgeList],
    use_schedule: bool,
) -> Arrays:
    """Return the state dict of an encoder trained on `corpora`.

    All repeats share the result, as they share one checkpoint in the papers, so the random seed is fixed.
    """
    device = get_usable_device()
    random_source = RandomSource(np.random.default_rng(0), device)
    encoder = encoder_class(corpora[0].features.entities.shape[1], config, random_source)
    corpus_objectives = [
        _CorpusObjectives(corpus, build_edges(corpus.graph), encoder, random_source) for corpus in corpora
    ]

    def run_stage(objectives: list[Objective], epoch_count: int) -> None:
        optimizers = [build_adam([encoder, head], LEARNING_RATE, config.weight_decay) for head, _ in objectives]
        for epoch in range(epoch_count):
            for optimizer, (_, loss) in zip(optimizers, objectives, strict=True):
                if use_schedule:
                    set_learning_rate(
                        optimizer, LEARNING_RATE * compute_rate_factor(epoch, epoch_count, warm_up=0.1, floor=0.1)
                    )
                apply_gradient_step(optimizer, loss())

    with flush_denormals(), use_deterministic_algorithms(device):
        run_stage([corpus.build_self_supervised(config) for corpus in corpus_objectives], config.self_supervised_epochs)
        run_stage(
            [corpus.build_supervised() for corpus in corpus_objectives if corpus.has_labels], config.supervised_epochs
        )
    return {name: value.cpu().numpy() for name, value in encoder.state_dict().items()}


def load_pretrained(encoder: nn.Module, weights: Arrays) -> None:
    encoder.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


class _CorpusObjectives:
    """Builds the two pre-training objectives of one corpus."""

    def __init__(self, corpus: ExternalCorpus, edges: EdgeList, encoder: Encoder, random_source: RandomSource) -> None:
        self.corpus, self.edges, self.encoder, self.random_source = corpus, edges, encoder, random_source
        self.graph = GraphTensors.build(to_node_features(corpus.features, random_source.device), edges)
        self.has_labels = bool((corpus.labels >= 0).any())

    def build_self_supervised(self, config: PretrainedConfig) -> Objective:
        head = self.random_source.build_mlp(2 * self.encoder.width, 1, nn.LeakyReLU())
        contrastive = ContrastiveLoss(self.corpus.graph, config.contrastive_pairs, self.random_source)
        return (
            head,
            lambda: config.contrastive_weight * contrastive(self.encoder(self.graph)) + self._compute_link_loss(head),
        )

    def build_supervised(self) -> Objective:
        labels = self.corpus.labels
        head = self.random_source.build_mlp(self.encoder.width, labels.max() + 1, nn.LeakyReLU())
        entities, targets = map(
            partial(to_index_tensor, device=self.random_source.device),
            (np.flatnonzero(labels >= 0), labels[labels >= 0]),
        )
        return head, lambda: cross_entropy(head(self.encoder(self.graph).entities.index_select(0, entities)), targets)

    def _compute_link_loss(self, head: nn.Module) -> Tensor:
        """Mask a random fraction of the edges, and return the loss of classifying them against random non-edges."""
        rng, counts = self.random_source.rng, self.corpus.graph.counts
        is_masked = rng.permutation(len(self.edges.entities)) < MASKED_EDGE_FRACTION * len(self.edges.entities)
        nodes = self.encoder(GraphTensors.build(self.graph.features, self.edges.select(~is_masked)))
        random_pairs = EdgeList(*(rng.integers(size, size=is_masked.sum()) for size in counts.shape))

        def compute_mean_loss(pairs: EdgeList, sign: int) -> Tensor:
            endpoint_rows = (
                rows.index_select(0, to_index_tensor(endpoints, rows.device))
                for rows, endpoints in zip(nodes, pairs[:2], strict=True)
            )
            logits = head(torch.cat(list(endpoint_rows), dim=1))
            return softplus(-sign * logits).sum() / max(1, len(logits))

        non_edges = random_pairs.select(counts[random_pairs.entities, random_pairs.patterns] == 0)
        return (compute_mean_loss(self.edges.select(is_masked), 1) + compute_mean_loss(non_edges, -1)) / 2
