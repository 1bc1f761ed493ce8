"""Builds the task of each repeat, and the trial spec that describes it, from a dataset and a protocol."""

import math
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.options import ProtocolOptions
from harness.records.paths import make_source_id, shorten_path
from harness.records.record import TrialSpec
from harness.records.scoring import get_seed_entity_names
from harness_datasets.catalog import DATASET_REGISTRY, format_reference, load_dataset, split_reference
from harness_datasets.dataset import Dataset, Query
from harness_datasets.queries import (
    LIST_LENGTH,
    QUERY_SIZE,
    QueryBatch,
    draw_queries,
    find_queries,
    number_occurrences,
)
from harness_datasets.readers.query_lists import read_query_list
from harness_datasets.readers.read_report import NoteCallback
from harness_datasets.readers.seed_lists import SeedEntry
from harness_datasets.sources.seed_entities import draw_seed_entities, find_seed_entities, read_seed_entities
from harness_datasets.support.csv_escaping import unescape_formula
from harness_datasets.support.errors import InputError, resolve_name
from harness_datasets.support.hashes import compute_digest
from harness_datasets.task import SeedEntities, Task

MAPPING_LABEL = "a mapping"
PUBLISHED_QUERIES_LABEL = "published queries"
MAX_QUERIES = 20_000
MAX_EXPORTED_LISTS = 10_000


def make_task_source(dataset: Dataset, options: ProtocolOptions) -> "SeedTaskSource | QueryTaskSource":
    """Return the task source for `dataset`. Its published queries are used unless `options` selects other seeds."""
    uses_published_queries = options.queries is None and dataset.queries and get_seed_label(options) == "fixed"
    return (
        QueryTaskSource(dataset, options)
        if uses_published_queries or describe_queries(options)
        else SeedTaskSource(dataset, options)
    )


class SeedTaskSource:
    def __init__(self, dataset: Dataset, options: ProtocolOptions) -> None:
        self.dataset, self._options, self._seed_label = dataset, options, get_seed_label(options)
        self._by_repeat: dict[int, Task] = {}
        self.notes: list[str] = []
        """Messages about how the user's list of seed entities was parsed."""
        seed_list, self._seed_count = self._read_seed_entities(), options.seed_count
        if all(len(entities) == self._seed_count for entities in seed_list.values()):
            self._seed_count = None
        self._first_seed_entities = (
            self._draw_seed_entities(0)
            if self.are_drawn
            else {name: seeds[: self._seed_count] for name, seeds in seed_list.items()}
        )
        if self._seed_label not in ("fixed", "random"):
            # In the dataset's order, so that reordering the file changes neither a tie nor a key.
            self._first_seed_entities = {
                name: tuple(sorted(self._first_seed_entities[name]))
                for name in dataset.gold.members
                if name in seed_list
            }
        for category, entities in self._first_seed_entities.items():
            if self._seed_count and len(entities) < self._seed_count:
                raise InputError(
                    f"--seed-count is {self._seed_count}, but {category} of {dataset.name} has {len(entities)} seed "
                    f"entities to give. Lower it{'' if self.are_drawn else ', or add --seed-entities random'}."
                )

    @property
    def are_drawn(self) -> bool:
        return self._seed_label == "random"

    def get_task(self, repeat: int) -> Task:
        """Return the task of `repeat`, without features or corpus."""
        repeat = repeat if self.are_drawn else 0
        if repeat not in self._by_repeat:
            protocol = {name: getattr(self._options, name) for name in ("iterations", "picks_per_iteration")}
            self._by_repeat[repeat] = Task(
                self.dataset.graph,
                self._draw_seed_entities(repeat) if repeat else self._first_seed_entities,
                **protocol,
            )
        return self._by_repeat[repeat]

    @cached_property
    def setting(self) -> TrialSpec:
        """The trial spec, with the method's fields left empty."""
        seeds = [
            (name, len(entities) if self.are_drawn else entities)
            for name, entities in self._first_seed_entities.items()
        ]
        hashes = {
            "graph": self.dataset.graph.digest,
            "gold": self.dataset.gold.digest,
            "seed_entities": compute_digest(seeds),
        }
        base_setting = make_base_spec(self.dataset.name, replace(self._options, seed_count=self._seed_count))
        return replace(base_setting, hashes=hashes, caveat=self.dataset.caveat)

    def _draw_seed_entities(self, repeat: int) -> SeedEntities:
        return draw_seed_entities(self.dataset, repeat, self._seed_count)

    def _read_seed_entities(self) -> SeedEntities:
        given, graph, categories = self._options.seed_entities, self.dataset.graph, self.dataset.gold.members.keys()
        if isinstance(given, str):
            if self._seed_label in ("fixed", "random"):
                return self.dataset.seed_entities
            return read_seed_entities(given.strip(), graph, categories, self.notes.append)
        seed_list = [SeedEntry(category, name, "seed_entities") for category, names in given.items() for name in names]
        if not all(given.values()) or not seed_list:
            raise InputError("seed_entities must give each category at least one entity.")
        return find_seed_entities(seed_list, graph, categories)


