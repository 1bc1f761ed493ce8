import csv
import io
import json

import pytest
from rich.cells import cell_len

import harness
from harness.analysis.grouping import RowFilter, build_leaderboards
from harness.analysis.leaderboard import compute_mean_ranks
from harness.analysis.rows import ColumnOptions, build_comparison_row, build_leaderboard_rows, find_ablation_pairs
from harness.records.record import Status
from records.factories import make_record, make_records, make_spec, store_records


def get_columns(trial_records, *columns, **selection):
    leaderboards = build_leaderboards(trial_records, (), RowFilter(**selection)).leaderboards
    return [tuple(row[column] for column in columns) for row in build_leaderboard_rows(leaderboards, ColumnOptions())]


def test_rows_are_ranked_and_marked_against_the_best():
    trial_records = make_records(make_spec("best"), 80, 81, 82, 83) + make_records(make_spec("close"), 70, 80, 90)
    trial_records += make_records(make_spec("poor", deterministic=True), 20) + make_records(make_spec("once"), 10)
    assert get_columns(trial_records, "method", "n", "score", "score_std", "standing") == [
        ("best", 4, 81.5, pytest.approx((5 / 3) ** 0.5), "best"),
        ("close", 3, 80, 10, "inconclusive"),
        ("poor", 1, 20, None, "worse"),
        ("once", 1, 10, None, "untested"),
    ]


def test_empty_slots_lower_score_but_not_precision():
    assert get_columns([make_record(make_spec(), 40, picks=40)], "p@20", "filled", "score") == [(100, 0.4, 40)]


def test_a_deterministic_method_repeats_only_over_drawn_seed_entities():
    assert get_columns(make_records(make_spec(deterministic=True), 50, 50), "n", "score_std") == [(1, None)]
    assert get_columns(make_records(make_spec(deterministic=True, seed_entities="random"), 50, 60), "n") == [(2,)]


@pytest.mark.parametrize(
    ("change", "name", "title"),
    [
        ({"budget": "quick"}, "a (quick)", "toy"),
        ({"config": {"x": 2}, "overrides": {"x": 2}}, "a (x=2)", "toy"),
        ({"config": {"x": 2}}, "a (older config)", "toy"),
        ({"hashes": {"code": "old"}}, "a (older code)", "toy"),
        ({"hashes": {"features": "old"}}, "a (older vectors)", "toy"),
        ({"hashes": {"graph": "old"}}, "a", "toy (older data "),
        ({"hashes": {"gold": "old"}}, "a", "toy (older data "),
        ({"hashes": {"seed_entities": "old"}}, "a", "toy (older data "),
        ({"seed_entities": "random"}, "a", "toy (random seed entities)"),
        ({"iterations": 200}, "a", "toy (200 iterations of 10 picks)"),
    ],
)
def test_different_settings_get_separate_rows_and_names(change, name, title):
    trial_records = make_records(make_spec(hashes={"features": "new"}), 60, 62, day=2)
    trial_records += make_records(
        make_spec(**change | {"hashes": {"features": "new"} | change.get("hashes", {})}), 10, 12
    )
    other, default = sorted(get_columns(trial_records, "score", "name", "table", superseded=True))
    assert default == (61, "a", "toy")
    assert other[:2] == (11, name)
    assert other[2].startswith(title)
    assert len(get_columns(trial_records, "name")) == (1 if "older" in name + title else 2)


def test_row_names_are_unique_within_table():
    trial_records = [make_record(make_spec(hashes={"code": str(day)}), day=day) for day in (1, 2, 3)]
    trial_records += [make_record(make_spec("b", features=name)) for name in ("glove", "corpus")]
    names = [name for (name,) in get_columns(trial_records, "name", superseded=True)]
    assert len(set(names)) == 5
    assert {"a", "b (glove)", "b (corpus)"} < set(names)


def test_published_precision_requires_paper_protocol():
    def get_published(**change):
        return get_columns([make_record(make_spec(published=[1.0, 2.0, 3.0], **change))], "published_p@20")[0][0]

    assert get_published() == 3
    for change in ({"seed_entities": "random"}, {"picks_per_iteration": 5}, {"overrides": {"x": 1}}):
        assert get_published(**change) is None


def test_failure_is_shown_until_later_attempt_succeeds():
    failed = make_record(make_spec(), repeat=1, status=Status.TIMEOUT, message="too slow")
    assert get_columns([make_record(make_spec()), failed], "n", "missing") == [(1, "1 × timeout: too slow")]
    assert get_columns([failed], "n", "score") == [(0, None)]
    assert get_columns([failed, *make_records(make_spec(hashes={"code": "fixed"}), 1, 2, day=2)], "n", "missing") == [
        (2, "")
    ]
    assert len(get_columns([failed, make_record(make_spec(hashes={"code": "older"}), repeat=1, day=0)], "n")) == 2


