"""Seed entities: the most frequent ones, a random draw, or a user's list."""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from harness_datasets.dataset import Dataset, Gold
from harness_datasets.graph import Graph
from harness_datasets.readers.name_matching import EntityFinder, find_nearest_names
from harness_datasets.readers.read_report import NoteCallback
from harness_datasets.readers.seed_lists import SeedEntry, read_seed_list
from harness_datasets.support.errors import InputError, resolve_name
from harness_datasets.task import SeedEntities

SEEDS_PER_CATEGORY = 10
SAMPLING_POOL_FACTOR = 5
MAX_MISSING_REPORTED = 10


def rank_unambiguous_members(gold: Gold, frequencies: np.ndarray) -> dict[str, list[int]]:
    """Return each category's members that are in no other, by descending `frequencies`, then by index."""
    label_counts = Counter(entity for members in gold.members.values() for entity in members)
    return {
        category: sorted((e for e in members if label_counts[e] == 1), key=lambda e: (-frequencies[e], e))
        for category, members in gold.members.items()
    }


def draw_seed_entities(dataset: Dataset, repeat: int, count: int | None = None) -> SeedEntities:
    """Sample `count` seed entities per category; the default is the size of its fixed list.

    The pool is the most frequent unambiguous members, five times the size of the fixed list, since most entities are
    too rare to be realistic seeds. The sample depends only on `dataset` and `repeat`, and a smaller `count` gives a
    subset of a larger one.
    """
    ranked = rank_unambiguous_members(dataset.gold, dataset.graph.frequencies)
    drawn = {}
    for category, fixed in dataset.seed_entities.items():
        pool = ranked[category][: SAMPLING_POOL_FACTOR * len(fixed)]
        if not pool:
            raise InputError(f"Cannot draw seed entities for {category}: all its entities are in other categories too.")
        order = np.random.default_rng([repeat, zlib.crc32(category.encode())]).permutation(len(pool))
        drawn[category] = tuple(sorted(pool[position] for position in order[: count or len(fixed)]))
    return drawn


def read_seed_entities(
    path: Path | str, graph: Graph, categories: Collection[str] | None = None, note: NoteCallback | None = None
) -> SeedEntities:
    """Return the seed entities listed in `path`. Each category must match one of `categories`, if given."""
    return find_seed_entities(read_seed_list(Path(path).expanduser(), note), graph, categories)


def find_seed_entities(
    entries: Iterable[SeedEntry], graph: Graph, categories: Collection[str] | None = None
) -> SeedEntities:
    finder = EntityFinder(graph)
    category_by_entity: dict[int, str] = {}
    missing = []
    for category, name, location in entries:
        if categories is not None:
            try:
                category = resolve_name(category, categories, "category")
            except InputError as error:
                raise InputError(f"{location}: {error}") from None
        entity = finder.find(name)
        if entity is None:
            missing.append((name, location))
        elif category_by_entity.setdefault(entity, category) != category:
            raise InputError(
                f"{location}: {name!r} is listed under both {category_by_entity[entity]} and {category}. Keep one."
            )
    if missing:
        lines = [
            f"{location}: {name!r} is not an entity here. "
            f"Nearest: {', '.join(map(repr, find_nearest_names(name, graph.entities)))}."
            for name, location in missing[:MAX_MISSING_REPORTED]
        ]
        if len(missing) > MAX_MISSING_REPORTED:
            lines.append(f"{len(missing) - MAX_MISSING_REPORTED} more are missing.")
        raise InputError("\n".join(lines))
    return {
        category: tuple(entity for entity, entity_category in category_by_entity.items() if entity_category == category)
        for category in dict.fromkeys(category_by_entity.values())
    }
