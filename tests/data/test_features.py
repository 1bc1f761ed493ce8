import gzip

import numpy as np
import pytest

from harness_datasets.catalog import load_dataset
from harness_datasets.features.vectors import load_features
from harness_datasets.graph import Graph
from harness_datasets.support.errors import InputError

GRAPH = Graph.from_edges([("New York", "in @ENTITY", 1), ("York Zzz", "@ENTITY zzz", 1), ("Zzz", "in @ENTITY", 1)])
VECTORS = "new 2 0\nyork 0 4\nin 1 1\n"


def test_an_unknown_word_counts_as_zero_in_glove_and_not_at_all_in_glove_known(write, monkeypatch):
    monkeypatch.setenv("HARNESS_GLOVE", str(write("glove.txt", VECTORS + "new_york 9 9\n")))
    glove, known = load_features(GRAPH, "glove"), load_features(GRAPH, "glove-known")
    assert glove.entities.tolist() == [[1, 2], [0, 2], [0, 0]]
    assert known.entities.tolist() == [[1, 2], [0, 4], [0, 0]]
    assert glove.patterns.tolist() == [[0, 0], [1, 1]]
    assert glove.digest != known.digest


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("header.vec", "3 2\n" + VECTORS.replace("\n", " \n")),
        ("windows.txt", "\ufeff" + VECTORS.upper().replace("\n", "\r\n\r\n")),
        ("spaces.txt", ". . . 5 5\n" + VECTORS + "route 66 7 7\n"),
        ("tabs.txt.gz", gzip.compress(VECTORS.replace(" ", "\t").encode())),
    ],
)
def test_vector_file_variants_load_identically(write, name, content):
    assert load_features(GRAPH, str(write(name, content))).entities.tolist() == [[1, 2], [0, 2], [0, 0]]


@pytest.mark.parametrize("key", ["New York", "new_york"])
def test_a_phrase_may_have_its_own_vector(write, key):
    assert load_features(GRAPH, str(write("v.txt", f"{VECTORS}{key} 9 9\n"))).entities[0].tolist() == [9, 9]


@pytest.mark.parametrize("row", [b"  7.0 7.0", b"caf\xc3 7 7", b"york 4", b"york 7 nan"])
@pytest.mark.parametrize("header", [b"", b"4 2\n"])
def test_malformed_row_is_skipped_and_counted(write, header, row):
    features = load_features(GRAPH, str(write("v.txt", header + row + b"\n" + VECTORS.encode())))
    assert features.entities.tolist() == [[1, 2], [0, 2], [0, 0]]
    assert f"Rows skipped: 1, as at v.txt, line {1 + bool(header)}" in features.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("9 2\n" + "york 4\n" * 9, "line 4.*Too many rows"),
        ("new york\n", "expected a word and then numbers"),
        ("other 1 1\n", "no word"),
        (b"3 2\nnew \0\1", "binary"),
    ],
)
def test_invalid_vector_file_error_names_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        load_features(GRAPH, str(write("v.txt", content)))


def test_cache_is_invalidated_by_file_content(write):
    load_features(GRAPH, str(write("v.txt", VECTORS)))
    assert load_features(GRAPH, str(write("v.txt", VECTORS.replace("4", "8")))).entities[1].tolist() == [0, 4]


def test_corpus_features_recover_planted_categories_at_gloves_scale():
    dataset = load_dataset("synthetic:entities=400")
    vectors = load_features(dataset.graph, "corpus").entities
    assert vectors.shape == (400, 50) and vectors.dtype == np.float32
    assert np.median(np.linalg.norm(vectors, axis=1)) == pytest.approx(5)
    centroids = np.array([vectors[list(seeds)].mean(axis=0) for seeds in dataset.seed_entities.values()])
    nearest = (vectors @ centroids.T).argmax(axis=1)
    assert (
        sum(
            (nearest[list(members)] == category).sum() for category, members in enumerate(dataset.gold.members.values())
        )
        > 280
    )
    assert load_features(GRAPH, "corpus").patterns.shape == (2, 50)


def test_misspelled_features_error_suggests_nearest_match():
    with pytest.raises(InputError, match="Did you mean glove"):
        load_features(GRAPH, "golve")


def test_sentence_transformer_features_are_scaled_mean_states(model, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sentence_transformers = pytest.importorskip("sentence_transformers")
    sentence_transformers.SentenceTransformer(model).save(str(tmp_path), create_model_card=False)
    features = load_features(GRAPH, str(tmp_path))
    tokenizer, network = (
        loader.from_pretrained(model) for loader in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    texts = ["New York", "York Zzz", "Zzz", "_ zzz", "in _"]
    with torch.no_grad():
        means = np.array([network(**tokenizer(text, return_tensors="pt"))[0][0].mean(0).numpy() for text in texts])
    expected = 5 * means / np.linalg.norm(means, axis=1, keepdims=True)
    assert np.vstack([features.entities, features.patterns]) == pytest.approx(expected, abs=1e-4)
    assert features.models == (str(tmp_path),)
