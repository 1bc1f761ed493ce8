"""Probe: masked language models encode each entity, and a ridge classifier is self-trained on the vectors.

One config serves every dataset and both protocols. docs/probe.md says how it was chosen.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from annotated_types import Ge, Le

from harness_datasets.features.language_model import MASK
from harness_datasets.features.lm_features import (
    AUTOMATIC,
    EntityEncoder,
    ViewConfig,
    append_neighbour_view,
    project_to_top_components,
    scale_rows,
    standardize_columns,
)
from harness_datasets.features.vectors import load_features
from harness_datasets.graph import ENTITY_PLACEHOLDER, Graph
from harness_datasets.support.cache import Arrays
from harness_datasets.support.errors import UnavailableError
from harness_datasets.task import Task
from harness_datasets.text.segmentation import split_words
from harness_methods.arrays import sigmoid
from harness_methods.contract import Expansion, Input, Method, Preparation, Range, Runtime, SkippedError
from harness_methods.lexicon import INELIGIBLE, compute_margins, get_top_indices, promote_in_order

if TYPE_CHECKING:
    from scipy.sparse import csr_array

VECTOR_WIDTH = 384
"""The number of principal components kept. A query then takes milliseconds, with no loss of precision."""
BACKGROUND_SIZE = 300
MIN_CATEGORIES_WITHOUT_BACKGROUND = 3
"""With this many categories, the others are better negatives than arbitrary entities are."""
MAX_LABELLED_EXAMPLES = 500
"""The limit on each category's seed entities, and on rejected ones, in training. The cost is cubic in the examples."""
SMOOTHED_COUNT, NEIGHBOUR_COUNT, SMOOTHING_STEPS = 500, 10, 5
SHORTLIST_FACTOR = 1.5
"""An exclusive category keeps this many candidates for each slot, since other categories take some of them."""
MULTICLASS_COEFFICIENTS = (6.4, -1.6, -2.4)
BACKGROUND_COEFFICIENTS = (4.8, 0.0, -2.6)
"""Weights of the score and of the best other category's, and the intercept: fitted on the development datasets."""


@dataclass(frozen=True)
class ProbeConfig:
    model: str = AUTOMATIC
    """A masked language model's name or directory. `auto` chooses by the language of the graph."""
    name_model: str = AUTOMATIC
    """The model that encodes names without context. `auto` follows `model`."""
    prompt: str = AUTOMATIC
    """For example "@ENTITY and other [MASK]"."""
    vectors: str = ""
    """Anything that --features takes, such as `glove`, to use at weight 1 in place of the language models."""
    mentions: Annotated[int, Ge(1), Le(1000)] = 2
    """How many of each entity's mentions are read, where there are sentences."""
    window: Annotated[int, Ge(0), Le(30)] = 6
    """Words on each side of a mention."""
    context_weight: Annotated[float, Ge(0), Le(100)] = 2.5
    """The weight of the entity encoded in context. A view of weight 0 is not computed."""
    name_weight: Annotated[float, Ge(0), Le(100)] = 1.0
    """The weight of the name encoded without context."""
    neighbour_weight: Annotated[float, Ge(0), Le(100)] = 0.4
    """The weight of the other entities that share its patterns."""
    pattern_weight: Annotated[float, Ge(0), Le(100)] = 0.2
    """The weight of the entity's own patterns, by TF-IDF."""
    head_weight: Annotated[float, Ge(0), Le(100)] = 0.2
    """The weight of the head word, such as "university"."""
    penalty: Annotated[float, Ge(0.001)] = 0.5
    """The ridge penalty, for vectors of length 1."""
    seed_weight: Annotated[float, Ge(0.001), Le(100)] = 3.0
    """How many self-labelled entities a seed entity, or a rejected one, counts for."""
    background_weight: Annotated[float, Ge(0)] = 0.1
    """The weight of arbitrary entities as negatives. They are used only with fewer than three categories."""
    rounds: tuple[Annotated[int, Ge(1), Le(1000)], ...] = (5, 10, 20, 40, 80, 160)
    """The maximum number of pseudo-labels for a category in each round. Rounds above its slot count are skipped."""
    threshold: Annotated[float, Ge(0)] = 0.7
    """The score that such an entity needs, as a fraction of the median over the entities already labelled."""
    anchor: Annotated[float, Ge(0), Le(1)] = 0.3
    """The fraction of the final score from the fit without pseudo-labels, which limits semantic drift."""
    smoothing: Annotated[float, Ge(0), Le(1)] = 0.5
    """The fraction that then comes from the entity's nearest neighbours."""
    exclusive: bool = False
    """Whether an entity goes only to the category that scores it highest."""
    min_confidence: Annotated[float, Ge(0), Le(1)] = 0.0
    """A category stops when its next pick would be less likely than this to be right."""

    def __post_init__(self) -> None:
        if self.prompt != AUTOMATIC and not self.prompt.count(ENTITY_PLACEHOLDER) == self.prompt.count(MASK) == 1:
            raise ValueError(f"prompt must contain {ENTITY_PLACEHOLDER} and {MASK} once each, not {self.prompt!r}")
        if not self.context_weight + self.name_weight:
            raise ValueError("context_weight and name_weight cannot both be 0")


