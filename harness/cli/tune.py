"""`harness tune`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from harness.cli.app import app
from harness.cli.options import with_run_options


@app.command()
@with_run_options("tune")
def tune(
    option_values: dict[str, Any],
    samples: Annotated[int, typer.Option(help="Configs to try besides the default, for each method.")] = 20,
    space: Annotated[Path | None, typer.Option(help="YAML that changes the method's space.", metavar="FILE")] = None,
    config: Annotated[
        list[Path] | None, typer.Option(help="A YAML protocol. Options given here win over it.", metavar="FILE")
    ] = None,
) -> None:
    """Search a method's settings on half of the gold labels, and test the best on the other half.

    Several methods get one search each, of the same size. With several datasets the score is their mean.
    The same command resumes a search.
    """
    from harness.progress.search_progress import run_searches
    from harness.protocols.protocol_files import get_only_options, list_protocol_options
    from harness.tuning.search import plan_searches

    options = get_only_options(list_protocol_options(config or (), **option_values))
    results = run_searches(plan_searches(options, samples, space))
    if not all(result.is_complete for result in results):
        raise typer.Exit(130 if results[-1].is_interrupted else 1)
