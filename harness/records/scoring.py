"""Counts the correct picks of an expansion, and splits gold labels into development and held-back halves."""

from __future__ import annotations

import base64
import hashlib
import re
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from harness_datasets.dataset import Dataset, Gold
from harness_datasets.graph import Graph
from harness_datasets.queries import QueryBatch, number_occurrences
from harness_datasets.support.hashes import compute_digest
from harness_datasets.task import Task
from harness_methods.lexicon import ExpansionValidator, Placement

if TYPE_CHECKING:
    import pyarrow as pa

LABEL_SAMPLE_SIZE, LABEL_BYTES = 128, 3
OUTSIDE_NAME = "(not in the dataset)"


def is_held_back(entity: str) -> bool:
    """Return whether the labels of `entity` are hidden from tuning. The split depends only on the name."""
    return zlib.crc32(entity.casefold().encode()) % 2 == 1


@lru_cache(maxsize=8)
def get_held_back_entities(graph: Graph) -> frozenset[int]:
    return frozenset(index for index, entity in enumerate(graph.entities) if is_held_back(entity))


def get_development_labels(graph: Graph, gold: Gold) -> Gold:
    """Return `gold` without the held-back entities. A search receives only these labels."""
    return Gold({category: members - get_held_back_entities(graph) for category, members in gold.members.items()})


def hash_categories(categories: Iterable[str]) -> str:
    return compute_digest(sorted(category.casefold() for category in categories))


def make_label_marks(graph: Graph, gold: Gold) -> list[str]:
    """Return the `tuned_on` marks for `gold`: its hash, and a sample of hashed development labels."""
    sample = b"".join(sorted(_hash_labels(graph, gold))[:LABEL_SAMPLE_SIZE])
    return [gold.digest, f"sample {hash_categories(gold.members)} {base64.urlsafe_b64encode(sample).decode()}"]


def overlaps_tuning_labels(marks: Sequence[str], dataset: Dataset) -> bool:
    """Return whether the labels behind `marks` overlap the development labels of `dataset` by half or more.

    A subset of a corpus, or a copy with a few corrected labels, has another hash but overlaps. Another corpus with the
    same categories does not. A sample consists of the smallest label hashes, so both sides are compared up to its
    maximum.
    """
    if not {dataset.gold.digest, hash_categories(dataset.seed_entities)}.isdisjoint(
        marks
    ):  # Format 1 stores the latter.
        return True
    for _, categories, encoded in (
        mark.split(" ") for mark in marks if re.fullmatch(r"sample \w+ (?:[\w-]{4})+", mark)
    ):
        packed = base64.urlsafe_b64decode(encoded)
        sampled_hashes = {packed[start : start + LABEL_BYTES] for start in range(0, len(packed), LABEL_BYTES)}
        max_hash = max(sampled_hashes)
        dataset_hashes = {label for label in _hash_labels(dataset.graph, dataset.gold) if label <= max_hash}
        if dataset_hashes:
            overlaps = 2 * len(dataset_hashes & sampled_hashes) >= min(len(dataset_hashes), len(sampled_hashes))
        else:
            overlaps = categories == hash_categories(dataset.gold.members)
        if overlaps:
            return True
    return False


def _hash_labels(graph: Graph, gold: Gold) -> set[bytes]:
    return {
        hashlib.blake2b(f"{category}\t{graph.entities[entity]}".casefold().encode(), digest_size=LABEL_BYTES).digest()
        for category, members in get_development_labels(graph, gold).members.items()
        for entity in members
    }


def get_seed_entity_names(task: Task) -> dict[str, list[str]]:
    return {category: [task.graph.entities[index] for index in seeds] for category, seeds in task.seed_entities.items()}


