"""The simulation behind the manual's power and false positive rates. `pytest -s` prints them."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness.analysis.statistics import Sample, compare_family

ROUNDS = 1500
SCORES = json.loads(Path(__file__).with_name("scores-on-40-lists.json").read_text())
"""The seven counting methods' scores on 40 random lists of seed entities."""


def find_rows_marked_worse(scores, are_drawn=True):
    """Return the rows of the (rows, repeats) `scores` that a leaderboard marks as worse than the best."""
    samples = [Sample(row, by_draw=dict(enumerate(row.tolist())) if are_drawn else {}) for row in scores]
    best = int(scores.mean(axis=1).argmax())
    others = [row for row in range(len(scores)) if row != best]
    results = compare_family(samples, [(row, best) for row in others])
    return {row for row, result in zip(others, results, strict=True) if result.outcome == "worse"}


@pytest.mark.parametrize("dataset", SCORES)
def test_three_shared_lists_detect_ten_points_with_75_percent_power(dataset):
    rng, scores = np.random.default_rng(0), np.array(list(SCORES[dataset].values()))
    far_behind = set(np.flatnonzero(scores.mean(axis=1).max() - scores.mean(axis=1) > 10))
    detected_counts = [
        len(find_rows_marked_worse(scores[:, rng.choice(40, 3, replace=False)]) & far_behind) for _ in range(ROUNDS)
    ]
    print(f"{dataset}: {np.mean(detected_counts) / len(far_behind):.1%} of {len(far_behind)} gaps")
    assert np.mean(detected_counts) / len(far_behind) >= 0.75


# Row 0 is truly best, with others just as good: that is when it is likeliest to be marked.
TABLES = {
    "seven alike": ([0] * 7, [1] * 7),
    "the best varies ten times as much": ([0] * 7, [10] + [1] * 6),
    "the others vary ten times as much": ([0] * 7, [1] + [10] * 6),
    "one rival, and five far behind": ([0, 0] + [-50] * 5, [10] + [1] * 6),
    "eighteen rows": ([0] * 18, [10] + [1] * 17),
    "one rival, and a noisy row far behind": ([0, 0, -50], [1, 1, 100]),
}


@pytest.mark.parametrize("are_drawn", [True, False], ids=["drawn", "fixed"])
@pytest.mark.parametrize("table", TABLES)
def test_false_positive_rate_is_at_most_five_percent(table, are_drawn):
    rng, (means, variances) = np.random.default_rng(0), np.array(TABLES[table])[:, :, None]
    tables = rng.normal(means, variances**0.5, (ROUNDS, len(means), 3)) + are_drawn * rng.normal(0, 5, (ROUNDS, 1, 3))
    rate = np.mean(
        [
            scores[0].mean() < scores.mean(axis=1).max() and 0 in find_rows_marked_worse(scores, are_drawn)
            for scores in tables
        ]
    )
    print(f"{table}, {'drawn' if are_drawn else 'fixed'}: {rate:.1%}")
    assert rate <= 0.05


@pytest.mark.parametrize("are_drawn", [True, False], ids=["drawn", "fixed"])
@pytest.mark.parametrize(("repeats", "max_rate"), [(3, 0.52), (10, 0.12), (20, 0.07)])
def test_false_positive_rate_with_rare_collapses_decreases_with_repeats(repeats, max_rate, are_drawn):
    """Row 1 loses 25 points in one run of five and has the same expected score as row 0."""
    rng = np.random.default_rng(0)
    tables = rng.normal(0, 1, (ROUNDS, 2, repeats)) + are_drawn * rng.normal(0, 5, (ROUNDS, 1, repeats))
    collapses = rng.random((ROUNDS, repeats)) < 0.2
    tables[:, 1] += 5 - 25 * collapses
    false_positives = np.array([0 in find_rows_marked_worse(scores, are_drawn) for scores in tables])
    print(f"a rival collapses, {repeats} repeats, {'drawn' if are_drawn else 'fixed'}: {false_positives.mean():.1%}")
    # With probability 0.8 ** repeats there is no collapse, and the rival then leads by 5 points.
    assert 0.8**repeats / 2 < false_positives.mean() <= max_rate
