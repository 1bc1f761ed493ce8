"""Selects the device and core count for models in this process. A GPU is used only if a test on it succeeds."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import metadata
from pathlib import Path

from harness_datasets.support.errors import InputError

_HARDWARE_LIMITS: ContextVar[tuple[str, int | None]] = ContextVar("allowed_hardware", default=("auto", None))


@contextmanager
def limit_hardware(device: str, cores: int | None = None) -> Iterator[None]:
    """Within the block, restricts encoders to `device`, a value of --device, and to `cores` CPU cores."""
    token = _HARDWARE_LIMITS.set((device, cores))
    try:
        yield
    finally:
        _HARDWARE_LIMITS.reset(token)


def get_usable_core_count() -> int:
    available_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _HARDWARE_LIMITS.get()[1] or available_count


def get_usable_device() -> str:
    """Returns "cpu" or "cuda". Raises InputError if "cuda" is requested and does not work."""
    requested = _HARDWARE_LIMITS.get()[0]
    if requested == "cpu" or (requested == "auto" and get_gpu_error()):
        return "cpu"
    if error := get_gpu_error():
        raise InputError(f"--device cuda needs a GPU that works, but {error}. Use --device cpu.")
    return "cuda"


@cache
def get_gpu_error(index: int = 0) -> str | None:
    """Returns why torch cannot use GPU `index`, or None. It runs a kernel, since the driver may be too old."""
    if metadata.version("torch").endswith("+cpu"):  # Known without the seconds that importing it takes.
        return "this build of torch has no CUDA"
    import torch

    try:
        ones = torch.ones(8, 8, device=f"cuda:{index}")
        return None if (ones @ ones).sum().item() == 8**3 else "a product on it came out wrong"
    except Exception as error:  # torch raises several kinds, AssertionError among them.
        return f"torch says: {str(error).strip().partition(chr(10))[0].rstrip('.')}"


def has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None or Path("/dev/nvidiactl").exists()


def format_gpu_notice(error: str) -> str:
    return f"Neural methods run on the CPU, because the GPU cannot be used: {error}. `harness doctor` says more."
