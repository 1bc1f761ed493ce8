"""Reads and writes lexicons as CSV, TSV or JSON Lines."""

import csv
import io
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.expansion.corrections import apply_corrections
from harness.expansion.options import LEXICON_SUFFIXES
from harness.expansion.rows import LexiconRow
from harness_datasets.readers.formats import detect_format
from harness_datasets.readers.name_matching import normalize_text
from harness_datasets.readers.review_marks import MARK_HEADINGS, check_no_unread_marks, parse_review_mark, resolve_marks
from harness_datasets.readers.tables import find_header, normalize_heading, read_rows
from harness_datasets.readers.text_files import get_format_suffix, read_json
from harness_datasets.support.csv_escaping import encode_cell_backup, escape_formula, restore_cells, unescape_formula
from harness_datasets.support.errors import InputError
from harness_datasets.support.files import atomic_write

COLUMNS = ("category", "entity", "mark", "rank", "score", "iteration", "patterns", "example", "mention_count")
NUMERIC_COLUMNS = ("rank", "score", "iteration", "mention_count")
SUGGESTED_AS_COLUMN = "suggested_as"
"""Holds a backup of a row's category, entity and mark, so that edits to those cells can be detected."""
PATTERN_SEPARATOR = " | "
_HEADINGS = {column: (normalize_heading(column),) for column in (*COLUMNS, "exact", SUGGESTED_AS_COLUMN)} | {
    "mark": MARK_HEADINGS
}

RawRow = tuple[str, dict[str, Any], dict[str, str]]
"""A row's source location, its standard fields, and the cells of user-defined columns."""


def read_lexicon(path: Path) -> list[LexiconRow] | None:
    """Return the rows of `path`, or None if it lacks the columns category, entity, and mark or iteration."""
    if not path.is_file() or get_format_suffix(path) not in LEXICON_SUFFIXES:
        return None
    records = _read_json_rows(path) if get_format_suffix(path) == ".jsonl" else _read_table_rows(path)
    if records is None:
        return None
    rows = [_parse_row(*record) for record in records]
    for heading in dict.fromkeys(heading for row in rows for heading in row.notes):
        # Other columns cannot contradict a mark, so only their cells in unmarked rows matter.
        cells = [notes.get(heading, "") for _, fields, notes in records if not fields.get("mark")]
        check_no_unread_marks(path, heading, cells)
    return list(apply_corrections(rows))


def _parse_original(source_location: str, backup: Any) -> LexiconRow | None:
    with suppress(ValueError, TypeError):
        category, entity, *marks = map(normalize_text, json.loads(backup or ""))
        return LexiconRow(category, entity, "".join(marks), source_location=source_location)
    return None


def _format_original(row: LexiconRow) -> str:
    return json.dumps([row.category, row.entity, *filter(None, [row.mark])], ensure_ascii=False)


def _read_table_rows(path: Path) -> list[RawRow] | None:
    header, columns, rows = find_header(read_rows(path), _HEADINGS, required=("category", "entity"))
    if header is None or not columns.keys() & {"mark", "iteration"}:
        return None
    records = []
    for row in rows:
        fields = {name: unescape_formula(row.get_cell(column)) for name, column in columns.items()}
        names = [fields["category"], fields["entity"]]
        fields["category"], fields["entity"] = restore_cells(names, fields.get("exact", ""))
        notes: dict[str, str] = {}
        for column in range(max(len(header.cells), len(row.cells))):
            if column not in columns.values():
                heading = unescape_formula(header.get_cell(column))
                is_usable = heading and heading not in notes and normalize_heading(heading) not in _HEADINGS
                notes[heading if is_usable else f"column {column + 1}"] = unescape_formula(row.get_cell(column))
        records.append((f"{path}, line {row.line}", fields, notes))
    return records


