"""Placement on a list of nodes that is given, without Ray."""

from unittest.mock import Mock

import pytest

from harness.options import ExecutionOptions
from harness.running.observer import Observer
from harness.running.ray.placement import Placement


@pytest.mark.parametrize(
    ("trial_count", "workers", "expected_share"), [(4, None, 1), (5, None, 0.5), (99, None, 0.25), (99, 8, 0.5)]
)
def test_trials_share_gpus_only_as_far_as_their_number_requires(trial_count, workers, expected_share):
    nodes = Mock(list_resources=lambda: {"first": {"GPU": 3}, "second": {"GPU": 1}})
    options = ExecutionOptions(trials_per_gpu=4, workers=workers)
    assert Placement("cuda", options, nodes, Observer(), trial_count).request.amount == expected_share
