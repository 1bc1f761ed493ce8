"""Tests mention counts, examples, the final list, the spaCy patterns and the annotations."""

import json
import random
from collections import Counter

import pytest
import spacy

import harness
from expansion.test_expand import read_rows, write_rows
from harness import InputError, expand

NLP = spacy.blank("en")


def export(directory, text, lexicon, corpus_name="corpus.txt", **options):
    """Return the lexicon, the annotation records, and a function that applies the patterns to a text."""
    corpus, seeds = directory / corpus_name, directory / "seeds.csv"
    corpus.write_bytes(text.encode())
    seeds.write_text(f"category,entity,mark\n{lexicon}\n")
    patterns, annotations = directory / "patterns.jsonl", directory / "annotations.jsonl"
    frame = expand(corpus, seeds, spacy_patterns=patterns, annotations=annotations, **{"iterations": 0} | options)
    ruler = spacy.pipeline.EntityRuler(NLP).from_disk(patterns)
    records = [json.loads(line) for line in annotations.read_text().splitlines()]
    return frame, records, lambda text: ruler(NLP(text)).ents


def list_tagged(records):
    return [record["text"][span["start"] : span["end"]] for record in records for span in record["spans"]]


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("We treat AIDS and ADD.\nHe fits hearing aids.\nAdd a sad tale.", "AIDS,ADD,SAD", ["AIDS", "ADD"]),
        ("We flew to Turkey.\nWe ate turkey.\nTurkey is warm.", "Turkey", ["Turkey", "Turkey"]),
        ("SALT\nAdd salt now.\nSalt is cheap.", "SALT", ["SALT", "salt", "Salt"]),
        ("We test BRCA and brca.", "BRCA", ["BRCA", "brca"]),
        ("We treat AIDS, not aids.\nTHE CLINIC TREATS AIDS.", "AIDS", ["AIDS", "AIDS"]),
        ("Who told us about the WHO and the US?", "WHO,US", ["WHO", "US"]),
        (
            "From Ni\u0302mes to Le\xa0Havre with a screw\xaddriver.",
            "Nîmes,Le Havre,screwdriver",
            ["Ni\u0302mes", "Le\xa0Havre", "screw\xaddriver"],
        ),
        ("Mix olive oil with oil.", "oil,olive oil", ["olive oil", "oil"]),
        ("\x1b[1mThe\x1b[0m CD4- cells and the -ase suffix.", "CD4-,-ase", ["CD4-", "-ase"]),
    ],
)
def test_patterns_and_annotations_hold_the_expected_mentions(tmp_path, text, names, expected):
    frame, records, match = export(tmp_path, text, "\n".join(f"x,{name},seed" for name in names.split(",")))
    assert list_tagged(records) == [span.text for span in match(text)] == expected
    assert frame.mention_count.sum() == len(expected)


MEMBERS = ["AIDS", "US", "Turkey", "May", "Nîmes", "Le Havre", "Havre port", "oil", "olive oil", "Ned's", "wire-cutter"]
WORDS = [*MEMBERS, "aids", "us", "turkey", "may", "olive", "port", "Le", "the", "we", "saw", "İzmir", "😀", "(oil)"]
RESPELLINGS = [
    *(str, str, str, str.lower, str.upper, str.title),
    lambda word: word.replace("î", "i\u0302").replace("'", "’").replace(" ", "\xa0"),
    lambda word: f"{word[:2]}\xad{word[2:]}",
]
SEPARATORS = [" ", " ", " ", "  ", ", ", " .\n"]


@pytest.mark.parametrize("random_seed", range(8))
def test_exports_match_exactly_the_counted_mentions_of_members(tmp_path, random_seed):
    rng = random.Random(random_seed)
    pieces = (rng.choice(RESPELLINGS)(rng.choice(WORDS)) + rng.choice(SEPARATORS) for _ in range(rng.randint(30, 400)))
    text = "We saw a mallet .\n" + "".join(pieces) + "\nTELL US OF AIDS AND OLIVE OIL"
    marks = {name: rng.choice("yyyn?") for name in MEMBERS} | {"mallet": "y"}
    members = {name for name, mark in marks.items() if mark == "y"}
    lexicon = "\n".join(f"x,{name},{mark}" for name, mark in marks.items())
    frame, records, match = export(tmp_path, text, lexicon, lines="keep", language="en")
    assert set(frame.entity) == members
    counts = Counter(dict(zip(frame.entity, frame.mention_count, strict=True)))
    assert Counter(span.id_ for span in match(text)) == counts
    assert Counter(span["entity"] for record in records for span in record["spans"]) == counts
    for record in records:
        assert record["text"] == text.split("\n")[record["meta"]["line"] - 1].rstrip()
        assert record["label"] == [[span.start_char, span.end_char, "x"] for span in match(record["text"])]


