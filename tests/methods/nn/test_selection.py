from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness_methods.nn.random_source import RandomSource
from harness_methods.nn.selection import UNMATCHED_PENALTY, CandidateSet, select_by_sampling, select_greedily
from methods import reference_implementations as reference


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "equations"])
@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 5))
def test_candidates_and_greedy_picks_match_reference_at_each_step(dtype, random_seed, min_match, picks_per_iteration):
    task = reference.build_small_task(
        random_seed, picks_per_iteration=picks_per_iteration, rejected=(9,), withheld=(11,)
    )
    candidate_set = CandidateSet.from_task(task, min_match, torch.device("cpu"))
    candidate_set = replace(candidate_set, penalties=candidate_set.penalties.to(dtype))
    members = [list(group) for group in task.seed_entities.values()]
    generator = torch.Generator().manual_seed(random_seed)
    for _ in range(4):
        candidates, scores = (
            reference.find_candidates(task, members, min_match),
            torch.randn(3, 27, generator=generator, dtype=dtype),
        )
        assert [set(row.nonzero().flatten().tolist()) for row in candidate_set.penalties == 0] == candidates
        picks = select_greedily(scores, candidate_set.penalties, picks_per_iteration)
        assert reference.to_lists(picks) == reference.select_greedily(scores, candidates, picks_per_iteration)
        candidate_set = candidate_set.add_picks(picks)
        members = [group + new for group, new in zip(members, reference.to_lists(picks), strict=True)]


def test_sampling_draws_the_category_first_and_then_the_entity():
    # Entity 0 goes to the first category with probability 1/4, and then beats entity 1 with probability 1/3.
    # Entity 2 is no candidate, however high its score.
    scores = torch.tensor([[1.0, 2.0, 99.0], [3.0, 99.0, 99.0]]).log()
    penalties = torch.tensor([[0, 0, UNMATCHED_PENALTY], [0, UNMATCHED_PENALTY, UNMATCHED_PENALTY]])
    random_source = RandomSource(np.random.default_rng(0))
    draws = [reference.to_lists(select_by_sampling(scores, penalties, 1, random_source, 1e-6)) for _ in range(3000)]
    frequencies = [np.mean([draw == outcome for draw in draws]) for outcome in ([[0], []], [[1], []], [[1], [0]])]
    assert frequencies == pytest.approx([1 / 12, 2 / 12, 9 / 12], abs=0.02)
    assert sum(frequencies) == pytest.approx(1)
