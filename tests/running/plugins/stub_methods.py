"""Stub methods that fail on request, and that write a note of where they ran."""

import gc
import json
import os
import signal
import sys
import time
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import harness


@dataclass(frozen=True)
class Config:
    fault: str = ""
    notes: str = ""
    """A directory. Each attempt writes a note there, and blocks while it contains a file named `hold.lock`."""


def write_note(directory, runtime):
    import ray

    note = {
        "pid": os.getpid(),
        "node": ray.get_runtime_context().get_node_id() if ray.is_initialized() else None,
        "device": runtime.device,
        "variables": {name: value for name, value in os.environ.items() if name.startswith(("CU", "OMP"))},
        "has_torch": "torch" in sys.modules,
        "has_gold": any(type(item).__name__ == "Gold" for item in gc.get_objects()),
    }
    path = directory / uuid.uuid4().hex
    path.write_text(json.dumps(note))
    path.rename(path.with_suffix(".json"))


def wait_until_deleted(path):
    while path.exists():
        time.sleep(0.02)


def inject_fault(fault, is_first_attempt):
    if fault == "die" or (fault == "die-once" and is_first_attempt):
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "raise":
        raise ValueError("a planted fault")
    elif fault == "exit":
        sys.exit(3)
    elif fault == "nan":
        raise FloatingPointError("the loss is NaN")
    elif fault == "hang":
        time.sleep(600)
    elif fault == "memory":
        np.empty(2**60, dtype=np.uint8)
    elif fault == "gpu-memory":
        import torch

        raise torch.OutOfMemoryError("CUDA out of memory")
    elif fault == "skip":
        raise harness.SkippedError("it does not apply")


def expand(task, config, runtime):
    from stub_helper import random_scores

    notes, lexicon = Path(config.notes), harness.Lexicon(task)
    if config.notes:
        write_note(notes, runtime)
    for iteration in range(task.iterations):
        lexicon.promote(random_scores(lexicon, runtime.rng) + task.graph.counts.data[0] * runtime.rng.random())
        yield lexicon.picks
        if iteration == 1:
            if config.notes:
                wait_until_deleted(notes / "hold.lock")
            if config.fault in ("die-once", "duplicate"):
                time.sleep(0.15)  # So that this attempt's first yields have reached the driver.
                yield lexicon.picks + (lexicon.picks[:1] if config.fault == "duplicate" else ())
            if config.fault == "garbage":
                yield ["Paris"]
            inject_fault(config.fault, len(list(notes.glob("*.json"))) == 1)
    task.graph.counts.data[0] += 1  # The next trial must not notice.


def expand_prepared(task, config, runtime):
    yield [harness.Pick(int(runtime.prepared["entity"][0]), 0, 1)]


def prepare(task, config):
    def compute():
        notes = Path(config.notes)
        (notes / f"{uuid.uuid4().hex}.computed").touch()
        wait_until_deleted(notes / "hold-preparation")
        inject_fault(config.fault, True)
        return {"entity": np.flatnonzero(~task.excluded_mask())}

    return harness.Preparation("constant", compute)


BASE_METHOD = harness.Method(name="probe-cpu", summary="Picks at random", expand=expand, config=Config())
METHODS = [
    BASE_METHOD,
    replace(BASE_METHOD, name="probe-gpu", uses_gpu=True),
    replace(BASE_METHOD, name="probe-vectors", inputs=(harness.Input.VECTORS,)),
    replace(BASE_METHOD, name="probe-prepared", expand=expand_prepared, prepare=prepare),
    replace(
        BASE_METHOD, name="probe-model", expand=expand_prepared, prepare=prepare, inputs=(harness.Input.LANGUAGE_MODEL,)
    ),
]
