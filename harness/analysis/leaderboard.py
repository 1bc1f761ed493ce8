"""A leaderboard: the entries that share one dataset, protocol and label split, and their mean ranks."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np

from harness.analysis.metrics import LabelSplit, PickCounts, compute_ceiling
from harness.analysis.statistics import Comparison, Sample, compare_family
from harness.records.record import NOT_ATTEMPTED, Record, SearchSummary, Status, TrialSpec
from harness.records.reference import ReferenceRecord, get_seed_digest

PAPER_PROTOCOL = ("fixed", None, 20, 10)
REFERENCE_TAG = "reference"


def get_protocol(setting: TrialSpec) -> tuple[str, int | None, int, int]:
    return setting.seed_entities, setting.seed_count, setting.iterations, setting.picks_per_iteration


def get_protocol_tags(setting: TrialSpec, seed_file: str = "") -> list[str]:
    """Return the tags that describe how the protocol of `setting` differs from PAPER_PROTOCOL."""
    seed_entities, seed_count, iterations, picks = get_protocol(setting)
    if setting.queries:
        tags = [f"queries from {seed_file}" if seed_file else setting.queries]
        if seed_count:
            tags.append(f"{seed_count} seed entities each")
        if picks != PAPER_PROTOCOL[3]:
            tags.append(f"{picks} picks at a time")
        return tags
    tags = [f"{seed_count} seed entities a category"] if seed_count else []
    if seed_entities != "fixed":
        tags.append("random seed entities" if setting.is_drawn else f"seeds from {seed_file or seed_entities}")
    if (iterations, picks) != PAPER_PROTOCOL[2:]:
        tags.append(f"{iterations} iterations of {picks} picks")
    return tags


def format_name(name: str, tags: Iterable[str]) -> str:
    return f"{name} ({joined})" if (joined := ", ".join(tags)) else name


def get_setting_tags(setting: TrialSpec, with_features: bool = False) -> list[str]:
    """Return the tags that describe how `setting` differs from the method's published configuration."""
    tags = [] if setting.budget == "paper" else [setting.budget]
    tags += [setting.features] if with_features and setting.features else []
    if setting.tuned_on:
        return [*tags, "tuned"]
    return tags + format_overrides(setting)


def format_overrides(setting: TrialSpec) -> list[str]:
    return [f"{name}={value}" for name, value in sorted(setting.overrides.items())]


