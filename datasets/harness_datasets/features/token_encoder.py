"""Identifies and lazily loads the model that gives each token of a text its state. Nothing here imports torch."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from harness_datasets.features.language_model import MaskedLmEncoder
from harness_datasets.fingerprint.trace import compute_fingerprint
from harness_datasets.support.hashes import compute_digest

if TYPE_CHECKING:
    from harness_datasets.features.token_model import TokenModel


class TokenEncoder:
    """Fetches the files of `model` at once, or raises UnavailableError. `TokenModel` explains the other parameters."""

    def __init__(self, model: str, depth: float, quantize: bool) -> None:
        encoder = MaskedLmEncoder(model, depth)
        self._arguments = encoder.directory, depth, quantize
        self.digest = compute_digest(encoder.digest, compute_fingerprint(TokenEncoder), quantize)

    @cached_property
    def network(self) -> TokenModel:
        from harness_datasets.features.token_model import TokenModel

        return TokenModel(*self._arguments)
