"""The per-user cache of downloads and of arrays that are slow to compute.

Entries derive from private text, so no other user may read them. HARNESS_CACHE may name a directory that holds
unrelated files or serves several users, so permissions change only on this user's entries and on directories that hold
nothing else. Eviction deletes only this user's files whose names have the form that EVICTABLE_NAME matches.
"""

import json
import os
import re
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from platformdirs import user_cache_path

from harness_datasets.support.errors import InputError
from harness_datasets.support.files import atomic_write
from harness_datasets.support.hashes import compute_digest, compute_file_digest

Arrays = dict[str, np.ndarray]

LEGACY_KINDS = (
    *("chat-answers", "corpora", "datasets", "encoders", "features", "file-digests", "masked-states", "places"),
    *("plugins", "preparations", "texts"),
)
"""The subdirectories that may exist with the umask's permissions. Any other kind has always been private."""
ENTRY_NAME = re.compile(r"([0-9a-f]{24}\.?){1,2}(lru\.npz|npz|json)?|\.[0-9a-f]{32}\.partial")
EVICTABLE_SUFFIX = ".lru.npz"
EVICTABLE_NAME = re.compile(r"([0-9a-f]{24}\.){1,2}lru\.npz")
PERMANENT_KINDS = ("chat-answers", "places")
"""Never evicted: an answer was paid for, and without the name of an input the trials that read it run again."""
DEFAULT_LIMIT_GB = 10
SCANS_PER_LIMIT = 50
"""A process looks for entries to evict on its first write, and then each time that it has written 1/50 of the limit."""
GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def get_cache_root() -> Path:
    return Path(os.environ.get("HARNESS_CACHE") or user_cache_path("ese-harness")).expanduser()


def get_cache_directory(kind: str) -> Path:
    """Returns the directory for this user's entries of `kind`, and creates it with mode 700 if the cache is writable.

    If the subdirectory `kind` belongs to another user or holds unrelated files, the result is its sibling `kind-UID`.
    """
    restrict_cache_permissions()
    root = get_cache_root()
    for directory in (root / kind, root / f"{kind}-{os.geteuid()}"):
        with suppress(OSError):
            root.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
            directory.mkdir(stat.S_IRWXU, exist_ok=True)
            status = directory.stat()
            if status.st_uid == os.geteuid() and not status.st_mode & GROUP_AND_OTHERS:
                return directory
    return root / kind


def restrict_cache_permissions() -> list[Path]:
    """Revokes group and other access to existing entries. Returns the paths of those that remain exposed."""
    root, exposed = get_cache_root(), list[Path]()
    if not os.environ.get("HARNESS_CACHE"):
        with suppress(OSError):
            _revoke_access(root)
    for kind in LEGACY_KINDS:
        with suppress(OSError):
            exposed += _restrict_directory(root / kind)
    return exposed


def _restrict_directory(directory: Path) -> list[Path]:
    """Returns this user's entries in `directory` whose permissions cannot be changed, as on a read-only file system."""
    if not directory.stat().st_mode & GROUP_AND_OTHERS:
        return []
    children, exposed = list(directory.iterdir()), list[Path]()
    entries = [path for path in children if ENTRY_NAME.fullmatch(path.name) and _is_owned(path)]
    for entry in entries:
        try:
            _revoke_access(entry)
        except OSError:
            exposed.append(entry)
    if len(entries) == len(children):
        with suppress(OSError):
            _revoke_access(directory)
    return exposed


def _is_owned(path: Path) -> bool:
    """Whether `path` exists, belongs to this user and is not a symbolic link."""
    with suppress(OSError):
        return path.lstat().st_uid == os.geteuid() and not path.is_symlink()
    return False


def _revoke_access(path: Path) -> None:
    status = path.stat()
    if status.st_uid == os.geteuid() and status.st_mode & GROUP_AND_OTHERS:
        path.chmod(stat.S_IMODE(status.st_mode) & ~GROUP_AND_OTHERS)


