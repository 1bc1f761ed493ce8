import csv
import json
import shutil
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st

from harness import Task, load_dataset
from harness.api import expand
from harness.expansion import graph_suggester
from harness.running.trials.trial import run_trial
from harness_datasets.support.csv_escaping import escape_formula, unescape_formula
from harness_datasets.support.errors import InputError, UnavailableError
from harness_methods.registry import get_built_in_methods

METHOD = "basilisk-multi"
EXPECTED = {"fruit": {"plums", "mangoes", "figs", "lemons"}, "city": {"Oslo", "New York", "Cairo", "San Salvador"}}


@pytest.fixture
def input_paths(write, sentences, tmp_path):
    seeds = write("seeds.yaml", "fruit: [apples, pears]\ncity: [paris, Lima]")
    return write("corpus.txt", "\n".join(sentences)), seeds, tmp_path / "lexicon.csv"


def get_suggestions(frame):
    return {category: set(rows.entity) for category, rows in frame[frame["mark"] == ""].groupby("category")}


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return {row["entity"]: row for row in csv.DictReader(stream)}


def write_rows(path, rows, delimiter=","):
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, list({key: 0 for row in rows.values() for key in row}), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows.values())


def test_command_writes_lexicon_with_patterns_and_examples(cli, input_paths):
    corpus, seeds, out = input_paths
    status, output, _ = cli("expand", "--corpus", corpus, "--seeds", seeds, "--out", out, "-m", METHOD)
    assert not status and f"Method: {METHOD}" in output
    rows = read_rows(out)
    assert {name for name, row in rows.items() if row["category"] == "city" and not row["mark"]} == EXPECTED["city"]
    row = rows["figs"]
    assert (row["category"], row["rank"], row["iteration"], row["example"]) == (
        *("fruit", "3", "1", "We ate the figs with joy."),
    )
    assert "__ for" in row["patterns"]


def test_upper_case_wrapped_text_with_one_category(write, sentences):
    corpus = write("c.txt", textwrap.fill(" ".join(sentences).upper(), 40))
    frame = expand(corpus, write("city.txt", "Paris\nLima"), method=METHOD)
    assert get_suggestions(frame) == {"city": {name.lower() for name in EXPECTED["city"]}}


def test_chinese_corpus(write):
    cities, fruits = ["北京", "上海", "广州", "哈尔滨"], ["苹果", "香蕉", "葡萄", "西瓜"]
    text = "".join(f"他住在{city}。我们去{city}了。她爱吃{fruit}！" for city, fruit in zip(cities, fruits, strict=True))
    frame = expand(write("c.txt", text), write("s.yaml", "城市: [北京, 上海]\n水果: [苹果, 香蕉]"), method=METHOD)
    assert get_suggestions(frame) == {"城市": {"广州", "哈尔滨"}, "水果": {"葡萄", "西瓜"}}


def test_adjectives_are_candidates_for_adjective_seeds(write):
    text = " ".join(f"It was a very {word} one." for word in ("happy", "angry", "sad", "nervous"))
    frame = expand(write("c.txt", text), write("mood.txt", "happy\nangry"), method=METHOD)
    assert get_suggestions(frame) == {"mood": {"sad", "nervous"}}


def test_candidate_list_and_tagged_corpus_restrict_candidates(input_paths, write):
    corpus, seeds, _ = input_paths
    frame = expand(corpus, seeds, method=METHOD, candidates=write("list.txt", "FIGS\nNew York\nunseen"))
    assert get_suggestions(frame) == {"fruit": {"FIGS"}, "city": {"New York"}}
    tagged = write("c.conll", "".join(f"in O\n{name} B-X\n\n" for name in ("Lima", "Oslo", "red")) + "in O\nParis O\n")
    assert get_suggestions(expand(tagged, write("a.txt", "Lima\nOslo"), method=METHOD)) == {"a": {"red"}}


@pytest.mark.parametrize("from_lexicon", [False, True])
def test_second_round_keeps_marks_and_uses_cached_corpus(input_paths, monkeypatch, from_lexicon):
    corpus, seeds, out = input_paths
    expand(*input_paths, method=METHOD, iterations=1, picks_per_iteration=3)
    rows = read_rows(out)
    rows["figs"]["mark"], rows["Cairo"]["mark"], rows["lemons"]["why"] = "Yes", "rejected", "=ask Ann"
    write_rows(out, rows, ";")
    monkeypatch.setattr("spacy.blank", None)
    for _ in range(2):
        frame = expand(corpus, out if from_lexicon else seeds, out, method=METHOD)
        rows = read_rows(out)
        assert (rows["figs"]["mark"], rows["Cairo"]["mark"], rows["lemons"]["why"]) == ("Yes", "rejected", "'=ask Ann")
        assert frame.entity.is_unique and len(frame) == 12


