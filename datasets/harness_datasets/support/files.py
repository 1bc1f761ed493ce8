"""Atomic file writes."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Yields a stream whose content replaces `path` once it is complete and synced to disk.

    With `private`, the file has mode 600 from its creation. Otherwise it keeps the mode of the file that it replaces.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(
            temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)
        ) as stream:
            if path.exists() and not private:
                shutil.copymode(path, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
