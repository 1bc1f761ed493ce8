"""Checks every Triton kernel against its equation, before a process trains with them on its GPU.

Run as a module, it makes the same check and exits with the error, if there is one.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from filelock import FileLock

from harness_datasets.support.cache import get_cache_root
from harness_datasets.support.hashes import compute_digest
from harness_methods.nn.kernel_cases import CASES, Case, InputFactory
from harness_methods.nn.kernels.dispatch import use_triton

DISABLE_VARIABLE = "HARNESS_NO_TRITON"
TOLERANCE = 1e-4
"""The largest ‖actual − expected‖ / max(‖expected‖, 0.01) of a result. float32 gives about 1e-6."""
TIMEOUT_SECONDS = 900


def measure_error(case: Case, device: str) -> float:
    """Return the largest relative error of the kernels on `device`, against the equations in float64 on the CPU."""
    expected = case(InputFactory("cpu", torch.float64))
    with use_triton():
        actual = case(InputFactory(device, torch.float32))
    pairs = (
        (left.detach().cpu().double(), right.detach().double()) for left, right in zip(actual, expected, strict=True)
    )
    return torch.stack([(left - right).norm() / right.norm().clamp(min=0.01) for left, right in pairs]).max().item()


def check_kernels(device: str) -> str | None:
    """Return what is wrong with the first kernel that fails on `device`, or None if all agree with their equations."""
    for name, case in CASES.items():
        try:
            error = measure_error(case, device)
        except Exception as failure:  # Triton's errors share no base class with the driver's and the C compiler's.
            reason = str(failure).strip().partition("\n")[0]
            return f"the kernel for {name} failed with {type(failure).__name__}: {reason}"
        if not error <= TOLERANCE:
            return f"the kernel for {name} differs from its equation by {error:.1e}"
    return None


def get_kernel_error() -> str | None:
    """Return why this process cannot use the Triton kernels, or None. Only the first call checks them."""
    if os.environ.get(DISABLE_VARIABLE):
        return f"{DISABLE_VARIABLE} is set"
    if not find_spec("triton"):
        return "Triton is not installed"
    return _check_once()


@cache
def _check_once() -> str | None:
    """A kernel that crashes would take this process with it, so a child process first runs any that are new here."""
    import triton

    sources = (file.read_bytes() for file in sorted(Path(__file__).with_name("kernels").glob("cuda/*.py")))
    versions = torch.__version__, triton.__version__
    card = str(torch.cuda.get_device_properties().uuid)
    marker = get_cache_root() / "kernels" / f"{compute_digest(card, *versions, *sources)}.passed"
    with ExitStack() as stack:
        with suppress(OSError):  # One worker compiles while the others wait. A read-only cache has no lock.
            stack.enter_context(FileLock(marker.with_suffix(".lock")))
        try:
            marker.unlink()  # If this process crashes after all, the next one finds no marker.
        except OSError:
            if error := check_in_child_process([sys.executable, "-P", "-m", __name__]):
                return error
        if (error := check_kernels("cuda")) is None:
            with suppress(OSError):
                marker.touch()
        return error


def check_in_child_process(command: list[str]) -> str | None:
    """Run `command`, which prints the result of `check_kernels`, and return that result or how the process ended."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        child = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return f"their check did not end within {TIMEOUT_SECONDS} s"
    if child.returncode:
        return child.stdout.strip() or f"their check crashed with exit status {child.returncode}"
    return None


if __name__ == "__main__":
    if message := check_kernels("cuda"):
        print(message, flush=True)
        sys.exit(1)
