"""Resolves a method's config from its dataset, the budget and the user's settings."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any, get_type_hints

from harness.options import BUDGETS
from harness.registry.plugins import get_import_scope
from harness_datasets.support.errors import InputError, resolve_name
from harness_methods.contract import Method


def resolve_config(
    method: Method[Any], budget: str = "paper", dataset: str = "", overrides: Mapping[str, Any] | None = None
) -> Any:
    """Return `method.config` with the values for `dataset`, then `budget`, then `overrides` applied."""
    values = dict(method.per_dataset.get(dataset.partition(":")[0], {}))
    values |= {"paper": {}, "standard": method.standard, "quick": method.quick}[resolve_name(budget, BUDGETS, "budget")]
    for key, value in (overrides or {}).items():
        name = resolve_name(key, list_config_fields(method), f"setting of {method.name}")
        values[name] = convert_value(value, get_field_types(method)[name], f"{method.name}.{name}")
    try:
        return dataclasses.replace(method.config, **values)
    except ValueError as error:
        raise InputError(f"Invalid setting for {method.name}: {error}") from error


def list_config_fields(method: Method[Any]) -> list[str]:
    return [field.name for field in dataclasses.fields(method.config) if field.init]


def get_field_types(method: Method[Any]) -> dict[str, Any]:
    """Return the config's type hints, including bounds such as `Annotated[int, Ge(1)]`."""
    with get_import_scope(method).activate():
        return get_type_hints(type(method.config), include_extras=True)


def serialize_config(config: Any) -> dict[str, Any]:
    """Return `config` as JSON values, with lists for tuples, as a record stores it."""
    return json.loads(json.dumps(dataclasses.asdict(config)))


def parse_assignments(assignments: Iterable[str], flag: str = "--set") -> dict[str, str]:
    """Parse the `key=value` arguments of `flag`. Values remain strings until their types are known."""
    values: dict[str, str] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"{flag} {assignment!r} has no value. Write it as key=value or method.key=value.")
        if values.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key} twice, as {values[key]!r} and as {value!r}.")
    return values


def convert_value(value: Any, target_type: Any, label: str) -> Any:
    """Return `value` converted to the type `kind`. `label` names the value in an error.

    A string may also denote a tuple, as `[1, 2]` or `1,2`, or None, as `null`.
    """
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    interpretations = [value]
    if isinstance(value, str):
        if value.strip().casefold() in ("null", "none"):
            interpretations.insert(0, None)
        interpretations.append([part.strip(" '\"") for part in value.strip("[]() ").split(",") if part.strip()])
    adapter = TypeAdapter(target_type, config=ConfigDict(allow_inf_nan=False))
    error_messages = []
    for interpretation in interpretations:
        try:
            return adapter.validate_python(interpretation)
        except ValidationError as error:
            error_messages.append(error.errors()[0]["msg"])
    raise InputError(f"{label} cannot be {value!r}. {error_messages[0]}.")
