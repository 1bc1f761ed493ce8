"""The work that a method's trials share: computed once, in a process of its own, and cached across commands.

A cached result is valid for any trial that agrees with it on what it read. The fields of the task and the config are
tracked while it is computed, so one that never reads the seed entities, or a swept field, is shared. One that reads
the seed entities is computed for each query alone.
"""

from harness.running.preparation.cache import load_cached_result
from harness.running.preparation.compute import compute_result
from harness.running.preparation.request import PreparationRequest, PreparationResult, build_preparation_request

__all__ = [
    "PreparationRequest",
    "PreparationResult",
    "build_preparation_request",
    "compute_result",
    "load_cached_result",
]
