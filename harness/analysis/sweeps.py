"""A sweep as one table: each method's score at each value of one key."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from harness.analysis.leaderboard import LeaderboardEntry, format_name, get_protocol_tags, get_setting_tags
from harness.analysis.metrics import LabelSplit
from harness.records.record import TrialSpec


@dataclass
class Sweep:
    title: str
    key: str
    values: list[Any] = field(default_factory=list)
    series: defaultdict[str, dict[str, LeaderboardEntry]] = field(default_factory=lambda: defaultdict(dict))
    """By row name, then by the swept value as a string."""
    unfinished: list[LeaderboardEntry] = field(default_factory=list)
    """The requested points that have no finished trial."""

    @property
    def is_numeric(self) -> bool:
        return all(type(value) in (int, float) for value in self.values)


def make_sweeps(points: Iterable[tuple[LeaderboardEntry, TrialSpec, dict[str, Any]]]) -> list[Sweep]:
    """Return the sweep tables of `points`: (entry, requested setting, swept values). The first key is the axis."""
    sweeps: dict[Hashable, Sweep] = {}
    for entry, requested, point in points:
        (key, value), *other_axes = point.items()
        source, _, options = requested.dataset.partition(":")
        fixed_options = [
            item for item in options.split(",") if item and f"dataset.{item.partition('=')[0]}" not in point
        ]
        unswept = replace(
            requested,
            seed_count=None if "seed_count" in point else requested.seed_count,
            overrides={name: item for name, item in requested.overrides.items() if name not in point},
        )
        title_tags = get_protocol_tags(unswept)
        if entry.labels != LabelSplit.ALL:
            title_tags.append(f"{entry.labels} labels")
        title = format_name(":".join([source, ",".join(fixed_options)]) if fixed_options else source, title_tags)
        # Two corpora or seed lists may share a name. Key them by source and hash, unless the sweep changes the hash.
        is_data_swept = any(name.startswith("dataset.") for name in point)
        data_key = requested.sources.get("seed_entities"), None if is_data_swept else requested.hashes.get("gold")
        sweep = sweeps.setdefault((title, key, data_key), Sweep(title, key.removeprefix("dataset.")))
        tags = get_setting_tags(unswept, with_features=not requested.own_features)
        tags += [f"{name.removeprefix('dataset.')}={item}" for name, item in other_axes]
        if entry.records:
            sweep.series[format_name(requested.method, tags)][str(value)] = entry
        else:
            sweep.unfinished.append(entry)
        if value not in sweep.values:
            sweep.values.append(value)
    for sweep in sweeps.values():
        if sweep.is_numeric:
            sweep.values.sort()
    return sorted((sweep for sweep in sweeps.values() if sweep.series), key=lambda sweep: (sweep.title, sweep.key))
