"""A table of plain text, and the number formats of its cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Self

from rich.cells import cell_len

BLANK = "–"


@dataclass(frozen=True)
class TextTable:
    """A table whose cells hold no markup: each output format escapes all of the text."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    bold_rows: frozenset[int] = frozenset()
    """Row indices."""
    text_columns: frozenset[int] = frozenset({0})
    """The indices of the columns that hold text and are left-aligned."""
    groups: Sequence[tuple[str, int]] = ()
    """A heading above the header: each text with the number of columns that it spans."""
    bold_cells: frozenset[tuple[int, int]] = frozenset()
    label: str = ""

    def is_bold(self, row: int, column: int) -> bool:
        return row in self.bold_rows or (row, column) in self.bold_cells

    @property
    def group_headings(self) -> list[str]:
        """The heading above each column."""
        return [text for text, span in self.groups for _ in range(span)] or [""] * len(self.header)

    def flatten_groups(self) -> Self:
        """Return a copy with the group headings merged into the header, for formats without column spans."""
        header = [f"{group} {heading}".strip() for group, heading in zip(self.group_headings, self.header, strict=True)]
        return replace(self, header=header, groups=())

    def measure_column_widths(self) -> list[int]:
        """Return each column's width in terminal cells. A group's heading is over its first column."""
        widths = [
            max(cell_len(line) for cell in column for line in cell.split("\n"))
            for column in zip(self.header, *self.rows, strict=True)
        ]
        first_column = 0
        for text, span in self.groups:
            widths[first_column] = max(widths[first_column], cell_len(text))
            first_column += span
        return widths

    def measure_width(self, gap: int = 1) -> int:
        return sum(self.measure_column_widths()) + gap * (len(self.header) - 1)

    def split_columns(self, width: int) -> list[Self]:
        """Return parts that fit `width`, each with the leading text columns. A group stays whole if it fits."""
        widths = [column_width + 1 for column_width in self.measure_column_widths()]
        name_count = next((column for column in range(len(widths)) if column not in self.text_columns), len(widths))
        # Long names wrap instead of taking more than half of the width.
        available_width = width + 1 - min(sum(widths[:name_count]), width // 2)
        units: list[list[int]] = []
        for heading, group in groupby(range(name_count, len(widths)), self.group_headings.__getitem__):
            columns = list(group)
            is_kept_whole = heading and sum(widths[column] for column in columns) <= available_width
            units += [columns] if is_kept_whole else [[column] for column in columns]
        parts: list[list[int]] = [[]]
        for unit in units:
            if parts[-1] and sum(widths[column] for column in parts[-1] + unit) > available_width:
                parts.append([])
            parts[-1] += unit
        return [self._select_columns([*range(name_count), *part]) for part in parts]

    def _select_columns(self, columns: list[int]) -> Self:
        header, *rows = ([line[column] for column in columns] for line in (self.header, *self.rows))
        spans = [(text, len(list(group))) for text, group in groupby(columns, self.group_headings.__getitem__)]
        return replace(
            self,
            header=header,
            rows=rows,
            text_columns=frozenset(index for index, column in enumerate(columns) if column in self.text_columns),
            groups=spans if self.groups else (),
            bold_cells=frozenset((row, columns.index(column)) for row, column in self.bold_cells if column in columns),
        )


def format_mean_and_std(mean: float | None, deviation: float | None, separator: str = "±") -> str:
    if mean is None:
        return BLANK
    return f"{mean:.1f}" if deviation is None else f"{mean:.1f}{separator}{deviation:.1f}"


def format_duration(seconds: float | None) -> str:
    if not seconds:
        return BLANK
    if seconds < 10:
        return f"{seconds:.2f}s" if seconds >= 0.005 else "<.01s"
    if seconds < 100:
        return f"{seconds:.0f}s"
    if seconds < 600:
        return f"{seconds / 60:.1f}min"
    return f"{seconds / 60:.0f}min" if seconds < 5400 else f"{seconds / 3600:.1f}h"


def format_p_value(p: float | None) -> str:
    if p is None:
        return BLANK
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def format_percent(fraction: float | None) -> str:
    """Return `fraction` in whole percent. Only a fraction of 1 or more is shown as 100%."""
    if fraction is None:
        return BLANK
    return f"{fraction if fraction >= 1 else min(fraction, 0.99):.0%}"
