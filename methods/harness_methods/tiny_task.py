"""The small task on which methods and kernels are checked."""

from array import array

import numpy as np

from harness_datasets.corpus import Corpus
from harness_datasets.graph import ENTITY_PLACEHOLDER, Graph
from harness_datasets.support.hashes import compute_digest
from harness_datasets.task import Features, Task
from harness_datasets.text.tokens import Mentions, Tokens

WORDS = {
    "animal": "cat cow deer dog fox goat horse lion sheep wolf",
    "city": "Berlin Cairo Delhi Lima London Madrid Oslo Paris Rome Tokyo",
    "food": "bread butter cake cheese honey pasta pie rice salad soup",
}
CONTEXTS = {
    "animal": ("a wild _", "fed the _", "the _ ran", "the _ slept", "tamed a _", "the _ grazed"),
    "city": ("mayor of _", "flew to _", "born in _", "_ police said", "downtown _", "_ airport"),
    "food": ("ate some _", "a plate of _", "fresh _", "_ for lunch", "served _", "tasty _"),
}
SEED_ENTITY_COUNT = 4
FEATURE_WIDTH = 50


def make_tiny_task() -> Task:
    """Return a task with three categories of ten words, one pattern that they all share, and one unrelated word."""
    edges = [("Thursday", f"last {ENTITY_PLACEHOLDER}", 1)]
    for category, words in WORDS.items():
        for row, word in enumerate(words.split()):
            contexts = [context for column, context in enumerate(CONTEXTS[category]) if (row + column) % 3]
            edges += [
                (word, context.replace("_", ENTITY_PLACEHOLDER), 1 + row % 2) for context in (*contexts, "about _")
            ]
    graph = Graph.from_edges(edges)
    rng = np.random.default_rng(0)
    patterns = rng.standard_normal((len(graph.patterns), FEATURE_WIDTH), dtype=np.float32)
    entities = (graph.adjacency @ patterns + rng.standard_normal((len(graph.entities), FEATURE_WIDTH))) / 2
    digest = compute_digest(entities, patterns)
    # The source lets a method pre-train on other corpora. Their vectors need only the width of these.
    features = Features("generated", entities.astype(np.float32), patterns, digest, source="corpus")
    seed_entities = {
        category: tuple(graph.entity_index[word] for word in words.split()[:SEED_ENTITY_COUNT])
        for category, words in WORDS.items()
    }
    sentences, spans = list[list[str]](), array("i")
    for word, pattern, count in edges:
        slot_index = pattern.split().index(ENTITY_PLACEHOLDER)
        for _ in range(count):
            spans.extend((graph.entity_index[word], len(sentences), slot_index, slot_index + 1))
            sentences.append([*pattern.replace(ENTITY_PLACEHOLDER, word).split(), "."])
    tokens = Tokens.from_sentences(sentences)
    corpus = Corpus.from_graph(graph, tokens, Mentions.from_sentence_spans(tokens, graph.entities, spans))
    return Task(graph, seed_entities, features, iterations=2, picks_per_iteration=2, corpus=corpus)