class PickHistory:
    """Accumulates the yields of one trial, and computes its precision, tally and picks table."""

    def __init__(self, task: Task, gold: Gold) -> None:
        self.task = task
        self.yield_count = 0
        self._categories = task.query_categories if isinstance(task, QueryBatch) else task.categories
        self._gold = [gold.members.get(category, frozenset()) for category in self._categories]
        self._labels = gold.members
        self._checked = ExpansionValidator(task)
        self._correct = 0
        self._current_picks: dict[Placement, tuple[int, float, int]] = {}
        """The rank, score and first yield number of each pick in the latest yield."""
        self._withdrawn: list[tuple[Any, ...]] = []

    def add(self, picks: Iterable[Any], is_addition: bool = False) -> None:
        """Add the next yield. With `is_addition`, `picks` extends the previous yield instead of replacing it.

        The history is invalid after this raises.
        """
        self.yield_count += 1
        previous_picks: dict[Placement, tuple[int, float, int]] = {}
        if not is_addition:
            previous_picks, self._current_picks = self._current_picks, {}
            self._checked, self._correct = ExpansionValidator(self.task), 0
        for pick in picks:
            placement, rank, score = self._checked.add_pick(pick)
            first_yield = previous_picks.pop(placement)[2] if placement in previous_picks else self.yield_count
            self._current_picks[placement] = rank, score, first_yield
            self._correct += placement[0] in self._gold[placement[1]]
        self._withdrawn += [(*placement, *rest, self.yield_count - 1) for placement, rest in previous_picks.items()]

    @property
    def pick_count(self) -> int:
        """The number of picks in the latest yield."""
        return len(self._current_picks)

    @property
    def precision(self) -> float:
        """The precision of the latest yield, in percent."""
        return 100 * self._correct / max(len(self._current_picks), 1)

    def compute_tally(self) -> dict[str, Any]:
        """Return the latest yield's counts per iteration, and the number of findable entities per category."""
        held_back = get_held_back_entities(self.task.graph)
        picks, correct, held_back_picks, held_back_correct = ([0] * self.task.iterations for _ in range(4))
        for entity, category, iteration in self._current_picks:
            is_correct = entity in self._gold[category]
            picks[iteration - 1] += 1
            correct[iteration - 1] += is_correct
            if _is_held_back_index(held_back, entity):
                held_back_picks[iteration - 1] += 1
                held_back_correct[iteration - 1] += is_correct
        seeds = list(self.task.seed_entities.values())
        excluded = seeds if isinstance(self.task, QueryBatch) else [frozenset[int]().union(*seeds)] * len(seeds)
        findable = [members.difference(seed_set) for members, seed_set in zip(self._gold, excluded, strict=True)]
        tally: dict[str, Any] = {
            "categories": list(self._categories),
            "yields": self.yield_count,
            "picks": picks,
            "correct": correct,
            "gold": [len(members) for members in findable],
            "held_back_picks": held_back_picks,
            "held_back_correct": held_back_correct,
            "held_back_gold": [len(members & held_back) for members in findable],
        }
        if isinstance(self.task, QueryBatch):
            tally["lists"] = [""] * len(self._categories)
            for entity, query, _ in self._sort_picks():
                mark = "y" if entity in self._gold[query] else "n"
                tally["lists"][query] += mark.upper() if _is_held_back_index(held_back, entity) else mark
        return tally

    def _sort_picks(self) -> list[Placement]:
        """Return the current picks, sorted by category, iteration and rank."""
        return sorted(self._current_picks, key=lambda placement: (*placement[1:], self._current_picks[placement][0]))

    def build_picks_table(self) -> pa.Table:
        """Return one row per pick and contiguous range of yields that contain it. `final` marks the last yield."""
        import pyarrow as pa

        rows = [
            (*placement, *rest, self.yield_count) for placement, rest in self._current_picks.items()
        ] + self._withdrawn
        entities, categories, iterations, ranks, scores, first, last = list(zip(*rows, strict=True)) or [()] * 7
        names, category_names = self.task.graph.entities, self._categories
        held_back = get_held_back_entities(self.task.graph)
        correct = [entity in self._gold[category] for entity, category in zip(entities, categories, strict=True)]
        labels: dict[int, list[str]] = {entity: [] for entity in entities}
        for category, members in self._labels.items():
            for entity in members.intersection(labels):
                labels[entity].append(category)
        table = pa.table(
            {
                "entity": pa.array(
                    [names[entity] if entity >= 0 else OUTSIDE_NAME for entity in entities], pa.string()
                ),
                "category": pa.array([category_names[category] for category in categories], pa.string()),
                "iteration": pa.array(iterations, pa.int32()),
                "rank": pa.array(ranks, pa.int32()),
                "score": pa.array(scores, pa.float64()),
                "correct": pa.array(correct, pa.bool_()),
                "gold": pa.array([labels[entity] for entity in entities], pa.list_(pa.string())),
                "held_back": pa.array([_is_held_back_index(held_back, entity) for entity in entities], pa.bool_()),
                "first_yield": pa.array(first, pa.int32()),
                "last_yield": pa.array(last, pa.int32()),
                "final": pa.array([number == self.yield_count for number in last], pa.bool_()),
            }
        )
        if not isinstance(self.task, QueryBatch):
            return table
        numbers, ordered = number_occurrences(self._categories), self._sort_picks()
        list_ranks = dict(zip(ordered, number_occurrences([query for _, query, _ in ordered]), strict=True))
        table = table.add_column(2, "query", pa.array([numbers[query] for query in categories], pa.int32()))
        return table.add_column(3, "place", pa.array([list_ranks[row[:3]] for row in rows], pa.int32()))


def _is_held_back_index(held_back: frozenset[int], entity: int) -> bool:
    """Return whether `entity` is held back. Negative indices (unknown names) alternate between the halves."""
    return entity in held_back if entity >= 0 else entity % 2 == 0
