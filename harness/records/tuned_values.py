"""Recognises the values that a search chose, however they reached a config."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.records.record import (
    DefaultConfigs,
    Record,
    Request,
    RequestedRow,
    SearchSummary,
    TrialSpec,
    get_default_config,
)

FIELDS_MARK_PREFIX = "fields "
FLOAT_FORMAT = ".3g"
"""The format in which a search prints floats. They are compared at this precision, since users copy them."""


@dataclass(frozen=True)
class TunedValues:
    method: str
    values: dict[str, Any]
    marks: list[str]
    default_configs: DefaultConfigs = field(default_factory=dict)
    """The method's defaults when the values were run, if known."""

    def matches(self, setting: TrialSpec) -> bool:
        """Return whether `setting` has these values, as overrides or as defaults that were edited since."""
        if setting.method != self.method or not self.is_subset_of(setting.config):
            return False
        former_defaults = get_default_config(self.default_configs, setting)
        is_default_edited = former_defaults is not None and not self.is_subset_of(former_defaults)
        return is_default_edited or not self.values.keys().isdisjoint(setting.overrides)

    def is_subset_of(self, config: Mapping[str, Any]) -> bool:
        return all(name in config and _round(config[name]) == _round(value) for name, value in self.values.items())


def _round(value: Any) -> Any:
    return float(format(value, FLOAT_FORMAT)) if isinstance(value, float) else value


def make_fields_mark(searched_fields: Iterable[str]) -> str:
    return FIELDS_MARK_PREFIX + " ".join(sorted(searched_fields))


def select_searched_values(
    values: Mapping[str, Any], marks: Sequence[str], fallback: Collection[str]
) -> dict[str, Any]:
    """Return the `values` of the fields that `marks` lists, or of `fallback` for formats 1 and 2."""
    names = {name for mark in marks if mark.startswith(FIELDS_MARK_PREFIX) for name in mark.split()[1:]} or fallback
    return {name: value for name, value in values.items() if name in names}


def collect_tuned_values(requests: Iterable[Request], records: Iterable[Record] = ()) -> list[TunedValues]:
    sources = [(row.setting, each.usual_configs.get(row.setting.method, {})) for each in requests for row in each.rows]
    sources += [(record.setting, {}) for record in records]
    found = (
        TunedValues(
            each.method,
            select_searched_values(each.config, each.tuned_on, each.overrides),
            each.tuned_on,
            default_configs,
        )
        for each, default_configs in sources
        if each.tuned_on
    )
    return list({repr(each): each for each in found}.values())


def merge_searches(searches: Iterable[SearchSummary]) -> list[SearchSummary]:
    """Return one summary for each search: the one with the most configs, since a search can be extended."""
    latest = {search.journal: search for search in sorted(searches, key=lambda each: (each.config_count, each.seconds))}
    return [latest[journal] for journal in sorted(latest)]


def select_searches(setting: TrialSpec, searches: Iterable[SearchSummary]) -> list[SearchSummary]:
    """Return the `searches` that chose the config of `setting`, or kept the default on its dataset."""

    def chose_config(search: SearchSummary) -> bool:
        if not search.best_values:
            return setting.dataset in search.datasets
        return bool(setting.tuned_on) and TunedValues(search.method, search.best_values, []).is_subset_of(
            setting.config
        )

    return [search for search in searches if search.method == setting.method and chose_config(search)]


def find_marks(setting: TrialSpec, known: Iterable[TunedValues], swept_fields: Collection[str]) -> list[str]:
    """Return the marks of `setting` and of each `known` search whose values it has outside `swept_fields`."""
    matching = (each for each in known if each.values.keys().isdisjoint(swept_fields) and each.matches(setting))
    return sorted(set(setting.tuned_on).union(*(each.marks for each in matching)))


def mark_tuned_settings(records: list[Record], requests: list[Request]) -> tuple[list[Record], list[Request]]:
    """Mark the rows that were stored as untuned, in another directory or before the search, but have tuned values."""
    if not (known := collect_tuned_values(requests, records)):
        return records, requests
    rows = [row for request in requests for row in request.rows] + [RequestedRow(record.setting) for record in records]
    swept_fields = {row.setting.identity: row.sweep for row in rows if row.sweep}
    seen_labels = {
        (mark, row.setting.hashes.get("gold"))
        for row in rows
        if row.setting.saw_labels
        for mark in row.setting.tuned_on
    }
    untuned = {row.setting.identity: row.setting for row in rows if not row.setting.tuned_on}
    marks_by_identity = {key: find_marks(each, known, swept_fields.get(key, ())) for key, each in untuned.items()}

    def mark_item[Item: (RequestedRow, Record)](item: Item) -> Item:
        if not (marks := marks_by_identity.get(item.setting.identity)):
            return item
        gold = item.setting.hashes.get("gold")
        saw_labels = any(mark == gold or (mark, gold) in seen_labels for mark in marks)
        return replace(item, setting=replace(item.setting, tuned_on=marks, saw_labels=saw_labels))

    marked_requests = [replace(request, rows=[mark_item(row) for row in request.rows]) for request in requests]
    return [mark_item(record) for record in records], marked_requests
