"""The trials that have yet to start, cheapest first, and the preparations that some of them wait for."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator

from harness.running.observer import Observer
from harness.running.preparation import PreparationRequest
from harness.running.preparation.preparer import Preparer
from harness.running.trials.failures import TrialOutcome
from harness.running.trials.jobs import Attempt, Trial
from harness_methods.contract import Input


class TrialQueue:
    """One priority queue of attempts for each device and method."""

    def __init__(self, trials: Iterable[Trial], preparer: Preparer, observer: Observer) -> None:
        self.preparer, self._observer = preparer, observer
        self._heaps: dict[bool, dict[str, list[tuple[float, str, int, int, Attempt]]]] = {False: {}, True: {}}
        self._counter = itertools.count()
        self._unprepared: dict[PreparationRequest, list[Trial]] = {}
        for trial in sorted(trials, key=lambda trial: trial.job.estimated_seconds):
            if trial.job.preparation_request:
                self._unprepared.setdefault(trial.job.preparation_request, []).append(trial)
            else:
                self.push(Attempt(trial))
        for request in self._unprepared:
            self.preparer.add(request)

    def __bool__(self) -> bool:
        return bool(self._unprepared) or any(self._heaps.values())

    def push(self, attempt: Attempt) -> None:
        job, repeat = attempt.trial
        # A worker is replaced when the owner changes, so one owner's trials stay together.
        priority = job.estimated_seconds, job.configured.bundle.owner, repeat, next(self._counter)
        heapq.heappush(self._heaps[job.uses_gpu].setdefault(job.setting.method, []), (*priority, attempt))

    def count_ready(self, uses_gpu: bool | None = None) -> int:
        """Return the number of attempts that can start, on either device if `uses_gpu` is None."""
        return sum(
            len(heap) for key, heaps in self._heaps.items() if uses_gpu in (None, key) for heap in heaps.values()
        )

    def has_unprepared_trials(self, uses_gpu: bool) -> bool:
        return any(trials[0].job.uses_gpu == uses_gpu for trials in self._unprepared.values())

    def list_methods(self, uses_gpu: bool) -> list[str]:
        """Return the names of the methods that have attempts that can start."""
        return list(self._heaps[uses_gpu])

    def peek(self, uses_gpu: bool, is_allowed: Callable[[str], bool] = bool) -> Attempt | None:
        """Return the next attempt among the methods whose name `is_allowed`, or None."""
        entries = [heap[0] for method, heap in self._heaps[uses_gpu].items() if is_allowed(method)]
        return min(entries)[-1] if entries else None

    def remove(self, attempt: Attempt) -> None:
        """Remove the `attempt` that `peek` has just returned."""
        heaps, method = self._heaps[attempt.trial.job.uses_gpu], attempt.trial.job.setting.method
        heapq.heappop(heaps[method])
        if not heaps[method]:
            del heaps[method]

    def collect_preparations(self) -> Iterator[tuple[Attempt, TrialOutcome]]:
        """Queue the trials whose preparation is done, and yield those whose preparation failed, with the outcome."""
        for request, result in self.preparer.collect():
            for trial in self._unprepared.pop(request):
                if isinstance(result, TrialOutcome):
                    yield Attempt(trial), result
                else:
                    self.push(Attempt(trial, prepared=result))

    def count_reserved_slots(self, slot_count: int) -> int:
        """Return how many of the driver's `slot_count` slots preparations use or wait for.

        One is left for a ready trial.
        """
        used_count = self.preparer.used_slot_count
        return max(
            used_count,
            min(used_count + len(self.preparer.list_pending()), max(slot_count - bool(self.count_ready()), 1)),
        )

    def start_preparations(self, slot_count: int, busy_count: int) -> None:
        """Start pending preparations on cores that no trial uses, so that neither's time is distorted."""
        pending = self.preparer.list_pending()
        for index, request in enumerate(pending):
            used_count = self.preparer.used_slot_count
            free_count = (
                min(slot_count - busy_count, slot_count - bool(self.count_ready())) - used_count
                if slot_count > 1
                else 1 - used_count
            )
            if free_count > 0:
                setting = self._unprepared[request][0].job.setting
                is_parallel = Input.LANGUAGE_MODEL in setting.inputs
                self.preparer.start(request, max(free_count // (len(pending) - index), 1) if is_parallel else 1)
                self._observer.on_preparation_start(setting.method, setting.dataset)
