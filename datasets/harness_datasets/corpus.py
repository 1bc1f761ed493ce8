"""The sentences that a graph was built from, and the positions of its entities in them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from harness_datasets.graph import Graph
from harness_datasets.support.cache import Arrays
from harness_datasets.support.hashes import compute_digest
from harness_datasets.text.tokens import Mentions, Tokens


class Mention(NamedTuple):
    """`corpus.sentence(sentence)[start:end]` are the words of the mention."""

    sentence: int
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class Corpus:
    """Tokens and mention positions, without labels. Mentions are sorted by entity and position to leak no label."""

    tokens: Tokens
    mentions: Mentions
    """Its `names` are the graph's entities."""

    @classmethod
    def from_graph(cls, graph: Graph, tokens: Tokens, mentions: Mentions) -> Self:
        """Return the corpus of `tokens`, dropping `mentions` of entities that are not in `graph`."""
        entities = np.array([graph.entity_index.get(name, -1) for name in mentions.names], np.int32)[mentions.entities]
        starts, ends = mentions.starts.astype(np.int32), mentions.ends.astype(np.int32)
        order = np.lexsort((ends, starts, entities))
        kept = Mentions(graph.entities, entities, starts, ends).select(order[entities[order] >= 0])
        return cls(Tokens(tokens.ids, tokens.words), kept)

    @classmethod
    def from_arrays(cls, graph: Graph, arrays: Arrays) -> Self:
        words = arrays["words"].tobytes().decode().split("\n")
        return cls(Tokens(arrays["ids"], words), Mentions(graph.entities, *arrays["mentions"]))

    def to_arrays(self) -> Arrays:
        return {
            "words": np.frombuffer("\n".join(self.tokens.words).encode(), np.uint8),
            "ids": self.tokens.ids,
            "mentions": np.stack([self.mentions.entities, self.mentions.starts, self.mentions.ends]),
        }

    def __len__(self) -> int:
        """The number of sentences."""
        return len(self.tokens.sentence_starts) - 1

    def sentence(self, index: int) -> list[str]:
        start, next_start = self.tokens.sentence_starts[[index, index + 1]]
        return self.tokens.get_words(start, next_start - 1)

    def mentions_of(self, entity: int) -> list[Mention]:
        """Return the mentions of the entity with index `entity`, in text order."""
        rows = slice(*self.mention_offsets[entity : entity + 2])
        sentences = self.tokens.get_sentence_indices(self.mentions.starts[rows])
        offsets = self.tokens.sentence_starts[sentences]
        positions = np.stack(
            [sentences, self.mentions.starts[rows] - offsets, self.mentions.ends[rows] - offsets], axis=1
        )
        return [Mention(*position) for position in positions.tolist()]

    @cached_property
    def mention_offsets(self) -> np.ndarray:
        """(entities + 1,): entity e has rows `mention_offsets[e]:mention_offsets[e + 1]` of `mentions`."""
        return np.concatenate([[0], self.mentions.count_by_entity().cumsum()])

    @cached_property
    def digest(self) -> str:
        return compute_digest(*self.to_arrays().values())
