"""The checks that every method must pass, built in or not. They run at the quick budget, on a tiny graph."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from harness.registry.serialization import ConfiguredMethod, MethodBundle
from harness.registry.side_effects import PatchError
from harness.running.direct import run_method
from harness_datasets.support.errors import UnavailableError, get_error_location
from harness_datasets.task import Task
from harness_methods.contract import OUTSIDE, Choice, Expansion, SkippedError
from harness_methods.lexicon import InvalidExpansionError
from harness_methods.tiny_task import make_tiny_task


class CheckFailedError(Exception):
    """A method failed a conformance check. The message gives the cause."""


class ConformanceSuite:
    """Runs one method as a trial would. Each check raises if the method fails it."""

    def __init__(self, bundle: MethodBundle) -> None:
        self._bundle, self.method = bundle, bundle.method
        self.task = make_tiny_task()
        self.baseline_picks: Expansion = ()
        self._logged: dict[int, defaultdict[str, list[float]]] = {}
        """By the number of categories: what the latest run logged."""

    def run(self, task: Task, random_seed: int = 0) -> Expansion:
        """Run the method on `task`, validate every yield, and return the last one."""
        logged = self._logged[len(task.categories)] = defaultdict(list)

        def log(**values: Any) -> None:
            for name, value in values.items():
                logged[name].append(float(value.detach() if hasattr(value, "detach") else value))

        config = replace(self.method.config, **self.method.quick)
        return run_method(ConfiguredMethod(self._bundle, config), task, random_seed, log=log)

    def check_settings(self) -> None:
        changes: list[Mapping[str, Any]] = [self.method.quick, self.method.standard, *self.method.per_dataset.values()]
        for name, space in self.method.search_space.items():
            values = space.options if isinstance(space, Choice) else (space.low, space.high)
            changes += [{name: value} for value in values]
        for change in changes:
            replace(self.method.config, **change)

    def check_picks(self) -> None:
        self.baseline_picks = self.run(self.task)
        if not self.baseline_picks:
            raise CheckFailedError("it picked nothing, though every category has candidates")

    def check_repeatability(self) -> None:
        if self.run(self.task) != (self.baseline_picks or self.run(self.task)):
            raise CheckFailedError("one random seed gave two expansions; draw only from runtime.rng")
        if self.method.deterministic and self.run(self.task, random_seed=1) != (
            self.baseline_picks or self.run(self.task)
        ):
            raise CheckFailedError("it is declared deterministic, but the random seed changes its picks")

    def check_excluded_entities(self) -> None:
        picked = sorted({pick.entity for pick in self.baseline_picks} - {OUTSIDE})
        self.run(replace(self.task, rejected=tuple(picked[::2]), withheld=tuple(picked[1::2])))

    def check_candidate_exhaustion(self) -> None:
        self.run(replace(self.task, iterations=4, picks_per_iteration=len(self.task.graph.entities) + 1))

    def check_single_category(self) -> None:
        """Check that the method runs or is skipped on one category, where a contrastive loss or reward is always 0."""
        try:
            self.run(replace(self.task, seed_entities={"city": self.task.seed_entities["city"]}))
        except SkippedError as error:
            if not str(error):
                raise CheckFailedError("it raised SkippedError without a reason") from error
            return
        multiclass_logs = self._logged.get(len(self.task.categories), defaultdict(list))
        for name, values in self._logged[1].items():
            if not any(values) and any(multiclass_logs[name]):
                raise CheckFailedError(
                    f"its logged {name} is always exactly 0 with one category, so it learns nothing from that. "
                    "Set needs_rivals=True, and it is skipped there"
                )


CHECKS: dict[str, Callable[[ConformanceSuite], None]] = {
    "budgets and search space fit the config": ConformanceSuite.check_settings,
    "no duplicate, seed entity or pick over the quota": ConformanceSuite.check_picks,
    "repeatable": ConformanceSuite.check_repeatability,
    "no rejected or withheld entity": ConformanceSuite.check_excluded_entities,
    "clean stop when candidates run out": ConformanceSuite.check_candidate_exhaustion,
    "one category": ConformanceSuite.check_single_category,
}


def check_method(bundle: MethodBundle) -> list[tuple[str, str | None]]:
    """Return (check name, failure message or None) for each check. An exception is located in the user's files.

    Raises SkippedError or UnavailableError if the method cannot run on the default task, for example because its
    model is missing. Raises PatchError if it changes the project's modules.
    """
    suite = ConformanceSuite(bundle)
    outcomes: list[tuple[str, str | None]] = []
    for name, check in CHECKS.items():
        failure = None
        try:
            with bundle.activate():
                check(suite)
        except PatchError:
            raise
        except (CheckFailedError, InvalidExpansionError) as error:
            failure = str(error)
        except Exception as error:
            if isinstance(error, SkippedError | UnavailableError) and check is ConformanceSuite.check_picks:
                raise
            location = get_error_location(error, bundle.user_files)
            failure = ": ".join(filter(None, [location, type(error).__name__, str(error)]))
        outcomes.append((name, failure))
    return outcomes
