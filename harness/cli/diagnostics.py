"""The checks of `harness doctor`. They download nothing, and run GPU code in a child process."""

import json
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement

from harness.options import ExecutionOptions
from harness.registry.configs import resolve_config
from harness.running.observer import Observer
from harness.running.processes.child_process import ChildLostError, ChildProcess, Send
from harness.running.processes.process_setup import REPEATABLE_CUDA
from harness.running.ray.session import RayLostError, Session, run_on_ray
from harness.running.trials.trial import RECORDED_PACKAGES, run_trial
from harness_datasets.features.model_files import find_pinned_snapshot
from harness_datasets.features.passages import ENGLISH
from harness_datasets.support.cache import get_cache_root, restrict_cache_permissions
from harness_datasets.support.downloads import CHECKSUMS_FILE, GLOVE_URL, fetch_dataset, fetch_glove
from harness_datasets.support.errors import InputError
from harness_datasets.support.hardware import get_gpu_error, get_usable_core_count, has_nvidia_driver
from harness_methods.registry import get_built_in_methods
from harness_methods.tiny_task import make_tiny_task

OK, NOTE, ERROR = "ok", "note", "FAULT"
PROJECT = "ese-harness"
GPU_TIMEOUT_SECONDS = 300
MIN_FREE_CACHE_BYTES = 2**30
EXTRAS = {
    "lm": ("transformers", "`probe`, `cgexpan` and sentence encoders"),
    "llm": ("openai", "the method `llm`"),
}


class Diagnostic(NamedTuple):
    level: str
    topic: str
    text: str
    remedy: str = ""
    """The field names are the keys of `harness doctor --json`."""


def run_diagnostics() -> Iterator[Diagnostic]:
    for check in (_check_versions, _check_ray, _check_devices, _check_models, _check_cache, _check_data):
        yield from check()


def _check_versions() -> Iterator[Diagnostic]:
    installed = {
        name: distribution.version for name in RECORDED_PACKAGES for distribution in metadata.distributions(name=name)
    }
    version_list = ", ".join(f"{name} {version}" for name, version in installed.items())
    yield Diagnostic(OK, "versions", f"Python {platform.python_version()} on {platform.system()}; {version_list}.")
    for requirement in map(Requirement, metadata.requires(PROJECT) or () if PROJECT in installed else ()):
        version = next((distribution.version for distribution in metadata.distributions(name=requirement.name)), None)
        if requirement.marker is None and not (version and requirement.specifier.contains(version, prereleases=True)):
            text = f"{requirement.name} is {version or 'missing'}, and {requirement} is needed."
            yield Diagnostic(ERROR, "versions", text, f"Run: pip install '{requirement}'")


def _check_ray() -> Iterator[Diagnostic]:
    notices: list[str] = []

    class NoticeCollector(Observer):
        def on_notice(self, text: str) -> None:
            notices.append(text)

    try:
        run_on_ray(_count_resources, lambda: None, ExecutionOptions(retries=0), 1, NoticeCollector())
    except (InputError, RayLostError) as error:
        yield Diagnostic(
            ERROR, "ray", f"A private Ray cannot start: {error}", "Meanwhile, `harness run --inline` works."
        )
    else:
        yield Diagnostic(OK, "ray", f"A private Ray starts on loopback, with {notices[0]}.")


def _count_resources(_: None, options: ExecutionOptions, session: Session, observer: Observer) -> None:
    import ray

    resources = ray.cluster_resources()
    observer.on_notice(f"{resources.get('CPU', 0):g} cores and {resources.get('GPU', 0):g} GPUs")


def _check_devices() -> Iterator[Diagnostic]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        count, gpu_error = _run_in_child(_count_gpus)
    except ChildLostError:
        count, gpu_error = 0, "torch crashed on looking for one"
    if not count:
        hint = (
            "There is an NVIDIA driver. Update it, or install the torch that is built for its CUDA version: "
            "`nvidia-smi` shows that, and pytorch.org has the command."
            if has_nvidia_driver()
            else "Nothing to do. Only NVIDIA cards are used."
        )
        level = ERROR if has_nvidia_driver() and visible != "" else NOTE
        yield Diagnostic(
            level, "devices", f"Trials run on {get_usable_core_count()} CPU cores. No GPU works: {gpu_error}.", hint
        )
    for index in range(count):
        gpu_id = visible.split(",")[index] if visible else str(index)
        try:
            yield _run_in_child(check_device, "cuda", CUDA_VISIBLE_DEVICES=gpu_id)._replace(topic=f"GPU {gpu_id}")
        except ChildLostError:
            yield Diagnostic(ERROR, f"GPU {gpu_id}", "A trial crashed or hung on it.", _GPU_HINT)


_GPU_HINT = "Update the driver, or leave the card out with CUDA_VISIBLE_DEVICES, or use --device cpu."


def _count_gpus(send: Send) -> tuple[int, str | None]:
    gpu_error = get_gpu_error()
    if metadata.version("torch").endswith("+cpu"):
        return 0, gpu_error
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0, gpu_error


