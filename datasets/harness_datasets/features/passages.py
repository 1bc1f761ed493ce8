"""Builds the passages that language models encode: from a corpus, from patterns, or from names alone."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness_datasets.corpus import Corpus
from harness_datasets.features.language_model import MASK, Passage
from harness_datasets.graph import ENTITY_PLACEHOLDER, Graph
from harness_datasets.text.language import guess_language
from harness_datasets.text.segmentation import HAN_RANGES, join_words

SPACE_BESIDE_HAN = re.compile(rf"(?<=[{HAN_RANGES}])\s+|\s+(?=[{HAN_RANGES}])")
MAX_CHARACTERS = 100
"""The maximum length of an entity, and of the context on each side."""
MAX_WORD_LENGTH = 30
MAX_PASSAGE_WORDS = 64
"""The maximum length of a passage from a corpus."""
SAMPLED_MENTIONS = 20
SAMPLED_PATTERNS = 2000


class LanguageDefaults(NamedTuple):
    context_model: str
    name_model: str
    prompt: str
    opening: str
    """Replaces a missing left context, because a model treats a text's first word differently."""
    full_stop: str


MULTILINGUAL_MODEL = "google-bert/bert-base-multilingual-cased"
ENGLISH = LanguageDefaults(
    "distilbert/distilroberta-base",
    "distilbert/distilbert-base-uncased",
    f"{ENTITY_PLACEHOLDER} and other {MASK}",
    "Also, ",
    ".",
)
CHINESE = LanguageDefaults(MULTILINGUAL_MODEL, MULTILINGUAL_MODEL, f"{ENTITY_PLACEHOLDER}和其他{MASK}", "", "。")
OTHER_LANGUAGE = LanguageDefaults(
    "FacebookAI/xlm-roberta-base", MULTILINGUAL_MODEL, f"{ENTITY_PLACEHOLDER}, {MASK}", "", "."
)


