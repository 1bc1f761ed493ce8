"""Reader options, and the report of how each file was read."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness_datasets.support.errors import InputError, resolve_name

NoteCallback = Callable[[str], object]
MAX_MALFORMED_FRACTION = 0.01


@dataclass(frozen=True, kw_only=True)
class ReaderOptions:
    """Options that resolve ambiguities in a corpus. A field is a name or a 1-based column number."""

    format: str = ""
    text_field: str | Sequence[str] = ""
    tag_field: str = ""
    lines: str = ""

    def __post_init__(self) -> None:
        for name, choices in {"format": ("text", "table", "json"), "lines": ("join", "keep")}.items():
            if value := getattr(self, name):
                object.__setattr__(self, name, resolve_name(value, choices, f"--{name} choice"))

    @property
    def text_fields(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.text_field] if isinstance(self.text_field, str) else self.text_field))


DEFAULT_READER_OPTIONS = ReaderOptions()


class ReadReport:
    unit = "line"

    def __init__(self, path: Path, description: str = "plain text") -> None:
        self.path = path
        self.description = description
        self.skipped_count = 0
        self.error_count = 0
        self.first_skipped = ""

    def describe(self, kind: str, fields: Iterable[str], **roles: Sequence[str]) -> None:
        unread = [field for field in fields if not any(field in used for used in roles.values())]
        parts = {f"{role} in": used for role, used in roles.items()} | {"not read:": unread}
        self.description = kind + "".join(f"; {prefix} {', '.join(used)}" for prefix, used in parts.items() if used)

    def make_field_error(self, role: str, fields: Sequence[str]) -> InputError:
        option = f"--{role}-field, or in a dataset as PATH:{role}_field=NAME"
        return InputError(f"{self.path}: which field holds the {role}? Name one of {', '.join(fields)} with {option}.")

    def skip_row(self, line: int, cause: str, *, is_error: bool = True) -> None:
        """Count a skipped row. Raise InputError if malformed rows exceed 2 plus 1% of the lines read."""
        self.skipped_count += 1
        if is_error:
            self.error_count += 1
        self.first_skipped = self.first_skipped or f"{self.path.name}, {self.unit} {line}: {cause}"
        limit = int(2 + MAX_MALFORMED_FRACTION * line)
        if self.error_count > limit:
            raise InputError(
                f"{self.path}, {self.unit} {line}: {cause}. "
                f"Too many rows are malformed: {self.error_count} so far, and the limit is {limit}."
            )


def emit_reports(read_reports: list[ReadReport], note: NoteCallback | None) -> None:
    """Call `note` once per distinct description in `read_reports`, with the number of skipped rows."""
    by_description = defaultdict(list)
    for read_report in read_reports:
        by_description[read_report.description].append(read_report)
    for description, group in by_description.items():
        files = group[0].path.name + (f" and {len(group) - 1:,} more" if group[1:] else "")
        skipping = [item for item in group if item.skipped_count]
        skip_summary = (
            f" Rows skipped: {sum(item.skipped_count for item in skipping):,}, as at {skipping[0].first_skipped}."
            if skipping
            else ""
        )
        if note:
            note(f"Read {files} as {description}.{skip_summary}")
