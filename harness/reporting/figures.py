"""Selects the figures that a report has for one leaderboard."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from matplotlib.figure import Figure

from harness.analysis.leaderboard import Leaderboard
from harness.analysis.pick_metrics import EntryPicks
from harness.analysis.rows import ColumnOptions
from harness.reporting import charts, curves
from harness.reporting.series import Series, SeriesRegistry


class Plot(NamedTuple):
    name: str
    """The end of its file name."""
    description: str
    figure: Figure

    @property
    def uses_picks(self) -> bool:
        """Whether it is drawn from the trials' picks or logs, and not from their records alone."""
        return self.name.startswith(("training", "logged", "categor"))


def plot_figures(
    leaderboard: Leaderboard,
    picks: Sequence[EntryPicks],
    column_options: ColumnOptions,
    panel_methods: Sequence[str],
    registry: SeriesRegistry,
) -> Iterator[Plot]:
    """Yield the figures of `leaderboard`. `panel_methods` names the rows that also share one panel."""
    if not (entries := leaderboard.ranked):
        return
    ks, has_iterations = column_options.get_ks(leaderboard), not leaderboard.setting.queries
    own_picks = [entry_picks for entry_picks in picks if not entry_picks.entry.is_reference]
    description = "precision against entities extracted, mean ± deviation."
    named_entries = {entry for name in panel_methods for entry in leaderboard.find_entries(name)}
    if panel_entries := [entry for entry in entries if entry in named_entries]:
        yield Plot("panel", description, curves.plot_precision_throughput(panel_entries, registry, in_one_panel=True))
    yield Plot("precision", description, curves.plot_precision_throughput(entries, registry))
    if has_iterations and own_picks:
        description = "P@K across training iterations, mean ± deviation."
        yield Plot("training", description, curves.plot_training_curves(own_picks, ks, registry))
    logged = []
    for entry_picks in own_picks:
        label, style = registry.get_series(entry_picks.entry)
        logged += [
            (Series(f"{label}: {name}", style), values) for name, values in entry_picks.load_logged_values().items()
        ]
    for number, part in enumerate(batched(logged, curves.MAX_PANELS), 1):
        name = f"logged-{number}" if number > 1 else "logged"
        yield Plot(name, "what the methods logged, mean ± deviation.", curves.plot_logged_curves(part))
    if has_iterations:
        description = "correct words against words extracted."
        yield Plot("correct-words", description, curves.plot_correct_words(leaderboard, registry))
        if len(picks) <= curves.MAX_OVERLAID and len(picks[0].by_category) <= curves.MAX_PANELS:
            description = "correct words by category."
            yield Plot("category-words", description, curves.plot_correct_words_by_category(picks, registry))
    metric = list(column_options.get_columns(leaderboard, with_score=False))[-1]
    yield Plot("categories", f"{metric} by category (%).", charts.plot_category_heat_map(picks, ks[-1], registry))
    if len(entries) > 1:
        description = f"differences in score. {charts.SIGNIFICANCE_KEY}"
        yield Plot("significance", description, charts.plot_significance_matrix(leaderboard, registry))
    if timed_entries := [entry for entry in entries if any(record.seconds for record in entry.records)]:
        description = "score against the time of a trial and its preparation, mean ± deviation."
        yield Plot("cost", description, charts.plot_score_against_cost(timed_entries, registry))
