"""A stored trial is reused only while everything that its method read is unchanged."""

import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import harness
from harness.records.store import ResultStore
from harness.registry.plugins import find_method, load_plugin
from harness.registry.serialization import MethodBundle
from harness.running.inputs.freshness import find_code_version, hash_input_names
from harness.running.observer import Observer
from harness.running.planning.planner import plan_run
from running.support import SMALL_DATASET, build_options, load_picks, run

READERS = Path(__file__).parent / "plugins" / "readers.py"


def write_inputs(directory, value, monkeypatch):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    for name in ("shards", "model", "site-packages"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    (directory / "value.txt").write_text(str(value))
    np.save(directory / "value.npy", [value])
    np.array([value]).tofile(directory / "value.bin")
    for path in ("value.parquet", f"shards/{value}.parquet"):
        pq.write_table(pa.table({"value": [value]}), directory / path)
    save_file({"value": np.array([value])}, directory / "model/weights.safetensors")
    with closing(sqlite3.connect(directory / "value.db")) as connection:
        connection.executescript(f"drop table if exists data; create table data as select {value} as value")
    if value > 1:
        (directory / "optional").touch()
    (directory / "site-packages/installed_library.py").write_text(f"VALUE = {value}" + " " * value)
    monkeypatch.setenv("READER_DATA", str(directory))
    monkeypatch.setenv("READER_VALUE", str(value))
    monkeypatch.syspath_prepend(directory / "site-packages")


@pytest.mark.parametrize("inline", [True, False], ids=["inline", "ray"])
def test_every_way_of_reading_an_input_reruns_the_trial_only_when_it_changes(tmp_path, monkeypatch, inline):
    def run_missing():
        monkeypatch.delitem(sys.modules, "installed_library", raising=False)
        outcome = run(tmp_path / "out", *names, plugins=[READERS], inline=inline, workers=1)
        assert [record.message for record in outcome.load_records() if record.status != "done"] == []
        picks = {
            each.setting.method: ResultStore(tmp_path / "out").read_picks(each.key) for each in outcome.load_records()
        }
        return {job.setting.method for job, _ in outcome.plan.missing}, picks

    write_inputs(tmp_path / "data", 1, monkeypatch)
    names = {method.name for method in load_plugin(READERS)}
    rerun_names, first_picks = run_missing()
    assert rerun_names == names
    (tmp_path / "data/value.txt").touch()
    assert run_missing()[0] == set()
    write_inputs(tmp_path / "data", 2, monkeypatch)
    rerun_names, second_picks = run_missing()
    assert rerun_names == names - {"writer"}
    assert {name for name in names if first_picks[name] != second_picks[name]} == rerun_names
    assert run_missing()[0] == set()


def test_a_method_that_writes_its_own_files_is_reused_over_repeats(tmp_path, monkeypatch):
    monkeypatch.setenv("READER_DATA", str(tmp_path))
    method = replace(find_method("writer", [READERS]), deterministic=False)
    assert run(tmp_path / "out", method, repeats=3, inline=True).failure_count == 0
    assert plan_run(build_options(tmp_path / "out", method, repeats=3, inline=True)).missing == []


def test_replaced_weights_of_a_pretrained_model_rerun_the_trial(tmp_path, model):
    directory = str(shutil.copytree(model, tmp_path / "model"))

    def expand(task, config, runtime):
        from transformers import AutoModel

        AutoModel.from_pretrained(directory)
        yield []

    method = replace(find_method("basilisk"), name="pretrained", expand=expand)
    run(tmp_path / "out", method, inline=True)
    assert plan_run(build_options(tmp_path / "out", method)).missing == []
    weights = Path(directory, "model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"1234")
    plan = plan_run(build_options(tmp_path / "out", method))
    assert plan.notes == [f"pretrained runs again, because an input has changed: {weights}."]


def test_a_copy_of_a_plugin_is_checked_against_its_own_files(tmp_path, write):
    source = """
from dataclasses import replace
from pathlib import Path
from harness_methods.basilisk import METHODS as BUILT_IN

def expand(task, config, runtime):
    (Path(__file__).parent / "value.txt").read_text()
    yield []

METHODS = [replace(BUILT_IN[0], name="mine", expand=expand)]
"""
    missing_counts = []
    for name, value in (("first", "1"), ("same", "1"), ("other", "2")):
        write(f"{name}/value.txt", value)
        outcome = run(tmp_path / "out", "mine", plugins=[write(f"{name}/mine.py", source)], inline=True)
        missing_counts.append(len(outcome.plan.missing))
    assert missing_counts == [1, 0, 1]


def test_trials_that_read_different_contents_are_not_pooled(tmp_path, write):
    path = write("value.txt", "1")

    def expand(task, config, runtime):
        path.read_text()
        yield []

    class Editor(Observer):
        def on_attempt_end(self, closed):
            path.write_text("2")

    method = replace(find_method("basilisk"), name="mine", expand=expand, deterministic=False)
    first, second = run(tmp_path / "out", method, repeats=2, inline=True, observer=Editor()).load_records()
    assert (first.status, second.status) == ("done", "error")
    assert "value.txt, differs from what the method's other trials read" in second.message
    assert len(load_picks(tmp_path / "out")) == 1


def test_an_input_that_only_the_workers_have_is_checked_on_them(tmp_path):
    program, name = MethodBundle(find_method("basilisk")), "path:/mnt/absent/weights.txt"
    [record] = run(tmp_path, "basilisk", inline=True).load_records()
    records = [replace(record, opened=hash_input_names({name: "first"}, program))]

    def find_version(*states):
        return find_code_version(program, records, lambda names, directory: [{name: state} for state in states])

    assert find_version("absent", "first").digest == program.digest
    assert find_version("absent", "second").digest not in (program.digest, find_version("absent", "third").digest)
    assert find_version("absent").changed_input == "/mnt/absent/weights.txt"


def test_another_version_of_a_library_reruns_the_built_in_methods_that_use_it(monkeypatch):
    def list_digests(torch_version):
        monkeypatch.setattr(
            "harness_datasets.fingerprint.trace.get_library_version",
            lambda top: torch_version if top == "torch" else "1",
        )
        return [MethodBundle(find_method(name)).digest for name in ("basilisk", "bootstrapnet")]

    before, after = list_digests("2.11"), list_digests("2.15")
    assert (before[0] == after[0], before[1] == after[1]) == (True, False)


def test_a_run_on_another_device_has_its_own_row(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.running.inline.get_usable_device", lambda: "cuda")
    for device, repeats, missing_count in (("cpu", 2, 3), ("cuda", 3, 3), ("cpu", 2, 0), ("cuda", 3, 0)):
        outcome = run(tmp_path, "probe-gpu", "basilisk", device=device, repeats=repeats, inline=True)
        assert len(outcome.plan.missing) == missing_count
        rows = harness.leaderboard(tmp_path).query("method == 'probe-gpu'")
        assert rows[["dataset", "device", "n"]].to_numpy().tolist() == [[SMALL_DATASET, device, repeats]]
