"""Tests review marks, corrections, the span ranker and `--explain`."""

import json

import pytest
import spacy

from expansion.test_expand import get_suggestions, read_rows, write_rows
from harness import InputError, expand

SPAN_OPTIONS = {"overrides": {"vectors": "corpus"}}
for_each_suggester = pytest.mark.parametrize(
    "method_options", [SPAN_OPTIONS, {"method": "basilisk-multi"}], ids=["spans", "graph"]
)
FOODS = ["soy sauce", "olive oil", "sea salt", "brown rice", "goat cheese", "lime juice", "corn starch", "egg", "oil"]
UNITS = ["cups", "tablespoons", "ounces", "pounds", "grams"]


@pytest.fixture
def recipes(write, tmp_path):
    lines = [f"{number} {unit} {food}, sifted" for number, unit in enumerate(UNITS, 2) for food in FOODS]
    seeds = write("seeds.yaml", "food: [soy sauce, olive oil, sea salt]\nunit: [cups, ounces]")
    return write("recipes.txt", "\n\n".join(lines)), seeds, tmp_path / "lexicon.csv"


@pytest.fixture
def input_paths(write, sentences, tmp_path):
    seeds = write("seeds.yaml", "fruit: [apples, pears]\ncity: [Paris, Lima]")
    return write("corpus.txt", "\n".join(sentences)), seeds, tmp_path / "lexicon.csv"


def test_spans_exclude_adjacent_units(recipes):
    suggestions = get_suggestions(expand(*recipes, iterations=1, picks_per_iteration=3, **SPAN_OPTIONS))
    assert suggestions["unit"] == {"tablespoons", "pounds", "grams"} and len(suggestions["food"] & set(FOODS)) == 3


@for_each_suggester
@pytest.mark.parametrize(("mark", "is_suggested_elsewhere"), [("rejected", True), ("junk", False)])
def test_rejected_applies_to_one_category_and_junk_to_all(
    input_paths, write, method_options, mark, is_suggested_elsewhere
):
    write("lexicon.csv", f"category,entity,mark\nfruit,Oslo,{mark}\ncity,Cairo,rejected\n")
    suggestions = get_suggestions(expand(*input_paths, **method_options))
    assert ("Oslo" in suggestions["city"], "Oslo" in suggestions["fruit"], "Cairo" in suggestions["city"]) == (
        is_suggested_elsewhere,
        False,
        False,
    )


@for_each_suggester
def test_overwritten_suggestion_is_rejected(input_paths, method_options):
    expand(*input_paths, **method_options)
    rows = read_rows(input_paths[2])
    rows["figs"]["entity"] = "dried figs"
    rows["Oslo"] |= {"category": "fruit", "mark": "yes"}
    rows["copy"] = rows["plums"] | {"entity": "sloes"}
    write_rows(input_paths[2], rows)
    for _ in range(2):
        marks = {(row.category, row.entity): row.mark for row in expand(*input_paths, **method_options).itertuples()}
        assert [marks["fruit", name] for name in ("figs", "dried figs", "Oslo", "sloes", "plums")] == [
            *("rejected", "accepted", "yes", "accepted", "")
        ]
        assert marks["city", "Oslo"] == "rejected"


def test_partial_column_sort_changes_no_marks(input_paths):
    first = expand(*input_paths, **SPAN_OPTIONS)
    rows = read_rows(input_paths[2])
    rows["figs"]["suggested_as"], rows["Oslo"]["suggested_as"] = (
        rows["Oslo"]["suggested_as"],
        rows["figs"]["suggested_as"],
    )
    write_rows(input_paths[2], rows)
    assert expand(*input_paths, **SPAN_OPTIONS).equals(first)


def test_exhausted_category_is_reported(input_paths, cli, write):
    write("seeds.yaml", "fruit: [apples, pears, plums, mangoes, figs, lemons]\ncity: [Paris, Lima]")
    arguments = (
        "expand",
        "--corpus",
        input_paths[0],
        "--seeds",
        input_paths[1],
        "--out",
        input_paths[2],
        "--set",
        "vectors=corpus",
    )
    assert "fruit (6 seed, 0 new, exhausted)" in cli(*arguments)[1]
    assert "fruit (6 seed, 0 new" not in cli(*arguments, "--set", "min_confidence=0")[1]


