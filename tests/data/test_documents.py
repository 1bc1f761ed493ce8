import csv
import gzip
import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_datasets.readers import documents
from harness_datasets.readers.documents import read_texts
from harness_datasets.readers.read_report import ReaderOptions
from harness_datasets.readers.tables import read_rows
from harness_datasets.support.errors import InputError

PROSE = (
    "The army agreed today to a truce with the guerrillas near the city of San Salvador. It held for a week, and "
    "then the talks moved on to the question of land, which neither side had wished to raise in public."
)


def read_corpus(*paths, **options):
    notes = []
    texts = list(read_texts(paths, ReaderOptions(**options), notes.append))
    return [" ".join(line.split()) for text in texts for line in text.split("\n") if line.strip()], notes


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "One, two.\n\nThree."),
        ("c.txt", "__label__a One,\u200b two.\n__label__b \x1b[31mThree.\x1b[0m"),
        ("c.jsonl.gz", gzip.compress(b'{"id": 1, "Text": "One, two."}\n\n{"text": null}\n{"text": "Three."}\n')),
        ("c", '{"text": "One, two.\\ud83d"}\n{"text": "Three."}'),
        ("c.json", '[\n{"body": "One, two."},\n"Three."]'),
        ("c.txt", '[\n{\n"text": "One, two."}, {"text": "Three."}]'),
        ("c.json", '{"text": ["One, two.", "Three."]}'),
        ("c.csv", 'Export\nid,text\n1,"One, two."\n2,Three.\n'),
        ("c.txt", 'id,text\n1,"One, two."\n2,Three.\n'),
        ("c.csv", "id;Text\n1;One, two.\n2;Three.\n"),
        ("c.csv", "text\nOne, two.\nThree.\n"),
        ("c.tsv", "sentence\tcomment\n1\tOne, two.\n2\tThree.\n"),
        ("c.csv", 'review\n"O<i>ne</i>&#44; two.<br /><BR>Three&period;"\n'),
        ("c.xml", '<?xml version="1.0"?><a><name>One, <n k="x">two</n>.</name><b1><![CDATA[Three.]]></b1></a>'),
        ("c.xml", "<rss><item>&lt;p&gt;One, two.&lt;/p&gt;Three&amp;#46;</item></rss>"),
        ("c.html", "<!DOCTYPE html><style>p {}</style><!-- x --><body><p>One,\n<b>two</b>.<p class=a>Three.</body>"),
    ],
)
def test_corpus_formats(write, name, content):
    assert read_corpus(write(name, content))[0] == ["One, two.", "Three."]


@pytest.mark.parametrize(
    "content",
    [
        "If x<y and z>0, use List<String> at AT&T or a.b?x=1&region=2 <ann@example.org>.",
        "I like tea\nI like figs\nI like it",
        "1 cup sugar\n2 cups flour\n1 cup rice\n2 cups oil",
        "Heart, body, soul\nSun, moon, stars",
        "O Canada, we sing\nAnd so do they\nAll of us\nIn a word",
        "2020-01-01 12:00:00,123 INFO disk full\n2020-01-01 12:00:01,456 WARN link down",
        "Well,I liked the film very much,content,calm and kind as it is",
        "Loss of B-cell function",
        "O ye of little faith",
        "Call handlers[i](event.name) in __init__, then a*b*c",
        "[1] A note.\n[2] Another.",
        "Loss of B-cell function\nis rare in the young",
        "a tax form\nmy first word\nthe red token",
    ],
)
def test_text_that_resembles_structured_data_is_unchanged(write, content):
    assert read_corpus(write("c.txt", content))[0] == content.split("\n")


def test_note_lists_columns_and_groups_files(write):
    tables = [write(f"{name}.csv", "id,review,stars\n1,Good &amp; cheap,5\n2,,1\n") for name in "abc"]
    assert read_corpus(*tables, write("d.txt", "Fine."))[1] == [
        "Read a.csv and 2 more as records; text in 'review'; not read: 'id', 'stars'; markup removed. "
        "Rows skipped: 3, as at a.csv, line 3: there is no text.",
        "Read d.txt as plain text.",
    ]