def prepare(task: Task, config: ProbeConfig) -> Preparation:
    if config.vectors:
        features = load_features(task.graph, config.vectors)
        return Preparation(features.digest, lambda: build_feature_arrays(task.graph, features.entities, config))
    try:
        probing = EntityEncoder(
            task.graph, task.corpus, ViewConfig(*(getattr(config, name) for name in ViewConfig._fields))
        )
    except UnavailableError as error:
        hint = (
            "--set probe.model=DIRECTORY names a local model, and --set probe.vectors=glove does without one "
            "(for other languages than English, vectors=corpus)."
        )
        raise SkippedError(f"{error} {hint}") from None
    return Preparation(probing.digest, lambda: build_entity_arrays(task.graph, probing.compute_vectors()))


def build_feature_arrays(graph: Graph, features: np.ndarray, config: ProbeConfig) -> Arrays:
    """Return the prepared arrays for entity `features` that replace the language models."""
    block = scale_rows(standardize_columns(features), 1)
    return build_entity_arrays(graph, append_neighbour_view(graph, [block], config.neighbour_weight))


def build_entity_arrays(graph: Graph, vectors: np.ndarray) -> Arrays:
    """Return the prepared arrays: dense vectors, each edge's TF-IDF, and the index of each entity's head word."""
    mean_square = float(np.square(vectors, dtype=np.float32).sum(axis=1).mean())
    edges = graph.counts.tocoo()
    tf_idf = np.log1p(edges.data) * np.log(len(vectors) / np.bincount(edges.col)[edges.col])
    heads: dict[str, int] = {}
    words = (split_words(name.lower().partition(" of ")[0]) or [name] for name in graph.entities)
    return {
        "vectors": scale_rows(project_to_top_components(vectors, VECTOR_WIDTH), mean_square).astype(np.float32),
        "tf_idf": tf_idf / np.sqrt(np.maximum(np.bincount(edges.row, tf_idf**2), 1e-12))[edges.row],
        "heads": np.array([heads.setdefault(name_words[-1], len(heads)) for name_words in words]),
    }


