"""The short table that ends a run in a narrow terminal. It has words in place of marks, so it needs no legend."""

from collections.abc import Sequence

from harness.analysis.leaderboard import Leaderboard, LeaderboardEntry
from harness.analysis.rows import ColumnOptions, build_entry_rows
from harness.records.record import NOT_ATTEMPTED
from harness.reporting import tables
from harness.reporting.summary import find_shared_budget
from harness.reporting.text_table import TextTable, format_mean_and_std


def format_brief_legend(leaderboards: Sequence[Leaderboard]) -> str:
    """Return the explanation of the columns of the brief tables of `leaderboards`."""
    has_queries = sorted({bool(leaderboard.setting.queries) for leaderboard in leaderboards})
    metrics = " or ".join("MAP@50 on queries" if flag else "precision" for flag in has_queries)
    return (
        f"Score: {metrics}, in percent, as mean±deviation over n repeats. Time: one trial + any shared preparation. "
        "Unsettled: there are too few results to tell the row from the best."
    )


def build_brief_table(leaderboard: Leaderboard) -> TextTable:
    """Return the ranked rows with their score and time. Methods that could not run get one note between them."""
    budget, rows = find_shared_budget([leaderboard]), build_entry_rows(leaderboard, ColumnOptions())
    cells = [
        [
            entry.format_name(tag for tag in entry.tags if tag != budget),
            format_mean_and_std(row["score"], row["score_std"]),
            f"{row['n']}{'!' if row['missing'] else ''}",
            tables.format_time(row, "+"),
            "unsettled" if row["standing"] == "inconclusive" else row["standing"],
        ]
        for entry, row in zip(leaderboard.ranked, rows, strict=False)
    ]
    attempted = [entry for entry in leaderboard.entries if not _was_not_attempted(entry)]
    notes = tables.list_entry_caveats(attempted)
    if len(leaderboard.ranked) > 1 and leaderboard.has_one_list:
        notes.append(tables.ONE_CATEGORY_NOTE if leaderboard.setting.queries else tables.ONE_LIST_NOTE)
    notes += [f"! {entry.name}: {entry.missing_description}" for entry in attempted if entry.missing_description]
    if not_run := sorted(entry.setting.method for entry in leaderboard.entries if entry not in attempted):
        notes.append(f"Not run here: {', '.join(not_run)}. The full table says why.")
    best_rows = frozenset(index for index, row in enumerate(rows) if row["rank"] == 1)
    header = ["Method", "Score", "n", "Time", "Against the best"]
    return TextTable(leaderboard.title, header, cells, notes, best_rows, frozenset({0, 4}))


def _was_not_attempted(entry: LeaderboardEntry) -> bool:
    statuses = {failure.status for failure in entry.failures}
    return bool(statuses) and not entry.records and statuses.issubset(NOT_ATTEMPTED)
