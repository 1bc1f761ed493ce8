"""Reads result directories, and the reference records, for the commands that show them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from harness.analysis.grouping import LeaderboardSet, RowFilter, build_leaderboards
from harness.records.reference import ReferenceStore
from harness.records.store import DirectoryPath, ResultSet

if TYPE_CHECKING:
    import pyarrow as pa

DEFAULT_DIRECTORY = "results"


class Results:
    """The user's trials and, if requested, the reference trials."""

    def __init__(self, directories: DirectoryPath | Iterable[DirectoryPath], with_reference: bool) -> None:
        """With `with_reference`, the default directory may have no results, so that the reference is shown alone."""
        is_default = isinstance(directories, str) and directories == DEFAULT_DIRECTORY
        has_results = any(Path(DEFAULT_DIRECTORY, name).exists() for name in ("records", "failures"))
        self.own = None if with_reference and is_default and not has_results else ResultSet(directories)
        self._reference_store = ReferenceStore()
        self.reference_records = self._reference_store.read_records() if with_reference else []
        self.records, self.requests = (self.own.records, self.own.requests) if self.own else ([], [])

    def read_picks(self, key: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the picks of trial `key`, with at least those of `columns` that it has."""
        if self.own and key not in self._reference_store:
            return self.own.read_picks(key, columns)
        return self._reference_store.read_picks(key)

    def read_logged_values(self, key: str) -> pa.Table | None:
        return self.own.read_logged_values(key) if self.own and key not in self._reference_store else None


def load_leaderboards(
    directories: DirectoryPath | Iterable[DirectoryPath], row_filter: RowFilter
) -> tuple[Results, LeaderboardSet]:
    results = Results(directories, row_filter.reference)
    leaderboard_set = build_leaderboards(results.records, results.requests, row_filter, results.reference_records)
    if results.own:
        entries = (entry for leaderboard in leaderboard_set.leaderboards for entry in leaderboard.entries)
        results.own.check_conflicts(record for entry in entries for record in entry.records + entry.crossed_records)
    return results, leaderboard_set
