"""The units of a run: a job's repeats are its trials, and each try of a trial is an attempt."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from harness.records.record import Record, Status, TrialSpec, compute_trial_key, get_timestamp
from harness.records.scoring import PickHistory, get_seed_entity_names
from harness.registry.serialization import ConfiguredMethod
from harness.running.inputs.freshness import hash_input_names
from harness.running.preparation import PreparationRequest, PreparationResult
from harness.running.trials.failures import TrialOutcome
from harness.running.trials.streaming import TrialArguments, TrialUpdate
from harness.running.trials.trial_log import TrialLog
from harness_datasets.dataset import Gold
from harness_datasets.task import Task
from harness_methods.lexicon import InvalidExpansionError


@dataclass(frozen=True, eq=False)
class Job:
    """One method and config on one task."""

    setting: TrialSpec
    configured: ConfiguredMethod
    task: Task
    gold: Gold
    preparation_request: PreparationRequest | None
    estimated_seconds: float
    """Seconds per trial on one CPU core."""
    yield_count: int
    command: str = ""
    commit: str = ""
    known_inputs: dict[str, str] = field(default_factory=dict)
    """The states of the inputs that the method's trials have read so far. All its jobs share this dictionary."""
    force: bool = False
    """Whether its trials replace stored ones."""
    random_seed: int | None = None
    """The random seed of a trial that `--random-seeds` adds. By default it is the trial's repeat."""

    @property
    def device(self) -> str:
        return self.setting.hashes.get("device", "cpu")

    @property
    def uses_gpu(self) -> bool:
        return self.device == "cuda"

    @cached_property
    def seed_entity_names(self) -> dict[str, list[str]]:
        return get_seed_entity_names(self.task)


class Trial(NamedTuple):
    job: Job
    repeat: int

    @property
    def random_seed(self) -> int:
        return self.repeat if self.job.random_seed is None else self.job.random_seed

    @property
    def key(self) -> str:
        job = self.job
        return compute_trial_key(
            job.setting,
            job.seed_entity_names,
            job.preparation_request.digest if job.preparation_request else "",
            self.random_seed,
        )


@dataclass(eq=False)
class Attempt:
    """One execution of a trial. Each starts from scratch, so that a curve is never spliced from two executions."""

    trial: Trial
    number: int = 1
    prepared: PreparationResult | None = None
    may_capture: bool = True
    seconds: float = 0.0
    start_time: float = field(default_factory=time.monotonic)
    last_update_time: float = field(default_factory=time.monotonic)
    log: TrialLog = field(default_factory=TrialLog)

    @cached_property
    def history(self) -> PickHistory:
        return PickHistory(self.trial.job.task, self.trial.job.gold)

    @property
    def input_states(self) -> dict[str, str]:
        return self.log.input_states | (self.prepared.input_states if self.prepared else {})

    def start(self, threads: int) -> TrialArguments:
        self.start_time = self.last_update_time = time.monotonic()
        if not self.may_capture:
            self.log.notes.append("it runs without CUDA graphs, after a failed capture, which is slower")
        return TrialArguments(self.trial.random_seed, self.trial.job.device, threads, self.may_capture)

    def apply_update(self, update: TrialUpdate) -> TrialOutcome | None:
        """Score the yields of `update`. Return the attempt's outcome, or None while it is running."""
        self.log.extend(update.log)
        self.last_update_time = time.monotonic()
        try:
            for picks, is_addition, self.seconds in update.deltas:
                self.history.add(picks, is_addition=is_addition)
        except (InvalidExpansionError, FloatingPointError) as error:
            return TrialOutcome.from_error(error)
        return update.outcome

    def build_retry(self, outcome: TrialOutcome) -> "Attempt":
        may_capture = self.may_capture and not outcome.is_cuda_graph_failure
        return Attempt(self.trial, self.number + 1, self.prepared, may_capture)

    def restart(self) -> "Attempt":
        """Return the same attempt from its start, for another node. A failure of the node does not count."""
        return Attempt(self.trial, self.number, self.prepared, self.may_capture)

    def build_record(self, outcome: TrialOutcome) -> Record:
        trial, job = self.trial, self.trial.job
        encoding_seconds = job.task.features.encoding_seconds if job.task.features else 0.0
        return Record(
            key=trial.key,
            setting=job.setting,
            repeat=trial.repeat,
            random_seed=trial.random_seed,
            status=outcome.status,
            message=outcome.message,
            attempt=self.number,
            seed_entities=job.seed_entity_names,
            tally=self.history.compute_tally() if outcome.status == Status.DONE else {},
            seconds=self.seconds,
            preparation_seconds=encoding_seconds + (self.prepared.seconds if self.prepared else 0.0),
            finished_at=get_timestamp(),
            environment=outcome.environment or {},
            notes=self.log.notes,
            opened=hash_input_names(self.input_states, job.configured.bundle),
            command=job.command,
            commit=job.commit,
            output_bytes=sum(map(len, self.log.output_files.values())),
        )
