"""Format detection for user-supplied files."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from harness_datasets.readers.markdown import MARKDOWN_SUFFIXES
from harness_datasets.readers.parquet import is_parquet
from harness_datasets.readers.read_report import ReaderOptions, ReadReport
from harness_datasets.readers.records import Records, get_text_headings, read_records
from harness_datasets.readers.tables import TableRow, normalize_heading
from harness_datasets.readers.tagged import TokenTable
from harness_datasets.readers.text_files import get_format_suffix, peek_sample, read_lines
from harness_datasets.readers.token_rows import read_token_table
from harness_datasets.support.errors import InputError

UNSUPPORTED_FORMATS = {
    re.compile(r"#FORMAT=WebAnno|#\s*(de\.tudarmstadt|webanno\.custom)\."): (
        "a WebAnno TSV file, which is not supported. Export the project as CoNLL 2002"
    ),
    re.compile(
        r"\w+\|t\|"
    ): "a PubTator file, which is not supported. Convert it to JSON Lines with `text` and `spans`",
}
"""By a pattern that matches the first line."""
_DELIMITED = re.compile(r'\s*+[^\t]++\t+\S|[\w".:-]+[,;|]\S', re.ASCII)  # A comma before a space is punctuation.


def detect_format(path: Path, headings: Collection[str]) -> str:
    """Return `json`, `jsonl`, `parquet`, `table` or `text`, from the suffix of `path` or from its first lines.

    A line of cells that has one of `headings` is a table's header.
    """
    if is_parquet(path):
        return "parquet"
    lines = [line.strip() for line in peek_sample(read_lines(path, may_be_empty=True), len)[0] if line.strip()]
    suffix = get_format_suffix(path)
    if not lines or suffix in MARKDOWN_SUFFIXES:
        return "text"
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r"""\[*(\{["']|\["\S)""", "".join(lines[:3])):
        return "jsonl" if re.fullmatch(r"\{.*}", lines[0]) else "json"
    first_rows = (re.split(r"[\t,;|](?! )", line) for line in lines[:3])
    headers = (cells for cells in first_rows if cells[1:] and all(len(cell.split()) < 4 for cell in cells))
    has_header = any(normalize_heading(cell) in headings for cells in headers for cell in cells)
    is_delimited = sum(bool(_DELIMITED.match(line)) for line in lines) > max(1, 0.5 * len(lines))
    return "table" if suffix in (".csv", ".tsv") or has_header or is_delimited else "text"


def open_corpus(read_report: ReadReport, options: ReaderOptions) -> TokenTable | Records | None:
    """Return the file of `read_report` as a token table or as records, or None if it is plain text."""
    path = read_report.path
    detected = detect_format(path, get_text_headings(options))
    if options.format == "text" and detected != "parquet":
        return None
    is_overridden = options.format and detected != "parquet" and (options.format, detected) != ("json", "jsonl")
    file_format = options.format if is_overridden else detected
    if file_format in ("table", "text"):
        _reject_unsupported_format(path)
        table = read_token_table(path, options, is_delimited=file_format == "table")
        if table.columns.word is not None:
            return table
        return read_records(read_report, file_format, options) if file_format == "table" else None
    sample, records = peek_sample(read_records(read_report, file_format, options), lambda record: len(str(record)))
    fields = list(sample[0][1]) if sample else []
    table = TokenTable(fields, _expand_token_lists(sample, fields), options, is_delimited=False)
    table.rows = _expand_token_lists(records, fields)
    return table if table.columns.word is not None and table.columns.tags else records


def _reject_unsupported_format(path: Path) -> None:
    first_line = next((line for line in read_lines(path, may_be_empty=True) if line.strip()), "")
    for pattern, description in UNSUPPORTED_FORMATS.items():
        if pattern.match(first_line):
            raise InputError(f"{path} is {description}.")


def _expand_token_lists(records: Iterable[tuple[int, dict[str, Any]]], fields: list[str]) -> Iterator[TableRow]:
    """Yield one row per position in the lists of each record, and a blank row after each record."""
    for line, record in records:
        lists = (items if isinstance(items := record.get(field), list) else [] for field in fields)
        yield from (TableRow(line, list(map(str, token))) for token in zip_longest(*lists, fillvalue=""))
        yield TableRow(line, [])
