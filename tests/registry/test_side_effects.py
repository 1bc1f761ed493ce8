"""Tests that a plugin's global side effects are confined to it or rejected, both inline and on Ray."""

import os
import textwrap

import numpy as np
import pytest
import torch

from harness.registry.plugins import find_method
from harness_datasets.support.errors import InputError
from harness_methods import basilisk
from running.support import run, start_shared_ray

PLUGIN = """
import os
from dataclasses import dataclass
from harness import Method

@dataclass(frozen=True)
class Config:
    pass

{on_import}

def expand(task, config, runtime):
    import numpy as np
    import torch
{in_trial}
    observed = int(np.argmax([1, 2])), torch.zeros(1).dtype, os.environ.get("PLUGIN_FLAG"), torch.ones(1).relu().item()
    runtime.note(" ".join(map(str, (*observed, torch.get_float32_matmul_precision()))))
    yield []

METHODS = [Method(name="{name}", summary="", expand=expand, config=Config(), estimate_seconds=lambda *_: {order})]
"""
CHANGES = """
import numpy as np
import torch
np.argmax = np.argmin
setattr(torch.Tensor, "relu", lambda self: -self)
torch.set_default_dtype(torch.float64)
torch.set_float32_matmul_precision("medium")
os.environ["PLUGIN_FLAG"] = "set"
"""
CHANGED, UNCHANGED = "0 torch.float64 set -1.0 medium", "1 torch.float32 None 1.0 highest"


@pytest.fixture(scope="module")
def ray_session(scratch_cache):
    with start_shared_ray(cpus=1):
        yield


@pytest.fixture
def write_plugin(write):
    def write_plugin(name, order, on_import="", in_trial=""):
        source = PLUGIN.format(name=name, order=order, on_import=on_import, in_trial=textwrap.indent(in_trial, "    "))
        return write(f"{name}/{name}.py", source)

    return write_plugin


@pytest.mark.parametrize("inline", [True, False], ids=["inline", "ray"])
@pytest.mark.parametrize("when", ["on_import", "in_trial"])
def test_library_patches_are_confined_to_their_plugin(ray_session, tmp_path, write_plugin, when, inline):
    plugins = [write_plugin("first", 1, **{when: CHANGES}), write_plugin("second", 2)]
    records = run(tmp_path / "out", "first", "second", plugins=plugins, repeats=2, inline=inline).load_records()
    assert sorted((record.setting.method, *record.notes) for record in records) == [
        *[("first", CHANGED)] * 2,
        *[("second", UNCHANGED)] * 2,
    ]
    assert (np.argmax([1, 2]), torch.get_default_dtype(), os.environ.get("PLUGIN_FLAG")) == (1, torch.float32, None)


@pytest.mark.parametrize("inline", [True, False], ids=["inline", "ray"])
def test_patch_of_a_built_in_method_in_a_trial_is_refused_and_undone(ray_session, tmp_path, write_plugin, inline):
    patch = "from harness_methods.lexicon import Lexicon\nLexicon.promote = lambda *arguments, **options: None"
    [expected] = run(tmp_path / "alone", "basilisk", inline=True).load_records()
    plugins = [write_plugin("first", 0, in_trial=patch)]
    records = run(tmp_path / "out", "first", "basilisk", plugins=plugins, inline=inline).load_records()
    baseline, refused = sorted(records, key=lambda record: record.setting.method)
    assert refused.status == "error"
    assert "it changes harness_methods.lexicon.promote" in refused.message
    assert baseline.tally == expected.tally


@pytest.mark.parametrize(
    "patch",
    [
        "from harness_methods import basilisk\nbasilisk.Lexicon = None",
        "from harness_methods import basilisk\nvars(basilisk).update(Lexicon=None)",
        "from harness.records import scoring\nscoring.PickHistory.add = None",
    ],
)
def test_patch_of_the_project_on_import_is_refused_and_undone(write_plugin, patch):
    with pytest.raises(InputError, match=r"first\.py is refused: it changes harness"):
        find_method("first", [write_plugin("first", 0, on_import=patch)])
    assert basilisk.Lexicon is not None


def test_check_fails_a_plugin_that_patches_a_built_in_method(write_plugin, command):
    plugin = write_plugin("first", 0, in_trial="from harness_methods import basilisk\nbasilisk.Lexicon = None")
    assert "FAIL  leaves the other methods unchanged" in command("check", "first", "--plugin", plugin, status=1)


def test_built_in_budgets_are_immutable():
    with pytest.raises(TypeError):
        find_method("bootstrapgan").quick["rounds"] = 1


def test_worker_that_has_run_a_plugin_runs_no_other_method(ray_session, tmp_path, write_plugin):
    in_trial = "runtime.note(str(os.getpid()))"
    plugins = [write_plugin(name, 1, in_trial=in_trial) for name in ("first", "second")]
    records = run(tmp_path / "out", "first", "second", plugins=plugins, repeats=2).load_records()
    processes = {(record.setting.method, record.notes[0]) for record in records}
    assert len(processes) == len({process for _, process in processes}) == 2


def test_output_files_travel_from_the_worker_and_are_no_inputs(ray_session, tmp_path, write_plugin):
    in_trial = "(runtime.output_directory / 'weights.bin').write_bytes(runtime.rng.bytes(10**6))"
    plugins = [write_plugin("first", 1, in_trial=in_trial)]
    [record] = run(tmp_path / "out", "first", plugins=plugins).load_records()
    stored_file = tmp_path / "out" / "outputs" / record.key / "weights.bin"
    assert stored_file.read_bytes() == np.random.default_rng(0).bytes(10**6)
    assert not run(tmp_path / "out", "first", plugins=plugins).plan.missing
