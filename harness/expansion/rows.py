"""Lexicon rows and the merging of their review marks."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from harness_datasets.readers.name_matching import fold_label, fold_name
from harness_datasets.readers.review_marks import MEMBER_MARKS, REJECTING_MARKS, ReviewMark, parse_review_mark
from harness_datasets.support.errors import InputError


@dataclass(frozen=True)
class LexiconRow:
    category: str
    entity: str
    mark: str = ""
    """The review mark, verbatim."""
    rank: int | None = None
    score: float | None = None
    iteration: int | None = None
    patterns: tuple[str, ...] = ()
    example: str = ""
    mention_count: int | None = None
    notes: dict[str, str] = field(default_factory=dict)
    """The cells of the columns that the user added."""
    source_location: str = field(default="", compare=False)
    """The file and line that the row was read from."""
    original: "LexiconRow | None" = field(default=None, compare=False)
    """The category, entity and mark that the row was written with, if its file has that backup."""

    @property
    def verdict(self) -> ReviewMark:
        return parse_review_mark(self.mark) or ReviewMark.UNDECIDED

    @property
    def key(self) -> tuple[str, str]:
        return fold_label(self.category), fold_name(self.entity)

    @property
    def is_member(self) -> bool:
        return self.verdict in MEMBER_MARKS

    @property
    def is_rejected(self) -> bool:
        return self.verdict in REJECTING_MARKS

    @property
    def is_from_seed_list(self) -> bool:
        return self.verdict == ReviewMark.SEED and self.iteration == 0

    @property
    def is_generated(self) -> bool:
        """Whether `expand` wrote the row, as opposed to the user."""
        return self.iteration is not None or self.score is not None or self.original is not None

    @property
    def is_edited(self) -> bool:
        """Whether the row has a mark or a note. A round replaces only the other rows."""
        return bool(self.mark) or any(self.notes.values())


def merge_rows(rows: Iterable[LexiconRow]) -> list[LexiconRow]:
    """Return the edited `rows`, deduplicated by key, with one spelling per category.

    An accepted or rejected mark takes precedence over `seed`, and `seed` over `?` unless that replaced it.
    """
    priority = {
        ReviewMark.UNDECIDED: 0,
        ReviewMark.SEED: 1,
        ReviewMark.ACCEPTED: 2,
        ReviewMark.REJECTED: 2,
        ReviewMark.NO_CATEGORY: 3,
    }

    def get_priority(row: LexiconRow) -> tuple[int, bool]:
        is_doubted_seed = row.verdict == ReviewMark.UNDECIDED and row.mark and row.iteration == 0
        return priority[ReviewMark.SEED if is_doubted_seed else row.verdict], bool(row.mark)

    merged: dict[tuple[str, str], LexiconRow] = {}
    category_spellings: dict[str, str] = {}
    for row in rows:
        if not row.is_edited:
            continue
        previous = merged.get(row.key, row)
        if (previous.verdict == ReviewMark.ACCEPTED and row.is_rejected) or (
            row.verdict == ReviewMark.ACCEPTED and previous.is_rejected
        ):
            raise InputError(
                f"{row.source_location}: {row.entity!r} is marked {row.mark!r} here and {previous.mark!r} in "
                f"{previous.source_location}. Make the two agree, or delete the file that is out of date."
            )
        preferred = max(row, previous, key=get_priority)
        notes = {
            column: _merge_notes(previous.notes.get(column, ""), row.notes.get(column, ""))
            for column in previous.notes | row.notes
        }
        category = category_spellings.setdefault(row.key[0], row.category)
        merged[row.key] = replace(preferred, category=category, notes=notes)
    return list(merged.values())


def _merge_notes(first: str, second: str) -> str:
    if first in second:
        return second
    return first if second in first else f"{first}; {second}"
