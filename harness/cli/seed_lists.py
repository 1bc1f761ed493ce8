"""`harness seed-lists`."""

from typing import Annotated

from typer import Argument, Option

from harness.cli.app import app


@app.command("seed-lists")
def print_seed_lists(
    dataset: Annotated[str, Argument(metavar="NAME|PATH")],
    repeats: Annotated[int, Option(help="The number of lists.")] = 10,
    seed_count: Annotated[int | None, Option(help="Seed entities in a category.  [default: as listed]")] = None,
) -> None:
    """Print the lists that --seed-entities random draws as CSV, for an outside system."""
    from harness.options import RunOptions
    from harness.protocols.tasks import build_seed_list_rows
    from harness.reporting.formats import print_entity_csv

    options = RunOptions(datasets=[dataset], seed_entities="random", repeats=repeats, seed_count=seed_count)
    print_entity_csv(build_seed_list_rows(options))
