"""Queries from the options to the tables."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn.metrics import average_precision_score

import harness
from data.corpora import TAGGED
from harness import Input, InputError, Lexicon, Method, Pick, Preparation
from harness.analysis.metrics import LabelSplit, compute_average_precision
from harness.options import RunOptions

QUERIES = {"CITY": [["Bern", "Cairo"], ["Paris", "Rome"]], "FRUIT": [["figs", "kiwis", "limes"]]}


def test_average_precision_by_hand():
    assert compute_average_precision("ynyn", gold_count=30, k=10) == approx(100 * (1 + 2 / 3) / 10)
    assert compute_average_precision("ynyn", gold_count=2, k=10) == approx(100 * (1 + 2 / 3) / 2)
    assert compute_average_precision("nYNyY", 30, 4, LabelSplit.HELD_BACK) == approx(100 * 1 / 2)
    assert compute_average_precision("nYNy", 30, 10, LabelSplit.DEVELOPMENT) == approx(100 * (1 / 2) / (2 + 3))


@given(st.text("ynYN", min_size=1, max_size=60), st.integers(0, 80), st.sampled_from([10, 20, 50]))
def test_average_precision_agrees_with_scikit_learn(marks, missed_count, k):
    hits = [mark in "yY" for mark in marks[:k]]
    findable = marks.lower().count("y") + missed_count
    # It divides by the hits in the list, where AP@K divides by the most that there could have been.
    expected = average_precision_score(hits, -np.arange(len(hits))) * sum(hits) / min(k, findable) if any(hits) else 0
    assert compute_average_precision(marks, findable, k) == approx(100 * expected)


@dataclass(frozen=True)
class Config:
    pass


def expand_alphabetically(task, config, runtime):
    lexicon = Lexicon(task)
    for _ in range(task.iterations):
        lexicon.promote(np.zeros(lexicon.members.shape))
        yield lexicon.picks


ALPHABETICAL = Method(name="abc", summary="", expand=expand_alphabetically, config=Config(), deterministic=True)


@pytest.fixture
def run(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    corpus = write("t.conll", TAGGED)

    def run(methods=ALPHABETICAL, dataset=corpus, **options):
        return harness.run(methods, dataset, **{"queries": QUERIES, "out": tmp_path / "out", "inline": True} | options)

    return run


def test_map_is_the_mean_over_categories_of_the_mean_over_their_queries(run, tmp_path):
    # In alphabetical order the other cities come first, and the three other fruits follow all six cities.
    fruit = 100 * (1 / 7 + 2 / 8 + 3 / 9) / 3
    row = run().iloc[0]
    assert [row["map@10"], row["map@50"], row["score"]] == approx([(100 + fruit) / 2] * 3)
    assert (row["queries"], row["n"], row["ceiling"]) == (3, 1, 100)
    by_category = harness.leaderboard(tmp_path / "out", per_category=True)
    assert dict(by_category[["category", "map@20"]].values) == approx({"CITY": 100, "FRUIT": fruit})
    picks = harness.picks(tmp_path / "out").query("category == 'CITY' and place == 1")
    assert picks[["query", "entity"]].values.tolist() == [[1, "Lima"], [2, "Bern"]]


def test_query_is_independent_of_other_queries(run, tmp_path):
    def mutate_inputs(task, config, runtime):
        assert task.categories == ("query",) and type(task) is harness.Task and task.corpus is None
        assert task.graph.counts.data.all() and runtime.prepared["ones"].all()
        task.graph.counts.data[:], runtime.prepared["ones"][:] = 0, 0
        yield [Pick(int(runtime.rng.choice(np.flatnonzero(~task.excluded_mask()))), 0, 1, runtime.rng.random())]

    prepare = lambda task, config: Preparation("", lambda: {"ones": np.ones(3)})  # noqa: E731
    method = replace(ALPHABETICAL, expand=mutate_inputs, prepare=prepare)
    for directory, queries in (("all", QUERIES), ("one", {"FRUIT": QUERIES["FRUIT"]})):
        assert run(method, queries=queries, out=tmp_path / directory).loc[0, "missing"] == ""
    among_others, alone = (
        harness.picks(tmp_path / directory)[["entity", "score"]].values.tolist() for directory in ("all", "one")
    )
    assert among_others[-1:] == alone and len({score for _, score in among_others}) == 3


@pytest.mark.parametrize("reads_seed_entities", [False, True])
def test_queries_share_a_preparation_unless_it_reads_their_seed_entities(run, tmp_path, reads_seed_entities):
    def prepare(task, config):
        def compute():
            with (tmp_path / "computed").open("a") as file:
                file.write("x")
            return {"seeds": np.array([*task.seed_entities.values()] if reads_seed_entities else [])}

        return Preparation("", compute)

    def expand(task, config, runtime):
        assert runtime.prepared["seeds"].tolist() == [list(task.seed_entities["query"])] * reads_seed_entities
        yield []

    method = replace(ALPHABETICAL, expand=expand, prepare=prepare)
    for directory in ("first", "again"):
        assert run(method, out=tmp_path / directory).loc[0, "missing"] == ""
    assert len((tmp_path / "computed").read_text()) == (3 if reads_seed_entities else 1)


def test_invalid_expansion_error_names_query(run):
    method = replace(ALPHABETICAL, expand=lambda task, config, runtime: iter([[Pick(4, 0, 1)]]))
    assert "in the query CITY 2, 'Paris'" in run(method).loc[0, "missing"]


def test_method_that_needs_several_categories_is_skipped_with_reason(run):
    assert "skipped: it learns by telling categories apart" in run("bootstrapgan").loc[0, "missing"]


def test_the_key_covers_the_sentences_only_for_a_method_that_reads_them(run, write, tmp_path):
    def count_sentences(task, config, runtime):
        yield [Pick(2, 0, 1, len(task.corpus))]

    methods = [ALPHABETICAL, replace(ALPHABETICAL, name="reader", expand=count_sentences, inputs=(Input.CORPUS,))]
    run(methods)
    run(methods, write("t.conll", TAGGED + "another O\nsentence O\n"))
    assert set(harness.picks(tmp_path / "out", methods="reader")["score"]) == {13}
    rows = harness.leaderboard(tmp_path / "out", superseded=True)
    assert sorted(rows["name"]) == ["abc", "reader", "reader (older sentences)"]


def test_the_unit_of_evidence_is_a_category_however_many_queries_it_has(run, tmp_path):
    run(["nearest", "basilisk"], "synthetic:entities=400", queries=6)
    row = harness.compare("nearest", "basilisk", tmp_path / "out").iloc[0]
    scores = harness.leaderboard(tmp_path / "out", per_category=True).pivot(
        index="category", columns="method", values="map@50"
    )
    expected = stats.ttest_rel(scores["nearest"], scores["basilisk"])
    assert (row["test"], row["n_a"], row["repeats_needed"]) == ("paired-categories", 4, None)
    assert [row["p"], row["low"], row["high"]] == approx([expected.pvalue, *expected.confidence_interval()])


def test_printed_queries_are_read_back_and_an_imported_answer_joins_their_table(run, write, tmp_path, cli):
    corpus, out = write("t.conll", TAGGED.replace("to O\n", "to O\n@")), tmp_path / "out"
    drawn = run(queries=2).iloc[0]
    assert run(queries=write("q.csv", cli("queries", corpus, 2)[1])).loc[0, "map@50"] == drawn["map@50"]
    answers = harness.picks(out)[["category", "query", "entity", "place"]][::-1].to_csv(index=False)
    assert (
        harness.import_picks(write("a.csv", answers), "same", corpus, queries=2, out=out).loc[0, "map@50"]
        == drawn["map@50"]
    )
    assert harness.leaderboard(out)["table"].nunique() == 1
    with pytest.raises(InputError, match="Name them with --queries"):
        harness.import_picks(tmp_path / "a.csv", "same", corpus, out=out)


def test_an_import_can_score_unknown_names_as_wrong_and_its_order_is_its_content(run, write, tmp_path):
    def imported(*names, **options):
        file = write("a.csv", "category,query,entity\n" + "".join(f"CITY,1,{name}\n" for name in names))
        harness.import_picks(file, "x", tmp_path / "t.conll", queries=QUERIES, out=tmp_path / "out", **options)
        return harness.leaderboard(tmp_path / "out").loc[0, "map@10"]

    with pytest.raises(InputError, match=r"line 2: .*--allow-unknown"):
        imported("Atlantis", "Lima")
    assert imported("Atlantis", "Mu", "Lima", allow_unknown=True) == approx(100 / 3 / 4 / 2 / 2)
    assert imported("Lima", "Atlantis", "Mu", allow_unknown=True) == approx(100 / 4 / 2 / 2)


def test_a_datasets_own_queries_are_its_protocol_unless_another_is_asked_for(run, write, tmp_path):
    write("own/entity2id.txt", "a\t0\nb\t1\nc\t2\nd\t3\n")
    write("own/query/x.txt", "0\n3\nEXIT\n")
    write("own/gt/x.txt", "0\ta\t1\n1\tb\t1\n3\td\t1\n")
    methods = [replace(ALPHABETICAL, needs_patterns=False), "gmr"]
    own, patterns = run(methods, tmp_path / "own", queries=None).to_dict("records")
    assert own["table"].endswith("(published queries)") and own["map@10"] == approx(100 * (5 / 6 + 1) / 2)
    assert "names only" in patterns["missing"]
    assert run(methods[0], tmp_path / "own", queries=0).loc[0, "map@10"] is None


def test_both_protocols_share_a_report_and_each_table_has_its_ceiling(run, tmp_path, cli):
    run(["basilisk", ALPHABETICAL])
    # Three of each category's six are seed entities, which leaves 3 for 50, 100 and 200 slots.
    assert run(queries=None).loc[0, "ceiling"] == approx((6 + 3 + 1.5) / 3)
    assert "Ceiling: 3.5" in cli("leaderboard", tmp_path / "out")[1]
    assert json.loads(cli("info", tmp_path / "t.conll", "--json")[1])["ceiling"] == 3.5
    page = harness.report(tmp_path / "out").read_text()
    assert "MAP@50 by category" in page and "CITY: Bern, Cairo" in page
    summary = (tmp_path / "out" / "report" / "summary.tex").read_text()
    assert "{MAP@50}" in summary and "{P@20}" in summary and "{Ceiling}" in summary


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed_entities": "random"}, "cannot go with --seed-entities"),
        ({"iterations": 3}, "cannot go with --iterations"),
        ({"seed_count": 3}, "a query of CITY has 2"),
        ({"queries": 10**9}, "at most"),
        ({"queries": -1}, "a number for each category, or a file"),
    ],
)
def test_invalid_option_raises_input_error(run, options, message):
    with pytest.raises(InputError, match=message):
        run(**options)


def test_wide_group_expands_to_every_public_dataset():
    datasets = RunOptions(datasets=["wide"]).datasets
    assert {"conll", "crossner-ai", "bc5cdr", "nerd"} < set(datasets) and "synthetic" not in datasets