class QueryTaskSource:
    """The task source for queries. Every repeat answers the same queries."""

    are_drawn = False

    def __init__(self, dataset: Dataset, options: ProtocolOptions) -> None:
        self.notes: list[str] = []
        """Messages about how the user's file of queries was parsed."""
        self.dataset, queries = dataset, select_queries(dataset, options, self.notes.append)
        self._batch = QueryBatch.from_queries(dataset.graph, queries, options.picks_per_iteration)
        hashes = {
            "graph": dataset.graph.digest,
            "gold": dataset.gold.digest,
            "seed_entities": compute_digest("queries", queries),
        }
        has_default_size = options.seed_count == QUERY_SIZE and str(options.queries).strip().isdecimal()
        base_setting = make_base_spec(
            dataset.name, replace(options, seed_count=None) if has_default_size else options, has_queries=True
        )
        self.setting = replace(base_setting, hashes=hashes, caveat=dataset.caveat)

    def get_task(self, repeat: int) -> Task:
        return self._batch


def select_queries(dataset: Dataset, options: ProtocolOptions, note: NoteCallback) -> list[Query]:
    """Return the queries in the dataset's category and entity order, so file order affects no tie or key."""
    given, query_size = options.queries, options.seed_count
    if isinstance(given, Mapping):
        seed_lists = [[SeedEntry(name, seed, "queries") for seed in query] for name in given for query in given[name]]
        if not (seed_lists and all(seed_lists)):
            raise InputError("queries must give a category at least one query, and each query an entity.")
        queries: Sequence[Query] = find_queries(seed_lists, dataset)
    elif given is None:
        queries = dataset.queries
    elif (text := str(given).strip()).isdecimal():
        _check_query_count(int(text) * len(dataset.seed_entities))
        queries = draw_queries(dataset, int(text), query_size or QUERY_SIZE)
    else:
        # `harness queries` escapes a name such as @NASA for spreadsheets.
        file_queries = read_query_list(Path(text).expanduser(), note)
        queries = find_queries(
            ([seed._replace(entity=unescape_formula(seed.entity)) for seed in seeds] for seeds in file_queries), dataset
        )
    _check_query_count(len(queries))
    if short := next((query for query in queries if len(query.entities) < (query_size or 0)), None):
        raise InputError(
            f"--seed-count is {query_size}, but a query of {short.category} has {len(short.entities)} to give."
        )
    order = {category: index for index, category in enumerate(dataset.gold.members)}
    truncated = (Query(category, tuple(sorted(entities[:query_size]))) for category, entities in queries)
    return sorted(truncated, key=lambda query: order[query.category])


def build_query_rows(options: ProtocolOptions, note: NoteCallback) -> list[dict[str, Any]]:
    """Return the queries of the one dataset in `options`, as rows that `--queries FILE` reads."""
    if len(options.datasets) != 1:
        raise InputError(f"Name one dataset, got {len(options.datasets)}.")
    dataset = load_dataset(options.datasets[0])
    if not isinstance(make_task_source(dataset, options), QueryTaskSource):
        raise InputError(f"{dataset.name} has no queries of its own. Say how many to draw for each category.")
    queries = select_queries(dataset, options, note)
    return [
        {"category": category, "query": number}
        | {f"seed{position}": dataset.graph.entities[entity] for position, entity in enumerate(entities, 1)}
        for (category, entities), number in zip(
            queries, number_occurrences([query.category for query in queries]), strict=True
        )
    ]


