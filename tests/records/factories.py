"""Factories for records with given scores."""

from dataclasses import replace

import pyarrow as pa

from harness import Graph, Pick, Task
from harness.records.record import Record, Status, TrialSpec
from harness.records.scoring import PickHistory
from harness.records.store import ResultStore
from harness_datasets.dataset import Gold
from harness_datasets.support.hashes import compute_digest


def make_spec(method="a", dataset="toy", hashes=None, **fields):
    defaults = {
        "budget": "paper",
        "features": None,
        "seed_entities": "fixed",
        "iterations": 20,
        "picks_per_iteration": 10,
        "config": {},
    }
    hashes = {"graph": dataset, "gold": "l", "seed_entities": "s", "code": "c"} | (hashes or {})
    hashes |= {"features": fields["features"]} if fields.get("features") else {}
    sources = {
        "dataset": dataset,
        "seed_entities": fields.get("seed_entities", "fixed"),
        "features": fields.get("features"),
    }
    defaults["sources"] = sources
    return TrialSpec(method=method, dataset=dataset, hashes=hashes, **defaults | fields)


def make_record(spec, correct=50, repeat=0, picks=100, held_back_correct=None, status=Status.DONE, day=1, message=""):
    """Return a record of ten categories with `picks` picks per iteration, of which `correct` are correct."""
    held_back_correct = correct // 2 if held_back_correct is None else held_back_correct
    tally = {
        "categories": list("ABCDEFGHIJ"),
        "yields": spec.iterations,
        "picks": [picks] * spec.iterations,
        "correct": [correct] * spec.iterations,
        "gold": [400] * 10,
        "held_back_picks": [picks // 2] * spec.iterations,
        "held_back_correct": [held_back_correct] * spec.iterations,
        "held_back_gold": [200] * 10,
    }
    return Record(
        key=compute_digest(repr(spec), repeat),
        setting=spec,
        repeat=repeat,
        random_seed=repeat,
        status=status,
        message=message,
        seed_entities={"A": [f"draw {repeat}" if spec.seed_entities == "random" else "seed"]},
        tally=tally if status == Status.DONE else {},
        seconds=2.0,
        finished_at=f"2027-01-{day:02}T00:00:00+00:00",
    )


def make_records(spec, *scores, **fields):
    return [make_record(spec, score, repeat, **fields) for repeat, score in enumerate(scores)]


def store_records(directory, records):
    """Store `records` in `directory` with placeholder picks files, and return `directory`."""
    for each in records:
        if each.status == Status.DONE:
            ResultStore(directory).write(each, pa.table({"entity": [each.key]}))
        else:
            ResultStore(directory).write_failure(each)
    return directory


def make_small_task(entities="abcdefgh", categories=("X", "Y"), iterations=2):
    """Entity 0 seeds the first category, whose answers are 0, 2, 3 and 4. Entity 1 seeds the second: 1, 4 and 5."""
    graph = Graph.from_edges((entity, "p", 1) for entity in entities)
    task = Task(graph, dict(zip(categories, [(0,), (1,)], strict=True)), iterations=iterations, picks_per_iteration=2)
    return task, Gold(dict(zip(categories, [frozenset({0, 2, 3, 4}), frozenset({1, 4, 5})], strict=True)))


def store_yields(directory, task, gold, yields, repeat=0, **fields):
    history = PickHistory(task, gold)
    for expansion in yields:
        history.add([Pick(*pick) for pick in expansion])
    spec = make_spec(iterations=task.iterations, picks_per_iteration=task.picks_per_iteration, **fields)
    ResultStore(directory).write(
        replace(make_record(spec, repeat=repeat), tally=history.compute_tally()), history.build_picks_table()
    )
