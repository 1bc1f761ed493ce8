"""`harness reproduce`."""

from dataclasses import fields
from typing import Annotated, Any

import typer

from harness.cli.app import app
from harness.cli.options import with_option_fields
from harness.cli.results import ResultDirectories
from harness.options import REPRODUCE_OPTIONS, RunOptions
from harness_datasets.support.terminal import escape_for_terminal


@app.command()
@with_option_fields([field for field in fields(RunOptions) if field.name in REPRODUCE_OPTIONS])
def reproduce(
    option_values: dict[str, Any],
    row: Annotated[str, typer.Argument(help="A method, or a row's whole name such as 'gupta (tuned)'.")],
    directories: ResultDirectories = None,
    repeats: Annotated[int | None, typer.Option(help="Only the first N repeats.", metavar="N")] = None,
    run_stored_code: Annotated[
        bool, typer.Option("--run-stored-code", help="Run the plugin source that is stored with the results.")
    ] = False,
) -> None:
    """Run a stored row again, and say whether its picks agree and what differs in the environment.

    The stored results are not changed. The exit status is 1 unless every trial agrees.
    """
    from rich.console import Console

    from harness.progress.plain_progress import PlainProgress
    from harness.reporting.terminal import TableView
    from harness.reporting.text_table import BLANK, TextTable
    from harness.reproduction import reproduce_row

    def format_number(value: float | None) -> str:
        return BLANK if value is None else f"{value:.1f}"

    trials = reproduce_row(row, directories or "results", option_values, PlainProgress(), repeats, run_stored_code)
    rows = [
        [
            trial.name,
            trial.dataset,
            str(trial.repeat),
            "failed" if trial.error else "same" if trial.agrees else "differ",
            *map(format_number, (trial.shared_picks, trial.stored_score, trial.score)),
        ]
        for trial in trials
    ]
    header = ["Method", "Dataset", "Repeat", "Picks", "Shared %", "Stored score", "Score"]
    Console().print(TableView([TextTable("", header, rows, text_columns=frozenset({0, 1, 3}))]))
    agreeing_count = sum(trial.agrees for trial in trials)
    lines = [f"The picks agree in {agreeing_count} of {len(trials)} trials."]
    lines += [f"Failed with {trial.error}" for trial in trials if trial.error]
    differences = [
        f"Differs: {name} was {old}, and is now {new}."
        for trial in trials
        for name, (old, new) in trial.differences.items()
    ]
    if not differences and not all(trial.error for trial in trials):
        lines.append("The code, the data, the config and the environment are the same.")
    for line in dict.fromkeys(lines + differences):
        print(escape_for_terminal(line))
    if agreeing_count < len(trials):
        raise typer.Exit(1)
