import json
import re

import pytest

from harness_datasets.catalog import load_dataset
from harness_datasets.support.errors import InputError

PEOPLE, PLACES = [f"P{n:02}" for n in range(24)], [f"L{n:02}" for n in range(24)]
EDGES = [("NA", "in @ENTITY", 3), ("007", "in @ENTITY", 1), ("Bo", '" said @ENTITY', 1), ("Al", '" said @ENTITY', 2)]
LABELS = "entity,label\nNA,place\n007,place\nBo,person\nAl,person\n"


def describe_dataset(dataset):
    names = dataset.graph.entities
    return (
        dataset.graph.counts.toarray().tolist(),
        {category: sorted(names[e] for e in members) for category, members in dataset.gold.members.items()},
        {category: [names[e] for e in seeds] for category, seeds in dataset.seed_entities.items()},
    )


@pytest.fixture
def corpus(write):
    lines = [f"{name} B-PER\nsaid O\n" for name in [*PEOPLE, "P23"]] + [f"in O\n{name} B-LOC\n" for name in PLACES]
    return write("news.conll", "\n".join([*lines, "in O\nMay B-TIME\n"]))


def test_tagged_corpus_yields_labels_seeds_and_small_category_note(corpus):
    dataset = load_dataset(str(corpus))
    _, gold, seeds = describe_dataset(dataset)
    assert gold == {"LOC": PLACES, "PER": PEOPLE, "TIME": ["May"]}
    assert seeds == {"LOC": PLACES[:10], "PER": ["P23", *PEOPLE[:9]]}
    assert dataset.notes == (
        "Read news.conll as a tagged corpus; tokens in column 1; tags in column 2.",
        "Left out, with too few entities to use: TIME (1).",
    )


def test_fractions_are_nested_and_dilution_adds_contexts_but_no_entities(corpus, write):
    small, large = (load_dataset(f"{corpus}:fraction={fraction}").graph for fraction in (0.4, 0.8))
    assert small.counts.sum() == 20 and set(small.entities) < set(large.entities)
    diluted = load_dataset(f"{corpus}:dilute={write('other.txt', 'Buy P01. Buy L02. Buy Z9.')}").graph
    assert len(diluted.entities) == 49
    assert diluted.counts[:, [diluted.patterns.index("Buy @ENTITY")]].sum() == 2


def test_the_fields_of_a_corpus_and_of_its_dilution_can_be_named(corpus, write):
    other = write("other.csv", "id,remark\n1,Buy P01. Buy L02.\n")
    assert "Buy @ENTITY" in load_dataset(f"{corpus}:dilute={other},text_field=remark").graph.patterns
    lemmas = write(
        "lemmas.conll", re.sub(r"(?m)^(\w+)", lambda word: f"{word[0].lower()} {word[0]}", corpus.read_text())
    )
    assert "p01" in load_dataset(str(lemmas)).graph.entities
    assert "P01" in load_dataset(f"{lemmas}:token_field=2").graph.entities


def test_edited_corpus_invalidates_cache(corpus):
    load_dataset(str(corpus))
    corpus.write_text(corpus.read_text().replace("P05", "Zed"))
    assert "Zed" in load_dataset(str(corpus)).graph.entities


def test_run_accepts_dataset_path(cli, corpus, tmp_path):
    assert not cli("run", "-m", "basilisk", "-d", corpus, "--inline", "--out", tmp_path / "out")[0]
    [row] = json.loads(cli("leaderboard", tmp_path / "out", "--format", "json")[1])
    assert row["p@20"] == pytest.approx(100 * 28 / 29)  # All the others, and "May" as a place.


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("edges.tsv", "".join(f"{e}\t{p}\t{n}\n" for e, p, n in EDGES)),
        ("edges.csv", 'Counts\n\nFreq;Entity;Pattern\n3,0;NA;in @ENTITY\n1;007;in @ENTITY\n'
         '1;Bo;""" said @ENTITY"\n1;Al;""" said @ENTITY"\n1;Al;""" said @ENTITY"\n'),
    ],
)  # fmt: skip
def test_a_table_with_labels(write, name, content):
    edges, labels = write(f"own/{name}", content), write("own/labels.csv", LABELS)
    expected = (
        [[0, 1], [2, 0], [1, 0], [0, 3]],
        {"person": ["Al", "Bo"], "place": ["007", "NA"]},
        {"person": ["Al"], "place": ["NA"]},
    )
    assert (
        describe_dataset(load_dataset(f"{edges}:labels={labels}"))
        == describe_dataset(load_dataset(str(edges.parent)))
        == expected
    )
    write("own/seeds.yaml", "Person: [bo]")
    assert describe_dataset(load_dataset(str(edges.parent)))[2] == {"person": ["Bo"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,1\nc,d,1.234\n", "line 2: the count '1.234'"),
        ("a,b,1\nc,d,-1\n", "line 2"),
        ("a,b,1\nc,d,e,1\n", "line 2"),
    ],
)
def test_invalid_table_error_names_line(write, content, message):
    with pytest.raises(InputError, match=message):
        load_dataset(f"{write('edges.csv', content)}:labels={write('labels.csv', LABELS)}")


