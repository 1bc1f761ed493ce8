"""Decoding of user-supplied files into lines and JSON values."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from harness_datasets.readers.size_limit import check_text_size, is_gzip
from harness_datasets.support.errors import InputError

ARCHIVE_SUFFIXES = (".bz2", ".xz", ".lzma", ".zst", ".lz4", ".zip", ".7z", ".rar", ".tgz")
SAMPLE_CHARACTERS = 60_000
MAX_LINE_LENGTH = 2**24  # Longer lines are yielded in parts, which bounds memory for files without line breaks.


def read_lines(
    path: Path,
    *,
    may_be_empty: bool = False,
    errors: str = "surrogateescape",
    newline: str | None = None,
    check_size: bool = True,
) -> Iterator[str]:
    """Yield the lines of the UTF-8 file `path`, which may be gzipped. `errors` and `newline` are those of `open`."""
    if path.suffix.lower() in ARCHIVE_SUFFIXES:
        raise InputError(f"{path} is compressed in a format other than gzip. Extract it first.")
    opener = gzip.open if is_gzip(path) else open
    is_empty = True
    try:
        if check_size:
            check_text_size([path])
        with opener(path, "rt", encoding="utf-8-sig", errors=errors, newline=newline) as stream:
            for line_number, line in enumerate(iter(partial(stream.readline, MAX_LINE_LENGTH), ""), 1):
                if "\0" in line:
                    raise InputError(
                        f"{path}, line {line_number}: the file is binary or UTF-16. Save it as UTF-8 text."
                    )
                if not line.isascii():
                    line.encode()  # Fails on the bytes that did not decode, now that their line is known.
                is_empty = is_empty and line.isspace()
                yield line
    except UnicodeEncodeError:
        raise InputError(f"{path}, line {line_number}: the text is not UTF-8. Save the file as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if is_empty and not may_be_empty:
        raise InputError(f"{path} is empty.")


def peek_sample[T](items: Iterable[T], size: Callable[[T], int]) -> tuple[list[T], Iterator[T]]:
    """Return the first `items`, up to a total `size` of SAMPLE_CHARACTERS, and an iterator over all of the items."""
    items, sample, total = iter(items), [], 0
    while total < SAMPLE_CHARACTERS and (batch := list(islice(items, 2))):
        sample += batch
        total += sum(map(size, batch)) + len(batch)
    return sample, chain(sample, items)


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path` without compression: ".csv" for both a.csv and a.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def list_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the non-hidden files under it, sorted by name."""
    if not path.exists():
        raise InputError(f"There is no file or directory {path}.")
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} is a pipe or a device, which cannot be read twice. Save it to a file first.")
    files = sorted(
        file
        for file in path.rglob("*")
        if file.is_file()
        and file.name.lower() not in ("thumbs.db", "desktop.ini")
        and not any(part.startswith((".", "~$", "__MACOSX")) for part in file.relative_to(path).parts)
    )
    if not files:
        raise InputError(f"The directory {path} has no files.")
    return files


def looks_like_path(source: str) -> bool:
    return bool(set(source) & set("/\\.")) or (bool(source) and Path(source).exists())


def read_json(
    path: Path, *, by_line: bool, skip: Callable[[int, str], None] | None = None, **options: Any
) -> Iterator[tuple[int, Any]]:
    """Yield (line number, value) for each line of `path` if `by_line`, or else for the whole file."""
    for line_number, text in enumerate(read_lines(path) if by_line else ["".join(read_lines(path))], 1):
        try:
            if not text.isspace():
                yield line_number, json.loads(text, **options)
        except RecursionError:
            raise InputError(f"{path}, line {line_number}: the JSON is nested too deeply.") from None
        except json.JSONDecodeError as error:
            if not (skip and by_line):
                line = line_number if by_line else error.lineno
                raise InputError(f"{path}, line {line}: not valid JSON ({error.msg}).") from None
            skip(line_number, "not valid JSON")
