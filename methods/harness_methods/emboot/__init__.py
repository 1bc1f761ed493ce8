"""Emboot: EPB with word vectors replaced by embeddings that it learns as the pools grow."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from harness_datasets.task import Task
from harness_methods.contract import Expansion, Method, Range, Runtime
from harness_methods.gupta import SEARCH_SPACE, CosineStatistics, EntityClassifier, EpbConfig, PatternPools
from harness_methods.lexicon import Lexicon


@dataclass(frozen=True)
class EmbootConfig(EpbConfig):
    width: Annotated[int, Ge(1)] = 15
    pretraining_epochs: Annotated[int, Ge(0)] = 200
    """Epochs of the skip-gram objective alone, before the first iteration."""
    epochs: Annotated[int, Ge(0)] = 100
    """Epochs of both objectives in each iteration."""
    epoch_limit: Annotated[int, Ge(0)] = 0
    """The maximum number of occurrences in one epoch, or 0 for all of them."""
    batch_size: Annotated[int, Ge(1)] = 512
    negatives: Annotated[int, Ge(0)] = 40
    learning_rate: Annotated[float, Ge(0)] = 1.0
    """A rate above the paper's 1 is lowered where so few nodes make up a batch that they would diverge."""

    def get_epoch_size(self, occurrence_count: int) -> int:
        return min(occurrence_count, self.epoch_limit or occurrence_count)


def expand(task: Task, config: EmbootConfig, runtime: Runtime) -> Iterator[Expansion]:
    from harness_methods.emboot.embeddings import Embeddings, PoolObjective

    category_count, entity_count = len(task.categories), len(task.graph.entities)
    embeddings = Embeddings(task.graph, config.width, runtime.rng)
    pools = PatternPools(task.graph, category_count, exclusive=True)
    classifier = EntityClassifier(task, config, multinomial=True)
    lexicon = Lexicon(task)
    embeddings.train(config.pretraining_epochs, config)
    for _ in range(task.iterations):
        pools.add_patterns(lexicon.members, config.patterns_per_iteration)
        nodes = [
            np.concatenate([np.flatnonzero(members), entity_count + np.array(patterns, dtype=np.intp)])
            for members, patterns in zip(lexicon.members, pools.patterns, strict=True)
        ]
        embeddings.train(config.epochs, config, PoolObjective(nodes, entity_count))
        similarity = CosineStatistics(embeddings.vectors[:entity_count], category_count)
        lexicon.promote(classifier.predict_probabilities(lexicon, pools.patterns, similarity))
        yield lexicon.picks


def estimate_seconds(task: Task, config: EmbootConfig) -> float:
    batch_count = config.get_epoch_size(int(task.graph.counts.sum())) / config.batch_size
    pool_size = len(task.categories) * task.iterations * (task.picks_per_iteration + config.patterns_per_iteration)
    training_seconds = config.pretraining_epochs * 1.8e-4 + task.iterations * config.epochs * (
        1.8e-4 + 1.2e-10 * pool_size**2
    )
    return batch_count * training_seconds + 5e-7 * len(task.graph.entities) * len(task.categories) * task.iterations


EMBOOT = Method(
    name="emboot",
    summary="EPB with entity and pattern embeddings learned during the run",
    expand=expand,
    config=EmbootConfig(),
    quick={"pretraining_epochs": 10, "epochs": 1, "epoch_limit": 5120},
    standard={"pretraining_epochs": 20, "epochs": 2, "learning_rate": 10.0},
    search_space={**SEARCH_SPACE, "width": Range(8, 50), "learning_rate": Range(0.3, 10.0, log=True)},
    estimate_seconds=estimate_seconds,
    citation="Zupon, Alexeeva, Valenzuela-Escárcega, Nagesh and Surdeanu (2019), Lightly-supervised Representation "
    "Learning with Global Interpretability, Workshop on Structured Prediction for NLP",
    published={"conll": (71.3, 68.8, 62.3), "ontonotes": (28.4, 24.8, 23.7)},
)

METHODS = [EMBOOT]
