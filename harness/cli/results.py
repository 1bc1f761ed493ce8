"""`harness leaderboard`, `compare` and `report`: the commands that read result directories."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli.app import app
from harness_datasets.support.errors import InputError


class Format(StrEnum):
    RICH = "rich"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    LATEX = "latex"


ResultDirectories = Annotated[
    list[Path] | None, Argument(metavar="[DIR]...", help="Result directories, read as one.  [default: results]")
]
Methods = Annotated[list[str] | None, Option("--method", "-m", help="Only this method. Repeatable.")]
Datasets = Annotated[list[str] | None, Option("--dataset", "-d", help="Only this dataset. Repeatable.")]
Budget = Annotated[str | None, Option(help="Only this budget: paper, standard, quick or imported.")]
HeldBack = Annotated[bool, Option("--held-back", help="Score on the labels that tuning never reads.")]
Superseded = Annotated[bool, Option("--superseded", help="Also show the rows that a later run replaced.")]
Reference = Annotated[bool, Option("--reference", help="Add the shipped results of the built-in methods.")]
Against = Annotated[str | None, Option(metavar="METHOD", help="Test every row against this one, not the best.")]
Ks = Annotated[list[int] | None, Option("--k", "-k", help="Show P@K for this K. Repeatable.")]
BestOf = Annotated[int | None, Option(metavar="N", help="Show the expected best score of N runs.")]
Renames = Annotated[
    list[str] | None,
    Option("--rename", metavar="NAME=TEXT", help="The name of a method or dataset in paper output. Repeatable."),
]
OutputFormat = Annotated[Format, Option("--format", case_sensitive=False)]
DEFAULT_RESULT_DIRECTORY = "results"


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Disable the cyclic collector. Records have no cycles, and scanning them takes a third of a large table's time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@app.command()
@_disable_garbage_collection()
def leaderboard(
    directories: ResultDirectories = None,
    output_format: OutputFormat = Format.RICH,
    methods: Methods = None,
    datasets: Datasets = None,
    budget: Budget = None,
    against: Against = None,
    ks: Ks = None,
    recall: Annotated[bool, Option("--recall", help="Add recall and the correct picks, at the last K.")] = False,
    best_of: BestOf = None,
    summary: Annotated[bool, Option("--summary", help="One table of methods by datasets, for a paper.")] = False,
    ablation: Annotated[bool, Option("--ablation", help="One table of each X-no-part against X.")] = False,
    renames: Renames = None,
    label: Annotated[str | None, Option(help="The LaTeX label of --summary or --ablation.")] = None,
    per_category: Annotated[bool, Option("--per-category", help="Break the figures down by category.")] = False,
    confusion: Annotated[bool, Option("--confusion", help="Show each category's picks by gold label.")] = False,
    drift: Annotated[bool, Option("--drift", help="Show precision by iteration, and where drift began.")] = False,
    variance: Annotated[bool, Option("--variance", help="Split the variance by seed list and random seed.")] = False,
    cost: Annotated[bool, Option("--cost", help="Show the CPU and GPU hours.")] = False,
    held_back: HeldBack = False,
    superseded: Superseded = False,
    reference: Reference = False,
) -> None:
    """Rank the stored results, with significance."""
    from rich.console import Console

    from harness.analysis.grouping import RowFilter
    from harness.analysis.rows import ColumnOptions, build_leaderboard_rows
    from harness.reporting import tables
    from harness.reporting.display_names import DisplayNames, parse_renames
    from harness.reporting.formats import print_in_format
    from harness.reporting.loading import load_leaderboards
    from harness.reporting.terminal import LeaderboardView
    from harness.reporting.views import build_view

    flags = {
        "summary": summary,
        "ablation": ablation,
        "per-category": per_category,
        "confusion": confusion,
        "drift": drift,
        "variance": variance,
        "cost": cost,
    }
    if len(views := [name for name, is_set in flags.items() if is_set]) > 1:
        raise InputError(f"--{' and --'.join(views)} are different tables. Choose one.")
    row_filter = RowFilter(methods, datasets, budget, held_back, superseded, against, reference)
    results, leaderboard_set = load_leaderboards(directories or DEFAULT_RESULT_DIRECTORY, row_filter)
    column_options, leaderboards = ColumnOptions(ks or (), recall, best_of), leaderboard_set.leaderboards
    column_options.validate(leaderboards)
    if views:
        names = DisplayNames(leaderboards, parse_renames(renames or ()))
        print_in_format(output_format, *build_view(views[0], leaderboards, results, column_options, names, label))
    elif output_format == Format.RICH:
        Console().print(LeaderboardView(leaderboard_set, column_options))
        return
    else:
        is_document = output_format in (Format.MARKDOWN, Format.LATEX)
        print_in_format(
            output_format,
            build_leaderboard_rows(leaderboards, column_options),
            tables.build_document_tables(leaderboard_set, column_options) if is_document else [],
            tables.format_legend(leaderboards, lettered=True),
        )
    if leaderboard_set.hidden_count:
        print(leaderboard_set.hidden_note, file=sys.stderr)


@app.command()
def compare(
    a: Annotated[str, Argument(help="A method, or a row's whole name such as 'gupta (tuned)'.")],
    b: Annotated[str, Argument(help="The one to compare it with.")],
    directories: ResultDirectories = None,
    output_format: OutputFormat = Format.RICH,
    datasets: Datasets = None,
    budget: Budget = None,
    across_datasets: Annotated[bool, Option("--across-datasets", help="Show only the test across datasets.")] = False,
    held_back: HeldBack = False,
    superseded: Superseded = False,
    reference: Reference = False,
) -> None:
    """Test whether one method scores better than another. Other stored results do not affect the test."""
    from harness.analysis.across_datasets import compare_methods_across_datasets, find_ambiguous_names
    from harness.analysis.grouping import RowFilter
    from harness.analysis.rows import build_comparison_row, find_entry_pairs
    from harness.reporting.formats import print_in_format
    from harness.reporting.loading import load_leaderboards
    from harness.reporting.overall_tables import build_across_datasets_table
    from harness.reporting.tables import build_comparison_table

    row_filter = RowFilter((), datasets, budget, held_back, superseded, reference=reference).include_named_rows(a, b)
    _, leaderboard_set = load_leaderboards(directories or DEFAULT_RESULT_DIRECTORY, row_filter)
    if across_datasets:
        rows = [compare_methods_across_datasets(leaderboard_set.leaderboards, a, b)]
        tables = [build_across_datasets_table(rows[0])]
    else:
        pairs = find_entry_pairs(leaderboard_set.leaderboards, a, b)
        rows = [build_comparison_row(*pair) for pair in pairs]
        tables = [build_comparison_table(pair.leaderboard, row) for pair, row in zip(pairs, rows, strict=True)]
        if len(pairs) > 1 and not find_ambiguous_names(pairs):
            combined = compare_methods_across_datasets(leaderboard_set.leaderboards, a, b)
            if combined["datasets"] > 1:
                tables.append(build_across_datasets_table(combined))
    print_in_format(output_format, rows, tables)
    if leaderboard_set.hidden_count:
        print(leaderboard_set.hidden_note, file=sys.stderr)


@app.command()
@_disable_garbage_collection()
def report(
    directories: ResultDirectories = None,
    out: Annotated[Path | None, Option(help="The output directory.  [default: DIR/report]")] = None,
    methods: Methods = None,
    datasets: Datasets = None,
    budget: Budget = None,
    against: Against = None,
    ks: Ks = None,
    best_of: BestOf = None,
    panel: Annotated[list[str] | None, Option(metavar="A,B,C", help="Also draw these methods in one panel.")] = None,
    renames: Renames = None,
    held_back: HeldBack = False,
    superseded: Superseded = False,
    reference: Reference = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also write the logged values as event files.")] = False,
) -> None:
    """Write one HTML page, the figures as PDF and PNG, and the tables as LaTeX and CSV."""
    from harness import api
    from harness.reporting.display_names import parse_renames

    report_path = api.report(
        directories or DEFAULT_RESULT_DIRECTORY,
        out,
        ks=ks or (),
        best_of=best_of,
        panel=panel or (),
        rename=parse_renames(renames or ()),
        methods=methods,
        datasets=datasets,
        budget=budget,
        against=against,
        held_back=held_back,
        superseded=superseded,
        reference=reference,
        tensorboard=tensorboard,
    )
    print(f"Wrote {report_path}, with the figures and tables beside it.")
