"""Benchmarks from text with character offsets and from Parquet."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_datasets.catalog import load_dataset
from harness_datasets.readers.documents import read_tagged, read_texts
from harness_datasets.readers.read_report import ReaderOptions
from harness_datasets.readers.sentences import Span, tokenize_annotated_text
from harness_datasets.support.errors import InputError

DOCUMENTS = [
    ("Nothing here.", []),
    ("🙂 We saw St. Malo. Then Lima's port.", [(9, 17, "TOWN"), (24, 28, "TOWN")]),
    ("A claw hammer", [(2, 13, "Hand Tool")]),
]
EXPECTED = [
    ("Nothing here .", []),
    ("🙂 We saw St . Malo .", [("St. Malo", "TOWN")]),
    ("Then Lima 's port .", [("Lima", "TOWN")]),
    ("A claw hammer", [("claw hammer", "Hand Tool")]),
]


def read_sentences(path, **options):
    return [
        (" ".join(sentence.words), [(sentence.get_span_text(span), span.category) for span in sentence.spans])
        for sentence in read_tagged([path], ReaderOptions(**options))
    ]


def make_objects(spans, keys=("start", "end", "label")):
    return [dict(zip(keys, span, strict=True)) for span in spans]


def make_results(text, spans):
    values = ({"start": start, "end": end, "text": text[start:end], "labels": [label]} for start, end, label in spans)
    return [{"type": "labels", "value": value} for value in values]


def format_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


RECORD_LAYOUTS = {
    "doccano": lambda text, spans: {"id": 1, "text": text, "label": spans},
    "doccano-relations": lambda text, spans: {
        "text": text,
        "entities": make_objects(spans, ("start_offset", "end_offset", "label")),
    },
    "prodigy": lambda text, spans: {
        "text": text,
        "tokens": [{"text": text[:1], "start": 0, "end": 1, "id": 0}],
        "spans": make_objects(spans),
        "relations": [{"label": "NEAR", "head_span": {"start": 0, "end": 1, "label": "OTHER"}}],
        "answer": "accept",
    },
    "label-studio": lambda text, spans: {
        "annotations": [
            {"result": make_results(text, spans), "was_cancelled": False},
            {"result": make_results(text, [(0, 1, "CANCELLED")]), "was_cancelled": True},
        ],
        "predictions": [{"result": make_results(text, [(0, 1, "PREDICTED")])}],
        "data": {"text": text},
    },
    "predictions": lambda text, spans: {"data": {"text": text}, "predictions": [{"result": make_results(text, spans)}]},
    "offsets-as-text": lambda text, spans: {
        "text": text,
        "ner": make_objects((str(s), e + 0.0, c) for s, e, c in spans),
    },
    "two-forms": lambda text, spans: {"text": text, "spans": make_objects(spans), "label": spans},
}


@pytest.mark.parametrize("layout", RECORD_LAYOUTS)
def test_record_layouts_give_same_sentences(write, layout):
    records = [RECORD_LAYOUTS[layout](*document) for document in DOCUMENTS]
    assert read_sentences(write("c.jsonl", format_jsonl(records))) == EXPECTED
    assert read_sentences(path := write("c.json", json.dumps(records, indent=1))) == EXPECTED
    assert list(read_texts([path])) == [text for text, _ in DOCUMENTS]


def test_spans_in_csv_cells_and_parquet(write, tmp_path):
    records = [{"remark": text, "found": make_objects(spans)} for text, spans in DOCUMENTS]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "c.parquet")
    table = io.StringIO()
    csv.writer(table).writerows([records[0], *((record["remark"], json.dumps(record["found"])) for record in records)])
    for path in (tmp_path / "c.parquet", write("c.csv", table.getvalue())):
        with pytest.raises(InputError, match=r"'remark'.*text_field"):
            load_dataset(str(path))
        assert read_sentences(path, text_field="remark") == EXPECTED


def test_parquet_class_ids_need_names(tmp_path):
    table = pa.table({"tokens": [["to", "Le", "Havre", "by", "car"]], "ner_tags": [[0, 1, 2, 0, 0]]})
    pq.write_table(table, path := tmp_path / "train.parquet")
    with pytest.raises(InputError, match="Tags that are numbers"):
        load_dataset(str(path))
    features = {"ner_tags": {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["O", "B-LOC", "I-LOC"]}}}
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path)
    assert read_sentences(path) == [("to Le Havre by car", [("Le Havre", "LOC")])]


def test_rejected_records_are_skipped_and_two_span_fields_require_tag_field(write):
    records = [
        {"text": "in Lima", "coarse": [[3, 7, "PLACE"]], "fine": [[3, 7, "TOWN"]]},
        {"text": "in time", "fine": [[3, 7, "TOWN"]], "answer": "reject"},
    ]
    path = write("c.jsonl", format_jsonl(records))
    with pytest.raises(InputError, match="'coarse', 'fine' with --tag-field"):
        read_sentences(path)
    assert read_sentences(path, tag_field="fine") == [("in Lima", [("Lima", "TOWN")])]


@pytest.mark.parametrize(("line_ending", "offset"), [("\n", 11), ("\r\n", 12), ("\r\n", 11)])
def test_brat_directory(write, line_ending, offset):
    write("brat/annotation.conf", "[entities]\nTOWN\n")
    write("brat/a.txt", f"to Lima{line_ending}to Le Havre{line_ending}")
    rows = (
        f"T1\tTOWN 3 7\tLima\nT2\tTOWN {offset} {offset + 8}\tLe Havre\nT3\tTOWN 0 2;3 7\tto Lima\nR1\tNear a:T1 b:T2\n"
    )
    annotations = write("brat/a.ann", rows)
    dataset = load_dataset(str(annotations.parent))
    assert (dataset.graph.entities, dataset.gold.members) == (("Le Havre", "Lima"), {"TOWN": {0, 1}})
    assert "Rows skipped: 1, as at a.ann, line 3: the span is discontinuous" in dataset.notes[0]
    assert list(read_texts(sorted(annotations.parent.iterdir()))) == ["to Lima\nto Le Havre\n"]
    annotations.write_text(rows.replace("TOWN", "PORT"))
    assert list(load_dataset(str(annotations)).gold.members) == ["PORT"]


def test_span_with_two_labels_is_one_mention(write):
    records = [{"text": f"in {name}", "label": [[3, 7, "TOWN"]]} for name in ("Lima", "Oslo", "Bern", "Rome")]
    records[0]["label"].append([3, 7, "PORT"])
    dataset = load_dataset(str(write("c.jsonl", format_jsonl(records))))
    assert dataset.graph.frequencies.tolist() == [1, 1, 1, 1]
    assert dataset.gold.members == {"PORT": {1}, "TOWN": {0, 1, 2, 3}}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.jsonl", '{"text": "in Lima", "label": [[3, 9, "A"]]}', "line 1: .* does not fit a text of 7 characters"),
        ("c.jsonl", '{"text": "in Lima now", "label": [[3, 6, "A"]]}', "such as 'Lim' at line 1.*exclusive"),
        ("c.jsonl", '{"text": "🙂 in Lima now", "label": [[6, 10, "A"]]}', "line 1: .* UTF-16"),
        ("c.json", '[{"text": "in Lima", "spans": [{"start": 0, "end": 2, "label": "A", "text": "Lima"}]}]', "quoted"),
        ("c.jsonl", '{"tokens": ["in", "Lima"], "ner": [[1, 2, "A"]]}\n' * 5, "the text as one string"),
        ("c.tsv", "#FORMAT=WebAnno TSV 3.3\n\n#Text=in Lima\n1-1\t0-2\tin\t_\n1-2\t3-7\tLima\tLOC\n", "WebAnno"),
        ("c.txt", "17|t|Gout\n17|a|It hurts.\n17\t0\t4\tGout\tDisease\tD006073\n", "PubTator"),
        ("c.parquet", "PAR1 truncated", r"Cannot read .*c\.parquet as Parquet"),
    ],
)
def test_invalid_annotations_raise_input_error(write, name, content, message):
    with pytest.raises(InputError, match=message):
        load_dataset(str(write(name, content)))


@given(st.text("ab. \n'北。", max_size=30), st.lists(st.lists(st.integers(0, 30), min_size=2, max_size=2), max_size=4))
def test_tokenization_keeps_every_character_and_span(text, ranges):
    spans = {Span(min(*offsets, len(text)), min(max(offsets), len(text)), str(n)) for n, offsets in enumerate(ranges)}
    sentences = tokenize_annotated_text(text, spans)
    assert "".join(word for words, _ in sentences for word in words) == "".join(text.split())
    actual = {span.category: "".join(words[span.start : span.end]) for words, found in sentences for span in found}
    expected = {span.category: "".join(text[span.start : span.end].split()) for span in spans}
    assert actual == {category: characters for category, characters in expected.items() if characters}
