"""Records of JSON, Parquet and CSV files, and the selection of the fields that hold their text."""

from collections.abc import Collection, Iterator
from itertools import chain, islice, zip_longest
from typing import Any

from harness_datasets.readers.parquet import read_parquet_records
from harness_datasets.readers.read_report import ReaderOptions, ReadReport
from harness_datasets.readers.size_limit import check_text_size
from harness_datasets.readers.tables import TableRow, find_header, normalize_heading, read_rows
from harness_datasets.readers.text_files import peek_sample, read_json

Records = Iterator[tuple[int, dict[str, Any]]]
"""Each record with its line number, or with its position in a JSON array or Parquet file."""
_TEXT_HEADINGS = "text content contents body sentence document abstract review message comment tokens words"
TEXT_HEADINGS = _TEXT_HEADINGS.split()
MAX_FIELDS_LISTED = 20


def get_text_headings(options: ReaderOptions) -> list[str]:
    """Return the normalised headings that identify a table's header row."""
    headings = [normalize_heading(field) for field in options.text_fields]
    return [heading for heading in headings if not heading.isdecimal()] or TEXT_HEADINGS


def read_records(read_report: ReadReport, file_format: str, options: ReaderOptions) -> Records:
    """Yield the records of the file of `read_report`. `file_format` is `table`, `json`, `jsonl` or `parquet`."""
    path = read_report.path
    if file_format == "table":
        has_number = any(normalize_heading(field).isdecimal() for field in options.text_fields)
        yield from _read_table_records(read_report, get_text_headings(options), requires_header=not has_number)
        return
    read_report.unit = "line" if file_format == "jsonl" else "record"
    if file_format == "parquet":
        check_text_size([path])
        yield from enumerate(read_parquet_records(path), 1)
        return
    for line, value in read_json(path, by_line=file_format == "jsonl", skip=read_report.skip_row):
        for position, record in enumerate(value if isinstance(value, list) else [value], line):
            yield position, record if isinstance(record, dict) else {"text": record}


def _read_table_records(read_report: ReadReport, headings: Collection[str], requires_header: bool) -> Records:
    all_rows = read_rows(read_report.path, one_column=headings)
    header, _, rows = find_header(all_rows, {"text": headings}, required=["text"])
    first_rows = list(islice(rows, 20))
    cells = (header or max(first_rows, key=lambda row: len(row.cells), default=TableRow(0, []))).cells
    if requires_header and not header and len(cells) > 1:
        choices = [f"{number} ({cell[:30]!r})" for number, cell in enumerate(cells[:MAX_FIELDS_LISTED], 1)]
        raise read_report.make_field_error("text", choices)
    names = [
        cell if header and cell and cells.index(cell) == index else f"column {index + 1}"
        for index, cell in enumerate(cells)
    ]
    for row in chain(first_rows, rows):
        if len(row.cells) > len(names):
            read_report.skip_row(row.line, "there are more cells than columns; put the text in quotes")
        else:
            yield row.line, dict(zip_longest(names, row.cells, fillvalue=""))


class TextSelector:
    """Finds the text of each record: in the fields that the user named, or else in one with a usual heading.

    Nested objects are addressed with dots, as in `data.text`. Records need not all have the same fields.
    """

    def __init__(self, records: Records, options: ReaderOptions, read_report: ReadReport) -> None:
        self._requested = [normalize_heading(field) for field in options.text_fields]
        self._fields_by_schema: dict[tuple[str, ...], list[str]] = {}
        sample, self.records = peek_sample(records, lambda record: len(str(record)))
        flat_sample = [dict(_flatten(record)) for _, record in sample]
        available = {name for record in flat_sample for name in _index_fields(record)}
        has_text = set(self._requested) <= available if self._requested else any(map(self._choose_fields, flat_sample))
        if sample and not has_text:
            raise read_report.make_field_error("text", list(map(repr, flat_sample[0]))[:MAX_FIELDS_LISTED])

    def select(self, record: dict[str, Any]) -> list[Any]:
        """Return the values of the text fields of `record` that are not empty."""
        record = dict(_flatten(record))
        if (schema := tuple(record)) not in self._fields_by_schema:
            self._fields_by_schema[schema] = self._choose_fields(record)
        return [record[field] for field in self._fields_by_schema[schema] if record[field]]

    def list_fields(self) -> tuple[list[str], list[str]]:
        """Return all fields of the records so far, and those that held their text, quoted for a report."""
        all_fields = dict.fromkeys(chain.from_iterable(self._fields_by_schema))
        text_fields = dict.fromkeys(chain.from_iterable(self._fields_by_schema.values()))
        return [repr(field) for field in all_fields if field], list(map(repr, text_fields))

    def _choose_fields(self, record: dict[str, Any]) -> list[str]:
        fields = _index_fields(record)
        if self._requested:
            return list(dict.fromkeys(fields[name] for name in self._requested if name in fields))
        matches = [fields[name] for name in (*TEXT_HEADINGS, "datatext", "column1") if name in fields]
        # A field such as `sentence` may hold an id.
        return sorted(matches, key=lambda field: str(record[field]).isdecimal())[:1]


def _index_fields(record: dict[str, Any]) -> dict[str, str]:
    """Return the fields of `record` by normalised heading and by 1-based number."""
    return {name: field for number, field in enumerate(record, 1) for name in (normalize_heading(field), str(number))}


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field, value in record.items():
        if isinstance(value, dict) and value and prefix.count(".") < 10:
            yield from _flatten(value, f"{prefix}{field}.")
        else:
            yield prefix + field, value
