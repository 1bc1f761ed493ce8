"""Runs a function that uses Ray, and runs it again if Ray is lost.

Ray's client runs in a child process. It aborts its process if its services die, and allows one session to a process,
so this keeps a notebook alive and lets threads run side by side.
"""

import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import psutil

from harness.options import ExecutionOptions
from harness.running.observer import Observer
from harness.running.processes.child_process import ChildLostError, ChildProcess, Send
from harness.running.processes.process_setup import WORKER_VARIABLES
from harness.running.ray.connection import QUIET_VARIABLES, connect_ray
from harness.running.ray.head_monitor import PING_INTERVAL_SECONDS, HeadMonitor, RayLostError
from harness_datasets.support.errors import InputError
from harness_datasets.support.hardware import get_usable_core_count

# A socket's path may have 107 bytes, of which Ray takes up to 68 and our subdirectory 17.
MAX_TEMP_PATH_LENGTH = 20
MIN_FREE_BYTES = 50 * 2**20
POLL_SECONDS = 0.2
SERVICE_NAMES = ("gcs_server", "raylet")


@dataclass(frozen=True)
class Session:
    is_private: bool
    """Whether this Ray was started for the caller, so that no node will join it."""

    @property
    def runtime_env(self) -> dict[str, Any]:
        """The actors' runtime environment. A private Ray's workers inherit the variables, and so start sooner."""
        return {} if self.is_private else {"env_vars": WORKER_VARIABLES}


RayFunction = Callable[[Any, ExecutionOptions, Session, Observer], Any]


def run_on_ray(
    function: RayFunction,
    get_argument: Callable[[], Any],
    options: ExecutionOptions,
    max_trials: int,
    observer: Observer,
) -> Any:
    """Return `function(get_argument(), options, session, observer)`, retrying on a new Ray if Ray is lost.

    A Ray that this process is already connected to is used as it is, and left running.
    """
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        return function(get_argument(), options, Session(is_private=False), observer)
    worker_count = min(options.workers or 0, max_trials)
    if worker_count > 4 * (os.cpu_count() or 1) and not options.address:
        raise InputError(f"--workers {options.workers} is far more than this machine's {os.cpu_count()} cores.")
    # None lets Ray count the cores. It respects a container's limit, but not the cores that Slurm or taskset allow.
    cpus = worker_count * options.threads or (
        get_usable_core_count() if get_usable_core_count() != os.cpu_count() else None
    )
    head = HeadMonitor(options, observer)
    for attempt in range(options.retries + 1):
        try:
            return _supervise_child((function, get_argument(), options, cpus), options, observer, head)
        except ChildLostError as error:
            reason = str(error) or "Ray's own processes were killed or crashed"
        except InputError as error:
            if not attempt:
                raise
            raise RayLostError(str(error)) from None
        if attempt < options.retries:
            head.wait_until_reachable()
            observer.on_notice(f"{reason}. Finished trials are kept, and the rest start again.")
    raise RayLostError(reason)


def _supervise_child(
    arguments: tuple[Any, ...], options: ExecutionOptions, observer: Observer, head: HeadMonitor
) -> Any:
    scratch_directory = "" if options.address else _create_scratch_directory()
    variables = QUIET_VARIABLES | ({"RAY_TMPDIR": scratch_directory} if scratch_directory else {})
    services: list[psutil.Process] = []
    with closing(ChildProcess(_run_in_child, *arguments, variables=variables, scratch=scratch_directory)) as child:
        while not child.is_done:
            try:
                for name, event_arguments in child.receive(POLL_SECONDS):
                    # First, so that its trials' failures are not attributed to their methods.
                    _check_services(services)
                    if name == "services":
                        services = [process for pid in event_arguments for process in _find_process(pid)]
                    else:
                        getattr(head if hasattr(head, name) else observer, name)(*event_arguments)
            except Exception:
                _check_services(services)
                raise
            if not child.is_done:
                _check_services(services)
                head.check()
        return child.result


def _find_process(pid: int) -> list[psutil.Process]:
    try:
        return [psutil.Process(pid)]
    except psutil.Error:
        raise ChildLostError from None


def _check_services(services: list[psutil.Process]) -> None:
    for service in services:
        with suppress(psutil.Error):
            if service.status() != psutil.STATUS_ZOMBIE:
                continue
        raise ChildLostError


def _create_scratch_directory() -> str:
    """Return a new directory for a private Ray's sockets and logs. Ray requires a short ASCII path."""
    preferred = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    directory = preferred if preferred.isascii() and len(preferred) <= MAX_TEMP_PATH_LENGTH else "/tmp"
    hint = "Free some space, point RAY_TMPDIR to a short path elsewhere, or use --inline."
    try:
        os.makedirs(directory, exist_ok=True)  # noqa: PTH103
        if shutil.disk_usage(directory).free < MIN_FREE_BYTES:
            raise InputError(f"The temporary directory {directory} is full, and Ray needs it. {hint}")
        return tempfile.mkdtemp(prefix="harness-", dir=directory)
    except OSError as error:
        raise InputError(f"Cannot use the temporary directory {directory}: {error.strerror}. {hint}") from None


class _ObserverProxy(Observer):
    def __init__(self, send: Send) -> None:
        for name in ("on_notice", "on_preparation_start", "on_progress", "on_attempt_end", "on_candidate_update"):
            setattr(self, name, lambda *details, name=name: send((name, details)))


def _run_in_child(send: Send, function: RayFunction, argument: Any, options: ExecutionOptions, cpus: int | None) -> Any:
    """Connect to Ray and return the result of `function`.

    `ray.shutdown` is not called, since it waits for busy workers and leaves processes behind. The parent kills them.
    """
    if options.address:
        send(("on_connecting", ()))
    with connect_ray(options.address, cpus=cpus):
        if options.address:
            threading.Thread(target=_ping_head, args=(send,), daemon=True).start()
        send(("services", [child.pid for child in psutil.Process().children() if child.name() in SERVICE_NAMES]))
        try:
            return function(argument, options, Session(is_private=not options.address), _ObserverProxy(send))
        except sys.modules["ray.exceptions"].RayError as error:
            raise ChildLostError(f"Ray failed with {type(error).__name__}") from None


def _ping_head(send: Send) -> None:
    """Tell the parent each time that the cluster's head answers."""
    import ray

    address = ray.get_runtime_context().gcs_address
    while True:
        with suppress(ray.exceptions.RayError, OSError):
            ray.cluster_resources()
            send(("on_answer", (address,)))
        time.sleep(PING_INTERVAL_SECONDS)
