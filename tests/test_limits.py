"""The limits on the size of a run, a search and an import. Each is refused before anything is stored."""

import pytest

import harness
from data.corpora import TAGGED
from harness import importer
from harness_datasets.support.errors import InputError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": 500_001}, "1,000,000 trials at most, got 1,000,002"),
        ({"workers": 10_001}, "--workers must be from 1 to 10,000"),
    ],
)
def test_run_limits(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        harness.run(["basilisk", "gmr"], "synthetic", seed_entities="random", out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 10_001}, "--samples must be from 1 to 10,000"),
        ({"repeats": 1001}, "1,000 trials at most, got 1,001"),
    ],
)
def test_search_limits(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        harness.tune("basilisk", "synthetic:entities=200", seed_entities="random", out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("rows", ["CITY,Paris,10000\n", "CITY,Paris,1\nCITY,Paris,2\n"])
def test_import_limits(write, tmp_path, monkeypatch, rows):
    monkeypatch.setattr(importer, "MAX_ROWS", 2)
    picks = write("picks.csv", f"category,entity,repeat\nCITY,Paris,0\n{rows}")
    line = 2 + rows.count("\n")
    with pytest.raises(InputError, match=f"line {line}: the limits are 2 picks and 10,000 repeats"):
        harness.import_picks(picks, "outside", write("t.conll", TAGGED), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
