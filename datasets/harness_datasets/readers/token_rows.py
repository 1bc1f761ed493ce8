"""Splitting the lines of a CoNLL-style file into cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from pathlib import Path

from harness_datasets.readers.read_report import ReaderOptions
from harness_datasets.readers.tables import TableRow, count_consistent_rows, find_header, normalize_heading, split_rows
from harness_datasets.readers.tagged import TokenTable
from harness_datasets.readers.text_files import peek_sample, read_lines
from harness_datasets.readers.token_columns import TOKEN_HEADINGS
from harness_datasets.support.errors import InputError

MAX_TOKEN_ROW_LENGTH = 5000
_INLINE_TAG = re.compile(r"\S[/|_]([BI]-\S+|[A-Z$]+)$")
_NON_TOKEN_LINE = re.compile(r"# [^\t=]*=|#\w+ document|\d+[-.]\d+(\t[^\t]*){9}")  # Comments, and CoNLL-U's ranges.
_DATA_CELL = re.compile(r"(O|NN\w*|\d+)$|[BIS]-")
_PREFIXED_TAG = re.compile(r"[BIESMLU]-\S")
_IDENTIFIER = re.compile(r"\d{3}|\d\.\d|\w[_:/]+\w|^Q\d")


def read_token_table(path: Path, options: ReaderOptions, is_delimited: bool) -> TokenTable:
    """Return `path` as a token table, whether or not it turns out to have one token per row."""
    sample, lines = peek_sample(read_lines(path, may_be_empty=True), lambda line: 10 * len(line))
    words = " ".join(line[:MAX_TOKEN_ROW_LENGTH] for line in sample).split()
    if sum(bool(_INLINE_TAG.search(word)) for word in words) > max(0.7 * len(words), 2 * len(sample)):
        raise InputError(f"{path} has tags glued to its words. Give one token a line, or pass --format text.")

    def score_separator(separator: str) -> float:
        return count_consistent_rows(_split_lines(sample, separator)) * (0.9 if separator == "\t" else 1)

    separator = max(",;\t", key=score_separator)
    rows = _split_lines(lines, separator)
    if separator == "\t" and not any("\t" in line.strip() for line in sample):
        rows = _merge_spaced_labels(rows, list(_split_lines(sample, separator)), path)
    first_rows = list(islice(rows, 10))
    titles = takewhile(lambda row: not any(map(_DATA_CELL.match, row.cells)), first_rows)
    headings = [*TOKEN_HEADINGS, "text", "tag", "label", "ner", *filter(None, [normalize_heading(options.tag_field)])]
    header = find_header(titles, {"any": headings}, required=["any"])[0] or TableRow(0, [])
    data_rows = (row for row in chain(first_rows, rows) if row.line > header.line and row.cells != header.cells)
    return TokenTable(header.cells, data_rows, options, is_delimited)


def _split_lines(lines: Iterable[str], separator: str) -> Iterator[TableRow]:
    """Yield the rows of `lines`, without comments. If `separator` is a tab, a line without tabs splits at spaces."""
    for number, line in enumerate((line[:MAX_TOKEN_ROW_LENGTH] for line in lines), 1):
        if _NON_TOKEN_LINE.match(line):
            continue
        if separator == "\t" and "\t" not in line.rstrip():
            line = "\t".join(filter(None, line.split(" ")))
        if separator != "\t" or re.search(r'"\t"[^\t"]+"|""""', line):  # Other quotes are part of their token.
            yield TableRow(number, next(split_rows([line], separator)).cells)
        else:
            yield TableRow(number, [cell.strip() for cell in line.split("\t")])


def _merge_spaced_labels(rows: Iterator[TableRow], sample: Sequence[TableRow], path: Path) -> Iterator[TableRow]:
    """Return `rows` with labels such as `B-Company Name` in one cell, after they were split at spaces.

    Such a row is wider than the rows of `sample` that are tagged O.
    """
    widths = Counter(len(cells) for _, cells in sample if "O" in cells and not _PREFIXED_TAG.match(cells[-1]))
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    if width < 2 or count < len(sample) / 10:
        return rows
    wide_rows = [row for row in sample if len(row.cells) > width and any(map(_PREFIXED_TAG.match, row.cells))]
    if wide_rows and sum(row.cells[:1] == ["O"] for row in sample) >= count:
        raise InputError(
            f"{path}, line {wide_rows[0].line}: either the label or the token has a space. Separate them with a tab."
        )
    # An entity-linking corpus has an extra column on the rows of entities only.
    link_count = sum(bool(_IDENTIFIER.search(cells[-1])) or cells[-1] == cells[0] for _, cells in wide_rows)
    if link_count > 0.3 * len(wide_rows):
        return rows
    return (row._replace(cells=_merge_cells(row.cells, width)) if len(row.cells) > width else row for row in rows)


def _merge_cells(cells: list[str], width: int) -> list[str]:
    """Return `cells` with the words that follow a tag appended to it, until `width` cells remain."""
    merged, surplus = cells[:2], len(cells) - width
    for cell in cells[2:]:
        is_tag = cell == "O" or _PREFIXED_TAG.match(cell)
        if surplus and _PREFIXED_TAG.match(merged[-1]) and not is_tag:
            merged[-1] += f" {cell}"
            surplus -= 1
        else:
            merged.append(cell)
    return merged
