"""Hooks through which heavy work reaches a Ray worker, and a model's files reach that worker. Nothing here imports Ray.

The code that runs trials installs them. Without them, everything runs in this process, from this machine's files.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

Executor = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[tuple[int, Any]]]
"""From a function and its items to each item's index and result, in any order."""


class FileSet(NamedTuple):
    directory: Path
    digests: dict[str, str]
    """The SHA-256 of each file, by its path relative to `directory`."""


_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)
_published: dict[str, FileSet] = {}
_fetchers: dict[str, Callable[[], FileSet]] = {}


def map_on_workers[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[tuple[int, Result]]:
    """Yield the index and the result of `function` for each of `items`, in any order.

    Both must be picklable. A worker unpickles `function` once for all of its items, so it can keep a loaded model.
    """
    executor = _executor.get()
    return executor(function, items) if executor and items else enumerate(map(function, items))


@contextmanager
def use_executor(executor: Executor | None) -> Iterator[None]:
    """Within the block, `map_on_workers` calls `executor`."""
    token = _executor.set(executor)
    try:
        yield
    finally:
        _executor.reset(token)


def publish_files(name: str, files: FileSet) -> None:
    """Make `files` available, as `name`, to the workers that this process goes on to give work."""
    _published[name] = files


def list_published_files() -> dict[str, FileSet]:
    return dict(_published)


def set_file_fetchers(fetchers: Mapping[str, Callable[[], FileSet]]) -> None:
    """On a worker, set the function that returns a local copy of each name's published files."""
    _fetchers.update(fetchers)


def fetch_published_files(name: str) -> FileSet | None:
    """Return a local copy of the files that the driver published as `name`, or None if it did not."""
    return _fetchers[name]() if name in _fetchers else None
