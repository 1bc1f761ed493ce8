"""A corpus's distinct words: the kind of each, and a rolling hash by which any run of them can be looked up."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from harness_datasets.readers.name_matching import fold_name
from harness_datasets.text.segmentation import FUNCTION_WORDS
from harness_datasets.text.string_matching import hash_strings
from harness_datasets.wordnet.vocabulary import load_bundled_vocabulary


class WordKind(IntEnum):
    BOUNDARY = 0
    PUNCTUATION = 1
    JOINER = 2
    """Such as a hyphen."""
    POSSESSIVE = 3
    FUNCTION = 4
    LINK = 5
    """A function word that may stand inside a phrase, as in "cream of tartar"."""
    NUMBER = 6
    NOUN = 7
    VERB = 8
    ADJECTIVE = 9
    ADVERB = 10
    OTHER = 11
    """No dictionary knows it."""


JOINERS = frozenset("-‐‑–/&+'’·・")
_NUMERALS = "two three four five six seven eight nine ten"
_LINKS = "of the and for in on to a with my me you i de del la da di du von van der"
# Sorted, because the order of a dictionary is part of the cache keys, and that of a set differs between processes.
ENGLISH_KINDS = (
    dict.fromkeys([*sorted(FUNCTION_WORDS), "n't", "'m", "'re", "'ve", "'ll", "'d"], WordKind.FUNCTION)
    | dict.fromkeys(_LINKS.split(), WordKind.LINK)
    | dict.fromkeys(_NUMERALS.split(), WordKind.NUMBER)
    | {"'s": WordKind.POSSESSIVE}
)
WORDNET_KINDS = {"noun": WordKind.NOUN, "verb": WordKind.VERB, "adj": WordKind.ADJECTIVE, "adv": WordKind.ADVERB}
MAX_STOP_WORD_LENGTH = 4
"""spaCy's longer stop words include nouns, such as the Spanish "estados"."""


def classify_words(
    words: Sequence[str], language: str, stop_words: Collection[str], tagged: Mapping[str, WordKind]
) -> np.ndarray:
    """Returns the `WordKind` of each word. `tagged` has the segmenter's kinds for scripts without spaces."""

    def classify_word(word: str) -> WordKind:
        if not word:
            return WordKind.BOUNDARY
        folded = fold_name(word)
        if language == "en" and folded in ENGLISH_KINDS:
            return ENGLISH_KINDS[folded]
        if not re.search(r"[^\W_]", word):
            return WordKind.JOINER if word in JOINERS else WordKind.PUNCTUATION
        if word in tagged:
            return tagged[word]
        if not any(map(str.isalpha, word)):
            return WordKind.NUMBER
        if language != "en":
            return WordKind.LINK if len(folded) <= MAX_STOP_WORD_LENGTH and folded in stop_words else WordKind.OTHER
        # WordNet has few verbs' forms in -ing as the nouns that they also are, so a near tie goes to the noun.
        readings = [
            (weight * (1 + (kind == "noun")), kind)
            for weight, kind, _ in load_bundled_vocabulary().get_analyses(folded)
        ]
        return WORDNET_KINDS[max(readings)[1]] if readings else WordKind.OTHER

    return np.array([classify_word(word) for word in words], dtype=np.uint8)


def hash_names(names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `hash_strings` of the folded `names`: keys that ignore case, spacing and tokenization."""
    return hash_strings([fold_name(name) for name in names])


@dataclass(frozen=True, eq=False)
class CorpusVocabulary:
    """Arrays by word id."""

    spellings: list[str]
    kinds: np.ndarray

    @cached_property
    def hashes(self) -> tuple[np.ndarray, np.ndarray]:
        return hash_names(self.spellings)

    @cached_property
    def folded_ids(self) -> np.ndarray:
        """An id that all spellings of a word share."""
        return np.unique(self.hashes[0], return_inverse=True)[1].astype(np.int32)

    @cached_property
    def is_capitalised(self) -> np.ndarray:
        return np.array([word[:1].isupper() and word != "I" for word in self.spellings])

    @cached_property
    def has_inner_capital(self) -> np.ndarray:
        """True for words such as "US" and "iPhone", which have a capital after the first letter."""
        return np.array([word[1:] != word[1:].lower() for word in self.spellings])

    def match_spellings(self, *spellings: str) -> np.ndarray:
        return np.array([word in spellings for word in self.spellings])
