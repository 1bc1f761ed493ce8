"""EPB, after Gupta and Manning: pool patterns by PMI, then classify entities by patterns, spelling and vectors.

Emboot builds on the same pools and classifier.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from annotated_types import Ge

from harness_datasets.features.linear_algebra import normalise_rows
from harness_datasets.graph import Graph
from harness_datasets.task import Task
from harness_methods.contract import Expansion, Input, Method, Range, Runtime, require_features
from harness_methods.lexicon import INELIGIBLE, Lexicon, get_top_indices

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MIN_MEMBERS = 2
BLOCK_SIZE = 32
"""The number of members that are compared with all entities at once, so that memory is linear in the graph."""
CHARACTERS_PER_EDIT = 5
"""A near-duplicate of a member needs fewer edits than the member's length divided by this."""
SEARCH_SPACE = {"patterns_per_iteration": Range(2, 40, log=True), "inverse_strength": Range(0.01, 100.0, log=True)}


class PatternPools:
    """Each category's selected patterns, which are never removed. `exclusive` pools are disjoint."""

    def __init__(self, graph: Graph, category_count: int, *, exclusive: bool) -> None:
        self.patterns: list[list[int]] = [[] for _ in range(category_count)]
        self._graph = graph
        self._totals = np.maximum(graph.counts.sum(axis=0), 1)
        self._exclusive = exclusive

    def add_patterns(self, members: np.ndarray, count: int) -> None:
        """Add each category's `count` best patterns, but none that overlaps a pattern already in its pool."""
        for pool, member_mask in zip(self.patterns, members, strict=True):
            rows = self._graph.counts[np.flatnonzero(member_mask)]
            # This ranks as the PMI of pattern and category does: its other factor is the same for all patterns.
            scores = rows.sum(axis=0) / self._totals
            scores[np.bincount(rows.indices, minlength=len(scores)) < MIN_MEMBERS] = INELIGIBLE
            for existing_pool in self.patterns if self._exclusive else [pool]:
                scores[existing_pool] = INELIGIBLE
            texts = [self._get_padded_text(pattern) for pattern in pool]
            max_size = len(pool) + count
            for pattern in get_top_indices(scores, len(scores)).tolist():
                if len(pool) == max_size:
                    break
                text = self._get_padded_text(pattern)
                if not any(text in other or other in text for other in texts):
                    pool.append(pattern)
                    texts.append(text)

    def _get_padded_text(self, pattern: int) -> str:
        """Return the pattern's text with a space at each end, so that substring tests match whole tokens only."""
        return f" {self._graph.patterns[pattern]} "


