"""The failure handling that runs and searches share: statuses, time limits and retries."""

import sys
import traceback
from typing import Any, NamedTuple

from harness.records.record import NOT_ATTEMPTED, Status
from harness.registry.serialization import CodeMismatchError
from harness_datasets.support.errors import InputError, UnavailableError
from harness_methods.contract import SkippedError
from harness_methods.lexicon import InvalidExpansionError

OUT_OF_MEMORY_STATUSES = (Status.HOST_MEMORY, Status.GPU_MEMORY)
# The machine failed, not the method. Anything else would end the same way again, since the random seed is the same.
MACHINE_FAILURE_STATUSES = (Status.ACTOR_DIED, Status.NODE_LOST, *OUT_OF_MEMORY_STATUSES)
MIN_IDLE_TIMEOUT_SECONDS = 3600
IDLE_TIMEOUT_FACTOR = 20


class TrialTimeout(BaseException):
    """A time limit was exceeded. It is not an Exception, so that a method's `except Exception` does not catch it."""


class TrialOutcome(NamedTuple):
    status: Status
    message: str = ""
    traceback: str = ""
    environment: dict[str, Any] | None = None
    is_cuda_graph_failure: bool = False
    """Whether it failed on a GPU after falling back from a CUDA graph, which can leave a process broken."""
    is_node_error: bool = False
    """Whether another node might not have failed, since it may have the library, file or code that this one lacks."""

    @classmethod
    def from_error(cls, error: BaseException) -> "TrialOutcome":
        if isinstance(error, RemoteError):
            return error.outcome
        status, is_node_error = _get_status(error), _is_node_error(error)
        if status in NOT_ATTEMPTED:
            return cls(status, str(error), is_node_error=is_node_error)
        has_user_message = str(error) and (status != Status.ERROR or isinstance(error, InputError))
        message = str(error) if has_user_message else f"{type(error).__name__}: {error}"
        return cls(status, message, "".join(traceback.format_exception(error)), is_node_error=is_node_error)

    def should_retry(self, attempt_number: int, retries: int) -> bool:
        return (self.status in MACHINE_FAILURE_STATUSES or self.is_cuda_graph_failure) and attempt_number <= retries


class RemoteError(InputError):
    """A call failed on a worker."""

    def __init__(self, outcome: TrialOutcome) -> None:
        super().__init__(outcome.message)
        self.outcome = outcome


class TimeLimit(NamedTuple):
    """A limit on the total time if --timeout is set, and otherwise on the time since the last update."""

    seconds: float
    is_idle_timeout: bool

    @classmethod
    def from_timeout(cls, timeout: float | None, estimate: float) -> "TimeLimit":
        return cls(
            timeout or max(MIN_IDLE_TIMEOUT_SECONDS, IDLE_TIMEOUT_FACTOR * estimate), is_idle_timeout=not timeout
        )

    def get_remaining_seconds(self, elapsed_seconds: float, idle_seconds: float = 0.0) -> float:
        return self.seconds - (idle_seconds if self.is_idle_timeout else elapsed_seconds)

    def format_message(self, subject: str = "it") -> str:
        if self.is_idle_timeout:
            return f"{subject} gave no result for {self.seconds:.0f} s; --timeout sets another limit"
        return f"{subject} was still running after {self.seconds:g} s"

    def build_outcome(self, subject: str = "it") -> TrialOutcome:
        return TrialOutcome(Status.TIMEOUT, self.format_message(subject), f"{self.format_message(subject)}\n")


def _is_node_error(error: BaseException | None) -> bool:
    while error and not isinstance(error, ImportError | OSError | UnavailableError | CodeMismatchError):
        error = error.__cause__
    return error is not None


def _get_status(error: BaseException) -> Status:
    torch = sys.modules.get("torch")
    if torch and isinstance(error, torch.OutOfMemoryError):
        return Status.GPU_MEMORY
    if torch and isinstance(error, RuntimeError) and "can't allocate memory" in str(error):
        return Status.HOST_MEMORY
    statuses = {
        SkippedError: Status.SKIPPED,
        UnavailableError: Status.UNAVAILABLE,
        InvalidExpansionError: Status.INVALID,
        FloatingPointError: Status.DIVERGED,
        MemoryError: Status.HOST_MEMORY,
        TrialTimeout: Status.TIMEOUT,
    }
    return next((status for error_type, status in statuses.items() if isinstance(error, error_type)), Status.ERROR)
