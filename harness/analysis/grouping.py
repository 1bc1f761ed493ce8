"""Groups records into leaderboards, filters out superseded rows and gives each row a unique name."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from harness.analysis.code_history import CodeHistory
from harness.analysis.leaderboard import (
    Leaderboard,
    LeaderboardEntry,
    format_name,
    format_overrides,
    get_protocol_tags,
    get_setting_tags,
)
from harness.analysis.metrics import LabelSplit
from harness.analysis.superseded_rows import OLDER_DATA, RecordGroup, RequestTimeline
from harness.analysis.sweeps import Sweep, make_sweeps
from harness.records.paths import shorten_path
from harness.records.record import Record, Request, TrialSpec
from harness.records.reference import get_seed_digest
from harness.records.tuned_values import mark_tuned_settings, merge_searches, select_searches
from harness_datasets.support.errors import InputError, resolve_name
from harness_datasets.support.hashes import compute_digest

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class RowFilter:
    """The filters that select leaderboard rows. A name that matches no row raises InputError."""

    methods: Names = ()
    datasets: Names = ()
    budget: str | None = None
    held_back: bool = False
    superseded: bool = False
    against: str | None = None
    reference: bool = False

    def include_named_rows(self, *row_names: str) -> Self:
        """Return a copy that includes superseded rows if any of `row_names` names one."""
        return replace(self, superseded=self.superseded or any(re.search(r"(\(|, )older ", row) for row in row_names))


@dataclass(frozen=True)
class LeaderboardSet:
    leaderboards: list[Leaderboard]
    sweeps: list[Sweep]
    hidden_count: int = 0
    """The number of superseded rows that are not shown."""

    @property
    def hidden_note(self) -> str:
        if not self.hidden_count:
            return ""
        rows = "1 row is" if self.hidden_count == 1 else f"{self.hidden_count:,} rows are"
        return f"{rows} hidden, from code, configs or data that a later run replaced. --superseded shows them."


def build_leaderboards(
    records: Iterable[Record],
    requests: Iterable[Request] = (),
    row_filter: RowFilter | None = None,
    reference_records: Iterable[Record] = (),
) -> LeaderboardSet:
    """Return one leaderboard for each dataset version, choice of seed entities and protocol.

    A config that was tuned on a dataset's labels is excluded from that dataset's leaderboard. A second leaderboard
    compares it with all other rows on the held-back labels. With `row_filter.held_back`, only those are built.
    """
    row_filter = row_filter or RowFilter()
    requests = list(requests)
    timeline = RequestTimeline(*mark_tuned_settings(list(records), requests))
    searches = merge_searches(search for request in requests for search in request.searches)
    own_rows = [row for row in timeline.rows if row_filter.superseded or not row.superseded_part]
    reference_rows = _select_reference_rows(reference_records, own_rows)
    selected = _filter_rows(timeline.rows + reference_rows, timeline, row_filter)
    visible_rows = [row for row in selected if row_filter.superseded or not row.superseded_part]
    tables = _group_by_table(visible_rows)
    settings = [(timeline.settings_by_table[rows[0].setting.table_key] or [rows[0].setting])[-1] for rows in tables]
    older_flags = [rows[0].superseded_part == OLDER_DATA for rows in tables]
    reference_tables = {row.setting.table_key for row in reference_rows}
    leaderboards, points = [], []
    for rows, setting, is_older, title_tags in zip(
        tables, settings, older_flags, _get_title_tags(settings, older_flags), strict=True
    ):
        entries = _build_entries(rows, timeline.code_history)
        for entry in entries:
            if not entry.is_reference:
                entry.searches.extend(select_searches(entry.setting, searches))
        held_back = [replace(entry, labels=LabelSplit.HELD_BACK) for entry in entries]
        untuned = [entry for entry in entries if not entry.setting.saw_labels]
        lacks_reference = row_filter.reference and setting.table_key not in reference_tables
        leaderboard = Leaderboard(untuned, setting, title_tags, is_older=is_older, lacks_reference=lacks_reference)
        if untuned and not row_filter.held_back:
            leaderboards.append(leaderboard)
        if row_filter.held_back or len(untuned) < len(entries):
            tags = [*title_tags, f"{LabelSplit.HELD_BACK} labels"]
            leaderboards.append(replace(leaderboard, entries=held_back, title_tags=tags, labels=LabelSplit.HELD_BACK))
        for row, entry, held_back_entry in zip(rows, entries, held_back, strict=True):
            if (row.finished or entry.is_incomplete) and not row.superseded_part:
                scored_entry = held_back_entry if row_filter.held_back or row.setting.saw_labels else entry
                points += [(scored_entry, *point) for point in row.sweeps]
    leaderboards.sort(key=lambda table: (table.setting.dataset, table.is_older, repr(get_protocol_tags(table.setting))))
    if row_filter.against:
        leaderboards = _set_anchor(leaderboards, row_filter.against)
    return LeaderboardSet(leaderboards, make_sweeps(points), len(selected) - len(visible_rows))


def _select_reference_rows(records: Iterable[Record], own_rows: Sequence[RecordGroup]) -> list[RecordGroup]:
    """Return the reference `records` of the tables in `own_rows`, or of all tables if there is no own row.

    On drawn seed entities they are limited to the lists that the own rows have, so that the means are comparable.
    """
    seed_digests: defaultdict[Hashable, set[str]] = defaultdict(set)
    if records := list(records):
        for row in own_rows:
            seed_digests[row.setting.table_key].update(map(get_seed_digest, row.finished))
    groups: dict[str, RecordGroup] = {}
    for record in records:
        setting = record.setting
        if own_rows and setting.table_key not in seed_digests:
            continue
        own_digests = seed_digests[setting.table_key]
        if not (setting.is_drawn and own_digests) or get_seed_digest(record) in own_digests:
            groups.setdefault(setting.identity, RecordGroup(setting, "")).finished.append(record)
    return list(groups.values())


def _set_anchor(leaderboards: Sequence[Leaderboard], against: str) -> list[Leaderboard]:
    name = resolve_row_name(against, leaderboards)
    for leaderboard in leaderboards:
        if len(matches := leaderboard.find_entries(name)) > 1:
            row_names = " or ".join(repr(match.name) for match in matches)
            raise InputError(f"--against {name} could be {row_names}. Name one.")
    return [replace(leaderboard, against=name) for leaderboard in leaderboards]


def resolve_row_name(name: str, leaderboards: Sequence[Leaderboard]) -> str:
    """Return the method name or full row name in `leaderboards` that `name` resolves to."""
    known_names = {
        alias
        for leaderboard in leaderboards
        for entry in leaderboard.ranked
        for alias in (entry.name, entry.full_name, entry.setting.method)
    }
    return name if name in known_names else resolve_name(name, sorted(known_names), "method with a finished trial")


def split_names(names: Names, separator: str = "") -> list[str]:
    """Return `names` as a list of stripped strings, each split at `separator` if there is one."""
    name_list = [names] if isinstance(names, str) else names or ()
    return [part.strip() for name in name_list for part in (name.split(separator) if separator else [name])]


def _filter_rows(rows: list[RecordGroup], timeline: RequestTimeline, row_filter: RowFilter) -> list[RecordGroup]:
    def get_names(row: RecordGroup, kind: str) -> set[str]:
        setting = row.setting
        if kind == "dataset":
            return {version.dataset for version in (setting, *timeline.settings_by_table[setting.table_key])}
        return {setting.method} if kind == "method" else {setting.budget, *setting.other_budgets}

    methods = split_names(row_filter.methods, separator=",")  # Comma-separated, as in `harness run`.
    for kind, names in (
        ("dataset", split_names(row_filter.datasets)),
        ("method", methods),
        ("budget", split_names(row_filter.budget)),
    ):
        if names:
            available = sorted(set[str]().union(*(get_names(row, kind) for row in rows)))
            normalized = (
                shorten_path(name) if name not in available and Path(name).exists() else name for name in names
            )
            requested = {name if name in available else resolve_name(name, available, kind) for name in normalized}
            rows = [row for row in rows if get_names(row, kind) & requested]
    return rows


def _group_by_table(rows: list[RecordGroup]) -> list[list[RecordGroup]]:
    """Return `rows` grouped by table.

    A failure whose dataset could not be loaded has no hashes, so it joins the current table of the same source.
    """

    def get_source_key(setting: TrialSpec) -> Hashable:
        return *(setting.sources.get(name) for name in ("dataset", "seed_entities")), *get_protocol_tags(setting)

    with_data = (row.setting for row in rows if row.finished and row.superseded_part != OLDER_DATA)
    table_by_source = {get_source_key(setting): setting.table_key for setting in with_data}
    tables: defaultdict[Hashable, list[RecordGroup]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: not row.finished):
        is_unloaded = "seed_entities" not in row.setting.hashes and not row.finished
        tables[
            table_by_source.get(get_source_key(row.setting), row.setting.table_key)
            if is_unloaded
            else row.setting.table_key
        ].append(row)
    return list(tables.values())


def _get_title_tags(settings: list[TrialSpec], older_flags: list[bool]) -> list[list[str]]:
    """Return each table's title tags. Duplicate titles get their source paths, and then a hash prefix."""

    def get_tags(setting: TrialSpec, is_older: bool, detail: int) -> list[str]:
        seed_file, dataset = (setting.sources.get(name, "").partition(" ")[2] for name in ("seed_entities", "dataset"))
        tags = get_protocol_tags(setting, seed_file if detail else "")
        if detail == 2 and dataset not in ("", setting.dataset):
            tags.append(dataset)
        if is_older or detail == 3:
            short_hash = compute_digest([setting.hashes.get(name) for name in ("graph", "gold", "seed_entities")])[:6]
            tags.append(f"older data {short_hash}" if is_older else f"data {short_hash}")
        return tags

    details = [0] * len(settings)
    for _ in range(3):
        titles = [
            format_name(arguments[0].dataset, get_tags(*arguments))
            for arguments in zip(settings, older_flags, details, strict=True)
        ]
        counts = Counter(titles)
        details = [detail + (counts[title] > 1) for detail, title in zip(details, titles, strict=True)]
    return [get_tags(*arguments) for arguments in zip(settings, older_flags, details, strict=True)]


