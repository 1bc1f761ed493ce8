"""Repair of words that a hyphen splits at the end of a line."""

import re
from collections import Counter

from harness_datasets.wordnet.vocabulary import load_bundled_vocabulary

CONJUNCTIONS = ("and", "or", "und", "oder")
"""Before these a hyphen is suspended, as in "pre- and post-war"."""
_LINE_END_HYPHEN = re.compile(r"[-\u2010\u00ad][ \t]*\n")
_SPLIT_WORD = re.compile(r"(?<![\w-])((?:\w++-)*?[^\W\d_]{2,}+)([-\u2010\u00ad])[ \t]*\n[ \t]*([^\W\d_]{2,}+)(-?)")
_WORD = re.compile(r"\w+(?:-\w+)*")


def join_split_words(text: str, *, is_wrapped: bool) -> str:
    """Return `text` with each word that is split over two lines joined, with its hyphen only if the word has one.

    The spellings elsewhere in `text` decide, and then WordNet's. If neither has the word, its lines are joined only
    if `is_wrapped`, and the hyphen stays if both parts are words.
    """
    if not _LINE_END_HYPHEN.search(text):
        return text
    counts = Counter(_WORD.findall(_SPLIT_WORD.sub(" ", text).lower()))
    vocabulary = load_bundled_vocabulary()

    def is_word(word: str) -> bool:
        return word.lower() in counts or any(vocabulary.get_analyses(word.lower()))

    def join_parts(match: re.Match[str]) -> str:
        head, hyphen, tail, next_hyphen = match.groups()
        closed, hyphenated = head + tail, f"{head}-{tail}"
        closed_count, hyphenated_count = counts[closed.lower()], counts[hyphenated.lower()]
        if hyphen == "\u00ad" or closed_count > hyphenated_count:
            return closed + next_hyphen
        if is_word(hyphenated):
            return hyphenated + next_hyphen
        if is_word(closed):
            return closed + next_hyphen
        if not is_wrapped:
            return match[0]
        if tail in CONJUNCTIONS and not next_hyphen:
            return f"{head}- {tail}"
        changes_case = tail[0].isupper() != head[-1].isupper()
        is_compound = changes_case or next_hyphen or "-" in head or (is_word(head) and is_word(tail))
        return (hyphenated if is_compound else closed) + next_hyphen

    return _SPLIT_WORD.sub(join_parts, text)
