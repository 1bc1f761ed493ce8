"""`harness queries`."""

import sys
from typing import Annotated

from typer import Argument, Option

from harness.cli.app import app


@app.command()
def queries(
    dataset: Annotated[str, Argument(metavar="NAME|PATH")],
    which: Annotated[
        str | None, Argument(metavar="[N|FILE]", help="As --queries.  [default: the dataset's own]")
    ] = None,
    seed_count: Annotated[int | None, Option(help="Seed entities in a query.  [default: 3, or as listed]")] = None,
) -> None:
    """Print a dataset's queries as CSV, to edit or for an outside system to answer."""
    from harness.options import RunOptions
    from harness.protocols.tasks import build_query_rows
    from harness.reporting.formats import print_entity_csv
    from harness_datasets.support.terminal import escape_for_terminal

    options = RunOptions(datasets=[dataset], queries=which, seed_count=seed_count)
    print_entity_csv(build_query_rows(options, lambda note: print(escape_for_terminal(note), file=sys.stderr)))
