"""Builds the text tables of leaderboards, sweeps and comparisons, and the notes that go with them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import product

from harness.analysis.grouping import LeaderboardSet
from harness.analysis.leaderboard import REFERENCE_TAG, Leaderboard, LeaderboardEntry
from harness.analysis.metrics import PAPER_KS, LabelSplit, compute_mean_and_std, get_scored_ks
from harness.analysis.rows import (
    DEFAULT_BEST_OF,
    ColumnOptions,
    Row,
    build_entry_rows,
)
from harness.analysis.statistics import EQUIVALENCE_MARGIN, MAX_REPEATS_ADVISED
from harness.analysis.sweeps import Sweep
from harness.records.reference import ReferenceRecord
from harness.records.tuned_values import merge_searches
from harness.reporting.overall_tables import build_mean_rank_tables
from harness.reporting.text_table import (
    BLANK,
    TextTable,
    format_duration,
    format_mean_and_std,
    format_p_value,
    format_percent,
)

MARKS = {"best": "*", "reference": "*", "better": "+", "tied": "≈", "inconclusive": "?", "untested": "?"}
TEST_DESCRIPTIONS = {
    "blocked": "t-test with the seed lists as blocks",
    "paired": "paired t-test",
    "blocked-categories": "t-test with the categories as blocks",
    "paired-categories": "paired t-test over the categories",
    "welch": "Welch's t-test",
    "one-sample": "one-sample t-test",
    "exact": "none needed",
}
BUDGET_NOTES = {
    "quick": "quick: methods that train or search ran a very short schedule, not their paper's.",
    "standard": "standard: methods that train or search ran a shorter schedule than their paper's.",
}
ONE_LIST_NOTE = (
    "All rows start from one list of seed entities, so this cannot show how they rank on another. "
    "--seed-entities random can."
)
ONE_CATEGORY_NOTE = "All queries are of one category, so this cannot show how the rows rank on another."
MAP_DEFINITION = (
    "MAP@K: the sum of the precision at each correct entity among a query's first K, over the smaller of K and the "
    "number there are to find, averaged over each category's queries and then over the categories."
)
_INPUT_LETTERS = {"graph only": "G", "word vectors": "V", "sentences": "S", "external data": "E", "language model": "L"}


def format_legend(leaderboards: Sequence[Leaderboard], lettered: bool = False) -> str:
    """Return the legend of the leaderboard tables. A table of queries defines its metrics in its own notes."""
    has_iterations = not all(leaderboard.setting.queries for leaderboard in leaderboards)
    definitions = [
        "P@5: the precision of the first 5 iterations' picks.",
        "Score: mean of P@5, P@10 and P@20 with empty slots counted as wrong.",
    ]
    parts = [
        "Percent, mean±deviation over n repeats.",
        *(definitions if has_iterations else []),
        "Time: a trial + the preparation that its repeats share.",
        _describe_anchor(leaderboards),
        f"unmarked: worse (Holm-corrected, at 5%); ≈ within {EQUIVALENCE_MARGIN:g} points of it;",
        "?N not settled, which would take about N repeats." if has_iterations else "? not settled.",
    ]
    letters = ", ".join(f"{letter} {words}" for words, letter in _INPUT_LETTERS.items())
    if lettered:
        parts.append(f"In(puts): {letters}.")
    return " ".join(parts)


def _describe_anchor(leaderboards: Sequence[Leaderboard]) -> str:
    against = next((leaderboard.against for leaderboard in leaderboards if leaderboard.anchor), None)
    if against is None:
        return "* the best score;"
    is_everywhere = all(leaderboard.anchor for leaderboard in leaderboards if leaderboard.ranked)
    exception = "" if is_everywhere else " (in a table without it, the top row)"
    return f"* {against}, which the others are tested against{exception}; + better than it;"


class Layout(IntEnum):
    """Table layouts from widest to narrowest. Each includes the reductions of those before it."""

    FULL = 0
    LETTERS = 1
    """Inputs as letters, and marks without their intervals."""
    PUBLISHED_APART = 2
    STACKED = 3
    """Deviations and tags on a second line."""


def build_document_tables(leaderboard_set: LeaderboardSet, column_options: ColumnOptions) -> list[TextTable]:
    """Return the tables for Markdown and LaTeX, which need the legend with `lettered=True`."""
    tables = [
        table
        for leaderboard in leaderboard_set.leaderboards
        for table in build_leaderboard_tables(leaderboard, column_options, Layout.LETTERS)
    ]
    return (
        tables
        + [build_sweep_table(sweep) for sweep in leaderboard_set.sweeps]
        + build_mean_rank_tables(leaderboard_set.leaderboards)
    )


def build_leaderboard_tables(
    leaderboard: Leaderboard, column_options: ColumnOptions, layout: Layout = Layout.FULL
) -> list[TextTable]:
    rows = build_entry_rows(leaderboard, column_options)
    if not leaderboard.ranked:
        return [TextTable(leaderboard.title, [], [], _list_notes(leaderboard, rows))]
    ks, stacked = column_options.get_ks(leaderboard), layout >= Layout.STACKED
    metrics = column_options.get_columns(leaderboard)
    score = list(metrics.values())[-1]
    if column_options.recall and not leaderboard.setting.queries:
        metrics |= {f"R@{ks[-1]}": f"recall@{ks[-1]}", "Correct": f"correct@{ks[-1]}"}
    columns = {
        "": [_format_mark(row) for row in rows],
        "Method": [row["name"].replace(" (", "\n(", 1) if stacked else row["name"] for row in rows],
    }
    if layout == Layout.FULL:
        columns["Inputs"] = [row["inputs"] for row in rows]
    else:
        columns["In"] = ["".join(_INPUT_LETTERS.get(part, BLANK) for part in row["inputs"].split(", ")) for row in rows]
    for label, key in metrics.items():
        columns[label] = [format_mean_and_std(row[key], row[f"{key}_std"], "\n±" if stacked else "±") for row in rows]
        run_count = column_options.best_of or DEFAULT_BEST_OF
        if key == score and (
            column_options.best_of or (layout == Layout.FULL and any(row["n"] >= run_count for row in rows))
        ):
            columns[f"Best of {run_count}"] = [format_mean_and_std(row[f"best_of_{run_count}"], None) for row in rows]
    columns["n"] = [f"{row['n']}{'!' if row['missing'] else ''}" for row in rows]
    columns["Filled"] = [format_percent(row["filled"]) for row in rows]
    columns["Time"] = [format_time(row, "\n+" if stacked else "+") for row in rows]
    if layout == Layout.FULL or leaderboard.anchor:
        columns["Gap, 95%"] = [format_interval(row) for row in rows]
        columns["p"] = [format_p_value(row["p_holm"]) for row in rows]
    published = [_format_published(row) for row in rows]
    if any(published) and layout < Layout.PUBLISHED_APART:
        columns["Published"] = [text or BLANK for text in published]
    cells = [list(line) for line in zip(*columns.values(), strict=True)]
    best_rows = frozenset(index for index, row in enumerate(rows) if row["rank"] == 1)
    tables = [
        TextTable(
            leaderboard.title, list(columns), cells, _list_notes(leaderboard, rows), best_rows, frozenset({0, 1, 2})
        )
    ]
    if any(published) and layout >= Layout.PUBLISHED_APART:
        by_method = {row["method"]: text for row, text in zip(rows, published, strict=True) if text}
        tables.append(TextTable("", ["Method", "Published P@5/10/20"], [list(item) for item in by_method.items()]))
    return tables


def build_sweep_table(sweep: Sweep) -> TextTable:
    def format_cell(entry: LeaderboardEntry | None) -> str:
        return (
            format_mean_and_std(*compute_mean_and_std(entry.sample.scores)) + ("!" if entry.missing_description else "")
            if entry
            else BLANK
        )

    rows = [
        [
            name,
            *(format_cell(points.get(str(value))) for value in sweep.values),
            format_repeat_range(list(points.values())),
        ]
        for name, points in sorted(sweep.series.items())
    ]
    entries = [entry for points in sweep.series.values() for entry in points.values()] + sweep.unfinished
    notes = list_all_caveats(entries)
    return TextTable(f"{sweep.title}: score by {sweep.key}", ["Method", *map(str, sweep.values), "n"], rows, notes)


def format_repeat_range(entries: Sequence[LeaderboardEntry]) -> str:
    counts = [len(entry.records) for entry in entries]
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def list_caveats(leaderboard: Leaderboard) -> list[str]:
    """Return the notes that must accompany every table and figure of `leaderboard`."""
    return list_all_caveats(leaderboard.entries)


def describe_incomplete_entries(named_entries: Iterable[tuple[str, LeaderboardEntry]]) -> list[str]:
    """Return a note that names each entry with missing trials, if there is any."""
    descriptions = []
    for name, entry in named_entries:
        if entry.is_incomplete:
            total = len(entry.records) + len(entry.failures) + entry.pending_count
            descriptions.append(f"{name} has {len(entry.records)} of {total}" if entry.records else f"{name} has none")
    return [f"! Trials are missing: {'; '.join(dict.fromkeys(descriptions))}."] if descriptions else []


def list_all_caveats(entries: Sequence[LeaderboardEntry]) -> list[str]:
    return list_entry_caveats(entries) + describe_incomplete_entries((entry.name, entry) for entry in entries)


def list_entry_caveats(entries: Sequence[LeaderboardEntry]) -> list[str]:
    notes = sorted({entry.setting.caveat.removesuffix(".") + "." for entry in entries if entry.setting.caveat})
    budgets = {entry.setting.budget for entry in entries if entry.records}
    notes += [note for budget, note in BUDGET_NOTES.items() if budget in budgets]
    if any(entry.labels == LabelSplit.HELD_BACK for entry in entries):
        notes.append("Every row is scored on the held-back half of the labels, which tuning never reads.")
    notes += describe_reference_rows(entries) + describe_searches(entries)
    return notes + describe_feature_models((entry.name, entry) for entry in entries) + describe_code_mismatches(entries)


def describe_searches(entries: Iterable[LeaderboardEntry]) -> list[str]:
    """Return a note with the configs and the time of each search behind `entries`."""
    return [
        f"The search for {search.method} on {', '.join(search.datasets)} tried {search.config_count:,} configs, "
        f"whose trials took {format_duration(search.seconds)}{'' if search.best_values else ', and kept the default'}."
        for search in merge_searches(search for entry in entries for search in entry.searches)
    ]


def describe_reference_rows(entries: Iterable[LeaderboardEntry], mark: str = REFERENCE_TAG) -> list[str]:
    """Return a note that explains `mark`, if any of `entries` is a reference row."""
    records = (record for entry in entries for record in entry.records[:1])
    if releases := sorted({record.release for record in records if isinstance(record, ReferenceRecord)}):
        return [f"{mark}: results shipped with ese-harness {' and '.join(releases)}, from another machine."]
    return []


def describe_feature_models(named_entries: Iterable[tuple[str, LeaderboardEntry]]) -> list[str]:
    """Return a note for each set of language models that produced features, with the rows that used them."""
    names_by_models: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name, entry in named_entries:
        if entry.records and entry.setting.feature_models:
            names_by_models[" and ".join(entry.setting.feature_models)][name] = None
    return [
        f"Features from a language model ({models}): {'; '.join(names)}." for models, names in names_by_models.items()
    ]


def describe_code_mismatches(entries: Sequence[LeaderboardEntry]) -> list[str]:
    """Return a note for each pair of an ablation's methods of which one was edited after the other ran."""
    finished = [entry for entry in entries if entry.records]
    notes = (
        f"! {later.setting.method} was edited after {earlier.setting.method} last ran, so they may differ in more than "
        "the ablated part. Run both in one command."
        for earlier, later in product((entry for entry in finished if entry.related_code), finished)
        if earlier.tags == later.tags and earlier.predates_edit_of(later)
    )
    return list(dict.fromkeys(notes))


