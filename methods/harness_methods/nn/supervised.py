"""Supervised stages of BootstrapGAN and GBN: fit a classifier to the seed entities, then a decoder to its labels."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from harness_datasets.graph import Graph
from harness_methods.nn.config import PretrainedConfig
from harness_methods.nn.contrastive import ContrastiveLoss
from harness_methods.nn.decoder import (
    Decoder,
    Rollout,
    TaskTensors,
    compute_pairwise_cosines,
    evaluate,
    gather_rows,
    roll_out,
)
from harness_methods.nn.losses import compute_cross_entropy, compute_entropy
from harness_methods.nn.selection import PaddedPicks, Selector
from harness_methods.nn.training_step import TrainingStep, build_adam


def compute_pseudo_labels(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return each entity's most likely category ŷ_e, and its weight w_e = 1 − H(e) / max H."""
    entropies = compute_entropy(logits)
    return logits.argmax(-1), 1 - entropies / entropies.max().clamp(min=1e-12)


def compute_imitation_loss(
    decoder: Decoder, embeddings: Tensor, rollout: Rollout, labels: Tensor, weights: Tensor
) -> Tensor:
    """Σ_t exp(−(t−1)/K) · mean_picks [−w_e ℓ_t(ŷ_e, e)] + mean_t mean_{c<c′} softplus(cos(h_c, h_c′)).

    The target is the classifier's label, not the category that picked the entity.
    """
    states, picks = rollout.states, PaddedPicks.stack(rollout.steps)
    log_scores = decoder.compute_pick_log_scores(states, embeddings, picks, gather_rows(labels, picks.entities))
    step_losses = picks.mean(-gather_rows(weights, picks.entities) * log_scores, (1, 2))
    decay = (-torch.arange(len(states), device=states.device) / len(states)).exp()
    state_similarity = softplus(compute_pairwise_cosines(states))
    return (decay * step_losses).sum() + state_similarity.sum() / max(1, state_similarity.numel())


def fit_classifier(
    encoder: nn.Module,
    head: nn.Module,
    loss: Callable[[], Tensor],
    tensors: TaskTensors,
    rates: list[float],
    weight_decay: float,
) -> None:
    """Take one step on `loss` at each learning rate in `rates`, with a new optimiser."""
    TrainingStep(tensors.context, build_adam([encoder, head], 0.0, weight_decay), loss, [encoder, head]).run(
        "encoder_loss", rates
    )


def fit_to_labels(
    encoder: nn.Module,
    head: nn.Module,
    examples: PaddedPicks,
    graph: Graph,
    tensors: TaskTensors,
    config: PretrainedConfig,
    rates: list[float],
) -> None:
    """Train `encoder` and `head` on the cross-entropy of `examples` plus the contrastive loss."""
    if not rates:
        return
    contrastive = ContrastiveLoss(graph, config.contrastive_pairs, tensors.random_source)

    def compute_loss() -> Tensor:
        nodes = encoder(tensors.graph)
        cross_entropies = compute_cross_entropy(head(gather_rows(nodes.entities, examples.entities)), examples)
        return examples.mean(cross_entropies) + config.contrastive_weight * contrastive(nodes)

    fit_classifier(encoder, head, compute_loss, tensors, rates, config.weight_decay)


def fit_decoder(
    decoder: Decoder,
    embeddings: Tensor,
    head: nn.Module,
    tensors: TaskTensors,
    select: Selector,
    rates: list[float],
    weight_decay: float,
    max_grad_norm: float | None = None,
) -> None:
    """Take one step on the imitation loss at each rate in `rates`. `embeddings` and `head` stay fixed."""
    labels, weights = compute_pseudo_labels(evaluate(head, embeddings))

    def compute_loss() -> Tensor:
        rollout = roll_out(decoder, embeddings, tensors, tensors.iterations, select)
        return compute_imitation_loss(decoder, embeddings, rollout, labels, weights)

    optimizer = build_adam([decoder], 0.0, weight_decay)
    TrainingStep(tensors.context, optimizer, compute_loss, [decoder], max_grad_norm).run("decoder_loss", rates)
