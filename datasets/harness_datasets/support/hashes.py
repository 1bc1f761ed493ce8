"""Content hashes that identify graphs, feature tables, configs and files."""

import hashlib
import json
from pathlib import Path

import numpy as np

from harness_datasets.support.errors import InputError


def compute_digest(*parts: object) -> str:
    """Returns a hash of arrays, bytes and JSON values that is independent of the machine and of key order."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            content = f"{part.dtype.str}{part.shape}".encode() + part.tobytes()
        elif isinstance(part, bytes):
            content = part
        else:
            content = json.dumps(part, sort_keys=True).encode()
        hasher.update(len(content).to_bytes(8))
        hasher.update(content)
    return hasher.hexdigest()[:24]


def compute_file_digest(path: Path) -> str:
    """Returns the SHA-256 of the file at `path`, reading it in blocks."""
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
