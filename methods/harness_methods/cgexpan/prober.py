"""CGExpan's probes, and the language model's answers to them. No probe is run twice."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from harness_datasets.corpus import Corpus
from harness_datasets.features.language_model import MASK, MaskedLmEncoder, Passage, Prompt
from harness_datasets.features.linear_algebra import normalise_rows
from harness_datasets.features.lm_features import average_by_entity
from harness_datasets.features.passages import build_passage, get_mention_windows, sample_mentions
from harness_datasets.support.cache import Arrays
from harness_datasets.support.hardware import limit_hardware
from harness_methods.contract import Runtime
from harness_methods.language_models import verify_encoder

if TYPE_CHECKING:
    from harness_methods.cgexpan import CgExpanConfig

TEMPLATES = (
    "{name} such as {members} .",
    "such {name} as {members} .",
    "{members} or other {name} .",
    "{members} and other {name} .",
    "{name} including {members} .",
    "{name} , especially {members} .",
)
"""Hearst's patterns."""
MASK_PLACEHOLDER = "\0"
"""Marks the position of the mask. No text that is read from a file contains this character."""
MAX_BATCH_SIZE = 18
"""A larger batch has more padding, and a smaller one spends more of its time reading the weights."""


def encode_mentions(corpus: Corpus, encoder: MaskedLmEncoder, config: CgExpanConfig) -> Arrays:
    """Return the state at the mask that replaces each mention, and each entity's mean state, all of unit length."""
    encoder.network.require_head()
    entity_count, (starts, ends) = len(corpus.mentions.names), get_mention_windows(corpus, config.window)
    rows = np.concatenate([sample_mentions(corpus, entity, config.mentions) for entity in range(entity_count)])
    passages = [build_passage(corpus, starts[row], ends[row], [row]) for row in rows]
    states = encoder.encode(passages, Prompt(MASK), "Reading masked mentions")["mask"]
    entities = corpus.mentions.entities[rows]
    return {
        "mentions": normalise_rows(states.astype(np.float32)).astype(np.float16),
        "first": np.searchsorted(entities, np.arange(entity_count + 1)),
        "means": normalise_rows(average_by_entity(states, entities, entity_count)),
        "model": np.array(encoder.digest),
    }


def build_probe(template: str, name: str, members: Sequence[str]) -> Passage:
    """Return `template` filled with `name` and `members`, one of which contains MASK_PLACEHOLDER."""
    *others, last = members
    listed = " , ".join([*others, f"and {last}" if others and template.endswith("{members} .") else last])
    text = template.format(name=name, members=listed)
    start = text.index(MASK_PLACEHOLDER)
    return Passage(text.replace(MASK_PLACEHOLDER, "x"), ((start, start + 1),))


class Prober:
    """The language model, and the mention vectors that its answers are compared with."""

    def __init__(self, config: CgExpanConfig, runtime: Runtime) -> None:
        self._encoder = _load_encoder(config.model, str(runtime.prepared["model"]), runtime.device)
        self.means, self._offsets = runtime.prepared["means"], runtime.prepared["first"]
        self._mentions, self._best_mentions = runtime.prepared["mentions"], config.best_mentions
        self._predictions: dict[Passage, list[str]] = {}
        self._states: dict[Passage, np.ndarray] = {}

    def predict_words(self, probes: Sequence[Passage]) -> list[list[str]]:
        """Return the distinct lower-case words among the three most probable tokens at each probe's mask."""
        predictions = _run_cached(
            lambda batch: self._encoder.network.predict_words(batch, 3), probes, self._predictions
        )
        return [list(dict.fromkeys(map(str.lower, words))) for words in predictions]

    def is_cached(self, probe: Passage) -> bool:
        return probe in self._predictions

    def encode_masks(self, probes: Sequence[Passage]) -> np.ndarray:
        """Return (probes, width): the unit-length state at each probe's mask."""
        return np.array(_run_cached(lambda batch: _encode_masks(self._encoder, batch), probes, self._states))

    def get_name_vectors(self, names: Sequence[str]) -> np.ndarray:
        """Return (names, templates, width): the state at a masked member of each class."""
        cache = _get_name_cache(self._encoder)
        for name in names:
            if name not in cache:  # Each name has its own batch, so that no earlier query changes its vectors' bits.
                probes = [build_probe(template, name, [MASK_PLACEHOLDER]) for template in TEMPLATES]
                cache[name] = _encode_masks(self._encoder, probes)
        return np.stack([cache[name] for name in names])

    def compute_cosines(self, vectors: np.ndarray, entity: int) -> np.ndarray:
        """Return (…, mentions): the cosines of `vectors` with the mentions of `entity`."""
        return vectors @ self._mentions[self._offsets[entity] : self._offsets[entity + 1]].T.astype(np.float32)

    def average_top_k(self, cosines: np.ndarray) -> np.ndarray:
        """Return the mean of the highest k along the last axis, and 0 for an entity with no mention."""
        kept = np.sort(cosines, axis=-1)[..., -self._best_mentions :]
        return np.asarray(kept.sum(axis=-1) / max(kept.shape[-1], 1))


def _run_cached[Result](
    run: Callable[[Sequence[Passage]], Iterable[Result]], probes: Sequence[Passage], cache: dict[Passage, Result]
) -> list[Result]:
    """Return the result for each of `probes`, calling `run` on batches of those that are not in `cache`."""
    missing = sorted(set(probes) - cache.keys(), key=lambda probe: (len(probe.text), probe))
    batch_count = math.ceil(len(missing) / MAX_BATCH_SIZE)
    for index in range(batch_count):
        batch = missing[index * len(missing) // batch_count : (index + 1) * len(missing) // batch_count]
        cache.update(zip(batch, run(batch), strict=True))
    return [cache[probe] for probe in probes]


def _encode_masks(encoder: MaskedLmEncoder, probes: Sequence[Passage]) -> np.ndarray:
    return normalise_rows(encoder.network.encode_spans(probes, Prompt(MASK))["mask"].astype(np.float32))


@lru_cache(maxsize=1)
def _load_encoder(model: str, expected_digest: str, device: str) -> MaskedLmEncoder:
    """Return `model` on `device`. It is cached, so that a worker loads it once for all of its queries."""
    encoder = verify_encoder(model, expected_digest)
    with limit_hardware(device, cores=1):
        encoder.network.require_head()
    return encoder


@lru_cache(maxsize=1)
def _get_name_cache(encoder: MaskedLmEncoder) -> dict[str, np.ndarray]:
    """Return the name vectors that `encoder` has given, which a worker's queries share."""
    return {}
