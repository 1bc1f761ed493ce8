"""A fingerprint that differs between processes makes every command miss the cache."""

import os
import subprocess
import sys

SCRIPT = """
import importlib
import pkgutil
import re

import harness.expansion
import harness_datasets
from harness_datasets.catalog import DATASET_REGISTRY
from harness_datasets.fingerprint.trace import compute_fingerprint
from harness_methods.registry import get_built_in_methods

roots = {**get_built_in_methods(), **DATASET_REGISTRY}
for package in (harness.expansion, harness_datasets):
    for info in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        source = info.module_finder.find_spec(info.name).loader.get_source(info.name)
        for name in re.findall(r"(?<!def )compute_fingerprint\\((\\w+)\\)", source):
            roots[f"{info.name}.{name}"] = getattr(importlib.import_module(info.name), name)
for name, root in roots.items():
    print(name, compute_fingerprint(root))
"""


def test_fingerprints_of_methods_datasets_and_cached_functions_do_not_depend_on_the_hash_seed():
    first, second = (
        subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    )
    assert "tokenizer._tokenize_files" in first
    assert first.splitlines() == second.splitlines()
