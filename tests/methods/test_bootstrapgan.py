from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import softplus

from harness_methods.bootstrapgan import BOOTSTRAPGAN, BootstrapGanConfig, model
from harness_methods.bootstrapgan.model import BilinearDecoder, BootstrapGan
from harness_methods.contract import Runtime
from harness_methods.nn import training_step
from harness_methods.nn.decoder import TaskTensors, roll_out
from harness_methods.nn.graph import EdgeList
from harness_methods.nn.selection import CandidateSet, PaddedPicks
from harness_methods.nn.supervised import compute_imitation_loss, compute_pseudo_labels
from methods import reference_implementations as reference

CONFIG = BootstrapGanConfig(width=reference.WIDTH, dropout=0.0, min_match=2)
K = 3


def build_gan(task, tensors, config):
    """Return a BootstrapGan in round K, with random frozen discriminators."""
    gan = BootstrapGan(task, config, Runtime(np.random.default_rng(0)))
    gan.tensors, gan.round_number, gan._cached_rollout = tensors, K, []
    gan._probabilities = torch.rand(4, 3, 27, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    gan._probabilities = gan._probabilities.to(torch.get_default_dtype())
    gan.build_networks()
    return gan


def start_round(task, tensors, config, monkeypatch):
    """Return round K, and a list that records the picks and the slot count of each sample."""
    gan, draws, select_by_sampling = build_gan(task, tensors, config), [], model.select_by_sampling
    reference.perturb_parameters(gan.encoder, gan.discriminator)

    def record_sample(scores, penalties, slot_count, *rest):
        picks = select_by_sampling(scores, penalties, slot_count, *rest)
        draws.append((reference.to_lists(picks), slot_count))
        return picks

    monkeypatch.setattr(model, "select_by_sampling", record_sample)
    return gan, draws


def compute_entropy(probabilities):
    return -(probabilities * probabilities.log()).sum(-1)


def compute_reference_probabilities(discriminator, task, training):
    return discriminator.head(reference.encode(discriminator.encoder, task, training)[0]).softmax(1)


@pytest.mark.parametrize("global_refine", [True, False])
def test_generator_loss_and_gradients(task, tensors, monkeypatch, global_refine):
    gan, draws = start_round(task, tensors, replace(CONFIG, global_refine=global_refine), monkeypatch)
    frozen = gan._probabilities.clone()
    gan._cache_probabilities()
    actual = gan._run_generator()

    ((drawn, slot_count),) = draws
    current, expected = (
        compute_reference_probabilities(gan.discriminator, task, training=False).T.detach(),
        0,
    )
    for t, (_, log_scores, picks) in enumerate(
        reference.decode(gan.decoder, reference.encode(gan.encoder, task)[0], task, 2, K)
    ):
        probabilities = frozen[t] if global_refine and t < K - 1 else current
        for c, group in enumerate(drawn if t == K - 1 else picks):
            expected -= sum(log_scores[c, e] * (probabilities[c, e] - 1 / 3) / len(group) / K for e in group)
    assert slot_count == 2 * task.picks_per_iteration
    assert 0 < sum(map(len, drawn)) < 3 * slot_count
    reference.assert_same_with_gradients(actual, expected, gan.encoder, gan.decoder)


@pytest.mark.parametrize("refine", [True, False])
def test_discriminator_loss_and_gradients(task, tensors, monkeypatch, refine):
    gan, draws = start_round(task, tensors, replace(CONFIG, refine=refine), monkeypatch)
    discriminator = gan.discriminator
    gan._cache_rollout()
    actual = gan._run_discriminator()

    ((drawn, slot_count),) = draws
    steps = reference.decode(gan.decoder, reference.encode(gan.encoder, task, training=False)[0], task, 2, K - 1)
    earlier = [(c, e) for _, _, picks in steps for c, group in enumerate(picks) for e in group]
    real = [(c, e) for c, group in enumerate(task.seed_entities.values()) for e in group] + (earlier if refine else [])
    fake = [e for group in drawn for e in group] + ([] if refine else [e for _, e in earlier])
    probabilities = compute_reference_probabilities(discriminator, task, training=True)
    expected = (
        sum(compute_entropy(probabilities[e]) - probabilities[e, c].log() for c, e in real) / len(real)
        - compute_entropy(probabilities[fake]).mean()
    )
    assert slot_count == task.picks_per_iteration * (K if refine else 1)
    reference.assert_same_with_gradients(actual, expected, discriminator)


def test_decoder_pretraining_loss_and_gradients(task, tensors):
    decoder, generator = BilinearDecoder(reference.WIDTH, tensors.random_source), torch.Generator().manual_seed(0)
    embeddings, logits = torch.randn(27, reference.WIDTH, generator=generator), torch.randn(27, 3, generator=generator)
    actual = compute_imitation_loss(
        decoder, embeddings, roll_out(decoder, embeddings, tensors, 6), *compute_pseudo_labels(logits)
    )

    weights, expected = 1 - compute_entropy(logits.softmax(1)) / compute_entropy(logits.softmax(1)).max(), 0
    for t, (states, log_scores, picks) in enumerate(reference.decode(decoder, embeddings, task, 2, 6)):
        picked = [e for group in picks for e in group]
        expected += sum(-np.exp(-t / 6) * weights[e] * log_scores[logits[e].argmax(), e] / len(picked) for e in picked)
        expected += softplus(reference.compute_pairwise_cosines(states)).mean() / 6
    assert not all(picks), "the last steps should run out of candidates"
    reference.assert_same_with_gradients(actual, expected, decoder)


def test_forced_log_scores_exclude_earlier_picks_from_the_softmax(task, tensors):
    decoder = BilinearDecoder(reference.WIDTH, tensors.random_source)
    (embeddings,) = reference.make_random_tensors((27, reference.WIDTH))
    rollout = roll_out(decoder, embeddings, tensors, K)
    picks = PaddedPicks.stack(rollout.steps)
    actual = decoder.compute_forced_log_scores(embeddings, tensors.seed_entities, picks)[picks.filled]
    remaining, expected = set(np.flatnonzero(~task.seed_mask().any(axis=0)).tolist()), []
    for states, step in zip(rollout.states, rollout.steps, strict=True):
        scores = (states @ decoder.score_state.T) @ (embeddings @ decoder.score_entity.T).T
        pairs = list(zip(step.category_indices[step.filled].tolist(), step.entities[step.filled].tolist(), strict=True))
        normalisers = scores[:, sorted(remaining)].logsumexp(1)
        expected += [2 * scores[c, e] - normalisers[c] - scores[:, e].logsumexp(0) for c, e in pairs]
        remaining -= {entity for _, entity in pairs}
    reference.assert_same_with_gradients(actual, torch.stack(expected), decoder)


def test_min_match_of_zero_makes_every_unpicked_entity_a_candidate(task):
    candidate_set = CandidateSet.from_task(task, 0, torch.device("cpu"))
    assert (candidate_set.penalties == 0).tolist() == [(~task.excluded_mask()).tolist()] * len(task.categories)


def test_paper_budget_matches_published_step_counts_and_rates(task, monkeypatch):
    steps_taken = []

    def record_step(self):
        optimizer = self._optimizer
        steps_taken.append(
            (type(self._networks[0]).__name__, type(optimizer).__name__, optimizer.param_groups[0]["lr"])
        )

    monkeypatch.setattr(training_step.TrainingStep, "__call__", record_step)
    config = replace(BOOTSTRAPGAN.config, encoder_steps=0)
    yields = list(BOOTSTRAPGAN.expand(replace(task, iterations=20), config, Runtime(np.random.default_rng(0))))
    discriminator = [("Discriminator", "RMSprop", 1e-4)]
    rounds = [(discriminator * 20 + [("Encoder", "Adam", 1e-4 * 0.9**k)] * 20) * 10 for k in range(20)]
    assert steps_taken == [("BilinearDecoder", "Adam", 1e-4)] * 100 + discriminator * 50 + [
        x for r in rounds for x in r
    ]
    assert len(yields) == 20


def test_non_finite_loss_raises_floating_point_error(task):
    task.features.entities[10] = np.inf
    with pytest.raises(FloatingPointError):
        list(BOOTSTRAPGAN.expand(task, replace(CONFIG, **BOOTSTRAPGAN.quick), Runtime(np.random.default_rng(0))))


@pytest.mark.parametrize(("steps", "categories", "frozen"), [(1, 1, False), (3, 4, True), (7, 11, False)])
def test_log_score_kernel_matches_equation(steps, categories, frozen):
    queries, embeddings = reference.make_random_tensors((steps, categories, 50), (93, 50))
    entities = torch.randint(93, (steps, 9), generator=torch.Generator().manual_seed(0))
    inputs = queries.requires_grad_(), (embeddings + 0.5).requires_grad_(not frozen)
    reference.assert_kernel_matches_equation(lambda *arguments: model.compute_log_scores(*arguments, entities), *inputs)


def test_generator_gradients_match_between_kernels_and_equations(task):
    def compute_gradients(dtype):
        torch.set_default_dtype(dtype)
        try:
            tensors = TaskTensors.build(task, EdgeList.from_graph(task.graph), 1, Runtime(np.random.default_rng(0)))
            gan = build_gan(task, tensors, replace(CONFIG, dropout=0.1))
            gan._run_generator().backward()
        finally:
            torch.set_default_dtype(torch.float32)
        return [parameter.grad.double() for parameter in (*gan.encoder.parameters(), *gan.decoder.parameters())]

    torch.testing.assert_close(compute_gradients(torch.float32), compute_gradients(torch.float64), rtol=1e-3, atol=1e-4)
