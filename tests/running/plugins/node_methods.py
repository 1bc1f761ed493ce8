"""Methods that depend on what their node has, and that report where their preparation ran."""

import os
import platform
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness import Lexicon, Method, Preparation
from harness_datasets.features.language_model import MaskedLmEncoder, Passage


@dataclass(frozen=True)
class Config:
    pass


def wait_for_release():
    (Path.home() / "started.lock").touch()
    while (Path.home() / "hold.lock").exists():
        time.sleep(0.05)


def expand_randomly(task, config, runtime):
    wait_for_release()
    lexicon = Lexicon(task)
    yield lexicon.promote(runtime.rng.random(lexicon.members.shape))


def expand_with_library(task, config, runtime):
    wait_for_release()
    import rare_library  # noqa: F401

    yield from expand_randomly(task, config, runtime)


def expand_with_absent_library(task, config, runtime):
    import absent_library  # noqa: F401

    yield []


def note_preparation(task, config, runtime):
    runtime.note(str(runtime.prepared["text"]))
    yield []


def prepare_from_key(task, config):
    return Preparation("", lambda: {"text": np.array(Path("key.txt").read_text())})


def prepare_on_worker(task, config):
    def compute():
        return {"text": np.array(f"GPU {os.environ['CUDA_VISIBLE_DEVICES']} of node {platform.node()[-1]}")}

    return Preparation("", compute, on_worker=True)


PASSAGES = [Passage(f"towns and {number}", ((0, 5),)) for number in range(6000)]


def prepare_encoding(task, config):
    encoder = MaskedLmEncoder("model")
    return Preparation(encoder.digest, lambda: encoder.encode(PASSAGES, None, "Encoding"))


def compare_encoding(task, config, runtime):
    states = MaskedLmEncoder("model").network.encode_spans(PASSAGES[-1:], None)["entity"]
    runtime.note(str(np.allclose(states, runtime.prepared["entity"][-1:], atol=0.1)))
    yield []


BASE_METHOD = Method(name="needs-nothing", summary="", expand=expand_randomly, config=Config())
METHODS = [
    BASE_METHOD,
    replace(BASE_METHOD, name="needs-library", expand=expand_with_library),
    replace(BASE_METHOD, name="fails-everywhere", expand=expand_with_absent_library),
    replace(BASE_METHOD, name="reads-key", expand=note_preparation, prepare=prepare_from_key),
    replace(BASE_METHOD, name="pretrains", expand=note_preparation, prepare=prepare_on_worker, uses_gpu=True),
    replace(BASE_METHOD, name="encodes", expand=compare_encoding, prepare=prepare_encoding, uses_gpu=True),
]
