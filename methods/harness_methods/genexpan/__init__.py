"""GenExpan, as released with UltraWiki: a causal language model continues a list with the dataset's names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import numpy as np
from annotated_types import Ge, Gt, Le

from harness_datasets.features.model_files import fetch_model
from harness_datasets.support.errors import UnavailableError
from harness_datasets.task import Task
from harness_methods.contract import Expansion, Input, Method, Preparation, Range, Runtime, SkippedError
from harness_methods.lexicon import Lexicon, make_ranked_picks

if TYPE_CHECKING:
    from harness_methods.genexpan.causal_lm import EntityGenerator

LIST_PROMPT = "iron, copper, aluminum and zinc.\nmath, physics, chemistry and biology.\n{examples} and"
EXAMPLE_COUNT = 3


@dataclass(frozen=True)
class GenExpanConfig:
    model: str = ""
    """A causal language model's name or directory. It has no default, so that every row names it."""
    beam_width: Annotated[int, Ge(1), Le(1000)] = 40
    kept_mass: Annotated[float, Gt(0), Le(1)] = 0.7
    """Each round accepts the most similar results that together have this fraction of the summed similarity."""
    pool_size: Annotated[int, Ge(1)] = 200
    """The number of entities to generate before the final ranking. It is raised to the number of slots."""
    max_stalled_rounds: Annotated[int, Ge(1)] = 5
    """Generation stops after this many consecutive rounds with no new entity."""


def prepare(task: Task, config: GenExpanConfig) -> Preparation:
    if not config.model:
        raise SkippedError("name a causal language model: --set genexpan.model=NAME")
    if not find_spec("transformers"):
        raise UnavailableError("The language models need an extra: pip install 'ese-harness[lm]'.")
    model_digest = fetch_model(config.model).digest
    return Preparation(model_digest, lambda: {"model": np.array(model_digest)})


def select_by_mass(scores: np.ndarray, kept_mass: float) -> np.ndarray:
    """Return the indices of the highest `scores` that sum to at most `kept_mass` of the total, and at least one."""
    order = np.argsort(-scores, kind="stable")
    return order[: max(1, np.count_nonzero(scores[order].cumsum() <= kept_mass * scores.sum()))]


def sample_examples(seed_entities: Sequence[int], counts: dict[int, int], rng: np.random.Generator) -> list[int]:
    """Return the entities for one prompt: seed entities, and one accepted entity drawn in proportion to `counts`."""
    seed_count = min(len(seed_entities), EXAMPLE_COUNT - 1 if counts else EXAMPLE_COUNT)
    examples: list[int] = rng.choice(seed_entities, seed_count, replace=False).tolist()
    if counts:
        weights = np.array(list(counts.values()))
        examples.append(int(rng.choice(list(counts), p=weights / weights.sum())))
    return examples


def expand_category(
    task: Task, category: int, generator: EntityGenerator, config: GenExpanConfig, rng: np.random.Generator
) -> list[int]:
    """Return the entities generated for `category`, by descending similarity to its seed entities."""
    seed_entities, is_candidate = task.seed_entities[task.categories[category]], Lexicon(task).available[category]
    pool_size = max(config.pool_size, task.iterations * task.picks_per_iteration)
    similarities: dict[int, float] = {}
    counts: dict[int, int] = {}  # How often each accepted entity was selected.
    stalled_rounds = 0
    while len(counts) < pool_size and stalled_rounds < config.max_stalled_rounds:
        examples = ", ".join(generator.names[entity] for entity in sample_examples(seed_entities, counts, rng))
        generated = generator.generate(LIST_PROMPT.format(examples=examples), config.beam_width)
        unscored = [entity for entity in generated if entity not in similarities]
        similarities.update(zip(unscored, generator.compute_similarities(unscored, seed_entities), strict=True))
        previous_size = len(counts)
        for index in select_by_mass(np.array([similarities[entity] for entity in generated]), config.kept_mass):
            if is_candidate[entity := generated[index]]:
                counts[entity] = counts.get(entity, 0) + 1
        stalled_rounds = stalled_rounds + 1 if len(counts) == previous_size else 0
    return sorted(list(counts)[:pool_size], key=lambda entity: -similarities[entity])


def expand(task: Task, config: GenExpanConfig, runtime: Runtime) -> Iterator[Expansion]:
    from harness_methods.genexpan.causal_lm import load_generator

    with runtime.pause_clock():
        files = fetch_model(config.model)
        if files.digest != str(runtime.prepared["model"]):
            raise UnavailableError(f"This machine's copy of {config.model} differs from the driver's.")
        generator = load_generator(files, runtime.device, tuple(task.graph.entities))
    picks = []
    for category in range(len(task.categories)):
        picks += make_ranked_picks(task, category, expand_category(task, category, generator, config, runtime.rng))
        yield tuple(picks)


def estimate_seconds(task: Task, config: GenExpanConfig) -> float:
    """Return the CPU seconds with a model of 100 million parameters."""
    return 0.3 * len(task.categories) * max(config.pool_size, task.iterations * task.picks_per_iteration)


METHODS = [
    Method(
        name="genexpan",
        summary="A causal language model that you name continues a list, constrained to the dataset's names",
        expand=expand,
        config=GenExpanConfig(),
        standard={"pool_size": 50},
        quick={"pool_size": 1, "max_stalled_rounds": 2},
        search_space={"beam_width": Range(10, 100, log=True), "kept_mass": Range(0.3, 0.95)},
        inputs=(Input.LANGUAGE_MODEL,),
        needs_patterns=False,
        on_request=True,
        uses_gpu=True,
        prepare=prepare,
        estimate_seconds=estimate_seconds,
        count_yields=lambda task, config: len(task.categories),
        citation="Huang et al. (2023), From Retrieval to Generation: Efficient and Effective Entity Set Expansion; "
        "as released with UltraWiki (Li et al. 2025, ICDE)",
    )
]
