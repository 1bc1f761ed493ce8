"""Gives each row one label, colour and marker for all figures of a report."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from harness.analysis.leaderboard import LeaderboardEntry, format_name, get_setting_tags
from harness.records.record import Record, TrialSpec
from harness.records.reference import ReferenceRecord
from harness.reporting.display_names import DisplayNames
from harness.reporting.style import get_line_style


class Series(NamedTuple):
    label: str
    style: dict[str, Any]


class SeriesRegistry:
    def __init__(self, records: Iterable[Record], names: DisplayNames) -> None:
        """Styles follow the order in which the rows of `records` first ran, so no filter or later run changes them."""
        self._names = names
        self._indices: dict[Hashable, int] = {}
        # Reference rows count down from the last style, so that the user's rows and they never shift each other.
        self._reference_indices: dict[Hashable, int] = {}
        ordered = sorted((record for record in records if record.tally), key=lambda record: record.finished_at)
        for record in {(record.setting.identity, type(record)): record for record in ordered}.values():
            key = _get_series_key(record.setting)
            if isinstance(record, ReferenceRecord):
                self._reference_indices.setdefault(key, -1 - len(self._reference_indices))
            else:
                self._get_index(key)

    def get_series(self, entry: LeaderboardEntry) -> Series:
        key = _get_series_key(entry.setting)
        if entry.is_reference:
            index = self._reference_indices[key]
        else:
            index = self._get_index((key, entry.name) if entry.superseded else key)
        return Series(self._names.format_entry(entry), get_line_style(index))

    def get_sweep_series(self, name: str, method: str) -> Series:
        """Return the series of a sweep's row `name`. It has the style of the row with that name, if there is one."""
        return Series(self._names.format_name(name, method), get_line_style(self._get_index(name)))

    def _get_index(self, key: Hashable) -> int:
        return self._indices.setdefault(key, len(self._indices))


def _get_series_key(setting: TrialSpec) -> Hashable:
    """Return a key that is equal for one method variant on all datasets."""
    name = format_name(setting.method, get_setting_tags(setting, with_features=not setting.own_features))
    return (name, repr(setting.overrides)) if setting.tuned_on else name
