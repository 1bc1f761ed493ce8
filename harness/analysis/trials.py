"""One row for each trial, and the CPU and GPU hours that the trials took."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from harness.analysis.leaderboard import Leaderboard, LeaderboardEntry
from harness.analysis.metrics import MAP_KS, PickCounts
from harness.analysis.rows import ColumnOptions, Row, get_config_columns, get_identity_columns
from harness.records.record import NOT_ATTEMPTED, Record, Status

SECONDS_PER_HOUR = 3600


def build_trial_rows(leaderboards: Iterable[Leaderboard], column_options: ColumnOptions) -> list[Row]:
    """Return one row per trial, scored in the first leaderboard that has it. A failed trial has no metrics."""
    rows: list[Row] = []
    listed_keys = set[str]()
    for leaderboard in leaderboards:
        for entry in leaderboard.ranked + leaderboard.unranked:
            identity, config = get_identity_columns(leaderboard, entry), get_config_columns(entry)
            del identity["n"]
            records = [record for record in _list_attempted_trials(entry) if record.key not in listed_keys]
            records.sort(key=lambda record: (record.repeat, record.random_seed))
            listed_keys.update(record.key for record in records)
            metrics_by_key = _compute_trial_metrics(entry, records, column_options.get_ks(leaderboard))
            rows += [
                identity
                | {"repeat": record.repeat, "random_seed": record.random_seed, "status": record.status.value}
                | metrics_by_key.get(record.key, {"score": None})
                | {
                    "seconds": None if entry.is_reference else record.seconds,
                    "preparation_seconds": None if entry.is_reference else record.preparation_seconds,
                    "device": entry.setting.hashes.get("device", "cpu"),
                    "key": record.key,
                }
                | config
                for record in records
            ]
    return rows


def _list_attempted_trials(entry: LeaderboardEntry) -> list[Record]:
    records = entry.records + entry.crossed_records + entry.failures
    return [record for record in records if record.status not in NOT_ATTEMPTED]


def _compute_trial_metrics(entry: LeaderboardEntry, records: Sequence[Record], ks: Sequence[int]) -> dict[str, Row]:
    """Return the metrics of each finished trial in `records`, by its key."""
    finished = [record for record in records if record.status == Status.DONE]
    if not finished:
        return {}
    tallies = [record.tally for record in finished]
    counts = PickCounts.from_tallies(tallies, entry.setting.picks_per_iteration, entry.labels)
    columns: dict[str, np.ndarray] = {"score": counts.score}
    if counts.maps is None:
        columns |= {f"p@{k}": counts.precision[:, k - 1] for k in ks}
        columns |= {f"recall@{k}": counts.recall[:, k - 1] for k in ks}
    else:
        columns |= {f"map@{k}": counts.maps[:, index] for index, k in enumerate(MAP_KS)}
    columns["filled"] = counts.filled[:, -1]
    return {
        record.key: {name: float(values[index]) for name, values in columns.items()}
        for index, record in enumerate(finished)
    }


def build_cost_rows(leaderboards: Iterable[Leaderboard]) -> list[Row]:
    """Return each entry's trial count and hours. Each trial, preparation and search is counted in one row only.

    A trial costs its seconds on each of its threads, and on a whole GPU if it used one.
    """
    rows, counted = [], set[Hashable]()
    for leaderboard in leaderboards:
        for entry in leaderboard.ranked + leaderboard.unranked:
            records = [record for record in _list_attempted_trials(entry) if record.key not in counted]
            if entry.is_reference or not records:
                continue
            cpu_seconds = gpu_seconds = 0.0
            for record in records:
                hashes, environment = record.setting.hashes, record.environment
                seconds = record.seconds
                preparation_key = hashes.get("prepared"), hashes.get("features"), record.preparation_seconds
                if preparation_key not in counted:
                    seconds += record.preparation_seconds
                seconds += sum(search.seconds for search in entry.searches if search.journal not in counted)
                counted |= {record.key, preparation_key, *(search.journal for search in entry.searches)}
                cpu_seconds += seconds * environment.get("threads", 1)
                if hashes.get("device", environment.get("device")) == "cuda":
                    gpu_seconds += seconds
            identity = get_identity_columns(leaderboard, entry)
            rows.append(
                {name: identity[name] for name in ("method", "dataset", "name", "table")}
                | {
                    "trials": len(records),
                    "cpu_hours": cpu_seconds / SECONDS_PER_HOUR,
                    "gpu_hours": gpu_seconds / SECONDS_PER_HOUR,
                }
            )
    return rows
