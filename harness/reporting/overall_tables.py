"""Builds the tables that span datasets or trials: mean ranks, tests across datasets, variance and cost."""

from collections import defaultdict
from collections.abc import Sequence

from harness.analysis.across_datasets import compare_with_anchor, get_min_dataset_count
from harness.analysis.leaderboard import Leaderboard, compute_mean_ranks
from harness.analysis.rows import Row
from harness.analysis.variance import VARIANCE_SOURCES
from harness.reporting.text_table import BLANK, TextTable, format_p_value

CROSSING_HINT = (
    "Each repeat sets both the seed list and the random seed, so their shares of the variance cannot be separated. "
    "Cross them with `harness run --seed-entities random --random-seeds 3`."
)
_TEST_DESCRIPTION = "Wilcoxon signed-rank test"
_DATASET_NOTE = "A dataset counts once, however many tables it has."


def build_mean_rank_tables(leaderboards: Sequence[Leaderboard]) -> list[TextTable]:
    """Return the table of mean ranks and tests across datasets, if there are at least two leaderboards."""
    total, means = sum(table.counts_in_mean_rank for table in leaderboards), compute_mean_ranks(leaderboards)
    if total < 2 or not means:
        return []
    header, notes = ["Method", "Mean rank", "Tables"], []
    rows = [[mean.name, f"{mean.rank:.1f}", f"{len(mean.entries)} of {total}"] for mean in means]
    best_rows = frozenset(index for index, row in enumerate(rows) if row[1:] == rows[0][1:])
    if any(len(mean.entries) < total for mean in means):
        notes.append("A mean over fewer tables is not comparable with the others, and is listed after them.")
    anchors = {leaderboard.anchor for leaderboard in leaderboards}
    anchor = next((mean for mean in means if not anchors.isdisjoint(mean.entries)), means[0])
    if tests := compare_with_anchor(leaderboards, means, anchor):
        header += ["Wins", "Losses", "p"]
        cells = [[str(test["wins"]), str(test["losses"]), format_p_value(test["p_holm"])] for test in tests]
        cells.insert(means.index(anchor), [BLANK] * 3)
        rows = [row + test_cells for row, test_cells in zip(rows, cells, strict=True)]
        notes.append(f"Wins and losses count datasets, against {anchor.name}. {_DATASET_NOTE}")
        notes.append(_describe_family(tests))
    return [TextTable("Overall", header, rows, notes, best_rows)]


def _describe_family(tests: Sequence[Row]) -> str:
    dataset_count, family_size = max(test["datasets"] for test in tests), max(test["family"] for test in tests)
    min_count = get_min_dataset_count(max(family_size, 1))
    if not family_size:
        return f"There are too few datasets for a test across them, which needs {min_count} on which the scores differ."
    note = f"p is from a {_TEST_DESCRIPTION} across the datasets, Holm-corrected."
    if dataset_count < min_count:
        note += (
            f" {dataset_count} datasets are too few for a family of {family_size} tests, which needs {min_count}."
            " `harness compare` tests one pair."
        )
    return note


def build_across_datasets_table(row: Row) -> TextTable:
    lines = [
        ["Datasets", str(row["datasets"])],
        [f"Wins of {row['a']} (A)", str(row["wins"])],
        [f"Wins of {row['b']} (B)", str(row["losses"])],
        ["Mean difference, A - B", BLANK if row["difference"] is None else f"{row['difference']:+.1f}"],
        ["Test", "none" if row["p"] is None else _TEST_DESCRIPTION],
        ["p", format_p_value(row["p"])],
    ]
    conclusion = {
        "better": f"{row['a']} is better across these datasets.",
        "worse": f"{row['b']} is better across these datasets.",
        "inconclusive": "Neither is shown to be better across these datasets.",
        "untested": f"There are {row['reason']}.",
    }[row["verdict"]]
    return TextTable("Across datasets", ["", ""], lines, [conclusion, _DATASET_NOTE])


def build_variance_table(rows: Sequence[Row]) -> TextTable:
    title = "Variance of the score"
    if not rows:
        return TextTable(title, [], [], [CROSSING_HINT])
    cells = [
        [
            row["table"].replace(", random seed entities", "").replace(" (random seed entities)", ""),
            row["name"],
            f"{row['seed_lists']} × {row['random_seeds']}",
            f"{row['total_std']:.1f}",
            *(BLANK if not row["total_std"] else f"{row[f'{source}_share']:.0f}%" for source in VARIANCE_SOURCES),
        ]
        for row in rows
    ]
    notes = [
        "Runs: seed lists × random seeds. Deviation: of one trial's score. The random seed sets the initial weights "
        "and every other random choice. Interaction: a random seed's effect that changes with the list. The shares are "
        "from a two-way random-effects analysis of variance, and are rough with few lists or random seeds."
    ]
    header = ["Dataset", "Method", "Runs", "Deviation", "Seed list", "Random seed", "Interaction"]
    return TextTable(title, header, cells, notes, text_columns=frozenset({0, 1}), label="tab:variance")


def build_cost_table(rows: Sequence[Row]) -> TextTable:
    """Return the hours in `rows` summed by method, and their total."""
    rows_by_method: defaultdict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["method"]):
        rows_by_method[row["method"]].append(row)
    cells = [
        [
            name,
            f"{sum(row['trials'] for row in group):,}",
            *(_format_hours(sum(row[key] for row in group)) for key in ("cpu_hours", "gpu_hours")),
        ]
        for name, group in [*rows_by_method.items(), ("Total", list(rows))]
    ]
    notes = [
        "Sums over the trials of these tables, failed ones included, with each preparation and search counted once. "
        "Start-up, loading, idle workers and reference rows are not counted."
    ]
    header = ["Method", "Trials", "CPU core-hours", "GPU hours"]
    return TextTable("Cost", header, cells, notes, frozenset({len(cells) - 1}), label="tab:cost")


def _format_hours(hours: float) -> str:
    if not hours:
        return "0"
    return "<0.001" if hours < 0.001 else f"{hours:,.{3 if hours < 1 else 1}f}"
