"""Tests `--held-back` on each command that takes it."""

import json

import pytest

from records.factories import make_record, make_spec, store_records


@pytest.fixture
def result_directory(tmp_path):
    """Method a is better on all labels (80 against 60), and b on the held-back half (90 against 40)."""
    counts = {"a": (80, 20), "b": (60, 45)}
    records = [
        make_record(make_spec(method), correct + offset, repeat, held_back_correct=held_back_correct + offset)
        for method, (correct, held_back_correct) in counts.items()
        for repeat, offset in enumerate((-1, 0, 1))
    ]
    store_records(tmp_path, records)
    return tmp_path


@pytest.mark.parametrize(
    ("flags", "expected"),
    [((), [("a", "all", 80), ("b", "all", 60)]), (("--held-back",), [("b", "held-back", 90), ("a", "held-back", 40)])],
)
def test_leaderboard_ranks_by_selected_labels(command, result_directory, flags, expected):
    rows = json.loads(command("leaderboard", result_directory, "--format", "json", *flags))
    assert [(row["name"], row["labels"], round(row["score"])) for row in rows] == expected


@pytest.mark.parametrize(("flags", "expected"), [((), 20), (("--held-back",), -50)])
def test_compare_uses_selected_labels(command, result_directory, flags, expected):
    (row,) = json.loads(command("compare", "a", "b", result_directory, "--format", "json", *flags))
    assert row["difference"] == pytest.approx(expected)
