"""The commands as Python functions. Most return a data frame."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

import pandas as pd
import pyarrow as pa

from harness import importer
from harness.analysis.across_datasets import compare_methods_across_datasets
from harness.analysis.error_analysis import build_confusion_rows, build_drift_rows
from harness.analysis.grouping import LeaderboardSet, Names, RowFilter, build_leaderboards
from harness.analysis.pick_metrics import build_category_rows, load_entry_picks
from harness.analysis.rows import ColumnOptions, Row, build_comparison_rows, build_leaderboard_rows
from harness.analysis.trials import build_cost_rows, build_trial_rows
from harness.analysis.variance import build_variance_rows
from harness.expansion.lexicon_files import COLUMNS
from harness.expansion.options import EXPAND_OPTIONS, ExpandOptions
from harness.expansion.pipeline import expand_lexicon
from harness.options import OPTIONS, REPRODUCE_OPTIONS, RunOptions
from harness.progress.plain_progress import PlainProgress
from harness.protocols.protocol_files import (
    SCALAR_OPTION_TYPES,
    convert_scalar_option,
    get_only_options,
    list_protocol_options,
)
from harness.protocols.tasks import build_query_rows, build_seed_list_rows
from harness.records import locations
from harness.records.store import DirectoryPath
from harness.reporting.loading import DEFAULT_DIRECTORY, Results, load_leaderboards
from harness.reporting.overall_tables import CROSSING_HINT
from harness.reproduction import reproduce_row
from harness.running.driver import run_plan
from harness.running.observer import Observer
from harness.running.planning.planner import plan_runs
from harness.tuning.search import Search, SearchResult, plan_searches
from harness.tuning.space import SpaceChanges
from harness_datasets import catalog
from harness_datasets.dataset import Dataset
from harness_datasets.support.errors import InputError, resolve_name
from harness_methods.contract import Method

Location = str | os.PathLike[str]
Methods = str | Method[Any] | Sequence[str | Method[Any]]
Datasets = Location | Sequence[Location]
ResultDirectories = DirectoryPath | Iterable[DirectoryPath]


class Filters(TypedDict, total=False):
    """Filters on the stored rows."""

    methods: Names
    datasets: Names
    budget: str | None
    held_back: bool
    superseded: bool
    against: str | None
    reference: bool


@dataclass(frozen=True, eq=False)
class Tuning:
    best: dict[str, Any] | None
    """The best values. Empty if the default is best, and None if no config completed."""
    config_file: locations.Location | None
    """For `run(config=...)` or `harness run --config`."""
    candidates: pd.DataFrame
    """One row per config tried, with its state and its score on the development labels. Number 0 is the default."""
    held_back: pd.DataFrame
    """The leaderboard of the winner and the default on the held-back labels."""
    complete: bool
    """False if any trial failed or the search was interrupted."""


def run(methods: Methods = (), datasets: Datasets = (), *, quiet: bool = False, **options: Any) -> pd.DataFrame:
    """Run the trials that are not yet stored, and return their leaderboard. Its `missing` column lists failures.

    `options` are `config` and the fields of `RunOptions`, which are the options of `harness run`.
    """
    plans = plan_runs(_list_options("run", methods, datasets, options))
    records = [
        record for plan in plans for record in run_plan(plan, Observer() if quiet else PlainProgress()).load_records()
    ]
    return pd.DataFrame(
        build_leaderboard_rows(
            build_leaderboards(records, [plan.request for plan in plans]).leaderboards, ColumnOptions()
        )
    )


@overload
def tune(method: str | Method[Any], datasets: Datasets = (), **options: Any) -> Tuning: ...
@overload
def tune(method: list[Any] | tuple[Any, ...], datasets: Datasets = (), **options: Any) -> dict[str, Tuning]: ...
def tune(
    method: Methods,
    datasets: Datasets = (),
    *,
    samples: int = 20,
    space: SpaceChanges = None,
    quiet: bool = False,
    **options: Any,
) -> Tuning | dict[str, Tuning]:
    """Search the method's space. `space`, a file or a mapping, changes it. `options` are as for `run`.

    Several methods get one search of `samples` configs each, and the result maps their names to their Tuning.
    """
    from harness.progress.search_progress import run_searches

    searches = plan_searches(_resolve_options("run", method, datasets, options), samples, space)
    results = zip(searches, run_searches(searches, quiet), strict=True)
    tunings = {search.method.name: _make_tuning(search, result) for search, result in results}
    return tunings if isinstance(method, list | tuple) or len(tunings) > 1 else tunings[searches[0].method.name]


def _make_tuning(search: Search, result: SearchResult) -> Tuning:
    candidates = pd.DataFrame(
        {name: getattr(candidate, name) for name in ("number", "state", "score", "progress", "seconds", "message")}
        | {f"config.{name}": value for name, value in candidate.values.items()}
        for candidate in search.journal.candidates
    )
    best = search.journal.best
    held_back = pd.DataFrame(build_leaderboard_rows(result.held_back, ColumnOptions()))
    return Tuning(best.values if best else None, result.config_file, candidates, held_back, result.is_complete)


def reproduce(
    row: str | Method[Any],
    folders: ResultDirectories = "results",
    *,
    repeats: int | None = None,
    run_stored_code: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Run a stored row again, and return for each trial whether its picks agree and what differs."""
    changes = {resolve_name(name, REPRODUCE_OPTIONS, "option"): value for name, value in options.items()}
    changes |= {name: _convert_to_list(changes.get(name)) or () for name in ("datasets", "plugins")}
    return pd.DataFrame(reproduce_row(row, folders, changes, Observer(), repeats, run_stored_code))


