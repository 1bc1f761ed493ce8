"""`harness run`: executes or prints a plan, and prints the leaderboard."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness.cli.app import app
from harness.cli.options import ConfigFiles, with_run_options
from harness_datasets.support.errors import InputError
from harness_datasets.support.terminal import escape_for_terminal

if TYPE_CHECKING:
    from harness.running.planning.plan import Plan


@app.command()
@with_run_options("run")
def run(
    option_values: dict[str, Any],
    run_all: Annotated[
        bool, typer.Option("--all", help="Every method on the four main datasets; -m and -d narrow it.")
    ] = False,
    config: ConfigFiles = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would run, and stop.")] = False,
) -> None:
    """Run methods on datasets, store each trial, and show the leaderboard. Stored trials are not run again."""
    from harness.protocols.protocol_files import list_protocol_options
    from harness.running.planning.planner import plan_runs

    if not (run_all or config or option_values.keys() & {"methods", "datasets"}):
        raise InputError("Say what to run: --all, -m METHOD, -d DATASET or --config FILE.")
    try:
        failure_count = 0
        for plan in plan_runs(list_protocol_options(config or (), **option_values), dry_run):
            if dry_run:
                _print_plan(plan)
            else:
                failure_count += _execute_plan(plan)
    except KeyboardInterrupt:
        typer.echo("Stopped. Finished trials are stored, and the same command resumes.", err=True)
        raise typer.Exit(130) from None
    if failure_count:
        raise typer.Exit(1)


def _execute_plan(plan: "Plan") -> int:
    """Run `plan`, print its progress and leaderboard, and return the number of failures."""
    from rich.console import Console

    from harness.analysis.grouping import build_leaderboards
    from harness.progress.live_progress import LiveProgress
    from harness.progress.plain_progress import PlainProgress
    from harness.records.record import Status
    from harness.reporting.terminal import RunResultView
    from harness.running.driver import run_plan

    console = Console()
    # A live view would draw over a debugger's prompt.
    progress = LiveProgress(console) if console.is_interactive and not plan.options.inline else PlainProgress()
    try:
        outcome = run_plan(plan, progress)
    finally:
        progress.close()
    console.print()
    leaderboard_set = build_leaderboards(outcome.load_records(), [plan.request])
    only_sweeps = bool(leaderboard_set.sweeps) and not outcome.failure_count
    console.print(RunResultView(leaderboard_set, str(plan.options.out), only_sweeps))
    if outcome.failure_count:
        statuses = outcome.statuses + Counter(gap.outcome.status for gap in plan.skipped_jobs if gap.is_failure)
        causes = [
            f"{count:,} {status}" for status, count in statuses.items() if status not in (Status.DONE, Status.SKIPPED)
        ]
        print(f"Incomplete: {', '.join(causes)}. The same command tries these again.")
    return outcome.failure_count


def _print_plan(plan: "Plan") -> None:
    """Print the trials of `plan` and a time estimate. Stores nothing and does not start Ray."""
    from rich.console import Console

    from harness.progress.plain_progress import (
        describe_plan,
        describe_skipped_jobs,
        format_count,
        format_long_run_warning,
    )
    from harness.progress.time_estimate import TimeEstimator
    from harness.reporting.terminal import TableView
    from harness.reporting.text_table import TextTable, format_duration
    from harness_datasets.support.hardware import get_usable_core_count

    missing, stored = (
        Counter((job.setting.dataset, job.setting.method) for job, _ in trials)
        for trials in (plan.missing, plan.stored)
    )
    estimates = {
        (job.setting.dataset, job.setting.method): job.estimated_seconds for job, _ in plan.missing + plan.stored
    }
    rows = [
        [*pair, f"{missing[pair]:,}", f"{stored[pair]:,}", format_duration(estimates[pair])]
        for pair in sorted(estimates)
    ]
    header = ["Dataset", "Method", "To run", "Stored", "Each, about"]
    Console().print(TableView([TextTable("", header, rows, text_columns=frozenset({0, 1}))]))
    for line in (*describe_skipped_jobs(plan), describe_plan(plan)):
        print(escape_for_terminal(line))
    if plan.missing:
        options = plan.options
        workers = 1 if options.inline else options.workers or max(get_usable_core_count() // options.threads, 1)
        seconds = TimeEstimator(plan.missing).estimate_seconds_left(workers, 0)
        print(f"About {format_duration(max(seconds, 1))} on {format_count(workers, 'CPU worker')}.")
        if warning := format_long_run_warning(plan, workers, 0):
            print(warning)
