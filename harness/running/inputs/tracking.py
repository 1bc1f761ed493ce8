"""Finds the inputs of a method while it runs.

A native library opens files where Python cannot see it, but it must be told which. So a path counts once the method's
code or config names it, holds it in a variable or passes it to a call, and once any Python code opens, lists or
tests it.
"""

import os
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, wraps
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any
from unittest.mock import patch

from harness.registry.configs import serialize_config
from harness.registry.serialization import ConfiguredMethod, MethodBundle
from harness.running.inputs.states import OUTPUT, PLUGIN_DIRECTORY, is_data, read_signature, read_state
from harness_datasets.fingerprint.module_origin import get_top_level_name, is_library, is_project

PLACEMENT_VARIABLES = (
    *("CUDA_", "CUBLAS_", "NVIDIA_", "RAY_", "SLURM", "OMP_", "MKL_", "OPENBLAS_"),
    *("HOSTNAME", "TMP", "PYTHONPATH", "LD_", "_"),
)
"""The prefixes of variables that say where a trial runs, and so differ from worker to worker."""
FILE_NAME = re.compile(r"[^\0\n]{0,4000}(\w/\w|\w\.[A-Za-z]\w{0,11}$)")
"""Text that counts as a path even while nothing is there."""
MAX_IDLE_CALLS = 20
"""A call site is no longer observed after this many calls in a row without a new file."""
MONITORING_TOOL = 4

_TRACKERS: list["InputTracker"] = []


@contextmanager
def track_inputs(configured: ConfiguredMethod) -> Iterator["InputTracker"]:
    """Yield a tracker of the threads that the block starts. A built-in method has no inputs but its task.

    Enter it before `MethodBundle.active`, so that it reads the environment variables as they are without the plugin.
    """
    tracker = InputTracker(configured.bundle)
    with tracker.paused(), ExitStack() as stack:
        if not configured.bundle.is_built_in:
            tracker.add_named_inputs([*_list_strings(serialize_config(configured.config)), *configured.bundle.strings])
            _install_hooks()
            for name in ("stat", "access"):  # They have no audit event.
                stack.enter_context(patch.object(os, name, tracker.wrap_existence_test(getattr(os, name))))
            _TRACKERS.append(tracker)
            stack.callback(_TRACKERS.remove, tracker)
        yield tracker


def _list_strings(value: object) -> list[str]:
    if isinstance(value, dict | list | tuple):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _list_strings(item)]
    return [value] if isinstance(value, str) else []


