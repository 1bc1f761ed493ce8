"""Precision, recall, mean average precision and the score, from counts of picks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

PAPER_KS = (5, 10, 20)
MAP_KS = (10, 20, 50)
MIN_DRIFT_POINTS = 20.0
"""The smallest drop in precision, in percentage points, that counts as drift."""


class LabelSplit(StrEnum):
    """The split of the gold labels that a metric is computed on."""

    ALL = "all"
    HELD_BACK = "held-back"
    DEVELOPMENT = "development"


def get_scored_ks(iterations: int) -> tuple[int, ...]:
    """Return the K values that the score averages: those of PAPER_KS up to `iterations`, or else `iterations`."""
    return tuple(k for k in PAPER_KS if k <= iterations) or (iterations,)


def compute_average_precision(marks: str, gold_count: int, k: int, labels: LabelSplit = LabelSplit.ALL) -> float:
    """Return AP@K in percent: the sum of the precision at each hit in the first `k` ranks / min(k, gold_count).

    `marks` has one letter per rank: y for a hit and n for a miss, upper case if the label is held back. On one split of
    the labels, the other split's ranks are removed, and K is the number left plus half of the empty slots.
    """
    top = marks[:k]
    judged = (
        top
        if labels == LabelSplit.ALL
        else [mark for mark in top if mark.isupper() == (labels == LabelSplit.HELD_BACK)]
    )
    slot_count = k if labels == LabelSplit.ALL else len(judged) + (k - len(top)) / 2
    hits = [rank for rank, mark in enumerate(judged, 1) if mark in "yY"]
    return 100 * sum(hit_count / rank for hit_count, rank in enumerate(hits, 1)) / max(min(slot_count, gold_count), 1)


def stack_tallies(tallies: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Return each field of `tallies` as an array whose first axis is the trial."""
    return {name: np.array([tally[name] for tally in tallies]) for name in tallies[0]}


def _compute_category_maps(
    categories: Sequence[str], lists: Sequence[str], gold_counts: Sequence[int], labels: LabelSplit
) -> list[np.ndarray]:
    """Return each category's AP at each of MAP_KS, averaged over its queries."""
    query_scores = defaultdict(list)
    for category, marks, gold_count in zip(categories, lists, gold_counts, strict=True):
        query_scores[category].append([compute_average_precision(marks, gold_count, k, labels) for k in MAP_KS])
    return [np.mean(queries, axis=0) for queries in query_scores.values()]


@dataclass(frozen=True, eq=False)
class PickCounts:
    """Cumulative counts and metrics of shape (trials, iterations): column K - 1 covers iterations 1 to K."""

    picked: np.ndarray
    """All picks."""
    judged: np.ndarray
    """The picks within the scored split of the labels."""
    correct: np.ndarray
    gold: np.ndarray
    """(trials,): the number of gold entities that are not seed entities."""
    slots_per_iteration: int
    category_maps: np.ndarray | None = None
    """(trials, categories, MAP_KS), where the trials answered queries."""

    @classmethod
    def from_tallies(cls, tallies: Sequence[Mapping[str, Any]], picks_per_iteration: int, labels: LabelSplit) -> Self:
        return cls.from_columns(stack_tallies(tallies), picks_per_iteration, labels)

    @classmethod
    def from_columns(cls, columns: Mapping[str, np.ndarray], picks_per_iteration: int, labels: LabelSplit) -> Self:
        """Return the counts of the tallies that `stack_tallies` stacked into `columns`."""

        def select_split(name: str) -> np.ndarray:
            if labels == LabelSplit.ALL:
                return columns[name]
            held_back = columns[f"held_back_{name}"]
            return held_back if labels == LabelSplit.HELD_BACK else columns[name] - held_back

        gold_counts, maps = select_split("gold"), None
        if "lists" in columns:
            trials = zip(columns["categories"].tolist(), columns["lists"].tolist(), gold_counts.tolist(), strict=True)
            maps = np.array([_compute_category_maps(*trial, labels) for trial in trials])
        return cls(
            picked=columns["picks"].cumsum(axis=1),
            judged=select_split("picks").cumsum(axis=1),
            correct=select_split("correct").cumsum(axis=1),
            gold=gold_counts.sum(axis=1),
            slots_per_iteration=picks_per_iteration * gold_counts.shape[1],
            category_maps=maps,
        )

    @property
    def iterations(self) -> int:
        return self.picked.shape[1]

    @cached_property
    def precision(self) -> np.ndarray:
        """In percent, and 0 where there is no pick."""
        return 100 * self.correct / np.maximum(self.judged, 1)

    @cached_property
    def recall(self) -> np.ndarray:
        return 100 * self.correct / np.maximum(self.gold, 1)[:, None]

    @cached_property
    def filled(self) -> np.ndarray:
        return self.picked / (self.slots_per_iteration * np.arange(1, self.iterations + 1))

    def compute_slot_precision(self, ks: Sequence[int]) -> np.ndarray:
        """Return the (trials,) mean over `ks` of P@K, with empty slots counted as wrong."""
        # An empty slot belongs to neither split of the labels, so both are scaled by the overall fill rate.
        return (self.precision * self.filled)[:, [k - 1 for k in ks]].mean(axis=1)

    @cached_property
    def score(self) -> np.ndarray:
        """(trials,). For queries it is MAP@50."""
        return self.compute_slot_precision(get_scored_ks(self.iterations)) if self.maps is None else self.maps[:, -1]

    @cached_property
    def maps(self) -> np.ndarray | None:
        """(trials, MAP_KS). Each category counts once, however many queries it has."""
        return None if self.category_maps is None else self.category_maps.mean(axis=1)


def compute_ceiling(gold_counts: Sequence[int], iterations: int, picks_per_iteration: int) -> float:
    """Return the score of a method that picks only correct entities until each of `gold_counts` is exhausted."""
    slots = np.array(get_scored_ks(iterations))[:, None] * picks_per_iteration
    return float(100 * (np.minimum(slots, gold_counts) / slots).mean())


def compute_mean_and_std(values: np.ndarray) -> tuple[float, float | None]:
    """Return the mean and the sample standard deviation, which is None for a single value."""
    return float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else None
