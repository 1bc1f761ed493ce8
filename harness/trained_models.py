"""Loads the weights that a graph network's trial stored, and expands with them again."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from harness.registry.configs import resolve_config
from harness.registry.plugins import find_method
from harness.registry.serialization import MethodBundle
from harness.running.processes.process_setup import limit_threads
from harness_datasets.catalog import load_dataset
from harness_datasets.features.vectors import load_features
from harness_datasets.support.errors import InputError
from harness_datasets.task import Task
from harness_methods.contract import Method, Runtime
from harness_methods.nn.network import GraphNetwork
from harness_methods.nn.weights import WEIGHTS_FILE_NAME, WeightsMetadata, read_weights


@dataclass(frozen=True)
class TrainedModel:
    picks: pd.DataFrame
    """One row per pick, with the columns `iteration`, `category`, `entity` and `score`."""
    embeddings: np.ndarray
    """(entities, width): the encoder's output, in the order of the dataset's entities."""
    encoder: nn.Module
    decoder: nn.Module


def load_model(
    path: str | os.PathLike[str],
    method: str | Method[Any],
    dataset: str | os.PathLike[str],
    *,
    features: str | os.PathLike[str] | None = None,
    plugins: Iterable[str | Path] = (),
) -> TrainedModel:
    """Return the networks and the picks of the trial of `method` on `dataset` whose weights are at `path`.

    `path` is the file or its directory. `features` is needed only if the trial read its vectors from a user's file.
    """
    file = Path(path).expanduser()
    weights, metadata = read_weights(file / WEIGHTS_FILE_NAME if file.is_dir() else file)
    definition = find_method(method, plugins)
    task = _rebuild_task(metadata, os.fspath(dataset), os.fspath(features or metadata.features), file)
    mismatch = (
        f"{file} holds the weights of a {metadata.network} network, which method={definition.name!r} does not build"
    )
    with MethodBundle(definition).activate(), limit_threads(1):
        try:
            config = resolve_config(definition, overrides=metadata.config)
        except InputError as error:
            raise InputError(f"{mismatch}. {error}") from error
        network = definition.expand(task, config, Runtime(np.random.default_rng(0)))
        if not isinstance(network, GraphNetwork) or type(network).__name__ != metadata.network:
            raise InputError(f"{mismatch}.")
        picks = network.expand_with_weights(weights)
        embeddings = network.compute_embeddings().contiguous().numpy()
    rows = [
        (pick.iteration, task.categories[pick.category], task.graph.entities[pick.entity], pick.score) for pick in picks
    ]
    frame = pd.DataFrame(rows, columns=["iteration", "category", "entity", "score"])
    return TrainedModel(frame, embeddings, network.encoder.eval(), network.decoder.eval())


def _rebuild_task(metadata: WeightsMetadata, dataset: str, features: str, file: Path) -> Task:
    graph = load_dataset(dataset).graph
    if graph.digest != metadata.graph_digest:
        raise InputError(f"{file} was trained on another graph than that of dataset={dataset!r}.")
    vectors = load_features(graph, features)
    if not metadata.matches_features(vectors):
        raise InputError(
            f"{file} was trained on other vectors than features={features!r} gives here. Its own were "
            f"named {metadata.features!r}; pass them as `features`."
        )
    return Task(graph, metadata.seed_entities, vectors, metadata.iterations, metadata.picks_per_iteration)
