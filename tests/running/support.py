import json
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from harness.options import RunOptions
from harness.records.store import ResultStore
from harness.running.driver import run_benchmark
from harness.running.observer import Observer
from harness.running.processes.process_setup import set_environment_variables
from harness.running.ray.connection import connect_ray

ROOT = Path(__file__).parents[2]
STUB_PLUGIN = Path(__file__).parent / "plugins" / "stub_methods.py"
SMALL_DATASET = "synthetic:entities=200"
HARNESS_COMMAND = [sys.executable, "-c", "from harness.cli import main; main()"]


def build_options(out, *methods, **changes):
    values = {"datasets": [SMALL_DATASET], "plugins": [STUB_PLUGIN], "repeats": 1, "iterations": 5, **changes}
    return RunOptions(methods=methods, out=out, **values)


def run(out, *methods, observer=None, **changes):
    return run_benchmark(build_options(out, *methods, **changes), observer)


@contextmanager
def start_shared_ray(**resources):
    """Start a private Ray in this process, which every run within the block uses."""
    import ray
    from ray._raylet import AuthenticationTokenLoader

    AuthenticationTokenLoader.instance().reset_cache()
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with tempfile.TemporaryDirectory(dir="/tmp") as directory, set_environment_variables({"RAY_TMPDIR": directory}):
        try:
            with connect_ray(**resources):
                try:
                    yield
                finally:
                    ray.shutdown()
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)
            AuthenticationTokenLoader.instance().reset_cache()


def run_command(*arguments, **keywords):
    return subprocess.run(
        [*HARNESS_COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **keywords
    )


def load_picks(directory):
    """Return the picks of each finished trial in `directory`, by method and repeat."""
    store = ResultStore(directory)
    return {
        (record.setting.method, record.repeat): store.read_picks(record.key).to_pylist()
        for record in store.read_records()
        if record.status == "done"
    }


def read_notes(directory):
    return [json.loads(path.read_text()) for path in directory.glob("*.json")]


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.05)


class ScriptedObserver(Observer):
    """Advances the generator `steps` during a run, each time that the condition it last yielded is true."""

    def __init__(self, steps=()):
        self.records, self.notices, self.running = [], [], []
        self._steps, self._condition = iter(steps), lambda: True
        self._deadline = time.monotonic() + 120

    def on_progress(self, cpu_workers, gpu_workers, running):
        self.running = running
        assert time.monotonic() < self._deadline, "the run is stuck"
        if self._condition():
            self._condition = next(self._steps, lambda: False)

    def on_notice(self, text):
        self.notices.append(text)

    def on_attempt_end(self, result):
        self.records.append(result.record)
