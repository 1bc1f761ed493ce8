"""The JSON log of a search's candidates, from which the search can be resumed."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from harness.records.locations import Location, write_file
from harness.records.paths import anonymize_text
from harness.records.record import Status
from harness.records.store import write_text
from harness_datasets.support.errors import InputError

JOURNAL_FORMAT = 2
RUNNING, STOPPED_EARLY = "running", "stopped-early"
SCORE, RUNG = "score", "rung"
"""The names under which a trial reports to Tune."""


@dataclass(eq=False)
class Candidate:
    """One config of a search. Number 0 is the default config."""

    number: int
    values: dict[str, Any]
    point: dict[str, Any]
    """`values` as Optuna represents them, with each choice as its index."""
    state: str = RUNNING
    """`running`, `stopped-early`, or a trial's status."""
    score: float = 0.0
    """The mean score on the development labels, over the trials so far."""
    progress: float = 0.0
    seconds: float = 0.0
    message: str = ""
    rungs: list[list[float]] = field(default_factory=list)
    """The step and score at each rung where the scheduler evaluated it. Format 1 has none."""

    def restart(self) -> None:
        self.state, self.score, self.progress, self.message, self.rungs = RUNNING, 0.0, 0.0, "", []

    @property
    def is_finished(self) -> bool:
        return self.state in (Status.DONE, STOPPED_EARLY)

    @property
    def has_failed(self) -> bool:
        return not self.is_finished and self.state != RUNNING


class Journal:
    def __init__(self, path: Location) -> None:
        self.path = path
        self.candidates: list[Candidate] = []
        if path.exists():
            try:
                content = json.loads(path.read_bytes())
                if content["format"] > JOURNAL_FORMAT:
                    raise InputError(f"{path} is from a later release. Upgrade ese-harness.")
                self.candidates = [Candidate(**fields) for fields in content["candidates"]]
            except (ValueError, TypeError, KeyError) as error:
                raise InputError(
                    f"{path} is not a valid search journal ({error}). Delete it to restart the search."
                ) from error

    def save(self, ended_candidate: Candidate, traceback: str = "") -> None:
        if traceback:
            write_text(self.path.with_suffix(f".candidate-{ended_candidate.number}.txt"), traceback)
        ended_candidate.message = anonymize_text(ended_candidate.message)
        content = {"format": JOURNAL_FORMAT, "candidates": [asdict(candidate) for candidate in self.candidates]}
        write_file(self.path, json.dumps(content, indent=1).encode())

    @property
    def best(self) -> Candidate | None:
        """The best candidate that completed all trials. A tie goes to the lowest number, and so to the default."""
        finished = (candidate for candidate in self.candidates if candidate.state == Status.DONE)
        return max(finished, key=lambda candidate: round(candidate.score, 9), default=None)

    def count_states(self) -> Counter[str]:
        return Counter(candidate.state for candidate in self.candidates)