def iter_new_members(members: np.ndarray, seen: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (category, block of entities) for the `members` that are not in `seen`, then add them to `seen`."""
    for category, is_new in enumerate(members & ~seen):
        entities = np.flatnonzero(is_new)
        for start in range(0, len(entities), BLOCK_SIZE):
            yield category, entities[start : start + BLOCK_SIZE]
    seen |= members


class NearDuplicateIndex:
    """Tracks the entities whose names are near-duplicates of each category's members."""

    def __init__(self, names: Sequence[str], category_count: int) -> None:
        self._names = np.array(names, dtype=object)
        self._lengths = np.array([len(name) for name in names])
        self._near = np.zeros((category_count, len(names)), dtype=bool)
        self._seen = np.zeros_like(self._near)

    def get_flags(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return two (categories, entities) masks: near a member of that category, and near a member of another."""
        from rapidfuzz.distance import Levenshtein
        from rapidfuzz.process import cdist

        for category, block in iter_new_members(members, self._seen):
            edits = (self._lengths[block] - 1) // CHARACTERS_PER_EDIT
            block, edits = block[edits > 0], edits[edits > 0]
            if len(block):
                distances = cdist(
                    self._names[block], self._names, scorer=Levenshtein.distance, score_cutoff=edits.max()
                )
                self._near[category] |= ((distances > 0) & (distances <= edits[:, None])).any(axis=0)
        return self._near, self._near.sum(axis=0) > self._near


class CosineStatistics:
    """Running statistics of each entity's cosines with each category's members."""

    def __init__(self, vectors: np.ndarray, category_count: int) -> None:
        self._vectors = normalise_rows(vectors)
        self._seen = np.zeros((category_count, len(vectors)), dtype=bool)
        self._total = np.zeros(self._seen.shape)
        self._minimum = np.full(self._seen.shape, np.inf)
        self._maximum = np.full(self._seen.shape, -np.inf)

    def get_statistics(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean, minimum and maximum cosine, each (categories, entities), and 0 with no other member."""
        for category, block in iter_new_members(members, self._seen):
            cosines = self._vectors[block] @ self._vectors.T
            self_pairs = np.arange(len(block)), block
            cosines[self_pairs] = 0
            self._total[category] += cosines.sum(axis=0)
            cosines[self_pairs] = np.inf
            self._minimum[category] = np.minimum(self._minimum[category], cosines.min(axis=0))
            cosines[self_pairs] = -np.inf
            self._maximum[category] = np.maximum(self._maximum[category], cosines.max(axis=0))
        other_counts = members.sum(axis=1, keepdims=True) - members
        return (
            self._total / np.maximum(other_counts, 1),
            np.where(other_counts, self._minimum, 0),
            np.where(other_counts, self._maximum, 0),
        )


def compute_pmi(graph: Graph) -> csr_array:
    """Return (patterns, entities): ln[n(e,p) · T / (n(e) · n(p))] on each edge, with T the sum of all counts."""
    pmi = graph.counts.astype(np.float64).tocoo()
    pmi.data = np.log(pmi.data * pmi.sum() / (pmi.sum(axis=1)[pmi.row] * pmi.sum(axis=0)[pmi.col]))
    return pmi.T.tocsr()


def summarise_pool_pmi(pmi: csr_array, pools: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the maximum and mean PMI with each pool's patterns, both (categories, entities), or 0 if it is empty."""
    highest, mean = np.zeros((2, len(pools), pmi.shape[1]))
    for category, pool in enumerate(pools):
        if pool:
            rows = pmi[pool]
            highest[category], mean[category] = rows.max(axis=0).toarray().ravel(), rows.sum(axis=0) / len(pool)
    return highest, mean


def keep_column_maxima(values: np.ndarray) -> np.ndarray:
    """Return `values` with all but the first maximum of each column set to 0."""
    return values * (np.arange(len(values))[:, None] == values.argmax(axis=0))


@dataclass(frozen=True)
class EpbConfig:
    patterns_per_iteration: Annotated[int, Ge(1)] = 10
    """Patterns added to each category's pool."""
    inverse_strength: Annotated[float, Ge(1e-06)] = 1.0
    """The inverse of the classifier's L2 penalty."""


class EntityClassifier:
    """Logistic regression: multinomial with an intercept for Emboot, or one-vs-rest without one for EPB."""

    def __init__(self, task: Task, config: EpbConfig, *, multinomial: bool) -> None:
        self._pmi = compute_pmi(task.graph)
        self._spelling = NearDuplicateIndex(task.graph.entities, len(task.categories))
        self._inverse_strength = config.inverse_strength
        self._multinomial = multinomial

    def predict_probabilities(
        self, lexicon: Lexicon, pools: list[list[int]], similarity: CosineStatistics
    ) -> np.ndarray:
        """Fit on the members of `lexicon`, and return the (categories, entities) class probabilities."""
        from scipy.sparse import csr_array, hstack
        from scipy.special import log_expit, softmax

        if not lexicon.available.any():
            return np.zeros(lexicon.members.shape)
        near, near_other = self._spelling.get_flags(lexicon.members)
        mean, low, high = similarity.get_statistics(lexicon.members)
        maxima = map(keep_column_maxima, (near, near_other, *summarise_pool_pmi(self._pmi, pools), high, mean))
        dense = np.concatenate([near, near_other, mean, low, high, *maxima], dtype=np.float32)
        sparse = self._pmi[np.array(sorted(set().union(*pools)), dtype=np.intp)].T.tocsr()

        labels, entities = get_training_examples(lexicon)
        features = hstack([csr_array(dense[:, entities].T), sparse[entities]], "csr")
        # scikit-learn 1.10 deprecates `C` and LIBLINEAR. Another solver would stop elsewhere, and change the picks.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            weights, intercepts = self._fit(features, labels)
        logits = weights[:, : len(dense)].astype(np.float32) @ dense + (sparse @ weights[:, len(dense) :].T).T
        logits += intercepts[:, None]
        probabilities = softmax(logits if self._multinomial else log_expit(logits), axis=0)
        if len(lexicon.members) > 1:
            return probabilities
        # Arbitrary non-members are weak negatives, so a single category considers only what its patterns match.
        return np.where(np.diff(sparse.indptr) > 0, probabilities[:1], INELIGIBLE)

    def _fit(self, features: csr_array, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights (classes, features) and the intercepts (classes,)."""
        from sklearn.linear_model import LogisticRegression

        if self._multinomial:
            model = LogisticRegression(C=self._inverse_strength, max_iter=1000).fit(features, labels)
            # Of two classes, scikit-learn fixes the first one's logit at 0 and leaves it out.
            missing = len(model.classes_) - len(model.coef_)
            return np.pad(model.coef_, ((missing, 0), (0, 0))), np.pad(model.intercept_, (missing, 0))
        model = LogisticRegression(
            C=self._inverse_strength, solver="liblinear", tol=0.01, fit_intercept=False, random_state=0
        )
        features.indices, features.indptr = features.indices.astype(np.int32), features.indptr.astype(np.int32)
        weights = np.array([model.fit(features, labels == label).coef_[0] for label in np.unique(labels)])
        return weights, np.zeros(len(weights))


def get_training_examples(lexicon: Lexicon) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and the entities. A single category gets as many evenly spaced non-members as negatives."""
    classes = lexicon.members
    if len(classes) == 1:
        non_members = np.flatnonzero(~classes[0])
        classes = np.concatenate([classes, np.zeros_like(classes)])
        classes[1, non_members[np.linspace(0, len(non_members) - 1, classes.sum(), dtype=np.intp)]] = True
    labels, entities = np.nonzero(classes)
    return labels, entities


def expand(task: Task, config: EpbConfig, runtime: Runtime) -> Iterator[Expansion]:
    similarity = CosineStatistics(require_features(task).entities, len(task.categories))
    pools = PatternPools(task.graph, len(task.categories), exclusive=False)
    classifier = EntityClassifier(task, config, multinomial=False)
    lexicon = Lexicon(task)
    for _ in range(task.iterations):
        pools.add_patterns(lexicon.members, config.patterns_per_iteration)
        lexicon.promote(classifier.predict_probabilities(lexicon, pools.patterns, similarity))
        yield lexicon.picks


GUPTA = Method(
    name="gupta",
    summary="EPB (Gupta-style): a classifier on pooled patterns, edit distance and word vectors",
    expand=expand,
    config=EpbConfig(),
    search_space=SEARCH_SPACE,
    inputs=(Input.VECTORS,),
    deterministic=True,
    estimate_seconds=lambda task, config: 5e-7 * len(task.graph.entities) * len(task.categories) * task.iterations,
    citation="Gupta and Manning (2014), Improved Pattern Learning for Bootstrapped Entity Extraction, CoNLL; "
    "as rebuilt by Zupon et al. (2019)",
    published={"conll": (70.4, 63.4, 61.3)},
)

METHODS = [GUPTA]