def test_edits_saved_during_round_are_kept(input_paths, monkeypatch):
    expand(*input_paths, method=METHOD)
    run_method, out = graph_suggester.run_method, input_paths[2]

    def edit_then_run_method(*arguments, **options):
        rows = read_rows(out)
        rows["Oslo"]["mark"], rows["Quito"] = "no", {"category": "City", "entity": "Quito"}
        write_rows(out, rows)
        return run_method(*arguments, **options)

    monkeypatch.setattr(graph_suggester, "run_method", edit_then_run_method)
    expand(*input_paths, method=METHOD)
    rows = read_rows(out)
    assert (rows["Oslo"]["mark"], rows["Quito"]["mark"], rows["Quito"]["category"]) == ("no", "accepted", "city")


def test_removed_seed_is_dropped_and_typed_seed_mark_is_kept(input_paths):
    expand(*input_paths, method=METHOD)
    rows = read_rows(input_paths[2])
    rows["figs"]["mark"] = "seed"
    write_rows(input_paths[2], rows)
    input_paths[1].write_text("fruit: [apples]")
    frame = expand(*input_paths, method=METHOD, iterations=0)
    assert list(frame.entity) == ["apples", "figs"]


def test_names_survive_spreadsheet_conversion_and_formulas_are_escaped(write, tmp_path):
    names = ["007", "NA", "null", "MARCH1", "=1+1", "@home"]
    corpus = write("c.txt", "\n".join(f"- the agent {name} spoke" for name in ["Ann", "Bo", *names]))
    seeds, out = write("agent.txt", "Ann\nBo"), tmp_path / "out.csv"
    options = {"method": METHOD, "candidates": write("list.txt", "\n".join(names))}
    expand(corpus, seeds, out, **options)
    rows = read_rows(out)
    assert not [cell for row in rows.values() for cell in row.values() if cell.startswith(("=", "+", "-", "@"))]
    for name, row in rows.items():
        row["entity"], row["mark"] = {"007": "7", "MARCH1": "1-Mar"}.get(name, name), row["mark"] or "accepted"
    write_rows(out, rows)
    frame = expand(corpus, out, out, **options)
    assert sorted(frame[frame["mark"] == "accepted"].entity) == sorted(names) and len(frame) == 8


@given(st.text("'=+-@a ", max_size=5))
def test_formula_escaping_round_trips(cell):
    assert unescape_formula(escape_formula(cell)) == cell


def test_input_error_leaves_user_files_unchanged(input_paths, write):
    corpus, seeds, out = input_paths
    other = write("other.csv", "category,entity\nfruit,figs\n")
    with pytest.raises(InputError, match="is no lexicon"):
        expand(corpus, seeds, other, method=METHOD)
    with pytest.raises(InputError, match="holds something else"):
        expand(corpus, seeds, spacy_patterns=write("texts.jsonl", '{"text": "a"}\n'), method=METHOD)
    write(out.name, "category,entity,mark\nfruit,figs,x\n")
    with pytest.raises(InputError, match="line 2: the mark 'x'"):
        expand(*input_paths, method=METHOD)
    write(out.name, "category,entity,mark\nfruit,figs,no\n")
    with pytest.raises(InputError, match="Make the two agree"):
        expand(corpus, write("old.csv", "category,entity,mark\nfruit,figs,yes\n"), out, method=METHOD)
    assert (out.read_text(), other.read_text()) == (
        *("category,entity,mark\nfruit,figs,no\n", "category,entity\nfruit,figs\n"),
    )


def test_missing_and_duplicate_seed_entities_are_reported(input_paths, write, caplog):
    corpus = input_paths[0]
    expand(corpus, write("s.yaml", "city: [Paris, Lima, Cario]"), method=METHOD)
    assert "'Cario' is in no sentence of the corpus. Nearest: 'Cairo'" in caplog.text
    with pytest.raises(InputError, match="No seed entity of city"):
        expand(corpus, write("s.yaml", "city: [Cario]"), method=METHOD)
    with pytest.raises(InputError, match="both a and b"):
        expand(corpus, write("s.yaml", "a: [Lima]\nb: [LIMA]"), method=METHOD)


def test_lexicon_and_seeds_in_corpus_directory_are_excluded(input_paths):
    corpus, seeds, out = input_paths
    first, second = (expand(corpus.parent, seeds, out, method=METHOD) for _ in range(2))
    assert first.equals(second) and get_suggestions(first) == EXPECTED


@pytest.fixture
def expand_without_models(cli, input_paths, monkeypatch, tmp_path):
    def raise_unavailable(*arguments):
        raise UnavailableError("no model")

    monkeypatch.setattr("harness.expansion.span_suggester.create_encoder", raise_unavailable)
    monkeypatch.setenv("HARNESS_GLOVE", str(tmp_path / "glove.txt"))
    return lambda *arguments: cli(
        "expand", "--corpus", input_paths[0], "--seeds", input_paths[1], "--out", input_paths[2], *arguments
    )[1:]


