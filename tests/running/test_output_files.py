"""Tests `runtime.output_directory` and `--force`."""

from pathlib import Path

import pyarrow as pa
import pytest

from harness.records import locations
from harness.records.store import ResultStore
from records.factories import make_record, make_spec
from running.support import run

PLUGIN = """
import os, time
from dataclasses import dataclass
import harness

@dataclass(frozen=True)
class Config:
    mode: str = "finish"

def expand(task, config, runtime):
    directory = runtime.output_directory
    assert not os.listdir(directory)
    runtime.note(directory.name)
    yield []
    (directory / "nested").mkdir()
    (directory / "nested" / "weights.bin").write_bytes(runtime.rng.bytes(1000))
    (directory / "latest").symlink_to("nested/weights.bin")
    assert len((directory / "latest").read_bytes()) == 1000
    if config.mode == "unique":
        (directory / str(time.time_ns())).touch()
    if config.mode == "large":
        with open(directory / "sparse", "wb") as stream:
            stream.truncate(2**31)
    if config.mode == "pipe":
        os.mkfifo(directory / "pipe")
    if config.mode == "raise":
        raise ValueError("boom")

METHODS = [harness.Method(name="saver", summary="", expand=expand, config=Config())]
"""


@pytest.fixture
def run_saver(write, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / "scratch"))
    plugin = write("saver.py", PLUGIN)

    def run_saver(mode="finish", **options):
        return run(tmp_path / "out", "saver", plugins=[plugin], overrides={"mode": mode}, inline=True, **options)

    yield run_saver
    assert not list(tmp_path.glob("scratch/*"))


def read_tree(directory):
    return {name: (directory / name).read_bytes() for name in locations.list_files(directory, recursive=True)}


def test_each_trial_stores_its_own_files_and_is_reused(run_saver, tmp_path):
    records = run_saver(repeats=2).load_records()
    first, second = (read_tree(tmp_path / "out" / "outputs" / record.key) for record in records)
    assert first.keys() == {"nested/weights.bin", "latest"}
    assert first["latest"] == first["nested/weights.bin"] != second["latest"]
    assert [record.output_bytes for record in records] == [2000, 2000]
    assert not run_saver(repeats=2).plan.missing


def test_each_query_has_a_subdirectory(run_saver, tmp_path):
    run_saver(queries=1, iterations=20)
    assert sorted(path.parent.name for path in tmp_path.glob("out/outputs/*/*/latest")) == [
        f"query-{number}" for number in (1, 2, 3, 4)
    ]


@pytest.mark.parametrize(
    ("mode", "message"),
    [("raise", "boom"), ("large", "2,147,485,648 bytes in 3 files, and the limit is"), ("pipe", "neither a file")],
)
def test_failed_trial_stores_no_files(run_saver, tmp_path, mode, message):
    [record] = run_saver(mode).load_records()
    assert record.status == "error" and message in record.message
    assert not (tmp_path / "out" / "outputs").exists()


def test_force_replaces_the_record_and_the_files(run_saver, tmp_path):
    [old] = run_saver("unique").load_records()
    old_files = read_tree(tmp_path / "out" / "outputs" / old.key)
    [new] = run_saver("unique", force=True).load_records()
    new_files = read_tree(tmp_path / "out" / "outputs" / new.key)
    assert (new.key, new.command) == (old.key, old.command) and new.finished_at > old.finished_at
    assert len(new_files) == 3 and new_files.keys() != old_files.keys()


def test_write_error_leaves_neither_record_nor_files(tmp_path, monkeypatch):
    def fail_on_second_file(path, content):
        if path.name == "second":
            raise OSError("disk full")
        locations.write_file(path, content)

    monkeypatch.setattr("harness.records.store.write_file", fail_on_second_file)
    files = {"first": b"1", "second": b"2"}
    with pytest.raises(OSError, match="disk full"):
        ResultStore(tmp_path).write(make_record(make_spec()), pa.table({"entity": ["a"]}), output_files=files)
    assert not list(filter(Path.is_file, tmp_path.rglob("*")))
