"""Turns options into trials: loads the data once, resolves each config, and finds what is already stored."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from harness.analysis.code_history import get_ablation_root
from harness.options import BUDGETS, MAX_TRIALS, OPTIONS, RunOptions
from harness.protocols.protocol_files import read_tuned_values
from harness.protocols.selection import SelectedMethod, get_git_commit, iterate_sweep_points, select_methods
from harness.protocols.tasks import (
    QueryTaskSource,
    SeedTaskSource,
    copy_task,
    get_seed_label,
    make_base_spec,
    make_task_source,
)
from harness.records.locations import parse_location
from harness.records.paths import hash_paths_in_value, redact_paths
from harness.records.record import Request, RequestedRow, SearchSummary, Status, TrialSpec, get_timestamp
from harness.records.scoring import overlaps_tuning_labels
from harness.records.store import ResultStore
from harness.records.tuned_values import collect_tuned_values, find_marks, merge_searches
from harness.registry.configs import resolve_config, serialize_config
from harness.registry.plugins import load_methods
from harness.registry.serialization import ConfiguredMethod, MethodBundle
from harness.running.inputs.freshness import CodeVersion, find_code_version
from harness.running.observer import StderrObserver
from harness.running.planning.devices import choose_device, uses_cluster
from harness.running.planning.plan import Plan, SkippedJob
from harness.running.planning.specs import add_corpus, add_features, list_default_configs
from harness.running.preparation import build_preparation_request
from harness.running.preparation.batches import CallBatch, Reply, map_remotely
from harness.running.processes.process_setup import enforce_timeout
from harness.running.ray.session import run_on_ray
from harness.running.trials.failures import TrialOutcome, TrialTimeout
from harness.running.trials.jobs import Job, Trial
from harness_datasets.catalog import DATASET_REGISTRY, MAIN_DATASETS, load_dataset, split_reference
from harness_datasets.dataset import Dataset
from harness_datasets.features.vectors import NoKnownWordError, load_features
from harness_datasets.queries import QueryBatch, split_task
from harness_datasets.support.errors import InputError, UnavailableError
from harness_datasets.support.hardware import format_gpu_notice, limit_hardware
from harness_datasets.support.remote import use_executor
from harness_datasets.task import Features, Task
from harness_methods.contract import Input, Method, SkippedError

CROSS_CORPUS_FEATURES = "glove"
"""For a method that learns from other corpora, where the dataset's own vectors mean nothing outside its graph."""
MIN_DRY_RUN_REPEATS = 100
"""A dry run builds this many repeats, or as many as are stored, and only counts the rest."""


def plan_runs(runs: Sequence[RunOptions], is_dry_run: bool = False) -> list[Plan]:
    """Return one plan for each group of `runs` that have the same execution options."""
    names = ["threads", *(name for name, option in OPTIONS.items() if option.is_placement and name != "out")]
    groups: defaultdict[Hashable, list[RunOptions]] = defaultdict(list)
    for run in runs:
        groups[parse_location(run.out).resolve(), *(getattr(run, name) for name in names)].append(run)
    return [plan_run(*group, is_dry_run=is_dry_run) for group in groups.values()]


