"""GBN: a bootstrapping network that also attends along two-hop edges, pre-trained on other corpora."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from annotated_types import Ge, Le

from harness_datasets.support.cache import Arrays
from harness_datasets.task import Task
from harness_methods.contract import Choice, Expansion, Input, Method, Preparation, Range, Runtime
from harness_methods.nn.config import (
    QUICK_PRETRAINING,
    STANDARD_PAIRS,
    SUBSTITUTE_CORPORA,
    ExternalCorpus,
    PretrainedConfig,
    estimate_contrastive_seconds,
    estimate_decoding_seconds,
    estimate_layer_seconds,
    get_inputs,
    prepare_encoder,
)


@dataclass(frozen=True)
class GbnConfig(PretrainedConfig):
    contrastive_weight: Annotated[float, Ge(0)] = 0.01
    external: tuple[str, ...] = SUBSTITUTE_CORPORA
    extra_edges: Annotated[int, Ge(0)] = 5
    """The maximum number of two-hop edges added per entity. Without a cap OntoNotes grows 141-fold."""
    learning_rate: Annotated[float, Ge(0), Le(1)] = 1e-3
    first_steps: Annotated[int, Ge(0)] = 200
    """Initial encoder steps, followed by as many decoder steps."""
    rounds: Annotated[int, Ge(0)] = 5
    round_steps: Annotated[int, Ge(0)] = 50
    """Encoder steps per round, followed by as many decoder steps."""


def expand(task: Task, config: GbnConfig, runtime: Runtime) -> Iterable[Expansion]:
    from harness_methods.gbn.model import Gbn

    return Gbn(task, config, runtime)


def prepare(task: Task, config: GbnConfig) -> Preparation | None:
    def train(corpora: list[ExternalCorpus]) -> Arrays:
        from harness_methods.gbn.model import GlobalEncoder, build_augmented_edges
        from harness_methods.nn.pretraining import pretrain

        return pretrain(
            corpora,
            config,
            GlobalEncoder,
            partial(build_augmented_edges, max_extra_edges=config.extra_edges),
            use_schedule=True,
        )

    return prepare_encoder(task, config, train)


def estimate_seconds(task: Task, config: GbnConfig) -> float:
    encoding_seconds = config.layers * estimate_layer_seconds(task, config, config.extra_edges)
    step_pair_seconds = encoding_seconds + 1.5 * task.iterations * estimate_decoding_seconds(task)
    training_seconds = (config.first_steps + config.rounds * config.round_steps) * step_pair_seconds
    augmentation_seconds = 3e-5 * task.graph.counts.nnz
    return augmentation_seconds + training_seconds + config.first_steps * estimate_contrastive_seconds(task, config)


METHODS = [
    Method(
        name="gbn",
        summary="Global Bootstrapping Network, pre-trained on other corpora (a substitute for the authors')",
        expand=expand,
        config=GbnConfig(),
        quick={**QUICK_PRETRAINING, "first_steps": 15, "rounds": 1, "round_steps": 3, "learning_rate": 5e-3},
        standard={
            "contrastive_pairs": STANDARD_PAIRS,
            "first_steps": 60,
            "rounds": 1,
            "round_steps": 8,
            "learning_rate": 8e-3,
        },
        per_dataset={"conll": {"min_match": 2}},
        search_space={
            "learning_rate": Range(1e-4, 1e-2, log=True),
            "first_steps": Range(25, 400, log=True),
            "min_match": Choice((1, 2)),
        },
        inputs=(Input.VECTORS, Input.EXTERNAL),
        inputs_of=get_inputs,
        needs_rivals=True,
        uses_gpu=True,
        prepare=prepare,
        estimate_seconds=estimate_seconds,
        count_yields=lambda task, config: config.rounds + 1,
        citation="Yan, Han, He and Sun (2020), Global Bootstrapping Neural Network for Entity Set Expansion, "
        "Findings of EMNLP",
        published={"conll": (97.0, 95.3, 91.5), "ontonotes": (62.2, 55.6, 47.7)},
    )
]
