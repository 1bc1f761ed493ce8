"""What `run_trial` does for a method: seeding torch, and explaining an undeclared input."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import harness
from harness.running.preparation.request import call_prepare
from harness.running.trials.trial import run_trial
from harness_methods.tiny_task import make_tiny_task

LAZY_IMPORT_PROGRAM = """
import dataclasses, sys, harness
from harness.running.trials.trial import run_trial

def expand(task, config, runtime):
    import torch
    yield torch.rand(1).item()

method = dataclasses.replace(harness.get_method("gmr"), expand=expand)
assert "torch" not in sys.modules
print(*(next(run_trial(method, None, None, random_seed)).expansion for random_seed in (3, 3, 4)))
"""


def test_torch_is_seeded_whether_or_not_it_was_imported_before_the_trial():
    output = subprocess.run([sys.executable, "-c", LAZY_IMPORT_PROGRAM], capture_output=True, text=True, check=True)
    expected = [torch.rand(1, generator=torch.Generator().manual_seed(seed)).item() for seed in (3, 3, 4)]
    assert list(map(float, output.stdout.split())) == expected


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda task: task.features.entities, "task.features is None .* add Input.VECTORS"),
        (lambda task: task.corpus.mentions_of(0), "task.corpus is None .* add Input.CORPUS"),
    ],
)
def test_undeclared_input_error_names_the_declaration(read, expected):
    task = replace(make_tiny_task(), features=None, corpus=None)
    method = replace(
        harness.get_method("gmr"), expand=lambda task, *_: [read(task)], prepare=lambda task, _: read(task)
    )
    with pytest.raises(harness.InputError, match=expected):
        next(run_trial(method, task, None, 0))
    with pytest.raises(harness.InputError, match=expected):
        call_prepare(method, task, None)


def test_other_attribute_errors_are_unchanged():
    method = replace(harness.get_method("gmr"), expand=lambda task, *_: task.entities)
    with pytest.raises(AttributeError):
        next(run_trial(method, make_tiny_task(), None, 0))
