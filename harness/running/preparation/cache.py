"""Preparations' results in the driver's cache.

A result is two entries under one key: its arrays, and metadata that is cheap to read when looking for a match.
"""

import pickle
from collections.abc import Mapping

import numpy as np

from harness.running.inputs.freshness import are_unchanged
from harness.running.preparation.request import PreparationRequest, PreparationResult
from harness_datasets.support.cache import list_keys, load_arrays, load_json, store_arrays, store_json
from harness_datasets.support.hashes import compute_digest

ARRAYS_KIND, METADATA_KIND = "preparations", "preparation-metadata"


def load_cached_result(request: PreparationRequest) -> PreparationResult | None:
    """Return the cached result that satisfies `request`, or None."""
    for key in list_keys(ARRAYS_KIND, request.family):
        metadata = load_json(METADATA_KIND, key)
        if not (metadata and request.is_satisfied_by(metadata["reads"])):
            continue
        is_current = are_unchanged(metadata["inputs"], request.configured.bundle)
        if is_current and (arrays := load_arrays(ARRAYS_KIND, key)) is not None:
            pickled = pickle.dumps(arrays, pickle.HIGHEST_PROTOCOL)
            return PreparationResult(
                pickled, metadata["seconds"], metadata["reads"], request.family, metadata["inputs"]
            )
    return None


def write_cache_entry(
    request: PreparationRequest, prepared: PreparationResult, arrays: Mapping[str, np.ndarray]
) -> None:
    key = f"{request.family}.{compute_digest(prepared.field_hashes, prepared.input_states)}"
    metadata = {"seconds": prepared.seconds, "reads": prepared.field_hashes, "inputs": prepared.input_states}
    store_json(METADATA_KIND, key, metadata)
    store_arrays(ARRAYS_KIND, key, arrays)
