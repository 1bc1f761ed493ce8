"""A masked language model's states for spans of text, cached by content. Nothing here imports torch."""

from __future__ import annotations

import time
import zlib
from collections.abc import Sequence
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from harness_datasets.features.model_files import fetch_model
from harness_datasets.fingerprint.trace import compute_fingerprint
from harness_datasets.support.cache import Arrays, load_arrays, store_arrays
from harness_datasets.support.errors import UnavailableError
from harness_datasets.support.hashes import compute_digest
from harness_datasets.support.heartbeat import send_heartbeat
from harness_datasets.support.remote import map_on_workers
from harness_datasets.support.terminal import show_progress

if TYPE_CHECKING:
    from harness_datasets.features.masked_lm import MaskedLm

MASK = "[MASK]"
MEAN_CHUNK_SIZE = 512
CACHE_KIND = "masked-states"


class Passage(NamedTuple):
    text: str
    """Tokenized as plain text, even where it spells a special token."""
    spans: tuple[tuple[int, int], ...]
    """The (start, end) character offsets of each span to encode."""


class Prompt(NamedTuple):
    """A cloze prompt that is applied to each span."""

    template: str
    """A template with @ENTITY surrounds the span. One without it, such as "[MASK]", replaces the span."""
    is_levitated: bool = False
    """Whether the prompt attends to the text but not the reverse, so that one forward pass serves all spans."""


class MaskedLmEncoder:
    """Encodes passages with `model`. Fetches its files at once, and loads it only for passages that are not cached."""

    encoding_seconds = 0.0
    """The total for all passages so far. A cached chunk counts with its original encoding time."""

    def __init__(self, model: str, depth: float = 1.0) -> None:
        if not find_spec("transformers"):
            raise UnavailableError("The language models need an extra: pip install 'ese-harness[lm]'.")
        files = fetch_model(model)
        self.directory, self._model, self._depth = files.directory, model, depth
        self.digest = compute_digest(compute_fingerprint(MaskedLmEncoder), depth, files.digest)

    def __reduce__(self) -> tuple[type, tuple[str, float]]:
        """Pickle only the model's name, from which a worker fetches its own copy."""
        return type(self), (self._model, self._depth)

    @cached_property
    def network(self) -> MaskedLm:
        from harness_datasets.features.masked_lm import MaskedLm

        return MaskedLm(self.directory, self._depth)

    def _encode_chunk(self, chunk: list[Passage], prompt: Prompt | None) -> Arrays:
        network, started_at = self.network, time.perf_counter()
        return network.encode_spans(chunk, prompt) | {"seconds": np.array(time.perf_counter() - started_at)}

    def encode(self, passages: Sequence[Passage], prompt: Prompt | None, description: str) -> Arrays:
        """Returns the result of `MaskedLm.encode_spans`, with one row for each span of each passage, in order."""
        passage_chunks = split_into_chunks(passages)
        keys = [compute_digest(self.digest, prompt, chunk) for chunk in passage_chunks]
        by_key = {key: states for key in keys if (states := load_arrays(CACHE_KIND, key))}
        missing = [index for index, key in enumerate(keys) if key not in by_key]
        encoded = map_on_workers(partial(self._encode_chunk, prompt=prompt), [passage_chunks[i] for i in missing])
        with show_progress(description, len(keys)) as update_progress:
            for position, states in encoded:
                key = keys[missing[position]]
                store_arrays(CACHE_KIND, key, states)
                by_key[key] = states
                send_heartbeat()
                update_progress(len(by_key))
        results = [by_key[key] for key in keys]
        self.encoding_seconds += sum(float(part.pop("seconds")) for part in results)
        distinct = [passage for chunk in passage_chunks for passage in chunk]
        first_rows = dict(zip(distinct, np.cumsum([0, *(len(passage.spans) for passage in distinct)]), strict=False))
        rows = [first_rows[passage] + span for passage in passages for span in range(len(passage.spans))]
        return {name: np.concatenate([part[name] for part in results])[rows] for name in results[0]}


def split_into_chunks(passages: Sequence[Passage]) -> list[list[Passage]]:
    """Returns the distinct `passages`, sorted by length, in content-defined chunks: a new one changes one chunk."""
    parts: list[list[Passage]] = []
    for passage in sorted(set(passages), key=lambda passage: (len(passage.text), passage)):
        if not parts or zlib.crc32(passage.text.encode()) % MEAN_CHUNK_SIZE == 0:
            parts.append([])
        parts[-1].append(passage)
    return parts
