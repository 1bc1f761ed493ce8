"""`harness import`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from harness.cli.app import app
from harness.cli.options import with_run_options


@app.command("import")
@with_run_options("import")
def import_picks(
    option_values: dict[str, Any],
    file: Annotated[
        Path, Argument(help="A CSV with category and entity; optionally query, iteration, rank, score, repeat.")
    ],
    name: Annotated[str, Option("--name", "-m", help="The system's name on the leaderboard.")],
    deterministic: Annotated[
        bool, Option("--deterministic", help="It always gives these picks, so one repeat can be tested against.")
    ] = False,
    allow_unknown: Annotated[
        bool, Option("--allow-unknown", help="Score a name that the dataset lacks as wrong, and do not stop at it.")
    ] = False,
) -> None:
    """Score an outside system's picks, and put them on the leaderboard."""
    from rich.console import Console

    from harness import importer
    from harness.analysis.grouping import build_leaderboards
    from harness.options import RunOptions
    from harness.reporting.terminal import LeaderboardView

    options = RunOptions(**option_values)
    records, dropped_count = importer.import_picks(file, name, options, deterministic, allow_unknown)
    Console().print(LeaderboardView(build_leaderboards(records)))
    if dropped_count:
        setting = records[0].setting
        unit, slot_count = "query" if setting.queries else "category", setting.iterations * setting.picks_per_iteration
        print(f"Left out {dropped_count:,} picks that rank below a {unit}'s {slot_count} slots.")
