"""The options of a run, declared once for the command line, protocol files and the Python API."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from harness_datasets.support.errors import InputError, resolve_name

if TYPE_CHECKING:
    from harness_methods.contract import Method

BUDGETS = ("paper", "standard", "quick")
DEVICES = ("auto", "cpu", "cuda")
MAX_TRIALS = 1_000_000
MAX_WORKERS = 10_000
ALL_COMMANDS = ("run", "tune", "import")
REPRODUCE_OPTIONS = (
    *("datasets", "plugins", "features", "overrides"),
    *("address", "device", "workers", "timeout", "wait_for_nodes", "inline"),
)
"""The options that `harness reproduce` takes. The records supply the others."""


class Option(NamedTuple):
    kind: type
    """The type of a value on the command line. `list` and `dict` are options that can be repeated."""
    help: str
    metavar: str | None = None
    flags: tuple[str, ...] = ()
    default_text: str = ""
    """The text that --help shows in place of the default value."""
    limits: tuple[float, float] | None = None
    commands: tuple[str, ...] = ("run", "tune")
    is_placement: bool = False
    """Whether it only controls where or how trials run, and so cannot affect their results."""


def _declare_option(default: Any, *arguments: Any, **keywords: Any) -> Any:
    metadata = {"option": Option(*arguments, **keywords)}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def _declare_placement_option(default: Any, *arguments: Any, **keywords: Any) -> Any:
    return _declare_option(default, *arguments, **keywords, is_placement=True)


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """Which methods run, and with which configs. With no methods named, all run."""

    methods: Sequence[str | Method[Any]] = _declare_option((), list, "A method.", "NAME", ("--method", "-m"))
    plugins: Sequence[str | Path] = _declare_option((), list, "A Python file with methods.", "FILE", ("--plugin",))
    features: str | None = _declare_option(
        None, str, "glove, corpus, probe, a vector file or a model.", default_text="the dataset's own"
    )
    overrides: Mapping[str, Any] = _declare_option(
        {}, dict, "Fix a value in a config.", "[METHOD.]KEY=VALUE", ("--set",)
    )
    """By `key` for every method that has the field, or by `method.key`, which wins."""
    sweep: Mapping[str, Any] = _declare_option(
        {}, dict, "Run each value of a setting, of seed-count or of a dataset option.", "KEY=A,B,C", commands=("run",)
    )
    tuned_on: Mapping[str, Sequence[str]] = _declare_option(
        {}, dict, "Mark a config as tuned, with the marks in a search's config file.", "METHOD=MARK,MARK"
    )
    """By method: the marks of the gold labels that its config was chosen on."""
    searches: Sequence[Mapping[str, Any]] = ()
    """The fields of a `SearchSummary` for each search that a tuned config file names."""


@dataclass(frozen=True, kw_only=True)
class ProtocolOptions:
    """The tasks that the methods get. With no datasets named, the main ones are used."""

    datasets: Sequence[str] = _declare_option(
        (),
        list,
        "A dataset's name or path, or wide for all public ones.",
        "NAME|PATH",
        ("--dataset", "-d"),
        commands=ALL_COMMANDS,
    )
    budget: str = _declare_option("paper", str, "How long to train.", "|".join(BUDGETS))
    repeats: int = _declare_option(3, int, "Trials for each method, config and dataset.", limits=(1, MAX_TRIALS))
    seed_entities: str | Mapping[str, Sequence[str]] = _declare_option(
        "fixed", str, "Where they come from.", "fixed|random|FILE", commands=ALL_COMMANDS
    )
    random_seeds: int | None = _declare_option(
        None,
        int,
        "Also run each drawn list with this many random seeds, to split the variance.",
        "N",
        limits=(2, 1000),
        commands=("run",),
    )
    queries: str | int | Mapping[str, Sequence[Sequence[str]]] | None = _declare_option(
        None,
        str,
        "Answer queries: N drawn for each category, or those of a file. 0 for none.",
        "N|FILE",
        default_text="the dataset's own, if any",
        commands=ALL_COMMANDS,
    )
    seed_count: int | None = _declare_option(
        None,
        int,
        "Seed entities in a category or a query.",
        default_text="as listed",
        limits=(1, 10**6),
        commands=ALL_COMMANDS,
    )
    iterations: int = _declare_option(20, int, "Iterations in a trial.", limits=(1, 100_000), commands=ALL_COMMANDS)
    picks_per_iteration: int = _declare_option(
        10, int, "The quota of each category.", limits=(1, 10**6), commands=ALL_COMMANDS
    )


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """Where and how trials run and are stored. Every value is picklable, so a child process can receive it."""

    out: str | Path = _declare_placement_option(
        "results", str, "The result directory, or an s3:// or gs:// URL.", "DIR", commands=ALL_COMMANDS
    )
    address: str | None = _declare_placement_option(
        None, str, "Join a Ray cluster.", "HOST:PORT|auto", default_text="a private Ray on loopback"
    )
    device: str = _declare_placement_option("auto", str, "For neural methods and encoders.", "|".join(DEVICES))
    workers: int | None = _declare_placement_option(
        None, int, "The maximum number of concurrent trials.", default_text="as many as fit", limits=(1, MAX_WORKERS)
    )
    threads: int = _declare_option(1, int, "CPU cores for each trial.", limits=(1, 1024))
    trials_per_gpu: int | None = _declare_placement_option(
        None,
        int,
        "Trials that share one GPU.",
        default_text="1",
        limits=(1, 64),
    )
    timeout: float | None = _declare_placement_option(
        None, float, "End a trial or a preparation that runs this long.", "SECONDS", limits=(0.001, 10**8)
    )
    retries: int = _declare_placement_option(2, int, "New attempts after a crash or a lost node.", limits=(0, 100))
    wait_for_nodes: float | None = _declare_placement_option(
        None, float, "How long to wait when no node of a cluster can take a trial.", "SECONDS", limits=(0, 10**8)
    )
    force: bool = _declare_placement_option(
        False, bool, "Run stored trials again, and replace them.", commands=("run",)
    )
    inline: bool = _declare_placement_option(
        False, bool, "Run in this process, without Ray, as for a debugger.", commands=("run",)
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(ExecutionOptions, ProtocolOptions, MethodOptions):
    """All the options of a run. docs/running.md explains each."""

    def __post_init__(self) -> None:
        device = "cuda" if self.device.strip().casefold() == "gpu" else self.device
        object.__setattr__(self, "device", resolve_name(device, DEVICES, "device"))
        object.__setattr__(self, "budget", resolve_name(self.budget, BUDGETS, "budget"))
        object.__setattr__(self, "datasets", _expand_dataset_groups(self.datasets))
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            if value is not None and option.limits and not option.limits[0] <= value <= option.limits[1]:
                raise InputError(
                    f"{get_flag(name)} must be from {option.limits[0]} to {option.limits[1]:,}, not {value}."
                )
        if self.inline and self.address:
            raise InputError("--inline runs in this process, so it cannot go with --address. Leave one out.")

    @property
    def execution(self) -> ExecutionOptions:
        return ExecutionOptions(**{each.name: getattr(self, each.name) for each in fields(ExecutionOptions)})

    def format_command(self, command: str) -> str:
        """Return the `harness COMMAND` line that requests the same trials as these options."""
        arguments = ["harness", command]
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            if option.is_placement or not (value or value == 0) or value == getattr(RunOptions, name, None):
                continue
            if option.kind is dict:
                value = [f"{key}={_format_value(item)}" for key, item in value.items()]
            for item in value if option.kind in (list, dict) else [value]:
                arguments += [get_flag(name), _format_value(item)]
        if command == "run" and not (self.methods or self.datasets):
            arguments.append("--all")
        return shlex.join(arguments)


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(RunOptions) if each.metadata}


def get_flag(name: str) -> str:
    """Return the command-line flag of the option `name`."""
    return next(iter(OPTIONS[name].flags), f"--{name.replace('_', '-')}")


def _expand_dataset_groups(references: Sequence[str]) -> Sequence[str]:
    """Return `references` with each group replaced by its datasets, which inherit the group's options.

    A directory that has a group's name is written as ./wide.
    """
    if not references:
        return references
    from harness_datasets.catalog import DATASET_GROUPS, format_reference, split_reference

    names = []
    for reference in references:
        source, options = split_reference(reference)
        names += [format_reference(name, options) for name in DATASET_GROUPS.get(source.casefold(), ())] or [reference]
    return references if names == list(references) else names


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "MAPPING"
    if isinstance(value, list | tuple):
        return ",".join(map(_format_value, value))
    return str(value.name if hasattr(value, "expand") else value)