def test_default_falls_back_to_glove(expand_without_models, input_paths, write):
    write("glove.txt", "apples 1 0\npears 1 0.1\nfigs 0.9 0\nparis 0 1\nlima 0.1 1\noslo 0 0.9\n")
    output, errors = expand_without_models()
    assert "Method: spans (vectors=glove)" in output and "spans cannot run here: no model" in errors
    assert {name for name, row in read_rows(input_paths[2]).items() if row["rank"] == "3"} == {"figs", "Oslo"}


def test_default_falls_back_to_corpus_vectors(expand_without_models, input_paths):
    output, errors = expand_without_models()
    assert "Method: spans (vectors=corpus)" in output and "spans (vectors=glove) cannot run here" in errors
    assert {name for name, row in read_rows(input_paths[2]).items() if not row["mark"]} >= {
        "figs",
        "plums",
        "Oslo",
        "Cairo",
    }


def test_glove_is_not_fetched_for_other_languages(expand_without_models):
    output, errors = expand_without_models("--language", "de")
    assert "Method: spans (vectors=corpus)" in output and "glove" not in errors


def test_json_lines_lexicon_resumes_and_spacy_loads_patterns(input_paths, tmp_path):
    corpus, seeds, _ = input_paths
    out, patterns = tmp_path / "out.jsonl", tmp_path / "patterns.jsonl"
    expand(corpus, seeds, out, method=METHOD)
    marks = {"Oslo": "no", "figs": "yes", "New York": "yes"}
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    out.write_text("\n".join(json.dumps(row | {"mark": row["mark"] or marks.get(row["entity"])}) for row in rows))
    expand(corpus, out, out, method=METHOD, spacy_patterns=patterns)
    nlp = spacy.blank("en")
    nlp.add_pipe("entity_ruler").from_disk(patterns)
    entities = [(span.text, span.label_) for span in nlp("Figs from Oslo reach NEW YORK and Paris.").ents]
    assert entities == [("Figs", "fruit"), ("NEW YORK", "city"), ("Paris", "city")]


@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"\x89PNG\0", "binary"), (b"caf\xe9", "not UTF-8")])
def test_non_text_corpus_error_names_file_and_cause(cli, input_paths, write, content, cause):
    status, _, errors = cli(
        "expand", "--corpus", write("bad.txt", content), "--seeds", input_paths[1], "--out", input_paths[2]
    )
    assert status == 2 and "bad.txt" in errors and cause in errors and not input_paths[2].exists()


def test_only_rejected_rows_are_negative_examples(input_paths, write):
    corpus, _, _ = input_paths
    rows = ["category,entity,mark,note", "fruit,apples,seed,", "fruit,figs,?,", "fruit,plums,,ripe", "fruit,Oslo,no,"]

    def record_task(task, config, runtime):
        names = task.graph.entities
        calls.append(
            [
                {names[entity] for entity in part}
                for part in (task.rejected, task.withheld, task.labelled_mask().nonzero()[0])
            ]
        )
        yield []

    calls = []
    expand(
        corpus, write("marked.csv", "\n".join(rows)), method=replace(get_built_in_methods()[METHOD], expand=record_task)
    )
    assert calls == [[{"Oslo"}, {"figs", "plums"}, {"apples", "Oslo"}]]


def test_probe_scores_do_not_depend_on_withheld_entities():
    dataset, probe = load_dataset("synthetic"), get_built_in_methods()["probe"]
    task, config = Task(dataset.graph, dataset.seed_entities, iterations=1), replace(probe.config, vectors="corpus")

    def compute_scores(task):
        (step,) = run_trial(probe, task, config, 0, prepared=probe.prepare(task, config).compute())
        return {pick.entity: pick.score for pick in step.expansion}

    baseline = compute_scores(task)
    withheld_entities = tuple(baseline)[:5]
    assert {
        entity: score for entity, score in baseline.items() if entity not in withheld_entities
    }.items() <= compute_scores(replace(task, withheld=withheld_entities)).items()


@pytest.mark.parametrize("name", ["format-1-lexicon", "format-2-lexicon"])
def test_lexicon_of_earlier_release_keeps_every_mark(tmp_path, name):
    stored = Path(__file__).parents[1] / "records" / "stored" / name
    out = Path(shutil.copy(stored / "lexicon.csv", tmp_path))
    expand(stored / "corpus.txt", out, out, method=METHOD)
    marks = {entity: (row["category"], row["mark"]) for entity, row in read_rows(out).items() if row["mark"]}
    before = read_rows(stored / "lexicon.csv")
    assert marks == {entity: (row["category"], row["mark"]) for entity, row in before.items() if row["mark"]}
    assert {"seed", "?"} < {mark for _, mark in marks.values()}
