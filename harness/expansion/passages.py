"""Maps mentions from token positions back to character offsets in the user's text.

Tokenization changes only whitespace, case, Unicode form, invisible characters and hyphens. The number of other
characters, called base characters here, before a mention is therefore the same in the tokens and in the text.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus
from harness_datasets.readers.documents import Document
from harness_datasets.support.errors import InputError
from harness_datasets.text.tokens import Mentions

HYPHENS = "-\u2010\u2011\ufe63\uff0d"
ATTACHED_CATEGORIES = ("Mn", "Mc", "Me", "Cf", "Cs")
"""The Unicode categories of combining marks and invisible characters."""


class TextSpan(NamedTuple):
    start: int
    end: int
    entity: int


class Passage(NamedTuple):
    """A record's text, or the lines of a text file up to a line break that ends a sentence."""

    path: Path
    line: int | None
    text: str
    spans: list[TextSpan]


class _BaseCountTable(dict[int, int]):
    """A `str.translate` table from a code point to its number of base characters."""

    def __missing__(self, code_point: int) -> int:
        parts = unicodedata.normalize("NFD", chr(code_point))
        self[code_point] = sum(not (part.isspace() or part in HYPHENS or _is_attached(part)) for part in parts)
        return self[code_point]


_BASE_COUNTS = _BaseCountTable()


def _is_attached(character: str) -> bool:
    return unicodedata.category(character) in ATTACHED_CATEGORIES


def _count_base_characters(text: str) -> np.ndarray:
    """Return the number of base characters before each offset of `text`, including its end."""
    return np.frombuffer(b"\0" + text.translate(_BASE_COUNTS).encode("ascii"), np.uint8).cumsum(dtype=np.int64)


def locate_mentions(documents: Iterable[Document], corpus: TokenizedCorpus, mentions: Mentions) -> Iterator[Passage]:
    """Yield the passages of `documents`, from which `corpus` was made. `mentions` are sorted and do not overlap."""
    word_sizes = np.array([sum(word.translate(_BASE_COUNTS).encode()) for word in corpus.tokens.words], np.int16)
    token_ends = word_sizes[corpus.tokens.ids].cumsum(dtype=np.int64)
    mentions = mentions.select(token_ends[mentions.starts - 1] < token_ends[mentions.ends - 1])
    starts, ends = token_ends[mentions.starts - 1], token_ends[mentions.ends - 1]
    sentence_starts = token_ends[corpus.tokens.sentence_starts - 1]
    document_start = 0
    for document in documents:
        text, counts = document.original, _count_base_characters(document.original)
        if text != document.text and (normalized_counts := _count_base_characters(document.text))[-1] != counts[-1]:
            text, counts = document.text, normalized_counts  # Terminal escape sequences were removed.
        counts += document_start
        selected = slice(*np.searchsorted(starts, [document_start, counts[-1]]))
        offsets = zip(
            (np.searchsorted(counts, starts[selected], side="right") - 1).tolist(),
            np.searchsorted(counts, ends[selected]).tolist(),
            mentions.entities[selected].tolist(),
            strict=True,
        )
        spans = [
            _extend_span(text, TextSpan(start, end, entity), mentions.names[entity]) for start, end, entity in offsets
        ]
        passage = Passage(document.path, document.line, text, spans)
        yield from [passage] if document.is_record else _split_passage(passage, counts, sentence_starts)
        document_start = counts[-1]
    if document_start != token_ends[-1]:
        raise InputError("--corpus changed while the command ran, so nothing was exported. Run it again.")


def _extend_span(text: str, span: TextSpan, name: str) -> TextSpan:
    """Return `span` with the hyphens at either end of `name`, and with adjacent combining or invisible characters."""
    start, end = span.start, span.end
    for _ in range(len(name) - len(name.lstrip(HYPHENS))):
        start = max(text.rfind(hyphen, 0, start) for hyphen in HYPHENS)
    for _ in range(len(name) - len(name.rstrip(HYPHENS))):
        end = next(offset + 1 for offset in range(end, len(text)) if text[offset] in HYPHENS)
    while start > 0 and unicodedata.category(text[start - 1]) == "Cf":
        start -= 1
    while end < len(text) and _is_attached(text[end]):
        end += 1
    return TextSpan(start, end, span.entity)


def _split_passage(block: Passage, counts: np.ndarray, sentence_starts: np.ndarray) -> Iterator[Passage]:
    """Yield the non-blank parts of `block`, split at each line break that ends a sentence."""
    line_starts = np.array([0, *(match.end() for match in re.finditer("\n", block.text))])
    next_sentences = np.minimum(np.searchsorted(sentence_starts, counts[line_starts]), len(sentence_starts) - 1)
    line_indices = np.union1d(0, np.flatnonzero(sentence_starts[next_sentences] == counts[line_starts]))
    bounds = [*line_starts[line_indices].tolist(), len(block.text)]
    span_bounds = np.searchsorted([span.start for span in block.spans], bounds).tolist()
    for line_index, (start, end), (first, last) in zip(
        line_indices.tolist(), pairwise(bounds), pairwise(span_bounds), strict=True
    ):
        if text := block.text[start:end].rstrip():
            spans = [TextSpan(span.start - start, span.end - start, span.entity) for span in block.spans[first:last]]
            yield Passage(block.path, block.line and block.line + line_index, text, spans)
