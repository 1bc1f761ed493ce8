"""Line figures: precision against throughput, training curves, logged values, sweeps, and correct words."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from harness.analysis.leaderboard import Leaderboard, LeaderboardEntry
from harness.analysis.pick_metrics import EntryPicks, pad_rows
from harness.analysis.sweeps import Sweep
from harness.reporting.series import Series, SeriesRegistry
from harness.reporting.style import DASHES, add_margin_labels, create_figure, set_tick_labels

MAX_OVERLAID = 6
"""With more deviation bands than this, each method gets its own panel."""
MAX_PANELS = 24
MAX_POINTS = 1000


def plot_precision_throughput(
    entries: Sequence[LeaderboardEntry], registry: SeriesRegistry, in_one_panel: bool = False
) -> Figure:
    series = list(map(registry.get_series, entries))
    are_queries = bool(entries[0].setting.queries)
    query_count = len(entries[0].records[0].seed_entities) if are_queries else 1
    curves = [(entry.counts.picked.mean(axis=0) / query_count, entry.counts.precision) for entry in entries]
    x_label, y_label = "Entities extracted for a query" if are_queries else "Entities extracted", "Precision (%)"
    if in_one_panel or len(series) <= MAX_OVERLAID:
        return _plot_overlaid(series, curves, x_label, y_label, top=101)
    figure, panels = _create_panels([label for label, _ in series], x_label, y_label)
    means = [np.column_stack([x, values.mean(axis=0)]) for x, values in curves]
    for axes, (x, values), (_, style) in zip(panels, curves, series, strict=True):
        axes.add_collection(LineCollection(means, colors="0.82", linewidths=0.6, zorder=0))
        _plot_band(axes, x, values, style)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    return figure


def plot_correct_words(leaderboard: Leaderboard, registry: SeriesRegistry) -> Figure:
    curves = [(entry.counts.judged.mean(axis=0), entry.counts.correct) for entry in leaderboard.ranked]
    series = list(map(registry.get_series, leaderboard.ranked))
    return _plot_overlaid(series, curves, "Words extracted", "Correct words")


def plot_correct_words_by_category(picks: Sequence[EntryPicks], registry: SeriesRegistry) -> Figure:
    categories = list(picks[0].by_category)
    figure, panels = _create_panels(categories, "Words extracted", "Correct words", in_percent=False)
    for axes, category in zip(panels, categories, strict=True):
        for entry_picks in picks:
            counts, (label, style) = entry_picks.by_category[category], registry.get_series(entry_picks.entry)
            _plot_band(axes, counts.judged.mean(axis=0), counts.correct, style | {"label": label})
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def plot_training_curves(picks: Sequence[EntryPicks], ks: Sequence[int], registry: SeriesRegistry) -> Figure:
    """Return P@K by training iteration for the methods that revise their picks, or for all if none does."""
    plotted = [entry_picks for entry_picks in picks if entry_picks.has_withdrawn_picks] or picks
    series = [registry.get_series(entry_picks.entry) for entry_picks in plotted]
    figure, panels = _create_panels([label for label, _ in series], "Training iteration", "Precision (%)")
    k_styles: list[dict[str, Any]] = [
        {"linestyle": DASHES[index % len(DASHES)], "linewidth": 1.3 / (1 + index // len(DASHES)), "label": f"P@{k}"}
        for index, k in enumerate(ks)
    ]
    for axes, entry_picks, (_, style) in zip(panels, plotted, series, strict=True):
        for k, k_style in zip(ks, k_styles, strict=True):
            values = entry_picks.compute_training_curves(k)
            _plot_band(axes, np.arange(1, values.shape[1] + 1), values, style | k_style)
    handles = [Line2D([], [], color="0.4", **k_style) for k_style in k_styles]
    figure.legend(handles=handles, loc="outside right center", frameon=False)
    return figure


def plot_logged_curves(curves: Sequence[tuple[Series, np.ndarray]]) -> Figure:
    """Return one panel for each series in `curves`, whose values have shape (trials, steps)."""
    labels = [series.label for series, _ in curves]
    figure, panels = _create_panels(labels, "Times logged", "Value", in_percent=False, shares_x=False)
    for axes, (series, values) in zip(panels, curves, strict=True):
        stride = 1 + values.shape[1] // MAX_POINTS
        _plot_band(axes, np.arange(1, values.shape[1] + 1)[::stride], values[:, ::stride], series.style)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    return figure


def plot_sweep_curves(sweep: Sweep, registry: SeriesRegistry) -> Figure:
    figure = create_figure(7.5, max(4, 0.2 * len(sweep.series) + 1))
    axes, ends = figure.subplots(), []
    positions = np.array(sweep.values if sweep.is_numeric else range(len(sweep.values)), dtype=float)
    series = [
        registry.get_sweep_series(name, next(iter(points.values())).setting.method)
        for name, points in sweep.series.items()
    ]
    for points, (_, style) in zip(sweep.series.values(), series, strict=True):
        indices = [index for index, value in enumerate(sweep.values) if str(value) in points]
        values = pad_rows([points[str(sweep.values[index])].sample.scores for index in indices]).T
        _plot_band(axes, positions[indices], values, style)
        ends.append((positions[indices[-1]], float(np.nanmean(values[:, -1]))))
    if sweep.is_numeric and positions.min() > 0 and positions.max() > 30 * positions.min():
        axes.set_xscale("log")
    axes.set(xlabel=sweep.key, ylabel="Score (%)")
    if len(positions) <= MAX_PANELS // 2:
        set_tick_labels(axes.xaxis, positions, map(str, sweep.values))
    add_margin_labels(axes, [label for label, _ in series], ends)
    return figure


def _plot_overlaid(
    series: Sequence[Series],
    curves: Sequence[tuple[np.ndarray, np.ndarray]],
    x_label: str,
    y_label: str,
    top: float | None = None,
) -> Figure:
    figure = create_figure(7.5, max(4, 0.2 * len(series) + 1))
    axes = figure.subplots()
    for (x, values), (_, style) in zip(curves, series, strict=True):
        banded = values if len(curves) <= MAX_OVERLAID else values.mean(axis=0, keepdims=True)
        _plot_band(axes, x, banded, style)
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, None), ylim=(0, top))
    add_margin_labels(axes, [label for label, _ in series], [(x[-1], values[:, -1].mean()) for x, values in curves])
    return figure


def _create_panels(
    names: Sequence[str], x_label: str, y_label: str, in_percent: bool = True, shares_x: bool = True
) -> tuple[Figure, list[Axes]]:
    column_count = min(len(names), 4 if in_percent else 3)
    row_count = math.ceil(len(names) / column_count)
    figure = create_figure(7.5, 1.4 * row_count + 1.6 if row_count == 1 else 1.45 * row_count + 0.8)
    grid = list(figure.subplots(row_count, column_count, sharex=shares_x, sharey=in_percent, squeeze=False).flat)
    for axes, name in zip(grid, names, strict=False):
        axes.set_title(textwrap.fill(name, 104 // column_count), fontsize=7.5, y=1)
    for axes in grid[len(names) :]:
        axes.remove()
    for axes in grid[len(names) - column_count : len(names)]:
        axes.tick_params(labelbottom=True)
    if in_percent:
        grid[0].set(ylim=(0, 102), yticks=[0, 50, 100])
    grid[0].xaxis.set_major_locator(MaxNLocator(3, integer=True))
    figure.supxlabel(x_label, fontsize=8)
    figure.supylabel(y_label, fontsize=8)
    return figure, grid[: len(names)]


def _plot_band(axes: Axes, x: np.ndarray, values: np.ndarray, style: dict[str, Any]) -> None:
    """Plot the mean of the (trials, points) `values`, with a band of one standard deviation."""
    masked = np.ma.masked_invalid(values)
    mean = masked.mean(axis=0)
    axes.plot(x, mean, markevery=max(1, len(x) // 6), **style)
    if len(values) > 1:
        deviation = masked.std(axis=0, ddof=1)
        axes.fill_between(x, mean - deviation, mean + deviation, color=style["color"], alpha=0.18, linewidth=0)
