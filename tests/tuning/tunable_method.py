"""A plugin with a known optimum: its score rises as `noise` falls. `failure_mode` injects errors."""

import os
import time
from dataclasses import dataclass

import harness


@dataclass(frozen=True)
class Config:
    noise: float = 3.0
    failure_mode: str = "none"


def expand(task, config, runtime):
    if config.failure_mode == "raise":
        raise RuntimeError("boom")
    if config.failure_mode == "die":
        os._exit(1)
    if config.failure_mode == "hang":
        time.sleep(600)
    if config.failure_mode == "invalid":
        yield [harness.Pick(task.seed_entities["category1"][0], 0, 1)]
    lexicon, edges = harness.Lexicon(task), task.graph.adjacency
    for _ in range(task.iterations):
        shared = (edges @ (edges.T @ lexicon.members.T)).T
        lexicon.promote(shared / shared.max() + config.noise * runtime.rng.random(shared.shape))
        yield lexicon.picks


METHODS = [
    harness.Method(
        name="tunable",
        summary="Counts shared patterns, with noise.",
        expand=expand,
        config=Config(),
        search_space={"noise": harness.Range(0.01, 10.0, log=True)},
    )
]