@dataclass(frozen=True, eq=False)
class LeaderboardEntry:
    """One leaderboard row: all repeats of one setting."""

    setting: TrialSpec
    records: list[Record]
    """The finished trials."""
    failures: list[Record]
    tags: list[str] = field(default_factory=list)
    superseded: bool = False
    labels: LabelSplit = LabelSplit.ALL
    swept: dict[str, Any] = field(default_factory=dict)
    pending_count: int = 0
    """The requested trials that have not ended."""
    related_code: dict[str, str] = field(default_factory=dict)
    """The code hashes of the other methods of its ablation, at the latest time when its own code was current."""
    crossed_records: list[Record] = field(default_factory=list)
    """The trials that `--random-seeds` adds. Tables leave them out, so that their repeats stay independent."""
    searches: list[SearchSummary] = field(default_factory=list)
    """The hyperparameter searches that chose its config."""

    @property
    def is_reference(self) -> bool:
        return bool(self.records) and isinstance(self.records[0], ReferenceRecord)

    def format_name(self, tags: Iterable[str]) -> str:
        """Return the method's name with `tags`, and with REFERENCE_TAG for a reference row."""
        return format_name(self.setting.method, [*tags, REFERENCE_TAG] if self.is_reference else tags)

    @property
    def name(self) -> str:
        return self.format_name(self.tags)

    @property
    def full_name(self) -> str:
        """The name including the features, which a table shows only where they differ."""
        return self.format_name(get_setting_tags(self.setting, with_features=True))

    @cached_property
    def counts(self) -> PickCounts:
        tallies = [record.tally for record in self.records]
        return PickCounts.from_tallies(tallies, self.setting.picks_per_iteration, self.labels)

    @cached_property
    def sample(self) -> Sample:
        scores = self.counts.score
        if (maps := self.counts.category_maps) is not None:
            # The queries of a category share their gold entities, so the category is the unit of observation.
            by_category: dict[Hashable, float] = dict(enumerate(maps[:, :, -1].mean(axis=0).tolist()))
            return Sample(scores, self.setting.deterministic, by_category, draws_are_categories=True)
        if not self.setting.is_drawn:
            return Sample(scores, exact=self.setting.deterministic)
        by_draw: defaultdict[Hashable, list[float]] = defaultdict(list)
        for record, score in zip(self.records, scores.tolist(), strict=True):
            by_draw[get_seed_digest(record)].append(score)
        means = {draw: sum(values) / len(values) for draw, values in by_draw.items()}
        return Sample(scores, exact=self.setting.deterministic and len(means) == 1, by_draw=means)

    @property
    def missing_description(self) -> str:
        """A description of the trials that did not finish."""
        reasons = {failure.status: failure.message.strip().partition("\n")[0] for failure in self.failures}
        parts = []
        for status, count in Counter(failure.status for failure in self.failures).items():
            label = status.value if status in NOT_ATTEMPTED else f"{count} × {status.value}"
            parts.append(f"{label}: {reasons[status]}" if reasons[status] else label)
        if self.pending_count:
            count_prefix = f"{self.pending_count} × " if self.records or self.failures else ""
            parts.append(f"{count_prefix}not run: the command was stopped, or is still running")
        return "; ".join(parts)

    @property
    def is_incomplete(self) -> bool:
        """Whether any requested trial has no result. Skipped trials do not count."""
        return bool(self.pending_count) or any(failure.status != Status.SKIPPED for failure in self.failures)

    def restrict_to_shared_draws(self, other: Self) -> Self:
        """Return a copy with only the records that the test against `other` uses."""
        shared = self.sample.by_draw.keys() & other.sample.by_draw.keys()
        if not self.setting.is_drawn or len(shared) in (0, 1, len(self.sample.by_draw)):
            return self
        return replace(self, records=[record for record in self.records if get_seed_digest(record) in shared])

    def predates_edit_of(self, other: Self) -> bool:
        """Return whether `other` has code from an edit that may have changed this entry's method too."""
        code = other.setting.hashes.get("code")
        return bool(code) and self.related_code.get(other.setting.method, code) != code


@dataclass(frozen=True, eq=False)
class Leaderboard:
    entries: list[LeaderboardEntry]
    setting: TrialSpec
    """The latest requested setting. Only its dataset and protocol apply to all entries."""
    title_tags: list[str]
    labels: LabelSplit = LabelSplit.ALL
    is_older: bool = False
    """Whether a later command has superseded its data."""
    against: str | None = None
    """The row that the others are tested against, in place of the best."""
    lacks_reference: bool = False
    """Whether reference rows were requested, and none has this table's data and protocol."""

    @property
    def title(self) -> str:
        return format_name(self.setting.dataset, self.title_tags)

    @cached_property
    def ranked(self) -> list[LeaderboardEntry]:
        """The entries with a finished trial, best first."""
        finished = (entry for entry in self.entries if entry.records)
        return sorted(finished, key=lambda entry: (-round(entry.sample.mean, 9), entry.name))

    @property
    def unranked(self) -> list[LeaderboardEntry]:
        return sorted((entry for entry in self.entries if not entry.records), key=lambda entry: entry.name)

    def find_entries(self, name: str) -> list[LeaderboardEntry]:
        """Return the entries whose row name is `name`, or else those whose method is `name`.

        Superseded rows are returned only if no current row matches, and reference rows only if no other row does.
        """
        for get_name in map(attrgetter, ("name", "full_name", "setting.method")):
            if matches := [entry for entry in self.ranked if get_name(entry) == name]:
                current = [entry for entry in matches if not entry.superseded] or matches
                return [entry for entry in current if not entry.is_reference] or current
        return []

    @cached_property
    def anchor(self) -> LeaderboardEntry | None:
        """The entry named by `against`, if this leaderboard has it."""
        return next(iter(self.find_entries(self.against)), None) if self.against else None

    @cached_property
    def comparisons(self) -> dict[LeaderboardEntry, Comparison]:
        """Each other entry minus the anchor entry, or minus the best. They form one Holm-corrected family."""
        if not self.ranked:
            return {}
        anchor = self.ranked.index(self.anchor) if self.anchor else 0
        pairs = [(index, anchor) for index in range(len(self.ranked)) if index != anchor]
        results = compare_family([entry.sample for entry in self.ranked], pairs)
        return {self.ranked[index]: comparison for (index, _), comparison in zip(pairs, results, strict=True)}

    @property
    def has_one_list(self) -> bool:
        return all(len(entry.sample.by_draw) < 2 for entry in self.ranked)

    @cached_property
    def ceiling(self) -> float | None:
        """The highest score that the gold labels allow. None for a split of the labels."""
        if not self.ranked or self.labels != LabelSplit.ALL:
            return None
        if self.setting.queries:
            return 100.0
        gold_counts = self.ranked[0].records[0].tally["gold"]
        return compute_ceiling(gold_counts, self.setting.iterations, self.setting.picks_per_iteration)

    @property
    def counts_in_mean_rank(self) -> bool:
        return bool(self.ranked) and self.labels == LabelSplit.ALL and not self.is_older

    def get_published(self, entry: LeaderboardEntry) -> list[float] | None:
        """Return the published precisions of `entry` if its protocol, labels and config match the paper's."""
        setting = entry.setting
        comparable = get_protocol(setting) == PAPER_PROTOCOL and self.labels == LabelSplit.ALL
        return setting.published if comparable and not (setting.overrides or setting.tuned_on) else None


