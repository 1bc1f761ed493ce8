import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_datasets.readers.documents import read_tagged, read_tagged_names, read_texts
from harness_datasets.readers.read_report import ReaderOptions
from harness_datasets.support.errors import InputError

SENTENCES = [
    [("Ann", "B-PER"), ("Lee", "I-PER"), ("said", "O"), ('"', "O"), ("text", "O"), (",", "O"), ('"', "O")],
    [("#1", "O"), ("in", "O"), ("Lima", "B-LOC")],
    [("Oslo", "B-LOC"), ("is", "O"), ("NA", "O"), ("'s", "O")],
]
LINES = ['Ann Lee said " text , "', "#1 in Lima", "Oslo is NA 's"]
SPANS = [("Ann Lee", "PER"), ("Lima", "LOC"), ("Oslo", "LOC")]


def read_spans(path, **options):
    sentences = read_tagged([path], ReaderOptions(**options))
    return [(sentence.get_span_text(span), span.category) for sentence in sentences for span in sentence.spans]


def format_tokens(row, before="", after="\n", sentences=SENTENCES):
    return "".join(
        before + "".join(row.format(w=w, t=t, n=n, s=s) + "\n" for n, (w, t) in enumerate(sentence, 1)) + after
        for s, sentence in enumerate(sentences, 1)
    )


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


