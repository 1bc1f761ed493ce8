"""Tokens, spans and names in a user's text."""

import stat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.expansion.corpus import tokenized_corpus as text_module
from harness.expansion.corpus.phrases import extract_phrases, select_informative_sentences
from harness.expansion.corpus.spans import enumerate_spans
from harness.expansion.corpus.tokenizer import read_corpus
from harness.expansion.corpus.vocabulary import hash_names
from harness_datasets.readers.read_report import ReaderOptions
from harness_datasets.support.cache import get_cache_root
from harness_datasets.text.language import guess_language
from harness_datasets.text.tokens import Tokens, match_phrases


@pytest.fixture
def tokenize(write):
    return lambda content, *required_names: (
        read_corpus([write("c.txt", content)], ReaderOptions(lines="keep"), None, required_names).text
    )


def get_span_texts(text, spans):
    return [text.get_text(start, end) for start, end in sorted(zip(spans.starts, spans.ends, strict=True))]


@given(st.lists(st.text("aB'’ -é北", max_size=40), min_size=2, max_size=2))
def test_name_hash_is_independent_of_tokenization(parts):
    keys, shifts = hash_names([*parts, "".join(parts).upper()])
    assert keys[:1] * shifts[1] + keys[1] == keys[2]


WORD_LISTS = st.lists(st.lists(st.sampled_from(["a", "A", "b", "ab", "北"]), max_size=5), max_size=6)


@given(WORD_LISTS, WORD_LISTS)
def test_phrase_matches_equal_exhaustive_search(sentences, phrases):
    tokens, names = Tokens.from_sentences(sentences), {" ".join(words).lower(): words for words in phrases if words}
    words = [word.lower() for word in tokens.get_words(0, len(tokens.ids))]
    expected = {
        (entity, start, start + len(phrase))
        for entity, (name, phrase) in enumerate(names.items())
        for start in range(len(words))
        if words[start : start + len(phrase)] == name.split()
    }
    matches = match_phrases(tokens, names)
    assert sorted(zip(matches.entities, matches.starts, matches.ends, strict=True)) == sorted(expected)


def test_enumerated_spans_match_expected_list(tokenize):
    text = tokenize("Add cream of tartar, and the oil.")
    expected = ["Add", "Add cream", "Add cream of tartar", "cream", "cream of tartar", "tartar", "oil"]
    assert get_span_texts(text, enumerate_spans(text)) == expected


@pytest.mark.parametrize(
    "name",
    [
        "Parkinson's disease",
        "Trader Joe’s",
        "The Lord of the Rings",
        "half-and-half",
        "C#",
        "System.IO",
        "IL-2",
        "1 1/2",
        "US",
        "$5",
    ],
)
def test_name_is_a_candidate_span(tokenize, name):
    text = tokenize(f"We saw {name}, at last.")
    spans = enumerate_spans(text)
    assert get_span_texts(text, spans.select(spans.keys == hash_names([name])[0])) == [name]


def test_matching_ignores_case_and_spacing_but_skips_function_words(tokenize):
    text = tokenize("Tell us about the US.Then NED’S diner, Ned 's Diner.\nAn anion is an ion.\nNed's\nDiner")
    found = text.find_mentions(["US", "Ned's Diner", "anion", "then"])
    assert get_span_texts(text, found) == ["US", "Then", "NED’S diner", "Ned 's Diner", "anion"]


def test_a_chinese_name_inside_one_of_jiebas_words_is_found(tokenize):
    assert not len(tokenize("他在北京大学读书。").find_mentions(["北京"]).starts)
    text = tokenize("他在北京大学读书。", "北京")
    assert (
        get_span_texts(text, text.find_mentions(["北京"])) == ["北京"]
        and text.get_text(1, len(text.is_joined)) == "他在北京大学读书。"
    )


@pytest.mark.parametrize(
    ("sample", "language"),
    [
        ("1 cup sugar\n2 egg\n3 ounces oil\n1 can rice", "en"),
        ("Der Bürgermeister von Ulm ist mit dem Zug nach Bonn und in die Stadt gefahren.", "de"),
        ("El alcalde de Lima fue a la ciudad con los vecinos y no volvió por el puente del río.", "es"),
        ("他住在北京。", "zh"),
        ("私は東京に住んでいます。", "ja"),
        ("თბილისი საქართველოს დედაქალაქია", "xx"),
    ],
)
def test_language_detection_defaults_to_english(sample, language):
    assert guess_language(sample) == language


def test_short_uppercase_line_keeps_case_and_long_sentence_is_split(tokenize):
    text = tokenize("IBM\nWE FLEW TO LIMA\n" + "word " * 1200 + "." * 5000)
    assert text.get_text(1, 7).split() == ["IBM", "we", "flew", "to", "lima"]
    assert text.sentence_lengths.max() == 501


def test_collocation_is_one_phrase_for_any_chunk_size(tokenize, monkeypatch):
    text = tokenize("Signs of Crohn's disease were seen.\nHe has Crohn's disease.\n" * 4)
    whole = get_span_texts(text, extract_phrases(text))
    assert whole.count("Crohn's disease") == 8 and not {"Crohn", "disease"} & set(whole)
    monkeypatch.setattr(text_module, "CHUNK_TOKENS", len(text.is_joined) // 2)
    assert len(list(text.iter_chunks())) == 2 and get_span_texts(text, extract_phrases(text)) == whole


def test_sentence_sample_skips_duplicates(tokenize):
    text = tokenize("The footer is here.\n" * 500 + "".join(f"We met Agent{number} there.\n" for number in range(5)))
    chosen = np.flatnonzero(select_informative_sentences(text, (), 150))
    assert set(range(500, 505)) <= set(chosen) and len(chosen) <= 35


def test_no_other_user_can_read_the_cached_text(tokenize):
    tokenize("A secret.")
    assert stat.S_IMODE((get_cache_root() / "texts").stat().st_mode) == 0o700


def test_cached_text_is_not_reused_after_the_tokenizer_changes(tokenize, monkeypatch):
    assert len(tokenize("one two three four").sentence_lengths) == 1
    monkeypatch.setattr("harness.expansion.corpus.tokenizer.MAX_SENTENCE_TOKENS", 2)
    assert len(tokenize("one two three four").sentence_lengths) == 2
