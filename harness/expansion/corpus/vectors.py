"""A unit vector for each token: a language model's hidden state, or a combination of static word vectors."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus
from harness.expansion.corpus.vocabulary import WordKind
from harness_datasets.features.language_model import Passage
from harness_datasets.features.linear_algebra import compute_ppmi, embed_rows, normalise_rows
from harness_datasets.features.passages import MULTILINGUAL_MODEL
from harness_datasets.features.token_encoder import TokenEncoder
from harness_datasets.fingerprint.trace import compute_fingerprint
from harness_datasets.readers.vectors import read_vectors
from harness_datasets.support.cache import Arrays, get_or_compute_arrays
from harness_datasets.support.hashes import compute_digest, compute_file_digest
from harness_datasets.support.terminal import show_progress

MODELS = {"en": "FacebookAI/roberta-base", "zh": MULTILINGUAL_MODEL}
FALLBACK_MODEL = "FacebookAI/xlm-roberta-base"
FULL_DEPTH, FAST_DEPTH = 10 / 12, 7 / 12
"""The fraction of a model's layers that are run. The last layers specialise in predicting tokens."""
WIDTH = 256
PASSAGE_TOKENS = 64
MAX_WORD_LENGTH = 24
BATCH_PASSAGES = 100
PCA_SAMPLE_TOKENS = 25_000
STATIC_WIDTH = 64


def create_encoder(language: str, model: str = "", fast: bool = True) -> TokenEncoder:
    """Returns an encoder for `model`, or for the default model of `language`.

    `fast` selects fewer layers and int8, but only for the English default, on which their cost was measured.
    """
    model = model or MODELS.get(language, FALLBACK_MODEL)
    is_fast = fast and model == MODELS["en"]
    return TokenEncoder(model, FAST_DEPTH if is_fast else FULL_DEPTH, quantize=is_fast)


def compute_model_vectors(text: TokenizedCorpus, encoder: TokenEncoder, basis: Arrays | None = None) -> Arrays:
    """Returns the tokens' `vectors`, reduced by PCA, and its `mean` and `axes`. `basis` reuses an earlier PCA."""
    key = compute_digest(
        compute_fingerprint(_encode_tokens), encoder.digest, _hash_content(text), *(basis or {}).values()
    )
    return get_or_compute_arrays("texts", key, lambda: _encode_tokens(text, encoder, basis))


def _hash_content(text: TokenizedCorpus) -> str:
    used, ids = np.unique(text.tokens.ids, return_inverse=True)
    return compute_digest([text.words.spellings[word] for word in used.tolist()], ids, text.is_joined)


def _encode_tokens(text: TokenizedCorpus, encoder: TokenEncoder, basis: Arrays | None) -> Arrays:
    passages = list(_split_into_passages(text))
    # Shuffled, so that the PCA is fitted on a representative sample.
    order = np.random.default_rng(0).permutation(len(passages)).tolist()
    vectors, pending = np.zeros((len(text.is_joined), WIDTH), np.float16), list[tuple[np.ndarray, np.ndarray]]()
    with show_progress("Reading with the language model", len(order)) as update_progress:
        for start in range(0, len(order), BATCH_PASSAGES):
            batch_positions, batch = zip(
                *(passages[index] for index in order[start : start + BATCH_PASSAGES]), strict=True
            )
            pending.append((np.concatenate(batch_positions), encoder.network.encode_tokens(batch)))
            is_last = start + BATCH_PASSAGES >= len(order)
            if not basis and (is_last or sum(len(states) for _, states in pending) > PCA_SAMPLE_TOKENS):
                basis = _fit_pca(np.concatenate([states for _, states in pending]))
            while basis and pending:
                positions, states = pending.pop()
                vectors[positions] = normalise_rows((states - basis["mean"]) @ basis["axes"])
            update_progress(start + len(batch))
    return {"vectors": vectors, **(basis or {})}


