import numpy as np
import pytest

import harness
from harness.analysis.error_analysis import find_drift_start
from records.factories import make_small_task, store_yields
from running.support import SMALL_DATASET


def run_inline(out, methods="gmr", **options):
    return harness.run(methods, SMALL_DATASET, out=out, inline=True, quiet=True, iterations=5, **options)


@pytest.mark.parametrize(
    ("sweep", "column", "plain"),
    [
        ({"pool-size": "2, 20"}, "config.pool_size", {"overrides": {"pool_size": 2}}),
        ({"seed-count": [2, 10]}, "seed_count", {"seed_count": 2}),
        ({"categories": "4,2"}, "dataset.categories", {}),
    ],
    ids=["setting", "seed count", "dataset option"],
)
def test_sweep_table_matches_individual_runs(tmp_path, command, sweep, column, plain):
    swept = run_inline(tmp_path / "swept", ["gmr", "setexpan"], sweep=sweep, seed_entities="random", repeats=2)
    scores = swept.query("method == 'gmr'").set_index(column)["score"].sort_index()
    alone = run_inline(tmp_path / "alone", seed_entities="random", repeats=2, **plain).loc[0, "score"]
    assert len(set(scores)) == 2 and alone == scores.iloc[0 if plain else 1]
    table = command("leaderboard", tmp_path / "swept").partition("score by")[2]
    [line] = [line for line in table.partition("Overall")[0].splitlines() if line.startswith("gmr")]
    assert [cell.partition("±")[0] for cell in line.split()] == ["gmr", *(f"{score:.1f}" for score in scores), "2"]


def test_report_writes_sweep_and_panel_figures(tmp_path):
    run_inline(tmp_path, ["gmr", "basilisk"], sweep={"gmr.pool_size": "2,20", "pool_growth": "0,1"})
    harness.report(tmp_path, panel="basilisk")
    assert [len(list(tmp_path.glob(f"report/figures/*-{kind}.pdf"))) for kind in ("sweep", "panel")] == [1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sweep": {"pol_size": "1"}}, "Did you mean pool_size"),
        ({"sweep": {"pool_size": "1,x"}}, "cannot be 'x'"),
        ({"sweep": {"pool_size": 3}}, "needs a list of values"),
        ({"sweep": {"pool_size": "1,2"}, "overrides": {"gmr.pool_size": 3}}, "both swept and fixed"),
        ({"sweep": {"pool_size": range(1, 50), "pool_growth": range(50)}}, "1,000 points at most"),
    ],
)
def test_invalid_sweep_raises_input_error(tmp_path, changes, message):
    with pytest.raises(harness.InputError, match=message):
        run_inline(tmp_path, **changes)


def test_confusion_and_drift_use_gold_labels(tmp_path, command):
    # X picks c and e, which are right, f, which is a Y, and g, which is nothing. Y picks d, which is an X.
    store_yields(tmp_path, *make_small_task(), [[(2, 0, 1), (4, 0, 1), (5, 0, 2), (6, 0, 2), (3, 1, 1)]])
    assert {row.entity: list(row.gold) for row in harness.picks(tmp_path).itertuples()} == {
        "c": ["X"],
        "e": ["X", "Y"],
        "f": ["Y"],
        "g": [],
        "d": ["X"],
    }
    shares = harness.confusion(tmp_path).set_index(["category", "gold"])["share"].to_dict()
    assert shares == {("X", "X"): 50, ("X", "Y"): 25, ("X", "(none)"): 25, ("Y", "X"): 100}
    assert harness.drift(tmp_path).query("category == 'X'")["precision"].tolist() == [100, 0]
    assert "(none)" in command("leaderboard", tmp_path, "--confusion")
    assert "Drift" in command("leaderboard", tmp_path, "--drift")


def test_drift_is_detected_at_precision_drop_and_rarely_in_noise():
    pick_counts = np.full(20, 10)
    assert find_drift_start(pick_counts, np.array([9] * 7 + [3] * 13)) == 8
    assert find_drift_start(pick_counts, np.array([3] * 7 + [9] * 13)) is None
    assert find_drift_start(0 * pick_counts, 0 * pick_counts) is None
    rng = np.random.default_rng(0)
    assert (
        np.mean([find_drift_start(pick_counts, rng.binomial(pick_counts, 0.6)) is not None for _ in range(1000)]) < 0.05
    )
