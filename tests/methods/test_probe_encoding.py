"""Probe's prompts and encoding, on a tiny untrained BERT."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from data.corpora import make_marked_corpus
from harness_datasets.catalog import load_dataset
from harness_datasets.features import language_model, passages
from harness_datasets.features.language_model import MaskedLmEncoder, Passage, Prompt, split_into_chunks
from harness_datasets.features.lm_features import (
    EntityEncoder,
    ViewConfig,
    append_neighbour_view,
    compute_probe_features,
)
from harness_datasets.features.passages import (
    CHINESE,
    ENGLISH,
    OTHER_LANGUAGE,
    build_mention_passages,
    build_name_passages,
    build_pattern_passages,
    detect_language,
    select_best_contexts,
)
from harness_datasets.graph import Graph
from harness_datasets.support.errors import InputError
from harness_methods.tiny_task import make_tiny_task
from methods.running import make_task

GRAPH = make_task(
    {"in @ENTITY": "abcd", "born in @ENTITY": "ab", "@ENTITY said": "bc", "only @ENTITY": "aae"}, {}
).graph


PROMPT = Prompt(ENGLISH.prompt)


def make_name_passages(*entities):
    return build_name_passages(Graph.from_edges((entity, "p", 1) for entity in entities), ENGLISH)


def get_reference_layers(model, text, **options):
    """Return the (layers, tokens, width) hidden states, computed with transformers alone."""
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(model)(text, return_tensors="pt")
    with torch.no_grad():
        result = AutoModelForMaskedLM.from_pretrained(model)(**{**tokens, **options}, output_hidden_states=True)
    return torch.cat(result.hidden_states).numpy()


def test_pattern_context_uses_most_informative_patterns():
    assert build_pattern_passages(GRAPH, ENGLISH)[:3] == [
        (" only a.", ((6, 7),)),
        (" born in b said", ((9, 10),)),
        (" in c said", ((4, 5),)),
    ]


def test_mention_passages_are_minimal():
    _, corpus = make_marked_corpus(
        "far off [a] was seen", "we met [a] and [b c] at noon today", "[d] left", "no one came"
    )
    read, entities = build_mention_passages(corpus, count=1, radius=2)
    assert read == [(" we met a and b c at noon", ((8, 9), (14, 17))), (" d left", ((1, 2),))]
    assert entities.tolist() == [0, 1, 2]


@given(
    st.lists(st.lists(st.sampled_from(["[a]", "[b c]", "[北 京]", "x", "的"]), max_size=90), max_size=4),
    st.integers(0, 7),
)
def test_passage_spans_match_entity_names(sentences, radius):
    graph, corpus = make_marked_corpus("[a]", *map(" ".join, sentences))
    read, entities = build_mention_passages(corpus, 2, radius)
    span_texts = [passage.text[start:end] for passage in read for start, end in passage.spans]
    assert span_texts == [graph.entities[entity] for entity in entities]
    assert (np.minimum(corpus.mentions.count_by_entity(), 2) <= np.bincount(entities)).all() and np.bincount(
        entities
    ).max() <= 3


def test_single_entity_pattern_is_fallback_context():
    graph = make_task({"in @ENTITY": "ab", "far from @ENTITY": "aaa", "by @ENTITY on": "c", "no slot": "d"}, {}).graph
    assert select_best_contexts(graph) == (["in ", "in ", "by ", ""], ["", "", " on", ""])


def detect_test_language(entities, patterns=("p",)):
    return detect_language(Graph.from_edges((entity, pattern, 1) for entity in entities for pattern in patterns))


def test_latin_script_language_is_detected_from_patterns():
    stems = [f"{first}{vowel}{last}" for first in "bdfgl" for vowel in "aeiou" for last in "kmnrt"]
    assert detect_test_language(["Lima"], [f"la {stem}ación de @ENTITY" for stem in stems]) == OTHER_LANGUAGE
    assert detect_test_language(["Lima"], [f"the {stem}ación of @ENTITY" for stem in stems]) == ENGLISH
    assert detect_test_language(["Lima"], [f"{stem}_17" for stem in stems]) == ENGLISH
    assert detect_language(load_dataset("wordnet").graph) == ENGLISH


def test_language_is_detected_from_script():
    assert detect_test_language(["Zürich", "北京"]) == detect_test_language(["42"]) == ENGLISH
    assert detect_test_language(["北京大学", "IBM"]) == CHINESE
    assert detect_test_language(["Москва"]) == OTHER_LANGUAGE
    graph = Graph.from_edges([("北京", "生 于 @ENTITY", 1)])
    assert build_pattern_passages(graph, CHINESE) == [("生于北京。", ((2, 4),))]


@pytest.mark.parametrize(
    ("prompt", "mask", "entity"),
    [("@ENTITY and other [MASK]", 5, [1, 2]), ("[MASK] and @ENTITY", 1, [3, 4]), ("[MASK]", 1, None)],
)
def test_states_match_mask_and_entity_tokens(model, prompt, mask, entity):
    # The others are there to be padded to and sorted past.
    states = MaskedLmEncoder(model).encode(
        make_name_passages("a longer name", "xy", "z [MASK]", "z " * 999), Prompt(prompt), ""
    )
    layers = get_reference_layers(model, prompt.replace("@ENTITY", "xy") + ".")
    assert states["mask"][1] == approx(layers[6, mask], abs=0.1)
    assert states["entity"][1] == approx(layers[5, entity].mean(0), abs=0.1) if entity else "entity" not in states
    assert np.isfinite(states["mask"]).all()


def test_encoder_supports_partial_depth_without_prompt(model):
    [states] = MaskedLmEncoder(model, depth=5 / 6).encode([Passage("a bc d", ((0, 1), (2, 4)))], None, "").values()
    layers = get_reference_layers(model, "a bc d")
    assert states == approx(np.array([layers[4, 1], layers[4, 2:4].mean(0)]), abs=0.1)


def test_parallel_prompts_attend_to_text_only(model):
    text, spans = "a b c d e f g", ((0, 1), (12, 13))
    states = MaskedLmEncoder(model).encode(
        [Passage(text, spans), Passage("a " * 30, ((0, 1),))], PROMPT._replace(is_levitated=True), ""
    )
    assert states["entity"][:2] == approx(get_reference_layers(model, text)[5, [1, 7]], abs=0.1)
    # The first prompt alone, written out: it lies over "b c d", and is read after the closing token.
    is_visible = torch.ones(12, 12, dtype=torch.bool)
    is_visible[:9, 9:] = is_visible[9:, 2:5] = False
    ids = torch.tensor([[2, *range(8, 15), 3, 5, 6, 4]])
    given = {"input_ids": ids, "attention_mask": torch.where(is_visible, 0, -1e9)[None, None], "token_type_ids": None}
    layers = get_reference_layers(model, "", **given, position_ids=torch.tensor([[*range(9), 2, 3, 4]]))
    assert states["mask"][0] == approx(layers[6, 11], abs=0.1)


def test_unsupported_parallel_prompts_fall_back_to_sequential(model, monkeypatch):
    network = MaskedLmEncoder(model).network
    inputs = network._build_inputs
    monkeypatch.setattr(network, "_build_inputs", lambda rows: {"input_ids": inputs(rows)["input_ids"]})
    states = network.encode_spans([Passage("a b", ((0, 1), (2, 3)))], PROMPT._replace(is_levitated=True))
    expected = [
        get_reference_layers(model, "a and other [MASK] b")[6, 4],
        get_reference_layers(model, "a b and other [MASK]")[6, 5],
    ]
    assert states["mask"] == approx(np.array(expected), abs=0.1)


def test_sentences_separate_entities_with_equal_patterns(model):
    def compute_similarity(contexts):
        graph, corpus = make_marked_corpus(
            *(f"{f'{word} ' * 6}[{name}]" for name, word in zip("abcd", contexts, strict=True))
        )
        vectors = (
            EntityEncoder(graph, corpus, ViewConfig(model, name_weight=0, neighbour_weight=0))
            .compute_vectors()
            .astype(float)
        )
        return vectors[0] @ vectors[1]

    assert compute_similarity("xxqq") > compute_similarity("xqxq") + 1


def test_only_a_changed_chunk_is_encoded_again(model, monkeypatch):
    from harness_datasets.features.masked_lm import MaskedLm

    encoded, states = [], MaskedLm.encode_spans
    monkeypatch.setattr(MaskedLm, "encode_spans", lambda self, *given: encoded.append(given) or states(self, *given))
    monkeypatch.setattr(language_model, "MEAN_CHUNK_SIZE", 5)
    names = [first + second for first in "abcdefgh" for second in "stuvwx"]
    first = MaskedLmEncoder(model).encode(make_name_passages(*names), PROMPT, "")
    assert len(encoded) == len(split_into_chunks(make_name_passages(*names))) > 5
    encoded.clear()
    assert (MaskedLmEncoder(model).encode(make_name_passages(*names), PROMPT, "")["mask"] == first["mask"]).all()
    assert not encoded
    MaskedLmEncoder(model).encode(make_name_passages(*names, "dd"), PROMPT, "")
    assert 1 <= len(encoded) <= 2


def test_neighbour_vectors_exclude_self():
    graph = make_task({"p": "ab", "q": "c"}, {}).graph
    joined = append_neighbour_view(graph, [np.eye(3, dtype=np.float16)], 4)
    around = np.array([[0, 2, 0], [2, 0, 0], [0, 0, 0]])
    assert joined == approx(np.hstack([np.eye(3), around - around.mean(axis=0)]), abs=1e-3)


def test_directory_without_model_raises_input_error(tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "notes.txt").write_text("no model here")
    with pytest.raises(InputError, match="masked language model"):
        MaskedLmEncoder(str(tmp_path)).encode(make_name_passages("a"), PROMPT, "")


def test_probe_features_are_normalised(model, monkeypatch):
    monkeypatch.setattr(passages, "ENGLISH", ENGLISH._replace(context_model=model, name_model=model))
    graph = make_tiny_task().graph
    features = compute_probe_features(graph)
    assert np.linalg.norm(features.entities, axis=1) == approx(5, abs=0.01)
    thursday = graph.entity_index["Thursday"]
    assert features.patterns[graph.patterns.index("last @ENTITY")] == approx(features.entities[thursday], abs=0.01)
