"""The bipartite entity-pattern graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from harness_datasets.support.hashes import compute_digest

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ENTITY_PLACEHOLDER = "@ENTITY"
"""The token that stands for the entity in a pattern, as in "President @ENTITY said"."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Entities and patterns, each in code-point order: a tie broken by index is broken alphabetically."""

    entities: tuple[str, ...]
    patterns: tuple[str, ...]
    counts: csr_array
    """(entities, patterns): how often each pair occurs."""

    @classmethod
    def from_indices(
        cls,
        entities: Sequence[str],
        patterns: Sequence[str],
        entity_indices: ArrayLike,
        pattern_indices: ArrayLike,
        counts: ArrayLike,
    ) -> Graph:
        """Build from parallel edge arrays. Names may come in any order; repeated names and edges are merged."""
        from scipy.sparse import csr_array

        entity_names, entity_ranks = _sort_and_rank(entities)
        pattern_names, pattern_ranks = _sort_and_rank(patterns)
        rows = entity_ranks[np.asarray(entity_indices, dtype=np.intp)]
        columns = pattern_ranks[np.asarray(pattern_indices, dtype=np.intp)]
        matrix = csr_array(
            (np.asarray(counts, dtype=np.int64), (rows, columns)),
            shape=(len(entity_names), len(pattern_names)),
        )
        matrix.eliminate_zeros()
        return cls(entity_names, pattern_names, matrix)

    @classmethod
    def from_edges(cls, edges: Iterable[tuple[str, str, int]]) -> Graph:
        """Build from (entity, pattern, count) rows."""
        entities, patterns, counts = tuple(zip(*edges, strict=True)) or ((), (), ())
        positions = np.arange(len(counts))
        return cls.from_indices(entities, patterns, positions, positions, counts)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Graph:
        from scipy.sparse import csr_array

        entities, patterns = tuple(stored["entities"]), tuple(stored["patterns"])
        columns, row_offsets = np.array(stored["columns"], np.int32), np.cumsum([0, *stored["degrees"]], dtype=np.int32)
        counts = csr_array((np.array(stored["counts"], np.int64), columns, row_offsets), (len(entities), len(patterns)))
        return cls(entities, patterns, counts)

    def __getstate__(self) -> dict[str, Any]:
        """Exclude cached properties, which would go stale if the copy were modified."""
        return {"entities": self.entities, "patterns": self.patterns, "counts": self.counts}

    def to_json(self) -> dict[str, Any]:
        """Return the JSON form that the cache and the bundled data store."""
        return {
            "entities": self.entities,
            "patterns": self.patterns,
            "degrees": np.diff(self.counts.indptr).tolist(),
            "columns": self.counts.indices.tolist(),
            "counts": self.counts.data.tolist(),
        }

    @cached_property
    def adjacency(self) -> csr_array:
        """(entities, patterns): 1.0 where the pair occurs at all."""
        return (self.counts > 0).astype(np.float64)

    @cached_property
    def frequencies(self) -> np.ndarray:
        """(entities,): the sum of each entity's counts."""
        return np.asarray(self.counts.sum(axis=1))

    @cached_property
    def entity_index(self) -> dict[str, int]:
        return {entity: index for index, entity in enumerate(self.entities)}

    @cached_property
    def digest(self) -> str:
        parts = (self.counts.indptr, self.counts.indices, self.counts.data)
        return compute_digest(self.entities, self.patterns, *(part.astype(np.int64) for part in parts))


def _sort_and_rank(names: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    ordered = tuple(sorted(set(names)))
    rank = {name: index for index, name in enumerate(ordered)}
    return ordered, np.fromiter((rank[name] for name in names), dtype=np.int32, count=len(names))
