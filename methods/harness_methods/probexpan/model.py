"""ProbExpan's network: a frozen encoder up to its last layer, then that layer and the entity-prediction head.

Only the state at the mask is needed, so the trained layer is computed at that position alone.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from harness_datasets.corpus import Corpus
from harness_datasets.features.language_model import MASK, Passage, Prompt
from harness_datasets.features.passages import build_passage, get_mention_windows, sample_mentions
from harness_datasets.features.token_states import TokenStateLm
from harness_datasets.support.errors import InputError
from harness_datasets.support.hardware import limit_hardware
from harness_methods.language_models import verify_encoder

if TYPE_CHECKING:
    from harness_methods.probexpan import ProbExpanConfig

LAYER_PARTS = ("query", "key", "value", "output", "attention_norm", "expand", "contract", "output_norm")
"""The modules of a BERT layer that have parameters, in the order of their definition."""
MAX_CACHE_BYTES = 4 * 2**30
"""The limit on cached token states. The others are computed again each time."""
NORM_EPSILON = 1e-12

Weights = dict[str, Tensor]


@lru_cache(maxsize=1)
def load_network(model: str, expected_digest: str, device: str) -> TokenStateLm:
    """Return `model` on `device`. It is cached, so that a worker loads it once for all of its queries."""
    with limit_hardware(device, cores=1):
        return TokenStateLm(verify_encoder(model, expected_digest).directory)


@dataclass
class StateCache:
    states: dict[int, Tensor] = field(default_factory=dict)
    """By the index of a mention."""
    byte_count: int = 0


@lru_cache(maxsize=1)
def get_state_cache(*key: Hashable) -> StateCache:
    """Return the cache for `key`. The latest one is kept, so that a worker's queries encode each mention once."""
    return StateCache()


class MentionEncoder:
    """Computes each masked mention's token states before the last layer, with the mask's state first."""

    def __init__(self, corpus: Corpus, network: TokenStateLm, config: ProbExpanConfig, cache: StateCache) -> None:
        self.network, self._corpus, self._cache = network, corpus, cache
        self.rows = [sample_mentions(corpus, entity, config.mentions) for entity in range(len(corpus.mentions.names))]
        """For each entity, the indices of the mentions that are used."""
        self._starts, self._ends = get_mention_windows(corpus, config.window)

    def encode(self, rows: Sequence[int]) -> list[Tensor]:
        """Return a (tokens, width) tensor for each of the mentions `rows`. Uncached ones are encoded together."""
        cache = self._cache
        missing = [row for row in dict.fromkeys(rows) if row not in cache.states]
        passages = [build_passage(self._corpus, self._starts[row], self._ends[row], [row]) for row in missing]
        encoded = dict(zip(missing, self.network.encode_tokens(passages) if missing else [], strict=True))
        if cache.byte_count < MAX_CACHE_BYTES:
            cache.states |= encoded
            cache.byte_count += sum(states.nbytes for states in encoded.values())
        return [encoded[row] if row in encoded else cache.states[row] for row in rows]

    def encode_entity(self, entity: int) -> list[Tensor]:
        """Return the states of the mentions of `entity`, encoded as one batch so that no earlier query affects them."""
        return self.encode(self.rows[entity].tolist())


def initialise_linear(name: str, shape: tuple[int, int], device: torch.device, rng: np.random.Generator) -> Weights:
    """Return the weight of `shape` and the bias of a linear layer, drawn as `torch.nn.Linear` draws them."""
    bound = shape[1] ** -0.5
    return {
        f"{name}.{kind}": torch.tensor(rng.uniform(-bound, bound, size), dtype=torch.float32, device=device)
        for kind, size in (("weight", shape), ("bias", shape[:1]))
    }


@dataclass(frozen=True)
class EntityPredictor:
    """The trained part: the encoder's last layer and the head."""

    weights: Weights
    head_count: int

    @classmethod
    def from_pretrained(cls, network: TokenStateLm, entity_count: int, rng: np.random.Generator) -> Self:
        """Return `network`'s last layer with a new head. Raises InputError unless that layer computes as BERT's."""
        names = [f"{part}.{kind}" for part in LAYER_PARTS for kind in ("weight", "bias")]
        parameters = [parameter.detach().float().clone() for parameter in network.get_last_layer_parameters()]
        predictor = cls(dict(zip(names, parameters, strict=False)), network.head_count)
        if len(parameters) != len(names) or not predictor._matches(network):
            raise InputError("probexpan.model must have BERT's layers, as BERT, RoBERTa and DistilBERT do.")
        width, device = parameters[0].shape[1], parameters[0].device
        predictor.weights.update(initialise_linear("hidden", (width, width), device, rng))
        predictor.weights.update(initialise_linear("entities", (entity_count, width), device, rng))
        return predictor

    def _matches(self, network: TokenStateLm) -> bool:
        passages = [Passage("one of the words", ((7, 10),))]
        expected = network.encode_spans(passages, Prompt(MASK))["mask"].astype(np.float32)
        try:
            actual = self.compute_mask_states(network.encode_tokens(passages)).cpu().numpy()
        except RuntimeError:  # The shapes are not those of BERT's parameters.
            return False
        return bool(np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected))

    def apply_linear(self, name: str, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _apply_norm(self, name: str, inputs: Tensor) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.layer_norm(inputs, weight.shape, weight, bias, NORM_EPSILON)

    def compute_mask_states(self, mentions: list[Tensor]) -> Tensor:
        """Return (mentions, width): the last layer's output at each mask, which is the first of a mention's tokens.

        With one query vector, the key and value projections move outside the sum over tokens, so their cost does not
        grow with the length. The key's bias adds the same number to every logit, and is left out.
        """
        tokens = pad_sequence(mentions, batch_first=True).float()
        mention_count, token_count, width = tokens.shape
        lengths = torch.tensor([len(states) for states in mentions], device=tokens.device)
        is_padding = torch.arange(token_count, device=tokens.device) >= lengths[:, None]
        key, value = (self.weights[f"{name}.weight"].view(self.head_count, -1, width) for name in ("key", "value"))
        queries = self.apply_linear("query", tokens[:, 0]).view(mention_count, self.head_count, -1)
        logits = torch.einsum("mhd,hdw->mhw", queries, key) @ tokens.mT / key.shape[1] ** 0.5
        attention = logits.masked_fill(is_padding[:, None], -torch.inf).softmax(dim=-1)
        context = torch.einsum("mhw,hdw->mhd", attention @ tokens, value).flatten(1) + self.weights["value.bias"]
        states = self._apply_norm("attention_norm", tokens[:, 0] + self.apply_linear("output", context))
        update = self.apply_linear("contract", functional.gelu(self.apply_linear("expand", states)))
        return self._apply_norm("output_norm", states + update)

    def predict_log_probabilities(self, mentions: list[Tensor]) -> Tensor:
        """Return (mentions, entities): the log-probability of each entity at each mask."""
        hidden = functional.gelu(self.apply_linear("hidden", self.compute_mask_states(mentions)))
        return self.apply_linear("entities", hidden).log_softmax(dim=-1)
