"""ProbExpan's phases 2 to 4 for one category: select checkpoints, expand by window search, re-rank, and retrain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import permutations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp

from harness_methods.contract import Runtime
from harness_methods.lexicon import INELIGIBLE, get_top_indices
from harness_methods.probexpan.model import EntityPredictor, MentionEncoder
from harness_methods.probexpan.training import train_contrastively

if TYPE_CHECKING:
    from harness_methods.probexpan import ProbExpanConfig

RESULT_SIZE, POOL_SIZE = 100, 200
"""The numbers of entities that are added before the final re-ranking, and before phase 3."""
POSITIVE_RANKS, NEGATIVE_RANKS = np.s_[:10], np.s_[171:200:2]
SEARCH_WEIGHTS = ((41, 75), (1000, 500, 300))
RERANKING_WEIGHTS = ((20, 35, 70), (1600, 900, 600, 150))
"""The member indices at which the anchor's weight changes, and its weights, in units of 1 / entities."""
ORDER_WEIGHT = 9
MAX_COMPARED_SEED_ENTITIES = 20


class Representation(NamedTuple):
    """An entity's predictions over all entities, averaged over its mentions and the ensemble."""

    log_mean: np.ndarray
    """The logarithm of the mean distribution."""
    mean_log: np.ndarray
    """The mean log-distribution, standardised."""


Represent = Callable[[int], Representation]


def make_representer(predictors: Sequence[EntityPredictor], encoder: MentionEncoder) -> Represent:
    """Return a cached function from an entity to its representation. All of them would need entities² numbers."""

    @cache
    @torch.no_grad()
    def represent(entity: int) -> Representation:
        mentions = encoder.encode_entity(entity)
        predictions = torch.cat([predictor.predict_log_probabilities(mentions) for predictor in predictors])
        log_mean = predictions.logsumexp(dim=0).double().cpu().numpy() - np.log(len(predictions))
        mean_log = predictions.mean(dim=0).double().cpu().numpy()
        return Representation(log_mean, (mean_log - mean_log.mean()) / (mean_log.std() or 1))

    return represent


def compute_divergence(log_p: np.ndarray, log_q: np.ndarray) -> float:
    """Return KL(p ‖ q), after normalising both."""
    log_p, log_q = log_p - logsumexp(log_p), log_q - logsumexp(log_q)
    return float(np.exp(log_p) @ (log_p - log_q))


def compute_seed_divergence(represent: Represent, seed_entities: Sequence[int]) -> float:
    """Return the sum of the divergences between `seed_entities`, with each pair made equal at its own two entries."""
    total = 0.0
    for first, second in permutations(seed_entities[:MAX_COMPARED_SEED_ENTITIES], 2):
        log_p, log_q = represent(first).log_mean.copy(), represent(second).log_mean.copy()
        log_p[second], log_q[first] = log_q[second], log_p[first]
        total += compute_divergence(log_p, log_q)
    return total


def build_log_anchor(
    members: Sequence[int], entity_count: int, schedule: tuple[Sequence[int], Sequence[int]]
) -> np.ndarray:
    """Return the logarithm of the unnormalised anchor: 1 / `entity_count`, times `schedule`'s weight at `members`."""
    boundaries, weights = schedule
    anchor = np.ones(entity_count)
    anchor[list(members)] = np.take(weights, np.searchsorted(boundaries, np.arange(len(members)), side="right"))
    return np.log(anchor / entity_count)


def get_window_size(added_count: int) -> int:
    """Return the number of candidates that compete for the next position."""
    if not 20 <= added_count < 100:
        return 1
    return int(1 + added_count / 8 * (1 if added_count < 50 else 1.25))


def run_window_search(
    represent: Represent, seed_entities: Sequence[int], is_candidate: np.ndarray, count: int
) -> list[int]:
    """Return up to `count` entities in order of addition. Each is the one of its window that is nearest the anchor."""
    added: list[int] = []
    scores = np.where(is_candidate, sum(represent(entity).mean_log for entity in seed_entities), INELIGIBLE)
    while len(added) < count and (window := get_top_indices(scores, get_window_size(len(added))).tolist()):
        divergences = []
        for entity in window:
            log_anchor = build_log_anchor([*seed_entities, *added], len(scores), SEARCH_WEIGHTS)
            log_anchor[entity] = represent(entity).log_mean[entity]
            divergences.append(compute_divergence(log_anchor, represent(entity).log_mean))
        added.append(entity := window[np.argmin(divergences)])
        scores += represent(entity).mean_log
        scores[entity] = INELIGIBLE
    return added


def rank_candidates(
    represent: Represent, seed_entities: Sequence[int], is_candidate: np.ndarray, count: int
) -> list[int]:
    """Return the result of the window search, sorted by 9 / order of addition + 1 / rank by divergence."""
    added = run_window_search(represent, seed_entities, is_candidate, count)
    log_anchor = build_log_anchor([*seed_entities, *added], len(is_candidate), RERANKING_WEIGHTS)
    divergences = [compute_divergence(log_anchor, represent(entity).log_mean) for entity in added]
    reciprocal_ranks = 1 / np.arange(1, len(added) + 1)
    scores = ORDER_WEIGHT * reciprocal_ranks
    scores[np.argsort(divergences, kind="stable")] += reciprocal_ranks
    return [added[index] for index in np.argsort(-scores, kind="stable")]


def expand_category(
    seed_entities: Sequence[int],
    is_candidate: np.ndarray,
    slot_count: int,
    checkpoints: Sequence[EntityPredictor],
    encoder: MentionEncoder,
    config: ProbExpanConfig,
    runtime: Runtime,
) -> list[int]:
    """Return the ranking for `seed_entities`, which depends on no other category and leaves `checkpoints` unchanged."""
    # One seed entity has no pair to compare, so all checkpoints tie and the latest ones are kept.
    divergences = [compute_seed_divergence(make_representer([each], encoder), seed_entities) for each in checkpoints]
    order = sorted(range(len(checkpoints)), key=lambda stage: (divergences[stage], -stage))
    ensemble = [checkpoints[stage] for stage in order[: config.ensemble_size]]
    if config.contrastive_epochs and is_candidate.any():
        pool = rank_candidates(make_representer(ensemble, encoder), seed_entities, is_candidate, POOL_SIZE)
        positives, negatives = [*seed_entities, *pool[POSITIVE_RANKS]], pool[NEGATIVE_RANKS]
        ensemble = [
            train_contrastively(checkpoint, positives, negatives, [*seed_entities, *pool], encoder, config, runtime)
            for checkpoint in ensemble
        ]
    return rank_candidates(
        make_representer(ensemble, encoder), seed_entities, is_candidate, max(RESULT_SIZE, slot_count)
    )
