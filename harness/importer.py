"""Scores the picks of an outside system, read from a CSV, and stores them like any other trial's."""

import logging
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from harness.options import RunOptions
from harness.protocols.tasks import make_task_source
from harness.records.paths import redact_paths
from harness.records.record import IMPORTED, Record, Request, RequestedRow, Status, compute_trial_key, get_timestamp
from harness.records.scoring import PickHistory, get_seed_entity_names
from harness.records.store import ResultStore
from harness.registry.plugins import check_method_name
from harness_datasets.catalog import load_dataset
from harness_datasets.queries import QueryBatch
from harness_datasets.readers.name_matching import EntityFinder, find_nearest_names, normalize_text
from harness_datasets.readers.query_lists import NUMBER_HEADINGS
from harness_datasets.readers.tables import CATEGORY_HEADINGS, ENTITY_HEADINGS, TableRow, find_header, read_rows
from harness_datasets.support.errors import InputError, resolve_name
from harness_datasets.support.hashes import compute_digest
from harness_datasets.task import Task
from harness_methods.contract import OUTSIDE, Pick
from harness_methods.lexicon import InvalidExpansionError

HEADINGS = {
    "entity": ENTITY_HEADINGS,
    "category": CATEGORY_HEADINGS,
    "iteration": ("iteration", "iter", "step", "round", "epoch"),
    "query": NUMBER_HEADINGS,
    "rank": ("place", "rank", "position"),
    "score": ("score", "confidence", "similarity", "probability"),
    "distance": ("distance", "dist"),
    "repeat": ("repeat", "run"),
}
MAX_ROWS = 2_000_000
MAX_REPEATS = 10_000


class _PickRow(NamedTuple):
    line_number: int
    entity: str
    category: str
    query: int | None
    iteration: int | None
    rank: float
    score: float


class ImportResult(NamedTuple):
    records: list[Record]
    dropped_count: int
    """The number of picks that exceed the protocol's slots and were dropped."""


def import_picks(
    path: Path, name: str, options: RunOptions, deterministic: bool = False, allow_unknown: bool = False
) -> ImportResult:
    """Score the picks in `path` and store them as method `name`. Nothing is stored if any row is invalid.

    `options` gives the dataset, the protocol and the result directory.
    """
    check_method_name(name)
    if len(options.datasets) != 1:
        raise InputError(f"-d must name the one dataset that was expanded, got {len(options.datasets)} datasets.")
    rows_by_repeat, tasks = _read_pick_rows(path), make_task_source(load_dataset(options.datasets[0]), options)
    if deterministic and len(rows_by_repeat) > 1 and not tasks.are_drawn:
        raise InputError(
            f"{path} has {len(rows_by_repeat)} repeats, but a deterministic system on fixed seed entities has one."
        )
    finder, histories, content, dropped_count = EntityFinder(tasks.dataset.graph), {}, {}, 0
    for repeat, rows in sorted(rows_by_repeat.items()):
        resolved = list(_resolve_picks(rows, tasks.get_task(repeat), finder, path, allow_unknown))
        dropped_count += len(rows) - len(resolved)
        # Average precision depends on the order within an iteration, which P@K does not.
        sort_key = itemgetter(1, 2) if tasks.setting.queries else None
        content[repeat] = sorted((pick[:3] for pick, _ in resolved), key=sort_key)
        histories[repeat] = PickHistory(tasks.get_task(repeat), tasks.dataset.gold)
        try:
            histories[repeat].add(pick for pick, _ in resolved)
        except InvalidExpansionError as error:
            raise InputError(f"{path}, line {resolved[error.pick_index][1]}: {error}.") from error
    setting = replace(
        tasks.setting,
        method=name,
        budget=IMPORTED,
        hashes=tasks.setting.hashes | {"picks": compute_digest(content)},
        inputs=["not stated"],
        deterministic=deterministic,
    )
    store, records = ResultStore(options.out), []
    store.check_writable()
    store.write_request(Request(asked_at=get_timestamp(), rows=[RequestedRow(setting, trial_count=len(histories))]))
    for repeat, history in histories.items():
        seed_entities = get_seed_entity_names(history.task)
        records.append(
            Record(
                key=compute_trial_key(setting, seed_entities, "", repeat),
                setting=setting,
                repeat=repeat,
                random_seed=repeat,
                status=Status.DONE,
                seed_entities=seed_entities,
                tally=history.compute_tally(),
                finished_at=get_timestamp(),
                command=redact_paths(f"{options.format_command('import')} --name {name} {shlex.quote(path.name)}"),
            )
        )
        store.write(records[-1], history.build_picks_table())
    return ImportResult(records, dropped_count)


