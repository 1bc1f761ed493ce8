"""GenExpan's search and similarity, against the plain model on a tiny untrained GPT-2."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx

from harness_datasets.features.model_files import fetch_model
from harness_datasets.support.errors import InputError
from harness_methods.genexpan import GenExpanConfig, expand_category, sample_examples, select_by_mass
from harness_methods.genexpan.causal_lm import EntityGenerator, load_generator
from methods.running import make_task

NAMES = ("ab", "abc", "abd", "ab. c", "b", "ca", "cb", "{北}", "x" * 30)
PROMPT = "a, b and"


@pytest.fixture(scope="module")
def generator(causal_model):
    return load_generator(fetch_model(causal_model), "cpu", NAMES)


def get_logits(generator, tokens):
    with torch.no_grad():
        return generator._model(torch.tensor([tokens])).logits[0]


def test_wide_beam_ranks_all_names_by_renormalised_probability(generator):
    prompt = generator._tokenizer(PROMPT).input_ids
    sequences = [generator._tokenizer(f" {name}.\n").input_ids for name in NAMES]

    def score(tokens):
        logits, total = get_logits(generator, prompt + tokens)[len(prompt) - 1 :], 0
        for index, token in enumerate(tokens):
            allowed = list({other[index] for other in sequences if other[:index] == tokens[:index]})
            total += logits[index, token] - logits[index, allowed].logsumexp(dim=0)
        return total / ((5 + len(tokens)) / 6) ** 0.6

    expected = sorted(range(len(NAMES) - 1), key=lambda entity: -score(sequences[entity]))  # The last is too long.
    assert generator.generate(PROMPT, beam_width=40) == expected
    assert len(generator.generate(PROMPT, beam_width=2)) <= 2


def test_model_without_key_value_cache_generates_same_names(generator):
    def run_without_cache(inputs, **options):
        return generator._model(inputs, use_cache=False)

    run_without_cache.device = "cpu"
    uncached = EntityGenerator(run_without_cache, generator._tokenizer, NAMES)
    assert uncached.generate(PROMPT, 5) == generator.generate(PROMPT, 5)


def test_similarity_sums_geometric_mean_probabilities(generator):
    def compute_similarity(entity, seed_entity):
        prompt, target = generator._tokenizer([f"{NAMES[entity]} is similar to", f" {NAMES[seed_entity]}"]).input_ids
        probabilities = get_logits(generator, prompt + target).softmax(dim=1)[len(prompt) - 1 :]
        return probabilities[range(len(target)), target].double().prod().item() ** (1 / len(target))

    expected = [compute_similarity(entity, 2) + compute_similarity(entity, 4) for entity in (5, 1, 0)]
    assert generator.compute_similarities([5, 1, 0], [2, 4]) == approx(expected, rel=1e-4)


def test_select_by_mass_keeps_top_scores_and_at_least_one():
    assert select_by_mass(np.array([1.0, 4, 3, 2]), 0.75).tolist() == [1, 2]
    assert select_by_mass(np.array([1.0, 9]), 0.7).tolist() == [1]
    assert select_by_mass(np.array([]), 0.7).tolist() == []


def test_later_prompts_list_two_seed_entities_and_one_accepted_entity():
    rng = np.random.default_rng(0)
    assert sorted(sample_examples([1, 2, 3], {}, rng)) == [1, 2, 3]
    assert sample_examples([1], {7: 1}, rng) == [1, 7]
    draws = np.array([sample_examples([1, 2, 3], {7: 3, 8: 1}, rng) for _ in range(2000)])
    assert draws.shape == (2000, 3) and (draws[:, 2] == 7).mean() == approx(0.75, abs=0.04)


def test_generation_stops_when_stalled_and_sorts_by_similarity():
    class StubGenerator:
        names, rounds = "abcde", iter([[0, 1], [2, 3], [1], [3], [4]])

        def generate(self, prompt, beam_width):
            return next(self.rounds)

        def compute_similarities(self, entities, seed_entities):
            return np.array(entities) + 1.0

    task = replace(make_task({"p": "abcde"}, {"x": "a"}), ruled_out={"x": (2,)})
    config = GenExpanConfig(kept_mass=1, max_stalled_rounds=2)
    assert expand_category(task, 0, StubGenerator(), config, np.random.default_rng(0)) == [3, 1]


def test_masked_language_model_is_rejected(model):
    with pytest.raises(InputError, match="is a masked language model"):
        load_generator(fetch_model(model), "cpu", NAMES)
