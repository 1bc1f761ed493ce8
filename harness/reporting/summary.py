"""The summary table for a paper: methods by datasets, with a self-contained caption."""

import re
from collections import defaultdict
from collections.abc import Sequence

from harness.analysis.leaderboard import REFERENCE_TAG, Leaderboard, LeaderboardEntry, MeanRank
from harness.analysis.metrics import LabelSplit, get_scored_ks
from harness.analysis.rows import ColumnOptions, build_entry_rows
from harness.analysis.statistics import EQUIVALENCE_MARGIN
from harness.records.record import IMPORTED
from harness.reporting.display_names import DisplayNames, list_variants
from harness.reporting.tables import (
    MAP_DEFINITION,
    MARKS,
    TEST_DESCRIPTIONS,
    describe_code_mismatches,
    describe_feature_models,
    describe_incomplete_entries,
    describe_reference_rows,
    describe_searches,
    format_repeat_range,
)
from harness.reporting.text_table import BLANK, TextTable, format_mean_and_std
from harness_datasets.support.errors import InputError

SUMMARY_LABEL = "tab:results"
REFERENCE_MARK = "†"
MAX_DETAILED_TABLES = 2
"""With more leaderboards, only the score is shown, unless K values are requested."""


def build_summary_table(
    all_leaderboards: Sequence[Leaderboard],
    column_options: ColumnOptions,
    names: DisplayNames,
    label: str = SUMMARY_LABEL,
) -> TextTable:
    current = [leaderboard for leaderboard in all_leaderboards if not leaderboard.is_older]
    if not (leaderboards := [leaderboard for leaderboard in current if leaderboard.ranked]):
        raise InputError("None of these trials finished, so there is no table. The leaderboard says why.")
    variants, budget = list_variants(leaderboards), find_shared_budget(leaderboards)
    cells = [[_format_row_name(variant, names, budget)] for variant in variants]
    header, spans, bold_cells, ceilings = ["Method"], [], set(), ["Ceiling"]
    for leaderboard in leaderboards:
        is_detailed = column_options.ks or len(leaderboards) <= MAX_DETAILED_TABLES
        columns = dict(list(column_options.get_columns(leaderboard).items())[0 if is_detailed else -1 :])
        header += columns
        spans.append(len(columns))
        ceilings += [*[""] * (len(columns) - 1), format_mean_and_std(leaderboard.ceiling, None)]
        rows = dict(zip(leaderboard.ranked, build_entry_rows(leaderboard, column_options), strict=False))
        for row_index, variant in enumerate(variants):
            row = next((rows[entry] for entry in variant.entries if entry in rows), None)
            for key in columns.values():
                if row and row[key] == max(other[key] for other in rows.values()):
                    bold_cells.add((row_index, len(cells[row_index])))
                cells[row_index].append(format_mean_and_std(row[key], row[f"{key}_std"]) if row else BLANK)
            cells[row_index][-1] += "!" if row and row["missing"] else ""
            cells[row_index][-1] += f" {MARKS[row['standing']]}" if row and row["standing"] in MARKS else ""
    if any((leaderboard.ceiling or 100) < 100 for leaderboard in leaderboards):
        cells.append(ceilings)
    headings, notes = names.build_headings(leaderboards)
    notes += _describe_metrics(leaderboards) + _describe_marks(leaderboards, names)
    shorter = f"the {budget} budget, a shorter schedule than in their papers"
    schedule = shorter if budget else "their papers' schedules, unless their row names another"
    notes.append(f"Methods that train or search ran {schedule}.")
    located = [(leaderboard, entry) for leaderboard in current for entry in leaderboard.entries]
    notes += describe_entries(located, names, reference_mark=REFERENCE_MARK)
    return TextTable(
        f"Entity set expansion on {join_words(list(dict.fromkeys(map(names.format_dataset, leaderboards))))}",
        header,
        cells,
        notes,
        groups=[("", 1), *zip(headings, spans, strict=True)],
        bold_cells=frozenset(bold_cells),
        label=label,
    )


def find_shared_budget(leaderboards: Sequence[Leaderboard]) -> str:
    """Return the budget other than `paper` whose schedule every row ran, or "" if there is none."""
    settings = [entry.setting for leaderboard in leaderboards for entry in leaderboard.ranked]
    budgets = {setting.budget for setting in settings} - {"paper", IMPORTED}
    is_shared = all({setting.budget, *setting.other_budgets} & {*budgets, IMPORTED} for setting in settings)
    return budgets.pop() if len(budgets) == 1 and is_shared else ""