def _build_entries(rows: list[RecordGroup], code_history: CodeHistory) -> list[LeaderboardEntry]:
    features_by_method: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.setting.features:
            features_by_method[row.setting.method].add(row.setting.features)
    feature_counts = Counter(
        features for method_features in features_by_method.values() for features in method_features
    )
    entries = []
    for row in rows:
        setting = row.setting
        # Tag the features only if they differ from those of the method's other rows, or of most rows.
        is_unusual = len(feature_counts) > 1 and (
            not setting.own_features or feature_counts[setting.features or ""] < max(feature_counts.values())
        )
        tags = get_setting_tags(setting, with_features=is_unusual or len(features_by_method[setting.method]) > 1)
        if row.superseded_part not in ("", OLDER_DATA):
            tags.append(f"older {row.superseded_part}")
        swept = {key: value for _, point in row.sweeps for key, value in point.items()}
        entries.append(
            LeaderboardEntry(
                setting,
                row.finished,
                row.failures,
                tags,
                bool(row.superseded_part),
                swept=swept,
                pending_count=row.pending_count,
                related_code=code_history.get_related_code(setting),
                crossed_records=row.crossed_records,
            )
        )
    name_counts = Counter(entry.name for entry in entries if entry.records)
    for entry in entries:
        if name_counts[entry.name] > 1 and entry.setting.tuned_on:
            entry.tags.extend(format_overrides(entry.setting))
    name_counts = Counter(entry.name for entry in entries if entry.records)
    for entry in entries:
        if name_counts[entry.name] > 1:
            entry.tags.append(entry.setting.identity[:6])
    return entries
