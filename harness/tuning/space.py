"""Resolves a search space from the method's own and the user's changes."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.protocols.protocol_files import read_yaml_mapping
from harness.registry.configs import convert_value, get_field_types, list_config_fields
from harness_datasets.support.errors import InputError, resolve_name
from harness_methods.contract import Choice, Method, Range

SearchSpace = dict[str, Choice | Range]
SpaceChanges = str | os.PathLike[str] | Mapping[str, Any] | None


def resolve_space(
    method: Method[Any], changes: SpaceChanges, fixed: Collection[str], other_methods: Sequence[Method[Any]] = ()
) -> SearchSpace:
    """Return `method.search_space` without the `fixed` fields and with `changes`, a YAML path or a mapping.

    A key of `changes` is FIELD or METHOD.FIELD, which wins. One that concerns only `other_methods` is ignored.
    """
    space = {name: domain for name, domain in method.search_space.items() if name not in fixed}
    if isinstance(changes, str | os.PathLike):
        path = Path(changes).expanduser()
        origin, entries = str(changes), read_yaml_mapping(path, "search space", example="alpha: [0.5, 0.9]")
    else:
        origin, entries = "The search space", dict(changes or {})
    try:
        for name, entry in _select_entries(entries, method, other_methods).items():
            if entry is None:
                space.pop(name, None)
            elif name in fixed:
                raise InputError(f"{name} is also fixed by --set or --config. Search it or fix it, not both.")
            else:
                space[name] = _parse_domain(entry, get_field_types(method)[name], name)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
    if not space:
        settings = ", ".join(list_config_fields(method)) or "none"
        raise InputError(f"{method.name} has nothing to search. Give a space with --space. Its settings: {settings}.")
    # Options are converted to JSON values, as the journal stores them. `resolve_config` restores their types.
    return {
        name: Choice(tuple(json.loads(json.dumps(domain.options)))) if isinstance(domain, Choice) else domain
        for name, domain in sorted(space.items())
    }


def _select_entries(
    entries: Mapping[Any, Any], method: Method[Any], other_methods: Sequence[Method[Any]]
) -> dict[str, Any]:
    """Return those `entries` that apply to `method`, by field name."""
    fields = {each.name: list_config_fields(each) for each in (method, *other_methods)}
    selected = {}
    for key in sorted(entries, key=lambda key: "." in str(key)):
        owner, _, spelling = str(key).rpartition(".")
        owners = [resolve_name(owner, fields, "method to tune")] if owner else list(fields)
        choices = sorted({field for each in owners for field in fields[each]})
        name = resolve_name(spelling, choices, f"setting of {' or '.join(owners)}")
        if method.name in owners and name in fields[method.name]:
            selected[name] = entries[key]
    return selected


def _parse_domain(entry: Any, field_type: Any, name: str) -> Choice | Range:
    if isinstance(entry, Range):
        entry = vars(entry)
    if not isinstance(entry, Mapping):
        options = entry.options if isinstance(entry, Choice) else entry if isinstance(entry, list | tuple) else [entry]
        if not options:
            raise InputError(f"{name} has no value to try.")
        return Choice(tuple(convert_value(option, field_type, name) for option in options))
    parts = {resolve_name(str(key), ("low", "high", "log"), f"key of {name}"): value for key, value in entry.items()}
    # The field's type decides between integers and reals, however the ends are written.
    low, high = (convert_value(parts[end], field_type, name) if end in parts else None for end in ("low", "high"))
    if not (isinstance(low, int | float) and isinstance(high, int | float) and low <= high):
        raise InputError(
            f"The range of {name} needs two numbers in order, as in {{low: 1, high: 10}}, got {low} and {high}."
        )
    log = convert_value(parts.get("log", False), bool, f"log of {name}")
    if log and low <= 0:
        raise InputError(f"The range of {name} is logarithmic, so it must start above 0, got low={low}.")
    return Range(low, high, log)
