"""Writes a lexicon's members as spaCy EntityRuler patterns, and their mentions as annotations."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.expansion.options import ExpandOptions
from harness.expansion.passages import Passage
from harness.expansion.rows import LexiconRow
from harness_datasets.readers.name_matching import normalize_text
from harness_datasets.readers.text_files import read_lines
from harness_datasets.support.errors import InputError
from harness_datasets.support.files import atomic_write

PATTERN_KEYS = [{"label", "pattern", "id"}]
ANNOTATION_KEYS = [{"text", "spans", "label", "meta"}, {"data", "predictions"}]
_LINE_SEPARATOR_ESCAPES = {code_point: f"\\u{code_point:04x}" for code_point in (0x85, 0x2028, 0x2029)}


def check_export_paths(options: ExpandOptions) -> None:
    """Raise InputError if an export would replace a file that is no earlier export."""
    exports = {
        "--spacy-patterns": (options.spacy_patterns, PATTERN_KEYS),
        "--annotations": (options.annotations, ANNOTATION_KEYS),
    }
    for flag, (path, expected_keys) in exports.items():
        if path and path.exists() and not _has_only_records(path, expected_keys):
            raise InputError(f"{flag} {path} exists and holds something else, so it is not replaced.")


def _has_only_records(path: Path, expected_keys: list[set[str]]) -> bool:
    lines = (line.strip("[],\n") for line in read_lines(path, may_be_empty=True))
    with suppress(ValueError, AttributeError):
        return all(set(json.loads(line).keys()) in expected_keys for line in lines if line)
    return False


def write_ruler_patterns(
    path: Path, members: Sequence[LexiconRow], passages: Iterable[Passage], sentence_case_terms: Collection[str]
) -> None:
    """Write a phrase pattern for each spelling that `members` have in `passages`, and for its case variants."""
    spellings = [{row.entity: None} for row in members]
    for passage in passages:
        for start, end, entity in passage.spans:
            spellings[entity][passage.text[start:end]] = None
    for row, row_spellings in zip(members, spellings, strict=True):
        if row.entity in sentence_case_terms:
            row_spellings[row.entity.lower()] = None
    patterns = (
        {"label": row.category, "pattern": pattern, "id": row.entity}
        for row, row_spellings in zip(members, spellings, strict=True)
        for pattern in dict.fromkeys(_generate_case_variants(row_spellings))
    )
    _write_records(path, patterns)


def _generate_case_variants(spellings: Iterable[str]) -> Iterator[str]:
    """Yield `spellings` and the forms that other texts may have. Capitals are never lowered: "US" is not "us"."""
    for spelling in spellings:
        normalized = normalize_text(spelling)
        yield from (spelling, normalized, normalized.upper())
        if normalized.islower():
            yield from (normalized.capitalize(), normalized.title())


def write_annotations(path: Path, members: Sequence[LexiconRow], passages: Iterable[Passage]) -> None:
    """Write a record for each of `passages`: for doccano and Prodigy, or for Label Studio if `path` ends in .json."""
    make_record = _make_label_studio_task if path.suffix == ".json" else _make_span_record
    _write_records(path, (make_record(passage, members) for passage in passages))


def _make_span_record(passage: Passage, members: Sequence[LexiconRow]) -> dict[str, Any]:
    return {
        "text": passage.text,
        "spans": [
            {"start": start, "end": end, "label": members[entity].category, "entity": members[entity].entity}
            for start, end, entity in passage.spans
        ],
        "label": [[start, end, members[entity].category] for start, end, entity in passage.spans],
        "meta": {"source": str(passage.path), "line": passage.line},
    }


def _make_label_studio_task(passage: Passage, members: Sequence[LexiconRow]) -> dict[str, Any]:
    values = (
        {"start": start, "end": end, "text": passage.text[start:end], "labels": [members[entity].category]}
        for start, end, entity in passage.spans
    )
    result = [{"from_name": "label", "to_name": "text", "type": "labels", "value": value} for value in values]
    data = {"text": passage.text, "source": str(passage.path), "line": passage.line}
    return {"data": data, "predictions": [{"result": result}]}


def _write_records(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """Write one record per line, inside an array if `path` ends in .json."""
    opening, separator, closing = (b"[\n", b",\n", b"\n]\n") if path.suffix == ".json" else (b"", b"\n", b"\n")
    with atomic_write(path.resolve()) as stream:
        stream.write(opening)
        for index, record in enumerate(records):
            line = json.dumps(record, ensure_ascii=False).translate(_LINE_SEPARATOR_ESCAPES).encode(errors="replace")
            stream.write(separator + line if index else line)
        stream.write(closing)
