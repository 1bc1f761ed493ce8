"""Token tags such as B-PER, and their decoding into spans."""

import re
from functools import lru_cache
from typing import NamedTuple

from harness_datasets.readers.sentences import Sentence, Span

_TAG = re.compile(r"(?i:([BIESMLU])[-_])(\S.*)|(\w+)[-_]([BIES])|([BIES])")
_IN_FEATURES = re.compile(r"(?i:(?:^|\|)\w*(?:ner?|name|ent|entity|tag|label))=(O|[A-Z]-[^|]+)")
_STACK_SEPARATOR = re.compile(r"\s*[|+;,#/\s]\s*(?=[BIESMLU][-_]\w)|\|(?=O\b)")


class Tag(NamedTuple):
    prefix: str
    category: str


OUTSIDE, BLANK = Tag("O", ""), Tag("", "")


@lru_cache(4096)
def parse_tags(cell: str) -> tuple[Tag, ...]:
    """Return the tags in `cell`, or an empty tuple if it is not a tag.

    The forms are O, B-PER, PER-B, B, CoNLL-U's name=B-PER, and stacks such as B-ORG|B-LOC. A blank is BLANK.
    """
    if "=" in cell:
        cell = match[1] if (match := _IN_FEATURES.search(cell)) else ""
    stack = [_parse_tag(part) for part in _STACK_SEPARATOR.split(cell)]
    if not all(stack):
        stack = [_parse_tag(cell)]
    return tuple(tag for tag in stack if tag)


def _parse_tag(text: str) -> Tag | None:
    if text in ("O", "o"):
        return OUTSIDE
    if text in ("0", "", "_", "-"):
        return BLANK
    match = _TAG.fullmatch(text)
    return match and Tag((match[1] or match[4] or match[5]).upper(), match[2] or match[3] or "entity")


class SentenceBuilder:
    """Collects tagged words, and decodes their tags in any of the IO, IOB, BIOES, BILOU and BMES schemes."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self._spans: list[Span] = []
        self._open_indices: list[int] = []
        """Of the spans that the next word may continue."""

    def append(self, word: str, tags: tuple[Tag, ...]) -> None:
        self.words.append(word)
        continuable, self._open_indices = self._open_indices, []
        for prefix, category in tags:
            if not category:
                continue
            matches = [i for i in continuable if self._spans[i].category.casefold() == category.casefold()]
            if matches and prefix in "IMEL":
                index = matches[0]
                continuable.remove(index)
                self._spans[index] = self._spans[index]._replace(end=len(self.words))
            else:
                index = len(self._spans)
                self._spans.append(Span(len(self.words) - 1, len(self.words), category))
            if prefix in "BIM":
                self._open_indices.append(index)

    def build(self) -> Sentence:
        """Return the sentence with its outermost spans. Spans with the same extent are all kept."""
        outermost: list[Span] = []
        for span in sorted(self._spans, key=lambda span: (span.start, -span.end)):
            if not outermost or span.end > outermost[-1].end or span[:2] == outermost[-1][:2]:
                outermost.append(span)
        return Sentence(self.words, outermost)