def test_ambiguous_text_field_raises_error_with_choices(write):
    path = write("c.csv", "id,question,answer\n3,Is it ripe?,It is not.\n")
    with pytest.raises(InputError, match=r"'question'.*'answer'.*--text-field"):
        read_corpus(path)
    assert read_corpus(path, text_field="Answer")[0] == read_corpus(path, text_field="3")[0][-1:] == ["It is not."]


def test_table_without_suffix_is_text_only_with_format_option(write):
    path = write("sms", "ham\tSee you at noon\nspam\tWin a free car\n")
    with pytest.raises(InputError, match=r"Name one of 1 \('ham'\), 2"):
        read_corpus(path)
    assert read_corpus(path, text_field="2")[0] == ["See you at noon", "Win a free car"]
    assert read_corpus(path, format="text")[0] == ["ham See you at noon", "spam Win a free car"]
    with pytest.raises(InputError, match="Did you mean table"):
        read_corpus(path, format="tabel")


@pytest.mark.parametrize("separator", "\t,")
def test_stray_quotes_join_no_rows(write, separator):
    texts = ['"He ate a fig', "and a plum", 'It was 9"', '"Never closed', "The end"]
    content = f"id{separator}text\n" + "".join(f"{n}{separator}{text}\n" for n, text in enumerate(texts))
    assert read_corpus(write("c.csv", content))[0] == texts


@pytest.mark.parametrize(
    ("name", "valid", "malformed"),
    [("c.csv", "1,Fine\n", "2,One, two\n"), ("c.jsonl", '{"text": "Fine"}\n', '{"text": "Cut\n')],
)
def test_one_malformed_record_is_skipped_and_many_raise_error(write, name, valid, malformed):
    prefix = ("id,text\n" if name == "c.csv" else "\n") + valid * 9
    texts, [note] = read_corpus(write(name, prefix + malformed + valid))
    assert texts == ["Fine"] * 10 and f"Rows skipped: 1, as at {name}, line 11" in note
    with pytest.raises(InputError, match=r"line 13.*Too many"):
        read_corpus(write(name, prefix + malformed * 3))


@pytest.mark.parametrize("case", [str, str.upper, str.lower])
@pytest.mark.parametrize("width", [40, 72])
def test_wrapped_lines_are_joined_and_a_list_among_them_is_not(write, case, width):
    wrapped = case(textwrap.fill(PROSE, width))
    texts, [note] = read_corpus(write("c.txt", f"{wrapped}\n\nfigs\nplums\n\n{wrapped}"))
    assert texts == [case(PROSE), "figs", "plums", case(PROSE)] and "wrapped lines joined" in note
    assert read_corpus(write("c.jsonl", json.dumps({"text": wrapped})))[0] == [case(PROSE)]
    assert read_corpus(write("c.txt", wrapped), lines="keep")[0] == wrapped.split("\n")


@pytest.mark.parametrize(
    "records",
    [
        ["we flew to Lima", "New Haven has a very ripe passion fruit", "we flew to Oslo", "That was all."],
        [f"show me the flights from Lima to gate {number} today" for number in range(30)],
        [f"The mayor of Lima was late for meeting {number}." for number in range(30)],
        [f"{number} Error. The disk is full on the second node" for number in range(30)],
    ],
)
def test_records_are_joined_only_with_lines_option(write, records):
    path = write("c.txt", "\n".join(records))
    assert read_corpus(path) == (records, ["Read c.txt as plain text; lines kept apart (see --lines)."])
    assert read_corpus(path, lines="join")[0] == [" ".join(records)]


def test_joining_keeps_a_hyphenated_word_and_chinese_whole(write):
    assert read_corpus(write("c.txt", "a cease-\nfire\n\n他在北\n京。"), lines="join")[0] == [
        "a cease-fire",
        "他在北京。",
    ]


def test_long_file_is_split_at_paragraph_boundaries(write, monkeypatch):
    monkeypatch.setattr(documents, "BLOCK_CHARACTERS", 300)
    path = write("c.txt", f"{textwrap.fill(PROSE, 50)}\n\n" * 10)
    assert [text.strip() for text in read_texts([path]) if text] == [f"{PROSE}\n{PROSE}"] * 5