def test_tuned_config_is_ranked_only_on_unseen_labels():
    tuned = {"config": {"x": 2}, "overrides": {"x": 2}}
    trial_records = [
        make_record(make_spec(), 50, held_back_correct=25),
        make_record(make_spec(tuned_on=["here"], saw_labels=True, **tuned), 70, held_back_correct=20),
    ]
    assert get_columns(trial_records, "labels", "name", "score") == [
        ("all", "a", 50),
        ("held-back", "a", 50),
        ("held-back", "a (tuned)", 40),
    ]
    elsewhere = [make_record(make_spec(tuned_on=["other"], **tuned), 70)]
    assert get_columns(elsewhere, "labels", "name", "score") == [("all", "a (tuned)", 70)]


def test_mean_rank_shares_ties():
    scores = {"one": (9, 5, 5), "two": (1, 3, 2)}
    trial_records = [
        make_record(make_spec(m, dataset), s) for dataset in scores for m, s in zip("abc", scores[dataset], strict=True)
    ]
    assert dict(get_columns(trial_records, "method", "mean_rank")) == {"a": 2, "b": 1.75, "c": 2.25}


@pytest.fixture
def result_directory(tmp_path):
    fields = {
        "budget": "quick",
        "inputs": ["word vectors"],
        "published": [98.7, 94.8, 86.4],
        "caveat": "derived labels",
    }
    trial_records = make_records(make_spec("bootstrapgan-no-global-refine", **fields), 100, 70, 85)
    trial_records += make_records(make_spec("gmr", deterministic=True), 20) + make_records(
        make_spec("gmr", "other", deterministic=True), 30
    )
    return store_records(
        tmp_path, [*trial_records, make_record(make_spec("probe"), status=Status.SKIPPED, message="no model")]
    )


@pytest.mark.parametrize("columns", [60, 80, 120, 160])
def test_terminal_table_fits_width_without_truncation(command, result_directory, columns):
    text = command("leaderboard", result_directory, "--recall", columns=columns)
    assert max(map(cell_len, text.splitlines())) <= columns
    for part in ("85.0", "±15.0", "98.7/94.8/86.4", "(quick)", "derived labels", "no model", "Mean rank", "1700.0"):
        assert part in text
    assert "…" not in text


def test_every_format_has_the_same_values(command, result_directory):
    rows = json.loads(command("leaderboard", result_directory, "--format", "json", "-d", "TOY", "--budget", "quick"))
    assert [(row["n"], row["p@5"], row["score_std"], row["filled"], row["seconds"]) for row in rows] == [
        (3, 85, 15, 1, 2)
    ]
    lines = csv.DictReader(io.StringIO(command("leaderboard", result_directory, "--format", "csv", "-m", "gmr")))
    assert [line["score"] for line in lines] == ["30.0", "20.0"]
    assert "| **85.0±15.0** |" in command("leaderboard", result_directory, "--format", "markdown")
    assert r"\textbf{85.0$\pm$15.0}" in command("leaderboard", result_directory, "--format", "latex")


def test_compare_gives_the_test_and_is_antisymmetric(command, result_directory):
    forward = harness.compare("bootstrapgan-no-global-refine", "gmr", result_directory).iloc[0]
    backward = harness.compare("gmr", "bootstrapgan-no-global-refine (quick)", result_directory).iloc[0]
    assert (forward["test"], forward["difference"], forward["family"]) == ("one-sample", 65, 1)
    assert (backward["difference"], backward["low"], backward["p_holm"]) == (-65, -forward["high"], forward["p_holm"])
    text = command("compare", "gmr", "bootstrapgan-no-global-refine", result_directory)
    for part in ("-65.0", "-102.3 to -27.7", "one-sample t-test", "0.017", "(quick) is better"):
        assert part in text


def test_invalid_arguments_raise_input_error(result_directory, tmp_path):
    for call, message in [
        (lambda: harness.leaderboard(result_directory, methods="gmt"), "Did you mean gmr"),
        (lambda: harness.leaderboard(result_directory, ks=[21]), "no P@21"),
        (lambda: harness.leaderboard(tmp_path / "nowhere"), "is not a directory"),
        (lambda: harness.compare("gmr", "gmr", result_directory), "No table has both"),
    ]:
        with pytest.raises(harness.InputError, match=message):
            call()