def detect_language(graph: Graph) -> LanguageDefaults:
    """Returns the defaults for the entities' majority script and, for Latin script, the patterns' language."""
    sample = " ".join(graph.patterns[:: 1 + len(graph.patterns) // SAMPLED_PATTERNS]).replace(ENTITY_PLACEHOLDER, "")
    language = guess_language(sample, script_sample="".join(graph.entities))
    return {"en": ENGLISH, "zh": CHINESE}.get(language, OTHER_LANGUAGE)


def select_best_contexts(graph: Graph) -> tuple[list[str], list[str]]:
    """Returns each entity's most informative left context and right context, or "" where it has none.

    A pattern scores ln(1 + count) · ln(entities / its entities) · √words. One that matches a single entity ranks last,
    because `harness expand` adds such patterns to accepted entities, which would invalidate the cache.
    """
    edges = graph.counts.tocoo()
    degrees = np.bincount(edges.col, minlength=len(graph.patterns))[edges.col]
    weights = np.log1p(edges.data) * np.log((len(graph.entities) + 1) / degrees)
    has_shared = np.bincount(edges.row, degrees > 1, len(graph.entities)) > 0
    weights[(degrees == 1) & has_shared[edges.row]] = 0
    parts = [pattern.partition(ENTITY_PLACEHOLDER) for pattern in graph.patterns]

    def select_best(sides: list[str]) -> list[str]:
        scores = weights * np.sqrt([len(side.split()) for side in sides])[edges.col]
        useful = np.flatnonzero(scores)
        ascending = useful[np.lexsort((-edges.col[useful], scores[useful]))]
        best_patterns = dict(zip(edges.row[ascending].tolist(), edges.col[ascending].tolist(), strict=True))
        return [
            sides[best_patterns[entity]] if entity in best_patterns else "" for entity in range(len(graph.entities))
        ]

    return select_best([left if slot else "" for left, slot, _ in parts]), select_best([right for _, _, right in parts])


def build_name_passages(graph: Graph, language: LanguageDefaults) -> list[Passage]:
    return [_build_context_passage("", name, language.full_stop) for name in graph.entities]


def build_pattern_passages(graph: Graph, language: LanguageDefaults) -> list[Passage]:
    """Returns a synthetic sentence for each entity: its name between its best left and right contexts."""
    return [
        _build_context_passage(
            f" {left[-MAX_CHARACTERS:]}" if left else language.opening, name, right or language.full_stop
        )
        for name, left, right in zip(graph.entities, *select_best_contexts(graph), strict=True)
    ]


def _build_context_passage(left: str, name: str, right: str) -> Passage:
    """Returns `left + name + right` with `name` as its span. Removes spaces beside Han characters."""
    left, name, right = (
        SPACE_BESIDE_HAN.sub("", text) for text in (left, name[:MAX_CHARACTERS], right[:MAX_CHARACTERS])
    )
    return Passage(left + name + right, ((len(left), len(left + name)),))


def build_passage(corpus: Corpus, start: int, end: int, rows: Sequence[int]) -> Passage:
    """Returns the words from `start` to `end`, with the mentions at the indices `rows` as spans."""
    words = [word[:MAX_WORD_LENGTH] for word in corpus.tokens.get_words(start, end)]
    spans = []
    for row in rows:
        first, stop = corpus.mentions.starts[row] - start, corpus.mentions.ends[row] - start
        span_end = 1 + len(join_words(words[:stop]))
        spans.append((span_end - len(join_words(words[first:stop])), span_end))
    return Passage(f" {join_words(words)}", tuple(spans))


def get_mention_windows(corpus: Corpus, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each mention's start and end, extended by `radius` words within its sentence."""
    mentions, limits = corpus.mentions, corpus.tokens.sentence_starts
    sentences = corpus.tokens.get_sentence_indices(mentions.starts)
    ends = np.minimum(mentions.ends, mentions.starts + MAX_PASSAGE_WORDS) + radius
    return np.maximum(mentions.starts - radius, limits[sentences]), np.minimum(ends, limits[sentences + 1] - 1)


def sample_mentions(corpus: Corpus, entity: int, max_count: int) -> np.ndarray:
    """Returns at most `max_count` evenly spaced indices of the mentions of `entity`."""
    first, stop = corpus.mention_offsets[entity : entity + 2]
    return np.linspace(first, stop - 1, min(max_count, stop - first), dtype=np.intp)


def build_mention_passages(corpus: Corpus, count: int, radius: int) -> tuple[list[Passage], np.ndarray]:
    """Returns passages that cover `count` mentions of each entity, and the entity of each span.

    The rarest entities choose first, and each takes the mentions whose windows are most covered already, so the cost
    grows with the number of entities and not with the corpus. One more mention is added if it is fully covered.
    """
    starts, ends = get_mention_windows(corpus, radius)
    covered, chosen = np.zeros(len(corpus.tokens.ids), dtype=bool), []
    for entity in np.argsort(corpus.mentions.count_by_entity(), kind="stable"):
        rows = sample_mentions(corpus, entity, max(count, SAMPLED_MENTIONS))
        costs = sorted((1 - covered[starts[row] : ends[row]].mean(), row) for row in rows.tolist())
        for rank, (cost, row) in enumerate(costs[: count + 1]):
            if rank < count or not cost:
                covered[starts[row] : ends[row]] = True
                chosen.append(row)
    groups: list[list[int]] = []
    for row in sorted(chosen, key=lambda row: (starts[row], ends[row], row)):
        if not groups or starts[row] > ends[groups[-1]].max() or ends[row] - starts[groups[-1][0]] > MAX_PASSAGE_WORDS:
            groups.append([])
        groups[-1].append(row)
    passages = [build_passage(corpus, starts[rows[0]], ends[rows].max(), rows) for rows in groups]
    return passages, corpus.mentions.entities[[row for rows in groups for row in rows]]
