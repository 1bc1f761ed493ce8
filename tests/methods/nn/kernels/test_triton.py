"""The Triton kernels without a GPU: in Triton's interpreter, and compiled for three cards."""

import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from harness.running.processes.process_setup import set_environment_variables
from harness_methods.contract import Runtime
from harness_methods.nn import kernel_check
from harness_methods.nn.device import use_device
from harness_methods.nn.kernel_cases import CASES
from harness_methods.nn.kernels.dispatch import is_triton_active
from methods import triton_process

pytest.importorskip("triton")

SHARED_MEMORY_BYTES = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}
"""By compute capability, the most for one program: an A100, an A10G and an H100."""


@contextmanager
def start_processes(count, **variables):
    with ProcessPoolExecutor(count, get_context("spawn")) as pool:

        def submit(*arguments):
            with set_environment_variables({"OMP_NUM_THREADS": "1", **variables}):
                return pool.submit(*arguments)

        yield submit


@pytest.fixture(scope="module")
def compilations(tmp_path_factory):
    with start_processes(1, TRITON_CACHE_DIR=str(tmp_path_factory.mktemp("triton"))) as submit:
        yield {capability: submit(triton_process.compile_kernels, capability) for capability in SHARED_MEMORY_BYTES}


@pytest.fixture(scope="module")
def interpret(compilations):
    """The compilations are requested first, so that they run on another core meanwhile."""
    with start_processes(1, TRITON_INTERPRET="1") as submit:
        yield lambda *arguments: submit(*arguments).result()


EDGE_CASES = [
    ("attention", {"shape": (5, 70), "widths": (64, 64, 64)}),
    ("attention", {"shape": (30, 20), "widths": (3, 3, 6), "rate": 0.0}),
    ("attention in one direction", {"shape": (20, 30), "widths": (7, 50, 50)}),
    ("normalisation", {"relus": (False, True), "used_count": 1}),
    ("normalisation", {"relus": (False, False), "width": 64, "shape": (1, 2)}),
    ("normalisation", {"is_training": False, "width": 3}),
    ("selection", {"shape": (1, 70)}),
    ("selection", {"shape": (18, 130), "slot_count": 32}),
    ("selection", {"candidate_share": 0.005}),
    ("selection", {"slot_count": 40}),
    ("match counting", {"min_match": 1, "category_count": 1}),
    ("match counting", {"min_match": 3, "shape": (2100, 40)}),
    ("the decoder's recurrence", {"shape": (1, 1, 1), "width": 64}),
    ("the decoder's recurrence", {"shape": (2, 2, 32), "width": 3, "has_pooling": False}),
    ("scores", {"shape": (1, 1, 8300), "pick_count": 3}),
    ("scores", {"shape": (1, 17, 300), "pick_count": 260}),
    ("the discriminator's loss", {"category_count": 1}),
]


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in CASES), *EDGE_CASES], ids=str)
def test_triton_kernel_agrees_with_its_equation(interpret, name, options):
    error, launch_count = interpret(triton_process.measure_case, name, options)
    assert error < 2e-5
    assert launch_count


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("attention", {"shape": (20, 30), "widths": (65, 65, 50), "rate": 0.0}),
        ("the decoder's recurrence", {"width": 65}),
        ("the decoder's recurrence", {"shape": (2, 2, 33)}),
        ("the discriminator's loss", {"category_count": 65}),
    ],
    ids=str,
)
def test_equation_runs_where_triton_does_not_cover_a_size(interpret, name, options):
    error, launch_count = interpret(triton_process.measure_case, name, options)
    assert error < 2e-5
    assert launch_count == 0


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (
            "bootstrapgan",
            {"encoder_steps": 1, "decoder_steps": 1, "warm_up_steps": 0, "epochs": 1, "steps_per_epoch": 1},
        ),
        ("gbn", {"external": (), "first_steps": 1, "rounds": 1, "round_steps": 1}),
        ("bootstrapnet", {"first_teacher_steps": 1, "first_student_steps": 1, "rounds": 2, "round_steps": 1}),
    ],
)
@pytest.mark.slow
def test_whole_trial_on_triton_equals_one_on_the_cpu_kernels(interpret, name, changes):
    losses, picks = interpret(triton_process.run_short_trial, name, {**changes, "layers": 1}, True)
    expected_losses, expected_picks = triton_process.run_short_trial(name, {**changes, "layers": 1}, False)
    assert losses == pytest.approx(expected_losses, rel=1e-3, abs=1e-5)
    assert picks == expected_picks
    assert len(picks) == 18


def test_triton_steps_of_round_ten_launch_few_operators(interpret):
    """A GPU's time goes by their number."""
    counts = interpret(triton_process.count_operators, 10)
    assert counts["_run_generator"] <= 200
    assert counts["_run_discriminator"] <= 50


def test_triton_kernels_compile_within_each_cards_shared_memory(compilations):
    for capability, future in compilations.items():
        assert len(future.result()) >= 25
        assert [name for name, size in future.result() if size > SHARED_MEMORY_BYTES[capability]] == []


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (lambda inputs: [torch.ones(3)], None),
        (lambda inputs: [torch.ones(3), torch.ones(4) + is_triton_active()], "differs from its equation by 1.0e+00"),
        (lambda inputs: [torch.ones(3), torch.ones(3) * (np.nan if is_triton_active() else 1)], "equation by nan"),
        (lambda inputs: [torch.ones(3) * (1 / (not is_triton_active()))], "failed with ZeroDivisionError"),
    ],
)
def test_triton_check_reports_a_kernel_that_differs_or_fails(monkeypatch, case, expected):
    monkeypatch.setattr(kernel_check, "CASES", {"testing": case})
    error = kernel_check.check_kernels("cpu")
    assert error is None if expected is None else expected in error


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("pass", None),
        ("print('it differs'); exit(1)", "it differs"),
        ("import ctypes; ctypes.string_at(0)", "their check crashed with exit status -11"),
    ],
)
def test_triton_check_survives_a_crash_of_its_process(program, expected):
    assert kernel_check.check_in_child_process([sys.executable, "-c", program]) == expected


def test_triton_check_uses_a_child_process_until_the_card_has_passed(monkeypatch):
    calls, results = [], iter([None, "it differs", None])
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda: SimpleNamespace(uuid="card"))
    monkeypatch.setattr(kernel_check, "check_in_child_process", lambda command: calls.append("child"))
    monkeypatch.setattr(kernel_check, "check_kernels", lambda device: calls.append("worker") or next(results))
    assert [kernel_check._check_once.__wrapped__() for _ in range(3)] == [None, "it differs", None]
    assert calls == ["child", "worker", "worker", "child", "worker"]


@pytest.mark.parametrize("error", [None, "it differs"])
def test_trial_uses_triton_only_after_its_check_and_otherwise_says_why(monkeypatch, error):
    notes = []
    monkeypatch.setattr(kernel_check, "get_kernel_error", lambda: error)
    monkeypatch.setattr(torch.cuda, "Stream", lambda: None)
    with use_device(Runtime(np.random.default_rng(0), "cuda", note=notes.append)):
        assert is_triton_active() == (error is None)
    assert notes == (["It trained without the Triton kernels, which is slower: it differs"] if error else [])
    assert not is_triton_active()