def _read_json_rows(path: Path) -> list[RawRow] | None:
    if detect_format(path, ()) != "jsonl":
        return None
    records: list[RawRow] = []
    for number, fields in read_json(path, by_line=True):
        if not isinstance(fields, dict) or not {"category", "entity"} <= fields.keys():
            if not records:
                return None
            raise InputError(f"{path}, line {number}: expected an object with a category and an entity.")
        if not records and not fields.keys() & {"mark", "iteration"}:
            return None
        notes = {
            key: "" if value is None else str(value)
            for key, value in fields.items()
            if key not in (*COLUMNS, SUGGESTED_AS_COLUMN)
        }
        defaults = dict.fromkeys(records[0][1].keys() & {"iteration"}) if records else {}
        records.append((f"{path}, line {number}", defaults | fields, notes))
    return records


def _parse_row(source_location: str, fields: dict[str, Any], notes: dict[str, str]) -> LexiconRow:
    category, entity, mark, example = (
        "" if fields.get(name) is None else normalize_text(str(fields[name]))
        for name in ("category", "entity", "mark", "example")
    )
    if not (category and entity):
        raise InputError(
            f"{source_location}: the row has no {'entity' if category else 'category'}. Fill it in, or delete it."
        )
    for name in NUMERIC_COLUMNS:
        if (cell := str(fields.get(name) or "")) and _parse_number(cell) is None and parse_review_mark(cell):
            raise InputError(f"{source_location}: {cell!r} is in the {name} column. Move it to the mark column.")
    other_marks = [cell for name, cell in notes.items() if normalize_heading(name) in MARK_HEADINGS]
    mark = resolve_marks([mark, *other_marks], source_location)
    iteration, mention_count = _parse_number(fields.get("iteration")), _parse_number(fields.get("mention_count"))
    patterns = fields.get("patterns") or []
    row = LexiconRow(
        category,
        entity,
        mark,
        score=_parse_number(fields.get("score")),
        iteration=None if iteration is None else int(iteration),
        patterns=tuple(map(str, patterns if isinstance(patterns, list) else str(patterns).split(PATTERN_SEPARATOR))),
        example=example,
        mention_count=None if mention_count is None else int(mention_count),
        notes=notes,
        source_location=source_location,
        original=_parse_original(source_location, fields.get(SUGGESTED_AS_COLUMN)),
    )
    is_added = not mark and not row.is_generated and "iteration" in fields
    return replace(row, mark="accepted") if is_added else row


def _parse_number(value: Any) -> float | None:
    """Return `value` as a finite float, or None. A comma is a decimal separator that a spreadsheet wrote."""
    with suppress(ValueError):
        number = float(str(value).replace(",", "."))
        return number if abs(number) < float("inf") else None
    return None


def write_lexicon(path: Path, rows: list[LexiconRow], *, include_backups: bool = True) -> None:
    """Write `rows` to `path`. Without `include_backups`, the column that detects edits is left out."""
    backups = [{SUGGESTED_AS_COLUMN: _format_original(row)} if include_backups else {} for row in rows]
    if get_format_suffix(path) == ".jsonl":
        records = (
            {name: getattr(row, name) for name in COLUMNS} | backup | row.notes
            for row, backup in zip(rows, backups, strict=True)
        )
        content = "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records)
    else:
        content = _format_table(rows, backups, delimiter="\t" if get_format_suffix(path) == ".tsv" else ",")
    with atomic_write(path.resolve()) as stream:
        stream.write(content.encode())


def _format_table(rows: list[LexiconRow], backups: list[dict[str, str]], delimiter: str) -> str:
    note_columns = list(dict.fromkeys(column for row in rows for column in row.notes))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow([*COLUMNS, "exact", *backups[0], *map(escape_formula, note_columns)])
    for row, backup in zip(rows, backups, strict=True):
        names = map(escape_formula, (row.category, row.entity, row.mark))
        evidence = map(escape_formula, (PATTERN_SEPARATOR.join(row.patterns), row.example))
        notes = (escape_formula(row.notes.get(column, "")) for column in note_columns)
        copies = encode_cell_backup(row.category, row.entity), *backup.values()
        writer.writerow([*names, row.rank, row.score, row.iteration, *evidence, row.mention_count, *copies, *notes])
    # Without a byte order mark, Excel reads anything beyond ASCII in a local encoding and saves it damaged.
    content = text.getvalue()
    return content if content.isascii() else f"\ufeff{content}"
