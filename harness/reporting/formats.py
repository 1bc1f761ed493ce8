"""Formats rows as JSON or CSV and tables as Markdown, and dispatches on the output format."""

import csv
import io
import json
import re
import sys
from collections.abc import Sequence

from harness.analysis.rows import Row
from harness.reporting.latex import format_latex
from harness.reporting.text_table import TextTable
from harness_datasets.support.csv_escaping import escape_formula
from harness_datasets.support.terminal import escape_for_terminal

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$#]|^[-+=]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""All but the tab and the line feed."""


def format_json(rows: Sequence[Row]) -> str:
    text = json.dumps(rows, indent=2, ensure_ascii=False)
    return _CONTROL_CHARACTER.sub(lambda match: rf"\u{ord(match[0]):04x}", text) + "\n"


def format_csv(rows: Sequence[Row], keep_control_characters: bool = False) -> str:
    """Return `rows` as CSV that neither a spreadsheet nor a terminal interprets."""

    def escape_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        if not keep_control_characters:
            value = _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], value)
        return escape_formula(value)

    stream, columns = io.StringIO(), list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(escape_cell, columns))
    writer.writerows([escape_cell(row.get(column)) for column in columns] for row in rows)
    return stream.getvalue()


def print_entity_csv(rows: Sequence[Row]) -> None:
    """Print `rows` whose names another program must read back exactly. Only a terminal gets them escaped."""
    sys.stdout.write(format_csv(rows, keep_control_characters=not sys.stdout.isatty()))


def format_markdown(tables: Sequence[TextTable], legend: str = "") -> str:
    blocks = []
    for table in map(TextTable.flatten_groups, tables):
        blocks.append(f"### {_escape(table.title)}")
        if table.rows:
            rules = [":--" if column in table.text_columns else "--:" for column in range(len(table.header))]
            lines = [[_escape(cell) for cell in table.header], rules]
            for row_index, row in enumerate(table.rows):
                lines.append(
                    [
                        f"**{cell}**" if cell and table.is_bold(row_index, column) else cell
                        for column, cell in enumerate(map(_escape, row))
                    ]
                )
            blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
        blocks += map(_escape, table.notes)
    return "\n\n".join([*blocks, *([_escape(legend)] if legend else [])]) + "\n"


def _escape(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_for_terminal(text))


def print_in_format(output_format: str, rows: Sequence[Row], tables: Sequence[TextTable], legend: str = "") -> None:
    """Print `rows` at full precision for JSON and CSV, and `tables` for the other formats."""
    match output_format:
        case "json":
            sys.stdout.write(format_json(rows))
        case "csv":
            sys.stdout.write(format_csv(rows))
        case "markdown":
            sys.stdout.write(format_markdown(tables, legend))
        case "latex":
            sys.stdout.write(format_latex(tables, legend))
        case _:
            from rich.console import Console

            from harness.reporting.terminal import TableView

            Console().print(TableView(tables))
