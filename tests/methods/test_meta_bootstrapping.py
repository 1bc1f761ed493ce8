from math import log2

from pytest import approx

from methods.running import get_pick_scores, make_task


def test_meta_bootstrapping_counts_listed_patterns():
    # p is listed at 2/3; c then joins, which lifts q to 3/4 · log₂ 3. r, with one member, is under the threshold.
    task = make_task({"p": "abc", "q": "abcd", "r": "de"}, {"only": "ab"})
    from_q = 1 + 0.01 * 3 / 4 * log2(3)
    assert get_pick_scores("meta-bootstrapping", task) == approx({"c": 1 + 0.01 * 2 / 3 + from_q, "d": from_q})
    assert list(get_pick_scores("meta-bootstrapping", task, patterns=1)) == ["c"]
    assert list(get_pick_scores("meta-bootstrapping", task, patterns=1, continue_above=1)) == ["c", "d"]
