"""One trial as an ordinary function. A Ray actor, a Tune trial and `--inline` all call it."""

import os
import pickle
import platform
import re
import reprlib
import sys
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness.running.processes.process_setup import ImportClock, limit_threads, retain_freed_memory
from harness.running.trials.missing_inputs import explain_missing_inputs
from harness.running.trials.torch_seeding import TorchSeeder
from harness_datasets.queries import QueryBatch, split_task
from harness_datasets.task import Task
from harness_methods.contract import Expansion, Method, Pick, Runtime
from harness_methods.lexicon import InvalidExpansionError, check_expansion

RECORDED_PACKAGES = ("ese-harness", "numpy", "scipy", "scikit-learn", "torch", "torch-geometric", "ray")


class Step(NamedTuple):
    expansion: Expansion
    seconds: float
    """The time spent in the method so far. The clock stops for imports, and while the caller scores."""


def run_trial(
    method: Method[Any], task: Task, config: Any, random_seed: int, threads: int = 1, **runtime: Any
) -> Generator[Step, None, None]:
    """Yield a step for each of the method's yields, unchecked.

    `runtime` holds fields of `Runtime`. Exceptions propagate.
    """
    seeder, sentinel = TorchSeeder(), object()
    clock = ImportClock(after_import=seeder.apply_pending_seed)
    expand = partial(_expand_queries, method, random_seed, seeder) if isinstance(task, QueryBatch) else method.expand
    with limit_threads(threads), retain_freed_memory(), explain_missing_inputs(method):
        seeder.set_seed(random_seed)
        rng = np.random.default_rng(random_seed)
        with clock.running():
            expansions = iter(expand(task, config, Runtime(rng, pause_clock=clock.paused, **runtime)))
        while True:
            with clock.running():
                expansion: Any = next(expansions, sentinel)
            if expansion is sentinel:
                return
            yield Step(expansion, clock.seconds)


def get_query_prefix(query_index: int | str) -> str:
    """Return the prefix of the names of the arrays that were prepared for one query."""
    return f"query {query_index} alone: "


def _expand_queries(
    method: Method[Any], random_seed: int, seeder: TorchSeeder, batch: Task, config: Any, runtime: Runtime
) -> Iterator[Expansion]:
    """Yield once for each query of `batch`, adding the query's last expansion to the picks.

    Each query gets private copies of its arguments, an output directory, and random generators that depend on no
    other query.
    """
    tasks, picks = split_task(batch), list[Pick]()
    is_shared = not any(re.match(get_query_prefix(r"\d+"), name) for name in runtime.prepared)
    pickled = pickle.dumps((tasks[0], runtime.prepared if is_shared else {}), pickle.HIGHEST_PROTOCOL)
    for index, (label, task) in enumerate(zip(batch.categories, tasks, strict=True)):
        (task_copy, prepared), prefix = pickle.loads(pickled), get_query_prefix(index)
        prepared |= {
            name.removeprefix(prefix): array for name, array in runtime.prepared.items() if name.startswith(prefix)
        }
        rng = np.random.default_rng([random_seed, *batch.seed_entities[label]])
        seeder.set_seed(int(np.random.SeedSequence([random_seed, *batch.seed_entities[label]]).generate_state(1)[0]))
        query_task = replace(task_copy, seed_entities=dict(task.seed_entities))
        (directory := runtime.output_directory / f"query-{index + 1}").mkdir()
        query_runtime = replace(runtime, rng=rng, prepared=prepared, output_directory=directory)
        [last] = deque(method.expand(query_task, config, query_runtime), 1) or [()]
        try:
            check_expansion(task, last := list(last))
        except TypeError:
            raise InvalidExpansionError(f"a method must yield a list of Pick, not {reprlib.repr(last)}") from None
        except InvalidExpansionError as error:
            raise InvalidExpansionError(f"in the query {label}, {error}") from None
        picks += [Pick(pick[0], index, pick[2], pick[3]) for pick in last]
        yield picks


def describe_environment(device: str = "cpu", threads: int = 1) -> dict[str, Any]:
    """Return the versions and hardware of this process, for a record."""
    description = {**_describe_machine(), "device": device, "threads": threads}
    torch = sys.modules.get("torch")
    if device != "cpu" and torch and torch.cuda.is_initialized():
        description["gpu"] = torch.cuda.get_device_name()
    return description


@cache
def _describe_machine() -> dict[str, Any]:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "host": platform.node(),
        "cpu": next(models, platform.machine()),
        "cpu_count": os.cpu_count(),
        "versions": {
            name: distribution.version
            for name in RECORDED_PACKAGES
            for distribution in metadata.distributions(name=name)
        },
    }
