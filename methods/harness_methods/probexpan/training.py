"""ProbExpan's training: masked entity prediction (phase 1), and contrastive learning with hard negatives (phase 3)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from harness_datasets.corpus import Corpus
from harness_datasets.features.token_states import TokenStateLm
from harness_datasets.support.cache import Arrays
from harness_datasets.support.heartbeat import send_heartbeat
from harness_methods.contract import Runtime
from harness_methods.probexpan.model import EntityPredictor, MentionEncoder, StateCache, Weights, initialise_linear

if TYPE_CHECKING:
    from harness_methods.probexpan import ProbExpanConfig

BATCH_SIZE, CONTRASTIVE_BATCH_SIZE = 128, 256
WEIGHT_DECAY = 0.01
CONTRASTIVE_RATE_FACTOR = 1.5
CONTRASTIVE_PASSES = 2
CONTRASTIVE_WEIGHT = 7
TEMPERATURE = 0.5
PROJECTION_WIDTHS = (256, 128)


def compute_prediction_loss(log_probabilities: Tensor, entities: Tensor, smoothing: float) -> Tensor:
    """Return the mean cross-entropy to targets that give 1 − `smoothing` to `entities` and the rest to the others."""
    at_target = log_probabilities.gather(1, entities[:, None])[:, 0]
    at_others = (log_probabilities.sum(dim=1) - at_target) / max(log_probabilities.shape[1] - 1, 1)
    return -((1 - smoothing) * at_target + smoothing * at_others).mean()


def compute_contrastive_loss(first: Tensor, second: Tensor, positive_prior: float) -> Tensor:
    """Return the hard-negative loss of the pairs of unit vectors in `first` and `second`, both (pairs, width).

    With a = exp(cosine / t) for a vector's pair, and b the same for the N vectors of other pairs, it is the mean of
    −log(a / (a + G)), where G = max((Σ b² / mean(b) − τ N a) / (1 − τ), N exp(−1 / t)).
    """
    vectors = torch.cat([first, second])
    pair_indices = torch.arange(len(first), device=first.device).repeat(2)
    negatives = (vectors @ vectors.T / TEMPERATURE).exp() * (pair_indices[:, None] != pair_indices)
    positives = ((first * second).sum(dim=1) / TEMPERATURE).exp().repeat(2)
    count = len(vectors) - 2
    reweighted = count * negatives.square().sum(dim=1) / negatives.sum(dim=1)
    debiased = (reweighted - positive_prior * count * positives) / (1 - positive_prior)
    return (debiased.clamp(min=count * math.exp(-1 / TEMPERATURE)) / positives).log1p().mean()


def sample_rows(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` of `rows` in random order, with replacement only if there are fewer."""
    return rng.choice(rows, count, replace=count > len(rows))