def _format_mark(row: Row) -> str:
    return MARKS.get(row["standing"], "") + _format_repeats_needed(row["repeats_needed"])


def _format_repeats_needed(needed: int | None) -> str:
    return f"{needed}{'+' if needed >= MAX_REPEATS_ADVISED else ''}" if needed else ""


def format_time(row: Row, separator: str) -> str:
    preparation_seconds = row["preparation_seconds"] or 0
    return format_duration(row["seconds"]) + (
        separator + format_duration(preparation_seconds) if preparation_seconds >= 0.05 else ""
    )


def _format_published(row: Row) -> str:
    return "/".join(f"{precision:.1f}" for k in PAPER_KS if (precision := row[f"published_p@{k}"]) is not None)


def _list_notes(leaderboard: Leaderboard, rows: Sequence[Row]) -> list[str]:
    notes = list_entry_caveats(leaderboard.entries)
    if leaderboard.lacks_reference:
        notes.append("! No reference rows have this table's data and protocol.")
    on_vectors = [entry for entry in leaderboard.ranked if not entry.setting.feature_models]
    unnamed = {entry.setting.features for entry in on_vectors if entry.setting.features not in entry.tags} - {None}
    if len(unnamed) == 1:
        has_tagged_rows = any(entry.setting.features in entry.tags for entry in leaderboard.ranked)
        notes.append(f"Word vectors{', where a row names none' if has_tagged_rows else ''}: {unnamed.pop()}.")
    if leaderboard.setting.queries and leaderboard.ranked:
        category_count = len(leaderboard.ranked[0].sample.by_draw)
        evidence = f"Rows are ranked by MAP@50, and tested with each of the {category_count} categories counting once."
        notes.append(
            f"{rows[0]['queries']:,} queries. {MAP_DEFINITION}" + (f" {evidence}" if category_count > 1 else "")
        )
    elif not leaderboard.setting.queries and (ks := get_scored_ks(leaderboard.setting.iterations)) != PAPER_KS:
        notes.append(f"Score rests on {' and '.join(f'P@{k}' for k in ks)} here.")
    if leaderboard.ceiling is not None:
        notes.append(f"Ceiling: {leaderboard.ceiling:.1f}, the score of a method that makes no avoidable mistake.")
    if leaderboard.anchor:
        notes.append(
            f"Here * is {leaderboard.anchor.name}, which every row is tested against, and + is better than it."
        )
    elif leaderboard.against and leaderboard.ranked:
        notes.append(f"{leaderboard.against} is not in this table, so rows are tested against the best.")
    if any(
        comparison.test in ("paired", "blocked") and comparison.n_a < len(side.sample.by_draw)
        for entry, comparison in leaderboard.comparisons.items()
        for side in (entry, leaderboard.anchor or leaderboard.ranked[0])
    ):
        notes.append("Scores are over all of a row's draws, and gaps and marks over those that it shares with *.")
    if len(leaderboard.ranked) > 1 and leaderboard.has_one_list:
        notes.append(ONE_CATEGORY_NOTE if leaderboard.setting.queries else ONE_LIST_NOTE)
    for column, prefix in (("missing", "! "), ("notes", "")):
        names_by_reason = defaultdict(list)
        for row in rows:
            if row[column]:
                names_by_reason[row[column]].append(row["name"])
        for reason, names in names_by_reason.items():
            notes.append(f"{prefix}{'every method' if len(names) == len(rows) > 1 else ', '.join(names)}: {reason}")
    return notes


