"""Runs the lower layers of a masked language model for the states of plain tokens. This module imports torch."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from harness_datasets.features.language_model import Passage
from harness_datasets.features.masked_lm import MaskedLm

_LOWER_CASE_WORD = re.compile(r"\b[a-z][^\W\d_]{2,}")


class TokenModel(MaskedLm):
    entity_depth = 1.0

    def __init__(self, directory: Path, depth: float, quantize: bool) -> None:
        """With `quantize`, the linear layers use int8 on an x86 CPU that lacks bfloat16, which doubles their speed."""
        super().__init__(directory, depth)
        is_x86 = torch.backends.quantized.engine in ("x86", "fbgemm")
        if quantize and is_x86 and (self._device, self._dtype) == ("cpu", torch.float32):
            with warnings.catch_warnings(action="ignore"):  # torch.ao is deprecated, but every supported torch has it.
                from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

                quantize_dynamic(self._model.base_model, {torch.nn.Linear: per_channel_dynamic_qconfig}, inplace=True)

    def encode_tokens(self, passages: Sequence[Passage]) -> np.ndarray:
        """Returns (spans, width), float32: the mean state of each span's tokens in the last layer that is run."""
        restored = [passage._replace(text=self.restore_capitals(passage.text)) for passage in passages]
        return self.encode_spans(restored, None)["entity"].astype(np.float32)

    def restore_capitals(self, text: str) -> str:
        """Returns `text` with a capital on each word that then needs fewer tokens, unless it has capitalised words.

        A cased model splits "colombia" and "colombian" into nearly the same pieces, so their states reflect spelling.
        """
        words = sorted(set(_LOWER_CASE_WORD.findall(text)))
        if not words or any(word.istitle() and len(word) > 1 for word in text.split()):
            return text
        capitalised = [word[0].upper() + word[1:] for word in words]
        lower_counts, capitalised_counts = map(self._count_tokens, (words, capitalised))
        replacements = {words[index]: capitalised[index] for index in np.flatnonzero(capitalised_counts < lower_counts)}
        return _LOWER_CASE_WORD.sub(lambda match: replacements.get(match[0], match[0]), text)

    def _count_tokens(self, words: Sequence[str]) -> np.ndarray:
        return np.array([len(ids) for ids in self._tokenizer([f" {word}" for word in words])["input_ids"]])
