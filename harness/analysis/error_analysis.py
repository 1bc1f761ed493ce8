"""Error analysis: the gold labels of a method's picks, and the iteration at which semantic drift begins."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.analysis.leaderboard import Leaderboard
from harness.analysis.metrics import MIN_DRIFT_POINTS, LabelSplit
from harness.analysis.pick_metrics import EntryPicks
from harness.analysis.rows import Row, get_identity_columns

NO_LABEL = "(none)"
NOT_RECORDED = "(not recorded)"
"""Format 1 stores only whether a pick is correct."""
_LABEL_SEPARATOR = "\0"


def build_confusion_rows(leaderboard: Leaderboard, picks: Sequence[EntryPicks]) -> list[Row]:
    """Return pick counts by entry, category and gold label. A wrong pick with n labels adds 1/n to each."""
    rows = []
    for entry_picks in picks:
        label_counts: dict[str, Counter[str]] = {category: Counter() for category in entry_picks.by_category}
        table = entry_picks.table
        is_judged = (
            table["final"] if leaderboard.labels == LabelSplit.ALL else pc.and_(table["final"], table["held_back"])
        )
        for category, labels, count in _count_label_sets(table, is_judged):
            label_counts[category].update(dict.fromkeys(labels, count / len(labels)))
        rows += [
            get_identity_columns(leaderboard, entry_picks.entry)
            | {
                "category": category,
                "gold": label,
                "picks": count / len(entry_picks.records),
                "share": 100 * count / counts.total(),
            }
            for category, counts in label_counts.items()
            for label, count in counts.most_common()
        ]
    return rows


def _count_label_sets(picks: pa.Table, mask: pa.ChunkedArray) -> Iterator[tuple[str, list[str], int]]:
    """Yield (category, gold labels, count) for the `picks` in `mask`. A correct pick has only its category."""
    correct_categories = picks["category"].filter(pc.and_(mask, picks["correct"]))
    for row in pc.value_counts(correct_categories).to_pylist():
        yield row["values"], [row["values"]], row["counts"]
    wrong = picks.select([name for name in ("category", "gold") if name in picks.column_names])
    wrong = wrong.filter(pc.and_not(mask, picks["correct"]))
    has_gold = "gold" in wrong.column_names
    labels = pc.binary_join(wrong["gold"], _LABEL_SEPARATOR) if has_gold else pa.nulls(len(wrong), pa.string())
    table = pa.table({"category": wrong["category"], "labels": pc.fill_null(labels, NOT_RECORDED)})
    for row in table.group_by(["category", "labels"], use_threads=False).aggregate([([], "count_all")]).to_pylist():
        yield row["category"], (row["labels"] or NO_LABEL).split(_LABEL_SEPARATOR), row["count_all"]


def build_drift_rows(leaderboard: Leaderboard, picks: Sequence[EntryPicks]) -> list[Row]:
    """Return the non-cumulative precision by entry, category and iteration, pooled over the repeats."""
    rows = []
    for entry_picks in picks:
        for category, counts in entry_picks.by_category.items():
            pick_counts, correct = (
                np.diff(totals.sum(axis=0), prepend=0) for totals in (counts.judged, counts.correct)
            )
            shared_fields = get_identity_columns(leaderboard, entry_picks.entry) | {
                "category": category,
                "drift_began": find_drift_start(pick_counts, correct),
            }
            for iteration, (pick_count, correct_count) in enumerate(
                zip(pick_counts.tolist(), correct.tolist(), strict=True), 1
            ):
                precision = 100 * correct_count / pick_count if pick_count else None
                rows.append(
                    shared_fields
                    | {
                        "iteration": iteration,
                        "picks": pick_count / len(entry_picks.records),
                        "precision": precision,
                    }
                )
    return rows


def find_drift_start(pick_counts: np.ndarray, correct_counts: np.ndarray) -> int | None:
    """Return the first iteration after the least-squares change point in precision. Inputs are per iteration.

    Return None unless precision drops there by at least MIN_DRIFT_POINTS and by three standard errors.
    """
    picks_before, correct_before = pick_counts.cumsum()[:-1], correct_counts.cumsum()[:-1]
    picks_after, correct_after = pick_counts.sum() - picks_before, correct_counts.sum() - correct_before
    if not (picks_before * picks_after).any():
        return None
    drop = correct_before / np.maximum(picks_before, 1) - correct_after / np.maximum(picks_after, 1)
    weighted = drop * np.sqrt(picks_before * picks_after / pick_counts.sum())
    split, mean_precision = int(weighted.argmax()), correct_counts.sum() / pick_counts.sum()
    is_drift = 100 * drop[split] >= MIN_DRIFT_POINTS and weighted[split] > 3 * np.sqrt(
        mean_precision * (1 - mean_precision)
    )
    return split + 2 if is_drift else None