def test_word_capitalised_only_at_sentence_starts_matches_in_lower_case(tmp_path):
    _, _, match = export(tmp_path, "Sandpaper wears out in Bath.", "x,Sandpaper,y\nx,Bath,y")
    assert [span.text for span in match("Take sandpaper to the bath.")] == ["sandpaper"]


def test_suggestions_and_unsure_rows_are_not_exported(tmp_path, sentences):
    lexicon = "fruit,apples,seed\nfruit,pears,y\nfruit,figs,?"
    frame, records, match = export(tmp_path, "\n".join(sentences), lexicon, iterations=1, method="basilisk")
    assert "plums" in set(frame.entity)
    assert set(list_tagged(records)) == {span.text for span in match(" ".join(sentences))} == {"apples", "pears"}


def test_annotations_give_source_line_and_offsets_of_each_record(tmp_path):
    text = 'id,text\n7,No tool here.\n8,"😀 A claw\nhammer, a  mallet."\n'
    _, records, _ = export(tmp_path, text, "tool,claw hammer,y\ntool,mallet,y", "tickets.csv", lines="join")
    assert [record["label"] for record in records] == [[], [[4, 15, "tool"], [20, 26, "tool"]]]
    assert records[1]["meta"] == {"source": str(tmp_path / "tickets.csv"), "line": 3}


@pytest.mark.parametrize("name", ["annotations.jsonl", "tasks.json"])
def test_annotations_load_as_benchmark(write, tmp_path, sentences, name):
    categories = {
        "fruit": ["apples", "pears", "plums", "mangoes", "figs", "lemons"],
        "city": ["Paris", "Lima", "Oslo", "New York", "Cairo", "San Salvador"],
    }
    corpus, seeds = write("c.txt", "\n".join(["No name.", *sentences])), write("s.json", json.dumps(categories))
    for _ in range(2):
        expand(corpus, seeds, iterations=0, annotations=tmp_path / name)
    dataset = harness.load_dataset(tmp_path / name)
    gold = {key: {dataset.graph.entities[index] for index in members} for key, members in dataset.gold.members.items()}
    assert gold == {key: set(names) for key, names in categories.items()}


@pytest.mark.parametrize(
    ("option", "content"),
    [("annotations", '{"text": "a", "spans": []}\n'), ("spacy_patterns", '{"label": "a", "pattern": [{"OP": "*"}]}\n')],
)
def test_export_does_not_replace_other_file(write, option, content):
    with pytest.raises(InputError, match="holds something else"):
        expand(write("c.txt", "Lima"), write("city.txt", "Lima"), **{option: write("own.jsonl", content)})


def test_example_shows_term_outside_longer_phrases(tmp_path):
    text = "The long study of all the women with breast cancer was ended.\nThe cancer cells grew fast.\nShe has cancer."
    frame, _, _ = export(tmp_path, text, "x,cancer,y")
    assert (frame.example[0], frame.mention_count[0]) == ("She has cancer.", 3)


def test_final_list_has_only_members_and_lexicon_keeps_all_rows(write, tmp_path, sentences):
    corpus = write("c.txt", "\n".join(sentences))
    marks = {"apples": "SEED", "pears": "Y", "plums": "ok", "figs": "?", "Oslo": "no"}
    lexicon = write("lexicon.csv", "category,entity,mark\n" + "".join(f"fruit,{k},{v}\n" for k, v in marks.items()))
    for path in (lexicon, tmp_path / "final.csv"):
        expand(corpus, lexicon, path, iterations=0)
    assert {name: row["mark"] for name, row in read_rows(lexicon).items()} == marks
    final_marks = {name: row["mark"] for name, row in read_rows(tmp_path / "final.csv").items()}
    assert final_marks == {"apples": "seed", "pears": "accepted", "plums": "accepted"}


def test_second_export_follows_the_lexicon_and_keeps_rows_added_to_the_final_list(write, tmp_path, sentences):
    corpus, final = write("c.txt", "\n".join(sentences)), tmp_path / "final.csv"
    lexicon = write("lexicon.csv", "category,entity,mark\nfruit,apples,y\nfruit,pears,y\nfruit,figs,y\nfruit,Lima,n")
    for path in (lexicon, final):
        expand(corpus, lexicon, path, iterations=0)
    rows = read_rows(lexicon)
    rows["pears"]["mark"], rows["figs"]["mark"] = "?", "n"
    write_rows(lexicon, rows)
    assert list(expand(corpus, lexicon, final, iterations=0).entity) == ["apples"]
    write_rows(final, read_rows(final) | {"plums": {"category": "fruit", "entity": "plums"}})
    for _ in range(2):
        assert list(expand(corpus, lexicon, final, iterations=0).entity) == ["apples", "plums"]
