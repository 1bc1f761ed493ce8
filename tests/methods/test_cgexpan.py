"""CGExpan's steps on values chosen by hand."""

from collections import Counter
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from harness_datasets.features.language_model import MaskedLmEncoder, Passage
from harness_methods import cgexpan
from harness_methods.cgexpan import CgExpanConfig
from harness_methods.cgexpan.expansion import (
    ProbeSampler,
    choose_names,
    matches_negative_name,
    sample_triples,
    select_entities,
)
from harness_methods.cgexpan.naming import NameCounts
from harness_methods.cgexpan.prober import MASK_PLACEHOLDER, TEMPLATES, Prober, build_probe
from harness_methods.contract import Runtime, SkippedError
from harness_methods.tiny_task import make_tiny_task

[CGEXPAN] = cgexpan.METHODS


def render_probe(probe):
    [(start, end)] = probe.spans
    return f"{probe.text[:start]}_{probe.text[end:]}"


def test_build_probe_fills_template():
    assert render_probe(build_probe(TEMPLATES[0], MASK_PLACEHOLDER, ["x", "{y}", "z"])) == "_ such as x , {y} , and z ."
    assert render_probe(build_probe(TEMPLATES[3], "cities", ["x", MASK_PLACEHOLDER])) == "x , _ and other cities ."
    assert render_probe(build_probe(TEMPLATES[1], "cities", [MASK_PLACEHOLDER])) == "such cities as _ ."


def test_triples_sample_members_evenly():
    groups = list(islice(sample_triples([4, 5, 6, 7, 8], np.random.default_rng(0)), 50))
    assert {len(set(group)) for group in groups} == {3}
    assert np.ptp(list(Counter(member for group in groups for member in group).values())) <= 5
    assert next(sample_triples([4], np.random.default_rng(0))) == [4]


def test_probe_sampler_reuses_triples_and_stays_uniform():
    rng, sampler = np.random.default_rng(0), ProbeSampler(6000)
    first, second = sampler.sample(range(6), rng), sampler.sample(range(1, 8), rng)
    assert sampler.sample(range(1, 8), rng) == second
    # Half of the first triples lack member 0, and 10 of the 35 new triples lack members 6 and 7.
    assert np.mean([old is new for old, new in zip(first, second, strict=True)]) == approx(1 / 2 * 10 / 35, abs=0.02)
    counts = Counter(frozenset(group) for group in second)
    assert list(counts.values()) == approx([6000 / 35] * 35, rel=0.25)


def make_stub_prober(predict):
    """Return a prober that answers each probe with `predict(text)`, and lists the texts in `calls`."""
    pytest.importorskip("inflect")
    calls = []

    def predict_words(probes):
        calls.extend(probe.text for probe in probes)
        return [predict(probe.text) for probe in probes]

    return SimpleNamespace(predict_words=predict_words, is_cached=lambda probe: False, calls=calls)


def test_names_are_plural_nouns_with_at_most_one_modifier():
    prober = make_stub_prober(
        lambda text: ["large", "city", "other"] if "cities" in text else ["city", "cities", "large"]
    )
    counts = NameCounts(prober, [["lima"]] * 6)
    assert (counts.head_counts, counts.find_phrases(6), counts.find_phrases(7)) == ({"cities": 6}, ["large cities"], [])
    names = ["cities", "large cities", "other cities", "old cities", "towns"]
    assert [counts.has_count(name, 6) for name in names] == [True, True, False, False, False]


def make_modifier_prober(modifiers):
    """Probe i lists the member "#i#", gives the head "cities", and gives `modifiers[i]` before that head."""
    prober = make_stub_prober(lambda text: modifiers[int(text.split("#")[1])] if "cities" in text else ["cities"])
    return prober, NameCounts(prober, [[f"#{index}#"] for index in range(len(modifiers))])


@given(st.lists(st.lists(st.sampled_from(["large", "old", "small"]), unique=True), max_size=12), st.integers(1, 12))
def test_early_stopping_finds_same_phrases_as_full_count(modifiers, min_count):
    full_counts = Counter(word for words in modifiers for word in words)
    expected = sorted(f"{word} cities" for word, count in full_counts.items() if count >= min_count)
    assert make_modifier_prober(modifiers)[1].find_phrases(min_count) == expected


def test_modifier_probes_stop_once_no_phrase_can_reach_the_count():
    prober, counts = make_modifier_prober([["large"], ["old"]] * 18)
    assert counts.find_phrases(36) == []
    assert len(prober.calls) == 36 + 2


def test_positive_and_negative_names_follow_ranks():
    names = ["big cities", "cities", "towns", "ports", "foods"]
    affinities = np.array([[5, 6, 4, 2, 1], [5, 6, 1, 4, 2], [1, 6, 3, 2, 9]])
    eligible = np.array([True, False, True, False, False])
    assert choose_names(names, affinities, eligible, seed_count=2, margin=1) == ("big cities", ["foods"])
    assert choose_names(names, affinities, eligible, seed_count=2, margin=0)[1] == ["towns", "ports", "foods"]


@pytest.fixture
def prober(model):
    """Entity 0 has three mentions, entity 1 has one, and entity 2 has none."""
    mentions = np.array([[1, 0], [0.6, 0.8], [0, 1], [0.8, 0.6]])
    prepared = {"mentions": mentions, "first": np.array([0, 3, 4, 4]), "model": np.array(MaskedLmEncoder(model).digest)}
    prepared["means"] = np.array([[0.6, 0.8], [0.8, 0.6], [0, 0]])
    return Prober(CgExpanConfig(model=model, best_mentions=2), Runtime(None, prepared=prepared))


def test_entity_score_averages_top_k_mentions(prober):
    x_axis = np.array([1.0, 0])
    assert [prober.average_top_k(prober.compute_cosines(x_axis, entity)) for entity in range(3)] == approx(
        [0.8, 0.8, 0]
    )
    right, up = np.tile([1.0, 0], (6, 1)), np.tile([0, 1.0], (6, 1))
    assert [matches_negative_name(prober, np.array([right, up]), entity) for entity in range(3)] == [
        True,
        False,
        False,
    ]


def test_local_score_outweighs_global_score(prober):
    prober.encode_masks = lambda probes: np.array([[0, 1.0]])
    # 5 ln 0.9 + ln 0.96 against 5 ln 0.6 + ln 1. Entity 2 has no vector, and gets no vote.
    assert select_entities(prober, ["probe"], [[1]], np.ones(3, dtype=bool), 5) == [0, 1]
    assert select_entities(prober, ["probe"], [[1]], np.array([False, True, True]), 5) == [1]


def test_top_predictions_match_fill_mask_pipeline(model):
    from transformers import pipeline

    [words, _] = MaskedLmEncoder(model).network.predict_words(
        [Passage("ab and x", ((7, 8),)), Passage("x", ((0, 1),))], 1
    )
    assert words[0] in [guess["token_str"] for guess in pipeline("fill-mask", model)("ab and [MASK]", top_k=2)]


def test_cgexpan_is_skipped_without_corpus():
    with pytest.raises(SkippedError, match="reads sentences"):
        CGEXPAN.prepare(replace(make_tiny_task(), corpus=None), CGEXPAN.config)
