"""Corpora of any format, as blocks of plain text or as tagged sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harness_datasets.readers.annotations import (
    find_brat_annotations,
    find_spans,
    read_annotated_records,
    read_brat_document,
    select_corpus_files,
)
from harness_datasets.readers.formats import open_corpus
from harness_datasets.readers.hyphenation import join_split_words
from harness_datasets.readers.markdown import MARKDOWN_SUFFIXES, looks_like_markdown, render_markdown
from harness_datasets.readers.read_report import (
    DEFAULT_READER_OPTIONS,
    NoteCallback,
    ReaderOptions,
    ReadReport,
    emit_reports,
)
from harness_datasets.readers.records import Records, TextSelector
from harness_datasets.readers.sentences import Sentence, Span, remove_invisible
from harness_datasets.readers.size_limit import check_text_size
from harness_datasets.readers.tagged import TokenTable
from harness_datasets.readers.text_files import get_format_suffix, peek_sample, read_lines
from harness_datasets.support.errors import InputError
from harness_datasets.text.markup import strip_markup
from harness_datasets.text.segmentation import is_wrapped, join_words, unwrap_lines

BLOCK_CHARACTERS = 1_000_000
SPAN_SEARCH_RECORDS = 100_000
"""A file is annotated if one of its first records has a span."""
UNTAGGED_CAUSE = (
    "is not a tagged corpus: it has neither a tag, such as B-PER or O, for each token, nor spans with character "
    "offsets. Tags that are numbers must be replaced by their names."
)
_NESTED = re.compile(r"""\[*\{\s*["'].*}]*|\[(["']).*\1,? ?\1.*\1]""", re.DOTALL)  # JSON or a list in a cell.


class Document(NamedTuple):
    """The text of a record's field, of a tagged sentence, or of a block of a text file's paragraphs."""

    path: Path
    line: int | None
    """Where it starts, or its position in a JSON array. None if that is unknown, as after the removal of markup."""
    original: str
    """Without markup, but otherwise as in the file."""
    text: str
    """Also normalised and unwrapped, so that every line break is a sentence boundary."""
    is_record: bool


def read_documents(
    files: Sequence[Path], options: ReaderOptions = DEFAULT_READER_OPTIONS, note: NoteCallback | None = None
) -> Iterator[Document]:
    """Yield the documents in `files`. `note` receives a report of how the files were read."""
    check_text_size(files)
    read_reports = list(map(ReadReport, select_corpus_files(files)))
    for read_report in read_reports:
        content = open_corpus(read_report, options)
        if isinstance(content, TokenTable):
            if len(options.text_fields) > 1:
                raise InputError(f"{read_report.path} has one token a row, so --text-field can name only one column.")
            for sentence in content.read_sentences(read_report):
                text = sentence.get_span_text(Span(0, len(sentence.words), ""))
                yield Document(read_report.path, None, text, remove_invisible(text), is_record=True)
        else:
            texts = _read_blocks(read_report.path) if content is None else _extract_texts(content, options, read_report)
            yield from _clean_texts(texts, options, read_report, is_record=content is not None)
    emit_reports(read_reports, note)


def read_texts(
    files: Sequence[Path], options: ReaderOptions = DEFAULT_READER_OPTIONS, note: NoteCallback | None = None
) -> Iterator[str]:
    """Yield the `text` of each document in `files`."""
    return (document.text for document in read_documents(files, options, note))


def read_tagged(
    files: Sequence[Path], options: ReaderOptions = DEFAULT_READER_OPTIONS, note: NoteCallback | None = None
) -> Iterator[Sentence]:
    """Yield the sentences of `files`, each of which has tagged tokens or text with labelled offsets."""
    check_text_size(files)

    def open_records(read_report: ReadReport) -> Records:
        records = open_corpus(read_report, options)
        if records is None or isinstance(records, TokenTable):
            raise InputError(f"{read_report.path} {UNTAGGED_CAUSE}")
        return records

    read_reports = []
    for file in select_corpus_files(files):
        annotations = find_brat_annotations(file)
        read_report = ReadReport(annotations or file)
        if annotations:
            yield from read_brat_document(file, read_report)
        elif table := _open_tagged_table(read_report, options):
            if len(table.columns.selected_tags) != 1:
                raise read_report.make_field_error("tag", [table.columns.titles[i] for i in table.columns.tags])
            yield from table.read_sentences(read_report)
        elif _has_spans(file):
            read_report = ReadReport(file)
            yield from read_annotated_records(open_records, options, read_report)
        else:
            raise InputError(f"{file} {UNTAGGED_CAUSE}")
        read_reports.append(read_report)
    emit_reports(read_reports, note)


def is_tagged(path: Path) -> bool:
    """Return whether `path` has tagged tokens or text with labelled offsets."""
    if find_brat_annotations(path):
        return True
    return bool(_open_tagged_table(ReadReport(path), DEFAULT_READER_OPTIONS)) or _has_spans(path)


def read_tagged_names(files: Sequence[Path], options: ReaderOptions = DEFAULT_READER_OPTIONS) -> list[str]:
    """Return the distinct tagged spans in `files`, or an empty list unless every file has tagged tokens."""
    if not all(_open_tagged_table(ReadReport(file), options) for file in select_corpus_files(files)):
        return []
    sentences = read_tagged(files, options)
    return list(dict.fromkeys(sentence.get_span_text(span) for sentence in sentences for span in sentence.spans))


def _open_tagged_table(read_report: ReadReport, options: ReaderOptions) -> TokenTable | None:
    table = open_corpus(read_report, options)
    return table if isinstance(table, TokenTable) and table.columns.tags else None


def _has_spans(path: Path) -> bool:
    # With a column number as the text field, a table needs no known heading.
    read_report = ReadReport(path)
    records = open_corpus(read_report, ReaderOptions(text_field="1"))
    if records is None or isinstance(records, TokenTable):
        return False
    with suppress(InputError):  # The reader of the file's actual layout reports its malformed rows.
        return any(find_spans(record) for _, record in islice(records, SPAN_SEARCH_RECORDS))
    return False


def _read_blocks(path: Path) -> Iterator[tuple[int, str]]:
    """Yield blocks of about BLOCK_CHARACTERS, with their first line numbers. Each ends at a paragraph if it can."""
    lines, size, first_line = [], 0, 1
    for line in read_lines(path, may_be_empty=True):
        lines.append(line)
        size += len(line)
        if size > BLOCK_CHARACTERS * (1 if line.isspace() or line.endswith((".\n", ">\n")) else 2):
            yield first_line, (block := "".join(lines))
            lines, size, first_line = [], 0, first_line + block.count("\n")
    yield first_line, "".join(lines)


def _extract_texts(records: Records, options: ReaderOptions, read_report: ReadReport) -> Iterator[tuple[int, str]]:
    selector = TextSelector(records, options, read_report)
    for position, (line, record) in enumerate(selector.records):
        texts = selector.select(record)
        if not texts:
            read_report.skip_row(line, "there is no text", is_error=False)
        for text in texts:
            if isinstance(text, list) and all(isinstance(part, str) for part in text):
                are_tokens = 4 * sum(" " in part.strip() for part in text) < len(text)
                text = join_words([*filter(None, text)]) if are_tokens else "\n\n".join(text)
            if isinstance(text, bytes):
                raise InputError(f"{read_report.path}: the text column is binary. Store it as strings.")
            if not (isinstance(text, dict | list) or _NESTED.fullmatch(str(text))):
                yield line, str(text)
            elif position:
                read_report.skip_row(line, "the text is nested data")
            else:
                raise InputError(f"{read_report.path}: the text is nested data. Give flat records as JSON Lines.")
    all_fields, text_fields = selector.list_fields()
    read_report.describe("records", all_fields, text=text_fields)


def _clean_texts(
    texts: Iterable[tuple[int, str]], options: ReaderOptions, read_report: ReadReport, is_record: bool
) -> Iterator[Document]:
    """Yield a document for each (line number, text), without markup or hard wraps."""
    has_markup = False
    is_markdown = get_format_suffix(read_report.path) in MARKDOWN_SUFFIXES

    def remove_markup(numbered_text: tuple[int, str]) -> tuple[int | None, str]:
        nonlocal has_markup
        line, source = numbered_text
        text = strip_markup(render_markdown(source) if is_markdown or looks_like_markdown(source) else source)
        has_markup = has_markup or text.split() != source.split()
        return line if is_record or text == source else None, text

    numbered_sample, originals = peek_sample(map(remove_markup, texts), lambda numbered: len(numbered[1]))
    sample = [remove_invisible(text) for _, text in numbered_sample]
    should_join = options.lines == "join" or (not options.lines and is_wrapped(sample))
    for line, original in originals:
        text = original if options.lines == "keep" else join_split_words(original, is_wrapped=should_join)
        text = remove_invisible(text)
        if should_join:
            text = unwrap_lines(text, include_lists=bool(options.lines))
        yield Document(read_report.path, line, original, text, is_record)
    if has_markup:
        read_report.description += "; markup removed"
    if should_join:
        read_report.description += "; wrapped lines joined (see --lines)"
    elif any("\n" in text.strip() for text in sample):
        read_report.description += "; lines kept apart (see --lines)"
