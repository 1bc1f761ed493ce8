"""Determines which rows are superseded, from content hashes and the order of the stored requests."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from harness.analysis.code_history import CodeHistory
from harness.records.record import NOT_ATTEMPTED, DefaultConfigs, Record, Request, Status, TrialSpec, get_default_config
from harness_datasets.support.hashes import compute_digest

OLDER_DATA = "data"
_PART_BY_HASH_NAME = {
    "code": "code",
    "features": "vectors",
    "corpus": "sentences",
    "prepared": "pre-training",
    "picks": "picks",
    "device": "device",
}


@dataclass(eq=False)
class RecordGroup:
    """All records of one setting."""

    setting: TrialSpec
    """As in its latest request."""
    requested_at: str
    finished: list[Record] = field(default_factory=list)
    failures: list[Record] = field(default_factory=list)
    sweeps: list[tuple[TrialSpec, dict[str, Any]]] = field(default_factory=list)
    """The sweep points that requested it, oldest first."""
    requested_count: int = 0
    """The trial count of its latest request."""
    crossed_records: list[Record] = field(default_factory=list)
    """The trials that `--random-seeds` adds, failed ones included. Their random seed is not their repeat."""
    superseded_part: str = ""
    """The part that a later command superseded: data, code, config, vectors, sentences, pre-training or picks."""

    @property
    def pending_count(self) -> int:
        """The requested trials that have neither a record nor a failure."""
        return max(self.requested_count - len(self.finished) - len(self.failures), 0)


class _RequestEvent(NamedTuple):
    timestamp: str
    setting: TrialSpec
    sweep: dict[str, Any]
    trial_count: int = 0


class RequestTimeline:
    """The requests in chronological order. Format 1 stores none, so there a row's last trial implies one."""

    def __init__(self, records: Iterable[Record], requests: Iterable[Request]) -> None:
        requests = sorted(requests, key=lambda request: request.asked_at)
        events = [
            _RequestEvent(each.asked_at, row.setting, row.sweep, row.trial_count)
            for each in requests
            for row in each.rows
        ]
        self.rows, self.code_history = _group_records(records, events), CodeHistory(requests)
        requested_identities = {event.setting.identity for event in events}
        unrequested_rows = [row for row in self.rows if row.setting.identity not in requested_identities]
        self._default_configs = {
            method: default_configs for request in requests for method, default_configs in request.usual_configs.items()
        }
        self._latest: dict[Hashable, _RequestEvent] = {}
        self._replaced_preparations: set[tuple[str, str]] = set()
        self.settings_by_table: defaultdict[Hashable, list[TrialSpec]] = defaultdict(list)
        """The requested settings of each table, under all of its names and sources, oldest first."""

        # Only a row with a finished trial implies a request that can supersede the content of other rows.
        implied = [_RequestEvent(row.requested_at, row.setting, {}) for row in unrequested_rows if row.finished]
        for event in sorted([*events, *implied], key=lambda event: event.timestamp):
            self._apply_event(event)
        for row in self.rows:
            row.superseded_part = self._find_superseded_part(row)

        # A superseded row without a finished trial is neither shown nor counted as hidden.
        attempts = [*events, *(_RequestEvent(row.requested_at, row.setting, {}) for row in unrequested_rows)]
        attempts.sort(key=lambda event: event.timestamp)
        last_attempt_times = {key: event.timestamp for event in attempts for key in _get_request_keys(event.setting)}

        def was_retried(row: RecordGroup) -> bool:
            return any(last_attempt_times[key] > row.requested_at for key in _get_superseding_keys(row))

        self.rows = [row for row in self.rows if row.finished or not (row.superseded_part or was_retried(row))]

    def _apply_event(self, event: _RequestEvent) -> None:
        setting = event.setting
        self.settings_by_table[setting.table_key].append(setting)
        if prepared := setting.hashes.get("prepared"):
            previous = self._latest.get(_get_source_keys(setting)["config"], event).setting.hashes.get(
                "prepared", prepared
            )
            self._replaced_preparations.add((setting.method, previous))
            self._replaced_preparations.discard((setting.method, prepared))
        # Format 1 identifies a dataset by name only.
        name_slots = [("graph", setting.dataset)] if "graph" in setting.hashes and " " not in setting.dataset else []
        for slot in (*_get_source_keys(setting).values(), *name_slots):
            self._latest[slot] = event

    def _find_superseded_part(self, row: RecordGroup) -> str:
        """Return the part of `row` that a later request superseded, or "" if the row is current."""
        setting = row.setting
        if all(
            self._has_newer_content(requested, row, "graph", "gold", "seed_entities")
            for requested in self.settings_by_table[setting.table_key] or [setting]
        ):
            return OLDER_DATA
        if self.code_history.is_outdated(setting, row.requested_at):
            return _PART_BY_HASH_NAME["code"]
        for name in ("code", "features", "corpus"):
            if self._has_newer_content(setting, row, name):
                return _PART_BY_HASH_NAME[name]
        if (setting.method, setting.hashes.get("prepared")) in self._replaced_preparations:
            return _PART_BY_HASH_NAME["prepared"]
        latest = self._latest.get(_get_source_keys(setting)["config"])
        if (
            latest
            and latest.timestamp > row.requested_at
            and latest.setting.identity != setting.identity
            and row.finished
        ):
            changed = [
                name
                for name in _PART_BY_HASH_NAME
                if latest.setting.hashes.get(name, "") != setting.hashes.get(name, "")
            ]
            if latest.setting.config != setting.config or any(name in latest.setting.hashes for name in changed):
                return _PART_BY_HASH_NAME[changed[0]] if changed else "config"
        return "" if _matches_default_config(setting, self._default_configs.get(setting.method, {})) else "config"

    def _has_newer_content(self, setting: TrialSpec, row: RecordGroup, *hash_names: str) -> bool:
        """Return whether, after the latest request for `row`, the same source gave another of the `hash_names`."""
        slots = _get_source_keys(setting)
        latest = {name: self._latest.get(slots.get("graph" if name == "gold" else name)) for name in hash_names}
        return any(
            event and event.timestamp > row.requested_at and event.setting.hashes.get(name) != setting.hashes.get(name)
            for name, event in latest.items()
        )


