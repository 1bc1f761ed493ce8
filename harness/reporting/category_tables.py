"""Builds the tables that break a leaderboard down by category: metrics, confusions and drift."""

from collections import defaultdict
from collections.abc import Sequence

from harness.analysis.leaderboard import Leaderboard
from harness.analysis.metrics import MIN_DRIFT_POINTS
from harness.analysis.rows import ColumnOptions, Row
from harness.reporting.tables import list_caveats
from harness.reporting.text_table import BLANK, TextTable, format_mean_and_std


def build_category_tables(
    leaderboard: Leaderboard, rows: Sequence[Row], column_options: ColumnOptions
) -> list[TextTable]:
    """Return a methods-by-categories table for each requested K, or else for the last K."""
    ks = column_options.get_ks(leaderboard)
    metrics = dict(
        list(column_options.get_columns(leaderboard, with_score=False).items())[0 if column_options.ks else -1 :]
    )
    if column_options.recall and not leaderboard.setting.queries:
        metrics |= {f"R@{ks[-1]}": f"recall@{ks[-1]}", f"correct picks at {ks[-1]}": f"correct@{ks[-1]}"}
    return [
        _build_pivot_table(
            f"{leaderboard.title}: {label} by category",
            "Method",
            {(row["name"], row["category"]): format_mean_and_std(row[key], row[f"{key}_std"]) for row in rows},
            list_caveats(leaderboard),
        )
        for label, key in metrics.items()
        if rows
    ]


def build_confusion_tables(leaderboard: Leaderboard, rows: Sequence[Row]) -> list[TextTable]:
    tables = []
    for name, entry_rows in _group_by_name(rows).items():
        categories = list(dict.fromkeys(row["category"] for row in entry_rows))
        labels = [*categories, *sorted({row["gold"] for row in entry_rows} - set(categories))]
        cells = {(category, label): BLANK for category in categories for label in labels}
        cells |= {(row["category"], row["gold"]): f"{row['share']:.0f}" for row in entry_rows}
        title = f"{leaderboard.title}: {name}, each category's picks by gold label (%)"
        tables.append(_build_pivot_table(title, "Picked for", cells, list_caveats(leaderboard)))
    return tables


def build_drift_tables(leaderboard: Leaderboard, rows: Sequence[Row]) -> list[TextTable]:
    notes = [
        f"Drift: the iteration from which precision is lower by {MIN_DRIFT_POINTS:g} points or more.",
        *list_caveats(leaderboard),
    ]
    tables = []
    for name, entry_rows in _group_by_name(rows).items():
        cells = {(row["category"], "Drift"): str(row["drift_began"] or BLANK) for row in entry_rows}
        for row in entry_rows:
            cells[row["category"], str(row["iteration"])] = (
                BLANK if row["precision"] is None else f"{row['precision']:.0f}"
            )
        tables.append(
            _build_pivot_table(
                f"{leaderboard.title}: {name}, precision of each iteration's picks (%)", "Category", cells, notes
            )
        )
    return tables


def _group_by_name(rows: Sequence[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["name"]].append(row)
    return groups


def _build_pivot_table(title: str, corner: str, cells: dict[tuple[str, str], str], notes: list[str]) -> TextTable:
    row_names, columns = (list(dict.fromkeys(key[axis] for key in cells)) for axis in (0, 1))
    rows = [[row_name, *(cells.get((row_name, column), BLANK) for column in columns)] for row_name in row_names]
    return TextTable(title, [corner, *columns], rows, notes)
