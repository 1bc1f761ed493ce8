"""The review marks that a user puts on the rows of a list."""

from collections.abc import Iterable, Sequence
from enum import Enum
from pathlib import Path

from harness_datasets.readers.name_matching import fold_label
from harness_datasets.readers.tables import normalize_heading
from harness_datasets.support.errors import InputError

_MARK_HEADINGS = "mark marks status decision verdict review answer judgement judgment accepted accept approved keep"
MARK_HEADINGS = tuple(_MARK_HEADINGS.split())
NOTE_HEADING_PREFIXES = ("note", "comment", "remark")


class ReviewMark(Enum):
    SEED = "seed"
    ACCEPTED = "accepted accept a yes y ok keep good correct true 1 + ✓ ✔ 是 对 approve approved include valid"
    REJECTED = (
        "rejected reject r no n drop bad wrong false 0 - ✗ ✘ 否 错 "
        "incorrect invalid exclude excluded remove delete discard declined denied"
    )
    NO_CATEGORY = "none junk never"
    UNDECIDED = "? maybe unsure ignore ignored skip skipped pending"


MEMBER_MARKS = (ReviewMark.SEED, ReviewMark.ACCEPTED)
REJECTING_MARKS = (ReviewMark.REJECTED, ReviewMark.NO_CATEGORY)
_MARK_BY_TEXT = {"": ReviewMark.UNDECIDED} | {
    text: review_mark for review_mark in ReviewMark for text in review_mark.value.split()
}


def parse_review_mark(text: str) -> ReviewMark | None:
    return _MARK_BY_TEXT.get(fold_label(text))


def resolve_marks(cells: Sequence[str], location: str) -> str:
    """Return the first non-empty one of a row's mark `cells`. Raise InputError if it is unknown or contradicted."""
    mark = next((cell for cell in cells if cell.strip()), "")
    if parse_review_mark(mark) is None:
        raise InputError(f"{location}: the mark {mark!r} is not clear. Write accepted, rejected, junk, ? or nothing.")
    accepting = [cell for cell in cells if parse_review_mark(cell) in MEMBER_MARKS]
    rejecting = [cell for cell in cells if parse_review_mark(cell) in REJECTING_MARKS]
    if accepting and rejecting:
        raise InputError(f"{location}: the row is marked both {accepting[0]!r} and {rejecting[0]!r}. Keep one mark.")
    return mark


def check_no_unread_marks(path: Path, heading: str, cells: Iterable[str]) -> None:
    """Raise InputError if the `cells` under `heading` look like marks, but the heading does not say what they mean."""
    name, values = normalize_heading(heading), [fold_label(cell) for cell in cells if cell.strip()]
    if not values or name in MARK_HEADINGS or name.startswith(NOTE_HEADING_PREFIXES):
        return
    marks = [value for value in values if parse_review_mark(value)]
    mark_words = [value for value in marks if len(value) > 1]
    is_rejection_flag = len(name) > 2 and parse_review_mark(name) in REJECTING_MARKS  # Such as "exclude", with "x".
    has_only_marks = len(marks) == len(values) and set(marks) - {"1", "-"}
    if is_rejection_flag or has_only_marks or 2 * len(mark_words) > len(values) or {"reject", "rejected"} & set(marks):
        raise InputError(f"{path}: {heading!r} may hold marks. Call it mark if yes means keep, or else notes.")
