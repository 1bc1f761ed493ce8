"""How a trial's process is set up: its variables, allocator, threads and clocks."""

import builtins
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from threadpoolctl import threadpool_limits

from harness.running.trials.failures import TimeLimit, TrialTimeout

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

REPEATABLE_CUDA = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}

WORKER_VARIABLES = {
    **REPEATABLE_CUDA,
    # Hide the GPUs from a worker that holds none.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
}

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MMAP_THRESHOLD_BYTES, NO_TRIMMING = 2**30, -1
DEFAULT_MMAP_THRESHOLD_BYTES = 2**25
"""The value that glibc's dynamic threshold reaches once a large array has been freed. It trims at twice that."""


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Keep freed memory in the process within the block, and return it to the kernel afterwards.

    By default glibc returns each large temporary to the kernel, and every training step pays its page faults again.
    """
    libc = ctypes.CDLL(None) if os.name == "posix" else None
    if libc is None or not hasattr(libc, "gnu_get_libc_version"):
        yield
        return
    libc.mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, NO_TRIMMING)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_THRESHOLD, DEFAULT_MMAP_THRESHOLD_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * DEFAULT_MMAP_THRESHOLD_BYTES)
        libc.malloc_trim(0)


@contextmanager
def set_environment_variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set the environment variables `values` within the block, and restore the previous values afterwards."""
    previous = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def limit_threads(threads: int) -> Iterator[None]:
    """Set every library's thread count to `threads` within the block.

    The thread count determines the order of floating-point sums, and so the picks.
    """
    torch = sys.modules.get("torch")
    # Another thread may be halfway through importing torch, which then reads the variables itself.
    torch_threads = torch.get_num_threads() if torch and hasattr(torch, "get_num_threads") else None
    with set_environment_variables(dict.fromkeys(THREAD_VARIABLES, str(threads))), threadpool_limits(threads):
        if torch and torch_threads:
            torch.set_num_threads(threads)
        try:
            yield
        finally:
            if torch and torch_threads:
                torch.set_num_threads(torch_threads)


class ImportClock:
    """A stopwatch that excludes imports, which a worker pays for once, in whichever trial runs first."""

    def __init__(self, after_import: Callable[[], None] = lambda: None) -> None:
        """`after_import` is called after each outermost import while the clock runs."""
        self.seconds, self.is_paused, self.after_import = 0.0, False, after_import

    @contextmanager
    def running(self) -> Iterator[None]:
        with _IMPORT_HOOK.pausing(self):
            started = time.perf_counter()
            try:
                yield
            finally:
                self.seconds += time.perf_counter() - started

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Exclude the block from the time. It must be nested in `running`."""
        was_paused, self.is_paused, started = self.is_paused, True, time.perf_counter()
        try:
            yield
        finally:
            self.is_paused = was_paused
            if not was_paused:
                self.seconds -= time.perf_counter() - started


class _ImportHook:
    """Replaces `__import__` while any thread has a running clock, and pauses the importing thread's clock."""

    def __init__(self) -> None:
        self._clocks: dict[int, ImportClock] = {}
        self._lock, self._restore = threading.Lock(), ExitStack()

    @contextmanager
    def pausing(self, clock: ImportClock) -> Iterator[None]:
        thread = threading.get_ident()
        with self._lock:
            if not self._clocks:
                self._restore.enter_context(self._installed())
            outer_clock, self._clocks[thread] = self._clocks.get(thread), clock
        try:
            yield
        finally:
            with self._lock:
                del self._clocks[thread]
                if outer_clock:
                    self._clocks[thread] = outer_clock
                if not self._clocks:
                    self._restore.close()

    @contextmanager
    def _installed(self) -> Iterator[None]:
        original_import = builtins.__import__

        def import_untimed(*arguments: Any, **keywords: Any) -> ModuleType:
            clock = self._clocks.get(threading.get_ident())
            if clock is None or clock.is_paused:
                return original_import(*arguments, **keywords)
            with clock.paused():
                module = original_import(*arguments, **keywords)
                clock.after_import()
                return module

        builtins.__import__ = import_untimed
        try:
            yield
        finally:
            if builtins.__import__ is import_untimed:  # A library that has wrapped it meanwhile keeps calling it.
                builtins.__import__ = original_import


_IMPORT_HOOK = _ImportHook()


@contextmanager
def enforce_timeout(timeout: float | None, subject: str = "it") -> Iterator[None]:
    """Raise TrialTimeout in the block after `timeout` seconds. It has no effect outside the main thread."""
    if timeout is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise TrialTimeout(TimeLimit.from_timeout(timeout, 0).format_message(subject))

    previous_handler = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
