"""ProbExpan: BERT learns to predict the masked entity, and the predicted distributions rank the candidates.

The preparation is the paper's phase 1, which reads no seed entity. Phases 2 to 4 run for each category alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from harness_datasets.features.passages import ENGLISH
from harness_datasets.support.cache import Arrays
from harness_datasets.task import Task
from harness_methods.contract import Expansion, Input, Method, Preparation, Range, Runtime, require_corpus
from harness_methods.language_models import find_encoder
from harness_methods.lexicon import Lexicon, make_ranked_picks


@dataclass(frozen=True)
class ProbExpanConfig:
    model: str = "google-bert/bert-base-uncased"
    """The name or directory of a masked language model with BERT's layers, such as RoBERTa or DistilBERT."""
    mentions: Annotated[int, Ge(1)] = 64
    """The maximum number of mentions that are used for each entity. The paper uses all."""
    window: Annotated[int, Ge(1), Le(100)] = 30
    """The number of words on each side of a mention."""
    samples_per_entity: Annotated[int, Ge(1)] = 256
    """The number of an entity's mentions that each epoch draws, with replacement if it has fewer."""
    stages: Annotated[int, Ge(1), Le(20)] = 5
    """The number of checkpoints of phase 1. The paper calls them models."""
    epochs: Annotated[int, Ge(1)] = 5
    """The number of epochs in each stage."""
    ensemble_size: Annotated[int, Ge(1)] = 2
    """The number of checkpoints that each category keeps: those under which its seed entities are most alike."""
    learning_rate: Annotated[float, Gt(0)] = 1e-5
    """The rate of phase 1. Phase 3 has 1.5 times this rate."""
    label_smoothing: Annotated[float, Ge(0), Lt(1)] = 0.075
    contrastive_epochs: Annotated[int, Ge(0)] = 6
    """The number of epochs in phase 3. With 0, the ranking of phase 2 is the result."""
    positive_prior: Annotated[float, Ge(0), Lt(1)] = 0.05
    """The paper's τ: the assumed fraction of a batch's negatives that are positives. It has 0.1 on APR."""
    training_seed: Annotated[int, Ge(0)] = 0
    """The random seed of phase 1. Each repeat adds its number, and so trains its own checkpoints."""


def prepare(task: Task, config: ProbExpanConfig) -> Preparation:
    corpus = require_corpus(task)
    encoder = find_encoder(config.model, "probexpan")

    def train() -> Arrays:
        from harness_datasets.features.token_states import TokenStateLm
        from harness_methods.probexpan.training import train_checkpoints

        network = TokenStateLm(encoder.directory)
        return train_checkpoints(corpus, network, config) | {"model": np.array(encoder.digest)}

    return Preparation(encoder.digest, train, on_worker=True)


def expand(task: Task, config: ProbExpanConfig, runtime: Runtime) -> Iterator[Expansion]:
    from harness_methods.probexpan.expansion import expand_category
    from harness_methods.probexpan.model import MentionEncoder, get_state_cache, load_network
    from harness_methods.probexpan.training import load_checkpoints

    corpus = require_corpus(task)
    with runtime.pause_clock():
        network = load_network(config.model, str(runtime.prepared["model"]), runtime.device)
    state_cache = get_state_cache(network, corpus.digest, config.mentions, config.window)
    encoder = MentionEncoder(corpus, network, config, state_cache)
    checkpoints = load_checkpoints(runtime.prepared, network.head_count, runtime.device)
    has_mention = corpus.mentions.count_by_entity() > 0
    slot_count, picks = task.iterations * task.picks_per_iteration, []
    for category, is_candidate in enumerate(Lexicon(task).available & has_mention):
        if seed_entities := [entity for entity in task.seed_entities[task.categories[category]] if has_mention[entity]]:
            ranking = expand_category(seed_entities, is_candidate, slot_count, checkpoints, encoder, config, runtime)
            picks += make_ranked_picks(task, category, ranking)
        yield tuple(picks)


def estimate_seconds(task: Task, config: ProbExpanConfig) -> float:
    sample_count = 200 * config.samples_per_entity * config.contrastive_epochs * config.ensemble_size
    return len(task.categories) * (10 + 1e-3 * sample_count)


METHODS = [
    Method(
        name="probexpan",
        summary="BERT learns to predict the masked entity, with contrastive training against hard negatives",
        expand=expand,
        config=ProbExpanConfig(),
        standard={
            "mentions": 5,
            "window": 12,
            "samples_per_entity": 8,
            "epochs": 1,
            "learning_rate": 3e-4,
            "contrastive_epochs": 1,
        },
        quick={
            "model": ENGLISH.name_model,
            "mentions": 2,
            "window": 6,
            "samples_per_entity": 2,
            "stages": 2,
            "epochs": 1,
            "ensemble_size": 1,
            "learning_rate": 1e-3,
            "contrastive_epochs": 1,
        },
        search_space={"learning_rate": Range(1e-5, 1e-3, log=True), "positive_prior": Range(0.0, 0.3)},
        inputs=(Input.LANGUAGE_MODEL, Input.CORPUS),
        needs_patterns=False,
        on_request=True,
        get_repeat_config=lambda config, repeat: replace(config, training_seed=config.training_seed + repeat),
        uses_gpu=True,
        prepare=prepare,
        estimate_seconds=estimate_seconds,
        count_yields=lambda task, config: len(task.categories),
        citation="Li, Li, He, Yu, Shen and Zheng (2022), Contrastive Learning with Hard Negative Entities for Entity "
        "Set Expansion, SIGIR",
    )
]
