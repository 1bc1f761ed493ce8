"""CGExpan's rounds for one category: choose class names, add entities, and filter them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING

import numpy as np

from harness_datasets.features.language_model import Passage
from harness_datasets.task import Task
from harness_methods.cgexpan.naming import NameCounts
from harness_methods.cgexpan.prober import MASK_PLACEHOLDER, TEMPLATES, Prober, build_probe
from harness_methods.lexicon import INELIGIBLE, Lexicon, get_top_indices

if TYPE_CHECKING:
    from harness_methods.cgexpan import CgExpanConfig

POSITIVE_FRACTION, NAME_LIKE_FRACTION = 5 / 6, 1 / 6
"""The fractions of the naming probes that make a name eligible as positive, and that ban an entity of that name."""
CANDIDATE_COUNT, RANKED_COUNT, VOTES_PER_PROBE, MAX_MARGIN = 500, 20, 0.2, 10


def sample_triples(members: Sequence[int], rng: np.random.Generator) -> Iterator[list[int]]:
    """Yield three `members` at a time, from one shuffle after another, so that all are used about equally."""
    group: list[int] = []
    while True:
        for member in rng.permutation(members).tolist():
            if member not in group:
                group.append(member)
            if len(group) == min(3, len(members)):
                yield group
                group = []


class ProbeSampler:
    """Draws one triple of members for each of `count` probes, and keeps as many as it can from round to round.

    A new triple that has no new member is replaced by the probe's previous triple, if all of that is still in the set.
    Both are uniform over the triples of the retained members, so each round's sample stays uniform over the whole set,
    and the language model's cached answers cover a growing part of it.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._groups: list[list[int]] = []
        self._members: set[int] = set()

    def sample(self, members: Sequence[int], rng: np.random.Generator) -> list[list[int]]:
        groups, retained = list(islice(sample_triples(members, rng), self._count)), self._members & set(members)
        for index, (new, previous) in enumerate(zip(groups, self._groups, strict=False)):
            if len(new) == len(previous) and retained.issuperset([*new, *previous]):
                groups[index] = previous
        self._groups, self._members = groups, set(members)
        return groups


def choose_names(
    names: Sequence[str], affinities: np.ndarray, eligible: np.ndarray, seed_count: int, margin: int
) -> tuple[str, list[str]]:
    """Step 2: return the positive name and the negative ones, from `affinities` (members, names), seeds first."""
    ranks = np.argsort(np.argsort(-affinities[:, eligible], axis=1, kind="stable"), axis=1)
    positive = int(np.flatnonzero(eligible)[(1 / (ranks + 1)).sum(axis=0).argmax()])
    other_names = [index for index, name in enumerate(names) if " " not in name and not names[positive].endswith(name)]
    seed_ranks = np.argsort(
        np.argsort(-affinities[:seed_count, [positive, *other_names]], axis=1, kind="stable"), axis=1
    )
    below = np.flatnonzero((seed_ranks[:, 1:] > seed_ranks[:, :1] + margin).all(axis=0))
    return names[positive], [names[other_names[index]] for index in below]


def select_entities(
    prober: Prober, probes: Sequence[Passage], groups: Sequence[list[int]], available: np.ndarray, min_count: int
) -> list[int]:
    """Step 3: return the entities to add, by their reciprocal ranks in 5 log(local score) + log(global score)."""
    global_scores = np.array([prober.means[group].mean(axis=0) for group in groups]) @ prober.means.T
    shortlisted = np.zeros(global_scores.shape, dtype=bool)
    for row, scores in zip(shortlisted, global_scores, strict=True):
        row[get_top_indices(np.where(scores > 0, scores, INELIGIBLE), CANDIDATE_COUNT)] = True
    shortlisted &= available
    states, local_scores = prober.encode_masks(probes), np.zeros(global_scores.shape)
    for entity in np.flatnonzero(shortlisted.any(axis=0)).tolist():
        local_scores[:, entity] = prober.average_top_k(prober.compute_cosines(states, entity))
    joint = 5 * np.log(np.maximum(local_scores, 1e-8)) + np.log(np.maximum(global_scores, 1e-8))
    votes = np.zeros(len(available))
    for scores in np.where(shortlisted, joint, INELIGIBLE):
        ranking = get_top_indices(scores, RANKED_COUNT)
        votes[ranking] += 1 / np.arange(1, len(ranking) + 1)
    passing = int((votes >= VOTES_PER_PROBE * len(probes)).sum())
    return get_top_indices(np.where(votes > 0, votes, INELIGIBLE), max(passing, min_count)).tolist()


