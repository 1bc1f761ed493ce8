"""A corpus as one array of word ids, four bytes a token, and the mentions of entities in it."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from harness_datasets.text.string_matching import BOUNDARY as BOUNDARY
from harness_datasets.text.string_matching import hash_strings, match_strings

_WORD_SEPARATOR = "\x1f"


@dataclass(frozen=True, eq=False)
class Tokens:
    ids: np.ndarray
    words: list[str]
    """The spelling of each word id."""

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sequence[str]]) -> "Tokens":
        """Returns the tokens of `sentences`. Word i of a sentence is at `sentence_starts[sentence] + i`."""
        index = defaultdict(count(1).__next__, {"": BOUNDARY})
        ids = array("i", [BOUNDARY])
        for sentence in sentences:
            ids.extend(map(index.__getitem__, sentence))
            ids.append(BOUNDARY)
        return cls(np.frombuffer(ids, dtype=np.int32), list(index))

    @cached_property
    def sentence_starts(self) -> np.ndarray:
        """(sentences + 1,): the position of each sentence's first word, then the length of `ids`."""
        return np.flatnonzero(self.ids == BOUNDARY) + 1

    def get_sentence_indices(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.sentence_starts, positions, side="right") - 1

    def select_sentences(self, sentences: np.ndarray, mentions: "Mentions") -> tuple["Tokens", "Mentions"]:
        """Returns the tokens and `mentions` of the sentences in the mask `sentences`. Unused words are dropped."""
        if sentences.all():
            return self, mentions
        kept = np.concatenate([[True], np.repeat(sentences, np.diff(self.sentence_starts))])
        used, ids = np.unique(self.ids[kept], return_inverse=True)
        selected = mentions.select(kept[mentions.starts])
        shifts = np.cumsum(~kept)[selected.starts]
        shifted = Mentions(selected.names, selected.entities, selected.starts - shifts, selected.ends - shifts)
        return Tokens(ids.astype(np.int32), [self.words[word] for word in used.tolist()]), shifted

    @property
    def size(self) -> int:
        return len(self.ids) - len(self.sentence_starts)

    @cached_property
    def counts(self) -> np.ndarray:
        counts = np.zeros(len(self.words), dtype=np.int64)
        np.add.at(counts, self.ids, 1)  # Unlike bincount, this makes no 64-bit copy of the corpus.
        return counts

    @cached_property
    def caseless_index(self) -> dict[str, int]:
        """Maps each case-folded word to the id of its most frequent spelling."""
        rarest_first = np.argsort(-self.counts, kind="stable")[::-1].tolist()
        return {fold_case(self.words[word]): word for word in rarest_first}

    @cached_property
    def caseless_ids(self) -> np.ndarray:
        return np.array([self.caseless_index[fold_case(word)] for word in self.words], dtype=np.int32)[self.ids]

    def get_words(self, start: int, end: int) -> list[str]:
        return [self.words[word] for word in self.ids[start:end].tolist()]


def fold_case(word: str) -> str:
    return word.casefold().replace("’", "'")


@dataclass(frozen=True, eq=False)
class Mentions:
    """Parallel arrays: `names[entities[i]]` occupies the positions from `starts[i]` up to `ends[i]`."""

    names: Sequence[str]
    entities: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def from_sentence_spans(cls, tokens: Tokens, names: Sequence[str], spans: "array[int]") -> "Mentions":
        """Builds mentions from `spans`, which has four integers for each: entity, sentence, start and end."""
        entities, sentences, starts, ends = np.frombuffer(spans, dtype=np.int32).reshape(-1, 4).T
        offsets = tokens.sentence_starts[sentences]
        return cls(names, entities, offsets + starts, offsets + ends)

    def select(self, selection: np.ndarray) -> "Mentions":
        return Mentions(self.names, self.entities[selection], self.starts[selection], self.ends[selection])

    def count_by_entity(self) -> np.ndarray:
        return np.bincount(self.entities, minlength=len(self.names))

    def merge(self, other: "Mentions") -> "Mentions":
        """Returns the mentions of both sets. A name that is in both gets one id."""
        index = {name: position for position, name in enumerate(dict.fromkeys([*self.names, *other.names]))}
        entities = [np.array([index[name] for name in part.names], np.int32)[part.entities] for part in (self, other)]
        starts, ends = np.concatenate([self.starts, other.starts]), np.concatenate([self.ends, other.ends])
        return Mentions(list(index), np.concatenate(entities), starts, ends)

    def remove_nested(self) -> "Mentions":
        """Returns the mentions that do not lie inside a longer one."""
        ordered = self.select(np.argsort((self.starts.astype(np.int64) << 32) - self.ends, kind="stable"))
        max_ends = np.maximum.accumulate(ordered.ends)
        return ordered.select(np.diff(max_ends, prepend=0) > 0)


def get_true_indices(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(mask).astype(np.int32)


def factorize_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns an id for each (first, second) pair, then the `first` and the `second` value of each id."""
    from pandas import factorize

    ids, pairs = factorize((first.astype(np.int64) << 32) | second, size_hint=1 << 16)
    return ids.astype(np.int32), (pairs >> 32).astype(np.int32), (pairs & 0xFFFFFFFF).astype(np.int32)


def match_phrases(tokens: Tokens, phrases: Mapping[str, Sequence[str]]) -> Mentions:
    """Returns every case-insensitive occurrence of `phrases`, which maps each name to its words."""

    def join_folded(words: Sequence[str]) -> str:
        return "".join(_WORD_SEPARATOR + fold_case(word) for word in words)

    word_hashes = hash_strings([join_folded([word]) for word in tokens.words])
    return Mentions(list(phrases), *match_strings(tokens.ids, word_hashes, list(map(join_folded, phrases.values()))))
