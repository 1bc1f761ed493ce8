"""Finds and loads a spaCy parser, and extracts syntactic patterns from its parses."""

import os
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness_datasets.graph import ENTITY_PLACEHOLDER
from harness_datasets.support.errors import UnavailableError
from harness_datasets.support.hashes import compute_file_digest

INSTALL_HINT = "python -m spacy download en_core_web_sm"


def find_model(language: str = "en") -> str | None:
    """Returns the name of an installed model for `language`, or None. Does not import spaCy, which takes seconds."""
    if configured := os.environ.get("HARNESS_SPACY"):
        return configured
    names = (f"{language}_core_web_{size}" for size in ("sm", "md", "lg"))
    return next((name for name in names if find_spec(name)), None)


def get_model_identity(model: str) -> str:
    """Returns a string that identifies `model` in a cache key."""
    if Path(model).is_dir():
        return compute_file_digest(Path(model) / "meta.json")
    try:
        return f"{model} {version(model)}"
    except PackageNotFoundError:
        raise UnavailableError(
            f"The spaCy model {model!r} is neither a directory nor installed. Try: {INSTALL_HINT}"
        ) from None


def load_parser(model: str) -> Any:
    try:
        import spacy

        return spacy.load(model, exclude=["ner", "lemmatizer"])
    except (ImportError, OSError) as error:
        raise UnavailableError(f"Cannot load the spaCy model {model} ({error}). Try: {INSTALL_HINT}") from None


def extract_syntactic_pairs(parsed: Any) -> Iterator[tuple[str, str]]:
    """Yields each (head word, pattern) of a spaCy `Doc`. The conjuncts of "X and Y" share X's dependency."""
    for token in parsed:
        conjunct = token
        while conjunct.dep_ == "conj":
            conjunct = conjunct.head
        head = conjunct.head
        if conjunct.dep_ == "nsubj":
            yield token.lower_, f"{ENTITY_PLACEHOLDER} {head.lower_}"
        elif conjunct.dep_ == "nsubjpass":
            yield token.lower_, f"{ENTITY_PLACEHOLDER} was {head.lower_}"
        elif conjunct.dep_ == "dobj":
            yield token.lower_, f"{head.lower_} {ENTITY_PLACEHOLDER}"
        elif conjunct.dep_ == "pobj" and head.head.i != head.i:
            yield token.lower_, f"{head.head.lower_} {head.lower_} {ENTITY_PLACEHOLDER}"
