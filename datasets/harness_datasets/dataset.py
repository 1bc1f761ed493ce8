"""A benchmark: a graph, its seed entities, and the gold labels that only the scorer sees."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from harness_datasets.corpus import Corpus
from harness_datasets.fingerprint.trace import compute_fingerprint
from harness_datasets.graph import Graph
from harness_datasets.readers.size_limit import check_text_size
from harness_datasets.support.cache import Arrays, get_or_compute_arrays, get_or_compute_json
from harness_datasets.support.hashes import compute_digest, compute_file_digest
from harness_datasets.task import SeedEntities


@dataclass(frozen=True, eq=False)
class Gold:
    members: Mapping[str, frozenset[int]]
    """Each category's correct entities, by index. An entity may be in several categories."""

    @cached_property
    def digest(self) -> str:
        return compute_digest({category: sorted(entities) for category, entities in self.members.items()})


class Query(NamedTuple):
    """A few seed entities of one category. Each query is answered independently, with a ranked list."""

    category: str
    entities: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    graph: Graph
    seed_entities: SeedEntities
    gold: Gold
    default_features: str = "corpus"
    caveat: str = ""
    """Shown wherever the dataset's figures are, for example that its gold labels are derived."""
    notes: tuple[str, ...] = ()
    """How its files were read, and what was left out: rare entities and patterns, and categories too small to use."""
    corpus: Corpus | None = None
    queries: tuple[Query, ...] = ()
    """The queries that were published with the dataset."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        details = stored["details"]
        seed_entities = {category: tuple(entities) for category, entities in details["seed_entities"].items()}
        gold = Gold({category: frozenset(members) for category, members in details["gold"].items()})
        features, caveat, notes = details["default_features"], details["caveat"], tuple(details["notes"])
        queries = tuple(Query(category, tuple(entities)) for category, entities in details.get("queries", ()))
        return cls("", Graph.from_json(stored), seed_entities, gold, features, caveat, notes, queries=queries)

    def to_json(self) -> dict[str, Any]:
        """Return every field except `name` and `corpus` as a JSON value."""
        details = {
            "seed_entities": dict(self.seed_entities),
            "gold": {category: sorted(members) for category, members in self.gold.members.items()},
            "default_features": self.default_features,
            "caveat": self.caveat,
            "notes": self.notes,
            "queries": self.queries,
        }
        return self.graph.to_json() | {"details": details}


def load_cached_dataset(files: Sequence[Path], build: Callable[[], Dataset], model_identity: object = None) -> Dataset:
    """Return the cached result of `build`.

    The key covers the code and the arguments that `build` reaches, the content of `files`, and `model_identity`.
    """
    check_text_size(files)
    file_digests = [compute_file_digest(file) for file in files]
    key = compute_digest(compute_fingerprint(build, Dataset), file_digests, model_identity)
    build_once = cache(build)

    def build_corpus_arrays() -> Arrays:
        corpus = build_once().corpus
        return {} if corpus is None else corpus.to_arrays()

    dataset = Dataset.from_json(get_or_compute_json("datasets", key, lambda: build_once().to_json()))
    arrays = get_or_compute_arrays("corpora", key, build_corpus_arrays)
    return replace(dataset, corpus=Corpus.from_arrays(dataset.graph, arrays)) if arrays else dataset
