"""Learning to Bootstrap: Monte Carlo tree search selects the patterns to apply.

A move applies one pattern. Each category runs alone, with the other categories' seed entities as its negatives.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from annotated_types import Ge, Le

from harness_datasets.features.linear_algebra import normalise_rows
from harness_datasets.graph import Graph
from harness_datasets.task import Features, Task
from harness_methods.arrays import get_edge_indices
from harness_methods.contract import Choice, Expansion, Input, Method, Range, Runtime, require_features
from harness_methods.lexicon import INELIGIBLE, Lexicon, get_top_indices

COUNT_POWER = 0.1
REJECTED_FRACTION = 0.2
PRUNE_MIN_ACCEPTED = 5
PRUNE_MARGIN = 2
"""A pattern with PRUNE_MIN_ACCEPTED accepted entities is pruned once it has this many more rejected ones."""
MIN_COSINE = 0.3
MIN_FEEDBACK = 0.01
ADAPTATION_LIMITS = (0.1, 2.0)
CORE_SIZE = 15
CORE_GROWTH = 3
CORE_THRESHOLD = 0.3
STEP_WEIGHTS = (1.0, 1.0, 0.99, 0.95, 0.85)
"""The factor on the scores of each step's picks when they compete for the core. Later steps use the last one."""


@dataclass(frozen=True)
class LtbConfig:
    similarity: Literal["embedding", "mover"] = "embedding"
    """`embedding` compares entities by their vectors, and `mover` by their patterns' (pattern mover similarity)."""
    simulations: Annotated[int, Ge(0)] = 500
    """For each category and iteration. With 0 there is no search, and the prior chooses the patterns."""
    actions: Annotated[int, Ge(1)] = 100
    """The number of patterns that a node of the tree may choose from."""
    patterns_per_iteration: Annotated[int, Ge(1)] = 10
    min_visits: Annotated[int, Ge(1)] = 3
    """How often the search must have tried a pattern for it to be applied."""
    tree_depth: Annotated[int, Ge(1)] = 3
    depth: Annotated[int, Ge(1)] = 5
    """Moves in a simulation, those of the greedy continuation included."""
    discount: Annotated[float, Ge(0), Le(1)] = 0.75
    exploration: Annotated[float, Ge(0)] = 0.3
    """The exploration constant is this times √(2 · simulations)."""
    profile_size: Annotated[int, Ge(1)] = 100
    """The number of patterns that represent an entity, or the core, under `mover`."""


class WeightedGraph:
    """The graph with each count damped to n(e,p)^0.1."""

    def __init__(self, graph: Graph) -> None:
        self.by_entity = graph.counts.astype(np.float64).power(COUNT_POWER)
        self.by_pattern = self.by_entity.T.tocsr()
        self.degrees = np.maximum(np.diff(self.by_pattern.indptr), 1)


