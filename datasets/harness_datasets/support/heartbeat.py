"""Lets long work signal that it is making progress, so that it is not timed out as hung."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[], None] | None] = ContextVar("heartbeat_listener", default=None)


def send_heartbeat() -> None:
    if listener := _listener.get():
        listener()


@contextmanager
def listen_for_heartbeats(listener: Callable[[], None]) -> Iterator[None]:
    """Calls `listener` for each `send_heartbeat` in this block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