def _read_pick_rows(path: Path) -> dict[int, list[_PickRow]]:
    """Return the rows of `path` by repeat, sorted by rank, then by descending score, then by line.

    Without a score column, the score is the negated distance.
    """
    header, columns, rows = find_header(read_rows(path), HEADINGS, ("entity", "category"))
    if header is None:
        raise InputError(f"{path} has no header with the columns category and entity. Add one above the picks.")

    def parse_number(row: TableRow, field: str) -> float:
        text = row.get_cell(columns[field]) if field in columns else "0"
        is_real = field in ("score", "distance")
        value = _parse_float(text) if is_real or "," not in text else math.nan
        if math.isnan(value) or not (is_real or (value.is_integer() and value >= 0)):
            expected = "a number" if is_real else "a non-negative integer"
            raise InputError(f"{path}, line {row.line}: the {field} is {text!r}, which is not {expected}.")
        return value

    if "score" in columns:
        columns.pop("distance", None)
    unread_columns = {index: cell for index, cell in enumerate(header.cells) if cell and index not in columns.values()}
    # With iterations, the order of the picks matters only for queries.
    uses_file_order = not columns.keys() & {"rank", "score", "distance"} and (
        "query" in columns or "iteration" not in columns
    )
    rows_by_repeat, unread_values = defaultdict(list), defaultdict(list)
    for row_index, row in enumerate(rows):
        entity, category = row.get_cell(columns["entity"]), row.get_cell(columns["category"])
        if not (entity and category):
            raise InputError(f"{path}, line {row.line}: a pick needs both an entity and a category.")
        iteration = int(parse_number(row, "iteration")) if "iteration" in columns else None
        query = int(parse_number(row, "query")) if "query" in columns else None
        repeat = int(parse_number(row, "repeat"))
        if row_index >= MAX_ROWS or repeat >= MAX_REPEATS:
            raise InputError(f"{path}, line {row.line}: the limits are {MAX_ROWS:,} picks and {MAX_REPEATS:,} repeats.")
        score = -parse_number(row, "distance") if "distance" in columns else parse_number(row, "score")
        rank = parse_number(row, "rank")
        rows_by_repeat[repeat].append(_PickRow(row.line, entity, category, query, iteration, rank, score))
        if uses_file_order:
            for index, heading in unread_columns.items():
                unread_values[heading, repeat, category, query].append(_parse_float(row.get_cell(index)))
    for (heading, *_), values in unread_values.items():
        _check_sorted(path, heading, values)
    if unread_columns:
        logging.getLogger("harness").warning("Columns not read: %s.", ", ".join(map(repr, unread_columns.values())))
    if not rows_by_repeat:
        raise InputError(f"{path} has no picks below its header.")
    return {
        repeat: sorted(pick_rows, key=lambda pick_row: (pick_row.rank, -pick_row.score))
        for repeat, pick_rows in rows_by_repeat.items()
    }


def _parse_float(text: str) -> float:
    """Return `text` as a number, which may have a decimal comma or a percent sign, or else NaN."""
    try:
        return float(text.replace(",", ".").removesuffix("%"))
    except ValueError:
        return math.nan


def _check_sorted(path: Path, heading: str, values: list[float]) -> None:
    """Raise InputError if the unread column `heading` has numbers whose order differs from that of the file."""
    numbers = [value for value in values if not math.isnan(value)]
    if 2 * len(numbers) > len(values) and numbers not in (sorted(numbers), sorted(numbers, reverse=True)):
        raise InputError(
            f"{path}: the column {heading!r} may give the order of the picks. Call it score if the highest is best, "
            "or distance if the lowest is best. Delete it to use the order of the file."
        )


def _resolve_picks(
    rows: Sequence[_PickRow], task: Task, finder: EntityFinder, path: Path, allow_unknown: bool
) -> Iterator[tuple[Pick, int]]:
    """Yield each pick and its line number. Without an iteration column, rows fill a category's slots in order."""
    pick_counts: Counter[int] = Counter()
    is_batch, category_indices = (
        isinstance(task, QueryBatch),
        {name: index for index, name in enumerate(task.categories)},
    )
    known_categories = set(task.query_categories) if isinstance(task, QueryBatch) else category_indices
    if is_batch != (rows[0].query is not None):
        hint = "Add one, with each query's number in its category." if is_batch else "Name them with --queries."
        raise InputError(f"{path} has {'no' if is_batch else 'a'} column of queries. {hint}")
    for row in rows:
        try:
            spelling = row.category
            name = (
                spelling
                if spelling in known_categories
                else resolve_name(spelling, sorted(known_categories), "category")
            )
            if (category := category_indices.get(f"{name} {row.query}" if is_batch else name)) is None:
                raise InputError(f"{name} has no query {row.query}. `harness queries` lists them, from 1.")
            iteration = (
                pick_counts[category] // task.picks_per_iteration + 1 if row.iteration is None else row.iteration
            )
            pick_counts[category] += 1
            if row.iteration is not None or iteration <= task.iterations:
                yield (
                    Pick(_find_entity(row.entity, finder, allow_unknown), category, iteration, row.score),
                    row.line_number,
                )
        except InputError as error:
            raise InputError(f"{path}, line {row.line_number}: {error}") from None


def _find_entity(name: str, finder: EntityFinder, allow_unknown: bool) -> int:
    """Return the index of entity `name`. An ambiguous name is an error, since spellings may differ in labels."""
    entities = finder.graph.entities
    exact_index = finder.graph.entity_index.get(normalize_text(name))
    matches = finder.find_variants(name) if exact_index is None else [exact_index]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"{name!r} could be {' or '.join(repr(entities[index]) for index in matches)}. Write one of them."
        )
    if allow_unknown:
        return OUTSIDE
    nearest = ", ".join(map(repr, find_nearest_names(name, entities)))
    raise InputError(
        f"{name!r} is not an entity of this dataset. Nearest: {nearest}. --allow-unknown scores such names as wrong."
    )
