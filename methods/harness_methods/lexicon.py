"""Tracks each category's members, candidates and quota, and validates a method's picks."""

import math
import operator
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from harness_datasets.queries import QueryBatch
from harness_datasets.task import Task
from harness_methods.contract import OUTSIDE, Expansion, Pick

INELIGIBLE = -np.inf
"""The score of an entity that is no candidate for a category."""


class Lexicon:
    """Each category's seed entities and picks so far. Picks made through `promote` satisfy the task's constraints.

    An `exclusive` lexicon gives an entity to one category at most. Otherwise categories grow independently.
    """

    def __init__(self, task: Task, *, exclusive: bool = True) -> None:
        self.members = task.seed_mask()
        """(categories, entities): true at each category's seed entities and picks."""
        self.available = np.tile(~task.excluded_mask(), (len(self.members), 1))
        """(categories, entities): true where the category may still pick the entity."""
        for category, name in enumerate(task.categories):
            self.available[category, list(task.ruled_out.get(name, ()))] = False
        self.iteration = 0
        """How many times `promote` has been called."""
        self.picks: tuple[Pick, ...] = ()
        self._exclusive = exclusive
        self._quota = task.picks_per_iteration

    def promote(self, scores: np.ndarray, *, limit: int | None = None) -> tuple[Pick, ...]:
        """Do one iteration: add each category's best entities, and return just those picks.

        `scores` is (categories, entities), with -inf for non-candidates. Entities that are not available are ignored.
        In an exclusive lexicon, an entity competes only in the category that scores it highest. Ties go to the first
        category and to the first entity, which is alphabetical order. `limit` can lower the task's quota.
        """
        if np.shape(scores) != self.members.shape:
            raise ValueError(f"scores must be (categories, entities) = {self.members.shape}, not {np.shape(scores)}")
        scores = np.where(self.available, scores, INELIGIBLE)
        if np.isnan(scores).any():
            raise FloatingPointError("a score is NaN; give -inf to an entity that is no candidate")
        if self._exclusive:
            scores[np.arange(len(scores))[:, None] != scores.argmax(axis=0)] = INELIGIBLE
        self.iteration += 1
        quota = self._quota if limit is None else min(limit, self._quota)
        promoted = tuple(
            Pick(int(entity), category, self.iteration, float(row[entity]))
            for category, row in enumerate(scores)
            for entity in get_top_indices(row, quota)
        )
        for entity, category, _, _ in promoted:
            self.members[category, entity] = True
            self.available[slice(None) if self._exclusive else category, entity] = False
        self.picks += promoted
        return promoted


def promote_in_order(task: Task, scores: np.ndarray, *, exclusive: bool = True) -> Iterator[Expansion]:
    """Yield the expansion after each iteration, for fixed `scores` of shape (categories, entities)."""
    lexicon = Lexicon(task, exclusive=exclusive)
    for _ in range(task.iterations):
        lexicon.promote(scores)
        yield lexicon.picks


def make_ranked_picks(task: Task, category: int, ranking: Sequence[int]) -> list[Pick]:
    """Return `ranking` as picks of `category`, in iterations of one quota each. The score is 1 / rank."""
    quota = task.picks_per_iteration
    return [
        Pick(entity, category, index // quota + 1, 1 / (index + 1))
        for index, entity in enumerate(ranking[: task.iterations * quota])
    ]


def get_top_indices(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest `scores` above -inf, in descending order. Ties keep index order."""
    eligible = np.flatnonzero(scores > INELIGIBLE)
    if 0 < count < len(eligible):
        values = scores[eligible]
        eligible = eligible[values >= np.partition(values, -count)[-count]]
    return eligible[np.argsort(-scores[eligible], kind="stable")[:count]]


def compute_margins(scores: np.ndarray) -> np.ndarray:
    """Return each score minus the entity's highest score in another category, or `scores` if there is only one."""
    if len(scores) == 1:
        return scores
    second_highest, highest = np.sort(scores, axis=0)[-2:]
    return scores - np.where(scores == highest, second_highest, highest)


Placement = tuple[int, int, int]
"""(entity, category, iteration). For an OUTSIDE pick, `entity` is the negated rank, which keeps the tuple unique."""


class InvalidExpansionError(Exception):
    """A pick violates a constraint of the task."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.pick_index = position
        """The index of the invalid pick in the expansion."""


class ExpansionValidator:
    """Validates picks one at a time against the task and the earlier picks."""

    def __init__(self, task: Task) -> None:
        self._task = task
        seeds, is_batch = task.seed_entities.values(), isinstance(task, QueryBatch)
        self._category_seeds = list(seeds)
        self._excluded = frozenset(task.rejected).union(task.withheld, *(() if is_batch else seeds))
        self._members: set[tuple[int, int]] = set()
        self._pick_counts: Counter[tuple[int, int]] = Counter()
        self._size = 0

    def add_pick(self, pick: Pick) -> tuple[Placement, int, float]:
        """Add `pick`, and return its placement, its rank within its category and iteration, and its score.

        Raises InvalidExpansionError if it is invalid, and FloatingPointError if its score is NaN.
        """
        task, position = self._task, self._size
        try:
            entity, category, iteration = map(operator.index, pick[:3])
            score = float(pick[3])
        except (TypeError, ValueError, LookupError):
            raise InvalidExpansionError(f"{pick!r} is not a Pick of three integers and a score", position) from None
        is_known = 0 <= entity < len(task.graph.entities)
        if not ((is_known or entity == OUTSIDE) and 0 <= category < len(task.seed_entities)):
            raise InvalidExpansionError(f"there is no entity {entity} or no category {category}", position)
        name = task.graph.entities[entity] if is_known else "a name outside the dataset"
        rank = self._pick_counts[category, iteration] + 1
        if not 1 <= iteration <= task.iterations:
            problem = f"is outside iterations 1 to {task.iterations}"
        elif entity in self._excluded or entity in self._category_seeds[category]:
            problem = "is a seed entity, or a rejected or withheld one"
        elif is_known and (entity, category) in self._members:
            problem = "is already in that category"
        elif math.isnan(score):
            raise FloatingPointError(f"the score of {name!r} is NaN")
        elif rank > task.picks_per_iteration:
            problem = f"is over the quota of {task.picks_per_iteration}"
        else:
            self._members.add((entity, category))
            self._pick_counts[category, iteration] = rank
            self._size += 1
            return (entity if is_known else -rank, category, iteration), rank, score
        raise InvalidExpansionError(
            f"{name!r}, picked for {task.categories[category]} in iteration {iteration}, {problem}", position
        )


def check_expansion(task: Task, expansion: Expansion) -> None:
    """Raise InvalidExpansionError for an unknown index, a seed entity, a duplicate or a pick over the quota."""
    checked = ExpansionValidator(task)
    for pick in expansion:
        checked.add_pick(pick)
