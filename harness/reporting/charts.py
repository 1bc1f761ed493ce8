"""The per-category heat map, the significance matrix, and precision against cost."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from harness.analysis.leaderboard import Leaderboard, LeaderboardEntry
from harness.analysis.metrics import PickCounts
from harness.analysis.pick_metrics import EntryPicks
from harness.analysis.statistics import Comparison, ComparisonOutcome, compare_family
from harness.reporting.series import SeriesRegistry
from harness.reporting.style import add_margin_labels, create_figure, set_tick_labels

_SHADES = LinearSegmentedColormap.from_list("shades", ["white", "#6baed6", "#08306b"])
SIGNIFICANCE_KEY = (
    "Row minus column. Dark: the row is better; pale: worse; white: not shown to differ; in brackets: no test. "
    "Holm's correction here covers every pair, so it is stricter than the leaderboard's."
)


def plot_category_heat_map(picks: Sequence[EntryPicks], k: int, registry: SeriesRegistry) -> Figure:
    """Return a heat map of P@K, or of the score for queries, by method and category."""

    def get_metric(counts: PickCounts) -> float:
        return float((counts.precision[:, k - 1] if counts.maps is None else counts.score).mean())

    categories = list(picks[0].by_category)
    precision = np.array([[get_metric(entry_picks.by_category[name]) for name in categories] for entry_picks in picks])
    texts = [[f"{value:.0f}" for value in row] for row in precision]
    figure, axes = _plot_matrix(
        precision / 100, texts, [registry.get_series(entry_picks.entry).label for entry_picks in picks]
    )
    set_tick_labels(axes.xaxis, range(len(categories)), categories, rotation=40, ha="right", rotation_mode="anchor")
    return figure


def plot_significance_matrix(leaderboard: Leaderboard, registry: SeriesRegistry) -> Figure:
    positions = range(len(leaderboard.ranked))
    pairs = list(combinations(positions, 2))
    comparisons = dict(zip(pairs, compare_family([entry.sample for entry in leaderboard.ranked], pairs), strict=True))
    comparisons |= {
        (b, a): replace(comparison, difference=-comparison.difference) for (a, b), comparison in comparisons.items()
    }
    cells = [[_format_significance_cell(comparisons.get((row, column))) for column in positions] for row in positions]
    shades = np.array([[shade for shade, _ in row] for row in cells])
    names = [f"{registry.get_series(entry).label}  {rank:>2}" for rank, entry in enumerate(leaderboard.ranked, 1)]
    figure, axes = _plot_matrix(shades, [[text for _, text in row] for row in cells], names)
    axes.set_xticks(positions, [str(position + 1) for position in positions])
    return figure


def plot_score_against_cost(entries: Sequence[LeaderboardEntry], registry: SeriesRegistry) -> Figure:
    figure = create_figure(7.5, max(4, 0.2 * len(entries) + 1))
    axes = figure.subplots()
    costs = [
        float(np.mean([record.seconds + record.preparation_seconds for record in entry.records])) for entry in entries
    ]
    points = [(seconds, entry.sample.mean) for seconds, entry in zip(costs, entries, strict=True)]
    for entry, (seconds, score) in zip(entries, points, strict=True):
        deviation = entry.counts.score.std(ddof=1) if len(entry.records) > 1 else None
        axes.errorbar(seconds, score, deviation, elinewidth=0.7, markersize=6, **registry.get_series(entry).style)
    axes.set(xscale="log", xlabel="Seconds for a trial and its preparation", ylabel="Score (%)")
    axes.set_xlim(10 ** np.floor(np.log10(min(costs) / 1.2)), 10 ** np.ceil(np.log10(max(costs) * 1.2)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    add_margin_labels(axes, [registry.get_series(entry).label for entry in entries], points)
    return figure


def _format_significance_cell(comparison: Comparison | None) -> tuple[float, str]:
    if comparison is None:
        return 0, ""
    text = f"{comparison.difference:+.0f}" if abs(comparison.difference) >= 9.95 else f"{comparison.difference:+.1f}"
    shade = {ComparisonOutcome.BETTER: 0.9, ComparisonOutcome.WORSE: 0.3}.get(comparison.outcome, 0)
    return shade, f"({text})" if comparison.outcome == ComparisonOutcome.UNTESTED else text


def _plot_matrix(shades: np.ndarray, texts: Sequence[Sequence[str]], names: Sequence[str]) -> tuple[Figure, Axes]:
    """Return an annotated matrix. `shades` ranges from 0 (white) to 1 (dark)."""
    row_count, column_count = shades.shape
    margin = 0.07 * max(map(len, names)) + 0.5
    figure = create_figure(max(6, margin + 0.36 * column_count), 1.4 + 0.24 * row_count)
    axes = figure.subplots()
    edges = np.arange(column_count + 1) - 0.5, np.arange(row_count + 1) - 0.5
    axes.pcolormesh(*edges, shades, cmap=_SHADES, vmin=0, vmax=1, edgecolors="0.85", linewidth=0.3)
    for (row, column), shade in np.ndenumerate(shades):
        colour = "white" if shade > 0.62 else "black"
        axes.text(column, row, texts[row][column], ha="center", va="center", size=6.5, color=colour, in_layout=False)
    set_tick_labels(axes.yaxis, range(row_count), names)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure, axes
