"""Candidate spans, and the log-odds that each is a complete phrase."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus
from harness.expansion.corpus.vocabulary import WordKind, hash_names
from harness_datasets.text.tokens import Mentions, factorize_pairs, get_true_indices

MAX_SPAN_TOKENS = 8
MAX_LINKED_TOKENS = 5
"""The maximum length of a phrase that contains a function word, unless it is a name."""
COUNT_BINS = (2, 3, 5, 10, 30)
FRACTION_BINS = (0.4, 0.9)
ALWAYS_ATTACHED = 4
BOND_BINS = (-1.5, -1, -0.5, 0, 0.5, 1, 1.5)

FeatureWeights = Mapping[str, Sequence[float]]
"""For each feature, the log-odds weight of each of its values."""


@dataclass(frozen=True, eq=False)
class Spans:
    """Parallel arrays: each span's start, its exclusive end, and the hash key of its name."""

    starts: np.ndarray
    ends: np.ndarray
    keys: np.ndarray

    @classmethod
    def from_mentions(cls, mentions: Mentions) -> Spans:
        return cls(mentions.starts, mentions.ends, hash_names(mentions.names)[0][mentions.entities])

    @classmethod
    def concatenate(cls, parts: Sequence[Spans]) -> Spans:
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in ("starts", "ends", "keys")))

    def select(self, selection: np.ndarray) -> Spans:
        return Spans(self.starts[selection], self.ends[selection], self.keys[selection])

    @cached_property
    def unique_keys(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sorted distinct keys, each span's index among them, and the span count of each key."""
        return np.unique(self.keys, return_inverse=True, return_counts=True)

    @cached_property
    def covered_positions(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of all spans, concatenated, and each span's offset into them."""
        lengths = self.ends - self.starts
        offsets = np.insert(lengths.cumsum(), 0, 0)
        return np.repeat(self.starts - offsets[:-1], lengths) + np.arange(offsets[-1]), offsets

    def get_max_overlapping_score(self, scores: np.ndarray, size: int) -> np.ndarray:
        """Returns, for each span, the maximum of `scores` over the spans that overlap it, itself included."""
        (positions, offsets), best = self.covered_positions, np.full(size, -np.inf, scores.dtype)
        np.maximum.at(best, positions, np.repeat(scores, np.diff(offsets)))
        return np.maximum.reduceat(best[positions], offsets[:-1]) if len(scores) else scores


def enumerate_spans(text: TokenizedCorpus) -> Spans:
    """Returns all candidate spans, by the rules in docs/expand.md. An excluded span can never be suggested."""
    kinds, capitalised, glued, ids = text.kinds, text.is_capitalised, text.is_joined, text.tokens.ids
    is_word = (kinds >= WordKind.FUNCTION) & ~text.is_function_word
    follows_word, precedes_word = np.roll(is_word & glued, 1), glued & np.roll(is_word, -1)
    may_start = (
        is_word | (capitalised & np.roll(capitalised, -1)) | (text.words.match_spellings(*"$€£#")[ids] & precedes_word)
    )
    may_end = is_word | (text.words.match_spellings(*"#+%°")[ids] & follows_word)
    may_end |= (kinds == WordKind.POSSESSIVE) & np.roll(capitalised, 1)
    may_pass = (
        (kinds >= WordKind.JOINER) | may_end | (text.words.match_spellings(*".:°")[ids] & follows_word & precedes_word)
    )
    # What a function word costs: "cream of tartar" has one, and "half-and-half" none.
    is_free = ~text.is_function_word | np.roll(kinds == WordKind.JOINER, 1) | np.roll(kinds == WordKind.JOINER, -1)
    costs = np.where(is_free, 0, np.where(kinds == WordKind.LINK, 1, 2)).astype(np.int8)
    (word_keys, shifts), starts = text.words.hashes, get_true_indices(may_start)
    keys, total_costs = word_keys[ids[starts]], np.zeros(len(starts), np.int8)
    found = [Spans(starts, starts + 1, keys).select(is_word[starts])]
    for length in range(2, MAX_SPAN_TOKENS + 1):
        passes = may_pass[starts + length - 1]
        starts, last = starts[passes], starts[passes] + length - 1
        keys, total_costs = keys[passes] * shifts[ids[last]] + word_keys[ids[last]], total_costs[passes] + costs[last]
        max_costs = np.where(capitalised[starts] & capitalised[last], 3, int(length <= MAX_LINKED_TOKENS))
        found.append(Spans(starts, last + 1, keys).select(may_end[last] & (total_costs <= max_costs)))
    return Spans.concatenate(found)


def explain_excluded_span(text: TokenizedCorpus, start: int, end: int) -> str:
    if end - start > MAX_SPAN_TOKENS:
        return f"it has more than {MAX_SPAN_TOKENS} tokens"
    for side, position in (("starts", start), ("ends", end - 1)):
        if text.kinds[position] < WordKind.FUNCTION or text.is_function_word[position]:
            return f"it {side} with {text.get_text(position, position + 1)!r}, a function word or punctuation"
    if (text.kinds[start:end] == WordKind.PUNCTUATION).any():
        return "it has punctuation inside"
    return "it has too many function words inside"


def compute_attachment(text: TokenizedCorpus, spans: Spans, neighbours: np.ndarray) -> np.ndarray:
    """Returns how consistently each span's name has the word at `neighbours`, from 2 up to ALWAYS_ATTACHED.

    The level is 0 beside a function word or punctuation, and 1 for a name that occurs once.
    """
    _, names, counts = spans.unique_keys
    pairs = factorize_pairs(names, text.words.folded_ids[text.tokens.ids[neighbours]])[0]
    levels = 2 + np.digitize(np.bincount(pairs)[pairs] / counts[names], FRACTION_BINS)
    return np.where(counts[names] > 1, levels, 1) * (
        (text.kinds[neighbours] >= WordKind.JOINER) & ~text.is_function_word[neighbours]
    )


def compute_span_features(
    text: TokenizedCorpus, spans: Spans, vectors: np.ndarray | None
) -> Iterator[tuple[str, np.ndarray, int]]:
    """Yields each categorical feature's name, its value for each span, and its number of values."""
    first, last, capitalised = spans.starts, spans.ends - 1, text.is_capitalised
    roles, counts = 2 * text.kinds + text.is_proper, spans.unique_keys[2][spans.unique_keys[1]]
    for name, positions in {"before": first - 1, "first": first, "last": last, "after": last + 1}.items():
        yield name, roles[positions], 2 * len(WordKind)
    yield "length", np.minimum(last - first, MAX_SPAN_TOKENS - 1), MAX_SPAN_TOKENS
    yield "count", np.digitize(counts, COUNT_BINS), len(COUNT_BINS) + 1
    for name, neighbours in {"before": first - 1, "after": last + 1}.items():
        yield f"same word {name}", compute_attachment(text, spans, neighbours), ALWAYS_ATTACHED + 1
    # "passion fruit" has nearly every use of "passion", and "ripe fig" few of either word's.
    word_counts = np.bincount(text.words.folded_ids[text.tokens.ids])[text.words.folded_ids[text.tokens.ids]]
    fraction = counts / np.minimum(word_counts[first], word_counts[last])
    yield (
        "share of its rarer end",
        np.where(last > first, 1 + 3 * (counts > 1) + np.digitize(fraction, FRACTION_BINS), 0),
        7,
    )
    in_name = capitalised & ~text.is_function_word
    yield "cuts a name", (in_name[first - 1] & in_name[first]) + 2 * (in_name[last] & in_name[last + 1]), 4
    is_name = text.is_proper[first] + 2 * text.is_proper[last] + 4 * (capitalised[first] & ~text.is_proper[first])
    yield "capitals", np.where(last > first, 1 + is_name, 0), 8
    inner = {
        "function word": text.is_function_word,
        "joiner": text.kinds == WordKind.JOINER,
        "verb": text.kinds == WordKind.VERB,
        "lower case": (text.kinds >= WordKind.NOUN) & ~capitalised,
    }
    for name, mask in inner.items():
        totals = mask.cumsum(dtype=np.int32)
        yield f"inner {name}", (totals[last - 1] > totals[first]) * (1 + (capitalised[first] & capitalised[last])), 3
    if vectors is not None:
        # A language model gives the words of one phrase similar states. bonds[i] is that of i - 1 and i.
        cosines = np.insert(np.einsum("ij,ij->i", vectors[1:], vectors[:-1]), 0, 0)
        inside = cosines[cosines != 0] if cosines.any() else np.zeros(1)
        bonds = np.digitize((cosines - inside.mean()) / (inside.std() + 1e-6), BOND_BINS)
        no_bond, (positions, offsets) = len(BOND_BINS) + 1, spans.covered_positions
        bonds[cosines == 0] = no_bond
        within = bonds[positions]
        within[offsets[:-1]] = no_bond
        yield "bond before", bonds[first], no_bond + 1
        yield "bond after", bonds[last + 1], no_bond + 1
        yield "weakest bond", np.minimum.reduceat(within, offsets[:-1]) if len(first) else first, no_bond + 1


def compute_phrase_log_odds(
    text: TokenizedCorpus, spans: Spans, tables: FeatureWeights, vectors: np.ndarray | None = None
) -> np.ndarray:
    total = np.zeros(len(spans.starts), np.float32)
    for name, values, _ in compute_span_features(text, spans, vectors):
        total += np.array(tables[name], np.float32)[values]
    return total
