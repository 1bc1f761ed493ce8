"""Runs the `harness` command and measures it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

HARNESS = shutil.which("harness", path=Path(sys.executable).parent) or "harness"
Rows = Iterator[tuple[object, ...]]


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    """The peak memory of the command's largest process."""
    output: str


def run_harness(*arguments: object) -> Measurement:
    command = [HARNESS, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{' '.join(command)} failed:\n{output.read()}{errors.read()}")
        return Measurement(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output.read())


def load_leaderboard(directory: object) -> list[dict[str, Any]]:
    return json.loads(run_harness("leaderboard", directory, "--format", "json").output)