@pytest.mark.parametrize("content", ['[\n{"text": "a"},\n{"text": b}\n]', '[\n{"text": "a"},\n{"text": "cu'])
def test_invalid_json_error_names_line(write, content):
    with pytest.raises(InputError, match="line 3: not valid JSON"):
        read_corpus(write("c.json", content))


@given(
    texts=st.lists(st.lists(st.sampled_from(["fig", "a, b", '"', "\n", " ", "; "]), max_size=6).map("".join)),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_writer_output_round_trips(tmp_path_factory, texts, separator, quoting):
    rows = [["id", "text"], *([str(number), f"<{text}>"] for number, text in enumerate(texts))]
    path = tmp_path_factory.mktemp("table") / "c.csv"
    with path.open("w", newline="") as stream:
        csv.writer(stream, delimiter=separator, quoting=quoting).writerows(rows)
    assert [row.cells for row in read_rows(path)] == rows


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a chi-\nsel", "a chisel"),
        ("A CHI- \n  SEL", "A CHISEL"),
        ("a zorb\u00ad\nlat", "a zorblat"),
        ("a zorb-\nlat", "a zorblat"),
        ("a bolt-\ncutter", "a bolt-cutter"),
        ("a bolt-\ncutter or boltcutter", "a boltcutter or boltcutter"),
        ("re-\nsign or re-sign", "re-sign or re-sign"),
        ("anti-\nZorb", "anti-Zorb"),
        ("state-of-the-\nart", "state-of-the-art"),
        ("pre-\nand post-war", "pre- and post-war"),
        ("the M-\n16 of 1990-\n1995", "the M-16 of 1990-1995"),
    ],
)
def test_word_split_at_line_end_keeps_hyphen_only_if_it_has_one(write, text, expected):
    assert read_corpus(write("c.txt", text), lines="join")[0] == [expected]


def test_unwrapped_lines_are_joined_only_for_known_word(write):
    path = write("c.txt", "a chi-\nsel\nblood group AB-\nzorb")
    assert read_corpus(path)[0] == ["a chisel", "blood group AB-", "zorb"]
    assert read_corpus(path, lines="keep")[0][:2] == ["a chi-", "sel"]


MARKDOWN = (
    "# A *title*\n\n- a [chisel](https://example.org/a_(b)) and ![a rasp](rasp.png)\n"
    "- **claw**s, `awl` and [saw][1]\n\n"
    "|text|town|\n|---|---|\n|trowel|<b>Ghent</b>|\n\n[1]: https://example.org/saw\n"
)


@pytest.mark.parametrize(
    ("name", "content"), [("c.md", MARKDOWN), ("c.txt", MARKDOWN), ("c.jsonl", json.dumps({"body": MARKDOWN}))]
)
def test_markdown_is_rendered(write, name, content):
    expected = ["A title", "a chisel and a rasp", "claws, awl and saw", "text", "town", "trowel", "Ghent"]
    assert read_corpus(write(name, content))[0] == expected


@pytest.mark.parametrize(
    ("name", "content", "fields"),
    [
        ("c.csv", "id,problem,solution\n1,Blunt.,Sharpen it.\n2,Split.,\n", ["problem", "Solution"]),
        ("c.jsonl", '{"a": {"b": "Blunt."}, "c": "Sharpen it."}\n{"c": "Split."}', ["a.b", "c", "c"]),
    ],
)
def test_several_and_nested_text_fields(write, name, content, fields):
    path = write(name, content)
    assert read_corpus(path, text_field=fields)[0] == ["Blunt.", "Sharpen it.", "Split."]
    with pytest.raises(InputError, match="which field holds the text"):
        read_corpus(path, text_field=[fields[0], "misspelled"])


def test_deeply_nested_markdown_list_loses_no_text(write):
    content = "".join(f"{'  ' * depth}- item\n" for depth in range(30)) + "\nThe end"
    assert read_corpus(write("c.md", content))[0] == ["item"] * 30 + ["The end"]
