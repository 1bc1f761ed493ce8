"""Detection of the columns of a table that has one token per row."""

import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest

from harness_datasets.readers.read_report import ReaderOptions
from harness_datasets.readers.tables import TableRow, normalize_heading
from harness_datasets.readers.tags import parse_tags

TOKEN_HEADINGS = ("token", "tokens", "word", "words", "form")
CHUNK_LABELS = ("NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP")
NOUN_TAGS = ("NN", "NNS", "NNP", "NOUN", "PROPN")
_TYPED_TAG = re.compile(r"(?i)(^|=)[BIS][-_][^\W\d]{2}")


class TokenColumns:
    """The role of each column, inferred from `header` and the rows of `sample`.

    `is_delimited` says that the file is known to be a table, so that weaker evidence suffices.
    """

    def __init__(
        self, header: list[str], sample: Sequence[TableRow], options: ReaderOptions, is_delimited: bool
    ) -> None:
        rows = [row.cells for row in sample if any(row.cells) and not row.cells[0].startswith(("#", "-DOCSTART"))]
        with_headings = list(zip_longest(header, *rows, fillvalue=""))
        self.cells = [column[1:] for column in with_headings]
        """The sampled cells of each column."""
        self.titles = [repr(column[0]) if column[0] else f"column {n}" for n, column in enumerate(with_headings, 1)]
        self._headings = [normalize_heading(title) for title in self.titles]

        indices = range(len(self.cells))
        tag_columns = [index for index in indices if _is_tag_column(self.cells[index], is_delimited)]
        other_columns = [index for index in indices if index not in tag_columns]
        repeating_columns = [index for index in other_columns if _is_repeating(self.cells[index])]
        text_columns = [i for i in other_columns if i not in repeating_columns and _is_textual(self.cells[i])]
        preferred = self._find(*options.text_fields or (*TOKEN_HEADINGS, "text"))
        word_columns = [index for index in preferred if index in text_columns]
        if not options.text_fields:
            word_columns += text_columns

        self.ids = [
            index
            for index in repeating_columns
            if any(self.cells[index])
            and (index < min(word_columns, default=0) or re.match("sent(?!i)|doc", self._headings[index]))
        ]
        """The columns that identify a sentence or a document."""
        has_prose = any(_is_prose(self.cells[index]) for index in text_columns)
        has_tokens = tag_columns or any(map(_has_noun_tags, self.cells)) or (is_delimited and self._is_numbered())
        self.word = word_columns[0] if word_columns and has_tokens and not has_prose else None
        """The column of tokens, or None if the rows are not one token each."""
        # A column of phrase chunks, or of nothing but O, is used only if there is no column of entity tags.
        self.tags = [index for index in tag_columns if _has_entity_tags(self.cells[index])] or tag_columns[-1:]
        self.selected_tags = self._find(options.tag_field) if options.tag_field else self.tags

    @property
    def has_sentence_ids(self) -> bool:
        return any(self._headings[index].startswith("sent") for index in self.ids)

    def _find(self, *names: str) -> list[int]:
        """Return the columns whose heading or 1-based number is in `names`, in the order of `names`."""
        return [
            index
            for name in names
            for index, heading in enumerate(self._headings)
            if normalize_heading(name) in (heading, str(index + 1))
        ]

    def _is_numbered(self) -> bool:
        """Return whether the first column numbers each sentence's tokens, or ids accompany a token heading."""
        first_column = self.cells[0] if self.cells else ()
        has_token_numbers = first_column.count("1") > 1 and first_column[:2] == ("1", "2")
        return has_token_numbers or bool(self.ids and self._find(*TOKEN_HEADINGS))


def _is_tag_column(cells: Sequence[str], may_be_sparse: bool) -> bool:
    prefixes = [tags[0].prefix if tags else None for tags in map(parse_tags, cells)]
    if prefixes.count("O") > max(1, len(cells) / 3):
        return True
    is_clean = 5 * prefixes.count(None) < len(cells) - prefixes.count("")
    is_dense = may_be_sparse or (len(cells) > 1 and 2 * prefixes.count("") < len(cells))
    return is_clean and is_dense and any(map(_TYPED_TAG.search, cells))


def _has_entity_tags(cells: Sequence[str]) -> bool:
    """Return whether any cell is neither O nor a phrase chunk. A bare label such as PERSON counts."""
    stacks = map(parse_tags, cells)
    return any(not tags or any(tag.category not in ("", *CHUNK_LABELS) for tag in tags) for tags in stacks)


def _is_repeating(cells: Sequence[str]) -> bool:
    """Return whether many cells are blank or equal the previous one, as in a column of sentence numbers."""
    return sum(cell in (previous, "") for previous, cell in pairwise(cells)) > 0.4 * len(cells)


def _is_textual(cells: Sequence[str]) -> bool:
    return sum(map(str.isdecimal, cells)) < 0.7 * len(cells)


def _is_prose(cells: Sequence[str]) -> bool:
    return sum(cell.count(" ") for cell in cells) > len(cells)


def _has_noun_tags(cells: Sequence[str]) -> bool:
    return sum(cell in NOUN_TAGS for cell in cells) > 1 + len(cells) / 20
