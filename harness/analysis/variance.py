"""Splits the variance of a row's score between the seed list and the random seed, from a crossed run."""

from collections.abc import Iterable, Mapping
from itertools import count, takewhile

import numpy as np

from harness.analysis.leaderboard import Leaderboard
from harness.analysis.metrics import PickCounts
from harness.analysis.rows import Row, get_identity_columns

VARIANCE_SOURCES = ("seed_list", "random_seed", "interaction")


def estimate_variance_components(scores: np.ndarray) -> list[float]:
    """Return the variance of each of VARIANCE_SOURCES, for (seed lists, random seeds) `scores`.

    These are the estimates of a two-way random-effects analysis of variance. A negative one is set to 0.
    """
    list_count, seed_count = scores.shape
    list_means, seed_means = scores.mean(axis=1), scores.mean(axis=0)
    residuals = scores - list_means[:, None] - seed_means + scores.mean()
    interaction = (residuals**2).sum() / ((list_count - 1) * (seed_count - 1))
    estimates = (
        list_means.var(ddof=1) - interaction / seed_count,
        seed_means.var(ddof=1) - interaction / list_count,
        interaction,
    )
    return [max(round(float(estimate), 12), 0.0) for estimate in estimates]


def find_largest_grid(scores: Mapping[tuple[int, int], float]) -> np.ndarray | None:
    """Return the largest complete (seed lists, random seeds) matrix of at least 2 × 2 in `scores`, if there is one.

    `scores` is keyed by (repeat, random seed). The columns are the random seeds from 0.
    """
    seed_counts = {
        repeat: len(list(takewhile(scores.__contains__, ((repeat, seed) for seed in count()))))
        for repeat in sorted({repeat for repeat, _ in scores})
    }
    grids = (
        np.array([[scores[repeat, seed] for seed in range(width)] for repeat, n in seed_counts.items() if n >= width])
        for width in sorted(set(seed_counts.values()) - {0, 1})
    )
    return max((grid for grid in grids if len(grid) > 1), key=np.size, default=None)


def build_variance_rows(leaderboards: Iterable[Leaderboard]) -> list[Row]:
    """Return the variance components of each entry that has a crossed run. Shares are in percent."""
    rows = []
    for leaderboard in leaderboards:
        for entry in (entry for entry in leaderboard.ranked if entry.crossed_records):
            records = [record for record in entry.records + entry.crossed_records if record.tally]
            tallies = [record.tally for record in records]
            counts = PickCounts.from_tallies(tallies, entry.setting.picks_per_iteration, entry.labels)
            cells = [(record.repeat, record.random_seed) for record in records]
            if (grid := find_largest_grid(dict(zip(cells, counts.score.tolist(), strict=True)))) is None:
                continue
            variances = estimate_variance_components(grid)
            total = sum(variances)
            row = get_identity_columns(leaderboard, entry)
            row |= {"n": grid.size, "seed_lists": len(grid), "random_seeds": grid.shape[1], "total_std": total**0.5}
            for source, variance in zip(VARIANCE_SOURCES, variances, strict=True):
                row |= {f"{source}_std": variance**0.5, f"{source}_share": 100 * variance / total if total else None}
            rows.append(row)
    return rows
