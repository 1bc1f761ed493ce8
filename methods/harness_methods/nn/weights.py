"""The file of a trained network's weights: safetensors, with a description of the trial in its metadata."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.torch
from pydantic import BaseModel, PositiveInt, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from harness_datasets.support.errors import InputError
from harness_datasets.task import Features, Task
from harness_methods.contract import require_features

WEIGHTS_FILE_NAME = "weights.safetensors"
METADATA_KEY = "ese_harness"


class WeightsMetadata(BaseModel):
    """What rebuilds a trial's task and networks, given its dataset. Entities are indices, so it holds no name."""

    format: Literal[1] = 1
    network: str
    """The name of the `GraphNetwork` subclass."""
    config: dict[str, Any]
    graph_digest: str
    features: str
    feature_means: list[float]
    """They identify the features. A digest would not, because computed vectors' last bits differ between machines."""
    seed_entities: dict[str, tuple[int, ...]]
    iterations: PositiveInt
    picks_per_iteration: PositiveInt

    def matches_features(self, features: Features) -> bool:
        means = _compute_feature_means(features)
        return len(means) == len(self.feature_means) and np.allclose(means, self.feature_means, atol=1e-4)


def _compute_feature_means(features: Features) -> list[float]:
    tables = features.entities, features.patterns
    return np.concatenate([table.mean(0, dtype=np.float64) for table in tables]).tolist()


def write_weights(directory: Path, weights: Mapping[str, Tensor], network: str, task: Task, config: Any) -> None:
    features = require_features(task)
    metadata = WeightsMetadata(
        network=network,
        config=asdict(config),
        graph_digest=task.graph.digest,
        features=features.name,
        feature_means=_compute_feature_means(features),
        seed_entities=dict(task.seed_entities),
        iterations=task.iterations,
        picks_per_iteration=task.picks_per_iteration,
    )
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    copies = {name: value.to("cpu", copy=True).contiguous() for name, value in weights.items()}
    (directory / WEIGHTS_FILE_NAME).write_bytes(
        safetensors.torch.save(copies, {METADATA_KEY: metadata.model_dump_json()})
    )


def read_weights(path: Path) -> tuple[dict[str, Tensor], WeightsMetadata]:
    try:
        with safe_open(path, "pt") as file:
            metadata = WeightsMetadata.model_validate_json((file.metadata() or {}).get(METADATA_KEY, ""))
        return safetensors.torch.load_file(path), metadata
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read the weights {path}: {error}.") from error
    except ValidationError as error:
        raise InputError(
            f"{path} has no valid {METADATA_KEY!r} metadata, so no trial of this release wrote it."
        ) from error