def import_picks(
    file: Location,
    name: str,
    dataset: Location,
    *,
    deterministic: bool = False,
    allow_unknown: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Score and store an outside system's picks under `name`, and return its leaderboard row."""
    run_options = _resolve_options("import", (), dataset, options)
    records = importer.import_picks(Path(file).expanduser(), name, run_options, deterministic, allow_unknown).records
    return pd.DataFrame(build_leaderboard_rows(build_leaderboards(records).leaderboards, ColumnOptions()))


def load_dataset(reference: Location) -> Dataset:
    """Return the dataset with the name or path `reference`, including its gold labels."""
    return catalog.load_dataset(os.fspath(reference))


def queries(dataset: Location, queries: Any = None, *, seed_count: int | None = None) -> pd.DataFrame:
    """Return the queries that `run(queries=...)` would use, one per row."""
    options = _resolve_options("run", (), dataset, {"queries": queries, "seed_count": seed_count})
    return pd.DataFrame(build_query_rows(options, logging.getLogger("harness").info))


def draw_seed_lists(dataset: Location, repeats: int = 10, *, seed_count: int | None = None) -> pd.DataFrame:
    """Return the seed entities that `run(seed_entities="random")` would use, one per row."""
    options = {"seed_entities": "random", "repeats": repeats, "seed_count": seed_count}
    return pd.DataFrame(build_seed_list_rows(_resolve_options("run", (), dataset, options)))


def leaderboard(
    folders: ResultDirectories = DEFAULT_DIRECTORY,
    *,
    ks: Sequence[int] = (),
    best_of: int | None = None,
    per_category: bool = False,
    **filters: Unpack[Filters],
) -> pd.DataFrame:
    """Return one row per method and dataset, and per category if `per_category`. Metrics are percentages."""
    results, leaderboard_set = load_leaderboards(folders, RowFilter(**filters))
    column_options = ColumnOptions(ks, best_of=best_of)
    column_options.validate(leaderboard_set.leaderboards)
    if per_category:
        return _make_frame_from_picks(
            lambda leaderboard, picks: build_category_rows(leaderboard, picks, column_options), results, leaderboard_set
        )
    return _make_frame(build_leaderboard_rows(leaderboard_set.leaderboards, column_options), leaderboard_set)


def compare(
    a: str,
    b: str,
    folders: ResultDirectories = DEFAULT_DIRECTORY,
    *,
    across_datasets: bool = False,
    **filters: Unpack[Filters],
) -> pd.DataFrame:
    """Return the test of the score difference `a` - `b` on each table that has both, or one test `across_datasets`."""
    _, leaderboard_set = load_leaderboards(folders, RowFilter(**filters).include_named_rows(a, b))
    if across_datasets:
        return _make_frame([compare_methods_across_datasets(leaderboard_set.leaderboards, a, b)], leaderboard_set)
    return _make_frame(build_comparison_rows(leaderboard_set.leaderboards, a, b), leaderboard_set)


def load_trials(
    folders: ResultDirectories = DEFAULT_DIRECTORY, *, ks: Sequence[int] = (), **filters: Unpack[Filters]
) -> pd.DataFrame:
    """Return one row per trial, with its `repeat`, `random_seed`, `status` and `score`."""
    _, leaderboard_set = load_leaderboards(folders, RowFilter(**filters))
    column_options = ColumnOptions(ks)
    column_options.validate(leaderboard_set.leaderboards)
    return _make_frame(build_trial_rows(leaderboard_set.leaderboards, column_options), leaderboard_set)


def decompose_variance(folders: ResultDirectories = DEFAULT_DIRECTORY, **filters: Unpack[Filters]) -> pd.DataFrame:
    """Return the shares of the seed list and the random seed in the variance of each row run with `random_seeds`."""
    _, leaderboard_set = load_leaderboards(folders, RowFilter(**filters))
    if not (rows := build_variance_rows(leaderboard_set.leaderboards)):
        raise InputError(CROSSING_HINT)
    return _make_frame(rows, leaderboard_set)


def compute_cost(folders: ResultDirectories = DEFAULT_DIRECTORY, **filters: Unpack[Filters]) -> pd.DataFrame:
    """Return each row's `cpu_hours` and `gpu_hours`. No work is in two rows, so a column's sum is the total."""
    _, leaderboard_set = load_leaderboards(folders, RowFilter(**filters))
    return _make_frame(build_cost_rows(leaderboard_set.leaderboards), leaderboard_set)


def confusion(folders: ResultDirectories = DEFAULT_DIRECTORY, **filters: Unpack[Filters]) -> pd.DataFrame:
    """Return, per row and category, the number of picks with each `gold` label and their `share` in percent."""
    return _make_frame_from_picks(build_confusion_rows, *load_leaderboards(folders, RowFilter(**filters)))


def drift(folders: ResultDirectories = DEFAULT_DIRECTORY, **filters: Unpack[Filters]) -> pd.DataFrame:
    """Return the `precision` per row, category and iteration, and the iteration at which `drift_began`."""
    return _make_frame_from_picks(build_drift_rows, *load_leaderboards(folders, RowFilter(**filters)))


def picks(
    folders: ResultDirectories = DEFAULT_DIRECTORY, *, withdrawn: bool = False, **filters: Unpack[Filters]
) -> pd.DataFrame:
    """Return one row per pick of each finished trial. `withdrawn` adds picks that a method later removed."""

    def read_picks(results: Results, key: str) -> pa.Table:
        table = results.read_picks(key)
        return table if withdrawn else table.filter(table["final"])

    tables = _read_trial_tables(read_picks, *load_leaderboards(folders, RowFilter(**filters)))
    if not tables:
        raise InputError("None of these trials finished, so there are no picks. The leaderboard says why.")
    return pa.concat_tables(tables, promote_options="default").to_pandas()


def logs(folders: ResultDirectories = DEFAULT_DIRECTORY, **filters: Unpack[Filters]) -> pd.DataFrame:
    """Return one row per value passed to `runtime.log`, including those of unfinished trials."""
    tables = _read_trial_tables(
        Results.read_logged_values, *load_leaderboards(folders, RowFilter(**filters)), include_failed=True
    )
    columns = ["method", "dataset", "name", "repeat", "key", "metric", "step", "before_yield", "value"]
    return pa.concat_tables(tables).to_pandas() if tables else pd.DataFrame(columns=columns)


def report(
    folders: ResultDirectories = DEFAULT_DIRECTORY,
    out: DirectoryPath | None = None,
    *,
    ks: Sequence[int] = (),
    best_of: int | None = None,
    panel: Names = (),
    rename: Mapping[str, str] | None = None,
    tensorboard: bool = False,
    **filters: Unpack[Filters],
) -> locations.Location:
    """Write the report to `out`, by default `report` in the first of `folders`, and return the HTML page's path."""
    from harness.reporting.html_report import write_report
    from harness.reporting.tensorboard import write_event_files

    results, leaderboard_set = load_leaderboards(folders, RowFilter(**filters))
    column_options = ColumnOptions(ks, best_of=best_of)
    column_options.validate(leaderboard_set.leaderboards)
    first_directory = results.own.directories[0] if results.own else Path(DEFAULT_DIRECTORY)
    output_directory = locations.parse_location(out or first_directory / "report")
    with locations.stage_directory(output_directory) as local_directory:
        page = write_report(results, leaderboard_set, column_options, local_directory, panel, rename or {})
        if tensorboard:
            write_event_files(leaderboard_set.leaderboards, results, local_directory / "tensorboard")
        return output_directory / page.name


def expand(corpus: str | Path, seeds: str | Path, out: str | Path | None = None, **options: Any) -> pd.DataFrame:
    """Return the lexicon, and write it to `out` if given. `options` are the fields of `ExpandOptions`."""
    options |= {"corpus": corpus, "seeds": seeds, "out": out}
    logger = logging.getLogger("harness")
    expand_options = ExpandOptions(
        **{resolve_name(name, EXPAND_OPTIONS, "option"): value for name, value in options.items()}
    )
    rows, suggestions, explanations, _ = expand_lexicon(
        expand_options, lambda line: (logger.warning if line.startswith("Warning") else logger.info)("%s", line)
    )
    frame = pd.DataFrame([{name: getattr(row, name) for name in COLUMNS} | row.notes for row in rows])
    frame.attrs.update(
        method=suggestions.method if expand_options.iterations else None,
        overrides=dict(suggestions.overrides) if expand_options.iterations else {},
        exhausted=list(suggestions.exhausted),
        explanations=explanations,
    )
    return frame


def _resolve_options(command: str, methods: Methods, datasets: Datasets, keywords: Mapping[str, Any]) -> RunOptions:
    return get_only_options(_list_options(command, methods, datasets, keywords))


def _convert_to_list(value: Any) -> list[Any] | None:
    items = [value] if isinstance(value, str | os.PathLike | locations.BucketPath | Method) else value or ()
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items] or None


