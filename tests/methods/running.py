"""Runs a registered method without the driver."""

from dataclasses import replace

import numpy as np

from harness_datasets.graph import Graph
from harness_datasets.task import Task
from harness_methods.contract import Runtime
from harness_methods.registry import get_built_in_methods


def make_task(patterns, seed_entities, **options):
    """Return a task whose entities are letters. `patterns` maps each pattern to one letter per occurrence."""
    graph = Graph.from_edges((entity, pattern, 1) for pattern, entities in patterns.items() for entity in entities)
    indices = {name: tuple(graph.entity_index[e] for e in entities) for name, entities in seed_entities.items()}
    return Task(graph, indices, **{"iterations": 1} | options)


def run_method(name, task, **changes):
    method = get_built_in_methods()[name]
    config = replace(method.config, **changes)
    prepared = method.prepare(task, config).compute() if method.prepare else {}
    *_, picks = method.expand(task, config, Runtime(np.random.default_rng(0), prepared=prepared))
    return picks


def get_pick_scores(name, task, category=0, **changes):
    """Return one category's picks as an ordered dictionary from entity name to score."""
    picks = run_method(name, task, **changes)
    return {task.graph.entities[pick.entity]: pick.score for pick in picks if pick.category == category}


def compute_precision(dataset, picks, iterations=20):
    members = [dataset.gold.members[category] for category in dataset.seed_entities]
    return 100 * np.mean([pick.entity in members[pick.category] for pick in picks if pick.iteration <= iterations])
