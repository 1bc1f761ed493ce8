"""Tables of one token per row, read as sentences with tagged spans."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from harness_datasets.readers.name_matching import normalize_text
from harness_datasets.readers.read_report import ReaderOptions, ReadReport
from harness_datasets.readers.sentences import Sentence, tokenize_annotated_text
from harness_datasets.readers.tables import TableRow
from harness_datasets.readers.tags import BLANK, OUTSIDE, SentenceBuilder, Tag, parse_tags
from harness_datasets.readers.text_files import peek_sample
from harness_datasets.readers.token_columns import TokenColumns
from harness_datasets.support.errors import InputError
from harness_datasets.text.segmentation import is_unspaced

TITLE_LINES = 10
"""A malformed row up to this line may be a title, and does not count as an error."""
MIN_CHARACTER_ROWS = 10
"""The number of one-letter tokens that shows, if no token is longer, that the rows are characters."""
SENTENCE_TERMINATORS = (".", "!", "?", "。")


class TokenTable:
    """Rows interpreted as one token each. `columns.word` is None if they do not have that layout."""

    def __init__(self, header: list[str], rows: Iterable[TableRow], options: ReaderOptions, is_delimited: bool) -> None:
        self._sample, self.rows = peek_sample(rows, lambda row: 10 * len(row.cells))
        self.columns = TokenColumns(header, self._sample, options, is_delimited)
        self._tag_column = next(iter(self.columns.selected_tags + self.columns.tags), None)

    def read_sentences(self, read_report: ReadReport) -> Iterator[Sentence]:
        columns = self.columns
        roles: dict[str, Sequence[int | None]] = {
            "tokens": [columns.word],
            "tags": [self._tag_column],
            "sentences": columns.ids,
        }
        titles = {role: [columns.titles[i] for i in indices if i is not None] for role, indices in roles.items()}
        read_report.describe("a tagged corpus" if columns.tags else "one token a line", columns.titles, **titles)
        if not self._has_character_rows():
            has_blank_rows = not all(any(row.cells) for row in self._sample[TITLE_LINES:-1])
            has_boundaries = columns.ids or has_blank_rows or len(self._sample) < 100
            if not has_boundaries:
                read_report.description += "; sentences end at full stops"
            yield from self._decode_rows(self.rows, read_report, () if has_boundaries else SENTENCE_TERMINATORS)
            return
        if not any(self._restore_space(row) != row for row in self._sample):
            raise InputError(
                f"{read_report.path} has one character a row but no rows for the spaces, so its words are unknown. "
                "Export it with one word a row, or as text with character offsets."
            )
        read_report.description += "; one character a row"
        for characters, spans in self._decode_rows(map(self._restore_space, self.rows), read_report, ()):
            yield from tokenize_annotated_text("".join(characters), spans)

    def _has_character_rows(self) -> bool:
        """Return whether the tokens are the letters of a script that separates its words with spaces."""
        if self._tag_column is None:
            return False
        rows = (row for row in self._sample if parse_tags(row.get_cell(self._tag_column)) not in ((), (BLANK,)))
        tokens = [token for row in rows if (token := row.get_cell(self.columns.word)).upper() != "-DOCSTART-"]
        letter_count = sum(token.isalpha() and not is_unspaced(token) for token in tokens)
        return all(len(token) <= 1 for token in tokens) and letter_count > max(MIN_CHARACTER_ROWS, len(tokens) / 2)

    def _restore_space(self, row: TableRow) -> TableRow:
        """Return `row` with " " as its token if that was a space, which splitting a row strips or drops."""
        index, cells = self.columns.word or 0, list(row.cells)
        if not any(cells):
            return row
        if not row.get_cell(index):
            cells[index : index + 1] = [" "]
        elif len(cells) == len(self.columns.cells) - 1 and not row.get_cell(self._tag_column):
            cells.insert(index, " ")
        return row._replace(cells=cells)

    def _decode_rows(
        self, rows: Iterable[TableRow], read_report: ReadReport, terminators: Sequence[str]
    ) -> Iterator[Sentence]:
        """Yield the sentences of `rows`. Besides the table's own boundaries, a word in `terminators` ends one."""
        columns, tag_column = self.columns, self._tag_column
        sample = [] if tag_column is None else list(map(parse_tags, columns.cells[tag_column]))
        has_bare_labels = sample.count(()) >= sum(any(tag.category for tag in tags) for tags in sample)
        requires_tag = 2 * sample.count((BLANK,)) < sample.count((OUTSIDE,))
        blank_row_ends_sentence = not columns.has_sentence_ids
        builder, current_ids = SentenceBuilder(), dict[int, str]()
        for row in chain(rows, [TableRow(0, ["-DOCSTART-"])]):
            is_blank, is_document_start = not any(row.cells), row.get_cell(0).upper() == "-DOCSTART-"
            row_ids = {index: row.get_cell(index) for index in columns.ids if row.get_cell(index)}
            has_new_id = not row_ids.items() <= current_ids.items()
            is_boundary = is_document_start or has_new_id or (is_blank and blank_row_ends_sentence)
            if builder.words and (is_boundary or builder.words[-1] in terminators):
                yield builder.build()
                builder = SentenceBuilder()
            current_ids |= row_ids
            if is_blank or is_document_start:
                continue

            cell = row.get_cell(tag_column)
            tags = parse_tags(cell)
            if not tags and has_bare_labels and not any(row.cells[(tag_column or 0) + 1 :]):
                tags = tuple(Tag("I", label) for label in cell.split("|"))
            is_tagged = bool(tags) and bool(cell or not requires_tag)
            if row.cells[0].startswith("#") and (columns.word or not is_tagged):  # A comment.
                continue
            token = row.get_cell(columns.word)
            word = token if token == " " else normalize_text(token)
            if word and is_tagged:
                builder.append(word, tags)
            elif is_tagged or row.cells == ["O"]:
                read_report.skip_row(row.line, "the token is blank", is_error=False)
            else:
                cause = f"expected a token and a tag, found {row.cells[:10]}"
                read_report.skip_row(row.line, cause, is_error=row.line > TITLE_LINES)
