"""Runs a stored row again in a temporary directory, and compares the new trials with the stored ones."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from harness.analysis.grouping import RowFilter, build_leaderboards, resolve_row_name
from harness.analysis.leaderboard import LeaderboardEntry
from harness.analysis.metrics import PickCounts
from harness.options import RunOptions
from harness.protocols.tasks import get_dataset_name_and_source
from harness.records.locations import write_file
from harness.records.paths import HASHED_VALUE, hash_paths_in_value
from harness.records.record import IMPORTED, Record, Status, TrialSpec
from harness.records.sources import get_source_directory, read_source
from harness.records.store import DirectoryPath, ResultSet, ResultStore
from harness.registry.configs import list_config_fields, resolve_config, serialize_config
from harness.registry.plugins import load_methods, load_plugin
from harness.running.driver import run_plan
from harness.running.observer import Observer
from harness.running.planning.planner import plan_run
from harness_datasets.catalog import split_reference
from harness_datasets.support.errors import InputError
from harness_datasets.support.hashes import compute_digest
from harness_methods.contract import Method

HASH_DESCRIPTIONS = {
    "code": "code or its libraries",
    "graph": "graph",
    "gold": "gold labels",
    "corpus": "sentences",
    "features": "features",
    "prepared": "preparation's inputs",
}


class TrialComparison(NamedTuple):
    name: str
    dataset: str
    repeat: int
    random_seed: int
    agrees: bool
    """Whether each pick has the same category and iteration, and in a query the same rank."""
    shared_picks: float | None
    """The percentage of the larger trial's picks that both made, in any iteration. None if the new trial failed."""
    stored_score: float
    score: float | None
    differences: dict[str, tuple[Any, Any]]
    """The stored and the new value of each hash, config field and part of the environment that differs."""
    error: str


def reproduce_row(
    row: str | Method[Any],
    directories: DirectoryPath | Iterable[DirectoryPath],
    changes: Mapping[str, Any],
    observer: Observer,
    repeats: int | None = None,
    run_stored_code: bool = False,
) -> list[TrialComparison]:
    """Run the first `repeats` of `row` on each of its datasets, with the options `changes`, and compare each trial.

    `row` is a method's name, a row's whole name, or a Method to run in place of the stored source.
    """
    if repeats is not None and repeats < 1:
        raise InputError(f"--repeats must be at least 1, got {repeats}.")
    results, name = ResultSet(directories), row if isinstance(row, str) else row.name
    references = {_get_dataset_name(reference): reference for reference in changes.get("datasets", ())}
    row_filter = RowFilter(datasets=list(references)).include_named_rows(name)
    leaderboards = build_leaderboards(results.records, results.requests, row_filter).leaderboards
    name = resolve_row_name(name, leaderboards)
    # A row that also has a held-back table counts once, with the scores of its first table.
    entries = {entry.setting.identity: entry for table in leaderboards[::-1] for entry in table.find_entries(name)}
    with tempfile.TemporaryDirectory() as scratch:
        runs = []
        for index, entry in enumerate(reversed(entries.values())):
            directory, records = Path(scratch, str(index)), entry.records[:repeats]
            plugins = changes.get("plugins", ())
            method = _load_method(row, records[0], results, plugins, directory / "source", run_stored_code)
            dataset = references.get(entry.setting.dataset, entry.setting.dataset)
            runs.append((entry, records, _build_options(records, method, dataset, changes, directory / "results")))
        return [comparison for run in runs for comparison in _run_and_compare(*run, results, observer)]


def _get_dataset_name(reference: str) -> str:
    is_path = Path(split_reference(reference)[0]).expanduser().exists()
    return get_dataset_name_and_source(reference)[0] if is_path else reference


def _load_method(
    row: str | Method[Any],
    record: Record,
    results: ResultSet,
    plugins: Iterable[str | Path],
    directory: Path,
    run_stored_code: bool,
) -> Method[Any]:
    """Return the method of `record`: the caller's, or else that of the stored source, which is put in `directory`."""
    name = record.setting.method
    if record.setting.budget == IMPORTED:
        raise InputError(f"The picks of {name} were imported, so there is no method to run.")
    if isinstance(row, Method):
        return row
    if record.source.partition("/")[2] and not plugins:
        result_directory = results.get_directory(record.key)
        if not run_stored_code:
            raise InputError(
                f"{name} would run the code in {get_source_directory(result_directory, record.source)}, with your "
                "permissions. If you trust it, add --run-stored-code. To run your own copy, name it with --plugin."
            )
        source = read_source(result_directory, record.source)
        for path, content in source.files.items():
            write_file(directory / path, content)
        try:
            methods = {method.name: method for method in load_plugin(directory / source.plugin_file)}
        except InputError as error:
            raise InputError(f"{error}. Only Python files are stored. Name a complete copy with --plugin.") from error
    else:
        methods = load_methods(plugins)
    if name not in methods:
        raise InputError(f"No stored or installed plugin defines {name}. Name its file with --plugin.")
    if methods[name].on_request and not run_stored_code:
        raise InputError(
            f"{name} may cost money or contact the server that its stored config names. Check the config in "
            f"records/{record.key}.json, and add --run-stored-code."
        )
    return methods[name]


