"""CGExpan's step 1: the class names, of one or two words, that the language model proposes for a set."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import cycle

from harness_datasets.features.language_model import Passage
from harness_datasets.text.segmentation import FUNCTION_WORDS
from harness_datasets.wordnet.vocabulary import load_bundled_vocabulary
from harness_methods.cgexpan.prober import MASK_PLACEHOLDER, TEMPLATES, Prober, build_probe

SCREENING_COUNT = len(TEMPLATES)


@lru_cache(maxsize=1 << 16)
def analyse_word(word: str) -> tuple[str, str]:
    """Return the most frequent word class of `word`, and its plural if it is a noun.

    WordNet replaces the paper's tagger.
    """
    _, word_class, lemma = max(load_bundled_vocabulary().get_analyses(word), default=(0, "", ""))
    if word in FUNCTION_WORDS or not word.isalpha():
        return "", word
    if word_class != "noun" or lemma != word or word == "people":
        return word_class, word
    import inflect

    return word_class, inflect.engine().plural_noun(word)


class NameCounts:
    """Counts the probes that give each class name. Probe i lists `groups[i]` in template i modulo 6.

    A two-word name is a head noun with a modifier, which takes a further probe for each probe that gave the head. Those
    are most of the paper's work, so they are run only until it is known whether a name reaches a given count.
    """

    def __init__(self, prober: Prober, groups: Sequence[Sequence[str]]) -> None:
        self._prober = prober
        self._probes_by_head: defaultdict[str, list[Passage]] = defaultdict(list)
        requests = list(zip(cycle(TEMPLATES), groups))
        predictions = prober.predict_words(
            [build_probe(template, MASK_PLACEHOLDER, group) for template, group in requests]
        )
        for (template, group), words in zip(requests, predictions, strict=True):
            for head in dict.fromkeys(
                plural for word_class, plural in map(analyse_word, words) if word_class == "noun"
            ):
                self._probes_by_head[head].append(build_probe(template, f"{MASK_PLACEHOLDER} {head}", group))
        self.head_counts = {head: len(probes) for head, probes in self._probes_by_head.items()}

    def find_heads(self, min_count: float) -> list[str]:
        """Return the one-word names that at least `min_count` probes give."""
        return [head for head, count in self.head_counts.items() if count >= min_count]

    def find_phrases(self, min_count: float) -> list[str]:
        """Return the two-word names that at least `min_count` probes give."""
        return [
            f"{word} {head}" for head in self.find_heads(min_count) for word in self._find_modifiers(head, min_count)
        ]

    def has_count(self, name: str, min_count: float) -> bool:
        """Return whether at least `min_count` probes give `name`.

        A two-word name is refused without a full count unless one of the first SCREENING_COUNT probes gives it.
        """
        modifier, _, head = name.rpartition(" ")
        if self.head_counts.get(head, 0) < min_count or (modifier and not _is_modifier(modifier, head)):
            return False
        return not modifier or (
            any(modifier in words for words in self._prober.predict_words(self._sort_probes(head)[:SCREENING_COUNT]))
            and modifier in self._find_modifiers(head, min_count)
        )

    def _sort_probes(self, head: str) -> list[Passage]:
        """Return the probes for the modifiers of `head`, with those that have been run first."""
        return sorted(self._probes_by_head[head], key=lambda probe: not self._prober.is_cached(probe))

    def _find_modifiers(self, head: str, min_count: float) -> list[str]:
        """Return the modifiers of `head` that at least `min_count` probes give."""
        remaining = self._sort_probes(head)
        counts = Counter[str]()
        # After this many more probes without it, even the most frequent modifier could not reach `min_count`.
        while remaining and (batch_size := int(max(counts.values(), default=0) + len(remaining) - min_count + 1)) > 0:
            for words in self._prober.predict_words(remaining[:batch_size]):
                counts.update(word for word in words if _is_modifier(word, head))
            del remaining[:batch_size]
        return sorted(word for word, count in counts.items() if count >= min_count)


def _is_modifier(word: str, head: str) -> bool:
    word_class, plural = analyse_word(word)
    return word_class in ("noun", "adj") and plural != head
