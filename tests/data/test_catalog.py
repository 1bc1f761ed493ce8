import json
import lzma
from dataclasses import asdict

import numpy as np
import pytest
from scipy.sparse import bmat
from scipy.sparse.csgraph import connected_components

from harness_datasets.catalog import DATASET_REGISTRY, MAIN_DATASETS, load_dataset
from harness_datasets.sources.seed_entities import draw_seed_entities
from harness_datasets.support.errors import InputError, UnavailableError
from harness_datasets.wordnet import build
from harness_datasets.wordnet.bundle import GRAPH_FILE
from harness_datasets.wordnet.vocabulary import VOCABULARY_FILE, load_bundled_vocabulary


def get_seed_names(dataset):
    return {name: [dataset.graph.entities[e] for e in seeds] for name, seeds in dataset.seed_entities.items()}


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("conll", (5522, 8477, 21699, 30549, 4)), ("ontonotes", (19984, 33985, 119414, 153336, 11))],
)
def test_paper_graphs_have_published_sizes(real_data, name, sizes):
    dataset = load_dataset(name)
    counts = dataset.graph.counts
    assert (*counts.shape, counts.nnz, counts.sum(), len(dataset.seed_entities)) == sizes
    assert {len(seeds) for seeds in dataset.seed_entities.values()} == {10}


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("muc4", "790791eb5e414adce815df76"),
        ("wikigold", "d3fb49be38515eb74e6b55ae"),
        ("wnut17", "bef74b94c4f54b1c922258ce"),
        ("gum", "1ded181be76bc3479f6cf0f0"),
        ("anem", "88461515c2f1477709d04c54"),
        ("crossner-ai", "50292bdc72a2f3d3dd1f9c90"),
        ("bionlp13cg", "f83af232d3cca3035fe7da39"),
        ("bc5cdr", "2f64f48e31d07c0cbc9ae61f"),
        ("resume", "3b4277013fe1c19c07166db1"),
    ],
)
def test_built_graph_digests_are_stable(real_data, name, digest):
    assert load_dataset(name).graph.digest == digest


def test_muc4_has_caveat_and_keeps_seeds_when_sampled_or_diluted(real_data):
    full, part, diluted = map(load_dataset, ("muc4", "muc4:fraction=0.5", "muc4:fraction=0.5,dilute=gum"))
    assert "WordNet" in full.caveat
    assert list(full.seed_entities) == ["building", "event", "human", "location", "time", "weapon"]
    assert get_seed_names(part)["human"] == get_seed_names(diluted)["human"] == get_seed_names(full)["human"]
    assert len(part.graph.entities) < min(len(full.graph.entities), len(diluted.graph.entities))


def test_nerd_has_its_published_sizes(real_data):
    nerd = load_dataset("nerd")
    assert (len(nerd.graph.entities), len(nerd.gold.members), len(nerd.queries)) == (20716, 43, 215)
    assert (len(nerd.corpus), nerd.graph.digest) == (29445, "abf243ab58fcb5995cd3bfa8")
    assert nerd.default_features == "glove"
    assert nerd.corpus.mentions.count_by_entity().min() > 0
    assert all(set(entities) < nerd.gold.members[category] for category, entities in nerd.queries)


def test_muc4_has_a_mention_for_each_of_its_nouns(real_data):
    muc4 = load_dataset("muc4")
    mentions = muc4.corpus.mentions_of(muc4.graph.entity_index["bomb"])
    assert {muc4.corpus.sentence(sentence)[start] for sentence, start, _ in mentions} == {"bomb", "bombs"}
    assert muc4.corpus.mentions.count_by_entity().min() >= 5


def test_syntactic_patterns_without_model_raise_install_hint():
    with pytest.raises(UnavailableError, match="spacy download"):
        load_dataset("muc4:patterns=syntactic")


