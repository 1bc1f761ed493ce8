"""A dataset's corpus, and directories in the layout of the query benchmarks."""

import json
import pickle

import pytest

from data.corpora import TAGGED, make_marked_corpus
from harness_datasets.catalog import load_dataset
from harness_datasets.support.errors import InputError


def get_mention_texts(dataset):
    corpus = dataset.corpus
    return {
        name: [
            " ".join(corpus.sentence(sentence_index)[start:end])
            for sentence_index, start, end in corpus.mentions_of(entity)
        ]
        for entity, name in enumerate(dataset.graph.entities)
    }


def test_sentences_and_mentions():
    _, corpus = make_marked_corpus("to [New York] now", "", "[Lima] or [New York]")
    assert [corpus.sentence(index) for index in range(len(corpus))] == [
        ["to", "New", "York", "now"],
        [],
        ["Lima", "or", "New", "York"],
    ]
    assert (corpus.mentions_of(0), corpus.mentions_of(1)) == ([(2, 0, 1)], [(0, 1, 3), (2, 2, 4)])


def test_corpus_has_no_tags_and_digest_depends_only_on_text(write):
    def load_corpus(text):
        return load_dataset(str(write("t.conll", text))).corpus

    first = load_corpus(TAGGED)
    assert b"CITY" not in pickle.dumps(first)
    assert (
        first.digest == load_corpus(TAGGED).digest == load_corpus(TAGGED.replace("Lima B-CITY", "Lima B-FRUIT")).digest
    )
    assert first.digest != load_corpus(TAGGED + "unrelated O\n").digest


def test_fraction_drops_words_of_unsampled_sentences(write):
    dataset = load_dataset(f"{write('t.conll', TAGGED)}:fraction=0.5")
    assert len(dataset.corpus) == 6
    assert get_mention_texts(dataset) == {name: [name] for name in dataset.graph.entities}
    words = {word for index in range(6) for word in dataset.corpus.sentence(index)}
    assert set(dataset.corpus.tokens.words) == {"", *words}


FILES = {
    "entity2id.txt": "New York\t7\nLima\t3\nOslo\t4\nfig\t9\nunseen\t12\n",
    "query/city.txt": "7 3\n3 4\nEXIT\nnot read\n",
    "gt/city.txt": "7\tNew York\t1\n3\tLima\t2\n4\tOslo\t1\n9\tfig\t0\n99\tAtlantis\t1\n",
}


def make_sentence_line(tokens, *mentions):
    records = [{"entityId": number, "start": start, "end": end, "type": "GPE"} for number, start, end in mentions]
    return json.dumps({"tokens": tokens.split(), "entityMentions": records}) + "\n"


@pytest.fixture
def load_layout(write, tmp_path):
    def load_layout(**changes):
        for name, content in (FILES | changes).items():
            write(f"wiki/{name}", content)
        return load_dataset(str(tmp_path / "wiki"))

    return load_layout


def test_the_query_layout_with_names_only(load_layout):
    dataset = load_layout(**{"pretrained_emb.npy": b"\0\1"})
    assert (dataset.graph.entities, dataset.graph.patterns) == (("Lima", "New York", "Oslo", "fig", "unseen"), ())
    assert dataset.queries == (("city", (1, 0)), ("city", (0, 2)))
    assert (dataset.gold.members, dataset.corpus, dataset.default_features) == ({"city": {0, 1, 2}}, None, "glove")
    assert "1 gold members are not in entity2id.txt, and are left out." in dataset.notes


def test_the_query_layout_with_sentences_keeps_every_candidate(load_layout):
    text = make_sentence_line("in New York today", (7, 1, 2)) + make_sentence_line(
        "in Lima or Rome", (3, 1, 1), (55, 3, 3)
    )
    dataset = load_layout(**{"sentences.json": text + make_sentence_line("a fig", (9, 1, 1))})
    assert get_mention_texts(dataset) == {
        "Lima": ["Lima"],
        "New York": ["New York"],
        "Oslo": [],
        "fig": ["fig"],
        "unseen": [],
    }
    assert dataset.graph.patterns == ("in @ENTITY",)
    assert dataset.graph.frequencies.tolist() == [1, 1, 0, 0, 0]
    assert b"GPE" not in pickle.dumps(dataset.corpus)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("entity2id.txt", "Lima\t3\nOslo\t3\n", "entity2id.txt, line 2: the id 3 already stands for 'Lima'"),
        ("entity2id.txt", "3\tLima\n", "line 1: the id 'Lima' is not a whole number"),
        ("query/city.txt", "7 3\n7 8\n", "city.txt, line 2: the id 8 is not in"),
        ("query/city.txt", "7 3 4\n", "no member left to find"),
        ("query/food.txt", "9\n", "food.txt has no gold list"),
        (
            "sentences.json",
            make_sentence_line("in Lima", (3, 1, 2)),
            "line 1: a mention from 1 to 2 does not fit 2 tokens",
        ),
        ("sentences.json", '{"text": "in Lima"}\n', "line 1: expected `tokens`"),
    ],
)
def test_layout_error_names_file_and_line(load_layout, name, content, message):
    with pytest.raises(InputError, match=message):
        load_layout(**{name: content})
