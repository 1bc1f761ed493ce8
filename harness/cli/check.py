"""`harness check`."""

from typing import Annotated

import typer

from harness.cli.app import Plugins, app
from harness_datasets.support.errors import InputError, UnavailableError


@app.command()
def check(name: Annotated[str, typer.Argument(metavar="METHOD")], plugins: Plugins = None) -> None:
    """Run the conformance checks that every built-in method passes."""
    from harness.registry.plugins import find_method
    from harness.registry.serialization import MethodBundle
    from harness.registry.side_effects import PatchError
    from harness.running.conformance import check_method
    from harness_datasets.support.terminal import escape_for_terminal
    from harness_methods.contract import SkippedError

    method = find_method(name, plugins or ())
    bundle = MethodBundle(method)
    try:
        outcomes = [*check_method(bundle), ("can be sent to a worker", bundle.get_serialization_error())]
    except PatchError as error:
        outcomes = [("leaves the other methods unchanged", str(error))]
    except (SkippedError, UnavailableError) as error:
        raise InputError(f"{method.name} cannot run on the test graph, so nothing was checked: {error}") from error
    for title, failure in outcomes:
        print(f"ok    {title}" if failure is None else f"FAIL  {title}: {escape_for_terminal(failure)}")
    for reason in bundle.uncacheable_reasons:
        print(escape_for_terminal(f"note  Its stored trials can never be reused, because {reason}."))
    passed_count = sum(failure is None for _, failure in outcomes)
    print(f"{method.name} passed {passed_count} of {len(outcomes)} checks.")
    if passed_count < len(outcomes):
        raise typer.Exit(1)
