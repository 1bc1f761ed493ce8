"""Entity vectors from masked language models: several views of each entity, concatenated."""

from typing import NamedTuple

import numpy as np

from harness_datasets.corpus import Corpus
from harness_datasets.features.language_model import MaskedLmEncoder, Prompt
from harness_datasets.features.linear_algebra import compute_row_norms
from harness_datasets.features.passages import (
    build_mention_passages,
    build_name_passages,
    build_pattern_passages,
    detect_language,
)
from harness_datasets.fingerprint.trace import compute_fingerprint
from harness_datasets.graph import Graph
from harness_datasets.support.cache import Arrays, get_or_compute_arrays
from harness_datasets.support.hashes import compute_digest
from harness_datasets.task import VECTOR_LENGTH, Features

AUTOMATIC = "auto"
FEATURE_WIDTH = 128
NAME_DEPTH = 5 / 6
"""The fraction of layers that encode a name without context. The last layers do not improve it."""
CONTEXT_SHARES = {"entity": 0.6, "mask": 0.4}
NAME_SHARES = {"entity": 0.15, "mask": 0.85}
"""How a view's weight is divided between the states of the entity's tokens and of the mask."""


class ViewConfig(NamedTuple):
    """The models and the weight of each view. The config of `probe` documents the fields."""

    model: str = AUTOMATIC
    name_model: str = AUTOMATIC
    prompt: str = AUTOMATIC
    mentions: int = 2
    window: int = 6
    context_weight: float = 2.5
    name_weight: float = 1.0
    neighbour_weight: float = 0.4


class EntityEncoder:
    """Encodes a graph's entities. The constructor fetches the models' files, or raises UnavailableError."""

    def __init__(self, graph: Graph, corpus: Corpus | None, views: ViewConfig) -> None:
        self._graph, self._corpus, self._views = graph, corpus, views
        language = detect_language(graph)
        if views.model != AUTOMATIC:
            language = language._replace(context_model=views.model, name_model=views.model)
        if views.name_model != AUTOMATIC:
            language = language._replace(name_model=views.name_model)
        self._language = language if views.prompt == AUTOMATIC else language._replace(prompt=views.prompt)
        self._context_encoder = MaskedLmEncoder(language.context_model) if views.context_weight else None
        self._name_encoder = MaskedLmEncoder(language.name_model, NAME_DEPTH) if views.name_weight else None
        self.digest = compute_digest(
            [encoder and encoder.digest for encoder in (self._context_encoder, self._name_encoder)]
        )
        """Identifies the models only. The caller must add the graph, the corpus and the views to a cache key."""

    @property
    def models(self) -> tuple[str, ...]:
        encoders = (
            (self._language.context_model, self._context_encoder),
            (self._language.name_model, self._name_encoder),
        )
        return tuple(dict.fromkeys(model for model, encoder in encoders if encoder))

    @property
    def encoding_seconds(self) -> float:
        return sum(encoder.encoding_seconds for encoder in (self._context_encoder, self._name_encoder) if encoder)

    def compute_vectors(self) -> np.ndarray:
        """Returns (entities, width), float16. A dot product is the weighted sum of the views' cosines."""
        blocks = []
        if self._context_encoder:
            blocks += _build_blocks(
                self._encode_in_context(self._context_encoder), CONTEXT_SHARES, self._views.context_weight
            )
        if self._name_encoder:
            names, prompt = build_name_passages(self._graph, self._language), Prompt(self._language.prompt)
            states = self._name_encoder.encode(names, prompt, "Reading entities alone")
            blocks += _build_blocks(states, NAME_SHARES, self._views.name_weight)
        return append_neighbour_view(self._graph, blocks, self._views.neighbour_weight)

    def _encode_in_context(self, encoder: MaskedLmEncoder) -> Arrays:
        """Returns each entity's mean states over its corpus mentions or, if it has none, between its patterns."""
        corpus, description = self._corpus, "Reading entities in context"
        if corpus is None:
            return encoder.encode(
                build_pattern_passages(self._graph, self._language), Prompt(self._language.prompt), description
            )
        passages, entities = build_mention_passages(corpus, self._views.mentions, self._views.window)
        if len(unmentioned := np.flatnonzero(corpus.mentions.count_by_entity() == 0)):
            synthetic = build_pattern_passages(self._graph, self._language)
            passages += [synthetic[entity] for entity in unmentioned]
            entities = np.concatenate([entities, unmentioned])
        states = encoder.encode(passages, Prompt(self._language.prompt, is_levitated=True), description)
        return {part: average_by_entity(states[part], entities, len(self._graph.entities)) for part in states}


