"""A benchmarking harness for entity set expansion. docs/python-api.md describes these names.

Each is imported on first use, so that `import harness` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness import nn as nn
    from harness.api import Tuning as Tuning
    from harness.api import compare as compare
    from harness.api import compute_cost as compute_cost
    from harness.api import confusion as confusion
    from harness.api import decompose_variance as decompose_variance
    from harness.api import draw_seed_lists as draw_seed_lists
    from harness.api import drift as drift
    from harness.api import expand as expand
    from harness.api import import_picks as import_picks
    from harness.api import leaderboard as leaderboard
    from harness.api import load_dataset as load_dataset
    from harness.api import load_trials as load_trials
    from harness.api import logs as logs
    from harness.api import picks as picks
    from harness.api import queries as queries
    from harness.api import report as report
    from harness.api import reproduce as reproduce
    from harness.api import run as run
    from harness.api import tune as tune
    from harness.registry.plugins import get_method as get_method
    from harness.trained_models import load_model as load_model
    from harness_datasets.corpus import Corpus as Corpus
    from harness_datasets.graph import Graph as Graph
    from harness_datasets.support.errors import InputError as InputError
    from harness_datasets.task import Features as Features
    from harness_datasets.task import Task as Task
    from harness_methods.contract import OUTSIDE as OUTSIDE
    from harness_methods.contract import Choice as Choice
    from harness_methods.contract import Expansion as Expansion
    from harness_methods.contract import Input as Input
    from harness_methods.contract import Method as Method
    from harness_methods.contract import Pick as Pick
    from harness_methods.contract import Preparation as Preparation
    from harness_methods.contract import Range as Range
    from harness_methods.contract import Runtime as Runtime
    from harness_methods.contract import SkippedError as SkippedError
    from harness_methods.lexicon import Lexicon as Lexicon

_NAMES_BY_MODULE = {
    "harness.api": [
        *("compute_cost", "decompose_variance", "draw_seed_lists", "load_trials"),
        *("Tuning", "compare", "confusion", "drift", "expand", "import_picks", "leaderboard", "load_dataset"),
        *("logs", "picks", "queries", "report", "reproduce", "run", "tune"),
    ],
    "harness.registry.plugins": ["get_method"],
    "harness.trained_models": ["load_model"],
    "harness_datasets.support.errors": ["InputError"],
    "harness_datasets.corpus": ["Corpus"],
    "harness_datasets.graph": ["Graph"],
    "harness_datasets.task": ["Features", "Task"],
    "harness_methods.contract": [
        *("Choice", "Expansion", "Input", "Method", "Pick", "Preparation", "Range", "Runtime", "SkippedError"),
        "OUTSIDE",
    ],
    "harness_methods.lexicon": ["Lexicon"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise accept any misspelt name.
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name == "nn":
            return import_module("harness.nn")
        if name not in _MODULES:
            raise AttributeError(f"module 'harness' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