def check_device(send: Send, device: str) -> Diagnostic:
    """Run a tiny BootstrapGAN trial with captured steps and with eager ones, which must pick the same.

    On a GPU the first trial checks the Triton kernels, as a worker's does.
    """
    if device != "cpu" and (gpu_error := get_gpu_error()):
        return Diagnostic(ERROR, device, f"No kernel runs: {gpu_error}.", _GPU_HINT)
    method, notes = get_built_in_methods()["bootstrapgan"], list[str]()

    def run_picks(may_capture: bool) -> list[list[tuple[int, ...]]]:
        runtime = {"device": device, "may_capture": may_capture, "note": notes.append}
        steps = run_trial(method, make_tiny_task(), resolve_config(method, "quick"), 0, 1, **runtime)
        return [[pick[:3] for pick in step.expansion] for step in steps]

    try:
        eager, captured = run_picks(may_capture=False), run_picks(may_capture=True)
    except Exception as error:
        return Diagnostic(ERROR, device, f"A trial failed: {type(error).__name__}: {error}", _GPU_HINT)
    if notes:
        return Diagnostic(NOTE, device, f"A trial ran. {notes[0]}", "Trials are right but slower. Try a later torch.")
    if eager != captured:
        return Diagnostic(ERROR, device, "Captured steps pick other entities than eager ones.", _GPU_HINT)
    return Diagnostic(OK, device, "Every kernel agrees with its equation, and captured steps agree with eager ones.")


def _run_in_child(function: Callable[..., Any], *arguments: object, **variables: str) -> Any:
    with closing(ChildProcess(function, *arguments, variables=REPEATABLE_CUDA | variables)) as child:
        list(child.receive(GPU_TIMEOUT_SECONDS))
        if not child.is_done:
            raise ChildLostError
        return child.result


def _check_models() -> Iterator[Diagnostic]:
    for extra, (module, dependents) in EXTRAS.items():
        if not find_spec(module):
            hint = f"For {dependents}, run this in the project's clone: pip install '.[{extra}]'"
            yield Diagnostic(NOTE, "models", f"The extra `{extra}` is not installed.", hint)
    if find_spec("huggingface_hub"):
        for model in dict.fromkeys((ENGLISH.context_model, ENGLISH.name_model)):
            if not find_pinned_snapshot(model):
                hint = "`probe` downloads it on first use. Offline, pass --set probe.model=DIRECTORY."
                yield Diagnostic(NOTE, "models", f"{model} is missing or incomplete on this machine.", hint)
            else:
                yield Diagnostic(OK, "models", f"{model} is on this machine.")


def _check_cache() -> Iterator[Diagnostic]:
    directory, hint = (
        get_cache_root(),
        "Set HARNESS_CACHE to a writable directory with free space, or nothing is cached.",
    )
    if exposed := restrict_cache_permissions():
        text = f"Other users can read entries such as {exposed[0]}, and their permissions cannot be changed."
        yield Diagnostic(ERROR, "cache", text, "Delete them from a machine on which the directory is writable.")
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        yield Diagnostic(ERROR, "cache", f"{directory} cannot be written to: {error.strerror}.", hint)
        return
    used_bytes, free_bytes = (
        sum(file.stat().st_size for file in directory.rglob("*") if file.is_file()),
        shutil.disk_usage(directory).free,
    )
    text = (
        f"{directory} holds {used_bytes / 2**30:.1f} GB, with {free_bytes / 2**30:.1f} GB free. It is safe to delete."
    )
    yield Diagnostic(OK, "cache", text) if free_bytes > MIN_FREE_CACHE_BYTES else Diagnostic(NOTE, "cache", text, hint)


def _check_data() -> Iterator[Diagnostic]:
    mirror, downloads = os.environ.get("HARNESS_MIRROR", ""), get_cache_root() / "downloads"
    present, absent = [], []
    for name, source in json.loads(CHECKSUMS_FILE.read_bytes()).items():
        if mirror and not mirror.startswith(("http://", "https://")):
            try:
                fetch_dataset(name)
            except InputError as error:
                yield Diagnostic(ERROR, "data", f"{name} cannot be read.", str(error))
                continue
        elif not all((downloads / source["repository"] / path).exists() for path in source["sha256"]):
            absent.append(name)
            continue
        present.append(name)
    try:
        has_glove = fetch_glove() if os.environ.get("HARNESS_GLOVE") else (downloads / Path(GLOVE_URL).name).exists()
        (present if has_glove else absent).append("GloVe")
    except InputError as error:
        yield Diagnostic(
            ERROR, "data", str(error), "Correct HARNESS_GLOVE, or unset it to have the vectors downloaded."
        )
    yield Diagnostic(OK, "data", f"On this machine: {', '.join(['wordnet', *present])}.")
    if absent:
        hint = "Each is downloaded on first use. Offline, set HARNESS_MIRROR and HARNESS_GLOVE."
        yield Diagnostic(NOTE, "data", f"Not yet on this machine: {', '.join(absent)}.", hint)
