"""Records what a trial logs, notes and prints."""

import io
import reprlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TextIO

MAX_LOGGED_VALUES = 1_000_000
MAX_PRINTED_CHARACTERS = 1_000_000


@dataclass
class TrialLog:
    """A trial's output other than its picks."""

    logged: list[tuple[str, int, Any]] = field(default_factory=list)
    """Each value with its name, and the yield that it came before."""
    notes: list[str] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    input_states: dict[str, str] = field(default_factory=dict)
    """The state of each input that it read."""
    output_files: dict[str, bytes] = field(default_factory=dict)
    """The content of each file in `runtime.output_directory`, by relative path. Only the last update has them."""

    def extend(self, other: "TrialLog") -> None:
        self.logged += other.logged
        self.notes += other.notes
        self.printed += other.printed
        self.input_states |= other.input_states
        self.output_files |= other.output_files


class Recorder:
    def __init__(self) -> None:
        self.yield_count = self._logged_count = self._printed_count = 0
        self._log, self.notes = TrialLog(), set[str]()

    def log(self, **values: Any) -> None:
        for name, value in values.items():
            self._logged_count += 1
            if self._logged_count > MAX_LOGGED_VALUES:
                self.note(f"only the first {MAX_LOGGED_VALUES:,} logged values are kept")
            else:
                # A copy on the device, which the host does not wait for, and which a later step cannot overwrite.
                copy = value.detach().clone() if hasattr(value, "detach") else _convert_to_float(name, value)
                self._log.logged.append((name, self.yield_count + 1, copy))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.add(text)
            self._log.notes.append(str(text))

    def write(self, text: str) -> None:
        if self._printed_count < MAX_PRINTED_CHARACTERS:
            self._log.printed.append(text[: MAX_PRINTED_CHARACTERS - self._printed_count])
        self._printed_count += len(text)
        if self._printed_count > MAX_PRINTED_CHARACTERS:
            self.note(f"only the first {MAX_PRINTED_CHARACTERS:,} printed characters are kept")

    def flush(self) -> TrialLog:
        """Return and reset the log. It blocks until the values that are still on a GPU have been copied."""
        logged, self._log.logged = self._log.logged, []
        self._log.logged = [
            (name, yield_number, _convert_to_float(name, value)) for name, yield_number, value in logged
        ]
        log, self._log = self._log, TrialLog()
        return log

    def flush_after_error(self) -> TrialLog:
        """Return the log as `flush` does, without its values if one is unreadable, as after a GPU error."""
        try:
            return self.flush()
        except TypeError:
            return self.flush()


def _convert_to_float(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"runtime.log takes one number for each name, but {name} is {reprlib.repr(value)}") from None


class _Tee:
    """A stream that also writes to the running trial's recorder. A logger that was given it goes on doing so."""

    recorder: Recorder | None = None

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if _Tee.recorder:
            _Tee.recorder.write(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def record_output(recorder: Recorder) -> Iterator[None]:
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = (_Tee(stream or io.StringIO()) for stream in streams)
    _Tee.recorder = recorder
    try:
        yield
    finally:
        (sys.stdout, sys.stderr), _Tee.recorder = streams, None