def plan_run(*runs: RunOptions, is_dry_run: bool = False) -> Plan:
    """Return the plan for the trials of all `runs`. The first run supplies the execution options.

    With `is_dry_run` the plan can be counted but not run: one trial may stand for many repeats.
    """
    options = runs[0]
    planner, available = _Planner(options, is_dry_run), load_methods([plugin for run in runs for plugin in run.plugins])
    points, trial_count = [], 0
    for run in runs:
        # A run that names no method has its own plugins' methods, and not those of the other runs.
        run_methods = (
            available
            if run.methods or len(runs) == 1
            else {name: available[name] for name in load_methods(run.plugins)}
        )
        methods = [selected.method for selected in select_methods(run, run_methods)]
        run_points = [
            (run, each, select_methods(each, run_methods), point) for each, point in iterate_sweep_points(run, methods)
        ]
        repeated_count = sum(not method.deterministic or get_seed_label(run) == "random" for method in methods)
        crossed_count = sum(not method.deterministic for method in methods) * _count_crossed_trials(run)
        dataset_count = len(run.datasets or MAIN_DATASETS)
        trial_count += (repeated_count * run.repeats + crossed_count) * dataset_count * len(run_points)
        points += run_points
    if trial_count > MAX_TRIALS:
        raise InputError(
            f"A run may have {MAX_TRIALS:,} trials at most, got {trial_count:,}. Lower --repeats, or split the run."
        )
    planner.plan.budgets = list(dict.fromkeys(run.budget for run in runs))
    with limit_hardware("cpu" if options.device == "cpu" else "auto"), use_executor(planner.encode_features):
        for point_arguments in points:
            planner.add_point(*point_arguments)
    planner.add_searches(SearchSummary(**search) for run in runs for search in run.searches)
    planner.add_related_code(available.values())
    return planner.plan


def _count_crossed_trials(run: RunOptions) -> int:
    """Return the number of trials that `random_seeds` adds to each row of a method that is not deterministic."""
    if not run.random_seeds:
        return 0
    if get_seed_label(run) != "random" or run.repeats < 2:
        raise InputError(
            "--random-seeds crosses drawn lists with random seeds, so it needs --seed-entities random and --repeats 2 "
            f"or more, got {get_seed_label(run)} and {run.repeats}."
        )
    return run.repeats * run.random_seeds - min(run.repeats, run.random_seeds)


class _MethodCode(NamedTuple):
    bundle: MethodBundle
    version: CodeVersion
    commit: str