def test_explain_reports_rank_and_writes_nothing(input_paths):
    terms = ["FIGS", "apples", "the figs", "figz", "joy"]
    explanations = {
        term: " ".join(lines)
        for term, lines in expand(*input_paths, explain=terms, **SPAN_OPTIONS).attrs["explanations"].items()
    }
    assert (
        "2 times" in explanations["FIGS"]
        and "It is a candidate. fruit: rank" in explanations["FIGS"]
        and "is suggestion" in explanations["FIGS"]
    )
    assert "your row in fruit, marked seed" in explanations["apples"]
    assert "no candidate: it starts with 'the'" in explanations["the figs"]
    assert "no sentence of the corpus. Nearest: 'figs'" in explanations["figz"]
    assert "below min_confidence" in explanations["joy"]
    assert not input_paths[2].exists()


@for_each_suggester
def test_explain_names_option_that_excluded_term(input_paths, cli, method_options):
    (lines,) = expand(*input_paths, explain="figs", min_count=3, **method_options).attrs["explanations"].values()
    assert "--min-count" in lines[-1]


def test_patterns_match_counted_spellings_and_load_as_seeds(write, tmp_path):
    lines = ["We ate at Ned's Diner today.", "We ate at Ned’s diner again.", "Tell us about the US."]
    corpus, patterns = write("c.txt", "\n\n".join(lines)), tmp_path / "patterns.jsonl"
    expand(corpus, write("place.txt", "Ned's Diner\nUS"), iterations=0, spacy_patterns=patterns)
    nlp = spacy.blank("en")
    nlp.add_pipe("entity_ruler").from_disk(patterns)
    assert [span.text for span in nlp(" ".join(lines)).ents] == ["Ned's Diner", "Ned’s diner", "US"]
    again = expand(corpus, patterns, iterations=0)
    assert list(zip(again.category, again.entity, strict=True)) == [("place", "Ned's Diner"), ("place", "US")]


def test_large_corpus_is_sampled_and_later_rounds_load_no_model(write, tmp_path, model, monkeypatch):
    names = [f"Town{number}" for number in range(400)]
    lines = [json.dumps({"text": f"They flew to {name} by night."}) for name in names]
    input_paths = write("c.jsonl", "\n".join(lines)), write("city.txt", "\n".join(names[::100])), tmp_path / "out.csv"
    settings = {"model": model, "max_tokens": 1000, "min_confidence": 0}
    first = expand(*input_paths, overrides=settings, iterations=1)
    assert first.attrs["method"] == "spans" and len(first) == 14 and first.example.all()
    rows = read_rows(input_paths[2])
    write_rows(input_paths[2], {name: row | {"mark": row["mark"] or "yes"} for name, row in rows.items()})
    monkeypatch.setattr("harness_datasets.features.token_model.TokenModel", None)
    assert len(expand(*input_paths, overrides=settings, iterations=1)) == 24


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {"min_confidence": 2}}, "min_confidence cannot be"),
        ({"overrides": {"pool_size": 2}}, "setting of spans"),
        ({"overrides": {"vectors": "nowhere"}}, "no file nowhere"),
        ({"features": "glove"}, "spans, does not use --features"),
        ({"budget": "quick", "method": "SPANS"}, "does not use --budget"),
        ({"plugins": ["absent.py"]}, "does not use --plugin"),
        ({"features": "glove", "method": "basilisk"}, "does not use --features glove"),
        ({"iteration": 1}, "Did you mean iterations"),
        ({"language": "zz"}, "no language 'zz'"),
        ({"language": "../x"}, "takes a code"),
    ],
)
def test_invalid_option_error_names_option(input_paths, options, message):
    with pytest.raises(InputError, match=message):
        expand(*input_paths, **options)


@pytest.mark.parametrize("content", ["Lima", "Lima !!! ???", "the of Lima and"])
def test_corpus_without_candidates_returns_seeds(write, content):
    assert list(expand(write("c.txt", content), write("city.txt", "Lima"), **SPAN_OPTIONS).entity) == ["Lima"]
