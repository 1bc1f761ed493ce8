"""Text with labelled character offsets: records of any annotation tool, and brat's pairs of files.

A span is any `[start, end, label]` list, or any object with a start, an end and a label, at any depth of a record.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from harness_datasets.readers.name_matching import fold_name, normalize_text
from harness_datasets.readers.read_report import ReaderOptions, ReadReport
from harness_datasets.readers.records import Records, TextSelector
from harness_datasets.readers.sentences import Sentence, Span, remove_invisible, tokenize_annotated_text
from harness_datasets.readers.tables import normalize_heading
from harness_datasets.readers.text_files import read_lines
from harness_datasets.support.errors import InputError

START_KEYS = ("start", "startoffset", "startchar", "charstart", "begin", "beginoffset")
END_KEYS = ("end", "endoffset", "endchar", "charend")
LABEL_KEYS = ("label", "labels", "type", "tag", "category", "class", "entitytype", "entitygroup", "entity")
MAX_DEPTH = 8
OFFSET_HINT = "Offsets must count Unicode characters from 0, and the end must be exclusive."
BRAT_CONFIG_FILES = ("annotation.conf", "visual.conf", "tools.conf", "kb_shortcuts.conf")
_SECONDARY_FIELD = re.compile("predict|draft|relation|history", re.IGNORECASE)
_BRAT_ENTITY = re.compile(r"T\w*\s+(\S+) (\d+) (\d+)(;[\d; ]+)?(?:\s+(.*))?")


class _AnnotatedText(NamedTuple):
    text: str
    spans: list[tuple[int, Span]]
    """Each with the line that it is on."""


def find_spans(record: dict[str, Any]) -> dict[str, set[Span]]:
    """Return the spans in `record` by the dotted path of the field that holds them."""
    spans = defaultdict(set)
    for path, span in _walk_spans(record, ()):
        spans[".".join(path)].add(span)
    return spans


def read_annotated_records(
    open_records: Callable[[ReadReport], Records], options: ReaderOptions, read_report: ReadReport
) -> Iterator[Sentence]:
    """Yield the sentences of the records that `open_records` returns. It is called twice."""
    first_pass = open_records(ReadReport(read_report.path))
    all_paths = list(dict.fromkeys(path for _, record in first_pass for path in find_spans(record)))
    paths = _select_span_paths(all_paths, options.tag_field)
    path_error = read_report.make_field_error("tag", list(map(repr, all_paths)))
    if all_paths and not paths:
        raise path_error
    selector = TextSelector(open_records(read_report), options, read_report)

    def read_texts() -> Iterator[_AnnotatedText]:
        for line, record in selector.records:
            texts, spans_by_path = selector.select(record), find_spans(record)
            alternatives = [spans_by_path[path] for path in paths if path in spans_by_path]
            if len({frozenset(span[:3] for span in spans) for spans in alternatives}) > 1:
                raise path_error
            if _is_rejected(record):
                read_report.skip_row(line, "the annotator rejected or ignored it", is_error=False)
            elif len(texts) == 1 and isinstance(texts[0], str):
                yield _AnnotatedText(texts[0], [(line, span) for spans in alternatives[:1] for span in sorted(spans)])
            else:
                read_report.skip_row(line, "offsets need the text as one string", is_error=bool(texts or alternatives))

    yield from _tokenize_texts(read_texts(), read_report)
    all_fields, text_fields = selector.list_fields()
    top_level = {repr(path.partition(".")[0]) for path in paths}
    details = read_report.description.removeprefix(ReadReport(read_report.path).description)
    unread = [field for field in (*all_fields, *map(repr, all_paths)) if field not in top_level]
    read_report.describe("text with offsets", dict.fromkeys(unread), text=text_fields, spans=list(map(repr, paths)))
    read_report.description += details


def _select_span_paths(paths: list[str], tag_field: str) -> list[str]:
    """Return the `paths` under `tag_field`. By default, predictions are used only if there is nothing else."""
    if tag_field:
        return [path for path in paths if f"{path}.".casefold().startswith(f"{tag_field}.".casefold())]
    primary = [path for path in paths if not _SECONDARY_FIELD.search(path)]
    return primary or [path for path in paths if path.startswith("predict")]


def _walk_spans(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Span]]:
    if isinstance(value, str) and len(path) == 1 and value.startswith(("[{", "[[")):  # JSON in a cell of a table.
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if len(path) > MAX_DEPTH or not isinstance(value, list | dict) or _is_rejected(value):
        return
    if spans := _parse_spans(value) if path else []:
        yield from ((path, span) for span in spans)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _walk_spans(item, (*path, key))
    else:
        for item in value:
            yield from _walk_spans(item, path)


def _parse_spans(value: list[Any] | dict[str, Any]) -> list[Span]:
    """Return one span per label if `value` has the form of a span, or else an empty list."""
    if isinstance(value, list):
        has_label = len(value) == 3 and isinstance(value[2], str) and _parse_offset(value[2]) is None
        # A list of three strings is more likely a list of tokens.
        start, end, label = value if has_label and not isinstance(value[0], str) else (None, None, None)
        text = None
    else:
        fields = {normalize_heading(key): item for key, item in value.items() if item is not None}
        start, end, label = (
            next((fields[key] for key in keys if key in fields), None) for keys in (START_KEYS, END_KEYS, LABEL_KEYS)
        )
        text = fields.get("text")
    start, end = _parse_offset(start), _parse_offset(end)
    if start is None or end is None:
        return []
    labels = [item for item in (label if isinstance(label, list) else [label]) if isinstance(item, str | int)]
    categories = filter(None, (normalize_text(remove_invisible(str(item))) for item in labels))
    return [Span(start, end, category, text if isinstance(text, str) else "") for category in categories]


def _parse_offset(value: Any) -> int | None:
    """Return `value` as an integer if it is written as 12, 12.0 or "12", or else None."""
    match = re.fullmatch(r"(-?\d{1,12})(\.0)?", str(value)) if isinstance(value, int | float | str) else None
    return int(match[1]) if match else None


def _is_rejected(value: Any) -> bool:
    """Return whether `value` is an object that Prodigy or Label Studio marks as not accepted."""
    return isinstance(value, dict) and (value.get("answer") in ("reject", "ignore") or bool(value.get("was_cancelled")))


def _tokenize_texts(texts: Iterable[_AnnotatedText], read_report: ReadReport) -> Iterator[Sentence]:
    """Yield the sentences of `texts`. Raise InputError if the offsets do not seem to count their characters."""
    span_count, cut_words = 0, list[str]()
    for text, located_spans in texts:
        spans = []
        for line, span in located_spans:
            if cause := _get_span_error(text, span):
                raise InputError(f"{read_report.path}, {read_report.unit} {line}: {cause}. {OFFSET_HINT}")
            if _cuts_word(text, span):
                cut_words.append(f"{text[span.start : span.end][:40]!r} at {read_report.unit} {line}")
            spans.append(span)
        span_count += len(spans)
        yield from tokenize_annotated_text(text, spans)
    if cut_words:
        summary = f"{len(cut_words):,} of {span_count:,} spans start or end inside a word, such as {cut_words[0]}"
        if len(cut_words) > span_count / 4:
            raise InputError(f"{read_report.path}: {summary}. {OFFSET_HINT}")
        read_report.description += f"; {summary}"


def _get_span_error(text: str, span: Span) -> str:
    """Return why `span` does not fit `text`, or an empty string if it does."""
    if not 0 <= span.start <= span.end <= len(text):
        return f"the span from {span.start} to {span.end} does not fit a text of {len(text)} characters"
    actual = text[span.start : span.end]
    # Label Studio escapes a line break in the text that it quotes.
    if span.text and fold_name(actual) not in (fold_name(span.text), fold_name(span.text.replace("\\n", ""))):
        return f"the span from {span.start} to {span.end} is {actual[:40]!r}, but is quoted as {span.text[:40]!r}"
    if _cuts_word(text, span) and max(text[: span.start], default="") > "\uffff":
        return f"the span {actual[:40]!r} cuts a word after an emoji or rare character, so it may count UTF-16 units"
    return ""


def _cuts_word(text: str, span: Span) -> bool:
    """Return whether `span` starts or ends inside a word, with no quoted text to confirm that this is intended."""
    offsets = (offset for offset in (span.start, span.end) if 0 < offset < len(text))
    return not span.text and any(text[offset - 1].isalpha() and text[offset].islower() for offset in offsets)


def find_brat_annotations(path: Path) -> Path | None:
    """Return the `.ann` file that accompanies the text file `path`, or None."""
    annotations = path.with_suffix(".ann")
    return annotations if path.suffix == ".txt" and annotations.is_file() else None


def select_corpus_files(files: Collection[Path]) -> list[Path]:
    """Return `files` with each of brat's `.ann` files replaced by its text, and without brat's configuration."""
    selected = (
        file.with_suffix(".txt") if file.suffix == ".ann" and file.with_suffix(".txt").is_file() else file
        for file in files
        if file.name not in BRAT_CONFIG_FILES
    )
    return list(dict.fromkeys(selected)) if any(file.suffix == ".ann" for file in files) else list(files)


def read_brat_document(text_path: Path, read_report: ReadReport) -> Iterator[Sentence]:
    """Yield the sentences of `text_path`, with the entities in the `.ann` file of `read_report`."""
    read_report.description = "brat annotations"
    spans = []
    for line, row in enumerate(read_lines(read_report.path, may_be_empty=True), 1):
        if not row.startswith("T"):  # Relations, events, attributes and notes.
            continue
        if not (match := _BRAT_ENTITY.fullmatch(row.strip())):
            read_report.skip_row(line, "expected an id, a label, two offsets and the text")
        elif match[4]:
            read_report.skip_row(line, "the span is discontinuous", is_error=False)
        else:
            spans.append((line, Span(int(match[2]), int(match[3]), match[1], match[5] or "")))
    # Offsets count a CRLF as two characters, unless the line endings were converted after the annotation.
    stored = "".join(read_lines(text_path, may_be_empty=True, newline=""))
    candidates = (stored, stored.replace("\r\n", "\n"), f"\ufeff{stored}")
    text = min(candidates, key=lambda candidate: sum(bool(_get_span_error(candidate, span)) for _, span in spans))
    yield from _tokenize_texts([_AnnotatedText(text, spans)], read_report)
