"""The state of an input on this machine. An input is named `KIND:SUBJECT`.

`path` is a file's content, or the existence of anything else. `listing` is the names in a directory, and `tree` the
content of all files below it. `variables` is the values of those in a list that are set, and `library` a version.
"""

import os
import stat
import sysconfig
from contextlib import suppress
from itertools import islice
from pathlib import Path

from harness_datasets.fingerprint.module_origin import get_library_version
from harness_datasets.support.cache import get_cache_root, get_cached_file_digest
from harness_datasets.support.errors import InputError
from harness_datasets.support.hashes import compute_digest, compute_file_digest
from harness_methods.contract import OUTPUT_DIRECTORY_PREFIX

ABSENT, OUTPUT = "absent", "output"
"""The states of what does not exist, and of what the method itself writes, such as its log."""
PLUGIN_DIRECTORY = "{plugin}"
"""Starts a path below the plugin's own directory, so that a copy of the plugin is checked against its own files."""
SYSTEM_DIRECTORIES = ("/dev", "/etc", "/proc", "/run", "/sys", "/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/lib")
STANDARD_LIBRARY = sysconfig.get_path("stdlib")
CACHE_NAMES = frozenset({"__pycache__", ".git", ".triton", ".nv", "matplotlib", "torch_extensions"})
CODE_SUFFIXES = (".py", ".pyc", ".nbc", ".nbi", ".lock")
MAX_TREE_ENTRIES = 100_000
MIN_CACHED_BYTES = 2**24
"""The hash of a larger file is cached until the file is modified."""


def read_state(name: str, plugin_directory: str = "") -> str:
    """Return a hash of the input `name` as this process sees it, or ABSENT."""
    kind, _, subject = name.partition(":")
    if kind == "variables":
        return compute_digest(
            subject, {variable: os.environ[variable] for variable in subject.split() if variable in os.environ}
        )
    if kind == "library":
        return get_library_version(subject) or ABSENT
    path = _get_path(name, plugin_directory)
    with suppress(InputError, OSError):
        if path.is_file():
            return _hash_file(path)
        if kind == "listing":
            return compute_digest(sorted(entry.name for entry in path.iterdir() if entry.name not in CACHE_NAMES))
        if kind == "tree" and path.is_dir():
            return compute_digest([[str(file.relative_to(path)), _hash_file(file)] for file in _list_files(path)])
        return "exists" if path.exists() else ABSENT
    return ABSENT


def read_signature(name: str, plugin_directory: str) -> object:
    """Return a value that changes when the path `name` is written to, or None if it is absent. No content is read."""
    path = _get_path(name, plugin_directory)
    with suppress(OSError):
        if name.startswith("tree:") and path.is_dir():
            return [(file, file.stat().st_ctime_ns) for file in _list_files(path)]
        status = path.stat()
        is_bare_directory = name.startswith("path:") and stat.S_ISDIR(status.st_mode)
        return "exists" if is_bare_directory else (status.st_ino, status.st_size, status.st_ctime_ns)
    return None


def describe_input(name: str) -> str:
    """Return `name` as a message gives it."""
    kind, _, subject = name.partition(":")
    if kind == "variables":
        return "an environment variable that it names"
    return f"the library {subject}" if kind == "library" else subject.removeprefix(f"{PLUGIN_DIRECTORY}/")


def is_data(path: str) -> bool:
    """Return whether the absolute `path` can hold a user's data, as opposed to code, a cache or the system's files."""
    if path.endswith(CODE_SUFFIXES) or "-packages/" in f"{path}/" or not CACHE_NAMES.isdisjoint(path.split("/")):
        return False
    if f"/{OUTPUT_DIRECTORY_PREFIX}" in path:
        return False
    excluded = (*SYSTEM_DIRECTORIES, STANDARD_LIBRARY, get_cache_root().absolute())
    return not f"{path}/".startswith(tuple(f"{directory}/" for directory in excluded))


def _get_path(name: str, plugin_directory: str) -> Path:
    subject = name.partition(":")[2]
    return Path(
        subject.replace(PLUGIN_DIRECTORY, plugin_directory, 1) if subject.startswith(PLUGIN_DIRECTORY) else subject
    )


def _hash_file(path: Path) -> str:
    return get_cached_file_digest(path) if path.stat().st_size >= MIN_CACHED_BYTES else compute_file_digest(path)


def _list_files(directory: Path) -> list[Path]:
    entries = islice(directory.rglob("*"), MAX_TREE_ENTRIES)
    return sorted(entry for entry in entries if entry.is_file() and is_data(str(entry.absolute())))
