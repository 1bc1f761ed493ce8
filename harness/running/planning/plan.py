"""The result of planning: the trials that are missing or stored, and the jobs that cannot run."""

from dataclasses import dataclass, field
from typing import NamedTuple

from harness.options import RunOptions
from harness.records.record import Record, Request, TrialSpec
from harness.records.store import ResultStore
from harness.running.trials.failures import TrialOutcome
from harness.running.trials.jobs import Trial


class SkippedJob(NamedTuple):
    """A method and dataset that have no trials, with the reason."""

    setting: TrialSpec
    outcome: TrialOutcome
    is_failure: bool
    """False for a skipped method, and for an unavailable method or dataset that was not requested by name."""

    @property
    def key(self) -> str:
        return self.setting.identity


@dataclass
class Plan:
    options: RunOptions
    request: Request
    missing: list[Trial] = field(default_factory=list)
    stored: list[Trial] = field(default_factory=list)
    skipped_jobs: list[SkippedJob] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was left out in building the user's own datasets, and which methods cannot be identified."""
    standard_estimates: dict[str, float] = field(default_factory=dict)
    """By a setting's identity, the seconds that a trial would take at the standard budget."""
    budgets: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    """For the observer, once the run starts."""

    def list_keys(self) -> set[str]:
        return {trial.key for trial in (*self.missing, *self.stored)} | {
            skipped_job.key for skipped_job in self.skipped_jobs
        }

    def load_records(self) -> list[Record]:
        return ResultStore(self.options.out).read_records(self.list_keys())
