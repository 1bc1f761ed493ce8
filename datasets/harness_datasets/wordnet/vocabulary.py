"""English word classes and lemmas from WordNet, for text that no tagger has seen."""

import json
import lzma
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from harness_datasets.text.segmentation import FUNCTION_WORDS
from harness_datasets.text.tokens import Mentions, Tokens, get_true_indices

VOCABULARY_FILE = Path(__file__).with_name("wordnet-words.json.xz")

# Per word class: (ending, what replaces it in the lemma, the rough share of a lemma's uses that have this form).
ENDINGS = {
    "noun": [("", "", 0.7), ("s", "", 0.3), ("es", "", 0.1), ("ies", "y", 0.3), ("men", "man", 0.3)],
    "verb": [
        *[("", "", 0.35), ("s", "", 0.1), ("es", "", 0.1), ("ies", "y", 0.1)],
        *[("ed", "", 0.4), ("ed", "e", 0.4), ("ing", "", 0.15), ("ing", "e", 0.15)],
    ],
    "adj": [("", "", 1.0), ("er", "", 0.03), ("er", "e", 0.03), ("est", "", 0.03), ("est", "e", 0.03)],
    "adv": [("", "", 1.0)],
}
IRREGULAR_SHARES = {"noun": 0.9, "verb": 0.3, "adj": 0.3, "adv": 0.3}


@dataclass(frozen=True)
class Vocabulary:
    weights: dict[str, dict[str, int]]
    """Per word class and lemma: ten for each use in WordNet's tagged texts, and one for each sense."""
    irregular: dict[str, dict[str, str]]
    """Per word class: an irregular form's lemma."""
    muc_classes: dict[str, list[str]]
    """The MUC-4 class, or "", of each of a noun's first senses. Nouns in no class are left out."""

    def get_analyses(self, word: str) -> Iterator[tuple[float, str, str]]:
        """Yield each possible (weight, word class, lemma) of the lower-case `word`."""
        for word_class, weights in self.weights.items():
            forms = [
                (word.removesuffix(ending) + replacement, share)
                for ending, replacement, share in ENDINGS[word_class]
                if word.endswith(ending) and not (ending == "s" and word.endswith("ss"))
            ]
            forms.append((self.irregular[word_class].get(word, ""), IRREGULAR_SHARES[word_class]))
            yield from ((share * weights[lemma], word_class, lemma) for lemma, share in forms if lemma in weights)

    def get_noun_lemma(self, word: str) -> str | None:
        """Return the lemma of `word` if it is most often a noun, or else None."""
        _, word_class, lemma = max(self.get_analyses(word), default=(0, "", ""))
        usable = word_class == "noun" and len(lemma) > 2 and not {word, lemma} & FUNCTION_WORDS
        return lemma if usable else None

    def find_noun_mentions(self, tokens: Tokens) -> Mentions:
        lemmas = [self.get_noun_lemma(word.lower()) for word in tokens.words]
        index = {lemma: position for position, lemma in enumerate(dict.fromkeys(filter(None, lemmas)))}
        entities = np.array([index[lemma] if lemma else -1 for lemma in lemmas], dtype=np.int32)[tokens.ids]
        starts = get_true_indices(entities >= 0)
        return Mentions(list(index), entities[starts], starts, starts + 1)


@cache
def load_bundled_vocabulary() -> Vocabulary:
    return Vocabulary(**json.loads(lzma.decompress(VOCABULARY_FILE.read_bytes())))