def matches_negative_name(prober: Prober, names: np.ndarray, entity: int) -> bool:
    """Step 4: return whether the positive name, the first of `names`, loses in half of the templates or more."""
    losses = prober.average_top_k(prober.compute_cosines(names, entity)).argmax(axis=0) != 0
    return bool(2 * losses.sum() >= len(TEMPLATES))


def rank_names(
    prober: Prober, counts: NameCounts, members: Sequence[int], earlier_positives: Sequence[str], config: CgExpanConfig
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the candidate names, their (members, names) affinities, and a mask of those that can be positive."""
    max_count = max(counts.head_counts.values(), default=0)
    min_count = min(config.min_name_count, max_count)
    positive_count = max(min_count, min(POSITIVE_FRACTION * len(TEMPLATES) * config.naming_probes, max_count))
    eligible = [*counts.find_heads(positive_count), *counts.find_phrases(positive_count), *earlier_positives]
    names = list(dict.fromkeys([*counts.find_heads(min_count), *eligible]))
    vectors = prober.get_name_vectors(names)
    affinities = [prober.average_top_k(prober.compute_cosines(vectors, member).max(axis=1)) for member in members]
    return names, np.array(affinities), np.array([name in eligible for name in names])


def expand_category(
    task: Task, category: int, prober: Prober, config: CgExpanConfig, rng: np.random.Generator
) -> list[int]:
    """Return the entities of `category`, in order of addition."""
    seed_entities, is_candidate = task.seed_entities[task.categories[category]], Lexicon(task).available[category]
    entity_names = [name.lower().replace(MASK_PLACEHOLDER, " ") for name in task.graph.entities]
    naming_count, expansion_count = (len(TEMPLATES) * n for n in (config.naming_probes, config.expansion_probes))
    naming_sampler, expansion_sampler = ProbeSampler(naming_count), ProbeSampler(expansion_count)
    mask_indices = rng.integers(4, size=expansion_count).tolist()
    added: list[int] = []
    positives: dict[str, None] = {}
    negatives: dict[str, None] = {}
    is_banned, margin, stalled_rounds = ~is_candidate, config.margin, 0
    while len(added) < task.iterations * task.picks_per_iteration and margin < MAX_MARGIN:
        members = [*seed_entities, *added]
        groups = naming_sampler.sample(members, rng)
        counts = NameCounts(prober, [[entity_names[member] for member in group] for group in groups])
        if not (counts.head_counts or positives):
            break
        names, affinities, eligible = rank_names(prober, counts, members, list(positives), config)
        positive, new_negatives = choose_names(names, affinities, eligible, len(seed_entities), margin)
        positives[positive] = None
        negatives |= dict.fromkeys(new_negatives)

        probes = []
        for template, mask_index, group in zip(cycle(TEMPLATES), mask_indices, expansion_sampler.sample(members, rng)):
            words = [entity_names[member] for member in group]
            words.insert(mask_index, MASK_PLACEHOLDER)
            probes.append(build_probe(template, positive, words))
        available = ~is_banned
        available[added] = False
        groups = list(islice(sample_triples(members, rng), expansion_count))
        expanded = added + select_entities(prober, probes, groups, available, config.fewest_added)

        vectors = prober.get_name_vectors([positive, *negatives])
        for entity in expanded:
            if matches_negative_name(prober, vectors, entity) or counts.has_count(
                entity_names[entity], NAME_LIKE_FRACTION * naming_count
            ):
                is_banned[entity] = True
        kept = [entity for entity in expanded if not is_banned[entity]]
        stalled_rounds = stalled_rounds + 1 if len(kept) <= len(added) else 0
        added = kept
        if stalled_rounds == 2:
            is_banned, negatives, margin, stalled_rounds = ~is_candidate, {}, margin + 1, 0
    return added