class _Planner:
    def __init__(self, options: RunOptions, is_dry_run: bool) -> None:
        self._is_dry_run, self._counted_repeats = is_dry_run, dict[str, int]()
        self.plan = Plan(options, Request(asked_at=get_timestamp(), rows=[]))
        store = ResultStore(options.out)
        self._finished_keys, self._seen_keys = set() if options.force else store.list_finished_keys(), set[str]()
        self._stored_requests = store.read_requests()
        self._tuned_values = collect_tuned_values(self._stored_requests) + read_tuned_values(store.directory)
        self._code_by_method: dict[str, _MethodCode] = {}
        self._load_records = cache(store.read_records)
        self._load_dataset, self._load_features = cache(load_dataset), cache(_load_features)

    def add_point(
        self, run: RunOptions, options: RunOptions, selected: list[SelectedMethod], point: dict[str, Any]
    ) -> None:
        """Add the trials of one `point` of the sweep of `run`. `options` are those of `run` at that point."""
        references = list(dict.fromkeys(options.datasets or MAIN_DATASETS))
        for reference in references:
            try:
                dataset = self._load_dataset(reference)
            except UnavailableError as error:
                if len(references) == 1:
                    raise
                name = next((name for name in DATASET_REGISTRY if name == reference.strip().casefold()), reference)
                for selection in selected:
                    setting = self._build_spec(selection, make_base_spec(name, options))
                    self._add_row(
                        setting, {}, SkippedJob(setting, TrialOutcome.from_error(error), bool(options.datasets))
                    )
                continue
            if split_reference(dataset.name)[0] not in DATASET_REGISTRY:
                self._add_notes(*(f"{dataset.name}: {note}" for note in dataset.notes))
            tasks = make_task_source(dataset, options)
            self._add_notes(*tasks.notes)
            for selection in selected:
                selection = self._mark_tuned_values(selection, tasks.setting, _strip_method_names(point))
                marks = {selection.method.name: selection.tuned_on} if selection.tuned_on else {}
                command = redact_paths(replace(run, tuned_on={**run.tuned_on, **marks}).format_command("run"))
                built_count = options.repeats if options.random_seeds else self._count_built_repeats(options.repeats)
                setting, trials = self._build_trials(selection, tasks, replace(options, repeats=built_count), command)
                self._add_row(setting, _strip_method_names(point), trials)
                if isinstance(trials, list) and len(trials) == built_count < options.repeats:
                    counted_count = self._counted_repeats.get(setting.identity, built_count)
                    self.plan.missing += [trials[-1]] * (options.repeats - counted_count)
                    self._counted_repeats[setting.identity] = max(options.repeats, counted_count)

    def _count_built_repeats(self, repeats: int) -> int:
        """Return for how many of `repeats` to build trials. The others are known to be missing."""
        if not self._is_dry_run or repeats <= MIN_DRY_RUN_REPEATS:
            return repeats
        return min(repeats, max([MIN_DRY_RUN_REPEATS, *(record.repeat + 1 for record in self._load_records())]))

    def _mark_tuned_values(
        self, selection: SelectedMethod, base: TrialSpec, swept_fields: Collection[str]
    ) -> SelectedMethod:
        marks = find_marks(self._build_spec(selection, base), self._tuned_values, swept_fields)
        if marks and not selection.tuned_on:
            self._add_notes(
                f"{selection.method.name} has the values that a search chose, so its row is marked as tuned."
            )
        return replace(selection, tuned_on=marks)

    def add_searches(self, given: Iterable[SearchSummary]) -> None:
        """Record those of the `given` and the stored searches that concern a requested method."""
        searches = merge_searches([*given, *(each for request in self._stored_requests for each in request.searches)])
        self.plan.request.searches.extend(search for search in searches if search.method in self._code_by_method)

    def add_related_code(self, methods: Iterable[Method[Any]]) -> None:
        """Record the code version of those `methods` that share an ablation with a requested one.

        An edit to one method of an ablation often changes the others, whose stored rows are then superseded too.
        """
        requested = set(self._code_by_method)
        roots = set(map(get_ablation_root, requested))
        for method in methods:
            if method.name not in requested and get_ablation_root(method.name) in roots:
                with suppress(InputError):  # An error in a method that was not requested must not stop the run.
                    code = self._get_code(method)
                    if not code.bundle.uncacheable_reasons:
                        self.plan.request.related_code[method.name] = code.version.digest

    def _add_row(self, setting: TrialSpec, point: dict[str, Any], trials: list[Trial] | SkippedJob) -> None:
        """Add a row to the request, and those of its `trials` that are new to the plan.

        A method that lacks the swept field has the same trials at every point, and runs once.
        """
        trial_count = 1 if isinstance(trials, SkippedJob) else sum(job.random_seed is None for job, _ in trials)
        self.plan.request.rows.append(
            RequestedRow(setting, hash_paths_in_value(json.loads(json.dumps(point))), trial_count)
        )
        if isinstance(trials, SkippedJob):
            if trials.key not in self._seen_keys:
                self.plan.skipped_jobs.append(trials)
            self._seen_keys.add(trials.key)
            return
        for trial in trials:
            if (key := trial.key) not in self._seen_keys:
                self._seen_keys.add(key)
                (self.plan.stored if key in self._finished_keys else self.plan.missing).append(trial)

    def _add_notes(self, *notes: str) -> None:
        self.plan.notes += [note for note in notes if note not in self.plan.notes]

    def _get_code(self, method: Method[Any]) -> _MethodCode:
        if method.name not in self._code_by_method:
            bundle = MethodBundle(method)
            records = [] if bundle.is_built_in else self._load_records()
            version = find_code_version(
                bundle, records, self._read_node_states if uses_cluster(self.plan.options) else None
            )
            self._code_by_method[method.name] = _MethodCode(bundle, version, get_git_commit(bundle.user_files))
            if version.changed_input:
                self._add_notes(f"{method.name} runs again, because an input has changed: {version.changed_input}.")
            self.plan.request.usual_configs[method.name] = list_default_configs(method)
            if bundle.uncacheable_reasons:
                self._add_notes(
                    f"{method.name} is run afresh by every command, because {bundle.uncacheable_reasons[0]}."
                )
        return self._code_by_method[method.name]

    def encode_features(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Map `function` over `items` on the workers if there is a cluster or a GPU, and otherwise in this process."""
        options = self.plan.options.execution
        if options.inline or not (uses_cluster(options) or choose_device(options).device == "cuda"):
            return enumerate(map(function, items))
        return map_remotely(
            lambda batch: run_on_ray(_run_batch, lambda: batch, options, len(items), StderrObserver()), function, items
        )

    def _read_node_states(self, names: list[str], plugin_directory: str) -> list[dict[str, str]]:
        return run_on_ray(
            _read_node_states, lambda: (names, plugin_directory), self.plan.options.execution, 1, StderrObserver()
        )

    @cached_property
    def _device(self) -> str:
        device, gpu_error = choose_device(self.plan.options.execution)
        if gpu_error:
            self.plan.notices.append(format_gpu_notice(gpu_error))
        return device

    def _build_spec(self, selection: SelectedMethod, base: TrialSpec) -> TrialSpec:
        method = selection.method
        undefined_budgets = [budget for budget in BUDGETS[1:] if not getattr(method, budget)]
        budget = BUDGETS[0] if base.budget in undefined_budgets else base.budget
        config = resolve_config(method, budget, base.dataset, selection.overrides)
        values, defaults = (
            hash_paths_in_value(serialize_config(each))
            for each in (config, resolve_config(method, budget, base.dataset))
        )
        published = method.published.get(base.dataset)
        return replace(
            base,
            method=method.name,
            budget=budget,
            other_budgets=undefined_budgets if budget == BUDGETS[0] else [],
            config=values,
            overrides={name: value for name, value in values.items() if value != defaults[name]},
            tuned_on=selection.tuned_on,
            hashes=base.hashes
            | {"code": self._get_code(method).version.digest}
            | ({"device": self._device} if method.uses_gpu else {}),
            inputs=[str(name) for name in (method.inputs_of(config) if method.inputs_of else method.inputs)],
            deterministic=method.is_deterministic(config),
            published=list(published) if published else None,
        )

    def _build_trials(
        self, selection: SelectedMethod, tasks: SeedTaskSource | QueryTaskSource, options: RunOptions, command: str
    ) -> tuple[TrialSpec, list[Trial] | SkippedJob]:
        method, dataset, vectors = selection.method, tasks.dataset, None
        setting = replace(
            self._build_spec(selection, tasks.setting), saw_labels=overlaps_tuning_labels(selection.tuned_on, dataset)
        )
        setting = add_corpus(setting, dataset)
        try:
            method.check_applies(split_task(tasks.get_task(0))[0])
        except SkippedError as error:
            return setting, SkippedJob(setting, TrialOutcome.from_error(error), False)
        if Input.VECTORS in method.inputs:
            needs_cross_corpus_features = Input.EXTERNAL in setting.inputs and dataset.default_features == "corpus"
            default_features = CROSS_CORPUS_FEATURES if needs_cross_corpus_features else dataset.default_features
            try:
                features = self._load_features(dataset, choice := options.features or default_features)
            except NoKnownWordError:
                if options.features or not needs_cross_corpus_features:
                    raise
                reason = SkippedError("it pre-trains on other corpora with GloVe, which knows no word of this dataset")
                return setting, SkippedJob(setting, TrialOutcome.from_error(reason), False)
            setting = add_features(setting, choice, features, default_features)
            if isinstance(features, UnavailableError):
                is_failure = bool(options.features or (options.methods and not needs_cross_corpus_features))
                return setting, SkippedJob(setting, TrialOutcome.from_error(features), is_failure)
            vectors = features
            self._add_notes(*vectors.notes)
        try:
            trials = self._build_repeats(selection, setting, tasks, vectors, options, command)
        except (Exception, SystemExit, TrialTimeout) as error:
            outcome = TrialOutcome.from_error(error)
            is_expected = outcome.status == Status.SKIPPED or (
                outcome.status == Status.UNAVAILABLE and not options.methods
            )
            return setting, SkippedJob(setting, outcome, not is_expected)
        return trials[0].job.setting, trials

    def _build_repeats(
        self,
        selection: SelectedMethod,
        setting: TrialSpec,
        tasks: SeedTaskSource | QueryTaskSource,
        vectors: Features | None,
        options: RunOptions,
        command: str,
    ) -> list[Trial]:
        """Return one trial for each repeat, and then those that `options.random_seeds` adds."""
        method, (bundle, version, commit) = selection.method, self._get_code(selection.method)
        config = resolve_config(method, setting.budget, setting.dataset, selection.overrides)
        configured = ConfiguredMethod(bundle, config)
        corpus = tasks.dataset.corpus if "corpus" in setting.hashes else None
        is_resampled = method.get_repeat_config(config, 1) is not config
        repeats = range(options.repeats if tasks.are_drawn or is_resampled else 1)
        # Each job's repeat and random seed.
        cells = [(repeat, repeat) for repeat in repeats]
        if options.random_seeds and not setting.deterministic:
            cells += [(repeat, seed) for repeat in repeats for seed in range(options.random_seeds) if seed != repeat]
        configs = [
            ConfiguredMethod(bundle, method.get_repeat_config(config, seed)) if is_resampled else configured
            for _, seed in cells
        ]
        task_by_repeat = [replace(tasks.get_task(repeat), features=vectors, corpus=corpus) for repeat in repeats]
        repeat_tasks = [task_by_repeat[repeat] for repeat, _ in cells]
        task_copy, requests = copy_task(repeat_tasks[0]), []
        with bundle.activate():
            for task, configured in zip(repeat_tasks, configs, strict=True):
                with enforce_timeout(options.timeout, "its `prepare`"):
                    requests.append(
                        build_preparation_request(
                            configured,
                            task,
                            replace(task_copy, seed_entities=dict(task.seed_entities)),
                            setting.hashes.get("device", "cpu"),
                        )
                    )
        if requests[0]:
            setting = replace(setting, hashes=setting.hashes | {"prepared": requests[0].digest})
        with bundle.activate():
            yield_count = (
                len(task_copy.categories)
                if isinstance(task_copy, QueryBatch)
                else method.count_yields(task_copy, config)
            )
            cost = _estimate_seconds(method, task_copy, config), max(int(yield_count), 1)
            standard_config = resolve_config(method, "standard", setting.dataset, selection.overrides)
            self.plan.standard_estimates[setting.identity] = _estimate_seconds(method, task_copy, standard_config)
        jobs = [
            Job(
                setting,
                configured,
                task,
                tasks.dataset.gold,
                request,
                *cost,
                command,
                commit,
                version.states,
                options.force,
                random_seed=None if seed == repeat else seed,
            )
            for task, configured, request, (repeat, seed) in zip(repeat_tasks, configs, requests, cells, strict=True)
        ]
        if tasks.are_drawn or is_resampled or method.deterministic:
            return [Trial(job, repeat) for job, (repeat, _) in zip(jobs, cells, strict=True)]
        return [Trial(jobs[0], repeat) for repeat in range(options.repeats)]


def _read_node_states(request: tuple[list[str], str], *_: object) -> list[dict[str, str]]:
    from harness.running.ray.node_inputs import read_node_states

    return read_node_states(*request)


def _run_batch(batch: CallBatch, *arguments: Any) -> list[Reply]:
    from harness.running.ray.calls import run_batch

    return run_batch(batch, *arguments)


def _estimate_seconds(method: Method[Any], task: Task, config: Any) -> float:
    tasks = split_task(task)
    seconds = float(method.estimate_seconds(tasks[0], config)) * len(tasks)
    return seconds if 0 <= seconds < math.inf else 1.0


def _load_features(dataset: Dataset, choice: str) -> Features | UnavailableError:
    try:
        return load_features(dataset.graph, choice)
    except UnavailableError as error:
        return error


def _strip_method_names(point: dict[str, Any]) -> dict[str, Any]:
    """Return `point` with `method.key` as `key`, so that all methods of a sweep share one axis."""
    return {key if key.startswith("dataset.") else key.rpartition(".")[2]: value for key, value in point.items()}
