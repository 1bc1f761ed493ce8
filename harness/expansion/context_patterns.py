"""Selects the contexts that a row shares with the other rows of its category."""

from collections.abc import Collection

import numpy as np

from harness_datasets.graph import ENTITY_PLACEHOLDER, Graph
from harness_datasets.text.segmentation import join_words

MAX_PATTERNS_PER_ROW = 3
SLOT_PLACEHOLDER = "__"
"""Replaces "@ENTITY", which a spreadsheet would parse as a formula at the start of a cell."""


def find_supporting_patterns(graph: Graph, members: Collection[int]) -> dict[int, tuple[str, ...]]:
    """Return each member's top patterns, scored by (other members / degree) * log(1 + other members)."""
    counts = graph.counts
    degrees = np.bincount(counts.indices, minlength=len(graph.patterns))
    other_member_counts = np.bincount(counts[list(members)].indices, minlength=len(graph.patterns)) - 1
    support = {}
    for entity in members:
        patterns = counts.indices[counts.indptr[entity] : counts.indptr[entity + 1]]
        patterns = patterns[other_member_counts[patterns] > 0]
        scores = other_member_counts[patterns] / degrees[patterns] * np.log1p(other_member_counts[patterns])
        selected: list[str] = []
        for pattern in patterns[np.argsort(-scores, kind="stable")]:
            text = join_words(graph.patterns[pattern].replace(ENTITY_PLACEHOLDER, SLOT_PLACEHOLDER).split())
            if not any(text in other or other in text for other in selected):  # Skip nested patterns.
                selected.append(text)
            if len(selected) == MAX_PATTERNS_PER_ROW:
                break
        support[entity] = tuple(selected)
    return support
