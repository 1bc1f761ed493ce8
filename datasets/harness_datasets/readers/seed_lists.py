"""Lists of seed entities: JSON, YAML, EntityRuler patterns, a table, or a text file per category."""

import json
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

from harness_datasets.readers.formats import detect_format
from harness_datasets.readers.name_matching import fold_label, fold_name, normalize_text
from harness_datasets.readers.read_report import NoteCallback, ReadReport, emit_reports
from harness_datasets.readers.review_marks import (
    MARK_HEADINGS,
    MEMBER_MARKS,
    check_no_unread_marks,
    parse_review_mark,
    resolve_marks,
)
from harness_datasets.readers.tables import (
    CATEGORY_HEADINGS,
    ENTITY_HEADINGS,
    find_header,
    normalize_heading,
    read_rows,
)
from harness_datasets.readers.text_files import get_format_suffix, list_files, read_json, read_lines
from harness_datasets.support.errors import InputError

HEADINGS = {"category": CATEGORY_HEADINGS, "entity": (*ENTITY_HEADINGS, "pattern")}
STRUCTURED_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
SINGLE_CATEGORY_HEADINGS = ("entity", "term", "candidate")
IGNORED_HEADINGS = ("id", "count", "frequency", "freq", "note", "notes", "comment", "source")
WORD_ATTRIBUTES = ("text", "orth", "lower", "norm", "lemma")


class SeedEntry(NamedTuple):
    category: str
    entity: str
    location: str
    """The file name, and the line number if it is known."""


class KeyValuePairs(list[tuple[str, Any]]):
    """A JSON or YAML mapping that keeps a repeated key."""


_EntryWithCells = tuple[SeedEntry, dict[str, str]]
"""An entry and the other cells of its row, by heading."""


def read_seed_list(path: Path, note: NoteCallback | None = None) -> list[SeedEntry]:
    """Return the entries in the file or directory `path`. A category keeps its first spelling."""
    category_by_key: dict[str, str] = {}
    read_reports = list(map(ReadReport, list_files(path)))
    entries = [
        SeedEntry(
            category_by_key.setdefault(fold_label(category), normalize_text(category).rstrip(".:")),
            normalize_text(entity),
            location,
        )
        for read_report in read_reports
        for category, entity, location in _read_accepted_entries(read_report)
    ]
    for category, entity, location in entries:
        if fold_label(category) in ("", "reject", "rejected"):
            raise InputError(f"{location}: {entity!r} has no category. Use the header `category,entity,mark`.")
    if category_by_key.keys() in ({"yes", "no"}, {"y", "n"}, {"true", "false"}):
        raise InputError(f"{path}: the categories look like marks. Use the header `category,entity,mark`.")
    if not entries:
        raise InputError(f"{path} lists no entities, or only rejected ones.")
    emit_reports(read_reports, note)
    return entries


def _read_accepted_entries(read_report: ReadReport) -> list[SeedEntry]:
    """Return a file's entries, filtered by review mark. If any row is accepted, unmarked rows are dropped."""
    rows_with_cells = list(_read_file(read_report.path))
    headings = list(dict.fromkeys(heading for _, cells in rows_with_cells for heading in cells))
    mark_headings = [heading for heading in headings if normalize_heading(heading) in MARK_HEADINGS]
    for heading in headings:
        if normalize_heading(heading) not in (*IGNORED_HEADINGS, "iteration", "score"):
            check_no_unread_marks(read_report.path, heading, (cells.get(heading, "") for _, cells in rows_with_cells))
    marks = [
        resolve_marks([cells.get(heading, "") for heading in mark_headings], row.location)
        for row, cells in rows_with_cells
    ]
    accepted_marks = {mark for mark in marks if parse_review_mark(mark) in MEMBER_MARKS} or {""}
    # EntityRuler patterns that share an id are spellings of one entity, and the id may be the canonical one.
    ids = {
        cells["id"]
        for row, cells in rows_with_cells
        if "id" in cells and fold_name(cells["id"]) == fold_name(row.entity)
    }
    members = []
    for (row, cells), mark in zip(rows_with_cells, marks, strict=True):
        if mark in accepted_marks and row.entity.strip():
            members.append(row._replace(entity=cells["id"]) if cells.get("id") in ids else row)
    read_report.describe(
        "a list", map(repr, headings), marks=list(map(repr, mark_headings)), names=["'id'"] if ids else []
    )
    if dropped_count := len(rows_with_cells) - len(members):
        read_report.description += f"; left out, as not accepted or no fixed phrase: {dropped_count:,}"
    return list({row[:2]: row for row in members}.values())


def read_structured(path: Path) -> Any:
    """Return the JSON, JSON Lines or YAML file `path` as nested lists, `KeyValuePairs` and strings."""
    if get_format_suffix(path) in (".yaml", ".yml"):
        return _parse_yaml(path, "".join(read_lines(path)))
    as_text: dict[str, Any] = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), str)
    by_line = detect_format(path, ()) == "jsonl"
    values = [value for _, value in read_json(path, by_line=by_line, object_pairs_hook=KeyValuePairs, **as_text)]
    return values if values[1:] or get_format_suffix(path) == ".jsonl" else values[0]


def _read_file(path: Path) -> Iterator[_EntryWithCells]:
    kind = detect_format(path, CATEGORY_HEADINGS + SINGLE_CATEGORY_HEADINGS)
    if get_format_suffix(path) in STRUCTURED_SUFFIXES or kind.startswith("json"):
        return _walk_entries(read_structured(path), path.stem, path)
    if kind == "table" or any("\t" in line.strip() for line in read_lines(path)):
        return _read_table(path)
    lines = enumerate(read_lines(path), 1)
    return ((SeedEntry(path.stem, line, f"{path}, line {number}"), {}) for number, line in lines if line.strip())


