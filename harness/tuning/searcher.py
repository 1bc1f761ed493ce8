"""The driver's side of Ray Tune: submits candidates and records their outcomes in the journal.

Timeouts, retries, waiting for nodes and device selection follow the rules of `harness run`.
"""

import logging
import math
import pickle
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.exceptions import OutOfMemoryError, RayError
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness.options import ExecutionOptions
from harness.protocols.tasks import copy_task
from harness.records.record import Status
from harness.records.scoring import get_development_labels
from harness.registry.configs import resolve_config
from harness.registry.serialization import ConfiguredMethod
from harness.running.observer import Observer
from harness.running.preparation import PreparationRequest, PreparationResult, build_preparation_request
from harness.running.preparation.preparer import Preparer
from harness.running.processes.process_setup import enforce_timeout, set_environment_variables
from harness.running.ray.calls import CallRunner
from harness.running.ray.nodes import NodeMonitor, build_label_selector
from harness.running.ray.placement import MIN_SPARE_REQUESTS, Placement
from harness.running.ray.pool import classify_worker_error
from harness.running.ray.session import Session
from harness.running.ray.worker import ObjectStoreCache
from harness.running.trials.failures import OUT_OF_MEMORY_STATUSES, TimeLimit, TrialOutcome, TrialTimeout
from harness.running.trials.jobs import Attempt, Job, Trial
from harness.tuning.journal import RUNG, SCORE, STOPPED_EARLY, Candidate
from harness.tuning.sampler import CandidateSampler
from harness.tuning.trainable import TrialArgumentStore, TrialInput, run_candidate
from harness_datasets.support.errors import UnavailableError
from harness_datasets.support.hardware import get_usable_core_count

SEARCH_SEED_OFFSET = 1_000_000
"""A search uses other random seeds than a benchmark, so that selection does not bias the table."""
DEADLINE_TOLERANCE_SECONDS = 1.0
"""Tolerance on a deadline, since a worker starts its timer before its report reaches the driver."""
TUNE_VARIABLES = {
    # These matter in a process that is already connected to Ray: Tune would print a banner there, and swallow Ctrl-C.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Tune would otherwise ask for one node at a time.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
}


def run_tuner(
    search_input: tuple[list[Trial], CandidateSampler], options: ExecutionOptions, session: Session, observer: Observer
) -> None:
    trials, sampler = search_input
    placement = Placement(trials[0].job.device, options, NodeMonitor(session, observer), observer)
    placement.workloads = [trials[0].job.setting.method]
    searcher = CandidateSearcher(trials, options, sampler, placement, observer)
    scheduler = _ResumableAsha(sampler.journal.candidates, trials)
    searcher.release_idle_worker = scheduler.release_idle_worker

    def request_resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        selector = build_label_selector(config["excluded_nodes"])
        return tune.PlacementGroupFactory([bundle], bundle_label_selector=[selector] if selector else None)

    bundle = {placement.request.resource: placement.request.amount}
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # It logs a page for each worker that dies, which the journal names in a line.
    earlier_groups = set(ray.util.placement_group_table())
    try:
        # The journal holds the search's state. Tune's own files are pickles, so they are discarded.
        with (
            set_environment_variables(TUNE_VARIABLES),
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        ):
            tune.Tuner(
                tune.with_resources(run_candidate, request_resources),
                tune_config=tune.TuneConfig(
                    num_samples=-1, search_alg=searcher, scheduler=scheduler, reuse_actors=True
                ),
                run_config=tune.RunConfig(storage_path=scratch, verbose=0, callbacks=[_TrialErrorCallback(searcher)]),
            ).fit()
    except BaseException:
        _release_workers(earlier_groups)
        raise
    finally:
        logger.setLevel(level)
        searcher.close()


def _release_workers(earlier_groups: set[str]) -> None:
    """Remove this job's placement groups outside `earlier_groups`. An interrupted Tune run leaks them."""
    job_id = ray.get_runtime_context().get_job_id()
    for group_id in ray.util.placement_group_table().keys() - earlier_groups:
        if group_id.endswith(job_id):
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(bytes.fromhex(group_id))))


