"""`nearest` and `case`, against scores worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from data.corpora import make_marked_corpus
from harness_datasets.task import Features
from harness_methods.case import count_skip_grams
from harness_methods.contract import SkippedError
from methods.running import get_pick_scores, make_task


def attach_vectors(task, *vectors):
    return replace(task, features=Features("given", np.array(vectors, dtype=np.float32), np.zeros((0, 2)), ""))


def test_nearest_ranks_by_mean_cosine_and_skips_zero_vectors():
    task = attach_vectors(make_task({"p": "abcde"}, {"x": "ab"}), [5, 0], [0, 1], [3, 4], [-2, 0], [0, 0])
    assert get_pick_scores("nearest", task) == approx({"c": (0.6 + 0.8) / 2, "d": -0.5})
    assert get_pick_scores("nearest", replace(task, seed_entities={"x": (4,)})) == {}


TASK = attach_vectors(
    make_task({"p": "aabbbbc", "q": "acd", "r": "de"}, {"x": "a"}), [1, 0], [3, 4], [1, 0], [-1, 0], [1, 0]
)


def test_case_sums_over_the_seed_entitys_patterns():
    lexical = {"b": 2 * 2 / 7, "c": 2 / 7 + 1 / 3, "d": 1 / 3}
    assert get_pick_scores("case", TASK, power=0) == approx(lexical)
    assert get_pick_scores("case", TASK) == approx({"b": lexical["b"] * 0.6**7, "c": lexical["c"], "d": -lexical["d"]})


@pytest.mark.parametrize(
    ("thresholds", "expected"),
    [
        ({"min_pair_count": 2}, {"b": 2 * 2 / 6}),
        ({"min_pattern_count": 4}, {"b": 2 * 2 / 7, "c": 2 / 7}),
        ({"entities_per_pattern": 2}, {"b": 2 * 2 / 7, "c": 1 / 3}),
        ({"min_pattern_entities": 4}, {}),
    ],
)
def test_case_thresholds_filter_pairs(thresholds, expected):
    assert get_pick_scores("case", TASK, power=0, **thresholds) == approx(expected)


def test_skip_grams_have_words_on_both_sides_within_the_sentence():
    _, corpus = make_marked_corpus("u v w [a] x y z", "v W [b c] x q", "[d] x y")
    counts = count_skip_grams(corpus)
    # b c has (1,1), (2,1), (1,2) and (2,2), and shares the first two.
    assert (counts @ counts.T).toarray().tolist() == [[6, 2, 0], [2, 4, 0], [0, 0, 0]]
    with pytest.raises(SkippedError, match="reads sentences"):
        get_pick_scores("case", TASK, patterns="skip-grams")
