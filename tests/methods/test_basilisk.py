from math import log2

from pytest import approx

from methods.running import get_pick_scores, make_task, run_method

PATTERNS = {"p": "abc", "q": "abde", "r": "dxy", "s": "ef"}
TWO_CATEGORY_TASK = make_task(PATTERNS, {"first": "ab", "second": "xy"})


def test_basilisk_averages_over_all_of_an_entitys_patterns():
    assert get_pick_scores("basilisk", TWO_CATEGORY_TASK) == approx({"c": log2(3), "d": log2(3) / 2, "e": log2(3) / 2})
    assert list(get_pick_scores("basilisk", TWO_CATEGORY_TASK)) == ["c", "d", "e"]
    assert list(get_pick_scores("basilisk", TWO_CATEGORY_TASK, category=1)) == ["d"]


def test_basilisk_skips_depleted_pattern():
    task = make_task(PATTERNS, {"first": "ab"}, iterations=2)
    picks = run_method("basilisk", task, pool_size=1, pool_growth=0)
    assert [(task.graph.entities[pick.entity], pick.iteration) for pick in picks] == [("c", 1), ("d", 2), ("e", 2)]


def test_basilisk_multi_assigns_entity_to_one_category():
    assert get_pick_scores("basilisk-multi", TWO_CATEGORY_TASK, category=1) == {}
    margins = get_pick_scores("basilisk-multi", TWO_CATEGORY_TASK, rank_by_margin=True)
    assert margins == approx({"c": log2(3), "e": log2(3) / 2, "d": 0})