class SearchState:
    """The accepted and rejected entities, and the resulting value of each pattern."""

    def __init__(self, weighted_graph: WeightedGraph, accepted: np.ndarray, rejected: np.ndarray, quota: int) -> None:
        self.steps = 0
        self.values = np.full(len(weighted_graph.degrees), INELIGIBLE)
        """(patterns,): R(p) = (pos − neg) · ln(pos + 1) / df(p), or -inf for a pattern that is no action."""
        self._graph = weighted_graph
        self._quota = quota
        self._undecided = np.ones(weighted_graph.by_entity.shape[0], dtype=bool)
        self._pruned = np.zeros(len(weighted_graph.degrees), dtype=bool)
        self._weights = np.zeros((2, len(weighted_graph.degrees)), dtype=np.float32)
        """The weighted counts pos and neg of R(p)."""
        self._matches = np.zeros((2, len(weighted_graph.degrees)), dtype=np.int32)
        """The numbers of accepted and of rejected entities."""
        self._label_entities(accepted, rejected)

    def copy(self) -> SearchState:
        clone = copy.copy(self)
        for name in ("values", "_undecided", "_pruned", "_weights", "_matches"):
            setattr(clone, name, getattr(self, name).copy())
        return clone

    def get_best_actions(self, count: int) -> np.ndarray:
        return get_top_indices(self.values, count)

    def apply(self, patterns: np.ndarray, scores: np.ndarray, *, simulated: bool) -> np.ndarray:
        """Use the patterns, and return the undecided entities that they matched, best first by `scores`.

        The worst few are rejected. A simulated step accepts all the others, and a real one only the quota.
        """
        self.steps += 1
        self._pruned[patterns] = True
        self.values[patterns] = INELIGIBLE
        by_pattern = self._graph.by_pattern
        if len(patterns) == 1:
            matched = by_pattern.indices[by_pattern.indptr[patterns[0]] : by_pattern.indptr[patterns[0] + 1]]
        else:
            matched = np.unique(by_pattern.indices[get_edge_indices(by_pattern, patterns)])
        matched = matched[self._undecided[matched]]
        ranked = matched[np.argsort(-scores[matched], kind="stable")]
        kept = len(ranked) - min(
            math.ceil(REJECTED_FRACTION * len(ranked)), self.steps, max(len(ranked) - self._quota, 0)
        )
        self._label_entities(ranked[: kept if simulated else self._quota], ranked[kept:])
        return ranked

    def _label_entities(self, accepted: np.ndarray, rejected: np.ndarray) -> None:
        by_entity = self._graph.by_entity
        for side, entities in enumerate((accepted, rejected)):
            if len(entities):
                self._undecided[entities] = False
                edges = get_edge_indices(by_entity, entities)
                patterns = by_entity.indices[edges]
                np.add.at(self._weights[side], patterns, by_entity.data[edges].astype(np.float32))
                np.add.at(self._matches[side], patterns, np.int32(1))
                self._update_values(patterns)

    def _update_values(self, patterns: np.ndarray) -> None:
        (pos, neg), (accepted, rejected) = self._weights.take(patterns, axis=1), self._matches.take(patterns, axis=1)
        degrees = self._graph.degrees[patterns]
        misleading = (accepted >= PRUNE_MIN_ACCEPTED) & (rejected >= accepted + PRUNE_MARGIN)
        self._pruned[patterns] = pruned = self._pruned[patterns] | misleading | (accepted + rejected >= degrees)
        self.values[patterns] = np.where((pos > neg) & ~pruned, (pos - neg) * np.log1p(pos) / degrees, INELIGIBLE)


class Scores(NamedTuple):
    entities: np.ndarray
    patterns: np.ndarray


class Feedback:
    """Each pattern's first value in a search, which reweights the profiles of the pattern mover similarity."""

    def __init__(self, patterns: int) -> None:
        self.adaptation = np.ones(patterns)
        """(patterns,): the paper's adaptation factor a_p."""
        self._first_values: dict[int, float] = {}

    def record(self, patterns: np.ndarray, values: np.ndarray) -> None:
        self._first_values = dict(zip(patterns.tolist(), values.tolist(), strict=True)) | self._first_values
        recorded = np.array(list(self._first_values.values()))
        mean = max(recorded.mean(), MIN_FEEDBACK)
        scale = values.max() / mean - 1 if values.max() > mean else 1
        self.adaptation[list(self._first_values)] = np.clip(1 + (recorded / mean - 1) / scale, *ADAPTATION_LIMITS)