def iter_batches(examples: np.ndarray, batch_size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the shuffled rows of `examples` in batches of nearly equal size, at most `batch_size`."""
    yield from np.array_split(rng.permutation(examples), math.ceil(len(examples) / batch_size))


class Trainer:
    """Trains the weights of `predictor` in place, with AdamW."""

    def __init__(
        self, predictor: EntityPredictor, encoder: MentionEncoder, config: ProbExpanConfig, learning_rate: float
    ) -> None:
        self._predictor, self._encoder, self._config = predictor, encoder, config
        parameters = [weight.requires_grad_() for weight in predictor.weights.values()]
        groups = [
            {"params": [weight for weight in parameters if weight.dim() > 1], "weight_decay": WEIGHT_DECAY},
            {"params": [weight for weight in parameters if weight.dim() == 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, learning_rate, eps=1e-6, fused=True)

    def _apply_gradient_step(self, loss: Tensor) -> Tensor:
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        send_heartbeat()
        return loss.detach()

    def run_prediction_epoch(self, entities: Sequence[int], batch_size: int, rng: np.random.Generator) -> float:
        """Train on `samples_per_entity` mentions of each of `entities`, and return the mean loss."""
        count = self._config.samples_per_entity
        rows = np.concatenate([sample_rows(self._encoder.rows[entity], count, rng) for entity in entities])
        losses = []
        for batch in iter_batches(np.column_stack([rows, np.repeat(entities, count)]), batch_size, rng):
            log_probabilities = self._predictor.predict_log_probabilities(self._encoder.encode(batch[:, 0].tolist()))
            targets = torch.tensor(batch[:, 1], device=log_probabilities.device)
            loss = compute_prediction_loss(log_probabilities, targets, self._config.label_smoothing)
            losses.append(self._apply_gradient_step(loss))
        if not math.isfinite(mean_loss := float(torch.stack(losses).mean())):
            raise FloatingPointError(f"the prediction loss is {mean_loss}; lower probexpan.learning_rate")
        return mean_loss

    def run_contrastive_pass(self, entity_pairs: Sequence[tuple[int, int]], rng: np.random.Generator) -> None:
        """Train on pairs of mentions: for each of `entity_pairs`, as many as its more frequent entity has."""
        pairs = []
        for entity_pair in entity_pairs:
            sides = [self._encoder.rows[entity] for entity in entity_pair]
            count = min(max(map(len, sides)), self._config.samples_per_entity)
            pairs.append(np.column_stack([sample_rows(rows, count, rng) for rows in sides]))
        for batch in iter_batches(np.concatenate(pairs), CONTRASTIVE_BATCH_SIZE, rng):
            first, second = (self._project(rows) for rows in batch.T.tolist())
            loss = compute_contrastive_loss(first, second, self._config.positive_prior)
            self._apply_gradient_step(CONTRASTIVE_WEIGHT * loss)

    def _project(self, rows: list[int]) -> Tensor:
        predictor, weights = self._predictor, self._predictor.weights
        hidden = predictor.apply_linear("projection_in", predictor.compute_mask_states(self._encoder.encode(rows)))
        hidden = functional.batch_norm(hidden, None, None, weights["scale"], weights["shift"], training=True)
        return functional.normalize(predictor.apply_linear("projection_out", hidden.relu()), dim=1)


def train_checkpoints(corpus: Corpus, network: TokenStateLm, config: ProbExpanConfig) -> Arrays:
    """Phase 1: return each weight's values after each stage, stacked. As in the release, the stages form one run."""
    rng, encoder = np.random.default_rng(config.training_seed), MentionEncoder(corpus, network, config, StateCache())
    predictor = EntityPredictor.from_pretrained(network, len(encoder.rows), rng)
    trainer = Trainer(predictor, encoder, config, config.learning_rate)
    entities = [entity for entity, rows in enumerate(encoder.rows) if len(rows)]
    checkpoints = []
    for _ in range(config.stages):
        for _ in range(config.epochs if entities else 0):
            trainer.run_prediction_epoch(entities, BATCH_SIZE, rng)
        checkpoints.append({name: weight.detach().cpu().half().numpy() for name, weight in predictor.weights.items()})
    return {name: np.stack([checkpoint[name] for checkpoint in checkpoints]) for name in predictor.weights}


def load_checkpoints(arrays: Mapping[str, np.ndarray], head_count: int, device: str) -> list[EntityPredictor]:
    """Return the predictors in the `arrays` of `train_checkpoints`, in order of stage."""
    stacked = {name: torch.tensor(array, device=device).float() for name, array in arrays.items() if name != "model"}
    return [
        EntityPredictor(dict(zip(stacked, weights, strict=True)), head_count)
        for weights in zip(*stacked.values(), strict=True)
    ]


def sample_entity_pairs(
    positives: Sequence[int], negatives: Sequence[int], rng: np.random.Generator
) -> list[tuple[int, int]]:
    """Return each positive paired with itself and with two other positives, and each negative twice with itself."""
    pairs = [(entity, entity) for entity in (*positives, *negatives, *negatives)]
    for entity in positives:
        unused = [other for other in positives if (entity, other) not in pairs and (other, entity) not in pairs]
        pairs += [(entity, other) for other in rng.permutation(unused)[:2].tolist()]
    return pairs


def train_contrastively(
    checkpoint: EntityPredictor,
    positives: Sequence[int],
    negatives: Sequence[int],
    pool: Sequence[int],
    encoder: MentionEncoder,
    config: ProbExpanConfig,
    runtime: Runtime,
) -> EntityPredictor:
    """Phase 3: return a copy of `checkpoint`, trained for one category. The prediction passes cover `pool`."""
    weights: Weights = {name: weight.clone() for name, weight in checkpoint.weights.items()}
    width, device = len(weights["hidden.bias"]), weights["hidden.bias"].device
    hidden_width, output_width = PROJECTION_WIDTHS
    weights |= initialise_linear("projection_in", (hidden_width, width), device, runtime.rng)
    weights |= initialise_linear("projection_out", (output_width, hidden_width), device, runtime.rng)
    weights |= {"scale": torch.ones(hidden_width, device=device), "shift": torch.zeros(hidden_width, device=device)}
    predictor = EntityPredictor(weights, checkpoint.head_count)
    trainer = Trainer(predictor, encoder, config, CONTRASTIVE_RATE_FACTOR * config.learning_rate)
    for _ in range(config.contrastive_epochs):
        for _ in range(CONTRASTIVE_PASSES):
            trainer.run_contrastive_pass(sample_entity_pairs(positives, negatives, runtime.rng), runtime.rng)
        runtime.log(loss=trainer.run_prediction_epoch(pool, CONTRASTIVE_BATCH_SIZE, runtime.rng))
    return predictor