def _parse_yaml(path: Path, text: str) -> Any:
    """Parse `text` from YAML's node tree, in which `007`, `no` and `null` are still strings."""
    import yaml

    def convert_node(node: yaml.Node | None) -> Any:
        if isinstance(node, yaml.MappingNode):
            return KeyValuePairs((str(convert_node(key)), convert_node(value)) for key, value in node.value)
        if isinstance(node, yaml.SequenceNode):
            return [convert_node(item) for item in node.value]
        return node.value if node else ""

    try:
        return convert_node(yaml.compose(text.expandtabs(2), yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise InputError(f"{path}{line}: not valid YAML ({getattr(error, 'problem', error)}).") from None


def _walk_entries(value: Any, category: str, path: Path, in_list: bool = False) -> Iterator[_EntryWithCells]:
    if isinstance(value, KeyValuePairs):
        keys, fields = {normalize_heading(key): key for key, _ in value}, dict(value)
        category_key = next(
            (keys[key] for key in CATEGORY_HEADINGS if isinstance(fields.get(keys.get(key, "")), str)), None
        )
        field = next((keys[key] for key in HEADINGS["entity"] if key in keys), None)
        if field and category_key:
            entities = _get_literal_phrase(fields[field]) if field == "pattern" else fields[field]
            cells = {key: "" if item is None else str(item) for key, item in value if key not in (category_key, field)}
            yield from ((row, cells) for row, _ in _walk_entries(entities, fields[category_key], path, True))
            return
        for key, item in value:
            if in_list and not isinstance(item, list):
                raise InputError(f"{path}: '{key}: {item}' is no entity. Quote it, or give a category and an entity.")
            if item is None or not item:
                raise InputError(f"{path}: the category {key!r} lists no entities.")
            yield from _walk_entries(item, key, path)
    elif isinstance(value, list):
        for item in value:
            yield from _walk_entries(item, category, path, in_list=True)
    else:
        yield SeedEntry(category, value if isinstance(value, str) else json.dumps(value), str(path)), {}


def _get_literal_phrase(pattern: Any) -> Any:
    """Return the text of an EntityRuler `pattern` whose tokens are all literal, or else an empty string."""
    if not isinstance(pattern, list):
        return pattern
    tokens = [token[0] if isinstance(token, KeyValuePairs) and len(token) == 1 else ("", "") for token in pattern]
    is_literal = all(key.lower() in WORD_ATTRIBUTES and isinstance(word, str) for key, word in tokens)
    return " ".join(word for _, word in tokens) if is_literal else ""


def _read_table(path: Path) -> Iterator[_EntryWithCells]:
    header, columns, data_rows = find_header(read_rows(path), HEADINGS, required=HEADINGS)
    if header is None:  # One category's entities, perhaps beside other columns. "name" could be a category.
        header, columns, data_rows = find_header(data_rows, {"entity": SINGLE_CATEGORY_HEADINGS}, required=["entity"])
        others = [normalize_heading(cell) for cell in header.cells] if header else []
        if header and not set(others) <= {*SINGLE_CATEGORY_HEADINGS, *IGNORED_HEADINGS, *MARK_HEADINGS, ""}:
            raise InputError(
                f"{path}, line {header.line}: no column is called category. Rename one, or delete the rest."
            )
    rows = list(data_rows)
    if header is None:
        width = max((len(row.cells) for row in rows), default=0)
        rows = list(dropwhile(lambda row: len(row.cells) == 1 < width, rows))  # A title.
        filled = [[fold_name(row.get_cell(column)) for row in rows if row.get_cell(column)] for column in range(width)]
        # Categories repeat, and entities do not.
        repeating = [column for column, cells in enumerate(filled) if 3 * len(set(cells)) <= 2 * len(cells) > 0]
        if width <= 1:
            if rows and normalize_heading(rows[0].cells[0]) == "category":
                raise InputError(f"{path}, line {rows[0].line}: there is no entity column.")
            columns = {"entity": 0}
            if rows and normalize_heading(rows[0].cells[0]) in ENTITY_HEADINGS:
                rows = rows[1:]
        elif width == 2 and repeating:
            category = min(repeating, key=lambda column: len(set(filled[column])))
            columns = {"category": category, "entity": 1 - category}
        elif len(rows) > max(width, 3) and not repeating:
            cells = (
                (column, entity, row.line) for row in rows[1:] for column, entity in enumerate(row.cells) if entity
            )
            yield from (
                (SeedEntry(rows[0].get_cell(n), entity, f"{path}, line {line}"), {}) for n, entity, line in cells
            )
            return
        else:
            raise InputError(
                f"{path}, line {rows[0].line}: the categories could be in the rows or in the columns. "
                "Start with the header `category,entity` and give one entity a row."
            )
    headings = {n: cell or f"column {n + 1}" for n, cell in enumerate(header.cells if header else ())}
    for row in rows:
        location = f"{path}, line {row.line}"
        if len(row.cells) > len(headings or columns):
            raise InputError(f"{location}: more cells than the header has. Quote an entity that has commas.")
        name = row.get_cell(columns["category"]) if "category" in columns else path.stem
        other_cells = {heading: row.get_cell(n) for n, heading in headings.items() if n not in columns.values()}
        yield SeedEntry(name, row.get_cell(columns["entity"]), location), other_cells
