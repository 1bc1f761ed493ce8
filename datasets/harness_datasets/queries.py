"""Sampling queries, resolving a user's queries against a dataset, and converting queries to tasks."""

import itertools
import math
import zlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from harness_datasets.dataset import Dataset, Query
from harness_datasets.graph import Graph
from harness_datasets.readers.seed_lists import SeedEntry
from harness_datasets.sources.seed_entities import find_seed_entities, rank_unambiguous_members
from harness_datasets.support.errors import InputError
from harness_datasets.task import Task

QUERY_SIZE = 3
SAMPLING_POOL_SIZE = 50
LIST_LENGTH = 50
HIDDEN_CATEGORY = "query"


def draw_queries(dataset: Dataset, count: int, size: int = QUERY_SIZE) -> tuple[Query, ...]:
    """Return `count` distinct queries of `size` per category, from its 50 most frequent unambiguous members.

    The sample depends only on `dataset`, so every method gets the same one. A larger `count` extends a smaller one.
    """
    ranked = rank_unambiguous_members(dataset.gold, dataset.graph.frequencies)

    def get_sort_key(entity: int) -> tuple[int, int]:
        """Break frequency ties by hash: most entities tie, and alphabetical order would favour numbers."""
        return -dataset.graph.frequencies[entity], zlib.crc32(dataset.graph.entities[entity].encode())

    queries = []
    for category in dataset.seed_entities:
        pool = sorted(ranked[category], key=get_sort_key)[: max(SAMPLING_POOL_SIZE, 5 * size)]
        combination_count = math.comb(len(pool), size) if len(dataset.gold.members[category]) > size else 0
        if combination_count < count:
            raise InputError(
                f"The category {category} has {len(pool)} entities to draw from, which make {combination_count:,} "
                f"different queries of {size} that leave something to find. "
                "Ask for fewer or smaller ones, or give a file."
            )
        rng = np.random.RandomState(zlib.crc32(category.encode()))  # RandomState's stream never changes.
        drawn: dict[tuple[int, ...], None] = {}
        while len(drawn) < count:
            drawn[tuple(sorted(rng.choice(pool, size, replace=False).tolist()))] = None
        queries += [Query(category, entities) for entities in drawn]
    return tuple(queries)


def find_queries(query_entries: Iterable[Sequence[SeedEntry]], dataset: Dataset) -> tuple[Query, ...]:
    queries: dict[tuple[str, frozenset[int]], Query] = {}
    for entries in query_entries:
        [(category, entities)] = find_seed_entities(entries, dataset.graph, dataset.gold.members).items()
        if not dataset.gold.members[category].difference(entities):
            raise InputError(f"{entries[0].location}: the query leaves no member of {category} to find.")
        if (category, frozenset(entities)) in queries:
            raise InputError(f"{entries[0].location}: the query is listed twice, and would count double. Keep one.")
        queries[category, frozenset(entities)] = Query(category, entities)
    return tuple(queries.values())


@dataclass(frozen=True, eq=False)
class QueryBatch(Task):
    """The queries of one trial, stored as one category each. A method receives them one at a time."""

    query_categories: tuple[str, ...] = ()
    """Each query's category."""

    @classmethod
    def from_queries(cls, graph: Graph, queries: Sequence[Query], picks_per_iteration: int) -> Self:
        """Return a batch in which each query is named by its category and ordinal, as in `city 2`."""
        categories = tuple(query.category for query in queries)
        labels = (
            f"{category} {number}" for category, number in zip(categories, number_occurrences(categories), strict=True)
        )
        seed_entities = {label: query.entities for label, query in zip(labels, queries, strict=True)}
        iterations = math.ceil(LIST_LENGTH / picks_per_iteration)
        return cls(graph, seed_entities, None, iterations, picks_per_iteration, query_categories=categories)

    def make_query_task(self, entities: Sequence[int]) -> Task:
        """Return the task for the query `entities`. The category name is hidden, since it would leak the answer."""
        task_fields = {field.name: getattr(self, field.name) for field in fields(Task)}
        return replace(Task(**task_fields), seed_entities={HIDDEN_CATEGORY: tuple(entities)})


def split_task(task: Task) -> list[Task]:
    """Return the tasks that a method receives in a trial: one per query for a batch, otherwise `task` itself."""
    return [*map(task.make_query_task, task.seed_entities.values())] if isinstance(task, QueryBatch) else [task]


def number_occurrences(categories: Sequence[Hashable]) -> list[int]:
    """Return the 1-based ordinal of each item of `categories` among the items equal to it."""
    counters = {category: itertools.count(1) for category in categories}
    return [next(counters[category]) for category in categories]
