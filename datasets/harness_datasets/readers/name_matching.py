"""Normalisation and lookup of entity names."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from harness_datasets.graph import Graph

_PLAIN_QUOTES = str.maketrans("‘’“”", "''\"\"")


def normalize_text(text: str) -> str:
    """Return `text` in the stored form: NFC, with single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def fold_name(text: str) -> str:
    """Return a comparison key for `text` that ignores case, Unicode form, quote style and whitespace."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN_QUOTES).split())


def fold_label(text: str) -> str:
    """Return the `fold_name` key of a category or review mark, without a trailing full stop or colon."""
    return fold_name(text).rstrip(".:") or fold_name(text)


def find_nearest_names(name: str, choices: Sequence[str]) -> list[str]:
    from rapidfuzz import fuzz, process

    return [match for match, _, _ in process.extract(name, choices, scorer=fuzz.ratio, processor=fold_name, limit=3)]


class EntityFinder:
    """Looks up a graph's entities by name, tolerating differences that `fold_name` ignores."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def find(self, name: str) -> int | None:
        """Return the index of the entity `name`, else of its most frequent variant, else None."""
        if normalize_text(name) in self.graph.entity_index:
            return self.graph.entity_index[normalize_text(name)]
        return max(self.find_variants(name), key=self.graph.frequencies.__getitem__, default=None)

    def find_variants(self, name: str) -> list[int]:
        return self._indices_by_key.get(fold_name(name), [])

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        entities = defaultdict(list)
        for index, entity in enumerate(self.graph.entities):
            entities[fold_name(entity)].append(index)
        return entities
