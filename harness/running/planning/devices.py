"""Chooses the device of a run's neural trials before they are planned, since it is part of their keys."""

import os
import platform
import sys
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from harness.options import ExecutionOptions
from harness.running.observer import Observer, StderrObserver
from harness.running.processes.child_process import ChildLostError, ChildProcess, Send
from harness.running.ray.session import Session, run_on_ray
from harness_datasets.support.cache import load_json, store_json
from harness_datasets.support.hardware import get_gpu_error, has_nvidia_driver
from harness_datasets.support.hashes import compute_digest

CHECK_TIMEOUT_SECONDS = 300
DRIVER_VERSION_FILE = Path("/proc/driver/nvidia/version")


class DeviceChoice(NamedTuple):
    device: str
    gpu_error: str | None = None
    """Why a GPU that is present cannot be used."""


def uses_cluster(options: ExecutionOptions) -> bool:
    """Return whether the trials run on a Ray that this command does not start."""
    ray = sys.modules.get("ray")
    return not options.inline and bool(options.address or (ray and ray.is_initialized()))


def choose_device(options: ExecutionOptions) -> DeviceChoice:
    """Return `options.device`, or for `auto` a GPU if one works where the trials will run."""
    if options.device != "auto":
        return DeviceChoice(options.device)
    if uses_cluster(options):
        return run_on_ray(_choose_on_cluster, lambda: None, options, 1, StderrObserver())
    if not has_nvidia_driver() or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return DeviceChoice("cpu")
    # The check takes seconds, so a success is cached. Each worker still checks its own GPU.
    driver = DRIVER_VERSION_FILE.read_bytes() if DRIVER_VERSION_FILE.exists() else b""
    key = compute_digest(platform.node(), driver, metadata.version("torch"), os.environ.get("CUDA_VISIBLE_DEVICES"))
    if not load_json("devices", key):
        if error := _check_in_child():
            return DeviceChoice("cpu", error)
        store_json("devices", key, True)
    return DeviceChoice("cuda")


def _check_in_child() -> str | None:
    """Return the GPU error found by a child process. The driver's own process must not hold a CUDA context."""
    with closing(ChildProcess(_check_gpus, variables={})) as child, suppress(ChildLostError):
        list(child.receive(CHECK_TIMEOUT_SECONDS))
        if child.is_done:
            return child.result
    return "torch crashed or hung on it"


def _check_gpus(send: Send) -> str | None:
    """Return the first GPU's error, or None if any GPU works."""
    if error := get_gpu_error():
        import torch

        return error if all(map(get_gpu_error, range(1, torch.cuda.device_count()))) else None
    return None


def _choose_on_cluster(_: None, options: ExecutionOptions, session: Session, observer: Observer) -> DeviceChoice:
    from harness.running.ray.nodes import NodeMonitor
    from harness.running.ray.placement import Placement, check_cluster_gpus

    nodes = NodeMonitor(session, Observer())  # The run itself names the nodes that it excludes.
    nodes.wait_for_checks()
    placement = Placement("cuda", options, nodes, observer)
    error = check_cluster_gpus(placement)
    return DeviceChoice("cuda" if placement.is_available and not error else "cpu", error)