class InputTracker:
    """Collects the inputs of one trial or preparation of `bundle`."""

    def __init__(self, bundle: MethodBundle) -> None:
        self._bundle, self._local, self._has_started = bundle, threading.local(), False
        self._states: dict[str, str] = {}
        self._is_user_module: dict[str, bool] = {}
        self._signatures: dict[str, object] = {}
        self._read_names, self._written_names = set[str](), set[str]()
        self._idle_counts = Counter[tuple[CodeType, int]]()

    def add_named_inputs(self, strings: list[str]) -> None:
        """Add the method's libraries, and the files and variables that `strings` name."""
        variables = {text for text in strings if text.isidentifier() and not text.startswith(PLACEMENT_VARIABLES)}
        names = [f"variables:{' '.join(sorted(variables))}", *(f"library:{top}" for top in self._bundle.libraries)]
        self._states = {name: read_state(name) for name in names}
        self._add_files(strings)

    @contextmanager
    def paused(self, is_paused: bool = True) -> Iterator[None]:
        """Ignore this thread within the block."""
        was_paused, self._local.is_paused = self.is_paused, is_paused
        try:
            yield
        finally:
            self._local.is_paused = was_paused

    def including_this_thread(self) -> AbstractContextManager[None]:
        """Track this thread within the block, in which it runs the method's code."""
        if self in _TRACKERS and not self._has_started:
            sys.monitoring.restart_events()  # An earlier trial may have switched call sites off.
        self._has_started = True
        return self.paused(False)

    @property
    def is_paused(self) -> bool:
        return getattr(self._local, "is_paused", False)

    def collect_states(self) -> dict[str, str]:
        """Return the state of each input. What changed during the trial is the method's output, with its directory."""
        states, directory = dict(self._states), self._bundle.plugin_directory
        with self.paused():
            signatures = {name: (old, read_signature(name, directory)) for name, old in list(self._signatures.items())}
            changed_names = {name for name, (old, new) in signatures.items() if old != new}
            parents = {PurePath(name.partition(":")[2]).parent for name in changed_names | self._written_names}
            changed_names |= {f"{kind}:{parent}" for parent in parents for kind in ("listing", "tree")}
            for name, (old, new) in signatures.items():
                if name in changed_names:
                    # If the method only read it, something else changed it, and what the method saw is unknown.
                    is_input = old is not None and name in self._read_names and name not in self._written_names
                    states[name] = f"changed at {time.time()}" if is_input else OUTPUT
                elif new is not None or name not in self._written_names:  # Otherwise it was a temporary file.
                    states[name] = read_state(name, directory)
        return states

    def is_user_code(self, frame: FrameType) -> bool:
        top = get_top_level_name(str(frame.f_globals.get("__name__")))
        if top not in self._is_user_module:
            with self.paused():
                is_foreign = top in sys.stdlib_module_names or is_project(top) or is_library(top)
            self._is_user_module[top] = top in self._bundle.packages or not is_foreign
        return self._is_user_module[top]

    def on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if name := self._add_path("path", arguments[0]):
                is_written = arguments[2] & (os.O_WRONLY | os.O_RDWR)
                (self._written_names if is_written else self._read_names).add(name)
        elif event in ("os.listdir", "os.scandir"):
            self._add_path("listing", "." if arguments[0] is None else arguments[0])
        else:
            command = arguments[1] if event == "subprocess.Popen" else arguments[:1]
            words = (word for part in command for word in (part, *os.fsdecode(part).split()))
            self._add_files(word for word in words if os.path.isfile(word))  # noqa: PTH113

    def on_call(self, frame: FrameType, offset: int, function: object, first_argument: object) -> bool:
        """Add the paths that a call in the method's code can see. Return whether to go on observing that call site."""
        has_new_file = self._add_files([first_argument, *frame.f_locals.values()])
        is_text = isinstance(first_argument, str | PurePath) and bool(str(first_argument).strip("./"))
        if is_text and os.path.isdir(first_argument) and _is_third_party(function):  # type: ignore[arg-type]  # noqa: PTH112
            has_new_file |= bool(self._add_path("tree", first_argument))
        site = frame.f_code, offset
        self._idle_counts[site] = 0 if has_new_file else self._idle_counts[site] + 1
        return self._idle_counts[site] < MAX_IDLE_CALLS

    def _add_files(self, values: Iterable[object]) -> bool:
        """Add those `values` that name a file, or look as if they could. Return whether an existing one was new."""
        has_new_file = False
        for value in values:
            text = str(value) if issubclass(type(value), str | PurePath) else ""
            is_file = os.path.isfile(text)  # noqa: PTH113
            if is_file or FILE_NAME.match(text):
                known_count = len(self._signatures)
                self._add_path("path", text)
                has_new_file |= is_file and len(self._signatures) > known_count
        return has_new_file

    def _add_path(self, kind: str, value: object) -> str | None:
        """Add `value` as an input of `kind`, and return the input's name. A relative path stays relative."""
        if not isinstance(value, str | bytes | os.PathLike) or "\0" in (text := os.fsdecode(value)):
            return None
        path, directory = PurePath(text), self._bundle.plugin_directory
        is_beside_plugin = directory and path.is_relative_to(directory)
        name = f"{kind}:{PLUGIN_DIRECTORY / path.relative_to(directory) if is_beside_plugin else path}"
        if name not in self._signatures:
            if not is_data(os.path.abspath(path)) or _is_within_import():  # noqa: PTH100
                return None
            self._signatures[name] = read_signature(name, directory)
        return name

    def wrap_existence_test(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def test_and_track(path: Any, *arguments: Any, **options: Any) -> Any:
            if not self.is_paused and options.get("dir_fd") is None:
                with self.paused():
                    self._add_path("path", path)
            return function(path, *arguments, **options)

        return test_and_track


def _is_third_party(function: object) -> bool:
    """Return whether `function` is a library's. Such a function may read a whole directory that it is given."""
    module = getattr(function, "__module__", None)
    return isinstance(module, str) and get_top_level_name(module) not in sys.stdlib_module_names and is_library(module)


def _is_within_import() -> bool:
    """Return whether this thread is importing or locating a module. The key covers what a module reads on import."""
    frame: FrameType | None = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(
        ("importlib", "_frozen_importlib", "linecache")
    ):
        frame = frame.f_back
    return frame is not None


@cache
def _install_hooks() -> None:
    """The hooks stay for the life of the process, and do nothing while there is no tracker."""
    events, disable = sys.monitoring.events, sys.monitoring.DISABLE
    audited_events = {"open", "os.listdir", "os.scandir", "os.system", "subprocess.Popen"}

    def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in audited_events and _TRACKERS and not (tracker := _TRACKERS[-1]).is_paused:
            with tracker.paused():
                tracker.on_audit_event(event, arguments)

    def on_start(code: CodeType, offset: int) -> object:
        if _TRACKERS and _TRACKERS[-1].is_user_code(sys._getframe(1)):
            sys.monitoring.set_local_events(MONITORING_TOOL, code, events.CALL)
        return disable

    def on_call(code: CodeType, offset: int, function: object, first_argument: object) -> object:
        if not _TRACKERS:
            return disable
        if (tracker := _TRACKERS[-1]).is_paused:
            return None
        frame = sys._getframe(1)
        with tracker.paused():
            return None if tracker.on_call(frame, offset, function, first_argument) else disable

    sys.addaudithook(on_audit_event)
    sys.monitoring.use_tool_id(MONITORING_TOOL, "ese-harness")
    sys.monitoring.register_callback(MONITORING_TOOL, events.PY_START, on_start)
    sys.monitoring.register_callback(MONITORING_TOOL, events.CALL, on_call)
    sys.monitoring.set_events(MONITORING_TOOL, events.PY_START)
