"""Tables and leaderboards as rich renderables."""

import shlex
from collections.abc import Sequence

from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from harness.analysis.grouping import LeaderboardSet
from harness.analysis.leaderboard import Leaderboard
from harness.analysis.rows import ColumnOptions
from harness.reporting.brief_table import build_brief_table, format_brief_legend
from harness.reporting.overall_tables import build_mean_rank_tables
from harness.reporting.tables import (
    Layout,
    build_leaderboard_tables,
    build_sweep_table,
    format_legend,
)
from harness.reporting.text_table import TextTable
from harness_datasets.support.terminal import escape_for_terminal


class LeaderboardView:
    """Renders each leaderboard in the most detailed layout that fits the terminal."""

    def __init__(
        self, leaderboard_set: LeaderboardSet, column_options: ColumnOptions | None = None, only_sweeps: bool = False
    ) -> None:
        self._leaderboard_set, self._column_options = leaderboard_set, column_options or ColumnOptions()
        self._leaderboards = [] if only_sweeps else leaderboard_set.leaderboards
        self._by_width: dict[int, list[TextTable]] = {}

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = options.max_width
        if width not in self._by_width:
            fitted = [table for leaderboard in self._leaderboards for table in self._fit_to_width(leaderboard, width)]
            self._by_width[width] = [
                *fitted,
                *map(build_sweep_table, self._leaderboard_set.sweeps),
                *build_mean_rank_tables(self._leaderboards),
            ]
        tables = self._by_width[width]
        yield TableView(tables)
        if any(leaderboard.ranked for leaderboard in self._leaderboards):
            lettered = any("In" in table.header for table in tables)
            yield Text(format_legend(self._leaderboards, lettered), style="dim")
        if self._leaderboard_set.hidden_count:
            yield Text(self._leaderboard_set.hidden_note, style="yellow")

    def _fit_to_width(self, leaderboard: Leaderboard, width: int) -> list[TextTable]:
        for layout in Layout:
            tables = build_leaderboard_tables(leaderboard, self._column_options, layout)
            if tables[0].measure_width() <= width:
                break
        return tables


class RunResultView:
    """Renders the leaderboards at the end of a run, as brief tables if a full one needs two lines per row."""

    def __init__(self, leaderboard_set: LeaderboardSet, directory: str, only_sweeps: bool) -> None:
        self._leaderboard_set, self._directory, self._only_sweeps = leaderboard_set, directory, only_sweeps

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        leaderboards = self._leaderboard_set.leaderboards
        full_tables = (
            build_leaderboard_tables(table, ColumnOptions(), Layout.PUBLISHED_APART) for table in leaderboards
        )
        if self._leaderboard_set.sweeps or all(
            tables[0].measure_width() <= options.max_width for tables in full_tables
        ):
            yield LeaderboardView(self._leaderboard_set, only_sweeps=self._only_sweeps)
            return
        yield TableView([*map(build_brief_table, leaderboards), *build_mean_rank_tables(leaderboards)])
        yield Text(format_brief_legend(leaderboards), style="dim")
        directory = escape_for_terminal(shlex.quote(self._directory))
        yield Text(f"The full table: harness leaderboard {directory}")
        yield Text(f"Figures:        harness report {directory}")


class TableView:
    def __init__(self, tables: Sequence[TextTable]) -> None:
        self._tables = tables

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in self._tables:
            if table.title:
                yield Text(escape_for_terminal(table.title), style="bold cyan")
            for index, part in enumerate(table.split_columns(options.max_width) if table.rows else ()):
                if index:
                    yield Text()
                yield _build_rich_table(part, options.max_width)
            for note in table.notes:
                yield Text(escape_for_terminal(note), style="yellow" if note.startswith("!") else "dim")
            yield Text()


def _build_rich_table(table: TextTable, width: int) -> Table:
    padding = (0, 1, 0, 0) if table.measure_width(gap=2) <= width else 0
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=padding)
    group_headings = [text if offset == 0 else "" for text, span in table.groups for offset in range(span)]
    for index, label in enumerate(table.header):
        lines = [group_headings[index], label] if table.groups else [label]
        heading = Text("\n".join(map(escape_for_terminal, lines)))
        if index in table.text_columns:
            rich_table.add_column(heading, overflow="fold")
        else:
            rich_table.add_column(heading, justify="right", no_wrap=True)
    for index, row in enumerate(table.rows):
        cells = (
            Text("\n".join(map(escape_for_terminal, cell.split("\n"))), "bold" if table.is_bold(index, column) else "")
            for column, cell in enumerate(row)
        )
        rich_table.add_row(*cells)
    return rich_table
