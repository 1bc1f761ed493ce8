"""Reads the state of a method's inputs on each node of a cluster, for inputs that differ on the driver."""

from contextlib import suppress

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness.running.inputs.states import read_state

TIMEOUT_SECONDS = 300


def read_node_states(names: list[str], plugin_directory: str) -> list[dict[str, str]]:
    """Return the states of the inputs `names` on each live node that answers in time."""
    read = ray.remote(num_cpus=0)(lambda: {name: read_state(name, plugin_directory) for name in names})
    strategies = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes() if node["Alive"]]
    references = [read.options(scheduling_strategy=strategy).remote() for strategy in strategies]
    states = []
    for reference in ray.wait(references, num_returns=len(references), timeout=TIMEOUT_SECONDS)[0]:
        with suppress(RayError):  # The run excludes a node on which this package does not work.
            states.append(ray.get(reference))
    return states
