"""A result directory that release 0.2.0 wrote. Only `environment.host` was edited, to a placeholder."""

import json
from pathlib import Path

import pandas as pd
import pytest

import harness
from harness.records.store import ResultStore
from harness.tuning.journal import Journal

FORMAT_2 = Path(__file__).parent / "stored" / "format-2"


def test_leaderboard_matches_release_output():
    expected = pd.DataFrame(json.loads(FORMAT_2.with_suffix(".json").read_text()))
    pd.testing.assert_frame_equal(harness.leaderboard(FORMAT_2, superseded=True)[expected.columns], expected)
    assert harness.leaderboard(FORMAT_2).attrs["hidden"] == 1


def test_every_stored_field_is_read():
    records = {record.key: record for record in ResultStore(FORMAT_2).read_records()}
    paths = [*FORMAT_2.glob("records/*.json"), *FORMAT_2.glob("failures/*.json")]
    assert len(records) == len(paths) == 14
    for path in paths:
        fields, record = json.loads(path.read_text()), records[path.stem]
        assert fields.pop("format") == 2
        assert fields.pop("setting").items() <= vars(record.setting).items()
        assert fields.items() <= vars(record).items()


def test_picks_and_logged_values_are_read():
    correct_counts = harness.picks(FORMAT_2, superseded=True).groupby("key")["correct"].sum().to_dict()
    finished = [record for record in ResultStore(FORMAT_2).read_records() if record.status == "done"]
    assert correct_counts == {record.key: sum(record.tally["correct"]) for record in finished}
    assert harness.logs(FORMAT_2)["value"].tolist() == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4, 1 / 5] * 2)


def test_sweep_table_and_report_render(command, tmp_path):
    assert "gmr     37.8±3.1  40.6±3.9  2" in command("leaderboard", FORMAT_2)
    page = harness.report(FORMAT_2, tmp_path, methods="mine").read_text()
    assert "60.6±8.6" in page and "ValueError: boom" in page


def test_search_loads_and_config_is_scored_on_held_back_labels(tmp_path):
    journal = Journal(next(FORMAT_2.glob("tuning/*.json")))
    assert (len(journal.candidates), journal.best.values) == (7, {"pool_growth": 4, "pool_size": 5})
    assert [rung for rung, _ in journal.best.rungs] == [1, 2, 4]
    board = harness.run(config=FORMAT_2 / "tuning" / "basilisk-wordnet.yaml", out=tmp_path, inline=True, quiet=True)
    assert board[["name", "labels", "score"]].round(1).values.tolist() == [["basilisk (tuned)", "held-back", 79.9]]