def _list_options(command: str, methods: Methods, datasets: Datasets, keywords: Mapping[str, Any]) -> list[RunOptions]:
    option_names = {name for name, option in OPTIONS.items() if command in option.commands} - {"methods", "datasets"}
    if command == "run":
        option_names.add("config")
    option_values = {
        resolve_name(name, sorted(option_names), "option"): value
        for name, value in keywords.items()
        if value is not None
    }
    option_values |= {
        name: convert_scalar_option(name, value) for name, value in option_values.items() if name in SCALAR_OPTION_TYPES
    }
    option_values |= {
        "methods": _convert_to_list(methods),
        "datasets": _convert_to_list(datasets),
        "plugins": _convert_to_list(option_values.get("plugins")),
    }
    return list_protocol_options(_convert_to_list(option_values.pop("config", None)) or (), **option_values)


def _make_frame(rows: list[Row], leaderboard_set: LeaderboardSet) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    frame.attrs["hidden"] = leaderboard_set.hidden_count
    return frame


def _make_frame_from_picks(
    make_rows: Callable[..., list[Row]], results: Results, leaderboard_set: LeaderboardSet
) -> pd.DataFrame:
    return _make_frame(
        [
            row
            for leaderboard in leaderboard_set.leaderboards
            for row in make_rows(leaderboard, load_entry_picks(leaderboard, results))
        ],
        leaderboard_set,
    )


def _read_trial_tables(
    read_table: Callable[[Results, str], pa.Table | None],
    results: Results,
    leaderboard_set: LeaderboardSet,
    include_failed: bool = False,
) -> list[pa.Table]:
    """Return `read_table`'s result for each trial, with leading columns that identify the trial."""
    tables: dict[str, pa.Table] = {}
    for leaderboard in leaderboard_set.leaderboards:
        for entry in leaderboard.ranked + leaderboard.unranked:
            for record in entry.records + entry.failures if include_failed else entry.records:
                if record.key not in tables and (table := read_table(results, record.key)) is not None:
                    trial = entry.setting.method, leaderboard.setting.dataset, entry.name, record.repeat, record.key
                    for index, column in enumerate(("method", "dataset", "name", "repeat", "key")):
                        table = table.add_column(index, column, pa.repeat(trial[index], len(table)))
                    tables[record.key] = table
    return list(tables.values())