def _build_blocks(states: Arrays, shares: dict[str, float], weight: float) -> list[np.ndarray]:
    return [scale_rows(standardize_columns(states[part]), share * weight) for part, share in shares.items()]


def average_by_entity(states: np.ndarray, entities: np.ndarray, entity_count: int) -> np.ndarray:
    """Returns (entity_count, width): the mean of each entity's rows of `states`, or zero if it has none."""
    from scipy.sparse import csr_array

    shares = (1 / np.bincount(entities)[entities]).astype(np.float32)
    return csr_array((shares, (entities, np.arange(len(entities)))), (entity_count, len(entities))) @ states.astype(
        np.float32
    )


def project_to_top_components(vectors: np.ndarray, width: int) -> np.ndarray:
    """Returns the truncated SVD of `vectors`: float32, with at most `width` columns."""
    from sklearn.utils.extmath import randomized_svd

    left, singular, _ = randomized_svd(vectors.astype(np.float32), min(width, *vectors.shape), n_iter=2, random_state=0)
    return np.ascontiguousarray(left * singular)


def standardize_columns(vectors: np.ndarray) -> np.ndarray:
    """Returns `vectors` with columns of mean 0 and variance 1, so that outlier dimensions do not dominate."""
    centred = vectors.astype(np.float32) - vectors.mean(axis=0, dtype=np.float32)
    return centred / (centred.std(axis=0) + 1e-6)


def scale_rows(vectors: np.ndarray, weight: float) -> np.ndarray:
    """Returns `vectors` as float16, with each row scaled to length √weight."""
    return (vectors * (weight**0.5 / compute_row_norms(vectors))).astype(np.float16)


def append_neighbour_view(graph: Graph, blocks: list[np.ndarray], weight: float) -> np.ndarray:
    """Returns `blocks` concatenated, then the last block averaged over the entities that share a pattern."""
    if not (weight and graph.patterns):
        return np.hstack(blocks)
    last_block, adjacency = blocks[-1].astype(np.float32), graph.adjacency.astype(np.float32)
    shares = adjacency.multiply(1 / (adjacency.sum(axis=0) + 1)).tocsr()
    sums = shares @ (adjacency.T @ last_block) - shares.sum(axis=1)[:, None] * last_block
    sums[adjacency @ (adjacency.sum(axis=0) - 1) == 0] = 0  # Without neighbours, only rounding error remains.
    neighbour_view = scale_rows(sums, weight)
    return np.hstack([*blocks, neighbour_view - neighbour_view.mean(axis=0, dtype=np.float32).astype(np.float16)])


def compute_probe_features(graph: Graph) -> Features:
    """Returns the top components of the default views as features. A pattern is the sum of its entities."""
    encoder = EntityEncoder(graph, None, ViewConfig())

    def compute() -> Arrays:
        entities = scale_rows(
            project_to_top_components(encoder.compute_vectors(), FEATURE_WIDTH), VECTOR_LENGTH**2
        ).astype(np.float32)
        patterns = scale_rows(graph.adjacency.T @ entities, VECTOR_LENGTH**2).astype(np.float32)
        return {"entities": entities, "patterns": patterns, "seconds": np.array(encoder.encoding_seconds)}

    identity = compute_digest(compute_fingerprint(compute_probe_features), encoder.digest, graph.digest)
    arrays = get_or_compute_arrays("features", identity, compute)
    tables, seconds = (arrays["entities"], arrays["patterns"]), float(arrays["seconds"])
    return Features("probe", *tables, identity, models=encoder.models, encoding_seconds=seconds)
