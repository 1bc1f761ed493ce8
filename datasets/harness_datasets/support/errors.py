"""User errors, which are shown without a traceback."""

import traceback
from collections.abc import Collection, Iterable
from difflib import get_close_matches


class InputError(Exception):
    """An invalid file, name or option. The message names the value, the cause and the fix."""


class UnavailableError(InputError):
    """A download, model or optional package is unavailable. Work that does not need it may continue."""


def resolve_name(name: str, choices: Iterable[str], kind: str) -> str:
    """Returns the choice equal to `name`, ignoring case and dashes. Raises InputError with the nearest choices."""

    def normalize(text: str) -> str:
        return text.strip().casefold().replace("_", "-")

    choices_by_key = {normalize(choice): choice for choice in choices}
    if normalize(name) in choices_by_key:
        return choices_by_key[normalize(name)]
    nearest = [choices_by_key[match] for match in get_close_matches(normalize(name), choices_by_key)]
    hint = f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose from: {', '.join(choices_by_key.values())}."
    raise InputError(f"Unknown {kind} {name!r}. {hint if choices_by_key else 'There are none.'}")


def get_error_location(error: BaseException, files: Collection[str]) -> str:
    """Returns "FILE, line N" for the innermost traceback frame of `error` that is in `files`, or ""."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
