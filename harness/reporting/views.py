"""The tables that `harness leaderboard` shows in place of the ranking, each selected by its flag."""

from collections.abc import Sequence

from harness.analysis.leaderboard import Leaderboard
from harness.analysis.rows import ColumnOptions, Row, build_comparison_row, build_leaderboard_rows
from harness.analysis.trials import build_cost_rows
from harness.analysis.variance import build_variance_rows
from harness.reporting import category_tables
from harness.reporting.ablation import ABLATION_LABEL, build_ablation_table, list_ablation_pairs
from harness.reporting.display_names import DisplayNames
from harness.reporting.loading import Results
from harness.reporting.overall_tables import CROSSING_HINT, build_cost_table, build_variance_table
from harness.reporting.summary import SUMMARY_LABEL, build_summary_table
from harness.reporting.text_table import TextTable
from harness_datasets.support.errors import InputError


def build_view(
    view: str,
    leaderboards: Sequence[Leaderboard],
    results: Results,
    column_options: ColumnOptions,
    names: DisplayNames,
    label: str | None = None,
) -> tuple[list[Row], list[TextTable]]:
    """Return the rows and the text tables of the flag `--view`."""
    match view:
        case "summary":
            table = build_summary_table(leaderboards, column_options, names, label or SUMMARY_LABEL)
            return build_leaderboard_rows(leaderboards, column_options), [table]
        case "ablation":
            if not (pairs := list_ablation_pairs(leaderboards)):
                raise InputError("--ablation needs a method X and a variant named X-no-PART in one table.")
            table = build_ablation_table(pairs, column_options, names, label or ABLATION_LABEL)
            return [build_comparison_row(*pair) for pair in pairs], [table]
        case "variance":
            if not (rows := build_variance_rows(leaderboards)):
                raise InputError(CROSSING_HINT)
            return rows, [build_variance_table(rows)]
        case "cost":
            return (rows := build_cost_rows(leaderboards)), [build_cost_table(rows)]
    parts = [_build_category_view(view, leaderboard, results, column_options) for leaderboard in leaderboards]
    return [row for rows, _ in parts for row in rows], [table for _, tables in parts for table in tables]


def _build_category_view(
    view: str, leaderboard: Leaderboard, results: Results, column_options: ColumnOptions
) -> tuple[list[Row], list[TextTable]]:
    from harness.analysis import error_analysis, pick_metrics  # They import pyarrow, which the other views do not need.

    picks = pick_metrics.load_entry_picks(leaderboard, results)
    if view == "confusion":
        rows = error_analysis.build_confusion_rows(leaderboard, picks)
        return rows, category_tables.build_confusion_tables(leaderboard, rows)
    if view == "drift":
        rows = error_analysis.build_drift_rows(leaderboard, picks)
        return rows, category_tables.build_drift_tables(leaderboard, rows)
    rows = pick_metrics.build_category_rows(leaderboard, picks, column_options)
    return rows, category_tables.build_category_tables(leaderboard, rows, column_options)
