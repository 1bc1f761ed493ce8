"""Reference records: what they store, and which tables they join."""

import gzip
import json
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import harness
from harness.records import reference
from harness.records.store import ResultStore
from running.support import SMALL_DATASET

OPTIONS = {"seed_entities": "random", "iterations": 5, "inline": True, "quiet": True}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Return a directory whose `results` has four drawn lists of two methods, and whose `reference` is made from it."""
    directory = tmp_path_factory.mktemp("source")
    harness.run(["basilisk", "gmr"], SMALL_DATASET, out=directory / "results", repeats=4, **OPTIONS)
    store = ResultStore(directory / "results")
    records = sorted(store.read_records(), key=lambda record: (record.setting.method, record.repeat))
    reference.ReferenceStore(directory / "reference").write("small", [records[:4], records[4:]], store.read_picks)
    return directory


@pytest.fixture
def own(source, tmp_path, monkeypatch):
    """Return a result directory with three of the lists, and make `source` the shipped reference."""
    monkeypatch.setattr(reference, "REFERENCE_DIRECTORY", source / "reference")
    harness.run("setexpan", SMALL_DATASET, out=tmp_path / "own", repeats=3, **OPTIONS)
    return tmp_path / "own"


def test_files_hold_no_entity_name(source):
    text = gzip.decompress((source / "reference" / "small.json.gz").read_bytes()).decode()
    text += json.dumps(pq.read_table(source / "reference" / "small.parquet").to_pydict())
    assert not [name for name in harness.load_dataset(SMALL_DATASET).graph.entities if name in text]


def test_reference_rows_give_the_tests_of_the_original_trials_on_the_shared_lists(source, own):
    columns = ["score_a", "score_b", "n_a", "difference", "test", "p"]
    actual = harness.compare("setexpan", "gmr", own, reference=True)
    assert actual[columns].equals(harness.compare("setexpan", "gmr", [own, source / "results"])[columns])
    assert actual[["b", "test", "n_a"]].values.tolist() == [["gmr (reference)", "paired", 3]]
    rows = harness.leaderboard(own, reference=True).set_index("name").sort_index()
    assert rows[["reference", "n"]].values.tolist() == [[True, 3], [True, 3], [False, 3]]
    assert rows["seconds"].isna().tolist() == [True, True, False]
    assert harness.compute_cost(own, reference=True)["method"].tolist() == ["setexpan"]
    assert harness.leaderboard(own)["name"].tolist() == ["setexpan"]


def test_reference_alone_has_the_figures_of_the_original_trials(source, own, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call, options, columns in [
        (harness.leaderboard, {"held_back": True}, ["method", "n", "score", "seed_count"]),
        (harness.leaderboard, {"per_category": True}, ["method", "category", "p@5", "recall@5"]),
        (harness.confusion, {}, ["method", "category", "gold", "picks"]),
    ]:
        actual, expected = call(reference=True, **options), call(source / "results", **options)
        assert sorted(actual[columns].values.tolist()) == sorted(expected[columns].values.tolist())


@pytest.mark.parametrize("change", [{"iterations": 4}, {"seed_entities": "fixed"}, {"seed_count": 2}])
def test_reference_rows_join_no_other_protocol(own, tmp_path, command, change):
    harness.run("gmr", SMALL_DATASET, out=tmp_path / "other", repeats=2, **OPTIONS | change)
    assert harness.leaderboard(tmp_path / "other", reference=True)["name"].tolist() == ["gmr"]
    assert "No reference rows" in command("leaderboard", tmp_path / "other", "--reference")


def test_reference_rows_join_no_other_labels_under_the_same_name(own, tmp_path):
    store, other = ResultStore(own), ResultStore(tmp_path / "other")
    for record in store.read_records():
        setting = replace(record.setting, hashes=record.setting.hashes | {"gold": "edited"})
        other.write(replace(record, setting=setting), store.read_picks(record.key))
    assert harness.leaderboard(tmp_path / "other", reference=True)["name"].tolist() == ["setexpan"]


def test_own_row_is_never_pooled_with_its_reference_row(own, command):
    harness.run("gmr", SMALL_DATASET, out=own, repeats=3, **OPTIONS)
    rows = harness.leaderboard(own, methods="gmr", against="gmr", reference=True)
    assert rows[["name", "n", "standing"]].values.tolist() == [["gmr", 3, "reference"], ["gmr (reference)", 3, "tied"]]
    summary = command("leaderboard", own, "--reference", "--summary")
    assert "GMR†" in summary and "†: results shipped with ese-harness" in summary


def test_report_shows_reference_rows_but_not_their_picks(own):
    page = harness.report(own, reference=True, methods="gmr,setexpan").read_text()
    assert "gmr (reference)" in page and "<th>setexpan</th>" in page and "<th>gmr (reference)</th>" not in page


def test_shipped_records_are_complete_small_and_match_their_picks():
    assert sum(path.stat().st_size for path in reference.REFERENCE_DIRECTORY.iterdir()) < 4_000_000
    store = reference.ReferenceStore()
    records = store.read_records()
    rows = {record.setting.identity: record for record in records}.values()  # Each row's last repeat.
    assert {record.setting.seed_entities for record in rows} == {"fixed", "random"}
    for record in rows:
        setting, picks = record.setting, store.read_picks(record.key)
        assert record.repeat == (0 if setting.deterministic and not setting.is_drawn else 9)
        assert picks["correct"].to_numpy().sum() == sum(record.tally["correct"])
        assert "entity" not in picks.column_names


@pytest.mark.parametrize("seed_entities", ["fixed", "random"])
def test_shipped_records_pair_with_a_new_run_on_conll(real_data, tmp_path, seed_entities):
    harness.run("basilisk", "conll", out=tmp_path, seed_entities=seed_entities, repeats=2, inline=True, quiet=True)
    comparison = harness.compare("basilisk", "basilisk (reference)", tmp_path, reference=True)
    assert comparison[["difference", "verdict"]].values.tolist() == [[0, "tied"]]
