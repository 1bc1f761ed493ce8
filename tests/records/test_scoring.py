import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness import Pick
from harness.analysis.grouping import build_leaderboards
from harness.analysis.pick_metrics import EntryPicks
from harness.records.scoring import PickHistory, get_development_labels, is_held_back
from harness.records.store import ResultSet
from harness_methods.lexicon import InvalidExpansionError, check_expansion
from records.factories import make_small_task, store_yields

# X: c right, g wrong, then e right. Y: e right, then c wrong. That is five picks in eight slots.
EXPANSION = [(2, 0, 1), (6, 0, 1), (4, 1, 1), (4, 0, 2), (2, 1, 2)]


def test_metrics_match_hand_computed_values(tmp_path):
    store_yields(tmp_path, *make_small_task(), [EXPANSION[:3], EXPANSION])
    row = harness.leaderboard(tmp_path, ks=[1, 2]).iloc[0]
    assert row["p@1"] == pytest.approx(100 * 2 / 3)
    assert (row["p@2"], row["correct@2"], row["recall@2"]) == (60, 3, 60)
    assert (row["filled"], row["score"]) == (5 / 8, 100 * 3 / 8)
    assert row["p@5"] is None
    by_category = harness.leaderboard(tmp_path, per_category=True).set_index("category")
    assert by_category["p@2"].to_dict() == pytest.approx({"X": 100 * 2 / 3, "Y": 50})
    assert by_category["recall@2"].to_dict() == pytest.approx({"X": 100 * 2 / 3, "Y": 50})
    assert by_category["score"].to_dict() == pytest.approx({"X": 50, "Y": 25})


def test_held_back_split_is_fixed_and_case_insensitive():
    assert [entity for entity in "abcdefgh" if is_held_back(entity)] == ["a", "b", "c", "h"]
    assert is_held_back("Paris") == is_held_back("PARIS")
    task, gold = make_small_task()
    assert get_development_labels(task.graph, gold).members == {"X": {3, 4}, "Y": {4, 5}}


def test_held_back_score_is_scaled_by_filled_fraction(tmp_path):
    store_yields(tmp_path, *make_small_task(), [EXPANSION])
    row = harness.leaderboard(tmp_path, held_back=True).iloc[0]
    assert (row["labels"], row["p@2"], row["recall@2"], row["score"]) == ("held-back", 50, 100, 50 * 5 / 8)


def test_method_that_picks_nothing_scores_zero(tmp_path):
    store_yields(tmp_path, *make_small_task(), [])
    assert harness.leaderboard(tmp_path)[["score", "filled"]].values.tolist() == [[0, 0]]
    assert harness.picks(tmp_path).empty
    assert harness.report(tmp_path).exists()


def test_revised_picks_give_the_training_curve(tmp_path):
    store_yields(tmp_path, *make_small_task(), [[(6, 0, 1), (2, 0, 1)], [(2, 0, 1), (3, 0, 1)], [(6, 0, 1)]])
    spans = harness.picks(tmp_path, withdrawn=True)[["entity", "first_yield", "last_yield", "final"]]
    assert sorted(spans.values.tolist()) == [
        ["c", 1, 2, False],
        ["d", 2, 2, False],
        ["g", 1, 1, False],
        ["g", 3, 3, True],
    ]
    assert harness.picks(tmp_path)["entity"].tolist() == ["g"]
    results = ResultSet(tmp_path)
    picks = EntryPicks(build_leaderboards(results.records).leaderboards[0].ranked[0], results)
    assert picks.has_withdrawn_picks
    assert picks.compute_training_curves(1).tolist() == [[50, 100, 0]]


@pytest.mark.parametrize(
    ("picks", "message"),
    [
        ([(1, 0, 1)], "seed entity"),
        ([(2, 0, 1), (2, 0, 2)], "already in that category"),
        ([(2, 0, 1), (3, 0, 1), (4, 0, 1)], "over the quota"),
        ([(2, 0, 0)], "outside iterations"),
        ([(-1, 0, 1)], "no entity"),
        ([("c", 0, 1)], "not a Pick"),
    ],
)
def test_invalid_picks_are_rejected_across_yields(picks, message):
    task, gold = make_small_task()
    picks = [Pick(*pick) for pick in picks]
    with pytest.raises(InvalidExpansionError, match=message):
        check_expansion(task, picks)
    history = PickHistory(task, gold)
    history.add(picks[:-1])
    with pytest.raises(InvalidExpansionError, match=message):
        history.add(picks)


entity_lists = st.lists(st.integers(2, 7), unique=True, max_size=4)


@given(st.lists(st.tuples(entity_lists, entity_lists), min_size=1, max_size=5))
def test_every_yield_can_be_rebuilt_from_the_picks_table(yields):
    task, gold = make_small_task()
    history = PickHistory(task, gold)
    expansions = [
        [Pick(entity, category, index // 2 + 1) for category in (0, 1) for index, entity in enumerate(pair[category])]
        for pair in yields
    ]
    for expansion in expansions:
        history.add(expansion)
    rows = history.build_picks_table().to_pylist()
    for number, expansion in enumerate(expansions, 1):
        current_rows = [row for row in rows if row["first_yield"] <= number <= row["last_yield"]]
        assert sorted((row["entity"], row["category"], row["iteration"]) for row in current_rows) == sorted(
            ("abcdefgh"[pick.entity], "XY"[pick.category], pick.iteration) for pick in expansion
        )
    correct = [pick.entity in gold.members["XY"[pick.category]] for pick in expansions[-1]]
    assert sum(history.compute_tally()["correct"]) == sum(correct)
    assert history.precision == pytest.approx(100 * np.mean(correct or [0]))