NUMBERED = [(s, n, w, t) for s, sentence in enumerate(SENTENCES) for n, (w, t) in enumerate(sentence)]
LISTS = [([w for w, _ in sentence], [t for _, t in sentence]) for sentence in SENTENCES]
LAYOUTS = {
    "tag-first.bio": format_tokens("{t}\t{w}"),
    "chunks.txt": format_tokens("{w} NN B-NP {t}"),
    "unused-column.tsv": format_tokens("{n}\t{w}\t{t}\tO", before="#\tdoc\t[2020]\n"),
    "misc.conllu": format_tokens(
        "{n}\t{w}\t{w}\tX\t_\t_\t0\tdep\t_\tSpaceAfter=No|NER={t}", "# text = a B\n1-2\tdel" + "\t_" * 8 + "\n"
    ),
    "sparse.conllu": format_tokens("{n}\t{w}\t_\tX\t_\t_\t0\tdep\t_\tname={t}").replace("name=O", "_"),
    "blank-outside.tsv": format_tokens("{w}\t{t}").replace("\tO", "\t"),
    "suffixes.txt": format_tokens("{w} {t}").replace("B-PER", "PER_B").replace("I-PER", "PER_I"),
    "title.tsv": "Town report\t\n\t\ntoken\ttag\n" + format_tokens("{w}\t{t}"),
    "sentences.csv": format_csv([("sentence_id", "words", "labels")] + [(s, w, t) for s, _, w, t in NUMBERED]),
    "gaps.csv": "sentence,word,tag\n" + format_csv([(s, w, t) for s, _, w, t in NUMBERED]).replace("\r\n", "\n,,\n"),
    "no-header.csv": format_csv([(s, w, t) for s, _, w, t in NUMBERED], delimiter=";"),
    "index.csv": format_csv([("", "Tag", "Word", "Sent")] + [(i, t, w, s) for i, (s, _, w, t) in enumerate(NUMBERED)]),
    "first-row.csv": format_csv(
        [("Sentence #", "Word", "POS", "Tag")] + [("" if n else f"Sentence: {s}", w, "X", t) for s, n, w, t in NUMBERED]
    ),
    "quoted.tsv": format_csv([(s, w, t) for s, _, w, t in NUMBERED], delimiter="\t"),
    "lists.jsonl": "\n".join(json.dumps({"sent_id": "7", "tokens": words, "ner_tags": tags}) for words, tags in LISTS),
    "array.json": json.dumps([{"labels": tags, "words": words} for words, tags in LISTS], indent=1),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_sentences_and_spans(write, name):
    path, notes = write(name, LAYOUTS[name]), []
    assert list(read_texts([path], note=notes.append)) == LINES
    assert read_spans(path) == SPANS
    assert notes[0].startswith(f"Read {name} as a tagged corpus") and "skipped" not in notes[0]


@pytest.mark.parametrize(
    "row", ["{} {}", "{}\t{}", "{} NNP I-NP {}", "{}\t0\t5\t{}\r", "{},{}", "{};{}", "{} {} 0.9", '"{}"\t"{}"']
)
@pytest.mark.parametrize(
    "tags",
    [
        "I-per I-per B-per O I-a-b",
        "B-per I-per B-per O B-a-b",
        "B-per E-per S-per O S-a-b",
        "B-per L-per U-per O U-a-b",
    ],
)
def test_tag_schemes_and_columns(write, row, tags):
    lines = map(row.format, ["Ann", "Lee", "Bo", "#", "#tag"], tags.split())
    content = f"{row.format('-DOCSTART-', 'O')}\n\n# id = 1\n" + "\n".join(lines)
    assert read_spans(write("c.conll", content)) == [("Ann Lee", "per"), ("Bo", "per"), ("#tag", "a-b")]


def test_bare_tags_untyped_tags_and_chinese(write):
    assert read_spans(write("c", "Ann PER\nLee PER\nin O\nLima LOC\n\nOslo LOC\nis O\ncold O\n")) == SPANS
    assert read_spans(write("c", "Ann B\nLee I\nBo B\nis O\nin O\nit O\n")) == [("Ann Lee", "entity"), ("Bo", "entity")]
    assert read_spans(write("c", "I B-ORG\nB M-ORG\n厂 E-ORG\n\u3000 O\n高 S-NAME\n")) == [
        ("IB厂", "ORG"),
        ("高", "NAME"),
    ]


def test_two_tag_columns_require_tag_field(write):
    path = write("c.tsv", "word\touter\tinner\nReal\tB-ORG\tO\nMadrid\tI-ORG\tB-LOC\nwon\tO\tO\n")
    with pytest.raises(InputError, match=r"c.tsv.*'outer', 'inner' with --tag-field"):
        read_tagged_names([path])
    assert read_spans(path, tag_field="Outer") == [("Real Madrid", "ORG")]
    assert read_spans(path, tag_field="3") == [("Madrid", "LOC")]
    with pytest.raises(InputError, match="--tag-field"):
        read_spans(path, tag_field="middle")


@pytest.mark.parametrize("malformed", [" \tO", "\tO", " O", "stray"])
def test_one_malformed_row_is_skipped_and_counted(write, malformed):
    path, notes = write("c", format_tokens("{w}\t{t}").replace("said\tO", f"said\tO\n{malformed}")), []
    assert list(read_texts([path], note=notes.append)) == LINES
    assert "Rows skipped: 1, as at c, line 4" in notes[0]


def test_many_malformed_rows_raise_error(write):
    with pytest.raises(InputError, match=r"line 20: expected a token and a tag, found \['c'\]"):
        read_spans(write("c", format_tokens("{w} {t}") + "a\nb\nc\n"))


def test_full_stop_ends_sentence_without_other_boundaries(write):
    path, notes = write("c.csv", "word,tag\n" + "in,O\nLima,B-LOC\n.,O\n" * 40), []
    assert list(read_texts([path], note=notes.append)) == ["in Lima ."] * 40
    assert "sentences end at full stops" in notes[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.conllu", format_tokens("{n}\t{w}\t{w}\tX\t_\t_\t0\tdep\t_\t_", "# sent_id = 1\n")),
        ("c.txt", format_tokens("{w} NN")),
        ("c.csv", format_csv([("Sentence #", "Word")] + [(s, w) for s, _, w, _ in NUMBERED])),
        ("c.jsonl", "\n".join(json.dumps({"tokens": words, "ner_tags": [0] * len(words)}) for words, _ in LISTS)),
    ],
)
def test_tokens_with_no_entity_tags_are_text_but_no_benchmark(write, name, content):
    path = write(name, content)
    assert list(read_texts([path])) == LINES and read_tagged_names([path]) == []
    with pytest.raises(InputError, match="is not a tagged corpus"):
        read_spans(path)