def _group_records(records: Iterable[Record], events: list[_RequestEvent]) -> list[RecordGroup]:
    """Return one group for each setting identity in `records` or `events`, with one record per repeat."""
    rows: dict[str, RecordGroup] = {}
    for record in sorted(records, key=lambda record: record.finished_at):
        row = rows.setdefault(record.setting.identity, RecordGroup(record.setting, ""))
        if record.random_seed != record.repeat:
            row.crossed_records.append(record)
        else:
            (row.finished if record.status == Status.DONE else row.failures).append(record)
        if record.status == Status.DONE or not row.finished:
            row.setting, row.requested_at = record.setting, record.finished_at
    for event in events:
        requested_row = rows.setdefault(event.setting.identity, RecordGroup(event.setting, ""))
        # One request may list a setting twice, with different repeats.
        requested_row.requested_count = max(
            event.trial_count, requested_row.requested_count if requested_row.requested_at == event.timestamp else 0
        )
        requested_row.setting, requested_row.requested_at = event.setting, event.timestamp
        if event.sweep:
            requested_row.sweeps.append((event.setting, event.sweep))
    for row in rows.values():
        # Format 1 stores a trial once for each name of its dataset.
        finished, failures = (
            {record.repeat: record for record in row_records} for row_records in (row.finished, row.failures)
        )
        row.finished = [finished[repeat] for repeat in sorted(finished)]
        row.failures = [failure for repeat, failure in sorted(failures.items()) if repeat not in finished]
        if row.setting.deterministic and not row.setting.is_drawn and finished:
            row.finished, row.failures = row.finished[:1], []
    return list(rows.values())


def _get_source_keys(setting: TrialSpec) -> dict[str, Hashable]:
    """Return the source key of each hash of `setting`. A later request with the same key supersedes that content."""
    sources, hashes = setting.sources, setting.hashes
    slots: dict[str, Hashable] = {
        "graph": ("graph", sources.get("dataset")),
        "seed_entities": ("seed_entities", sources.get("dataset"), sources.get("seed_entities"), setting.seed_count),
        "corpus": ("corpus", sources.get("dataset"), hashes.get("graph")),
        "code": ("code", setting.method),
        "features": ("features", hashes.get("graph"), sources.get("features")),
    }
    config_key = (
        setting.method,
        setting.budget,
        sources.get("features"),
        compute_digest(setting.overrides),
        bool(setting.tuned_on),
    )
    return {name: slot for name, slot in slots.items() if name in hashes} | {"config": (setting.table_key, *config_key)}


def _get_request_keys(setting: TrialSpec) -> list[Hashable]:
    """Return the content-independent request keys of `setting`: without the features, and with them."""
    sources = setting.sources
    protocol = sources.get("seed_entities"), setting.seed_count, setting.iterations, setting.picks_per_iteration
    key = setting.method, setting.budget, compute_digest(setting.overrides), sources.get("dataset"), protocol
    return [key, (key, sources.get("features"))]


def _get_superseding_keys(row: RecordGroup) -> list[Hashable]:
    """Return the request keys that supersede this failed row.

    For status `skipped` or `unavailable`, the features are ignored.
    """
    without_features, with_features = _get_request_keys(row.setting)
    if row.failures and all(failure.status in NOT_ATTEMPTED for failure in row.failures):
        return [without_features, with_features]
    return [with_features]


def _matches_default_config(setting: TrialSpec, default_configs: DefaultConfigs) -> bool:
    """Return whether the fields of `setting` that were not overridden still have the method's default values."""
    config = get_default_config(default_configs, setting)
    return config is None or config | setting.overrides == setting.config
