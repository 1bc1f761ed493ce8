from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_datasets.text.builder import FrequencyThresholds, build_graph
from harness_datasets.text.parsing import extract_syntactic_pairs
from harness_datasets.text.segmentation import split_sentences, split_words
from harness_datasets.text.tokens import Tokens, match_phrases


def get_edges(graph):
    matrix = graph.counts.tocoo()
    return {
        (graph.entities[e], graph.patterns[p]): n for e, p, n in zip(matrix.row, matrix.col, matrix.data, strict=True)
    }


def build_from_names(sentences, names, cuts, keep=()):
    tokens = Tokens.from_sentences(sentences)
    return build_graph(tokens, match_phrases(tokens, {name: name.split() for name in names}), cuts, keep)


def test_graph_matches_hand_computed_edges():
    text = ["we saw New York today", "We saw Lima", "we saw Lima today", "Oslo froze"]
    graph, notes = build_from_names(map(str.split, text), ["New York", "Lima", "Oslo"], FrequencyThresholds())
    assert get_edges(graph) == {
        **{("Lima", "saw @ENTITY"): 2, ("Lima", "we saw @ENTITY"): 2, ("Lima", "@ENTITY today"): 1},
        **{("New York", pattern): 1 for pattern in ("saw @ENTITY", "we saw @ENTITY", "@ENTITY today")},
    }
    assert notes == ("Removed 1 patterns that match fewer than 2 entities.", "Removed 1 entities with no pattern left.")
    kept = build_from_names(
        map(str.split, text), ["New York", "Lima", "Oslo"], FrequencyThresholds(min_count=2), keep=["Oslo"]
    )
    assert get_edges(kept.graph) == {("Oslo", "@ENTITY froze"): 1}


@given(
    st.lists(st.lists(st.sampled_from("abcde"), max_size=9), max_size=12),
    st.builds(FrequencyThresholds, st.integers(1, 3), st.integers(1, 2), st.sampled_from([0, 2, 3])),
)
def test_builder_matches_reference_counting(sentences, cuts):
    names = ["a", "b", "c", "a b", "c d e"]
    mentions = [
        (name, words[:start], words[start + len(name.split()) :])
        for words in sentences
        for name in names
        for start in range(len(words))
        if words[start : start + len(name.split())] == name.split()
    ]
    mention_counts, pairs = Counter(name for name, _, _ in mentions), Counter()
    for name, left, right in mentions:
        if mention_counts[name] >= cuts.min_count:
            pairs.update((name, " ".join([*left[-n:], "@ENTITY"])) for n in range(1, min(4, len(left)) + 1))
            pairs.update((name, " ".join(["@ENTITY", *right[:n]])) for n in range(1, min(4, len(right)) + 1))
    degrees = Counter(pattern for _, pattern in pairs)
    expected = {
        pair: n for pair, n in pairs.items() if cuts.min_entities <= degrees[pair[1]] <= (cuts.max_entities or 9)
    }
    assert get_edges(build_from_names(sentences, names, cuts).graph) == expected


def test_split_words():
    text = "The U.S. army's M-16 (7.62 mm), C++ and O'Hara in Łódź. 在北京IBM"
    assert "|".join(split_words(text)) == "The|U.S.|army|'s|M-16|(|7.62|mm|)|,|C++|and|O'Hara|in|Łódź|.|在|北|京|IBM"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr. Li met J. Smith. They left!\n\nA title", ["Dr. Li met J. Smith.", "They left!", "A title"]),
        ("disk full\nlink down\nfan failed", ["disk full", "link down", "fan failed"]),
        ("他在北京。她在上海！", ["他在北京。", "她在上海！"]),
    ],
)
def test_split_sentences(text, expected):
    assert list(split_sentences(text)) == expected


def test_syntactic_patterns():
    spacy = pytest.importorskip("spacy")
    parsed = spacy.tokens.Doc(
        spacy.blank("en").vocab,
        words=["rebels", "attacked", "banks", "and", "farms", "with", "bombs"],
        heads=[1, 1, 1, 2, 2, 1, 5],
        deps=["nsubj", "ROOT", "dobj", "cc", "conj", "prep", "pobj"],
    )
    assert list(extract_syntactic_pairs(parsed)) == [
        ("rebels", "@ENTITY attacked"),
        ("banks", "attacked @ENTITY"),
        ("farms", "attacked @ENTITY"),
        ("bombs", "attacked with @ENTITY"),
    ]
