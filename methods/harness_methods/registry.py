"""Discovers the built-in methods: every module or subpackage that has a `METHODS` list."""

import importlib
import pkgutil
from functools import cache
from typing import Any

import harness_methods
from harness_methods.contract import Method


@cache
def get_built_in_methods() -> dict[str, Method[Any]]:
    """Return the methods by name. Their modules import torch and SciPy lazily, so this call is fast."""
    modules = (
        importlib.import_module(f"harness_methods.{module.name}")
        for module in pkgutil.iter_modules(harness_methods.__path__)
    )
    methods = (method for module in modules for method in getattr(module, "METHODS", ()))
    return {method.name: method for method in sorted(methods, key=lambda method: method.name)}