class Scorer:
    def __init__(self, weighted_graph: WeightedGraph, features: Features, config: LtbConfig) -> None:
        self._graph = weighted_graph
        self._entities, self._patterns = normalise_rows(features.entities), normalise_rows(features.patterns)
        self._config = config

    def compute_scores(self, core: np.ndarray, adaptation: np.ndarray) -> Scores:
        if self._config.similarity == "mover":
            return self._compute_pattern_mover_scores(core, adaptation)
        centroid = self._entities[core].mean(axis=0)  # a product with it is the mean cosine with the core
        return Scores(self._entities @ centroid, self._patterns @ centroid)

    def _compute_pattern_mover_scores(self, core: np.ndarray, adaptation: np.ndarray) -> Scores:
        """Return Σ over p in the core's profile of weight(p) · the highest cosine of p with the other profile.

        The profile of a pattern is that pattern alone.
        """
        weighted_graph, size = self._graph, self._config.profile_size
        rows = weighted_graph.by_entity[core]
        weights = _compute_salience(rows.sum(axis=0) / len(core)) * adaptation / weighted_graph.degrees
        shared = np.bincount(rows.indices, minlength=len(weights)) >= min(2, len(core))
        profile = get_top_indices(np.where(shared, weights, INELIGIBLE), size)

        starts, patterns = weighted_graph.by_entity.indptr, weighted_graph.by_entity.indices.astype(np.intp)
        degrees = np.diff(starts)
        for entity in np.flatnonzero(degrees > size):
            entity_patterns = patterns[starts[entity] : starts[entity + 1]]
            counts = weighted_graph.by_entity.data[starts[entity] : starts[entity + 1]]
            kept = entity_patterns[
                get_top_indices(
                    _compute_salience(counts) * adaptation[entity_patterns] / weighted_graph.degrees[entity_patterns],
                    size,
                )
            ]
            entity_patterns[:] = np.resize(kept, len(entity_patterns))  # repeats leave a maximum as it is

        scores = Scores(np.zeros(len(degrees)), np.zeros(len(weights)))
        linked = np.flatnonzero(degrees)
        for pattern, weight in zip(profile, weights[profile] / weights[profile].sum(), strict=True):
            cosines = self._patterns @ self._patterns[pattern]
            cosines *= cosines >= MIN_COSINE
            scores.patterns[:] += weight * cosines
            scores.entities[linked] += weight * np.maximum.reduceat(cosines.take(patterns), starts[linked])
        return scores


def _compute_salience(mean_counts: np.ndarray) -> np.ndarray:
    return mean_counts * np.log1p(mean_counts)


class SearchNode:
    """A state's actions, with the prior, visits and mean reward Q of each."""

    def __init__(self, state: SearchState, scores: Scores, config: LtbConfig) -> None:
        self.actions = state.get_best_actions(config.actions)
        similarities = (1 + scores.patterns[self.actions]) / 2
        self.priors = similarities / (similarities.sum() or 1)
        self.visits = np.zeros(len(self.actions), dtype=np.int64)
        self.values = np.zeros(len(self.actions))
        self.children: dict[int, SearchNode] = {}
        self.visit_count = 0

    def select_action(self, exploration: float) -> int:
        return int(np.argmax(self.values + exploration * self.priors * math.sqrt(self.visit_count) / (1 + self.visits)))


def compute_rewards(moves: Sequence[np.ndarray], discount: float) -> list[float]:
    """Return the reward from each move onward: the discounted mean score of new entities, damped if they are few.

    `moves` holds the scores of each move's new entities.
    """
    total = count = 0.0
    reversed_rewards = []
    for move_scores in reversed(moves):
        total, count = float(move_scores.sum()) + discount * total, len(move_scores) + discount * count
        reversed_rewards.append(total / count / (1 + math.exp(-(count + 1) / 2)) if count else 0.0)
    return reversed_rewards[::-1]


def run_simulation(
    root: SearchNode, first_action: int, state: SearchState, scores: Scores, config: LtbConfig, exploration: float
) -> None:
    """Descend from `first_action`, add one node, continue with a greedy rollout, and backpropagate the rewards."""
    moves = []

    def apply_move(pattern: int) -> None:
        moves.append(scores.entities[state.apply(np.array([pattern]), scores.entities, simulated=True)])

    path = [(root, first_action)]
    while True:
        node, action = path[-1]
        apply_move(node.actions[action])
        if len(path) == min(config.tree_depth, config.depth):
            break
        if action not in node.children:
            node.children[action] = SearchNode(state, scores, config)
            node.children[action].visit_count = 1
            break
        child = node.children[action]
        if not len(child.actions):
            break
        path.append((child, child.select_action(exploration)))
    while len(moves) < config.depth and state.values[pattern := int(state.values.argmax())] > INELIGIBLE:
        apply_move(pattern)
    for (node, action), reward in zip(path, compute_rewards(moves, config.discount), strict=False):
        node.visit_count += 1
        node.visits[action] += 1
        node.values[action] += (reward - node.values[action]) / node.visits[action]