def test_mean_rank_matches_rows_by_setting_not_name():
    trial_records = [make_record(make_spec("a", dataset, features="corpus"), 9) for dataset in ("one", "two")]
    trial_records += [make_record(make_spec(name, "two", features="glove", own_features=False), 5) for name in "bc"]
    assert get_columns(trial_records, "name", "mean_rank")[:2] == [("a", 1), ("a (corpus)", 1)]
    ranks = compute_mean_ranks(
        build_leaderboards(
            [*trial_records, make_record(make_spec("a", "two", features="glove", own_features=False), 1)]
        ).leaderboards
    )
    assert [(mean.name, len(mean.entries)) for mean in ranks] == [("a", 2), ("b", 1), ("c", 1), ("a (glove)", 1)]


def test_correction_family_contains_only_requested_comparisons(tmp_path):
    def make_drawn_records(name, *scores):
        return make_records(make_spec(name, seed_entities="random"), *scores)

    pair = make_drawn_records("mine", 60, 71, 80) + make_drawn_records("mine-no-part", 57, 62, 74)
    others = make_drawn_records("top", 90, 99, 97) + make_drawn_records("poor", 10, 22, 31)
    alone, crowded = store_records(tmp_path / "alone", pair), store_records(tmp_path / "crowded", pair + others)
    first, second = (
        harness.compare("mine-no-part", "mine", result_directory).to_dict("records")
        for result_directory in (alone, crowded)
    )
    (leaderboard,) = build_leaderboards(pair + others).leaderboards
    assert first == second == [build_comparison_row(*pair) for pair in find_ablation_pairs(leaderboard)]
    assert (first[0]["p"], first[0]["family"]) == (first[0]["p_holm"], 1)
    rows = harness.leaderboard(crowded, against="mine").set_index("name")
    assert rows["standing"].to_dict() == {
        "top": "better",
        "mine": "reference",
        "mine-no-part": "inconclusive",
        "poor": "worse",
    }
    assert rows.loc["mine-no-part", "repeats_needed"] > 3 and rows.loc["poor", "difference"] == pytest.approx(-148 / 3)


def test_single_seed_list_gets_note_and_exact_ranking(command, tmp_path):
    trial_records = [make_record(make_spec(name, deterministic=True), score) for name, score in (("a", 51), ("b", 50))]
    assert get_columns(trial_records, "standing") == [("best",), ("worse",)]
    assert "one list of seed entities" in command("leaderboard", store_records(tmp_path, trial_records))


def test_best_of_column_is_expected_maximum(command, tmp_path):
    # The pairs of 10, 20 and 60 have the maxima 20, 60 and 60.
    result_directory = store_records(tmp_path, make_records(make_spec(), 10, 20, 60))
    assert harness.leaderboard(result_directory, best_of=2)["best_of_2"].tolist() == [pytest.approx(140 / 3)]
    assert "46.7" in command("leaderboard", result_directory, "--best-of", 2)
    assert harness.leaderboard(result_directory)["best_of_5"].isna().all()


def test_summary_is_one_table_with_self_contained_caption(command, result_directory):
    text = command(
        "leaderboard",
        result_directory,
        "--summary",
        "--format",
        "latex",
        "--rename",
        "gmr=Our 50% GMR",
        "--label",
        "t:1",
    )
    assert text.count(r"\begin{table}") == 1
    for part in (
        r"\label{t:1}",
        r"{Our 50\% GMR}",
        "{BootstrapGAN, no global refining (quick)}",
        r"\multicolumn{4}{c}{toy}",
    ):
        assert part in text
    for part in ("first K iterations", "n = 3 random seeds", "one-sample t-test", "schedules", "derived labels"):
        assert part in text.partition(r"\caption")[2].partition("\n")[0]


def test_summary_has_distinct_row_for_each_tuned_config(command, tmp_path):
    trial_records = [
        make_record(make_spec("mine", dataset, features="glove", own_features=dataset == "one"))
        for dataset in ("one", "two")
    ]
    for values in ({"x": 2}, {"x": 3}):
        trial_records.append(
            make_record(make_spec("b", "two", config=values, overrides=values, tuned_on=["l"], saw_labels=True), 40)
        )
    text = command(
        "leaderboard",
        store_records(tmp_path, trial_records),
        "--summary",
        "--format",
        "markdown",
        "--rename",
        "mine=Ours",
    )
    names = [line.split(" | ")[0].removeprefix("| ") for line in text.splitlines() if line.startswith("|")]
    assert names[2:] == ["Ours", "b (tuned, x=2)", "b (tuned, x=3)"]
