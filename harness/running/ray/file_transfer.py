"""Copies the files that the driver published, such as a model, into a node's cache when a worker there needs them."""

import fcntl
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness_datasets.support.cache import get_cache_directory, get_cached_file_digest
from harness_datasets.support.errors import InputError
from harness_datasets.support.files import atomic_write
from harness_datasets.support.hashes import compute_digest
from harness_datasets.support.remote import FileSet, set_file_fetchers

BLOCK_BYTES = 2**24
"""A file passes through the object store in blocks, so that its size does not matter."""


def install_file_fetchers(published: Mapping[str, FileSet], driver_node_id: str) -> None:
    """Let this worker fetch the `published` files from the driver's node."""
    set_file_fetchers({name: partial(_fetch_files, files, driver_node_id) for name, files in published.items()})


def _fetch_files(files: FileSet, driver_node_id: str) -> FileSet:
    """Return `files` if this node has them at the same path, as on a shared disk, and otherwise a cached copy."""
    if not _list_missing(files):
        return files
    copy = FileSet(get_cache_directory("models") / compute_digest(files.digests), files.digests)
    copy.directory.mkdir(parents=True, exist_ok=True)
    with (copy.directory / ".lock").open("w") as lock:
        with suppress(OSError):  # Some network file systems cannot lock. Workers may then copy a file twice.
            fcntl.flock(lock, fcntl.LOCK_EX)
        for name in _list_missing(copy):
            _copy_file(files.directory / name, copy.directory / name, driver_node_id)
        if changed_names := _list_missing(copy):
            raise InputError(f"{files.directory / changed_names[0]} changed on the driver during the run.")
    return copy


def _list_missing(files: FileSet) -> list[str]:
    """Return the names of those `files` that are absent here, unreadable or different."""

    def is_present(name: str) -> bool:
        with suppress(OSError, InputError):
            return get_cached_file_digest(files.directory / name) == files.digests[name]
        return False

    return [name for name in files.digests if not is_present(name)]


def _copy_file(source: Path, target: Path, driver_node_id: str) -> None:
    on_driver = NodeAffinitySchedulingStrategy(driver_node_id, soft=False)
    read_block: Any = ray.remote(_read_block).options(num_cpus=0, scheduling_strategy=on_driver)
    with atomic_write(target, private=True) as stream:
        for offset in count(0, BLOCK_BYTES):
            if stream.write(ray.get(read_block.remote(source, offset))) < BLOCK_BYTES:
                return


def _read_block(path: Path, offset: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(offset)
        return stream.read(BLOCK_BYTES)
