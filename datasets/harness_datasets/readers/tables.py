"""CSV and TSV as spreadsheets save them: any usual separator, a title above the header, blank rows."""

import csv
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice, tee
from pathlib import Path
from typing import NamedTuple

from harness_datasets.readers.name_matching import normalize_text
from harness_datasets.readers.text_files import MAX_LINE_LENGTH, peek_sample, read_lines
from harness_datasets.support.errors import InputError

SEPARATORS = "\t;,|"
UNUSED_SEPARATOR = "\x1f"
HEADER_SEARCH_ROWS = 20
ENTITY_HEADINGS = ("entity", "entities", "seed", "seeds", "seedentity", "seedentities", "term", "word", "name", "text")
CATEGORY_HEADINGS = ("category", "categories", "label", "labels", "class", "type", "tag")

csv.field_size_limit(
    MAX_LINE_LENGTH
)  # A cell may hold a whole document, but a stray quote must not read a whole corpus.


class TableRow(NamedTuple):
    line: int
    cells: list[str]

    def get_cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def read_rows(path: Path, *, one_column: Collection[str] = ()) -> Iterator[TableRow]:
    """Yield the non-blank rows of `path`. If its first line is in `one_column`, rows are not split into cells."""
    sample, lines = peek_sample(read_lines(path), len)
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE):
        separator, lines = declared[1], chain("\n", islice(lines, 1, None))
    elif sample[0].strip().strip('"').casefold() in one_column:
        separator = UNUSED_SEPARATOR
    else:  # If no separator occurs, the file is a one-column CSV.
        separator = max(
            SEPARATORS,
            key=lambda candidate: (
                count_consistent_rows(split_rows(sample, candidate)) or (0.5 if candidate == "," else 0)
            ),
        )
    for row in split_rows(lines, separator):
        while row.cells and not row.cells[-1]:
            row.cells.pop()
        if row.cells:
            yield row


def split_rows(lines: Iterable[str], separator: str) -> Iterator[TableRow]:
    """Yield each row of `lines` with stripped cells. A quote that opens no well-formed cell is a literal character."""
    numbered = tee(enumerate(lines, 1), 1)[0]
    for number, line in numbered:
        quoted = _parse_quoted_row(line, separator, tee(numbered)[1]) if '"' in line else None
        cells, line_count = quoted or (line.split(separator), 1)
        deque(islice(numbered, line_count - 1), maxlen=0)
        yield TableRow(number, [cell.strip() for cell in cells])


def _parse_quoted_row(line: str, separator: str, next_lines: Iterable[tuple[int, str]]) -> tuple[list[str], int] | None:
    """Return the cells of a quoted row and the number of lines that it spans, or None if its quotes are literal."""
    lines, is_strict = chain([line], (text for _, text in next_lines)), separator == "\t" or line.count('"') % 2 == 1
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=is_strict)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    for cell in cells:
        # Stray quotes enclose whole rows, or stand apart as in the pattern `" @ENTITY "`.
        encloses_rows = 0 < cell.count(separator) == cell.count("\n") * (len(cells) - 1)
        is_prose = separator != "\t" and (cell.count("\n") < 2 or f"{separator} " in cell)
        if (encloses_rows and not is_prose) or (separator == "\t" and cell[:1] == cell[-1:] == " "):
            return None
    return cells, reader.line_num


def count_consistent_rows(rows: Iterable[TableRow]) -> int:
    """Return the number of multi-cell `rows` that have the most common cell count."""
    return max(Counter(len(row.cells) for row in rows if any(row.cells[:-1])).values(), default=0)


def read_unquoted_rows(path: Path, width: int) -> Iterator[TableRow]:
    """Yield rows of at least `width` tab-separated cells, with literal quotes, as in the Emboot release."""
    for number, line in enumerate(read_lines(path), 1):
        cells = [normalize_text(cell) for cell in line.strip().split("\t")]
        if len(cells) >= width:
            yield TableRow(number, cells)
        elif cells[0] and not (number == 1 and cells[0].isdecimal()):  # A lexicon starts with its size.
            raise InputError(f"{path}, line {number}: expected {width} tab-separated cells, found {len(cells)}.")


def find_header(
    rows: Iterable[TableRow], headings: Mapping[str, Iterable[str]], required: Collection[str]
) -> tuple[TableRow | None, dict[str, int], Iterator[TableRow]]:
    """Return the header row, each field's column index, and the data rows (all `rows` if there is no header).

    `headings` lists each field's accepted headings in order of preference. A header has all `required` fields.
    """
    rows = iter(rows)
    first_rows = list(islice(rows, HEADER_SEARCH_ROWS))
    for position, row in enumerate(first_rows):
        normalized = [normalize_heading(cell) for cell in row.cells]
        columns = {
            field: normalized.index(matches[0])
            for field, names in headings.items()
            if (matches := [name for name in names if name in normalized])
        }
        if set(required) <= set(columns):
            return (
                row,
                columns,
                (data_row for data_row in chain(first_rows[position + 1 :], rows) if data_row.cells != row.cells),
            )
    return None, {}, chain(first_rows, rows)


def normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())
