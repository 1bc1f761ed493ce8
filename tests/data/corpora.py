"""Small corpora, written by hand."""

import re
from array import array

from harness_datasets.corpus import Corpus
from harness_datasets.graph import Graph
from harness_datasets.text.segmentation import join_words
from harness_datasets.text.tokens import Mentions, Tokens

NAMES = {
    "CITY": ["Bern", "Cairo", "Lima", "Oslo", "Paris", "Rome"],
    "FRUIT": ["figs", "kiwis", "limes", "pears", "plums", "yams"],
}
_FORMS = {"CITY": "flew O\nto O\n{} B-CITY\ntoday O\n\n", "FRUIT": "she O\npeeled O\n{} B-FRUIT\nslowly O\n\n"}
TAGGED = "".join(_FORMS[category].format(name) for category, names in NAMES.items() for name in names)
"""Six cities and six fruits, each kind in a sentence of its own."""


def make_marked_corpus(*sentences):
    """Return a one-pattern graph and its corpus. Mentions in `sentences` are in square brackets."""
    words, names, spans = [], {}, array("i")
    for sentence in sentences:
        sentence_words = []
        for piece in re.findall(r"\[[^\]]*\]|\S+", sentence):
            part = piece.strip("[]").split()
            if piece.startswith("["):
                spans.extend(
                    (
                        names.setdefault(join_words(part), len(names)),
                        len(words),
                        len(sentence_words),
                        len(sentence_words) + len(part),
                    )
                )
            sentence_words += part
        words.append(sentence_words)
    graph, tokens = Graph.from_edges((name, "p", 1) for name in names), Tokens.from_sentences(words)
    return graph, Corpus.from_graph(graph, tokens, Mentions.from_sentence_spans(tokens, list(names), spans))
