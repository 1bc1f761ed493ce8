"""A protocol: the options of a run as a YAML file. docs/protocols.md documents the format."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from harness.options import OPTIONS, RunOptions
from harness.records.locations import BucketPath, Location, list_files, parse_location
from harness.records.paths import hash_paths_in_value
from harness.records.record import SearchSummary
from harness.records.tuned_values import TunedValues, select_searched_values
from harness.registry.configs import convert_value, parse_assignments
from harness_datasets.catalog import DATASET_GROUPS, DATASET_REGISTRY, format_reference, split_reference
from harness_datasets.features.vectors import BUILT_IN_FEATURES
from harness_datasets.support.errors import InputError, resolve_name


class _UniqueKeyLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Reject duplicate keys, of which YAML would silently keep the last."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml_mapping(path: Location, description: str, example: str) -> dict[Any, Any]:
    """Return the YAML mapping in `path`. `description` and `example` are used in error messages."""
    try:
        content = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except OSError as error:
        raise InputError(f"Cannot read the {description} {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no options. Write one on each line, as in `{example}`.")
    return content


LIST_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.kind is list)
SCALAR_OPTION_TYPES = {name: option.kind for name, option in OPTIONS.items() if option.kind not in (list, dict)}
SECTIONS = ("all", "set", "config", "sweep", "tuned_on", "searches")


def convert_scalar_option(name: str, value: Any) -> Any:
    """Return `value`, from a protocol file or from Python, converted to the type of option `name`."""
    if name == "seed_entities" and isinstance(value, Mapping):
        names_by_category = {key: [names] if isinstance(names, str) else names for key, names in value.items()}
        return convert_value(names_by_category, dict[str, list[str]], name)
    if name == "queries" and isinstance(value, Mapping):
        return convert_value(value, dict[str, list[list[str]]], name)
    if name == "queries" and type(value) is int:
        return str(value)
    if isinstance(value, BucketPath):
        return str(value)
    return convert_value(os.fspath(value) if isinstance(value, os.PathLike) else value, SCALAR_OPTION_TYPES[name], name)


def merge_protocol_options(path: str | Location | None, **given: Any) -> RunOptions:
    """Return the options of the protocol at `path`, overridden by the `given` values that are not None."""
    values = read_protocol(parse_location(path)) if path else {}
    given = {name: value for name, value in given.items() if value is not None}
    overridden_fields = {key.replace("-", "_").casefold() for key in given.get("overrides", {})}
    protocol_overrides = {
        key: value
        for key, value in values.get("overrides", {}).items()
        if key.rpartition(".")[2].replace("-", "_").casefold() not in overridden_fields
    }
    merged = {
        "overrides": {**protocol_overrides, **given.get("overrides", {})},
        "tuned_on": {**values.get("tuned_on", {}), **given.get("tuned_on", {})},
    }
    return RunOptions(**{**values, **given, **merged})


def list_protocol_options(paths: Sequence[str | Location], **given: Any) -> list[RunOptions]:
    """Return `merge_protocol_options` for each of `paths`, or for `given` alone if there are none."""
    return [merge_protocol_options(path, **given) for path in paths] or [merge_protocol_options(None, **given)]


def get_only_options(runs: Sequence[RunOptions]) -> RunOptions:
    if len(runs) > 1:
        raise InputError(f"A search takes one --config, not {len(runs)}. Run one search for each.")
    return runs[0]


def read_tuned_values(output_directory: Location) -> list[TunedValues]:
    """Return the tuned values in the config files of all searches in `output_directory`."""
    found, directory = [], output_directory / "tuning"
    for path in (directory / name for name in sorted(list_files(directory)) if name.endswith(".yaml")):
        with suppress(InputError):  # A user may keep other YAML there, such as a search space.
            protocol = read_protocol(path)
            for method, marks in protocol["tuned_on"].items():
                overrides = protocol["overrides"].items()
                values = {key.rpartition(".")[2]: each for key, each in overrides if key.rpartition(".")[0] == method}
                found.append(
                    TunedValues(method, select_searched_values(hash_paths_in_value(values), marks, values), marks)
                )
    return found


def get_base_directory(protocol_path: Location) -> Path:
    """Return the directory at which a protocol's relative paths start: its own, or the working one for a bucket."""
    return protocol_path.parent if isinstance(protocol_path, Path) else Path()


def read_protocol(path: Location) -> dict[str, Any]:
    """Return the fields of `RunOptions` that the protocol at `path` sets."""
    content = read_yaml_mapping(path, "protocol", example="repeats: 10")
    try:
        values = _parse_protocol(content, get_base_directory(path))
        RunOptions(**values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return values


def _parse_protocol(content: dict[Any, Any], directory: Path) -> dict[str, Any]:
    spellings = {name: name for name in (*LIST_OPTIONS, *SECTIONS, *SCALAR_OPTION_TYPES)} | {
        name[:-1]: name for name in LIST_OPTIONS
    }
    entries: dict[str, Any] = {}
    for key, value in content.items():
        name = spellings[resolve_name(str(key), spellings, "option")]
        if name in entries:
            raise InputError(f"{name} is given twice.")
        if value is not None:
            entries[name] = value

    def resolve_path(name: str) -> str:
        """Return `name` as a path relative to the protocol's directory, if that exists and is not built in."""
        is_built_in = (
            name.casefold() in (*DATASET_REGISTRY, *DATASET_GROUPS, *BUILT_IN_FEATURES, "fixed", "random")
            or name.isdecimal()
        )
        return str(directory.absolute() / name) if name and not is_built_in and (directory / name).exists() else name

    values = {name: convert_scalar_option(name, entries[name]) for name in SCALAR_OPTION_TYPES if name in entries}
    values |= {
        name: resolve_path(values[name])
        for name in ("features", "seed_entities", "queries")
        if isinstance(values.get(name), str)
    }
    values["methods"] = _convert_to_strings(entries.get("methods", []), "methods")
    values["plugins"] = [resolve_path(name) for name in _convert_to_strings(entries.get("plugins", []), "plugins")]
    references = map(split_reference, _convert_to_strings(entries.get("datasets", []), "datasets"))
    values["datasets"] = [format_reference(resolve_path(source), options) for source, options in references]

    assignments = entries.get("set", {})
    overrides = (
        dict(assignments)
        if isinstance(assignments, Mapping)
        else parse_assignments(_convert_to_strings(assignments, "set"))
    )
    configs = convert_value(entries.get("config", {}), dict[str, dict[str, Any]], "config")
    values["overrides"] = {str(key): value for key, value in overrides.items()} | {
        f"{method}.{key}": value for method, config in configs.items() for key, value in config.items()
    }
    swept = entries.get("sweep", {})
    values["sweep"] = (
        dict(swept) if isinstance(swept, Mapping) else parse_assignments(_convert_to_strings(swept, "sweep"), "sweep")
    )
    tuned_on = entries.get("tuned_on", {})
    if not isinstance(tuned_on, Mapping):
        tuned_on = dict.fromkeys(configs or values["methods"], tuned_on)
    values["tuned_on"] = {str(method): _convert_to_strings(hashes, "tuned_on") for method, hashes in tuned_on.items()}
    values["searches"] = list(map(asdict, convert_value(entries.get("searches", []), list[SearchSummary], "searches")))
    return values


def _convert_to_strings(value: Any, label: str) -> list[str]:
    return convert_value(value if isinstance(value, list) else [value], list[str], label)
