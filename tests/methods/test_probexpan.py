"""ProbExpan's layer, losses and ranking, against plain equations and values worked out by hand."""

from dataclasses import replace
from math import exp, log

import numpy as np
import pytest
import torch
import transformers
from pytest import approx

from harness_datasets.features.language_model import MASK, Passage, Prompt
from harness_datasets.features.token_states import TokenStateLm
from harness_datasets.support.errors import InputError
from harness_methods.contract import Runtime
from harness_methods.probexpan import METHODS, expansion, training
from harness_methods.probexpan.expansion import Representation
from harness_methods.probexpan.model import EntityPredictor
from harness_methods.tiny_task import make_tiny_task

[PROBEXPAN] = METHODS


def test_last_layer_at_mask_matches_library(model):
    network, passages = TokenStateLm(model), [Passage("ab c and d", ((3, 4),)), Passage("x", ((0, 1),))]
    predictor = EntityPredictor.from_pretrained(network, 5, np.random.default_rng(0))
    expected = network.encode_spans(passages, Prompt(MASK))["mask"]
    assert predictor.compute_mask_states(network.encode_tokens(passages)).numpy() == approx(expected, abs=0.05)


def test_model_with_other_layers_is_rejected(model, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    config = transformers.AlbertConfig(
        vocab_size=len(tokenizer), hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=16
    )
    transformers.AlbertForMaskedLM(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="BERT's layers"):
        EntityPredictor.from_pretrained(TokenStateLm(tmp_path), 5, np.random.default_rng(0))


def test_prediction_loss_spreads_smoothing_over_other_entities():
    loss = training.compute_prediction_loss(torch.tensor([[0.5, 0.3, 0.2]]).log(), torch.tensor([1]), 0.2)
    assert loss.item() == approx(-(0.8 * log(0.3) + 0.1 * log(0.5) + 0.1 * log(0.2)))


@pytest.mark.parametrize(("prior", "negatives"), [(0.05, (2 - 0.1 * exp(2)) / 0.95), (0.5, 2 * exp(-2))])
def test_contrastive_loss_is_debiased_and_clamped(prior, negatives):
    # Each vector has cosine 1 with its pair, and 0 with the two others.
    loss = training.compute_contrastive_loss(torch.eye(2), torch.eye(2), prior)
    assert loss.item() == approx(log(1 + negatives / exp(2)), rel=1e-5)


def test_negatives_are_paired_only_with_themselves():
    pairs = training.sample_entity_pairs([0, 1, 2], [7], np.random.default_rng(0))
    assert sorted(pairs) == [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2), (7, 7), (7, 7)]


def test_window_and_anchor_follow_schedules():
    assert [expansion.get_window_size(count) for count in (19, 20, 49, 50, 99, 100)] == [1, 3, 7, 8, 16, 1]
    anchor = np.exp(expansion.build_log_anchor(range(80), 100, expansion.SEARCH_WEIGHTS))
    assert anchor[[40, 41, 74, 75, 80]] == approx([10, 5, 5, 3, 0.01])


def test_window_search_prefers_candidate_that_predicts_members(monkeypatch):
    # The seed entity, 0, prefers 1 to 2. But 2 predicts the seed entity, and 1 predicts 3.
    means = np.array([[0.4, 0.3, 0.2, 0.1], [0.1, 0.1, 0.1, 0.7], [0.7, 0.1, 0.1, 0.1], [0.25] * 4])

    def search():
        def represent(entity):
            return Representation(np.log(means[entity]), np.log(means[entity]))

        return expansion.run_window_search(represent, [0], np.arange(4) > 0, 9)

    assert search() == [1, 3, 2]
    monkeypatch.setattr(expansion, "get_window_size", lambda added_count: 2)
    assert search() == [2, 3, 1]


def test_query_does_not_depend_on_earlier_queries(model):
    config = replace(PROBEXPAN.config, **PROBEXPAN.quick | {"model": model})
    task = make_tiny_task()
    prepared = PROBEXPAN.prepare(task, config).compute()

    def run_query(category):
        query = replace(task, seed_entities={"query": task.seed_entities[category]})
        logged = []
        runtime = Runtime(np.random.default_rng(0), prepared=prepared, log=lambda loss: logged.append(loss))
        return list(PROBEXPAN.expand(query, config, runtime)), logged

    first, other, again = map(run_query, ("city", "food", "city"))
    assert first == again != other
