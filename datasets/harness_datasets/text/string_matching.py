"""Finds every occurrence of many strings in a tokenized corpus at once, with a rolling hash."""

from collections.abc import Sequence

import numpy as np

BOUNDARY = 0
"""The word id before and after each sentence."""
_HASH_BASE = 0x9E3779B97F4A7C15


def match_strings(ids: np.ndarray, word_hashes: tuple[np.ndarray, np.ndarray], strings: Sequence[str]) -> np.ndarray:
    """Returns (3, matches): the index in `strings`, start and end of each run of words that concatenates to a string.

    `word_hashes` is the `hash_strings` of each word id's normalized spelling, so the caller's normalization decides
    what matches. A match never crosses a sentence boundary. Of equal strings, the first is reported.
    """
    word_keys, shifts = word_hashes
    string_keys, first_indices = np.unique(hash_strings(strings)[0], return_index=True)
    prefix_keys = np.unique(_hash_prefixes(strings)[0])
    may_start = np.isin(word_keys, prefix_keys)
    may_start[BOUNDARY] = False
    starts = np.flatnonzero(may_start[ids]).astype(np.int32)
    keys, length, matches = word_keys[ids[starts]], 1, [np.empty((3, 0), np.int32)]
    while len(starts):
        indices = np.searchsorted(string_keys, keys) % len(string_keys)
        is_match = string_keys[indices] == keys
        matches.append(
            np.array([first_indices[indices[is_match]], starts[is_match], starts[is_match] + length], np.int32)
        )
        next_ids = ids[starts + length]
        keys = keys * shifts[next_ids] + word_keys[next_ids]
        is_prefix = prefix_keys[np.searchsorted(prefix_keys, keys) % len(prefix_keys)] == keys
        is_prefix &= next_ids != BOUNDARY
        starts, keys, length = starts[is_prefix], keys[is_prefix], length + 1
    return np.concatenate(matches, axis=1)


def hash_strings(strings: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the polynomial hash of each string, and the factor that shifts a key past it.

    key(ab) = key(a) · shift(b) + key(b), modulo 2⁶⁴, so a string has one key however it is split into tokens.
    """
    prefix_keys, lengths = _hash_prefixes(strings)
    keys = np.zeros(len(strings), np.uint64)
    keys[lengths > 0] = prefix_keys[lengths.cumsum()[lengths > 0] - 1]
    return keys, np.uint64(_HASH_BASE) ** lengths.astype(np.uint64)


def _hash_prefixes(strings: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the key of every non-empty prefix of each string, concatenated, and the strings' lengths."""
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    codes = np.frombuffer("".join(strings).encode("utf-32-le", "replace"), np.uint32)
    string_starts = np.repeat(lengths.cumsum() - lengths, lengths)
    offsets, exponents = np.arange(len(codes)) - string_starts, np.arange(lengths.max(initial=0), dtype=np.uint64)
    # The base is odd, so it has an inverse modulo 2⁶⁴: key(prefix i) = baseⁱ · Σ code(j) / baseʲ over j ≤ i.
    powers, inverse_powers = (np.uint64(pow(_HASH_BASE, sign, 2**64)) ** exponents for sign in (1, -1))
    sums = np.insert(np.cumsum(codes * inverse_powers[offsets]), 0, 0)
    return (sums[1:] - sums[string_starts]) * powers[offsets], lengths