def _format_row_name(variant: MeanRank, names: DisplayNames, shared_budget: str) -> str:
    """Return the name of `variant` without the tags that the caption explains."""
    entry = variant.entries[0]
    name = names.format_name(variant.name, entry.setting.method)
    if shared_budget:
        name = name.replace(f" ({shared_budget})", "").replace(f"({shared_budget}, ", "(")
    if entry.is_reference:
        return re.sub(rf" \({REFERENCE_TAG}\)$|, {REFERENCE_TAG}(?=\)$)", "", name) + REFERENCE_MARK
    return name


def _describe_metrics(leaderboards: Sequence[Leaderboard]) -> list[str]:
    settings = [leaderboard.setting for leaderboard in leaderboards]
    entries = [entry for leaderboard in leaderboards for entry in leaderboard.ranked]
    notes = []
    if iterative := [setting for setting in settings if not setting.queries]:
        quotas = join_words(list(map(str, sorted({setting.picks_per_iteration for setting in iterative}))), "or")
        scored = {join_words([f"P@{k}" for k in get_scored_ks(setting.iterations)]) for setting in iterative}
        notes.append(
            f"Each iteration adds up to {quotas} entities to a category. P@K is the percentage of correct entities "
            "among those of the first K iterations, and the score is the mean of "
            f"{join_words(sorted(scored), 'or of')} with empty slots counted as wrong."
        )
    if any((leaderboard.ceiling or 100) < 100 for leaderboard in leaderboards):
        notes.append("The ceiling is the highest score that the sizes of the categories allow.")
    if query_sources := sorted({setting.queries for setting in settings} - {""}):
        notes.append(f"Each query is answered alone ({'; '.join(query_sources)}). {MAP_DEFINITION}")
    if varying := [entry for entry in entries if not entry.sample.exact]:
        if all(setting.is_drawn for setting in settings):
            unit = "randomly drawn lists of seed entities, the same for all methods"
        else:
            unit = "repeats" if any(setting.is_drawn for setting in settings) else "random seeds"
        notes.append(f"Figures are means ± standard deviations over n = {format_repeat_range(varying)} {unit}.")
    if len(varying) < len(entries):
        notes.append("A deterministic method has one exact figure.")
    if any(leaderboard.has_one_list for leaderboard in leaderboards):
        notes.append("Results on one list of seed entities need not hold on another.")
    return notes


def _describe_marks(leaderboards: Sequence[Leaderboard], names: DisplayNames) -> list[str]:
    comparisons = [comparison for leaderboard in leaderboards for comparison in leaderboard.comparisons.values()]
    tests = sorted({TEST_DESCRIPTIONS[comparison.test] for comparison in comparisons if comparison.p is not None})
    anchor = "the best score"
    if method := next((table.anchor.setting.method for table in leaderboards if table.anchor), None):
        anchor = names.format_name(method, method)
        if not all(leaderboard.anchor for leaderboard in leaderboards):
            anchor += " (the best score in a column without it)"
    meanings = {
        "*": f"* marks {anchor}",
        "+": "+ a better score",
        "≈": f"≈ a score within {EQUIVALENCE_MARGIN:g} points of it",
        "?": "? a difference that these results do not settle",
    }
    used_marks = {"*"} | {MARKS.get(comparison.outcome, "") for comparison in comparisons}
    mark_key = join_words([text for mark, text in meanings.items() if mark in used_marks])
    procedure = f" ({'; '.join(tests)}; Holm-corrected, at 5%)" if tests else ""
    return [f"{mark_key}; unmarked scores are lower{procedure}.", "The highest figure in each column is in bold."]


def describe_entries(
    located: Sequence[tuple[Leaderboard, LeaderboardEntry]], names: DisplayNames, reference_mark: str = ""
) -> list[str]:
    """Return the caveats of a table that shows the `located` entries of several leaderboards."""
    finished: defaultdict[Leaderboard, list[LeaderboardEntry]] = defaultdict(list)
    for leaderboard, entry in located:
        if entry.records:
            finished[leaderboard].append(entry)
    caveats = {(names.format_dataset(table), entry.setting.caveat) for table in finished for entry in finished[table]}
    notes = [f"{dataset}: {caveat.removesuffix('.')}." for dataset, caveat in sorted(caveats) if caveat]
    notes += dict.fromkeys(note for entries in finished.values() for note in describe_code_mismatches(entries))
    if all(leaderboard.labels == LabelSplit.HELD_BACK for leaderboard in finished):
        notes.append("Only the held-back half of the labels is scored.")
    notes += describe_reference_rows([entry for _, entry in located], reference_mark or REFERENCE_TAG)
    notes += describe_searches(entry for _, entry in located)
    named = [(f"{names.format_entry(entry)} on {names.format_dataset(table)}", entry) for table, entry in located]
    return notes + describe_feature_models(named) + describe_incomplete_entries(named)


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)
