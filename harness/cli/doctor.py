"""`harness doctor`."""

import json
from typing import Annotated

import typer

from harness.cli.app import app
from harness_datasets.support.terminal import escape_for_terminal


@app.command()
def doctor(as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False) -> None:
    """Check the versions, devices, Ray, models, cache and data, and suggest a fix for each problem."""
    from harness.cli.diagnostics import ERROR, run_diagnostics

    diagnostics = []
    for diagnostic in run_diagnostics():
        diagnostics.append(diagnostic)
        if not as_json:
            print(escape_for_terminal(f"{diagnostic.level:6}{diagnostic.topic:11}{diagnostic.text}"), flush=True)
            if diagnostic.remedy:
                print(escape_for_terminal(f"{'':17}{diagnostic.remedy}"))
    if as_json:
        print(json.dumps([diagnostic._asdict() for diagnostic in diagnostics], indent=2))
    if any(diagnostic.level == ERROR for diagnostic in diagnostics):
        raise typer.Exit(1)
