import json

import pytest

from harness_datasets.graph import Graph
from harness_datasets.readers.seed_lists import read_seed_list
from harness_datasets.sources.seed_entities import read_seed_entities
from harness_datasets.support.errors import InputError

NAMES = ["007", "Café", "NA", "New York", "Smith, J", "null"]
GRAPH = Graph.from_edges((name, "in @ENTITY", 1) for name in NAMES)
LONG_FORMAT_ROWS = 'a,007\na,NA\na,null\nb,Café\nb,New York\nb,"Smith, J"\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.json", '\ufeff{"a": ["007", "NA", null], "b": ["Café"], "B": ["New York", "Smith, J"]}'),
        ("s.json", json.dumps([{"Label": "ab"[i // 3], "Entity": NAMES[e]} for i, e in enumerate((0, 2, 5, 1, 3, 4))])),
        ("s.yaml", "a: [007, NA, null]\nb:\n  - CAFE\u0301\n  - new  york\n  - Smith, J\n"),
        ("s.csv", LONG_FORMAT_ROWS),
        ("s.csv", "My seeds,\n\nCategory , Entity\n" + LONG_FORMAT_ROWS + ",\n"),
        ("s.CSV", "\ufeffsep=;\r\nentity;category\r\n007;a\r\nNA;A\r\nnull;a\r\nCafé ;b\r\nNew York;b\r\nSmith, J;b"),
        ("s.tsv", "007\ta\nNA\ta\nnull\ta\nCafé\tb\nNew York\tb\nSmith, J\tb\n"),
        ("s.csv", 'a,b\n007,Café\nNA,New York\nnull,"Smith, J"\n'),
    ],
)
def test_seed_list_formats(write, name, content):
    assert read_seed_entities(write(name, content), GRAPH) == {"a": (0, 2, 5), "b": (1, 3, 4)}


def test_only_accepted_answers_are_seed_entities(write):
    answers = {"NA": "accept", "007": "reject", "null": "ignore"}
    lines = [json.dumps({"text": name, "label": "a", "answer": answer}) for name, answer in answers.items()]
    assert read_seed_entities(write("s.jsonl", "\n".join(lines)), GRAPH) == {"a": (2,)}


def test_a_text_file_per_category(write):
    write("seeds/a.txt", "007\r\n\r\n NA \r\n")
    directory = write("seeds/b.txt", "Smith, J").parent
    assert read_seed_entities(directory, GRAPH) == {"a": (0, 2), "b": (4,)}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("s.csv", "category,entity\na,New Yrok\n", r"s.csv, line 2: 'New Yrok'.*Nearest: 'New York'"),
        ("s.csv", "category,entity\na,NA\nb,na\n", "line 3.*both a and b"),
        ("s.csv", "category,entity\na,Smith, J\n", "line 2: more cells"),
        ("s.csv", 'category,entity\na,"NA\na,007\n', "line 2: '\"NA' is not an entity"),
        ("s.csv", "a,NA,007\nb,null,Café\n", "rows or in the columns"),
        ("s.csv", "category,entity,mark\na,NA,x\n", "line 2: the mark 'x'"),
        ("s.csv", "category,entity,exclude\na,NA,yes\na,007,no\n", "'exclude' may hold marks"),
        ("s.csv", "category,entity,exclude\na,NA,x\na,007,\n", "'exclude' may hold marks"),
        ("s.csv", "category,entity,Ann\na,NA,reject\na,007,fine\na,null,later\n", "'Ann' may hold marks"),
        ("s.csv", "category,entity,mark,status\na,NA,yes,rejected\n", "line 2: the row is marked both"),
        ("s.csv", "text,label\nNA,yes\n007,no\n", "categories look like marks"),
        ("s.csv", "category,entity,mark\na,NA,no\n", "only rejected ones"),
        ("s.csv", "a,NA,yes\na,007,no\na,null,yes\na,Café,no\n", "rows or in the columns"),
        ("s.yaml", "a: {accepted: [NA], rejected: ['007']}", "'007' has no category"),
        ("s.csv", " \n", "s.csv is empty"),
        ("s.csv", LONG_FORMAT_ROWS.encode("utf-16"), "UTF-16"),
        ("s.csv", LONG_FORMAT_ROWS.encode("cp1252"), "line 4: the text is not UTF-8"),
        ("s.json", '{"a": [\n"NA",]}', "line 2: not valid JSON"),
        ("s.yaml", "a: [NA\n", "not valid YAML"),
        ("s.yaml", "a: &x [*x]\n", "not valid YAML"),
    ],
)
def test_invalid_seed_list_raises_input_error(write, name, content, message):
    with pytest.raises(InputError, match=message):
        read_seed_entities(write(name, content), GRAPH)


def read_entries(path):
    notes = []
    return [row[:2] for row in read_seed_list(path, notes.append)], notes


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.csv", "label,term,status\nfruit,fig,accepted\nfruit,bowl,rejected\nfruit,Lima,junk\nfruit,pit,\n"),
        ("s.csv", "Category;Entity;Keep?\nfruit;fig;\nfruit;bowl;NO\nfruit;Lima;?\nfruit;pit;never\n"),
        ("s.txt", "category,entity,verdict\nfruit,fig,yes\nfruit,bowl,rejected\nfruit,Lima,no\nfruit,pit,none\n"),
        ("fruit.tsv", "term\tmark\nfig\t1\nbowl\t0\nLima\t0\npit\t0\n"),
        ("s.json", json.dumps([{"label": "fruit", "text": e, "accept": e == "fig"} for e in ("fig", "a", "b", "c")])),
    ],
)
def test_only_accepted_rows_are_seed_entities(write, name, content):
    rows, [note] = read_entries(write(name, content))
    assert rows == [("fruit", "fig")]
    assert "marks in" in note and note.endswith("no fixed phrase: 3.")


def test_note_lists_unread_columns(write):
    assert read_entries(write("s.csv", "id,category,entity,origin\n1,fruit,fig,Asia\n")) == (
        [("fruit", "fig")],
        ["Read s.csv as a list; not read: 'id', 'origin'."],
    )


@pytest.mark.parametrize("name", ["p.jsonl", "p.json", "p.txt"])
def test_entity_ruler_patterns(write, name):
    patterns = [
        {"label": "town", "pattern": "LIMA", "id": "Lima"},
        {"label": "town", "pattern": "Lima", "id": "Lima"},
        {"label": "town", "pattern": "Ciudad de Lima", "id": "Lima"},
        {"label": "town", "pattern": [{"LOWER": "new"}, {"text": "York"}], "id": "Q60"},
        {"label": "town", "pattern": [{"LOWER": "saint"}, {"IS_TITLE": True}]},
        {"label": "fruit", "pattern": [{"LOWER": {"IN": ["fig", "plum"]}}]},
        {"label": "fruit", "pattern": [{"LOWER": "ripe", "OP": "?"}, {"LOWER": "fig"}]},
        {"label": "fruit", "pattern": "pear"},
    ]
    rows, [note] = read_entries(write(name, "\n".join(map(json.dumps, patterns))))
    assert rows == [("town", "Lima"), ("town", "new York"), ("fruit", "pear")]
    assert note.endswith("no fixed phrase: 3.")
