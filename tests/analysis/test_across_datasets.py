import pytest

import harness
from harness.analysis.across_datasets import compare_methods_across_datasets, get_min_dataset_count
from harness.analysis.grouping import build_leaderboards
from records.factories import make_record, make_spec, store_records


def make_pair_records(differences, method="a", **fields):
    """Return one trial of `method` and one of `b` on each dataset, whose scores differ by `differences`."""
    return [
        make_record(make_spec(name, f"d{index}", deterministic=True, **fields), score)
        for index, difference in enumerate(differences)
        for name, score in ((method, 50 + difference), ("b", 50))
    ]


@pytest.mark.parametrize(
    ("differences", "p", "verdict"),
    [
        # Of the 2^n sign patterns, 1 has no negative rank, and 3 have a negative rank sum of at most 2.
        ([1, 2, 3, 4, 5, 6], 2 / 64, "better"),
        ([-1, 2, -3, -4, -5, -6, -7], 2 * 3 / 128, "worse"),
        ([1, -2, 3, 4, 5, 6], 2 * 3 / 64, "inconclusive"),
        ([9, 9, 9, 9, 9], None, "untested"),
        ([1, 2, 3, 4, 5, 0], None, "untested"),
    ],
)
def test_signed_rank_test_matches_worked_values(differences, p, verdict):
    row = compare_methods_across_datasets(build_leaderboards(make_pair_records(differences)).leaderboards, "a", "b")
    assert (row["datasets"], row["p"], row["verdict"]) == (len(differences), pytest.approx(p), verdict)


def test_protocols_of_one_dataset_count_once(command, tmp_path):
    store_records(tmp_path, make_pair_records([1, 2, 3]) + make_pair_records([3, 4, -5], iterations=10))
    (row,) = harness.compare("a", "b", tmp_path, across_datasets=True).to_dict("records")
    assert (row["datasets"], row["wins"], row["losses"], row["difference"]) == (3, 2, 1, pytest.approx(4 / 3))
    for arguments in (["compare", "a", "b"], ["leaderboard"]):
        assert "too few datasets" in command(*arguments, tmp_path)


def test_overall_table_corrects_for_its_family(command, tmp_path):
    assert [get_min_dataset_count(size) for size in (1, 2, 21)] == [6, 7, 10]
    store_records(tmp_path, make_pair_records([1, 2, 3, 4, 5, 6]) + make_pair_records([-1, -2, -3, -4, -5, -6], "c"))
    text = command("leaderboard", tmp_path, "--against", "b").partition("Overall")[2]
    assert [line.split()[-3:] for line in text.splitlines()[3:6]] == [
        ["6", "0", "0.062"],
        ["–"] * 3,
        ["0", "6", "0.062"],
    ]
    assert "6 datasets are too few for a family of 2 tests, which needs 7" in text
