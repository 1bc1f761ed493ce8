"""Metrics that need the stored picks, because a record's tally is not enough."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.analysis.leaderboard import Leaderboard, LeaderboardEntry
from harness.analysis.metrics import LabelSplit, PickCounts, stack_tallies
from harness.analysis.rows import ColumnOptions, Row, compute_metrics, get_identity_columns
from harness.records.record import Record

COUNTED_COLUMNS = ("category", "iteration", "correct", "gold", "held_back", "first_yield", "last_yield", "final")
"""The columns that the metrics need. The entity names and scores would double the time to read a file."""


class TrialTables(Protocol):
    """The stored tables of each trial, by its key."""

    def read_picks(self, key: str, columns: Sequence[str] | None = None) -> pa.Table: ...

    def read_logged_values(self, key: str) -> pa.Table | None: ...


@dataclass(frozen=True, eq=False)
class EntryPicks:
    """The picks of one entry, read once."""

    entry: LeaderboardEntry
    results: TrialTables
    max_repeats: int | None = None

    @property
    def records(self) -> list[Record]:
        """The entry's finished trials, limited to the first `max_repeats`."""
        return self.entry.records[: self.max_repeats]

    @cached_property
    def table(self) -> pa.Table:
        """The COUNTED_COLUMNS of the picks of `records`, with the index of each one's record in `trial`."""
        tables = [self.results.read_picks(record.key, COUNTED_COLUMNS) for record in self.records]
        trials = np.repeat(np.arange(len(tables), dtype=np.int32), list(map(len, tables)))
        table = pa.concat_tables(tables, promote_options="default").combine_chunks()
        return table.append_column("trial", pa.array(trials))

    @cached_property
    def by_category(self) -> dict[str, PickCounts]:
        setting, records = self.entry.setting, self.records
        tally_columns = stack_tallies([record.tally for record in records])
        categories = list(dict.fromkeys(records[0].tally["categories"]))
        final, correct, held_back = map(self._get_column, ("final", "correct", "held_back"))
        shape = len(categories), len(records), setting.iterations
        category_indices = pc.index_in(self.table["category"], pa.array(categories)).to_numpy()
        cells = np.ravel_multi_index(
            (category_indices, self._get_column("trial"), self._get_column("iteration") - 1), shape
        )
        masks = {
            "picks": final,
            "correct": final & correct,
            "held_back_picks": final & held_back,
            "held_back_correct": final & held_back & correct,
        }
        counts = {name: _count_cells(cells[mask], shape) for name, mask in masks.items()}
        by_category = {}
        for index, category in enumerate(categories):
            is_selected = tally_columns["categories"][0] == category  # One item per category or query.
            field_names = tally_columns.keys() & {"categories", "gold", "held_back_gold", "lists"}
            columns = {name: tally_columns[name][:, is_selected] for name in field_names}
            columns |= {name: matrix[index] for name, matrix in counts.items()}
            by_category[category] = PickCounts.from_columns(columns, setting.picks_per_iteration, self.entry.labels)
        return by_category

    @property
    def has_withdrawn_picks(self) -> bool:
        """Whether the method withdrew a pick in any trial."""
        return not self._get_column("final").all()

    def compute_training_curves(self, k: int) -> np.ndarray:
        """Return the (trials, yields) P@K of each yield. NaN where a yield has no such pick or the trial had ended."""
        judged = self._get_column("iteration") <= k
        if self.entry.labels == LabelSplit.HELD_BACK:
            judged &= self._get_column("held_back")
        picked = self._count_picks_per_yield(judged)
        correct = self._count_picks_per_yield(judged & self._get_column("correct"))
        return np.divide(100 * correct, picked, out=np.full(picked.shape, np.nan), where=picked > 0)

    def _count_picks_per_yield(self, mask: np.ndarray) -> np.ndarray:
        """Return the (trials, yields) number of picks selected by `mask` that each yield contains."""
        records = self.records
        shape = len(records), max(record.tally["yields"] for record in records) + 1
        offsets = self._get_column("trial")[mask] * shape[1]
        added = _count_cells(offsets + self._get_column("first_yield")[mask] - 1, shape)
        removed = _count_cells(offsets + self._get_column("last_yield")[mask], shape)
        return (added - removed).cumsum(axis=1)[:, :-1]

    def _get_column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()

    def load_logged_values(self) -> dict[str, np.ndarray]:
        """Return the (trials, steps) logged values by metric name, padded with NaN."""
        series = defaultdict(list)
        for record in self.records:
            if (table := self.results.read_logged_values(record.key)) is not None:
                for name in table["metric"].unique().to_pylist():
                    series[name].append(table.filter(pc.equal(table["metric"], name))["value"].to_numpy())
        return {name: pad_rows(trials) for name, trials in series.items()}


def pad_rows(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Return `rows` as one matrix, padded on the right with NaN."""
    max_length = max(map(len, rows))
    return np.array([np.pad(row, (0, max_length - len(row)), constant_values=np.nan) for row in rows])


def _count_cells(flat_indices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return an array of `shape` with the number of occurrences of each flat index."""
    return np.bincount(flat_indices, minlength=math.prod(shape)).reshape(shape)


def load_entry_picks(
    leaderboard: Leaderboard, results: TrialTables, max_repeats: int | None = None
) -> list[EntryPicks]:
    return [EntryPicks(entry, results, max_repeats) for entry in leaderboard.ranked]


def build_category_rows(
    leaderboard: Leaderboard, picks: Sequence[EntryPicks], column_options: ColumnOptions
) -> list[Row]:
    """Return one row per entry and category."""
    return [
        get_identity_columns(leaderboard, entry_picks.entry)
        | {"category": category}
        | compute_metrics(counts, column_options.get_ks(leaderboard))
        | {"caveat": entry_picks.entry.setting.caveat}
        for entry_picks in picks
        for category, counts in entry_picks.by_category.items()
    ]