def get_or_compute_arrays(kind: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """Returns the arrays cached under `key`, or caches and returns `compute()`. `key` must cover all its inputs."""
    arrays = load_arrays(kind, key)
    if arrays is None:
        arrays = compute()
        store_arrays(kind, key, arrays)
    return arrays


def load_arrays(kind: str, key: str) -> Arrays | None:
    """Returns the arrays cached under `key` and marks them as used, or returns None if they are missing or corrupt."""
    path = _get_entry_path(kind, key)
    arrays = _read_arrays(path)
    with suppress(OSError):
        os.utime(path)
    return arrays


def store_arrays(kind: str, key: str, arrays: Mapping[str, np.ndarray]) -> None:
    """Caches `arrays` under `key`, and evicts the least recently used other entries that exceed the size limit."""
    path, limit = _get_entry_path(kind, key), get_cache_limit()
    _write_arrays(path, arrays)
    with suppress(OSError):
        _EVICTOR.record_write(path, limit)


def list_keys(kind: str, prefix: str) -> list[str]:
    """Returns the keys of the evictable entries of `kind` that start with `prefix`."""
    paths = get_cache_directory(kind).glob(f"{prefix}*{EVICTABLE_SUFFIX}")
    return [path.name.removesuffix(EVICTABLE_SUFFIX) for path in paths]


def get_cache_limit() -> float:
    """Returns the number of bytes that the evictable entries may take."""
    value = os.environ.get("HARNESS_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(value) >= 0:
            return float(value) * 10**9
    raise InputError(f"HARNESS_CACHE_GB must be a number of gigabytes, such as 10 or 0.5, got {value!r}.")


def _get_entry_path(kind: str, key: str) -> Path:
    return get_cache_directory(kind) / (key + (".npz" if kind in PERMANENT_KINDS else EVICTABLE_SUFFIX))


@dataclass
class _Evictor:
    unscanned_bytes: float = float("inf")
    """Written by this process since its last scan of the cache."""

    def record_write(self, new_entry: Path, limit: float) -> None:
        """Deletes the least recently used entries, except `new_entry`, until the rest take at most `limit` bytes."""
        self.unscanned_bytes += new_entry.stat().st_size
        if self.unscanned_bytes < limit / SCANS_PER_LIMIT:
            return
        self.unscanned_bytes = 0
        statuses = {}
        for path in get_cache_root().glob(f"*/*{EVICTABLE_SUFFIX}"):
            with suppress(OSError):  # Another process may have evicted it.
                if EVICTABLE_NAME.fullmatch(path.name) and _is_owned(path):
                    statuses[path] = path.stat()
        total = sum(status.st_size for status in statuses.values())
        for path in sorted(statuses, key=lambda path: statuses[path].st_mtime_ns):
            if total > limit and path != new_entry:
                with suppress(OSError):
                    path.unlink(missing_ok=True)
                    total -= statuses[path].st_size


_EVICTOR = _Evictor()


def _read_arrays(path: Path) -> Arrays | None:
    """Returns the arrays in `path`, or None if the file is missing or corrupt."""
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
            return dict(stored)
    except (OSError, ValueError, EOFError, BadZipFile):
        return None


def _write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes `arrays` to `path` with mode 600. Ignores OSError, as from a full or read-only file system."""
    # Not `np.savez`, which takes arrays named `file` or `allow_pickle` for its own arguments.
    with suppress(OSError), atomic_write(path, private=True) as stream, ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def get_or_compute_json(kind: str, key: str, compute: Callable[[], object]) -> Any:
    """Like `get_or_compute_arrays`, for a JSON value."""
    return json.loads(get_or_compute_arrays(kind, key, lambda: _encode_json(compute()))["json"].tobytes())


def get_cached_file_digest(file: Path) -> str:
    """Returns the file's SHA-256. Hashing weights takes a second, so it is repeated only when the file changes."""
    status = file.stat()
    key = compute_digest(str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return str(
        get_or_compute_arrays("file-digests", key, lambda: {"digest": np.array(compute_file_digest(file))})["digest"]
    )


def load_json(kind: str, key: str) -> Any:
    """Returns the JSON value that is cached under `key`, or None."""
    arrays = load_arrays(kind, key)
    return json.loads(arrays["json"].tobytes()) if arrays else None


def store_json(kind: str, key: str, value: object) -> None:
    """Caches `value` under `key`, replacing any earlier value."""
    store_arrays(kind, key, _encode_json(value))


def _encode_json(value: object) -> Arrays:
    return {"json": np.frombuffer(json.dumps(value, separators=(",", ":")).encode(), np.uint8)}