def build_seed_list_rows(options: ProtocolOptions) -> list[dict[str, Any]]:
    """Return the seed entities of each repeat on the one dataset in `options`, one per row."""
    if len(options.datasets) != 1:
        raise InputError(f"Name one dataset, got {len(options.datasets)}.")
    if options.repeats > MAX_EXPORTED_LISTS:
        raise InputError(f"--repeats must be at most {MAX_EXPORTED_LISTS:,} here, got {options.repeats:,}.")
    tasks = SeedTaskSource(load_dataset(options.datasets[0]), options)
    return [
        {"repeat": repeat, "category": category, "entity": entity}
        for repeat in range(options.repeats)
        for category, entities in get_seed_entity_names(tasks.get_task(repeat)).items()
        for entity in entities
    ]


def _check_query_count(query_count: int) -> None:
    if query_count > MAX_QUERIES:
        raise InputError(f"A dataset may have {MAX_QUERIES:,} queries at most, and this would have {query_count:,}.")


def describe_queries(options: ProtocolOptions) -> str:
    """Return the description of the queries that `options` requests, or "" if it requests none."""
    text = MAPPING_LABEL if isinstance(options.queries, Mapping) else str(options.queries or 0).strip()
    if text.isdecimal() and not int(text):
        return ""
    if get_seed_label(options) != "fixed":
        raise InputError("A query has its own seed entities, so --queries cannot go with --seed-entities.")
    if options.iterations != ProtocolOptions.iterations:
        raise InputError(f"A query's list has {LIST_LENGTH} entries, so --queries cannot go with --iterations.")
    if text.isdecimal():
        return f"{int(text)} {'query' if int(text) == 1 else 'queries'} a category"
    return f"queries from {Path(text).name}"


def make_base_spec(reference: str, options: ProtocolOptions, has_queries: bool = False) -> TrialSpec:
    """Return the trial spec for dataset `reference`, with the fields that need neither method nor data."""
    name, source = get_dataset_name_and_source(reference)
    queries = describe_queries(options) or (PUBLISHED_QUERIES_LABEL if has_queries else "")
    label, given = ("queries", options.queries) if queries else (get_seed_label(options), options.seed_entities)
    if isinstance(given, Mapping):
        seed_source = compute_digest({category: list(names) for category, names in given.items()})
    elif given is None or (queries and str(given).strip().isdecimal()):
        seed_source = queries.replace(" ", "-")
    else:
        seed_source = label if label in ("fixed", "random") else make_source_id(str(given).strip())
    return TrialSpec(
        method="",
        dataset=name,
        budget=options.budget,
        features=None,
        seed_entities=label,
        seed_count=options.seed_count,
        queries=queries,
        iterations=math.ceil(LIST_LENGTH / options.picks_per_iteration) if queries else options.iterations,
        picks_per_iteration=options.picks_per_iteration,
        config={},
        sources={"dataset": source, "seed_entities": seed_source},
    )


def get_dataset_name_and_source(reference: str) -> tuple[str, str]:
    """Return the display name of dataset `reference`, and an identifier of its location."""
    base, dataset_options = split_reference(reference)
    paths = {
        key: Path(value).expanduser() for key, value in dataset_options.items() if "/" in value or Path(value).is_file()
    }
    display_options = dataset_options | {key: shorten_path(str(path)) for key, path in paths.items()}
    resolved_options: dict[str, Any] = dataset_options | {key: str(path.resolve()) for key, path in paths.items()}
    if base in DATASET_REGISTRY:
        name = format_reference(base, display_options)
        return name, f"{compute_digest([base, resolved_options])} {name}" if paths else name
    name = shorten_path(base)
    return format_reference(
        f"./{name}" if name.casefold() in DATASET_REGISTRY else name, display_options
    ), make_source_id(base, resolved_options)


def get_seed_label(options: ProtocolOptions) -> str:
    """Return `fixed`, `random`, `a mapping` or a file name. A file named `random` is written ./random."""
    if not isinstance(options.seed_entities, str):
        return MAPPING_LABEL
    choice = options.seed_entities.strip()
    path = Path(choice).expanduser()
    if choice.casefold() in ("fixed", "random") or (choice.isalpha() and not path.exists()):
        return resolve_name(choice, ("fixed", "random"), "--seed-entities choice or file")
    return f"./{path.name}" if path.name in ("fixed", "random") else path.name


def copy_task(task: Task) -> Task:
    """Return a deep copy of `task`, so that a method's writes to it reach no other trial."""
    return pickle.loads(pickle.dumps(task, pickle.HIGHEST_PROTOCOL))
