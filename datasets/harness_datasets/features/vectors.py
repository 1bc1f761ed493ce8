"""Node features: mean word vectors, vectors from the graph itself, or a sentence encoder's."""

from pathlib import Path

import numpy as np

from harness_datasets.features.linear_algebra import compute_ppmi, embed_rows
from harness_datasets.features.lm_features import compute_probe_features
from harness_datasets.features.sentence_encoder import compute_encoder_features
from harness_datasets.fingerprint.trace import compute_fingerprint
from harness_datasets.graph import ENTITY_PLACEHOLDER, Graph
from harness_datasets.readers.text_files import get_format_suffix
from harness_datasets.readers.vectors import read_vectors
from harness_datasets.support.cache import Arrays, get_or_compute_arrays
from harness_datasets.support.downloads import fetch_glove
from harness_datasets.support.errors import InputError, resolve_name
from harness_datasets.support.hashes import compute_digest, compute_file_digest
from harness_datasets.task import VECTOR_LENGTH, Features

BUILT_IN_FEATURES = ("corpus", "glove", "glove-known", "probe")
CORPUS_WIDTH = 50


class NoKnownWordError(InputError):
    pass


def load_features(graph: Graph, choice: str) -> Features:
    """Returns the features `choice`: a built-in name, a word vector file, or a sentence-transformers model."""
    path = Path(choice).expanduser()
    name = choice.strip().casefold().replace("_", "-")
    if name == "corpus":
        if not graph.patterns:
            raise InputError("The features `corpus` come from patterns, and this dataset has none. Try glove.")
        # The digest covers the code, not the vectors, because an SVD's last bits differ between machines.
        identity = compute_digest(compute_fingerprint(_compute_corpus_vectors), graph.digest)
        arrays = get_or_compute_arrays("features", identity, lambda: _compute_corpus_vectors(graph))
        return Features(name, arrays["entities"], arrays["patterns"], identity)
    if name == "probe":
        return compute_probe_features(graph)
    if name in BUILT_IN_FEATURES:
        return _load_word_features(graph, name, fetch_glove())
    if path.is_file():
        return _load_word_features(graph, path.name, path)
    if not path.exists() and get_format_suffix(path) in (".txt", ".vec", ".bin"):
        raise InputError(f"There is no vector file {path}.")
    if not path.exists() and "/" not in choice and (name.isalpha() or name.startswith("glove")):
        try:
            resolve_name(choice, BUILT_IN_FEATURES, "features")
        except InputError as error:
            raise InputError(f"{error} A vector file or a model's OWNER/NAME also works.") from None
    return compute_encoder_features(graph, choice)


def _load_word_features(graph: Graph, name: str, path: Path) -> Features:
    rules = {"count_unknown": name != "glove-known", "use_phrases": name not in BUILT_IN_FEATURES}
    key = compute_digest(
        compute_fingerprint(_average_word_vectors), graph.digest, path.name, compute_file_digest(path), rules
    )
    arrays = get_or_compute_arrays("features", key, lambda: _average_word_vectors(graph, path, **rules))
    tables = arrays["entities"], arrays["patterns"]
    source, notes = (name, ()) if name in BUILT_IN_FEATURES else (str(path), tuple(arrays["notes"].tolist()))
    return Features(name, *tables, compute_digest(*tables), source, notes)


def _average_word_vectors(graph: Graph, path: Path, count_unknown: bool, use_phrases: bool) -> Arrays:
    """Returns each node's mean over its lower-cased words, except the slot. `use_phrases` tries whole names first."""
    from scipy.sparse import csr_array

    phrases = [entity.lower() for entity in graph.entities] if use_phrases else []
    nodes = [
        [word.lower() for word in node.split() if word != ENTITY_PLACEHOLDER]
        for node in graph.entities + graph.patterns
    ]
    notes: list[str] = []
    vectors, width = read_vectors(path, {word for words in nodes for word in words}.union(phrases), notes.append)
    if not vectors:
        raise NoKnownWordError(f"{path} has a vector for no word of this dataset. Use --features corpus.")
    for entity, phrase in enumerate(phrases):
        if phrase in vectors:
            nodes[entity] = [phrase]
    row_by_word = {word: index for index, word in enumerate(vectors)}
    known = [[row_by_word[word] for word in words if word in row_by_word] for words in nodes]
    columns = np.array([index for indices in known for index in indices])
    word_counts = csr_array(
        (np.ones(len(columns)), columns, np.cumsum([0, *map(len, known)])), shape=(len(nodes), len(row_by_word))
    )
    sizes = np.array([max(len(words), 1) for words in (nodes if count_unknown else known)])
    means = (word_counts @ np.reshape(list(vectors.values()), (-1, width)) / sizes[:, None]).astype(np.float32)
    return {
        "entities": means[: len(graph.entities)],
        "patterns": means[len(graph.entities) :],
        "notes": np.array(notes),
    }


def _compute_corpus_vectors(graph: Graph) -> Arrays:
    """Returns each entity's row of the truncated SVD of positive PMI. A pattern is the sum of its entities."""
    from sklearn.preprocessing import normalize

    ppmi = normalize(compute_ppmi(graph.counts))
    entities = normalize(embed_rows(ppmi, CORPUS_WIDTH, iteration_count=5))
    patterns = normalize(ppmi.T @ entities)
    return {
        "entities": (VECTOR_LENGTH * entities).astype(np.float32),
        "patterns": (VECTOR_LENGTH * patterns).astype(np.float32),
    }
