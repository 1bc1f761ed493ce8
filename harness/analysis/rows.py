"""Results as dictionaries: the rows of JSON, CSV and data frames, and the input of every formatted table."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from harness.analysis.code_history import ABLATION_SEPARATOR
from harness.analysis.grouping import resolve_row_name
from harness.analysis.leaderboard import Leaderboard, LeaderboardEntry, compute_mean_ranks
from harness.analysis.metrics import MAP_KS, PAPER_KS, PickCounts, compute_mean_and_std, get_scored_ks
from harness.analysis.statistics import compare_samples, compute_expected_best
from harness_datasets.support.errors import InputError

Row = dict[str, Any]

DEFAULT_BEST_OF = 5


@dataclass(frozen=True)
class ColumnOptions:
    """The options that select a table's metric columns."""

    ks: Sequence[int] = ()
    recall: bool = False
    best_of: int | None = None

    def get_ks(self, leaderboard: Leaderboard) -> list[int]:
        iterations = leaderboard.setting.iterations
        return sorted({k for k in self.ks if k <= iterations} or {*get_scored_ks(iterations), iterations})

    def get_columns(self, leaderboard: Leaderboard, with_score: bool = True) -> dict[str, str]:
        """Return the row key of each metric column, by heading. The last column is the score."""
        if leaderboard.setting.queries:
            return {f"MAP@{k}": f"map@{k}" for k in MAP_KS}
        return {f"P@{k}": f"p@{k}" for k in self.get_ks(leaderboard)} | ({"Score": "score"} if with_score else {})

    def validate(self, leaderboards: Sequence[Leaderboard]) -> None:
        max_iterations = max(
            (leaderboard.setting.iterations for leaderboard in leaderboards), default=max(self.ks, default=0)
        )
        for k in self.ks:
            if not 1 <= k <= max_iterations:
                raise InputError(
                    f"There is no P@{k}: K counts iterations, and these results have 1 to {max_iterations}."
                )
        if self.best_of is not None and self.best_of < 1:
            raise InputError(f"--best-of must be at least 1, got {self.best_of}.")


def build_leaderboard_rows(leaderboards: Sequence[Leaderboard], column_options: ColumnOptions) -> list[Row]:
    ranks = {entry: mean.rank for mean in reversed(compute_mean_ranks(leaderboards)) for entry in mean.entries}
    return [
        row | {"mean_rank": ranks.get(entry)} | get_config_columns(entry)
        for leaderboard in leaderboards
        for entry, row in zip(
            leaderboard.ranked + leaderboard.unranked, build_entry_rows(leaderboard, column_options), strict=True
        )
    ]


def build_entry_rows(leaderboard: Leaderboard, column_options: ColumnOptions) -> list[Row]:
    """Return one row per entry, best first. Entries with no finished trial come last, with None for each metric."""
    rows, run_count = [], column_options.best_of or DEFAULT_BEST_OF
    for entry in leaderboard.ranked + leaderboard.unranked:
        setting, records = entry.setting, entry.records
        is_timed = bool(records) and not entry.is_reference
        published: Sequence[float | None] = leaderboard.get_published(entry) or (None,) * len(PAPER_KS)
        rows.append(
            get_identity_columns(leaderboard, entry)
            | compute_metrics(entry.counts if records else None, column_options.get_ks(leaderboard))
            | {"ceiling": leaderboard.ceiling}
            | {f"best_of_{run_count}": _compute_best_of(entry, run_count) if records else None}
            | {
                name: float(np.mean([getattr(record, name) for record in records])) if is_timed else None
                for name in ("seconds", "preparation_seconds")
            }
            | _get_standing_columns(leaderboard, entry)
            | {f"published_p@{k}": precision for k, precision in zip(PAPER_KS, published, strict=True)}
            | {
                "inputs": ", ".join(setting.inputs) or "graph only",
                "device": setting.hashes.get("device", "cpu"),
                "tuned": bool(setting.tuned_on),
                "superseded": entry.superseded,
                "missing": entry.missing_description,
                "notes": "; ".join(dict.fromkeys(note for record in records for note in record.notes)),
                "caveat": setting.caveat,
            }
        )
    return rows


def get_identity_columns(leaderboard: Leaderboard, entry: LeaderboardEntry) -> Row:
    """Return the columns that identify `entry` and its protocol."""
    setting = entry.setting
    sizes = {len(names) for record in entry.records[:1] for names in record.seed_entities.values()}
    return {
        "method": setting.method,
        "dataset": leaderboard.setting.dataset,
        "name": entry.name,
        "table": leaderboard.title,
        "budget": setting.budget,
        "features": setting.features,
        "seed_entities": leaderboard.setting.seed_entities,
        "queries": len(entry.records[0].seed_entities) if setting.queries and entry.records else None,
        "seed_count": sizes.pop() if len(sizes) == 1 else None,
        "iterations": setting.iterations,
        "picks_per_iteration": setting.picks_per_iteration,
        "labels": leaderboard.labels.value,
        "reference": entry.is_reference,
        "n": len(entry.records),
    }


