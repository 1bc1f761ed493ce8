"""Tokenised sentences with labelled spans, and their construction from text with character offsets."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Collection
from itertools import accumulate, pairwise
from typing import NamedTuple

from harness_datasets.readers.name_matching import normalize_text
from harness_datasets.text.segmentation import is_unspaced, join_words, split_sentences, split_words

_INVISIBLE = re.compile("[\u00ad\u200b\ufeff\ud800-\udfff]|\x1b\\[[0-9;]*m")  # JSON can encode lone surrogates.


class Span(NamedTuple):
    """A range of words or of characters. `end` is exclusive."""

    start: int
    end: int
    category: str
    text: str = ""
    """The spelling in the source, if it is known."""


class Sentence(NamedTuple):
    words: list[str]
    spans: list[Span]

    def get_span_text(self, span: Span) -> str:
        if span.text:
            return span.text
        words = self.words[span.start : span.end]
        by_character = all(len(word) == 1 for word in self.words) and any(map(is_unspaced, self.words))
        return "".join(words) if by_character else join_words(words)


def remove_invisible(text: str) -> str:
    """Return `text` in NFC, without zero-width characters, soft hyphens and terminal colour codes."""
    return text if text.isascii() and "\x1b" not in text else _INVISIBLE.sub("", unicodedata.normalize("NFC", text))


def tokenize_annotated_text(text: str, spans: Collection[Span]) -> list[Sentence]:
    """Return the sentences of `text`, with the character offsets of `spans` converted to word indices.

    A word ends wherever a span starts or ends, and no sentence ends inside a span. Blank spans are dropped.
    """
    offsets = sorted({0, len(text), *(offset for span in spans for offset in (span.start, span.end))})
    segments = [remove_invisible(text[start:end]) for start, end in pairwise(offsets)]
    words, word_index = list[str](), {0: 0}
    for end, segment in zip(offsets[1:], segments, strict=True):
        words += split_words(segment)
        word_index[end] = len(words)
    word_spans = {
        Span(word_index[start], word_index[end], category, normalize_text(remove_invisible(text[start:end])))
        for start, end, category, _ in spans
        if word_index[start] < word_index[end]
    }

    # Words and sentences are aligned by the number of non-space characters that precede their ends.
    sentence_ends = set(accumulate(len(sentence.replace(" ", "")) for sentence in split_sentences("".join(segments))))
    inner_indices = {index for span in word_spans for index in range(span.start + 1, span.end)}
    word_ends = enumerate(accumulate(map(len, words)), 1)
    boundaries = [0, *(index for index, end in word_ends if end in sentence_ends and index not in inner_indices)]
    sentences = [Sentence(words[start:end], []) for start, end in pairwise(boundaries)]
    for span in sorted(word_spans):
        index = bisect_right(boundaries, span.start) - 1
        offset = boundaries[index]
        sentences[index].spans.append(span._replace(start=span.start - offset, end=span.end - offset))
    return sentences