def test_tags_are_not_aligned_with_untokenized_text(write):
    path = write("c.jsonl", '{"text": "Ann\'s in Lima", "tags": ["B-PER", "O", "O", "B-LOC"]}')
    assert list(read_texts([path])) == ["Ann's in Lima"] and read_tagged_names([path]) == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.json", json.dumps({"data": [{"tokens": words} for words, _ in LISTS]}), "Name one of 'data'"),
        ("c.csv", format_csv([("tokens", "tags"), *LISTS]), "the text is nested data"),
        ("c.txt", "\n".join(" ".join(f"{w}/{t}" for w, t in sentence) for sentence in SENTENCES), "tags glued"),
        ("c.iob", "\n".join(" ".join(f"{w}|X|{t}" for w, t in sentence) for sentence in SENTENCES), "tags glued"),
    ],
)
def test_other_layouts_are_refused_and_not_read_as_prose(write, name, content, message):
    with pytest.raises(InputError, match=message):
        list(read_texts([write(name, content)]))


# A token inside a pair of quotes cannot be told from a cell that a spreadsheet quoted, and is read as that cell.
TOKENS = st.text("ab\"',;.<&|/", min_size=1, max_size=4).filter(lambda word: word[0] + word[1:][-1:] != '""')


@given(
    words=st.lists(st.lists(TOKENS, min_size=1, max_size=5), max_size=4),
    row=st.sampled_from(["{w} {t}", "{t}\t{w}", "{n}\t{w}\t{w}\t{t}"]),
)
def test_no_token_is_changed(tmp_path_factory, words, row):
    path = tmp_path_factory.mktemp("tagged") / "c"
    sentences = SENTENCES + [[(word, "O") for word in sentence] for sentence in words]
    path.write_text(format_tokens(row, sentences=sentences))
    assert [sentence.words for sentence in read_tagged([path])][3:] == words


@pytest.mark.parametrize("row", ["{w} {t}", "{w} -X- _ {t}", "{w} {t} 0.9 x", "{w}\t{t}", "{w},{t}"])
def test_labels_with_spaces(write, row):
    content = format_tokens(row).replace("-PER", "-Name of Person").replace("-LOC", "-Name of Town")
    expected = [("Ann Lee", "Name of Person"), ("Lima", "Name of Town"), ("Oslo", "Name of Town")]
    assert read_spans(write("c.conll", content.replace('",O', "x,O").replace(",,O", "x,O"))) == expected


def test_link_column_is_not_part_of_label_and_ambiguous_space_raises_error(write):
    assert read_spans(write("c", format_tokens("{w} {t}").replace("-LOC", "-LOC Q2868"))) == SPANS
    with pytest.raises(InputError, match="line 11: either the label or the token has a space"):
        read_spans(write("c", format_tokens("{t} {w}").replace("-LOC", "-Old Town")))


@pytest.mark.parametrize(
    "tags",
    [
        "B-ORG|B-LOC I-ORG B-ORG",
        "B-LOC|B-ORG I-ORG B-ORG|O",
        "B-ORG+S-LOC E-ORG S-ORG",
        "B-ORG|O I-ORG|B-ORG O|B-ORG",
    ],
)
def test_stacked_tags_yield_outermost_spans(write, tags):
    rows = map("{} {}\n".format, ["Real", "Madrid", "Ajax"], tags.split())
    content = "so O\nnow O\nthe O\n" + "".join(rows) + "met O\n"
    assert read_spans(write("c", content)) == [("Real Madrid", "ORG"), ("Ajax", "ORG")]


@pytest.mark.parametrize("row", ["{} {}", "{}\t{}", "{} -X- _ {}"])
def test_one_character_per_row(write, row):
    text = "We drove to Le Havre. It was #1 then."
    tags = ["O"] * 12 + ["B-LOC"] + ["I-LOC"] * 7 + ["O"] * 17
    rows = list(map(row.format, text, tags))
    path = write("c.conll", "\n".join(rows))
    assert read_spans(path) == [("Le Havre", "LOC")]
    assert list(read_texts([path])) == ["We drove to Le Havre .", "It was # 1 then ."]
    with pytest.raises(InputError, match="one character a row but no rows for the spaces"):
        read_spans(write("c.conll", "\n".join(line for line in rows if line[0] != " ")))