def test_table_notes_report_unread_columns_and_skipped_rows(write):
    rows = "".join(f"{entity}\t{pattern}\t{count}\tweb\n" for entity, pattern, count in [*EDGES, ("", "a @ENTITY", 1)])
    edges = write("edges.tsv", f'entity\tpattern\tn\tsource\n{rows}Al\t" @ENTITY "\t1\tweb\n')
    dataset = load_dataset(f"{edges}:labels={write('labels.csv', LABELS)}")
    assert '" @ENTITY "' in dataset.graph.patterns
    assert dataset.notes[:2] == (
        "Read edges.tsv as a table of counts; entity in 'entity'; pattern in 'pattern'; count in 'n'; not read: "
        "'source'. Rows skipped: 1, as at edges.tsv, line 6: the entity or the pattern is blank.",
        "Read labels.csv as a list.",
    )


def test_info_and_run_require_tag_field_and_print_read_reports(cli, corpus, write, tmp_path):
    two = write("two.tsv", corpus.read_text().replace(" ", "\tB-XY\t"))
    status, _, errors = cli("info", two)
    assert status == 2 and "tag_field" in errors
    reference, vectors = f"{two}:tag_field=3", write("v.txt", "p01 1 0\n 1 1\nl01 0 1\nin 1 1\n")
    assert load_dataset(reference).graph.digest == load_dataset(str(corpus)).graph.digest
    expected_notes = ["tags in column 3; not read: column 2", "v.txt as word vectors of 2 numbers. Rows skipped: 1"]
    output = cli("info", reference, "--features", vectors)[1]
    assert all(words in output for words in expected_notes)
    seeds = write("s.csv", "category,entity,mark\nPER,P01,yes\nLOC,L01,yes\nLOC,P02,no\n")
    options = "--seed-entities", seeds, "--features", vectors, "--iterations", 1, "--repeats", 1, "--inline"
    status, *streams = cli("run", "-m", "gupta", "-d", reference, *options, "--out", tmp_path / "out")
    output = " ".join("".join(streams).split())
    assert not status and all(words in output for words in [*expected_notes, "s.csv as a list; marks in 'mark'"])


def test_the_bootstrapgan_layout(write):
    write("gan/links.txt", "".join(f"{entity}\t{pattern}\n" for entity, pattern, _ in EDGES))
    write("gan/entity_labels.txt", "NA\tLOC\n007\tLOC PER\nBo\tPER\nAl\tPER\n")
    write("gan/graph.pkl", b"\x80\0never read")
    directory = write("gan/seeds.txt", "NA\tLOC\nBo\tPER\n").parent
    _, gold, seeds = describe_dataset(load_dataset(str(directory)))
    assert (gold, seeds) == ({"LOC": ["007", "NA"], "PER": ["007", "Al", "Bo"]}, {"LOC": ["NA"], "PER": ["Bo"]})


def test_the_emboot_layout(write):
    write("e/entity_vocabulary.txt", "</s>\t0\nAl\t2\nBo\t1\n")
    write("e/pattern_vocabulary.txt", "</s>\t0\n@ENTITY said\t3\n")
    write("e/entity_label_counts.txt", "2\tAl\tPER\n1\tBo\tPER\n")
    write("e/training_data_with_labels.txt", "PER\tAl\t@ENTITY said\t@ENTITY cut\n" * 2 + "PER\tBo\t@ENTITY said\n")
    directory = write("e/SeedSet.json", '{"PER": ["Al"]}').parent
    assert describe_dataset(load_dataset(str(directory))) == ([[2], [1]], {"PER": ["Al", "Bo"]}, {"PER": ["Al"]})
