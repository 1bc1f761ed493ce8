"""The limit on the uncompressed size of a user's files, checked before they are parsed."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness_datasets.readers.parquet import is_parquet, read_batches
from harness_datasets.support.cache import get_or_compute_json
from harness_datasets.support.errors import InputError
from harness_datasets.support.hashes import compute_digest

MAX_TEXT_BYTES = 2_000_000_000
"""Token positions are 32-bit, and a token takes at least one byte."""
MAX_GZIP_RATIO = 1032
"""The highest compression ratio that DEFLATE can reach."""
CHUNK_BYTES = 2**18


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def check_text_size(files: Sequence[Path]) -> None:
    """Raise InputError if `files` together exceed MAX_TEXT_BYTES when they are decompressed."""
    stored_size = sum(file.stat().st_size for file in files)
    if stored_size * MAX_GZIP_RATIO <= MAX_TEXT_BYTES and not any(map(is_parquet, files)):
        return
    total = 0
    for file in files:
        total += _get_uncompressed_size(file)
        if total > MAX_TEXT_BYTES:
            subject = f"{file} has" if file == files[0] else f"{file} and the files before it have"
            raise InputError(f"{subject} more than {MAX_TEXT_BYTES / 10**9:g} GB of text. Use a part of it.")


def _get_uncompressed_size(path: Path) -> int:
    """Return the size of the content of `path`. Decompression stops once it exceeds MAX_TEXT_BYTES."""
    status = path.stat()
    if not (is_gzip(path) or is_parquet(path)):
        return status.st_size

    def measure_size() -> int:
        total = 0
        for size in _read_chunk_sizes(path):
            total += size
            if total > MAX_TEXT_BYTES:
                break
        return total

    if is_gzip(path) and status.st_size < CHUNK_BYTES:  # Faster than a cache lookup.
        return measure_size()
    key = compute_digest(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, MAX_TEXT_BYTES)
    return int(get_or_compute_json("file-sizes", key, measure_size))


def _read_chunk_sizes(path: Path) -> Iterator[int]:
    """Decompress `path`: gzip's trailer has only the last member's size modulo 4 GB, and Parquet's omits repeats."""
    if is_parquet(path):
        yield from (batch.nbytes for batch in read_batches(path))
        return
    # The reader reports a corrupt file.
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            yield len(chunk)
