"""The metadata that `harness info` prints for a dataset or a method, as JSON or text."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from harness.analysis.metrics import compute_ceiling
from harness.options import RunOptions
from harness.registry.configs import serialize_config
from harness_datasets.catalog import DATASET_REGISTRY, get_parameter_defaults, load_dataset
from harness_datasets.features.vectors import CORPUS_WIDTH, load_features
from harness_datasets.graph import Graph
from harness_datasets.support.errors import UnavailableError
from harness_methods.contract import Method

Metadata = dict[str, Any]


def get_dataset_metadata(reference: str, features: str | None = None) -> Metadata:
    dataset = load_dataset(reference)
    graph, card = dataset.graph, DATASET_REGISTRY.get(dataset.name.partition(":")[0])
    all_seed_entities = set[int]().union(*dataset.seed_entities.values())
    findable_counts = [len(dataset.gold.members[category] - all_seed_entities) for category in dataset.seed_entities]
    try:
        coverage, notes = _compute_coverage(graph, features or dataset.default_features)
    except UnavailableError as error:
        if features:
            raise
        coverage, notes = {"name": dataset.default_features, "unavailable": str(error)}, ()
    return {
        "name": dataset.name,
        "kind": "dataset",
        **(
            {"summary": card.summary, "credit": card.credit, "options": get_parameter_defaults(card.build)}
            if card
            else {}
        ),
        "caveat": dataset.caveat,
        "entities": len(graph.entities),
        "patterns": len(graph.patterns),
        "edges": graph.counts.nnz,
        "occurrences": int(graph.counts.sum()),
        "sentences": len(dataset.corpus or ()),
        "queries": len(dataset.queries),
        "ceiling": round(compute_ceiling(findable_counts, RunOptions.iterations, RunOptions.picks_per_iteration), 1),
        "categories": {
            category: {
                "entities": len(dataset.gold.members[category]),
                "seed_entities": [graph.entities[entity] for entity in seed_entities],
            }
            for category, seed_entities in dataset.seed_entities.items()
        },
        "features": coverage,
        "notes": [*dataset.notes, *notes],
        "hashes": {"graph": graph.digest, "gold": dataset.gold.digest},
    }


def _compute_coverage(graph: Graph, feature_source: str) -> tuple[Metadata, tuple[str, ...]]:
    """Return the fraction of nodes that have a nonzero vector in `feature_source`, and the features' notes."""
    if feature_source == "corpus":  # They cover every node, and take seconds to compute on a large graph.
        return {"name": feature_source, "width": CORPUS_WIDTH, "entities_covered": 1.0, "patterns_covered": 1.0}, ()
    features = load_features(graph, feature_source)
    return {
        "name": features.name,
        "width": features.entities.shape[1],
        "entities_covered": round(float(features.entities.any(axis=1).mean()), 4),
        "patterns_covered": round(float(features.patterns.any(axis=1).mean()), 4) if graph.patterns else 0.0,
    }, features.notes


def get_method_metadata(method: Method[Any]) -> Metadata:
    return {
        "name": method.name,
        "kind": "method",
        "summary": method.summary,
        "citation": method.citation,
        "inputs": [str(name) for name in method.inputs],
        "deterministic": method.deterministic,
        "uses_gpu": method.uses_gpu,
        "needs_rivals": method.needs_rivals,
        "needs_patterns": method.needs_patterns,
        "on_request": method.on_request,
        "config": serialize_config(method.config),
        "standard": dict(method.standard),
        "quick": dict(method.quick),
        "per_dataset": {dataset: dict(values) for dataset, values in method.per_dataset.items()},
        "search_space": {name: asdict(values) for name, values in method.search_space.items()},
        "published": {
            dataset: dict(zip(("p@5", "p@10", "p@20"), precisions, strict=True))
            for dataset, precisions in method.published.items()
        },
    }


def format_metadata(metadata: Metadata) -> Iterator[str]:
    """Yield one aligned line per key of `metadata`, or per item if the value is a mapping or the notes."""
    width = max(map(len, metadata)) + 2
    for heading, value in metadata.items():
        if isinstance(value, dict):
            key_width = max(map(len, value), default=0) + 2
            lines = [f"{key:{key_width}}{_format_value(item, key)}" for key, item in value.items()]
        elif heading == "notes":
            lines = value
        else:
            lines = [] if value in ("", []) else [_format_value(value)]
        for index, line in enumerate(lines):
            label = heading.replace("_", " ") if index == 0 else ""
            yield f"{label:{width}}{line}".rstrip()


def _format_value(value: Any, key: str = "") -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name.replace('_', ' ')}: {_format_value(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if isinstance(value, bool):
        return str(value).lower()
    if key.endswith("_covered"):
        return f"{value:.1%}"
    return f"{value:,}" if isinstance(value, int) else str(value)