class Ridge:
    """Ridge regression on dense and sparse features together, solved over the examples rather than the dimensions."""

    def __init__(self, dense: np.ndarray, sparse: csr_array, penalty: float) -> None:
        self._dense, self._sparse = dense, sparse
        # Scaling the penalty is the same as scaling the joined vectors to a mean length of 1.
        mean_square = (float(np.vdot(dense, dense)) + sparse.data @ sparse.data) / len(dense)
        self._penalty = penalty * (mean_square or 1)

    @classmethod
    def from_prepared(cls, graph: Graph, prepared: Arrays, config: ProbeConfig) -> Ridge:
        from scipy.sparse import csr_array, hstack

        entity_count, counts = len(graph.entities), graph.counts
        patterns = csr_array(
            (config.pattern_weight**0.5 * prepared["tf_idf"], counts.indices, counts.indptr), counts.shape
        )
        heads = csr_array(
            (np.full(entity_count, config.head_weight**0.5), prepared["heads"], np.arange(entity_count + 1))
        )
        return cls(prepared["vectors"], csr_array(hstack([patterns, heads], format="csr")), config.penalty)

    def compute_similarities(self, entities: np.ndarray) -> np.ndarray:
        """Return the matrix of dot products between `entities`."""
        dense, sparse = self._dense[entities], self._sparse[entities]
        return dense @ dense.T + (sparse @ sparse.T).toarray()

    def fit_predict(self, examples: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Fit to `targets` of shape (categories, examples), and return the (categories, entities) scores.

        An example gets its leave-one-out prediction, so that its score is comparable with the other entities'.
        """
        from scipy.linalg import inv

        gram = self.compute_similarities(examples)
        gram[np.diag_indices_from(gram)] += self._penalty / weights
        inverse = inv(gram, overwrite_a=True, check_finite=False)
        dual = targets @ inverse
        dense, sparse = dual.astype(np.float32) @ self._dense[examples], self._sparse[examples].T @ dual.T
        scores = (self._dense @ dense.T + self._sparse @ sparse).T
        scores[:, examples] = targets - dual / inverse.diagonal()
        return scores


def compute_self_trained_scores(task: Task, ridge: Ridge, config: ProbeConfig) -> np.ndarray:
    """Return (categories, entities) scores. Each round replaces all pseudo-labels, so an early error can be dropped."""
    labelled, all_seeds = task.labelled_mask(), task.seed_mask()
    seeds = np.array([subsample_evenly(row, MAX_LABELLED_EXAMPLES) for row in all_seeds])
    training_mask = seeds.any(axis=0) | subsample_evenly(labelled & ~all_seeds.any(axis=0), MAX_LABELLED_EXAMPLES)
    background = subsample_evenly(~labelled, BACKGROUND_SIZE if len(seeds) < MIN_CATEGORIES_WITHOUT_BACKGROUND else 0)

    def fit(labels: np.ndarray) -> np.ndarray:
        weights = np.select(
            [training_mask, labels.any(axis=0), background], [config.seed_weight, 1, config.background_weight]
        )
        examples = np.flatnonzero(weights)
        return ridge.fit_predict(examples, labels[:, examples].astype(np.float64), weights[examples])

    labels, initial_scores = seeds, fit(seeds)
    scores = initial_scores
    for size in (size for size in config.rounds if size <= task.iterations * task.picks_per_iteration):
        # The threshold keeps a small category from pseudo-labelling the entities of a similar one.
        is_confident = (
            ~labelled & (scores == scores.max(axis=0)) & (scores >= config.threshold * np.median(scores[labels]))
        )
        labels = seeds | get_top_mask(np.where(is_confident, scores, INELIGIBLE), size)
        scores = fit(labels)
    scores = config.anchor * initial_scores + (1 - config.anchor) * scores
    return np.array(
        [
            smooth_scores(row, seed_mask, training_mask, ridge, config.smoothing)
            for row, seed_mask in zip(scores, seeds, strict=True)
        ]
    )


def smooth_scores(
    scores: np.ndarray, seeds: np.ndarray, training_mask: np.ndarray, ridge: Ridge, smoothing: float
) -> np.ndarray:
    """Return one category's `scores`, with its top entities smoothed over their nearest-neighbour graph.

    Each step is t ← (1 − smoothing) · scores + smoothing · the neighbours' mean t.
    """
    top = np.union1d(np.flatnonzero(seeds), get_top_indices(np.where(seeds, INELIGIBLE, scores), SMOOTHED_COUNT))
    if not smoothing or len(top) <= NEIGHBOUR_COUNT:
        return scores
    similarities = ridge.compute_similarities(top)
    np.fill_diagonal(similarities, -np.inf)
    transitions = np.where(
        similarities >= np.partition(similarities, -NEIGHBOUR_COUNT)[:, [-NEIGHBOUR_COUNT]],
        np.maximum(similarities, 1e-3) ** 2,
        0,
    )
    transitions += transitions.T
    transitions /= transitions.sum(axis=1, keepdims=True)
    result = scores.copy()
    for _ in range(SMOOTHING_STEPS):
        result[top] = (1 - smoothing) * scores[top] + smoothing * transitions @ np.where(
            training_mask[top], seeds[top], result[top]
        )
    return result


def subsample_evenly(mask: np.ndarray, max_count: int) -> np.ndarray:
    """Return `mask` with at most `max_count` true entries, evenly spaced so that no random draw is needed."""
    entities = np.flatnonzero(mask)
    kept = np.zeros_like(mask)
    kept[entities[np.linspace(0, len(entities) - 1, min(max_count, len(entities)), dtype=np.intp)]] = True
    return kept


def get_top_mask(scores: np.ndarray, count: int) -> np.ndarray:
    """Return a (categories, entities) mask of each category's `count` highest `scores`."""
    mask = np.zeros(scores.shape, dtype=bool)
    for category, row in enumerate(scores):
        mask[category, get_top_indices(row, count)] = True
    return mask


def compute_confidence(scores: np.ndarray) -> np.ndarray:
    """Return (categories, entities): the estimated probability that the entity belongs to the category."""
    score_weight, competitor_weight, intercept = (
        BACKGROUND_COEFFICIENTS if len(scores) < MIN_CATEGORIES_WITHOUT_BACKGROUND else MULTICLASS_COEFFICIENTS
    )
    best_other_score = np.maximum(scores - compute_margins(scores), 0)
    return sigmoid(score_weight * scores + competitor_weight * best_other_score + intercept)


def expand(task: Task, config: ProbeConfig, runtime: Runtime) -> Iterator[Expansion]:
    probabilities = compute_confidence(
        compute_self_trained_scores(task, Ridge.from_prepared(task.graph, runtime.prepared, config), config)
    )
    probabilities[task.excluded_mask() | (probabilities < config.min_confidence)] = INELIGIBLE
    probabilities[
        ~get_top_mask(probabilities, round(SHORTLIST_FACTOR * task.iterations * task.picks_per_iteration))
    ] = INELIGIBLE
    yield from promote_in_order(task, probabilities, exclusive=config.exclusive)


def get_inputs(config: ProbeConfig) -> tuple[Input, ...]:
    if config.vectors:
        return (Input.VECTORS,)
    return (Input.LANGUAGE_MODEL, Input.CORPUS) if config.context_weight else (Input.LANGUAGE_MODEL,)


PROBE = Method(
    name="probe",
    summary="Masked language models read each entity, and a ridge classifier teaches itself",
    expand=expand,
    config=ProbeConfig(),
    search_space={
        "pattern_weight": Range(0.0, 3.0),
        "neighbour_weight": Range(0.0, 3.0),
        "penalty": Range(0.05, 3.0, log=True),
        "threshold": Range(0.4, 1.0),
    },
    inputs=(Input.LANGUAGE_MODEL, Input.CORPUS),
    inputs_of=get_inputs,
    needs_patterns=False,
    deterministic=True,
    prepare=prepare,
    estimate_seconds=lambda task, config: 2e-6 * len(task.graph.entities) + 0.015 * len(task.categories) ** 2,
    citation="This project's own method: see docs/probe.md",
)
METHODS = [PROBE]
