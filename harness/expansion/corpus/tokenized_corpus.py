"""A corpus as arrays over its positions. Each sentence has a boundary before and after it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from harness.expansion.corpus.vocabulary import CorpusVocabulary, WordKind, hash_names
from harness_datasets.readers.name_matching import fold_name
from harness_datasets.text.string_matching import match_strings
from harness_datasets.text.tokens import Mentions, Tokens, get_true_indices

CHUNK_TOKENS = 1_000_000
SAMPLED_MENTIONS = 15
IDEAL_EXAMPLE_LENGTH = 20
EXAMPLE_RADIUS = 25


@dataclass(frozen=True, eq=False)
class TokenizedCorpus:
    tokens: Tokens
    is_joined: np.ndarray
    """True where no space follows."""
    words: CorpusVocabulary
    language: str

    @cached_property
    def kinds(self) -> np.ndarray:
        return self.words.kinds[self.tokens.ids]

    @cached_property
    def is_capitalised(self) -> np.ndarray:
        return self.words.is_capitalised[self.tokens.ids]

    @cached_property
    def is_proper(self) -> np.ndarray:
        """True where a word has a capital that is not merely its sentence's."""
        is_first = np.roll(self.words.match_spellings("", ".", "!", "?")[self.tokens.ids], 1)
        return (self.is_capitalised & ~is_first) | self.words.has_inner_capital[self.tokens.ids]

    @cached_property
    def is_function_word(self) -> np.ndarray:
        """True at "us" and "may", but not at "US" and "May"."""
        return ((self.kinds == WordKind.FUNCTION) | (self.kinds == WordKind.LINK)) & ~self.is_proper

    @property
    def sentence_lengths(self) -> np.ndarray:
        """The token count of each sentence, including the boundary after it."""
        return np.diff(self.tokens.sentence_starts)

    def get_sentence_positions(self, sentences: np.ndarray) -> np.ndarray:
        """Returns the positions of the sentences in the mask `sentences`, including their boundaries."""
        return get_true_indices(np.insert(np.repeat(sentences, self.sentence_lengths), 0, True))

    def select_positions(self, positions: np.ndarray | slice) -> TokenizedCorpus:
        return replace(
            self, tokens=Tokens(self.tokens.ids[positions], self.tokens.words), is_joined=self.is_joined[positions]
        )

    def iter_chunks(self) -> Iterator[tuple[int, TokenizedCorpus]]:
        """Yields (offset, chunk): runs of whole sentences that are small enough for their spans to fit in memory."""
        boundaries = self.tokens.sentence_starts - 1
        split_positions = np.unique(
            [*boundaries[np.searchsorted(boundaries, range(0, boundaries[-1], CHUNK_TOKENS))], boundaries[-1]]
        )
        for start, end in zip(split_positions.tolist(), split_positions[1:].tolist(), strict=False):
            yield start, self.select_positions(slice(start, end + 1))

    def get_text(self, start: int, end: int) -> str:
        pieces = zip(self.tokens.get_words(start, end), self.is_joined[start:end].tolist(), strict=True)
        return "".join(word if is_glued else f"{word} " for word, is_glued in pieces).strip()

    def get_common_spelling(self, starts: np.ndarray, ends: np.ndarray) -> str:
        """Returns the most common spelling in a sample of the mentions. Sentence-initial ones count less."""
        step, votes = 1 + len(starts) // SAMPLED_MENTIONS, Counter[str]()
        for start, end in zip(starts[::step].tolist(), ends[::step].tolist(), strict=True):
            votes[self.get_text(start, end)] += SAMPLED_MENTIONS if self.tokens.ids[start - 1] else 1
        return votes.most_common(1)[0][0]

    def list_spellings(self, starts: np.ndarray, ends: np.ndarray) -> list[str]:
        if not len(starts):
            return []
        positions = np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1)
        shapes = np.column_stack(
            [
                2 * self.tokens.ids[positions] + (self.is_joined[positions] & (positions < ends[:, None] - 1)),
                ends - starts,
            ]
        )
        _, firsts = np.unique(shapes, axis=0, return_index=True)
        return [self.get_text(starts[first], ends[first]) for first in np.sort(firsts)]

    def get_example(self, starts: np.ndarray, ends: np.ndarray) -> str:
        """Returns the sentence, among those of the mentions, whose length is nearest to `IDEAL_EXAMPLE_LENGTH`."""
        bounds, sentences = self.tokens.sentence_starts, self.tokens.get_sentence_indices(starts)
        best = np.abs(bounds[sentences + 1] - bounds[sentences] - IDEAL_EXAMPLE_LENGTH).argmin()
        first, last = bounds[sentences[best]], bounds[sentences[best] + 1] - 1
        start, end = max(first, starts[best] - EXAMPLE_RADIUS), min(last, ends[best] + EXAMPLE_RADIUS)
        prefix, suffix = "..." if start > first else "", "..." if end < last else ""
        return prefix + self.get_text(start, end) + suffix

    def find_mentions(self, names: Sequence[str]) -> Mentions:
        """Returns every mention of `names`, ignoring case and spacing. Of names that fold alike, the first is used."""
        if not names:
            return Mentions(names, *[np.empty(0, np.int32)] * 3)
        mentions = Mentions(names, *match_strings(self.tokens.ids, self.words.hashes, list(map(fold_name, names))))
        return mentions.select(~self._find_false_matches(mentions))

    def _find_false_matches(self, mentions: Mentions) -> np.ndarray:
        """Returns a mask of matches that are function words, such as "us" for "US" or "an ion" for "anion"."""
        names, entities = mentions.names, mentions.entities
        first_words = hash_names([re.split(r"\W", name)[0] for name in names])[0]
        is_lower = np.array([name == name.lower() for name in names])
        differs = first_words[entities] != self.words.hashes[0][self.tokens.ids[mentions.starts]]
        is_alone = mentions.ends - mentions.starts == 1
        is_spaced = ~is_alone & ~self.is_joined[mentions.starts]
        return self.is_function_word[mentions.starts] & ((differs & is_spaced) | (is_alone & ~is_lower[entities]))


def group_mentions_by_name(mentions: Mentions) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Returns the starts and ends of each mentioned name, keyed by its folded form."""
    order = np.lexsort((mentions.starts, mentions.entities))
    groups = np.split(order, mentions.count_by_entity().cumsum()[:-1])
    return {
        fold_name(name): (mentions.starts[group], mentions.ends[group])
        for name, group in zip(mentions.names, groups, strict=False)
        if len(group)
    }
