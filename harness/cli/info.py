"""`harness info`."""

import json
from typing import Annotated

import typer

from harness.cli.app import Plugins, app
from harness_datasets.support.errors import resolve_name


@app.command()
def info(
    name: Annotated[str, typer.Argument(metavar="METHOD|DATASET|PATH")],
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object.")] = False,
    features: Annotated[str | None, typer.Option(help="Show the coverage of these, not the dataset's own.")] = None,
    plugins: Plugins = None,
) -> None:
    """Describe a dataset (sizes, categories, feature coverage, what was cut) or a method (config, citation)."""
    from harness.cli.metadata import format_metadata, get_dataset_metadata, get_method_metadata
    from harness.registry.plugins import load_methods
    from harness_datasets.catalog import DATASET_REGISTRY
    from harness_datasets.readers.text_files import looks_like_path
    from harness_datasets.support.terminal import escape_for_terminal

    methods = load_methods(plugins or ())
    if name not in methods and ":" not in name and not looks_like_path(name):
        name = resolve_name(name, [*DATASET_REGISTRY, *methods], "method or dataset")
    metadata = get_method_metadata(methods[name]) if name in methods else get_dataset_metadata(name, features)
    print(json.dumps(metadata, indent=2) if as_json else "\n".join(map(escape_for_terminal, format_metadata(metadata))))
