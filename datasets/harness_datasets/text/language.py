"""Detects the language of a text sample, without a model."""

import re
from collections import Counter
from collections.abc import Callable

from harness_datasets.text.segmentation import FUNCTION_WORDS, HAN_RANGES, KANA_RANGES
from harness_datasets.wordnet.vocabulary import load_bundled_vocabulary

UNKNOWN_LANGUAGE = "xx"
STOP_WORD_LANGUAGES = "ca cs da de es fi fr hr hu id it nb nl pl pt ro sv tr ar el fa he hi ru uk"
MIN_STOP_WORD_FRACTION = 0.15
MIN_DISTINCT_WORDS = 100
"""A sample with fewer lower-case words, such as a table's codes, cannot show that Latin script is not English."""
LAST_LATIN_LETTER = "\u024f"


def guess_language(sample: str, script_sample: str | None = None) -> str:
    """Returns spaCy's code for the language of `sample`: "en", unless its script or its words indicate another.

    The script is that of most letters of `script_sample`, which defaults to `sample`.
    """
    letters = "".join(filter(str.isalpha, sample if script_sample is None else script_sample))
    han_count, kana_count = (len(re.findall(f"[{ranges}]", letters)) for ranges in (HAN_RANGES, KANA_RANGES))
    if 2 * (han_count + kana_count) > len(letters):
        return "ja" if 10 * kana_count > len(letters) else "zh"
    is_latin = 2 * sum(letter <= LAST_LATIN_LETTER for letter in letters) >= len(letters)
    words = Counter(re.findall(r"[^\W\d_]+", sample.casefold()))
    function_word_fraction = _compute_fraction(words, FUNCTION_WORDS.__contains__)
    if is_latin and function_word_fraction > 2 * MIN_STOP_WORD_FRACTION:
        return "en"
    # Names and abbreviations are in no dictionary, so capitalised words are left out.
    common_words = Counter(word for word in sample.split() if word.isalpha() and word.islower())
    english_fraction = _compute_fraction(common_words, _is_english)
    if is_latin and english_fraction > 0.7:  # This spares the import of spaCy.
        return "en"
    language, stop_word_fraction = _match_stop_words(words)
    if stop_word_fraction > max(MIN_STOP_WORD_FRACTION, 1.5 * function_word_fraction):
        return language
    is_conclusive = len(common_words) >= MIN_DISTINCT_WORDS
    return "en" if is_latin and (english_fraction >= 0.5 or not is_conclusive) else UNKNOWN_LANGUAGE


def _is_english(word: str) -> bool:
    # WordNet lists many words of one or two letters, such as "de" and "la", as abbreviations.
    return word in FUNCTION_WORDS or (len(word) > 2 and any(load_bundled_vocabulary().get_analyses(word)))


def _match_stop_words(words: Counter[str]) -> tuple[str, float]:
    """Returns the language whose stop words make up the largest fraction of `words`, and that fraction."""
    # Single letters are units and initials as often as words, and a few matches may be chance.
    candidates = {word for word in words if len(word) > 1}
    if len(candidates) <= 3:
        return UNKNOWN_LANGUAGE, 0.0
    from spacy.util import get_lang_class

    fractions = {}
    for language in STOP_WORD_LANGUAGES.split():
        matches = candidates & get_lang_class(language).Defaults.stop_words
        fractions[language] = _compute_fraction(words, matches.__contains__) if len(matches) > 3 else 0.0
    return max(fractions.items(), key=lambda item: item[1])


def _compute_fraction(words: Counter[str], predicate: Callable[[str], bool]) -> float:
    return sum(count for word, count in words.items() if predicate(word)) / max(words.total(), 1)