def build_comparison_table(leaderboard: Leaderboard, row: Row) -> TextTable:
    paired = {"paired": "shared draws", "paired-categories": "categories"}.get(row["test"])
    hint = (
        f"About {_format_repeats_needed(row['repeats_needed'])} repeats"
        if row["repeats_needed"]
        else "Queries of more categories"
    )
    lines = [
        [f"{row['a']} (A)", f"{row['score_a']:.1f}"],
        [f"{row['b']} (B)", f"{row['score_b']:.1f}"],
        ["n", f"{row['n_a']} {paired}" if paired else f"{row['n_a']} and {row['n_b']}"],
        ["Difference, A - B", f"{row['difference']:+.1f}"],
        ["95% interval", format_interval(row)],
        ["Test", TEST_DESCRIPTIONS.get(row["test"], "none")],
        ["p", format_p_value(row["p"])],
    ]
    conclusion = {
        "better": f"{row['a']} is better.",
        "worse": f"{row['b']} is better.",
        "tied": f"They are within {EQUIVALENCE_MARGIN:g} points of each other.",
        "inconclusive": f"These results do not settle it. {hint} would.",
        "untested": f"No test is possible: {row['reason']}.",
    }[row["verdict"]]
    compared = [entry for entry in leaderboard.ranked if entry.name in (row["a"], row["b"])]
    notes = [conclusion, *list_all_caveats(compared)]
    if all(len(entry.sample.by_draw) < 2 for entry in compared):
        notes.append(ONE_CATEGORY_NOTE if leaderboard.setting.queries else ONE_LIST_NOTE)
    return TextTable(leaderboard.title, ["", list(ColumnOptions().get_columns(leaderboard))[-1]], lines, notes)


def format_interval(row: Row) -> str:
    return BLANK if row["low"] is None else f"{row['low']:+.1f} to {row['high']:+.1f}"
