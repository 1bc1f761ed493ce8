"""Generates command-line options from the fields of `RunOptions` and `ExpandOptions`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from harness.options import RunOptions

ConfigFiles = Annotated[
    list[Path] | None,
    typer.Option(help="A YAML protocol. Options given here win over it. A run takes several.", metavar="FILE"),
]
Command = Callable[..., None]


def with_run_options(command_name: str) -> Callable[[Command], Command]:
    return with_options(RunOptions, command_name)


def with_options(options_class: type, command_name: str) -> Callable[[Command], Command]:
    """Return a decorator that adds the fields of `options_class` that `command_name` takes as options.

    The command's first argument is a mapping of the options that the user gave.
    """
    option_fields = [
        field for field in fields(options_class) if field.metadata and command_name in field.metadata["option"].commands
    ]
    return with_option_fields(option_fields)


def with_option_fields(option_fields: Sequence[Field[Any]]) -> Callable[[Command], Command]:
    """Return the decorator of `with_options` for the given `option_fields`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            from harness.registry.configs import parse_assignments

            option_values = {}
            for field in option_fields:
                option, value = field.metadata["option"], arguments.pop(field.name)
                if value is not None and value is not False:
                    flag = _list_flags(field)[0]
                    option_values[field.name] = parse_assignments(value, flag) if option.kind is dict else value
            command(option_values, **arguments)

        command_parameters = list(inspect.signature(command).parameters.values())[1:]
        parameters = [
            *(parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in command_parameters),
            *map(_make_parameter, option_fields),
        ]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate


def _list_flags(field: Field[Any]) -> tuple[str, ...]:
    return field.metadata["option"].flags or (f"--{field.name.replace('_', '-')}",)


def _make_parameter(field: Field[Any]) -> inspect.Parameter:
    """Return the Typer parameter for `field`. Its default is None, so that a protocol file can supply the value."""
    option = field.metadata["option"]
    is_repeatable = option.kind in (list, dict)
    is_required = field.default is MISSING and field.default_factory is MISSING
    help_text = f"{option.help} Repeatable." if is_repeatable else option.help
    if default := option.default_text or (field.default is not MISSING and field.default):
        help_text += f"  [default: {default}]"
    typer_option = typer.Option(*_list_flags(field), help=help_text, metavar=option.metavar)
    value_type: Any = (list[str] if is_repeatable else option.kind) | None
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if is_required else None,
        annotation=Annotated[value_type, typer_option],
    )
