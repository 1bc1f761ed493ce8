"""The ablation table: each `X-no-part` against its `X`, over all datasets."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from harness.analysis.leaderboard import Leaderboard, LeaderboardEntry
from harness.analysis.rows import ColumnOptions, EntryPair, build_comparison_row, compute_metrics, find_ablation_pairs
from harness.reporting.display_names import DisplayNames, list_variants
from harness.reporting.summary import MAX_DETAILED_TABLES, describe_entries, join_words
from harness.reporting.tables import format_interval, format_repeat_range
from harness.reporting.text_table import BLANK, TextTable, format_mean_and_std, format_p_value

ABLATION_LABEL = "tab:ablation"


class _ColumnGroup:
    """The columns of one leaderboard. The more leaderboards share the table, the fewer columns each has."""

    def __init__(self, leaderboard: Leaderboard, column_options: ColumnOptions, leaderboard_count: int) -> None:
        self.leaderboard, self._ks = leaderboard, column_options.get_ks(leaderboard)
        self._has_count, self._has_interval = leaderboard_count == 1, leaderboard_count <= MAX_DETAILED_TABLES
        metrics = list(column_options.get_columns(leaderboard).items())
        self._metrics = dict(metrics if leaderboard_count == 1 or column_options.ks else metrics[-1:])
        self.header = [*self._metrics, *(["n"] if self._has_count else []), "Change"]
        if self._has_interval:
            self.header += ["95% interval", "p"]

    def format_variant(self, pair: EntryPair | None) -> list[str]:
        if pair is None:
            return [BLANK] * len(self.header)
        row, cells = build_comparison_row(*pair), self._format_scores(pair.a.restrict_to_shared_draws(pair.b))
        change = f"{row['difference']:+.1f}"
        if self._has_interval:
            return [*cells, change, format_interval(row), format_p_value(row["p"])]
        return [*cells, f"{change} *" if row["significant"] else change]

    def format_parent(self, parent: LeaderboardEntry | None) -> list[str]:
        cells = self._format_scores(parent) if parent else []
        return cells + [BLANK] * (len(self.header) - len(cells))

    def _format_scores(self, entry: LeaderboardEntry) -> list[str]:
        row = compute_metrics(entry.counts, self._ks)
        cells = [format_mean_and_std(row[key], row[f"{key}_std"]) for key in self._metrics.values()]
        if self._has_count:
            cells.append(str(len(entry.records)))
        if entry.missing_description:
            cells[-1] += "!"
        return cells


def list_ablation_pairs(leaderboards: Sequence[Leaderboard]) -> list[EntryPair]:
    """Return the (variant, parent) pairs of current rows. Reference variants count only if the user has none."""
    pairs = [
        pair
        for leaderboard in leaderboards
        for pair in find_ablation_pairs(leaderboard)
        if not (leaderboard.is_older or pair.a.superseded)
    ]
    return [pair for pair in pairs if not pair.a.is_reference] or pairs


def build_ablation_table(
    pairs: Sequence[EntryPair], column_options: ColumnOptions, names: DisplayNames, label: str = ABLATION_LABEL
) -> TextTable:
    """Return the table of `pairs`. A parent has one row for each set of draws that it shares with a variant."""
    leaderboards = list(dict.fromkeys(pair.leaderboard for pair in pairs))
    column_groups = [_ColumnGroup(leaderboard, column_options, len(leaderboards)) for leaderboard in leaderboards]
    row_names = {
        entry: names.format_name(variant.name, entry.setting.method)
        for variant in reversed(list_variants(leaderboards))
        for entry in variant.entries
    }
    parents: defaultdict[str, dict[Leaderboard, LeaderboardEntry]] = defaultdict(dict)
    pairs_by_names: defaultdict[tuple[str, str], dict[Leaderboard, EntryPair]] = defaultdict(dict)
    for pair in pairs:
        parents[row_names[pair.b]][pair.leaderboard] = pair.b
        pairs_by_names[row_names[pair.b], row_names[pair.a]][pair.leaderboard] = pair
    variant_rows: defaultdict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for (parent_name, variant_name), variant_pairs in sorted(pairs_by_names.items()):
        parent_row, variant_row = [parent_name], [variant_name]
        for group in column_groups:
            own_pair, parent = variant_pairs.get(group.leaderboard), parents[parent_name].get(group.leaderboard)
            parent_row += group.format_parent(own_pair.b.restrict_to_shared_draws(own_pair.a) if own_pair else parent)
            variant_row += group.format_variant(own_pair)
        variant_rows[tuple(parent_row)].append(variant_row)
    headings, notes = names.build_headings(leaderboards)
    return TextTable(
        f"Ablation on {join_words(list(dict.fromkeys(map(names.format_dataset, leaderboards))))}",
        ["Method", *chain.from_iterable(group.header for group in column_groups)],
        [row for parent_row, rows in variant_rows.items() for row in (list(parent_row), *rows)],
        notes + _build_caption(pairs, names, has_marks=len(leaderboards) > MAX_DETAILED_TABLES),
        groups=[("", 1), *zip(headings, (len(group.header) for group in column_groups), strict=True)],
        label=label,
    )


def _build_caption(pairs: Sequence[EntryPair], names: DisplayNames, has_marks: bool) -> list[str]:
    compared = [entry.restrict_to_shared_draws(other) for _, a, b in pairs for entry, other in ((a, b), (b, a))]
    is_drawn = any(pair.leaderboard.setting.is_drawn for pair in pairs)
    scope = ", and both are scored on the draws that they share" if is_drawn else ""
    notes = [
        f"Figures are means ± standard deviations over n = {format_repeat_range(compared)} repeats.",
        f"Each variant is tested against the whole method alone{scope}.",
    ]
    if has_marks:
        notes.append("* marks a change that is significant at 5%.")
    methods = {entry.setting.method for entry in compared}
    located = [
        (leaderboard, entry)
        for leaderboard in dict.fromkeys(pair.leaderboard for pair in pairs)
        for entry in leaderboard.entries
        if entry.setting.method in methods
    ]
    return notes + describe_entries(located, names)