@dataclass(frozen=True)
class MeanRank:
    name: str
    rank: float
    entries: list[LeaderboardEntry]
    """One entry from each leaderboard that the mean covers."""


def compute_mean_ranks(leaderboards: Iterable[Leaderboard]) -> list[MeanRank]:
    """Return each method variant's mean rank, sorted by leaderboard count and then by rank.

    Ties share a rank. Rows are matched across leaderboards by their setting, not by their name.
    """
    ranks: dict[LeaderboardEntry, float] = {}
    variants: defaultdict[Hashable, list[LeaderboardEntry]] = defaultdict(list)
    for leaderboard in (leaderboard for leaderboard in leaderboards if leaderboard.counts_in_mean_rank):
        current = [entry for entry in leaderboard.ranked if not entry.superseded]
        scores = np.array([entry.sample.mean for entry in current]).round(9)
        for entry, score in zip(current, scores, strict=True):
            ranks[entry] = (scores > score).sum() + ((scores == score).sum() + 1) / 2
            setting = entry.setting
            name = entry.format_name(get_setting_tags(setting))
            variants[name, repr(setting.overrides), *setting.tuned_on].append(entry)
    means = [
        MeanRank(name, float(np.mean([ranks[entry] for entry in entries])), entries)
        for variant in variants.values()
        for name, entries in _group_by_features(variant).items()
    ]
    name_counts = Counter(mean.name for mean in means)
    means = [_add_tuned_values_to_name(mean) if name_counts[mean.name] > 1 else mean for mean in means]
    return sorted(means, key=lambda mean: (-len(mean.entries), mean.rank, mean.name))


def _add_tuned_values_to_name(mean: MeanRank) -> MeanRank:
    """Return `mean` with its tuned values in the name, to distinguish the winners of two searches."""
    values = "".join(f", {tag}" for tag in format_overrides(mean.entries[0].setting))
    return replace(mean, name=mean.name.replace("tuned)", f"tuned{values})"))


def _group_by_features(entries: list[LeaderboardEntry]) -> dict[str, list[LeaderboardEntry]]:
    """Return `entries` grouped by row name.

    Default features vary by dataset, so a method is split by features only if one table has it with several.
    """
    name = entries[0].format_name(get_setting_tags(entries[0].setting))
    if len({(entry.setting.table_key, entry.labels) for entry in entries}) == len(entries):
        return {name: entries}
    groups = {name: [entry for entry in entries if entry.setting.own_features]}
    for custom in (entry for entry in entries if not entry.setting.own_features):
        groups[custom.full_name] = [entry for entry in entries if entry.setting.features == custom.setting.features]
    return {name: members for name, members in groups.items() if members}
