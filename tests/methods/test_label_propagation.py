from math import log

from pytest import approx

from methods.running import get_pick_scores, make_task, run_method


def test_label_propagation_promotes_by_lowest_entropy():
    # One sweep leaves c = (1/2, 0), d = (1/4, 1/4) and e = (0, 0): as shares of each column, d is (1/3, 1).
    task = make_task({"p": "ac", "q": "ad", "r": "dx", "s": "e"}, {"first": "a", "second": "x"})
    assert get_pick_scores("label-propagation", task, sweeps=1) == approx({"c": 0}, abs=1e-9)
    entropy = -0.25 * log(0.25) - 0.75 * log(0.75)
    assert get_pick_scores("label-propagation", task, category=1, sweeps=1) == approx({"d": -entropy})


def test_label_propagation_orders_one_category_by_mass():
    assert list(get_pick_scores("label-propagation", make_task({"p": "az", "q": "zb"}, {"only": "a"}))) == ["z", "b"]


def test_label_propagation_by_nearest_neighbours():
    task = make_task({"p": "aabbb", "q": "xxyyy"}, {"first": "a", "second": "x"})
    picks = run_method("label-propagation", task, kernel="knn", neighbours=2)
    assert [(task.graph.entities[pick.entity], pick.category) for pick in picks] == [("b", 0), ("y", 1)]