def run_search(state: SearchState, scores: Scores, config: LtbConfig) -> SearchNode:
    """Return the root of a new tree after all simulations. `state` is not modified."""
    root = SearchNode(state, scores, config)
    exploration = config.exploration * math.sqrt(2 * config.simulations)
    for simulation_index in range(config.simulations if len(root.actions) else 0):
        # Each action is tried once first. The released code does that in a random order, on which nothing depends.
        first_action = simulation_index if simulation_index < len(root.actions) else root.select_action(exploration)
        run_simulation(root, first_action, state.copy(), scores, config, exploration)
    return root


class CategoryExpander:
    def __init__(self, task: Task, seed_mask: np.ndarray, weighted_graph: WeightedGraph) -> None:
        self._seed_entities = np.flatnonzero(seed_mask)
        self._quota = task.picks_per_iteration
        self._state = SearchState(
            weighted_graph, self._seed_entities, np.flatnonzero(task.labelled_mask() & ~seed_mask), self._quota
        )
        self._feedback = Feedback(len(task.graph.patterns))
        self._core_scores = np.full(len(seed_mask), INELIGIBLE)

    def get_core(self) -> np.ndarray:
        """Return the seed entities and the few best picks, which candidates and patterns are compared with."""
        free_slot_count = max(0, min(CORE_GROWTH * self._state.steps, CORE_SIZE - len(self._seed_entities)))
        core_scores = np.where(self._core_scores >= CORE_THRESHOLD, self._core_scores, INELIGIBLE)
        return np.concatenate([self._seed_entities, get_top_indices(core_scores, free_slot_count)])

    def step(self, scorer: Scorer, config: LtbConfig) -> np.ndarray:
        """Search, then apply the best patterns. Returns (entities,): the scores of those accepted, or -inf."""
        scores = scorer.compute_scores(self.get_core(), self._feedback.adaptation)
        root = run_search(self._state, scores, config)
        action_scores = root.priors
        if root.visits.any():
            self._feedback.record(root.actions, root.values)
            action_scores = np.where(
                root.visits >= min(config.min_visits, int(root.visits.max())), root.values, INELIGIBLE
            )
        step_weight = STEP_WEIGHTS[min(self._state.steps, len(STEP_WEIGHTS) - 1)]
        patterns = root.actions[get_top_indices(action_scores, config.patterns_per_iteration)]
        accepted = self._state.apply(patterns, scores.entities, simulated=False)[: self._quota]
        self._core_scores[accepted] = step_weight * scores.entities[accepted]
        promoted = np.full(len(self._core_scores), INELIGIBLE)
        promoted[accepted] = scores.entities[accepted]
        return promoted


def expand(task: Task, config: LtbConfig, runtime: Runtime) -> Iterator[Expansion]:
    weighted_graph = WeightedGraph(task.graph)
    scorer = Scorer(weighted_graph, require_features(task), config)
    categories = [CategoryExpander(task, seed_mask, weighted_graph) for seed_mask in task.seed_mask()]
    lexicon = Lexicon(task, exclusive=False)
    for _ in range(task.iterations):
        lexicon.promote(np.array([category.step(scorer, config) for category in categories]))
        yield lexicon.picks


def estimate_seconds(task: Task, config: LtbConfig) -> float:
    mover_cost = 3e-9 * config.profile_size if config.similarity == "mover" else 0
    scoring = task.graph.counts.nnz * (3e-8 + mover_cost)
    return len(task.categories) * task.iterations * (scoring + 4.5e-5 * config.simulations * config.depth)


LTB = Method(
    name="ltb",
    summary="Learning to Bootstrap: patterns chosen by Monte Carlo tree search",
    expand=expand,
    config=LtbConfig(),
    quick={"simulations": 30, "actions": 30, "min_visits": 1, "tree_depth": 1, "depth": 2},
    standard={"simulations": 60, "actions": 60, "min_visits": 1},
    per_dataset={"conll": {"profile_size": 50}},
    search_space={
        "similarity": Choice(("embedding", "mover")),
        "patterns_per_iteration": Range(3, 20),
        "discount": Range(0.3, 1.0),
    },
    inputs=(Input.VECTORS,),
    deterministic=True,
    estimate_seconds=estimate_seconds,
    citation="Yan, Han, Sun and He (2019), Learning to Bootstrap for Entity Set Expansion, EMNLP",
    published={"conll": (78.5, 71.0, 62.2), "ontonotes": (42.2, 36.6, 32.3)},
)

METHODS = [LTB]