def _split_into_passages(text: TokenizedCorpus) -> Iterator[tuple[np.ndarray, Passage]]:
    """Yields (token positions, passage). Adjacent sentences are joined, so that a short line has a context."""
    words, glued = text.tokens.get_words(0, len(text.is_joined)), text.is_joined.tolist()
    passage_text, positions, spans = "", list[int](), list[tuple[int, int]]()
    for position, word in enumerate(words):
        if word:
            passage_text += "" if glued[position - 1] else " "
            spans.append((len(passage_text), len(passage_text := passage_text + word[:MAX_WORD_LENGTH])))
            positions.append(position)
        elif passage_text and passage_text[-1] not in ".!?。！？":
            passage_text += " \n"
        is_full = len(spans) >= (2 * PASSAGE_TOKENS if word else 0.75 * PASSAGE_TOKENS)
        if spans and (is_full or len(passage_text) > 12 * PASSAGE_TOKENS or position == len(words) - 1):
            yield np.array(positions), Passage(passage_text.rstrip(), tuple(spans))
            passage_text, positions, spans = "", [], []


def _fit_pca(states: np.ndarray) -> Arrays:
    mean, deviation = states.mean(axis=0), states.std(axis=0) + 1e-6
    standardised = (states - mean) / deviation
    axes = np.linalg.eigh(standardised.T @ standardised)[1][:, ::-1][:, :WIDTH] / deviation[:, None]
    return {"mean": mean, "axes": np.pad(axes, ((0, 0), (0, WIDTH - axes.shape[1])))}


def compute_static_vectors(text: TokenizedCorpus, file: Path | None) -> np.ndarray:
    """Returns unit vectors that concatenate each word's PPMI vector, suffix, vector in `file`, shape and context."""
    key = compute_digest(
        compute_fingerprint(_compute_word_vectors), _hash_content(text), file and compute_file_digest(file)
    )
    stored = get_or_compute_arrays("texts", key, lambda: _compute_word_vectors(text, file))
    words = stored["words"][stored["ids"]]
    shape = np.column_stack([text.is_proper, text.is_capitalised, *(text.kinds == kind for kind in WordKind)]).astype(
        np.float32
    )
    semantic = words[:, 2 * STATIC_WIDTH :] if file else words[:, :STATIC_WIDTH]
    context = sum(np.roll(semantic, shift, axis=0) for shift in (-4, -3, -2, 2, 3, 4)) / 6
    return normalise_rows(np.column_stack([words, 0.4 * (shape - shape.mean(axis=0)), context]).astype(np.float32))


def _compute_word_vectors(text: TokenizedCorpus, file: Path | None) -> Arrays:
    from scipy.sparse import coo_array

    used, ids = np.unique(text.tokens.caseless_ids, return_inverse=True)
    words, shifts = [text.words.spellings[word].lower() for word in used.tolist()], (1, -1, 2, -2)
    contexts = np.concatenate([np.roll(ids, shift) + side * len(words) for side, shift in enumerate(shifts)])
    ppmi = compute_ppmi(coo_array((np.ones(len(contexts)), (np.tile(ids, len(shifts)), contexts))))
    ppmi.data *= (np.bincount(ppmi.indices) > 1)[ppmi.indices]  # A context of one word links nothing.
    neighbours = embed_rows(ppmi, STATIC_WIDTH)
    codes = np.random.default_rng(0).standard_normal((4096, STATIC_WIDTH))
    suffixes = sum(codes[[zlib.crc32(word[-size:].encode()) % len(codes) for word in words]] for size in (2, 3, 4))
    views = [(0.7, neighbours), (0.4, np.asarray(suffixes))]
    if file:
        known, width = read_vectors(file, set(words))
        views.append((1.0, np.array([known.get(word, np.zeros(width)) for word in words])))
    return {
        "ids": ids,
        "words": np.hstack([weight * _center_rows(normalise_rows(view), ids) for weight, view in views]),
    }


def _center_rows(vectors: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Returns `vectors` centred on the mean token and normalized. Zero rows stay zero."""
    weights = np.bincount(ids) * vectors.any(axis=1)
    return normalise_rows((vectors - weights @ vectors / max(weights.sum(), 1)) * (weights > 0)[:, None]).astype(
        np.float32
    )