def _get_first_rung(trials: list[Trial]) -> int:
    """Return the earliest step at which a config can be stopped: after one trial on each of several datasets."""
    iterations, dataset_count = trials[0].job.task.iterations, sum(trial.repeat == 0 for trial in trials)
    return dataset_count * iterations if dataset_count > 1 else max(iterations // 4, 1)


class _ResumableAsha(ASHAScheduler):
    """ASHA, initialised with the rung scores of the candidates that an earlier run finished."""

    def __init__(self, earlier: list[Candidate], trials: list[Trial]) -> None:
        step_count = len(trials) * trials[0].job.task.iterations
        super().__init__(RUNG, SCORE, "max", step_count + 1, _get_first_rung(trials), reduction_factor=2)
        self._controller: Any = None
        for candidate in filter(lambda candidate: candidate.is_finished, earlier):
            trial: Any = SimpleNamespace(trial_id=f"earlier {candidate.number}")
            self.on_trial_add(trial, trial)
            for rung, score in candidate.rungs:
                super().on_trial_result(trial, trial, {RUNG: rung, SCORE: score})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        """Return ASHA's decision, except that the default config, as the baseline, is never stopped."""
        self._controller = tune_controller
        decision = super().on_trial_result(tune_controller, trial, result)
        return decision if trial.config["candidate"] else TrialScheduler.CONTINUE

    def release_idle_worker(self) -> None:
        """End the worker that Tune keeps for reuse, which may hold the only GPU that a preparation could use."""
        if self._controller:
            self._controller._cleanup_cached_actors(force_all=True)
            # With no trial, Tune blocks in `suggest`, and so would never see that the worker has stopped.
            self._controller._actor_manager.next(timeout=0.1)


@dataclass(eq=False)
class _ActiveCandidate:
    """A candidate that has been sampled and has not ended."""

    candidate: Candidate
    jobs: dict[Job, Job]
    """Maps each job of the search to the same job with this candidate's config."""
    prepared: dict[PreparationRequest, PreparationResult] = field(default_factory=dict)
    name: str = ""
    """The Tune trial id, or "" until the candidate is submitted."""
    node: str | None = None
    deadline: float = math.inf
    """The monotonic time after which the worker's death counts as a timeout."""

    @property
    def preparation_requests(self) -> list[PreparationRequest]:
        return [job.preparation_request for job in self.jobs.values() if job.preparation_request]


class CandidateSearcher(Searcher):
    def __init__(
        self,
        trials: list[Trial],
        options: ExecutionOptions,
        sampler: CandidateSampler,
        placement: Placement,
        observer: Observer,
    ) -> None:
        super().__init__(metric=SCORE, mode="max")
        self._trials, self._options, self._sampler = trials, options, sampler
        self._placement, self._observer = placement, observer
        self._calls = CallRunner(options, placement.nodes, observer)
        self._object_cache, self._preparer = ObjectStoreCache(), Preparer(options, self._calls)
        self.release_idle_worker: Callable[[], None] = lambda: None
        self._time_limit = TimeLimit.from_timeout(options.timeout, max(job.estimated_seconds for job, _ in trials))
        datasets = {job.gold: job.task.graph for job, _ in trials}
        self._labels = {gold: ray.put(get_development_labels(graph, gold)) for gold, graph in datasets.items()}
        self._active_candidates: list[_ActiveCandidate] = []
        self._attempt_counts: Counter[Candidate] = Counter()
        self._without_capture: set[Candidate] = set()
        driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._argument_store_name = uuid.uuid4().hex
        self._argument_store: Any = (
            ray.remote(TrialArgumentStore)
            .options(name=self._argument_store_name, num_cpus=0, scheduling_strategy=driver_node)
            .remote()
        )

    def suggest(self, trial_id: str) -> Any:
        self._placement.nodes.refresh()
        self._placement.nodes.wait_for_checks()
        has_pending_work = bool(self._active_candidates) or not self._sampler.is_exhausted
        if reason := self._placement.check_node_timeout(has_pending_work, self._is_progressing):
            raise UnavailableError(reason.message)
        # An autoscaler adds nodes only for requests that wait. More would be proposed before any score can guide them.
        capacity = self._placement.get_capacity()
        max_active = capacity + (MIN_SPARE_REQUESTS if self._placement.may_grow else 0)
        while (
            len(self._active_candidates) < min(max_active, self._options.workers or max_active)
            and not self._sampler.is_exhausted
        ):
            self._start_candidate(self._sampler.next_candidate())
        self._advance_preparations()
        for active in self._active_candidates:
            if not active.name and len(active.prepared) == len(active.preparation_requests):
                return self._submit_candidate(active, trial_id)
        return None if self._active_candidates or not self._sampler.is_exhausted else Searcher.FINISHED

    def _has_worker(self) -> bool:
        """Return whether Ray has given resources to a candidate, even one whose worker is still starting."""
        if any(active.node for active in self._active_candidates):
            return True
        job_id, groups = ray.get_runtime_context().get_job_id(), ray.util.placement_group_table()
        return any(group_id.endswith(job_id) and group["state"] == "CREATED" for group_id, group in groups.items())

    def _is_progressing(self) -> bool:
        """Return False only if submitted candidates wait for resources, of which this search holds none."""
        is_submitted = any(active.name for active in self._active_candidates)
        return not is_submitted or self._calls.has_worker() or self._has_worker()

    def _start_candidate(self, candidate: Candidate) -> None:
        self._active_candidates.append(active := _ActiveCandidate(candidate, {}))
        self._attempt_counts[candidate] += 1
        self._observer.on_candidate_update(candidate)
        try:
            for job in dict.fromkeys(job for job, _ in self._trials):
                bundle = job.configured.bundle
                method = replace(bundle.method, config=job.configured.config, per_dataset={})
                configured = ConfiguredMethod(bundle, resolve_config(method, overrides=candidate.values))
                with enforce_timeout(self._options.timeout, "its `prepare`"):
                    request = (
                        build_preparation_request(configured, job.task, copy_task(job.task), job.device)
                        if method.prepare
                        else None
                    )
                active.jobs[job] = replace(job, configured=configured, preparation_request=request)
        except (Exception, SystemExit, TrialTimeout) as error:
            self._end_candidate(active, TrialOutcome.from_error(error))
        else:
            for request in active.preparation_requests:
                self._preparer.add(request)

    def _advance_preparations(self) -> None:
        """Start pending preparations. Each one uses the worker slot of the candidate that waits for it."""
        if self._calls.is_busy and not any(active.name for active in self._active_candidates):
            self.release_idle_worker()
        self._calls.poll(self._has_worker)
        for request, result in self._preparer.collect():
            for active in [active for active in self._active_candidates if request in active.preparation_requests]:
                if isinstance(result, TrialOutcome):
                    self._end_candidate(active, result, may_retry=False)
                else:
                    active.prepared[request] = result
        waiting_count = sum(not active.name for active in self._active_candidates)
        for request in self._preparer.list_pending()[
            : max(min(waiting_count, get_usable_core_count()) - self._preparer.used_slot_count, 0)
        ]:
            self._preparer.start(request)

    def _submit_candidate(self, active: _ActiveCandidate, name: str) -> dict[str, Any]:
        trial_inputs, may_capture = [], active.candidate not in self._without_capture
        for base_job, repeat in self._trials:
            job = active.jobs[base_job]
            attempt = Attempt(
                Trial(job, SEARCH_SEED_OFFSET + repeat),
                1,
                active.prepared[job.preparation_request] if job.preparation_request else None,
                may_capture,
            )
            trial_arguments = attempt.start(self._options.threads)
            trial_inputs.append(
                TrialInput(
                    self._object_cache.build_arguments(attempt, trial_arguments),
                    self._labels[job.gold],
                    self._time_limit,
                )
            )
        ray.get(self._argument_store.put.remote(name, trial_inputs))
        active.name = name
        return {
            "candidate": active.candidate.number,
            "argument_store": self._argument_store_name,
            "name": name,
            "excluded_nodes": sorted(self._placement.excluded_nodes),
            "first_rung": _get_first_rung(self._trials),
        }

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        active = self._get_active_candidate(trial_id)
        active.node, active.deadline = result["node"], time.monotonic() + result["time_left"]
        candidate = active.candidate
        candidate.score, candidate.seconds, candidate.progress = result[SCORE], result["seconds"], result["progress"]
        if RUNG in result and [result[RUNG], result[SCORE]] not in candidate.rungs:
            candidate.rungs.append([result[RUNG], result[SCORE]])
        for text in result["notes"]:
            self._observer.on_notice(f"Config {candidate.number}: {text}")
        self._observer.on_candidate_update(candidate)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if result and not error:
            self.on_trial_result(trial_id, result | {"notes": []})
            self._end_candidate(
                self._get_active_candidate(trial_id), result["ending"] and pickle.loads(result["ending"])
            )

    def on_worker_death(self, trial_id: str, error: RayError) -> None:
        active = self._get_active_candidate(trial_id)
        self._argument_store.take.remote(trial_id)  # Discard the inputs if the worker never fetched them.
        is_late = time.monotonic() >= active.deadline - DEADLINE_TOLERANCE_SECONDS
        self._end_candidate(
            active, self._time_limit.build_outcome() if is_late else classify_worker_error(error, active.node)
        )

    def _get_active_candidate(self, name: str) -> _ActiveCandidate:
        return next(active for active in self._active_candidates if active.name == name)

    def _end_candidate(self, active: _ActiveCandidate, outcome: TrialOutcome | None, may_retry: bool = True) -> None:
        """Retry the candidate or record its `outcome`. None means that the scheduler stopped it early."""
        self._active_candidates.remove(active)
        candidate = active.candidate
        method = self._trials[0].job.setting.method
        if self._placement.report_outcome(method, candidate, active.node, outcome or TrialOutcome(Status.DONE)):
            self._attempt_counts[candidate] -= 1
            self._sampler.pending.appendleft(candidate)
            return
        if outcome and outcome.status in OUT_OF_MEMORY_STATUSES:
            self._placement.reduce_concurrency(len(self._active_candidates))
        if outcome and may_retry and outcome.should_retry(self._attempt_counts[candidate], self._options.retries):
            if outcome.is_cuda_graph_failure:
                self._without_capture.add(candidate)
            self._observer.on_notice(
                f"Config {candidate.number}: {outcome.status}: {outcome.message}. Starting it again."
            )
            self._sampler.pending.appendleft(candidate)
            return
        candidate.state, candidate.message = (outcome.status.value, outcome.message) if outcome else (STOPPED_EARLY, "")
        self._sampler.journal.save(candidate, outcome.traceback if outcome and outcome.status != Status.DONE else "")
        self._observer.on_candidate_update(candidate)

    def close(self) -> None:
        self._preparer.close()
        ray.kill(self._argument_store)

    def save(self, checkpoint_path: str) -> None:
        """Do nothing: the journal is written as each candidate ends."""

    def __getstate__(self) -> dict[str, Any]:
        """Return no state. Tune pickles its searcher, but it is never restored."""
        return {}


class _TrialErrorCallback(tune.Callback):
    """Passes a failed trial's error to the searcher, which Tune only tells that the trial failed."""

    def __init__(self, searcher: CandidateSearcher) -> None:
        self._searcher = searcher

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        error_text = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
        error_type = OutOfMemoryError if "running low on memory" in error_text else RayError
        self._searcher.on_worker_death(trial.trial_id, error_type(error_text))
