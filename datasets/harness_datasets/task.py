"""The input of a method. It contains no gold labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from harness_datasets.corpus import Corpus
from harness_datasets.graph import Graph

SeedEntities = Mapping[str, tuple[int, ...]]
"""Each category's name and the indices of its seed entities."""

VECTOR_LENGTH = 5.0
"""The norm of computed feature vectors. It is close to GloVe 50-d's, so that one learning rate suits all features."""


@dataclass(frozen=True, eq=False)
class Features:
    """One float32 vector per node, in the graph's order."""

    name: str
    entities: np.ndarray
    patterns: np.ndarray
    digest: str
    source: str | None = None
    """The `load_features` argument that embeds another graph in the same space, or None if there is none."""
    notes: tuple[str, ...] = ()
    """How a user's file of vectors was read."""
    models: tuple[str, ...] = ()
    """The language models that encoded the nodes, if any."""
    encoding_seconds: float = 0.0
    """The time that those models took when the vectors were computed, without loading them."""


@dataclass(frozen=True, eq=False)
class Task:
    graph: Graph
    seed_entities: SeedEntities
    features: Features | None = None
    iterations: int = 20
    picks_per_iteration: int = 10
    """The maximum number of entities that one category may gain in one iteration."""
    rejected: tuple[int, ...] = ()
    """Entities that a user has marked as wrong. No category may pick them, and they are negative examples."""
    withheld: tuple[int, ...] = ()
    """Entities that no category may pick, and of which nothing is known, such as those that a user is unsure of."""
    corpus: Corpus | None = None
    ruled_out: SeedEntities = field(default_factory=dict)
    """By category, the entities that a user has marked as wrong for it alone. Another category may pick them."""

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(self.seed_entities)

    def seed_mask(self) -> np.ndarray:
        """Return a new (categories, entities) mask of each category's seed entities."""
        mask = np.zeros((len(self.seed_entities), len(self.graph.entities)), dtype=bool)
        for category, entities in enumerate(self.seed_entities.values()):
            mask[category, list(entities)] = True
        return mask

    def labelled_mask(self) -> np.ndarray:
        """Return a new (entities,) mask of the labelled examples: seed, rejected and ruled-out entities."""
        mask = np.asarray(self.seed_mask().any(axis=0))
        mask[[*self.rejected, *(entity for entities in self.ruled_out.values() for entity in entities)]] = True
        return mask

    def excluded_mask(self) -> np.ndarray:
        """Return a new (entities,) mask of what no category may pick: seed, rejected and withheld entities."""
        mask = np.asarray(self.seed_mask().any(axis=0))
        mask[[*self.rejected, *self.withheld]] = True
        return mask
