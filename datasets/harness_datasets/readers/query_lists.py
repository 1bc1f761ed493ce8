"""Files of queries: JSON, JSON Lines, YAML or a table."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness_datasets.readers.name_matching import fold_label, normalize_text
from harness_datasets.readers.read_report import NoteCallback
from harness_datasets.readers.seed_lists import (
    IGNORED_HEADINGS,
    STRUCTURED_SUFFIXES,
    KeyValuePairs,
    SeedEntry,
    read_structured,
)
from harness_datasets.readers.tables import (
    CATEGORY_HEADINGS,
    ENTITY_HEADINGS,
    find_header,
    normalize_heading,
    read_rows,
)
from harness_datasets.readers.text_files import get_format_suffix
from harness_datasets.support.errors import InputError

NUMBER_HEADINGS = ("query", "queryid", "qid")
NOTE_HEADING = re.compile("note|remark|comment|description|author|date")
TABLE_FORMAT_HINT = (
    "Use the header category,seed1,seed2,seed3 and one query a row, or query,category,entity and one entity a row."
)


def read_query_list(path: Path, note: NoteCallback | None = None) -> list[list[SeedEntry]]:
    """Return the seed entries of each query in `path`, in file order. `note` is told of columns that are not read."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Queries are a number for each category, or a file.")
    queries = list(
        _read_structured_queries(path)
        if get_format_suffix(path) in STRUCTURED_SUFFIXES
        else _read_table_queries(path, note)
    )
    if not queries:
        raise InputError(f"{path} lists no queries.")
    return queries


def _make_query(category: str, names: list[str], location: str) -> list[SeedEntry]:
    entries = [SeedEntry(normalize_text(category), normalize_text(name), location) for name in names if name.strip()]
    if not (entries and category.strip()):
        raise InputError(f"{location}: a query needs a category and at least one seed entity.")
    return entries


def _read_structured_queries(path: Path) -> Iterator[list[SeedEntry]]:
    raw_queries: list[tuple[Any, ...]] = []
    content = read_structured(path)
    if isinstance(content, KeyValuePairs):
        for category, queries in content:
            nested = isinstance(queries, list) and queries and all(isinstance(names, list) for names in queries)
            raw_queries += [(category, names) for names in (queries if nested else [queries])]
    else:
        for record in content if isinstance(content, list) else [content]:
            fields = (
                {normalize_heading(key): value for key, value in record} if isinstance(record, KeyValuePairs) else {}
            )
            present = ([fields[key] for key in keys if key in fields] for keys in (CATEGORY_HEADINGS, ENTITY_HEADINGS))
            raw_queries.append(tuple(next(iter(values), None) for values in present))
    for number, (category, names) in enumerate(raw_queries, 1):
        location = f"{path}, query {number}"
        if not (isinstance(category, str) and isinstance(names, list) and all(isinstance(n, str) for n in names)):
            raise InputError(
                f'{location}: expected a category and a list of names, as in {{"city": [["Lima", "Oslo"]]}}.'
            )
        yield _make_query(category, names, location)


def _read_table_queries(path: Path, note: NoteCallback | None) -> Iterator[list[SeedEntry]]:
    headings = {"category": CATEGORY_HEADINGS, "number": NUMBER_HEADINGS}
    header, columns, data_rows = find_header(read_rows(path), headings, required=["category"])
    if header is None:
        raise InputError(f"{path}: no column is called category. {TABLE_FORMAT_HINT}")
    normalized_headings = [re.sub(r"\d+$", "", normalize_heading(cell)) for cell in header.cells]
    seed_columns = [column for column, heading in enumerate(normalized_headings) if heading in ENTITY_HEADINGS]
    rows = list(data_rows)
    used_columns = {*seed_columns, *columns.values()}
    unread_columns = [column for column, cell in enumerate(header.cells) if cell and column not in used_columns]
    for column in unread_columns:
        if _may_hold_entities(normalized_headings[column], [row.get_cell(column) for row in rows]):
            raise InputError(
                f"{path}, line {header.line}: the column {header.cells[column]!r} is unknown. {TABLE_FORMAT_HINT} "
                "To have it ignored, call it notes."
            )
    if note and unread_columns:
        note(f"Read {path.name} as queries; not read: {', '.join(repr(header.cells[i]) for i in unread_columns)}.")
    if len(seed_columns) < (1 if "number" in columns else 2):
        raise InputError(f"{path}, line {header.line}: nothing says which entities make a query. {TABLE_FORMAT_HINT}")
    queries: defaultdict[tuple[str, str], list[SeedEntry]] = defaultdict(list)
    for row in rows:
        location, category = f"{path}, line {row.line}", row.get_cell(columns["category"])
        if any(cell and not header.get_cell(column) for column, cell in enumerate(row.cells) if column):
            raise InputError(f"{location}: a cell has no heading. Quote a name that has commas.")
        number = fold_label(row.get_cell(columns["number"])) if len(seed_columns) == 1 else str(row.line)
        if not number:
            raise InputError(f"{location}: the query column is empty.")
        queries[fold_label(category), number] += _make_query(
            category, [row.get_cell(column) for column in seed_columns], location
        )
    yield from queries.values()


def _may_hold_entities(heading: str, cells: list[str]) -> bool:
    """Return whether a column could be further seed entities, rather than notes, sentences or numbers."""
    if heading in IGNORED_HEADINGS or NOTE_HEADING.search(heading):
        return False
    return any(len(cell.split()) <= 3 and any(map(str.isalpha, cell)) for cell in cells)
