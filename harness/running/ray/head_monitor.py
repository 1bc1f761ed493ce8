"""Reports a cluster's head that does not answer, where Ray would block silently for minutes, and ends the wait."""

import socket
import time
from contextlib import suppress

from harness.options import ExecutionOptions
from harness.running.observer import Observer
from harness.running.ray.connection import parse_address
from harness_datasets.support.errors import InputError

PING_INTERVAL_SECONDS = 2
MAX_SILENCE_SECONDS = 10
"""A head that has not answered for this long is reported, and the wait for it starts."""
DEFAULT_TIMEOUT_SECONDS = 60


class RayLostError(InputError):
    """The cluster's head stopped answering, or Ray's own processes were lost more often than --retries allows."""


class HeadMonitor:
    """It runs in the user's process, and learns of the head's answers from the process that is connected to Ray."""

    def __init__(self, options: ExecutionOptions, observer: Observer) -> None:
        self._address, self._observer = options.address or "", observer
        self._timeout = DEFAULT_TIMEOUT_SECONDS if options.wait_for_nodes is None else options.wait_for_nodes
        self._last_answer_time: float | None = None
        self._has_answered = self._is_reported = False

    def on_connecting(self) -> None:
        if not self._is_reported:
            self._last_answer_time = time.monotonic()

    def on_answer(self, address: str) -> None:
        if self._is_reported:
            self._observer.on_notice(f"The Ray head at {address} answers now.")
        self._address, self._last_answer_time = address, time.monotonic()
        self._has_answered, self._is_reported = True, False

    def check(self) -> None:
        """Report a silent head once, and raise when the wait for it has timed out."""
        if self._last_answer_time is None:
            return
        waited_seconds = time.monotonic() - self._last_answer_time - MAX_SILENCE_SECONDS
        timeout = self._timeout if self._has_answered else max(self._timeout, DEFAULT_TIMEOUT_SECONDS)
        head = "The Ray head" if self._address == "auto" else f"The Ray head at {self._address}"
        if waited_seconds >= timeout:
            error_type = RayLostError if self._has_answered else InputError
            raise error_type(f"{head} did not answer within {timeout:g} s. Restart it, or raise --wait-for-nodes.")
        if waited_seconds >= 0 and not self._is_reported:
            self._is_reported = True
            self._observer.on_notice(f"{head} does not answer. Waiting up to {timeout:g} s.")

    def wait_until_reachable(self) -> None:
        """Block until a head that has answered before accepts a connection. Raises as `check` does."""
        while self._has_answered:
            with suppress(OSError), socket.create_connection(parse_address(self._address), PING_INTERVAL_SECONDS):
                return
            self.check()
            time.sleep(1)