def compute_metrics(counts: PickCounts | None, ks: Sequence[int]) -> Row:
    """Return each metric's mean and standard deviation over the trials. It is None for a K past the last iteration."""
    row: Row = {}
    for prefix, metric in (("p", "precision"), ("recall", "recall"), ("correct", "correct")):
        for k in sorted({*PAPER_KS, *ks}):
            row[f"{prefix}@{k}"], row[f"{prefix}@{k}_std"] = (
                compute_mean_and_std(getattr(counts, metric)[:, k - 1])
                if counts and k <= counts.iterations
                else (None, None)
            )
    for index, k in enumerate(MAP_KS):
        maps = counts.maps if counts else None
        row[f"map@{k}"], row[f"map@{k}_std"] = (None, None) if maps is None else compute_mean_and_std(maps[:, index])
    row["score"], row["score_std"] = compute_mean_and_std(counts.score) if counts else (None, None)
    row["filled"] = float(counts.filled[:, -1].mean()) if counts else None
    return row


def _compute_best_of(entry: LeaderboardEntry, run_count: int) -> float | None:
    return entry.sample.mean if entry.sample.exact else compute_expected_best(entry.sample.scores, run_count)


def get_config_columns(entry: LeaderboardEntry) -> Row:
    options = {key: value for key, value in entry.swept.items() if key.startswith("dataset.")}
    return options | {f"config.{name}": value for name, value in entry.setting.config.items()}


def _get_standing_columns(leaderboard: Leaderboard, entry: LeaderboardEntry) -> Row:
    row: Row = dict.fromkeys(("rank", "standing", "against", "difference", "low", "high", "p_holm", "repeats_needed"))
    if not entry.records:
        return row
    row["rank"] = 1 + sum(round(other.sample.mean, 9) > round(entry.sample.mean, 9) for other in leaderboard.ranked)
    if comparison := leaderboard.comparisons.get(entry):
        row |= {name: value for name, value in vars(comparison).items() if name in row}
        row |= {"standing": comparison.outcome.value, "against": (leaderboard.anchor or leaderboard.ranked[0]).name}
    if entry is leaderboard.anchor or (leaderboard.anchor is None and row["rank"] == 1):
        row["standing"] = "reference" if leaderboard.anchor else "best"
    return row


def build_comparison_row(leaderboard: Leaderboard, a: LeaderboardEntry, b: LeaderboardEntry) -> Row:
    """Return the test of `a` against `b` as a family of one. The scores cover only the draws that the test uses."""
    comparison = compare_samples(a.sample, b.sample)
    return {
        "dataset": leaderboard.setting.dataset,
        "table": leaderboard.title,
        "a": a.name,
        "b": b.name,
        "score_a": a.restrict_to_shared_draws(b).sample.mean,
        "score_b": b.restrict_to_shared_draws(a).sample.mean,
        **asdict(comparison),
        "significant": comparison.significant,
        "verdict": comparison.outcome.value,
        "caveat": leaderboard.setting.caveat,
    }


class EntryPair(NamedTuple):
    leaderboard: Leaderboard
    a: LeaderboardEntry
    b: LeaderboardEntry


def find_entry_pairs(leaderboards: Sequence[Leaderboard], a: str, b: str) -> list[EntryPair]:
    """Return the rows of each leaderboard that has both `a` and `b`, each a row name or a method name."""
    a, b = resolve_row_name(a, leaderboards), resolve_row_name(b, leaderboards)
    pairs = [
        EntryPair(leaderboard, first, second)
        for leaderboard in leaderboards
        for first in leaderboard.find_entries(a)
        for second in leaderboard.find_entries(b)
        if first is not second
    ]
    if not pairs:
        raise InputError(f"No table has both {a} and a different row {b}. Run both on one dataset and protocol.")
    return pairs


def build_comparison_rows(leaderboards: Sequence[Leaderboard], a: str, b: str) -> list[Row]:
    return [build_comparison_row(*pair) for pair in find_entry_pairs(leaderboards, a, b)]


def find_ablation_pairs(leaderboard: Leaderboard) -> list[EntryPair]:
    """Return (variant, parent) pairs. The parent of `X-no-part` is the row of the longest such `X` with equal tags.

    A reference row is the parent of a user's variant only if the user has no such row.
    """
    pairs = []
    for variant in leaderboard.ranked:
        parents = [
            entry
            for entry in leaderboard.ranked
            if entry.tags == variant.tags
            and variant.setting.method.startswith(entry.setting.method + ABLATION_SEPARATOR)
            and (entry.is_reference or not variant.is_reference)
        ]
        if parents:
            parent = max(parents, key=lambda entry: (len(entry.setting.method), not entry.is_reference))
            pairs.append(EntryPair(leaderboard, variant, parent))
    return pairs