def _build_options(
    records: list[Record], method: Method[Any], dataset: str, changes: Mapping[str, Any], output_directory: Path
) -> RunOptions:
    """Return the options of a run that includes the trials of `records`."""
    record, setting = records[0], records[0].setting
    values: dict[str, Any] = {
        "budget": setting.budget,
        "features": None if setting.own_features else setting.features,
        "repeats": max(each.repeat for each in records) + 1,
        "picks_per_iteration": setting.picks_per_iteration,
        "tuned_on": {method.name: setting.tuned_on},
        "threads": record.environment.get("threads", 1),
        "device": "cpu" if record.environment.get("device") == "cpu" else "auto",
    }
    # A record has its seed entities as text, so the file that they came from is not needed.
    if setting.queries:
        values["queries"] = {}
        for category, names in zip(record.tally["categories"], record.seed_entities.values(), strict=True):
            values["queries"].setdefault(category, []).append(names)
    elif setting.seed_entities in ("fixed", "random"):
        values |= {"seed_entities": setting.seed_entities, "seed_count": setting.seed_count, "queries": "0"}
    else:
        values["seed_entities"] = record.seed_entities
    if not setting.queries:
        values["iterations"] = setting.iterations
    overrides = _restore_config(method, setting, changes.get("overrides", {}))
    fixed_values = {"methods": [method], "plugins": (), "datasets": [dataset], "overrides": overrides}
    return RunOptions(**{**values, **changes, **fixed_values}, out=output_directory)


def _restore_config(method: Method[Any], setting: TrialSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides that give `method` its stored config, even if its defaults have changed, then `given`."""
    defaults = hash_paths_in_value(serialize_config(resolve_config(method, setting.budget, setting.dataset)))
    given = {key.rpartition(".")[2].replace("-", "_").casefold(): value for key, value in given.items()}
    names = (name for name in list_config_fields(method) if name in setting.config and name not in given)
    stored = {name: setting.config[name] for name in names if setting.config[name] != defaults[name]}
    for name, value in stored.items():
        if HASHED_VALUE.search(repr(value)):
            raise InputError(f"{name} is a path or a URL, which is stored as {value!r}. Give it with --set {name}=….")
    return stored | given


def _run_and_compare(
    entry: LeaderboardEntry, records: list[Record], options: RunOptions, results: ResultSet, observer: Observer
) -> Iterator[TrialComparison]:
    def compute_score(record: Record) -> float:
        return float(PickCounts.from_tallies([record.tally], record.setting.picks_per_iteration, entry.labels).score[0])

    plan, trial_ids = plan_run(options), {(record.repeat, record.random_seed) for record in records}
    plan = replace(plan, missing=[trial for trial in plan.missing if (trial.repeat, trial.random_seed) in trial_ids])
    new_records = {(new.repeat, new.random_seed): new for new in run_plan(plan, observer).load_records()}
    for old in records:
        # A skipped method has one record for all repeats, and so has one that has become deterministic.
        new = new_records.get((old.repeat, old.random_seed)) or new_records[min(new_records)]
        identity = entry.name, old.setting.dataset, old.repeat, old.random_seed
        if new.status != Status.DONE:
            yield TrialComparison(*identity, False, None, compute_score(old), None, {}, f"{new.status}: {new.message}")
            continue
        old_picks, new_picks = _read_final_picks(results, old), _read_final_picks(ResultStore(options.out), new)
        old_entities, new_entities = ({pick[:3] for pick in picks} for picks in (old_picks, new_picks))
        agrees, entity_count = old_picks == new_picks, max(len(old_entities), len(new_entities))
        shared_picks = 100 * len(old_entities & new_entities) / entity_count if entity_count else 100.0
        scores = compute_score(old), compute_score(new)
        yield TrialComparison(*identity, agrees, shared_picks, *scores, _find_differences(old, new), "")


def _read_final_picks(store: ResultSet | ResultStore, record: Record) -> set[tuple[Any, ...]]:
    rows, columns = store.read_picks(record.key).to_pylist(), ("category", "query", "entity", "iteration", "place")
    return {tuple(map(row.get, columns)) for row in rows if row["final"]}


def _find_differences(old: Record, new: Record) -> dict[str, tuple[Any, Any]]:
    def describe(record: Record) -> dict[str, Any]:
        setting, environment = record.setting, dict(record.environment)
        environment.pop("host", None)
        return {
            **{f"hash of the {text}": setting.hashes.get(name) for name, text in HASH_DESCRIPTIONS.items()},
            "hash of the seed entities": compute_digest(list(record.seed_entities.values())),
            "hash of the inputs read": compute_digest(record.opened),
            **{f"config.{name}": value for name, value in setting.config.items()},
            **environment.pop("versions", {}),
            **environment,
        }

    before, after = describe(old), describe(new)
    return {name: (before.get(name), after.get(name)) for name in before | after if before.get(name) != after.get(name)}
