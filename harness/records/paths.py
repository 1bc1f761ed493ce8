"""Removes this machine's directories from the paths in a result directory, which may be shared with others."""

import os
import re
from pathlib import Path
from typing import Any

from harness.records.hosts import pseudonymize_addresses, redact_hosts
from harness_datasets.support.hashes import compute_digest

HASHED_VALUE = re.compile(r"@[0-9a-f]{6}\b|\bhost-[0-9a-f]{6}\.invalid")
"""Finds a path or a host that `hash_paths_in_value` has replaced."""
_DIRECTORY_PATTERN = re.compile(r"(?<![\w.:/~…])(?:/[\w.@+-]+)+/")


def shorten_path(path: str) -> str:
    """Return `path` relative to the working directory, or its file name if it is outside that directory."""
    resolved, working_directory = Path(path).expanduser().resolve(), Path.cwd().resolve()
    return (
        str(resolved.relative_to(working_directory))
        if resolved.is_relative_to(working_directory) and resolved != working_directory
        else resolved.name
    )


def make_source_id(path: str, *details: object) -> str:
    """Return an identifier of a file: a hash of its absolute path and `details`, then its last two components."""
    resolved = Path(path).expanduser().resolve()
    parent = "" if resolved.parent == Path.home() else f"{resolved.parent.name}/".lstrip("/")
    return f"{compute_digest([str(resolved), *details])} {parent}{resolved.name}"


def hash_paths_in_value(value: Any) -> Any:
    """Return the JSON `value` with each absolute path replaced by its file name and a hash.

    The host of a URL is replaced by a hash too. Distinct values remain distinct.
    """
    if isinstance(value, dict):
        return {name: hash_paths_in_value(item) for name, item in value.items()}
    if isinstance(value, list):
        return [hash_paths_in_value(item) for item in value]
    if not isinstance(value, str):
        return value
    top_directory = "/".join(value.split("/")[:2])
    if value.startswith("/") and value != "/" and _is_directory(top_directory):
        return f"{Path(value).name}@{compute_digest(value)[:6]}"
    return pseudonymize_addresses(value)


def anonymize_text(text: str) -> str:
    """Return `text` with directories and hosts redacted."""
    return redact_hosts(redact_paths(text)) if text else text


def redact_paths(text: str) -> str:
    """Return `text` with each local path reduced to its last directory and file name."""
    for directory, replacement in ((Path.cwd(), ""), (Path.home(), "~/")):
        if directory.name:
            text = re.sub(rf"(?<![\w./]){re.escape(f'{directory}/')}", replacement, text)

    def shorten_match(match: re.Match[str]) -> str:
        return f"…/{Path(match[0]).name}/" if _is_directory(match[0][: match[0].index("/", 1)]) else match[0]

    return _DIRECTORY_PATTERN.sub(shorten_match, text)


def _is_directory(path: str) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (unlike `Path.is_dir`, it takes any text without raising)
