"""Runs a search, then evaluates its best config and the default config on the held-back labels."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from harness.analysis.grouping import RowFilter, build_leaderboards
from harness.analysis.leaderboard import Leaderboard
from harness.options import ExecutionOptions, RunOptions
from harness.protocols.protocol_files import get_base_directory
from harness.protocols.selection import SelectedMethod, select_methods
from harness.records.locations import Location, parse_location, write_file
from harness.records.paths import hash_paths_in_value
from harness.records.record import SearchSummary, Status
from harness.records.scoring import make_label_marks
from harness.records.store import ResultStore
from harness.records.tuned_values import make_fields_mark
from harness.running.driver import run_plan
from harness.running.observer import Observer
from harness.running.planning.planner import plan_run
from harness.running.ray.session import RayLostError, Session, run_on_ray
from harness.running.trials.jobs import Trial
from harness.tuning.journal import RUNNING, Candidate, Journal
from harness.tuning.sampler import CandidateSampler
from harness.tuning.space import SearchSpace, SpaceChanges, resolve_space
from harness_datasets.catalog import DATASET_REGISTRY, format_reference, split_reference
from harness_datasets.support.errors import InputError, UnavailableError
from harness_datasets.support.hashes import compute_digest

MAX_SAMPLES = 10_000
MAX_TRIALS_PER_CANDIDATE = 1000
PROTOCOL_FIELDS = ("budget", "features", "seed_entities", "queries", "seed_count", "iterations", "picks_per_iteration")


@dataclass
class SearchResult:
    config_file: Location | None = None
    held_back: list[Leaderboard] = field(default_factory=list)
    """The leaderboards of the default and the best config, run as `harness run` runs them."""
    failed_trial_count: int = 0
    is_interrupted: bool = False
    error_message: str = ""
    """The error that ended the search early, if any."""
    is_complete: bool = False


def plan_searches(options: RunOptions, samples: int, space: SpaceChanges = None) -> list["Search"]:
    """Return a search of `samples` configs for each method in `options`. All are validated before any is run."""
    if not 1 <= samples <= MAX_SAMPLES:
        raise InputError(f"--samples must be from 1 to {MAX_SAMPLES:,}, not {samples}.")
    if options.inline or options.sweep:
        raise InputError("A search runs on Ray Tune and chooses its own values, so it cannot be inline or a sweep.")
    if not (options.methods and options.datasets):
        raise InputError("Say what to tune: at least one method with -m, and at least one dataset with -d.")
    selections = select_methods(options)
    spaces = [
        resolve_space(each.method, space, each.overrides, [other.method for other in selections if other is not each])
        for each in selections
    ]
    return [Search(selection, options, samples, each) for selection, each in zip(selections, spaces, strict=True)]


class Search:
    def __init__(self, selection: SelectedMethod, options: RunOptions, samples: int, space: SearchSpace) -> None:
        self._selected, self.method, self._samples, self.space = selection, selection.method, samples, space
        # The options hold the loaded method, so that the search and its evaluation run the same code.
        self.options = replace(
            options,
            methods=[self.method],
            overrides=selection.overrides,
            tuned_on={self.method.name: selection.tuned_on} if selection.tuned_on else {},
        )
        plan = plan_run(self.options)
        for skipped in plan.skipped_jobs:
            raise InputError(f"Cannot tune {self.method.name} on {skipped.setting.dataset}: {skipped.outcome.message}")
        trials, self._notices = plan.missing + plan.stored, plan.notices
        if len(trials) > MAX_TRIALS_PER_CANDIDATE:
            raise InputError(
                f"A config may have {MAX_TRIALS_PER_CANDIDATE:,} trials at most, got {len(trials):,}. Lower --repeats."
            )
        self.trials = sorted(trials, key=lambda trial: (trial.repeat, trial.job.setting.dataset))
        self.datasets = sorted({trial.job.setting.dataset for trial in trials})
        stem = re.sub(r"\W+", "-", "-".join([self.method.name, *self.datasets]))[:80]
        directory = parse_location(options.out) / "tuning"
        self._default_config_path = directory / f"{stem}.yaml"
        self.journal = Journal(
            directory / f"{stem}.{compute_digest([trial.key for trial in self.trials], repr(self.space))}.json"
        )
        self._config_header = f"# Search: {self.journal.path.name}\n"
        self.sampler = CandidateSampler(self.space, self.journal, samples)

    def run(self, observer: Observer) -> SearchResult:
        """Run or resume the search and return its result. Ctrl-C returns the partial result."""
        result = SearchResult()
        for notice in self._notices:
            observer.on_notice(notice)
        with self._lock_journal():
            try:
                if not self.sampler.is_exhausted:
                    run_on_ray(
                        _run_search,
                        self._make_search_input,
                        self.options.execution,
                        self.sampler.candidate_count,
                        _JournalMirror(self.journal, observer),
                    )
                self._evaluate_best(result, observer)
            except KeyboardInterrupt:
                result.is_interrupted = True
            except (RayLostError, UnavailableError) as error:
                result.error_message = str(error)
            if result.config_file is None:
                self._write_best_config(result)
        all_finished = all(candidate.is_finished for candidate in self.journal.candidates)
        result.is_complete = all_finished and not (
            result.failed_trial_count or result.is_interrupted or result.error_message
        )
        return result

    def _make_search_input(self) -> tuple[list[Trial], CandidateSampler]:
        return self.trials, CandidateSampler(self.space, Journal(self.journal.path), self._samples)

    def _summarize(self, best: Candidate) -> SearchSummary:
        ended = [candidate for candidate in self.journal.candidates if candidate.state != RUNNING]
        seconds = round(sum(candidate.seconds for candidate in ended), 1)
        return SearchSummary(
            self.journal.path.name,
            self.method.name,
            self.datasets,
            len(ended),
            seconds,
            hash_paths_in_value(best.values),
        )

    @contextmanager
    def _lock_journal(self) -> Iterator[None]:
        ResultStore(self.options.out).check_writable()
        path = self.journal.path.with_suffix(".lock")
        if not isinstance(path, Path):  # A bucket has no locks.
            yield
            return
        try:
            path.parent.mkdir(exist_ok=True)
            lock = FileLock(path).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another process is running this search in {self.options.out}.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.options.out}: {error.strerror}. Use another --out.") from error
        with lock:
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def _evaluate_best(self, result: SearchResult, observer: Observer) -> None:
        best_options, default = self._write_best_config(result), self.journal.candidates[0]
        if best_options is None:
            return
        configs = "the default" if self.journal.best is default else "the best config and the default"
        observer.on_notice(f"Running {configs} again, for a score on the held-back labels.")
        runs = [self.options] if default.state == Status.DONE else []
        runs += [] if self.journal.best is default else [best_options]
        outcome = run_plan(plan_run(*(replace(run, searches=best_options.searches) for run in runs)), Observer())
        result.failed_trial_count = outcome.failure_count
        result.held_back = build_leaderboards(
            outcome.load_records(), [outcome.plan.request], RowFilter(held_back=True)
        ).leaderboards

    def _write_best_config(self, result: SearchResult) -> RunOptions | None:
        """Write the best config as a protocol with `tuned_on` marks, and return the options that run it."""
        if (best := self.journal.best) is None:
            return None
        name, options = self.method.name, self.options
        marks = {mark for trial in self.trials for mark in trial.job.setting.tuned_on}
        if best.number:
            marks.add(make_fields_mark(best.values))
            marks.update(*(make_label_marks(job.task.graph, job.gold) for job, repeat in self.trials if not repeat))
        values = self._selected.overrides | best.values
        content: dict[str, Any] = {
            "methods": [name],
            "plugins": [self._make_relative_path(str(plugin)) for plugin in options.plugins],
            "datasets": [
                format_reference(self._make_relative_path(base), rest)
                for base, rest in map(split_reference, options.datasets)
            ],
        }
        for option in PROTOCOL_FIELDS:
            if (value := getattr(options, option)) != getattr(RunOptions, option):
                content[option] = (
                    self._make_relative_path(value) if isinstance(value, str) and option != "budget" else value
                )
        content |= {"config": {name: values}, "tuned_on": {name: sorted(marks)} if marks else {}}
        searches = [*options.searches, asdict(self._summarize(best))]
        content["searches"] = searches
        json_content = json.loads(json.dumps({key: value for key, value in content.items() if value}))
        finished_count = sum(candidate.is_finished for candidate in self.journal.candidates)
        comment = (
            f"The best of {finished_count} of {self.sampler.candidate_count} configs: "
            f"{best.score:.1f} on the development labels."
        )
        body, path = (
            yaml.safe_dump(json_content, sort_keys=False, allow_unicode=True, width=10**6),
            self._claim_config_path(),
        )
        write_file(path, f"{self._config_header}# {comment}\n{body}".encode())
        result.config_file = path
        overrides = {f"{name}.{key}": value for key, value in values.items()}
        return replace(options, overrides=overrides, tuned_on={name: sorted(marks)}, searches=searches)

    def _claim_config_path(self) -> Location:
        """Return METHOD-DATASET.yaml, or the journal's name with .yaml if another search owns that."""
        unique_path = self.journal.path.with_suffix(".yaml")
        if unique_path.exists():
            return unique_path
        path, header = self._default_config_path, self._config_header.encode()
        if isinstance(path, Path):  # Exclusive creation decides between two searches that end at the same time.
            with suppress(FileExistsError), path.open("xb") as stream:
                stream.write(header)
        return unique_path if path.exists() and not path.read_bytes().startswith(header) else path

    def _make_relative_path(self, name: str) -> str:
        """Return `name` relative to the config file's directory if it is a path, and otherwise unchanged."""
        path = Path(name).expanduser()
        is_path = not name.isdecimal() and (path.is_file() or (path.exists() and name not in DATASET_REGISTRY))
        return os.path.relpath(path.resolve(), get_base_directory(self.journal.path).resolve()) if is_path else name


class _JournalMirror(Observer):
    """Copies candidate updates from the search process into this process's journal."""

    def __init__(self, journal: Journal, observer: Observer) -> None:
        self._candidates, self._observer = journal.candidates, observer

    def on_notice(self, text: str) -> None:
        self._observer.on_notice(text)

    def on_candidate_update(self, candidate: Candidate) -> None:
        self._candidates[candidate.number : candidate.number + 1] = [candidate]
        self._observer.on_candidate_update(candidate)


def _run_search(
    search_input: tuple[list[Trial], CandidateSampler], options: ExecutionOptions, session: Session, observer: Observer
) -> None:
    from harness.tuning.searcher import run_tuner

    run_tuner(search_input, options, session, observer)
