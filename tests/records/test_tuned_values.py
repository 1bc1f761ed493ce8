"""The stored search chose pool_growth=4 and pool_size=5 for basilisk on wordnet."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import harness
from harness.analysis.grouping import build_leaderboards
from harness.records.record import Request, RequestedRow
from harness.registry.plugins import find_method
from records.factories import make_record, make_spec

STORED = Path(__file__).parent / "stored"
TUNED_VALUES = {"pool_growth": 4, "pool_size": 5}
TUNED_ROW = [["basilisk (tuned)", "held-back"]]


def run_and_get_rows(output_directory, method="basilisk", dataset="wordnet", **options):
    board = harness.run(method, dataset, iterations=5, out=output_directory, inline=True, quiet=True, **options)
    return board[["name", "labels"]].values.tolist()


@pytest.fixture
def output_directory(tmp_path):
    return shutil.copytree(STORED / "format-2", tmp_path / "results")


@pytest.mark.parametrize("subdirectory", ["tuning", "requests"])
def test_tuned_values_given_by_set_are_scored_on_held_back_labels(tmp_path, subdirectory):
    shutil.copytree(STORED / "format-2" / subdirectory, tmp_path / subdirectory)
    assert run_and_get_rows(tmp_path, overrides=TUNED_VALUES) == TUNED_ROW
    assert run_and_get_rows(tmp_path, dataset="synthetic", overrides=TUNED_VALUES) == [["basilisk (tuned)", "all"]]


def test_tuned_values_that_became_the_defaults_are_recognised(output_directory):
    basilisk = find_method("basilisk")
    assert (
        run_and_get_rows(output_directory, replace(basilisk, config=replace(basilisk.config, **TUNED_VALUES)))
        == TUNED_ROW
    )


def test_other_values_and_swept_values_stay_untuned(output_directory):
    assert run_and_get_rows(output_directory) == [["basilisk", "all"]]
    assert run_and_get_rows(output_directory, overrides={"pool_size": 5}) == [["basilisk (pool_size=5)", "all"]]
    run_and_get_rows(output_directory, overrides={"pool_growth": 4}, sweep={"pool_size": [5, 6]})
    main_table = harness.leaderboard(output_directory).query("labels == 'all'")
    assert "basilisk (pool_growth=4, pool_size=5)" in set(main_table["name"])


def test_row_from_another_directory_is_recognised_when_both_are_read(output_directory, tmp_path):
    assert run_and_get_rows(tmp_path / "other", overrides=TUNED_VALUES) == [
        ["basilisk (pool_growth=4, pool_size=5)", "all"]
    ]
    board = harness.leaderboard([tmp_path / "other", output_directory], methods="basilisk", datasets="wordnet")
    assert board.query("`config.pool_size` == 5")[["name", "labels"]].values.tolist() == TUNED_ROW


def test_default_that_rounds_to_the_tuned_value_stays_untuned():
    default = make_spec(config={"x": 1.0})
    tuned = make_spec(config={"x": 1.001}, overrides={"x": 1.001}, tuned_on=["l"], saw_labels=True)
    usual_configs = {"a": {"paper": {"": default.config}}}
    request = Request(asked_at="2028", rows=[RequestedRow(default), RequestedRow(tuned)], usual_configs=usual_configs)
    main_board, _ = build_leaderboards([make_record(default), make_record(tuned)], [request]).leaderboards
    assert [entry.name for entry in main_board.ranked] == ["a"]


def test_table_states_the_searches_behind_its_rows(tmp_path, write, command):
    protocol = (STORED / "format-2" / "tuning" / "basilisk-wordnet.yaml").read_text()
    common = {"datasets": ["wordnet"], "config_count": 7, "seconds": 90}
    searches = [
        common | {"journal": "a.json", "method": "basilisk", "best_values": TUNED_VALUES},
        common | {"journal": "b.json", "method": "basilisk", "best_values": {"pool_size": 9}, "config_count": 3},
        common | {"journal": "c.json", "method": "gmr", "best_values": {}, "seconds": 30},
    ]
    config_file = write("tuned.yaml", f"{protocol}searches: {json.dumps(searches)}\n")
    harness.run(["basilisk", "gmr"], config=config_file, out=tmp_path / "out", inline=True, quiet=True)
    for flags in ([], ["--summary"]):
        output = command("leaderboard", tmp_path / "out", "--held-back", *flags)
        assert "The search for basilisk on wordnet tried 7 configs, whose trials took 90s." in output
        assert "gmr on wordnet tried 7 configs, whose trials took 30s, and kept the default." in output
        assert "3 configs" not in output
