import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import harness
from harness.records.record import Status
from harness.records.store import ResultStore
from harness.tuning.journal import Journal
from records.factories import make_record, make_records, make_spec, store_records

FORMAT_1 = Path(__file__).parent / "stored" / "format-1"


def test_failure_is_stored_but_not_finished(tmp_path):
    store, done = ResultStore(tmp_path), make_record(make_spec())
    failed = make_record(make_spec(), status=Status.ERROR, message="boom")
    assert store.write_failure(failed, "Traceback").read_text() == "Traceback"
    assert (store.read_records(), store.list_finished_keys()) == ([failed], set())
    store_records(tmp_path, [done])
    store.write_failure(failed)
    assert (store.read_records(), store.list_finished_keys()) == ([done], {done.key})


def test_second_write_of_trial_changes_nothing(tmp_path):
    store, first = ResultStore(tmp_path), make_record(make_spec())
    store.write(first, pa.table({"entity": ["first"]}))
    store.write(replace(first, seconds=9.0), pa.table({"entity": ["second"]}))
    assert store.read_records() == [first]
    assert store.read_picks(first.key)["entity"].to_pylist() == ["first"]


def test_partial_files_are_ignored(tmp_path):
    (stored_record,) = ResultStore(store_records(tmp_path, [make_record(make_spec())])).read_records()
    (tmp_path / "records" / ".half.partial").write_text('{"form')
    (tmp_path / "picks" / "orphan.parquet").touch()
    assert (ResultStore(tmp_path).read_records(), ResultStore(tmp_path).list_finished_keys()) == (
        [stored_record],
        {stored_record.key},
    )


def test_trial_in_two_directories_counts_once(tmp_path):
    first, second, third = make_records(make_spec(), 10, 20, 60)
    first_directory = store_records(tmp_path / "here", [first, second, replace(third, status=Status.NODE_LOST)])
    second_directory = store_records(tmp_path / "there", [second, third])
    for directories in ([first_directory, second_directory], [second_directory, first_directory]):
        assert harness.leaderboard(directories)[["n", "score", "missing"]].values.tolist() == [[3, 30, ""]]


def test_different_results_under_one_key_are_refused_in_either_order(tmp_path):
    shared = make_record(make_spec("b"), 30)
    first = store_records(tmp_path / "first", [make_record(make_spec(), 51), shared])
    second = store_records(
        tmp_path / "second", [make_record(make_spec(), 74), replace(shared, seconds=9.0, finished_at="2028")]
    )
    for directories in ([first, second], [second, first]):
        with pytest.raises(harness.InputError, match=r"repeat 0 of a on toy is records/\w+\.json in both .*trials: 1"):
            harness.leaderboard(directories)
        assert harness.leaderboard(directories, methods="b")[["n", "score", "seconds"]].values.tolist() == [[1, 30, 9]]


@pytest.mark.parametrize(
    ("content", "message"), [('{"format": 99}', "later release"), ('{"form', "not a valid record")]
)
def test_unreadable_record_error_names_file(tmp_path, content, message):
    (tmp_path / "records").mkdir()
    (tmp_path / "records" / "x.json").write_text(content)
    with pytest.raises(harness.InputError, match=rf"x\.json.*{message}"):
        harness.leaderboard(tmp_path)


def test_format_1_directory_loads_completely(tmp_path):
    expected = pd.DataFrame(json.loads(FORMAT_1.with_suffix(".json").read_text()))
    pd.testing.assert_frame_equal(harness.leaderboard(FORMAT_1)[expected.columns], expected)
    picks = harness.picks(FORMAT_1)
    for row in expected.query("labels == 'all' and n > 0").to_dict("records"):
        trials = picks[picks["name"] == row["name"]].groupby("key")["correct"]
        assert (trials.ngroups, 100 * trials.mean().mean()) == (row["n"], pytest.approx(row["p@5"]))
    assert "bootstrapgan (quick)" in harness.report(FORMAT_1, tmp_path, methods="bootstrapgan").read_text()


def test_format_1_search_loads_and_config_is_scored_on_held_back_labels(tmp_path):
    def read_scores(directory):
        return {(row.labels, row.name): round(row.score, 4) for row in harness.leaderboard(directory).itertuples()}

    search = FORMAT_1.with_name("format-1-search")
    tuned = {("held-back", "basilisk (tuned)"): 90.1639}
    assert read_scores(search) == {("all", "basilisk"): 80.7407, ("held-back", "basilisk"): 84.4828} | tuned
    journal = Journal(next(search.glob("tuning/*.json")))
    assert (len(journal.candidates), journal.best.values) == (7, {"pool_growth": 4, "pool_size": 5})
    harness.run(config=search / "tuning" / "basilisk-wordnet.yaml", out=tmp_path, inline=True, quiet=True)
    assert read_scores(tmp_path) == tuned


def test_pandas_reads_result_directory():
    for path in (FORMAT_1 / "records").iterdir():
        tally = pd.read_json(path, lines=True).loc[0, "tally"]
        picks = pd.read_parquet(FORMAT_1 / "picks" / f"{path.stem}.parquet").query("final")
        assert (len(picks), picks["correct"].sum()) == (sum(tally["picks"]), sum(tally["correct"]))


def test_leaderboard_imports_no_heavy_library():
    script = (
        "import sys, atexit; from harness.cli import main;"
        "heavy = {'torch', 'ray', 'pandas', 'pyarrow', 'matplotlib', 'scipy.stats'};"
        "atexit.register(lambda: print(heavy & set(sys.modules))); main()"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "leaderboard", FORMAT_1], text=True)
    assert "basilisk" in output
    assert output.endswith("set()\n")