def test_wordnet_is_bundled_small_and_lemmatised():
    dataset = load_dataset("wordnet")
    assert dataset.graph.digest == "45d6ee564748c1fea0915665"
    assert sum(file.stat().st_size for file in GRAPH_FILE.parent.glob("*.xz")) < 1_000_000
    assert [len(seeds) for seeds in dataset.seed_entities.values()] == [10] * 9
    assert "organs" not in dataset.graph.entities
    assert dataset.graph.entity_index["organ"] in dataset.gold.members["body"]
    assert set(MAIN_DATASETS) <= set(DATASET_REGISTRY)


@pytest.mark.skipif(not (build.DEBIAN_DIRECTORY / "data.noun").exists(), reason="needs Debian's wordnet-base")
def test_the_builder_reproduces_the_bundled_files():
    wordnet = build.WordNet(build.DEBIAN_DIRECTORY)
    vocabulary = build.build_vocabulary(wordnet)
    assert asdict(vocabulary) == json.loads(lzma.decompress(VOCABULARY_FILE.read_bytes()))
    rebuilt, bundled = build.build_dataset(wordnet, vocabulary), load_dataset("wordnet")
    assert (rebuilt.graph.digest, rebuilt.gold.digest) == (bundled.graph.digest, bundled.gold.digest)
    assert rebuilt.seed_entities == bundled.seed_entities


def test_noun_lemmas():
    lemmas = {
        "organs": "organ",
        "children": "child",
        "cities": "city",
        "building": "building",
        "said": None,
        "was": None,
    }
    assert {word: load_bundled_vocabulary().get_noun_lemma(word) for word in lemmas} == lemmas


def test_synthetic_is_shaped_like_a_real_graph():
    graph = load_dataset("synthetic:entities=5000").graph
    degrees = graph.adjacency.sum(axis=0)
    assert graph.counts.shape == (5000, 8500)
    assert 5 < graph.counts.nnz / 5000 < 8
    assert degrees.min() >= 1 and degrees.max() > 50 * np.median(degrees)
    assert connected_components(bmat([[None, graph.adjacency], [graph.adjacency.T, None]]))[0] > 10


def test_dataset_name_has_canonical_options():
    assert load_dataset("Synthetic: noise=0.20, Entities=300,categories=4").name == "synthetic:entities=300,noise=0.2"


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("wordnt", "Did you mean wordnet"),
        ("wordnet:fractoin=0.5", "Did you mean fraction"),
        ("wordnet:fraction=half", "takes a number"),
        ("wordnet:fraction=nan", "above 0"),
        ("synthetic:entities=99999999", "at most"),
        ("no/such.conll", "no file or directory"),
    ],
)
def test_invalid_reference_raises_input_error(reference, message):
    with pytest.raises(InputError, match=message):
        load_dataset(reference)


def test_fraction_subsamples_counts_and_keeps_labels():
    full, half = load_dataset("wordnet"), load_dataset("wordnet:fraction=0.5")
    assert half.graph.counts.sum() / full.graph.counts.sum() == pytest.approx(0.5, abs=0.01)
    assert get_seed_names(half)["animal"] == get_seed_names(full)["animal"]
    assert half.graph.entity_index["organ"] in half.gold.members["body"]


def test_random_seed_entities_are_deterministic_and_unambiguous():
    dataset = load_dataset("wordnet")
    drawn = draw_seed_entities(dataset, 3)
    assert drawn == draw_seed_entities(dataset, 3) != draw_seed_entities(dataset, 4)
    for category, entities in drawn.items():
        assert len(set(entities)) == 10
        assert {name for name, members in dataset.gold.members.items() if members & set(entities)} == {category}


def test_info(cli):
    metadata = json.loads(cli("info", "wordnet", "--json")[1])
    assert (metadata["entities"], metadata["patterns"], metadata["edges"]) == (4008, 4556, 70791)
    assert "Removed 15,737 entities seen fewer than 10 times." in cli("info", "wordnet")[1]
    assert json.loads(cli("info", "Basilisk", "--json")[1])["config"]["pool_size"] == 20
    status, _, errors = cli("info", "basilsk")
    assert status == 2 and "Did you mean basilisk" in errors
