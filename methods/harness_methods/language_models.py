"""Finds the masked language model that a method runs in its trials."""

from harness_datasets.features.language_model import MaskedLmEncoder
from harness_datasets.support.errors import UnavailableError
from harness_methods.contract import SkippedError


def find_encoder(model: str, method_name: str) -> MaskedLmEncoder:
    """Return the encoder of `model` without loading it. Raises SkippedError if its files are unavailable."""
    try:
        return MaskedLmEncoder(model)
    except UnavailableError as error:
        raise SkippedError(f"{error} --set {method_name}.model=DIRECTORY names a local model.") from None


def verify_encoder(model: str, expected_digest: str) -> MaskedLmEncoder:
    """Return the encoder of `model` without loading it. Raises UnavailableError unless it has `expected_digest`."""
    encoder = MaskedLmEncoder(model)
    if encoder.digest != expected_digest:
        raise UnavailableError(f"This machine's copy of {model} is not the one that the preparation used.")
    return encoder
