"""`harness list`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from harness.cli.app import Plugins, app
from harness_datasets.support.errors import resolve_name


@app.command("list")
def list_names(
    kind: Annotated[str, typer.Argument(metavar="methods|datasets")],
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    plugins: Plugins = None,
) -> None:
    """List the methods or the datasets."""
    is_methods = resolve_name(kind, ("methods", "datasets"), "list") == "methods"
    rows = _list_methods(plugins or ()) if is_methods else _list_datasets()
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    width = max(len(row["name"]) for row in rows)
    for row in rows:
        if is_methods:
            tags = row["inputs"] if row["in_all"] else [*row["inputs"], "not in --all"]
        else:
            tags = ["in --all"] if row["in_all"] else []
        print(f"{row['name']:{width}}  {row['summary']}" + (f"  [{', '.join(tags)}]" if tags else ""))


def _list_methods(plugins: Iterable[Path]) -> list[dict[str, Any]]:
    from harness.registry.configs import serialize_config
    from harness.registry.plugins import load_methods

    return [
        {
            "name": method.name,
            "summary": method.summary,
            "inputs": list(method.inputs),
            "deterministic": method.deterministic,
            "uses_gpu": method.uses_gpu,
            "in_all": not method.on_request,
            "config": serialize_config(method.config),
            "citation": method.citation,
        }
        for method in load_methods(plugins).values()
    ]


def _list_datasets() -> list[dict[str, Any]]:
    from harness_datasets.catalog import DATASET_REGISTRY, MAIN_DATASETS

    return [
        {"name": card.name, "summary": card.summary, "credit": card.credit, "in_all": card.name in MAIN_DATASETS}
        for card in DATASET_REGISTRY.values()
    ]
