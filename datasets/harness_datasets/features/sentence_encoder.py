"""Node features from a sentence-transformers model."""

import time
from functools import cached_property
from typing import Any

import numpy as np

from harness_datasets.features.model_files import fetch_model
from harness_datasets.fingerprint.trace import compute_fingerprint
from harness_datasets.graph import ENTITY_PLACEHOLDER, Graph
from harness_datasets.support.cache import Arrays, get_or_compute_arrays
from harness_datasets.support.errors import UnavailableError
from harness_datasets.support.hardware import get_usable_device
from harness_datasets.support.hashes import compute_digest
from harness_datasets.support.remote import map_on_workers
from harness_datasets.support.terminal import show_progress
from harness_datasets.task import VECTOR_LENGTH, Features

CHUNK_SIZE = 4096


def compute_encoder_features(graph: Graph, model: str) -> Features:
    files = fetch_model(model, is_sentence_encoder=True)
    identity = compute_digest(compute_fingerprint(_encode), graph.digest, files.digest)
    arrays = get_or_compute_arrays("features", identity, lambda: _encode(graph, model))
    tables, seconds = (arrays["entities"], arrays["patterns"]), float(arrays["seconds"])
    return Features(model, *tables, identity, source=model, models=(model,), encoding_seconds=seconds)


def _encode(graph: Graph, model: str) -> Arrays:
    texts = [*graph.entities, *(pattern.replace(ENTITY_PLACEHOLDER, "_") for pattern in graph.patterns)]
    chunks = [texts[start : start + CHUNK_SIZE] for start in range(0, len(texts), CHUNK_SIZE)]
    results = {}
    with show_progress("Encoding nodes", len(chunks)) as update_progress:
        for index, result in map_on_workers(_ChunkEncoder(model).encode, chunks):
            results[index] = result
            update_progress(len(results))
    unit_vectors, seconds = zip(*(results[index] for index in range(len(chunks))), strict=True)
    vectors, count = (VECTOR_LENGTH * np.concatenate(unit_vectors)).astype(np.float32), len(graph.entities)
    return {"entities": vectors[:count], "patterns": vectors[count:], "seconds": np.array(sum(seconds))}


class _ChunkEncoder:
    """Loads `model` in the process that first encodes with it."""

    def __init__(self, model: str) -> None:
        self._model = model

    @cached_property
    def _network(self) -> Any:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise UnavailableError(
                f"The features {self._model!r} need an extra: pip install 'ese-harness[lm]'"
            ) from None
        directory = fetch_model(self._model, is_sentence_encoder=True).directory
        try:
            # Safetensors only: other weights are pickles.
            return SentenceTransformer(
                str(directory),
                device=get_usable_device(),
                local_files_only=True,
                model_kwargs={"use_safetensors": True},
            )
        except (OSError, ValueError) as error:
            raise UnavailableError(f"Cannot load {self._model} as a sentence-transformers model: {error}") from None

    def encode(self, texts: list[str]) -> tuple[np.ndarray, float]:
        """Return the unit vectors of `texts`, and the seconds that they took."""
        network, start_time = self._network, time.perf_counter()
        vectors = network.encode(texts, batch_size=128, normalize_embeddings=True, show_progress_bar=False)
        return vectors, time.perf_counter() - start_time
