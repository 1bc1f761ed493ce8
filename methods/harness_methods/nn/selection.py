"""Tracks the candidate entities of each category, and selects picks among them.

Penalties are 0 for candidates and at most UNMATCHED_PENALTY for other entities: adding them is much faster than
masking.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import log
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from harness_datasets.task import Task
from harness_methods.nn.graph import to_index_tensor
from harness_methods.nn.kernels.cpu import selection
from harness_methods.nn.kernels.dispatch import fused
from harness_methods.nn.kernels.edges import Edges
from harness_methods.nn.random_source import RandomSource, to_gumbel

UNMATCHED_PENALTY = -(2.0**60)
"""The penalty for each missing match. Sums of a power of two are exact."""
EXCLUDED_PENALTY = -(2.0**100)
"""The penalty of an entity that is already picked or may never be."""


class PaddedPicks(NamedTuple):
    """Entities padded to a fixed number of slots per category, so that all shapes are static."""

    entities: Tensor
    """(..., categories, slots). A padding slot holds an arbitrary valid index."""
    filled: Tensor
    """False at the padding slots."""

    @classmethod
    def from_lists(cls, lists: Iterable[Sequence[int]], device: str | torch.device) -> "PaddedPicks":
        """Return one list of entity indices for each category as (categories, slots)."""
        lists = list(lists)
        lengths = np.array([len(entities) for entities in lists])
        filled = np.arange(lengths.max(initial=1)) < lengths[:, None]
        entities = np.zeros(filled.shape, dtype=np.int64)
        entities[filled] = np.concatenate(lists)
        return cls(to_index_tensor(entities, device), torch.tensor(filled, device=device))

    @classmethod
    def stack(cls, steps: list["PaddedPicks"]) -> "PaddedPicks":
        """Return `steps` as (steps, categories, slots). A step with fewer slots than another gains empty ones."""
        slot_count = max(step.entities.shape[-1] for step in steps)

        def stack_padded(tensors: tuple[Tensor, ...]) -> Tensor:
            runs = [torch.stack(list(run)) for _, run in groupby(tensors, lambda tensor: tensor.shape)]
            if len(runs) == 1:
                return runs[0]
            return torch.cat(
                [pad(run, (0, padding)) if (padding := slot_count - run.shape[-1]) else run for run in runs]
            )

        return cls(*map(stack_padded, zip(*steps, strict=True)))

    @classmethod
    def join(cls, parts: list["PaddedPicks"]) -> "PaddedPicks":
        """Return `parts` concatenated along the slot dimension."""
        return cls(*(torch.cat(part, dim=-1) for part in zip(*parts, strict=True)))

    @property
    def category_indices(self) -> Tensor:
        """The category index of each slot."""
        return torch.arange(self.entities.shape[-2], device=self.entities.device)[:, None].expand_as(self.entities)

    def mean(self, values: Tensor, dim: int | tuple[int, ...] | None = None) -> Tensor:
        """Return the mean of `values` over the filled slots along `dim`, or 0 where none is filled."""
        return (values * self.filled).sum(dim) / self.filled.sum(dim).clamp(min=1)


@fused(selection.count_matches)
def count_matches(
    penalties: Tensor, edges: Edges, entities: Tensor, filled: Tensor, min_match: int, match: float, taken: float
) -> Tensor:
    """Return `penalties` plus `match` for each pick that shares a pattern, up to 0, and plus `taken` at the picks."""
    category_count, entity_count = penalties.shape
    filled = filled.to(penalties.dtype)
    # Each pick has its own column. If `min_match` is 1, a category's picks share a column.
    rows, marks = (entities.T, filled.T) if min_match == 1 else (entities.reshape(1, -1), filled.reshape(1, -1))
    picked = penalties.new_zeros(entity_count, rows.shape[1]).scatter_add_(0, rows, marks)
    reached = edges.sum_sources(edges.reversed.sum_sources(picked)).clamp_(max=1)
    matches = reached if min_match == 1 else reached.view(entity_count, category_count, -1).sum(2)
    marks = filled.flatten().expand(category_count, -1)
    return penalties.add(matches.T, alpha=match).clamp_(max=0).index_add_(1, entities.flatten(), marks, alpha=taken)


@dataclass(frozen=True)
class CandidateSet:
    """A category's candidates are the unpicked entities that share a pattern with `min_match` of its members.

    Neighbours are found through the patterns at each step: hub patterns make a table of them quadratic.
    """

    edges: Edges
    min_match: int
    penalties: Tensor
    """(categories, entities)."""

    @classmethod
    def from_task(cls, task: Task, min_match: int, device: torch.device) -> "CandidateSet":
        counts = task.graph.counts.tocsc()
        entity_sets = np.split(counts.indices, counts.indptr[1:-1])
        # A pattern adds no neighbours if it has one entity, or the same ones as another (nested n-grams often do).
        distinct_patterns = {
            entities.tobytes(): pattern for pattern, entities in enumerate(entity_sets) if len(entities) > 1
        }
        edges = counts[:, list(distinct_patterns.values()) or [0]]
        entities, patterns = edges.nonzero()
        penalties = EXCLUDED_PENALTY * task.excluded_mask() + UNMATCHED_PENALTY * min_match
        candidate_set = cls(
            Edges(to_index_tensor(entities, device), to_index_tensor(patterns, device), edges.shape),
            max(min_match, 1),  # At 0 no entity has a penalty, so matches change nothing.
            torch.tensor(penalties, dtype=torch.get_default_dtype(), device=device).repeat(len(task.categories), 1),
        )
        seed_entities, batch_size = (
            PaddedPicks.from_lists(task.seed_entities.values(), device),
            task.picks_per_iteration,
        )
        for part in zip(
            seed_entities.entities.split(batch_size, dim=1), seed_entities.filled.split(batch_size, dim=1), strict=True
        ):
            candidate_set = candidate_set.add_picks(PaddedPicks(*part))
        return candidate_set

    def add_picks(self, picks: PaddedPicks) -> "CandidateSet":
        penalties = count_matches(
            self.penalties, self.edges, *picks, self.min_match, -UNMATCHED_PENALTY, EXCLUDED_PENALTY
        )
        return CandidateSet(self.edges, self.min_match, penalties)


Selector = Callable[[Tensor, Tensor, int], PaddedPicks]
"""Takes (categories, entities) scores and penalties, and the number of slots per category."""


@fused(selection.assign_and_rank)
def assign_and_rank(
    assignment: Tensor, ranking: Tensor, penalties: Tensor, slot_count: int, min_value: float
) -> tuple[Tensor, Tensor]:
    """Return the entities and the filled flags of `select_picks`, which picks only values above `min_value`."""
    owners = (assignment + penalties).argmax(0, keepdim=True)
    owned_values = torch.full_like(ranking, min_value).scatter_(0, owners, (ranking + penalties).gather(0, owners))
    top = owned_values.topk(slot_count)
    return top.indices, top.values > min_value


def select_picks(assignment: Tensor, ranking: Tensor, penalties: Tensor, slot_count: int) -> PaddedPicks:
    """Give each candidate to its category of highest `assignment`; each category keeps its highest by `ranking`.

    A category with fewer than `slot_count` candidates takes what it has.
    """
    return PaddedPicks(
        *assign_and_rank(assignment, ranking, penalties, min(slot_count, ranking.shape[1]), UNMATCHED_PENALTY / 2)
    )


def select_greedily(scores: Tensor, penalties: Tensor, slot_count: int) -> PaddedPicks:
    """Return the highest-scoring candidates. The paper's two softmaxes preserve order, so they are omitted."""
    return select_picks(scores, scores, penalties, slot_count)


@fused()
def perturb_scores(scores: Tensor, uniforms: Tensor, floor: float) -> tuple[Tensor, Tensor]:
    """Return the log-softmax of `scores` over categories and over entities, floored at `floor`, plus Gumbel noise.

    `uniforms` has one row more than `scores`. An entity is ranked by one category only, so that row serves them all.
    """
    assignment, ranking = (scores.log_softmax(dim).clamp_(min=log(floor)) for dim in (0, 1))
    gumbel_noise = to_gumbel(uniforms)
    return assignment.add_(gumbel_noise[:-1]), ranking.add_(gumbel_noise[-1])


def select_by_sampling(
    scores: Tensor, penalties: Tensor, slot_count: int, random_source: RandomSource, floor: float
) -> PaddedPicks:
    """Draw each entity's category, then each category's entities, by softmax over candidates, floored at `floor`."""
    uniforms = random_source.draw_uniform(len(scores) + 1, scores.shape[1])
    return select_picks(*perturb_scores(scores + penalties, uniforms, floor), penalties, slot_count)
