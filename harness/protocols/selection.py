"""Selects a run's methods and their overrides, and enumerates the points of a sweep."""

import re
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from harness.options import RunOptions
from harness.registry.configs import convert_value, get_field_types, list_config_fields, resolve_config
from harness.registry.plugins import check_definition, load_methods
from harness_datasets.catalog import MAIN_DATASETS, format_reference, get_dataset_options, split_reference
from harness_datasets.support.errors import InputError, resolve_name
from harness_methods.contract import Method

MAX_SWEEP_POINTS = 1000
SEED_COUNT = "seed_count"


@dataclass(frozen=True, eq=False)
class SelectedMethod:
    method: Method[Any]
    overrides: dict[str, Any]
    tuned_on: list[str]


def select_methods(options: RunOptions, known: dict[str, Method[Any]] | None = None) -> list[SelectedMethod]:
    """Return the selected methods, sorted by name. All names and values are validated before data is loaded."""
    known = known or load_methods(options.plugins)
    selected: dict[str, Method[Any]] = {}
    for entry in options.methods or [method for method in known.values() if not method.on_request]:
        if isinstance(entry, Method):
            check_definition(entry)
            methods = [entry]
        else:
            methods = [known[resolve_name(name, known, "method")] for name in entry.split(",")]
        for method in methods:
            if selected.setdefault(method.name, method) is not method:
                raise InputError(f"Two methods are named {method.name!r}. Give each its own name.")
    names = (known | selected).keys()
    overrides = _group_overrides_by_method(options, selected, names)
    tuned_on = {resolve_name(name, names, "method"): parse_marks(marks) for name, marks in options.tuned_on.items()}
    for name, method in selected.items():
        resolve_config(method, options.budget, overrides=overrides[name])
    return [
        SelectedMethod(method, overrides[name], tuned_on.get(name, [])) for name, method in sorted(selected.items())
    ]


def parse_marks(marks: str | Sequence[str]) -> list[str]:
    """Return the sorted, distinct `marks`, given as a list or as the comma-separated value of --tuned-on."""
    return sorted({mark.strip() for mark in (marks.split(",") if isinstance(marks, str) else marks)} - {""})


def _group_overrides_by_method(
    options: RunOptions, selected: dict[str, Method[Any]], names: Collection[str]
) -> dict[str, dict[str, Any]]:
    fields = {name: list_config_fields(method) for name, method in selected.items()}
    overrides: dict[str, dict[str, Any]] = {name: {} for name in selected}
    for key in sorted(options.overrides, key=lambda key: "." in key):
        owner, _, field_spelling = key.rpartition(".")
        # A protocol may configure more methods than `-m` narrows it to.
        owners = {resolve_name(owner, names, "method")} & selected.keys() if owner else selected.keys()
        if owners:
            choices = sorted({field for name in owners for field in fields[name]})
            field = resolve_name(field_spelling, choices, f"setting of {owner}" if owner else "setting")
            for name in owners:
                if field in fields[name]:
                    overrides[name][field] = options.overrides[key]
    return overrides


def iterate_sweep_points(
    options: RunOptions, methods: list[Method[Any]]
) -> Iterator[tuple[RunOptions, dict[str, Any]]]:
    """Yield the options and the swept values for each point of the sweep. Without a sweep there is one point."""
    references = [split_reference(reference) for reference in options.datasets or MAIN_DATASETS]
    axes = dict(_parse_sweep_axis(key, values, options, methods) for key, values in options.sweep.items())
    if (point_count := prod(map(len, axes.values()))) > MAX_SWEEP_POINTS:
        raise InputError(f"A sweep may have {MAX_SWEEP_POINTS:,} points at most, got {point_count:,}.")
    for values in product(*axes.values()):
        point, point_options = dict(zip(axes, values, strict=True)), replace(options, sweep={})
        dataset_options = {
            key.removeprefix("dataset."): value for key, value in point.items() if key.startswith("dataset.")
        }
        if dataset_options:
            point_options = replace(
                point_options, datasets=[format_reference(name, rest | dataset_options) for name, rest in references]
            )
        settings = {key: value for key, value in point.items() if key != SEED_COUNT and not key.startswith("dataset.")}
        overrides = {**options.overrides, **settings}
        yield replace(point_options, overrides=overrides, seed_count=point.get(SEED_COUNT, options.seed_count)), point


def _parse_sweep_axis(
    key: str, raw_values: Any, options: RunOptions, methods: list[Method[Any]]
) -> tuple[str, list[Any]]:
    """Return `key` as `seed_count`, `dataset.OPTION`, `SETTING` or `METHOD.SETTING`, and its converted values."""
    types: dict[str, Any] = {SEED_COUNT: int}
    for method in methods:
        for name in list_config_fields(method):
            types[name] = types[f"{method.name}.{name}"] = get_field_types(method)[name]
    options_per_dataset = [get_dataset_options(reference) for reference in options.datasets or MAIN_DATASETS]
    dataset_option_types = {
        name: type(value)
        for name, value in options_per_dataset[0].items()
        if all(name in each for each in options_per_dataset)
    }
    types |= {f"dataset.{name}": value_type for name, value_type in dataset_option_types.items()}
    name = resolve_name(str(key), [*types, *dataset_option_types], "setting, or option of every dataset, to sweep")
    if name in dataset_option_types and name in types:
        raise InputError(f"{name} is both a setting and a dataset option. Sweep dataset.{name} or METHOD.{name}.")
    name = name if name in types else f"dataset.{name}"
    field = name.rpartition(".")[2]
    fixed_fields = {each.rpartition(".")[2].replace("-", "_").casefold() for each in options.overrides}
    if (name == SEED_COUNT and options.seed_count) or (field in fixed_fields and not name.startswith("dataset.")):
        raise InputError(f"{field} is both swept and fixed. Leave one out.")
    # Commas inside brackets belong to a value, as in widths=[8,8],[16].
    items = re.findall(r"\[[^\]]*\]|[^,\s][^,]*", raw_values) if isinstance(raw_values, str) else raw_values
    if not isinstance(items, Collection) or not len(items):
        raise InputError(f"The sweep of {key} needs a list of values, as in {key}=1,2,3.")
    values = [convert_value(value.strip() if isinstance(value, str) else value, types[name], name) for value in items]
    return name, [value for index, value in enumerate(values) if value not in values[:index]]


def get_git_commit(files: list[str]) -> str:
    """Return the git commit of the repository that holds `files[0]`, with `-dirty` if any of `files` is modified."""

    def run_git(*arguments: str) -> str:
        command = ["git", "-C", str(Path(files[0]).parent), "--literal-pathspecs", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()

    with suppress(OSError, subprocess.SubprocessError):
        if files and run_git("ls-files", "--", files[0]):
            repository_files = [
                file for file in files if Path(file).resolve().is_relative_to(run_git("rev-parse", "--show-toplevel"))
            ]
            commit = run_git("rev-parse", "--verify", "--quiet", "HEAD")
            return f"{commit}-dirty" if run_git("status", "-s", "--", *repository_files) else commit
    return ""
