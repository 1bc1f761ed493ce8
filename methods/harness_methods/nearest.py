"""A baseline that ranks entities by their mean cosine to the seed entities, in any features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from harness_datasets.task import Task
from harness_methods.contract import Choice, Expansion, Input, Method, Runtime, require_features
from harness_methods.lexicon import INELIGIBLE, promote_in_order


@dataclass(frozen=True)
class NearestConfig:
    centre: bool = False
    """Whether to subtract the mean vector first, which helps where all vectors point one way."""


def expand(task: Task, config: NearestConfig, runtime: Runtime) -> Iterator[Expansion]:
    vectors = require_features(task).entities
    has_vector = np.asarray(vectors.any(axis=1))
    if config.centre and has_vector.any():
        vectors = np.where(has_vector[:, None], vectors - vectors[has_vector].mean(axis=0), 0)
    norms = np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-12)
    seeds = [list(entities) for entities in task.seed_entities.values()]
    means = np.array([(vectors[indices] / norms[indices, None]).mean(axis=0) for indices in seeds])
    # A zero vector has no cosine. Scoring it as 0 would pick entities in alphabetical order.
    comparable = means.any(axis=1, keepdims=True) & has_vector
    yield from promote_in_order(task, np.where(comparable, means @ vectors.T / norms, INELIGIBLE))


METHODS = [
    Method(
        name="nearest",
        summary="The highest mean cosine to the seed entities, in any features",
        expand=expand,
        config=NearestConfig(),
        search_space={"centre": Choice((False, True))},
        inputs=(Input.VECTORS,),
        needs_patterns=False,
        deterministic=True,
        estimate_seconds=lambda task, config: 2e-8 * len(task.graph.entities) * len(task.categories) * task.iterations,
        citation="The embedding baseline of most papers on set expansion, such as Shen et al. (2017)",
    )
]
