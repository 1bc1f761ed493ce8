"""Whether one method beats another across datasets: the Wilcoxon signed-rank test, as in Demšar (2006)."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from harness.analysis.leaderboard import Leaderboard, MeanRank
from harness.analysis.metrics import LabelSplit
from harness.analysis.rows import EntryPair, Row, find_entry_pairs
from harness.analysis.statistics import ALPHA, apply_holm_correction, compare_samples
from harness_datasets.support.errors import InputError


def get_min_dataset_count(family_size: int = 1) -> int:
    """Return the fewest datasets on which a family's test can be significant. n straight wins give p = 2 / 2^n."""
    return math.floor(math.log2(2 * family_size / ALPHA)) + 1


def compare_methods_across_datasets(leaderboards: Sequence[Leaderboard], a: str, b: str) -> Row:
    """Return the test of `a` against `b`, each a row name or a method name, as a family of one."""
    pairs = [pair for pair in find_entry_pairs(leaderboards, a, b) if not pair.leaderboard.is_older]
    if ambiguous := find_ambiguous_names(pairs):
        raise InputError(f"A test across datasets needs one row per table, got {', '.join(ambiguous)}. Name two rows.")
    return _test_family([(a, b, pairs)])[0]


def find_ambiguous_names(pairs: Iterable[EntryPair]) -> list[str]:
    """Return the row names of the first leaderboard that has more than one of `pairs`."""
    names: defaultdict[Leaderboard, set[str]] = defaultdict(set)
    for leaderboard, a, b in pairs:
        names[leaderboard] |= {a.name, b.name}
    return next((sorted(row_names) for row_names in names.values() if len(row_names) > 2), [])


def compare_with_anchor(leaderboards: Sequence[Leaderboard], means: Sequence[MeanRank], anchor: MeanRank) -> list[Row]:
    """Return the test of each of `means` other than `anchor` against it, as one Holm-corrected family."""
    leaderboard_by_entry = {entry: leaderboard for leaderboard in leaderboards for entry in leaderboard.ranked}
    anchors = {leaderboard_by_entry[entry]: entry for entry in anchor.entries}

    def list_pairs(mean: MeanRank) -> list[EntryPair]:
        located = ((leaderboard_by_entry[entry], entry) for entry in mean.entries)
        return [EntryPair(table, entry, anchors[table]) for table, entry in located if table in anchors]

    return _test_family([(mean.name, anchor.name, list_pairs(mean)) for mean in means if mean is not anchor])


def _compute_dataset_differences(pairs: Iterable[EntryPair]) -> list[float]:
    """Return one score difference per dataset: the mean over its protocols and options, which are not independent.

    Its held-back tables are used only if no other table has the pair, as for a tuned row.
    """
    differences: defaultdict[str, defaultdict[LabelSplit, list[float]]] = defaultdict(lambda: defaultdict(list))
    for leaderboard, a, b in pairs:
        dataset = leaderboard.setting.dataset.partition(":")[0]
        differences[dataset][leaderboard.labels].append(compare_samples(a.sample, b.sample).difference)
    means = (np.mean(split[LabelSplit.ALL] or split[LabelSplit.HELD_BACK]) for split in differences.values())
    return [round(float(mean), 9) for mean in means]


def _test_family(family: Iterable[tuple[str, str, list[EntryPair]]]) -> list[Row]:
    rows: list[Row] = [
        {"a": a, "b": b} | _test_differences(_compute_dataset_differences(pairs)) for a, b, pairs in family
    ]
    tested = [row for row in rows if row["p"] is not None]
    for row, p_holm in zip(tested, apply_holm_correction([row["p"] for row in tested]), strict=True):
        row |= {"p_holm": p_holm, "family": len(tested), "significant": p_holm < ALPHA}
        row["verdict"] = row["verdict"] if row["significant"] else "inconclusive"
    return rows


def _test_differences(differences: list[float]) -> Row:
    wins, losses = sum(value > 0 for value in differences), sum(value < 0 for value in differences)
    row: Row = {
        "datasets": len(differences),
        "wins": wins,
        "losses": losses,
        "difference": float(np.mean(differences)) if differences else None,
        "test": "none",
        "p": None,
        "p_holm": None,
        "family": 0,
        "significant": None,
        "verdict": "untested",
        "reason": "",
    }
    if wins + losses < (min_count := get_min_dataset_count()):
        return row | {"reason": f"too few datasets: the scores differ on {wins + losses}, and a test needs {min_count}"}
    from scipy.stats import rankdata, wilcoxon

    nonzero = [value for value in differences if value]
    signed_rank_sum = rankdata(list(map(abs, nonzero))) @ [math.copysign(1, value) for value in nonzero]
    verdict = "better" if signed_rank_sum > 0 else "worse"
    return row | {"test": "wilcoxon", "p": float(wilcoxon(nonzero).pvalue), "verdict": verdict}
