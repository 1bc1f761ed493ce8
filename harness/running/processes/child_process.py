"""Runs a function in a child process, which can be killed at any time with all its descendants.

Ray's client aborts its process when its services die, and a preparation may hang or crash, so neither runs in the
user's process. The child also exits if its parent is killed.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any

import psutil

Send = Callable[[Any], None]
MAX_OUTPUT_BYTES = 100_000


class ChildLostError(Exception):
    """The process ended without a result."""


class Channel:
    """A child's end of the connection. Calling it sends a message to the parent, from any thread."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock = connection, threading.Lock()
        self.messages: SimpleQueue[Any] = SimpleQueue()
        """What the parent has sent."""

    def __call__(self, content: Any, kind: str = "message") -> None:
        with self._lock:
            self._connection.send((kind, content))


class ChildProcess:
    """Calls `function(send, *arguments)` with extra environment `variables`.

    The directory `scratch` is deleted with it.
    """

    def __init__(
        self, function: Callable[..., Any], *arguments: object, variables: Mapping[str, str], scratch: str = ""
    ) -> None:
        self.is_done, self._scratch = False, scratch
        self.result: Any = None
        call = pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
        self._connection, child_connection = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the child)
        search_path = os.pathsep.join(entry or os.getcwd() for entry in sys.path)  # noqa: PTH109
        with child_connection:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(child_connection.fileno()), scratch],
                env={**os.environ, "PYTHONPATH": search_path, **variables},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[child_connection.fileno()],
                start_new_session=True,
            )
        with suppress(OSError):  # If it died at once, `receive` raises.
            self._connection.send_bytes(call)

    def send(self, message: Any) -> None:
        with suppress(OSError):  # If it has died, `receive` raises.
            self._connection.send(message)

    def receive(self, timeout: float) -> Iterator[Any]:
        """Yield the child's messages, waiting up to `timeout` seconds for the first.

        Reraise the function's exception.
        """
        while not self.is_done:
            try:
                if not self._connection.poll(timeout):
                    # The processes that it started may hold the connection open.
                    if self._process.poll() is None or self._connection.poll():
                        return
                    raise EOFError
                kind, content = self._connection.recv()
            except (EOFError, OSError):
                raise ChildLostError from None
            if kind == "error":
                raise content
            if kind == "result":
                self.is_done, self.result = True, content
            else:
                yield content
            timeout = 0

    def read_output(self) -> str:
        """Return the last MAX_OUTPUT_BYTES of the child's standard output and error."""
        size = os.fstat(self._output.fileno()).st_size
        tail = os.pread(self._output.fileno(), MAX_OUTPUT_BYTES, max(size - MAX_OUTPUT_BYTES, 0))
        return tail.decode(errors="replace")

    def close(self) -> None:
        self._process.kill()
        _kill_session(self._process.pid, self._scratch)
        self._process.wait()
        self._connection.close()
        self._output.close()


def _kill_session(session_id: int, scratch: str) -> None:
    """Kill every process of a session, and delete the directory `scratch`.

    Ray's processes leave their process group and outlive their parents, but they stay in the session.
    """

    def is_member(process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            is_in_session = process.pid != os.getpid() and os.getsid(process.pid) == session_id
            return is_in_session and process.status() != psutil.STATUS_ZOMBIE
        return False

    for _ in range(200):  # A process may fork before it is killed. One that is blocked in the kernel is left.
        members = list(filter(is_member, psutil.process_iter()))
        if not members:
            break
        for process in members:
            with suppress(psutil.Error):
                process.kill()
        threading.Event().wait(0.02)
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)


def _serve(connection: Connection, scratch: str) -> None:
    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            while True:
                channel.messages.put(connection.recv())
        _kill_session(os.getpid(), scratch)
        os.kill(os.getpid(), signal.SIGKILL)

    os.set_inheritable(connection.fileno(), False)
    call, channel = connection.recv_bytes(), Channel(connection)
    watcher = threading.Thread(target=exit_with_parent)
    watcher.start()
    try:
        function, arguments = pickle.loads(call)
        outcome = function(channel, *arguments), "result"
    except BaseException as error:
        error.add_note("".join(traceback.format_exception(error)))
        outcome = error, "error"
    with suppress(OSError):
        sys.stdout.flush()
        try:
            channel(*outcome)
        except Exception:
            channel(RuntimeError(f"{outcome[0]!r} cannot be pickled"), "error")
    watcher.join()


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), sys.argv[2])
