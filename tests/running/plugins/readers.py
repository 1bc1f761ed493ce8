"""Methods that each read an input in another way, and pick by the number that they read."""

import os
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness import Lexicon, Method, Preparation

DATA = Path(os.environ["READER_DATA"])


@dataclass(frozen=True)
class Config:
    model: str = str(DATA / "model")


def read_with_pyarrow(config):
    import pyarrow.parquet as pq

    return pq.read_table(f"{DATA}/value.parquet")["value"][0].as_py()


def read_with_pandas(config):
    import pandas as pd

    return pd.read_parquet(DATA / "value.parquet")["value"][0]


def read_parquet_directory(config):
    import pyarrow.parquet as pq

    return sum(pq.read_table(DATA / "shards")["value"].to_pylist())


def read_with_native_method(config):
    from pyarrow.fs import LocalFileSystem

    path = f"{DATA}/value.txt"
    return LocalFileSystem().open_input_file(path).read()


def read_safetensors(config):
    from safetensors.numpy import load_file

    return load_file(os.path.join(config.model, "weights.safetensors"))["value"][0]  # noqa: PTH118


def read_in_thread(config):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit((DATA / "value").with_suffix(".txt").read_text).result()


def read_library(config):
    import installed_library

    return installed_library.VALUE


READERS = {
    "open": lambda config: (DATA / "value.txt").read_text(),
    "load": lambda config: np.load(DATA / "value.npy", mmap_mode="r")[0],
    "memmap": lambda config: np.memmap(DATA / "value.bin", np.int64)[0],
    "pyarrow": read_with_pyarrow,
    "pandas": read_with_pandas,
    "shards": read_parquet_directory,
    "native-method": read_with_native_method,
    "safetensors": read_safetensors,
    "thread": read_in_thread,
    "sqlite": lambda config: sqlite3.connect(DATA / "value.db").execute("select value from data").fetchone()[0],
    "subprocess": lambda config: subprocess.check_output(f"cat {DATA}/value.txt | tail", shell=True),
    "glob": lambda config: len(list((DATA / "shards").glob("*.parquet"))),
    "optional": lambda config: (DATA / "optional").exists(),
    "variable": lambda config: os.environ.get("READER_VALUE", 0),
    "library": read_library,
}


def build_method(name, read):
    def expand(task, config, runtime):
        lexicon = Lexicon(task)
        yield []  # An input may be read at any iteration.
        rng = np.random.default_rng(int(runtime.prepared["value"] if runtime.prepared else read(config)))
        lexicon.promote(rng.random((len(task.categories), len(task.graph.entities))))
        yield lexicon.picks

    def prepare(task, config):
        return Preparation("", lambda: {"value": np.array(read(config))})

    options = {"prepare": prepare} if name == "prepared" else {}
    return Method(name=name, summary="", expand=expand, config=Config(), deterministic=True, **options)


def write_outputs(config):
    """It reads nothing but what it writes itself."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    os.environ["READER_FLAG"] = "set"
    (DATA / "outputs").mkdir(exist_ok=True)
    pq.write_table(pa.table({"process": [os.getpid()]}), f"{DATA}/outputs/checkpoint.parquet")
    with (DATA / "outputs" / "log.txt").open("a") as stream:
        return stream.write("started\n")


METHODS = [
    *(build_method(name, read) for name, read in READERS.items()),
    build_method("prepared", read_with_pyarrow),
    build_method("writer", write_outputs),
]
