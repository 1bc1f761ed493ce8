import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from harness_datasets.graph import Graph
from harness_datasets.task import Task
from harness_methods.contract import Pick
from harness_methods.lexicon import Lexicon, check_expansion, compute_margins, get_top_indices

NEG_INF = -np.inf
GRAPH = Graph.from_edges((entity, "p", 1) for entity in "abcdefg")
TASK = Task(GRAPH, {"x": (0,), "y": (1,)}, picks_per_iteration=2, rejected=(6,))
SCORES = np.array([[9, 9, 5, 3, 3, NEG_INF, 9], [9, 9, 4, 7, 3, NEG_INF, 9]])


def test_exclusive_lexicon_assigns_entity_to_highest_score():
    assert Lexicon(TASK).promote(SCORES) == (Pick(2, 0, 1, 5), Pick(4, 0, 1, 3), Pick(3, 1, 1, 7))


def test_non_exclusive_categories_overlap_without_duplicates():
    lexicon = Lexicon(TASK, exclusive=False)
    assert [pick[:2] for pick in lexicon.promote(SCORES)] == [(2, 0), (3, 0), (3, 1), (2, 1)]
    assert [pick[:3] for pick in lexicon.promote(SCORES)] == [(4, 0, 2), (4, 1, 2)]
    assert lexicon.promote(SCORES) == ()
    assert len(lexicon.picks) == 6


def test_a_limit_lowers_the_quota_but_cannot_raise_it():
    assert len(Lexicon(TASK, exclusive=False).promote(SCORES, limit=1)) == 2
    assert len(Lexicon(TASK, exclusive=False).promote(SCORES, limit=9)) == 4


def test_invalid_scores_raise():
    with pytest.raises(ValueError, match=r"\(2, 7\), not \(7, 2\)"):
        Lexicon(TASK).promote(SCORES.T)
    with pytest.raises(FloatingPointError):
        Lexicon(TASK).promote(np.full((2, 7), np.nan))


def test_margins_subtract_best_other_score():
    assert compute_margins(np.array([[5, 1], [2, 4], [0, 4]])).tolist() == [[3, -3], [-3, 0], [-5, 0]]


VALUES = st.sampled_from([NEG_INF, -1.0, 0.0, 2.0])


@given(arrays(float, 12, elements=VALUES), st.integers(0, 14))
def test_top_indices_match_stable_sort(scores, count):
    ranked = sorted((index for index in range(12) if scores[index] > NEG_INF), key=lambda index: -scores[index])
    assert get_top_indices(scores, count).tolist() == ranked[:count]


@given(arrays(float, (3, 2, 7), elements=VALUES), st.booleans())
def test_promote_yields_valid_picks_for_any_scores(rounds, exclusive):
    lexicon = Lexicon(TASK, exclusive=exclusive)
    for scores in rounds:
        lexicon.promote(scores)
    check_expansion(TASK, lexicon.picks)
    assert lexicon.members.sum() == 2 + len(lexicon.picks)
    assert not exclusive or lexicon.members.sum(axis=0).max() == 1
