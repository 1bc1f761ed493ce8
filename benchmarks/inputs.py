"""A generated corpus of any size, with a vocabulary that keeps growing as a real one does."""

import json
from pathlib import Path

import numpy as np

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aeiou"]
FUNCTION_WORDS = ["the", "a", "of", "in", "to", "with", "and", "for", "was", "by"]
WORDS_PER_SENTENCE = 20
SENTENCES_PER_BATCH = 10_000


def make_word(rank: int) -> str:
    rank += len(SYLLABLES) ** 2
    parts = []
    while rank:
        rank, digit = divmod(rank, len(SYLLABLES))
        parts.append(SYLLABLES[digit])
    return "".join(parts)


def write_corpus(directory: Path, token_count: int) -> tuple[Path, Path]:
    """Write a corpus of `token_count` tokens and a seed list of two categories, and return their paths."""
    rng = np.random.default_rng(0)
    vocabulary = np.array(
        FUNCTION_WORDS + [make_word(rank) for rank in range(int(60 * token_count**0.5))], dtype=object
    )
    weights = 1 / (np.arange(len(vocabulary)) + 2.7)  # Zipf and Mandelbrot's law
    corpus, seeds, sentence_count = (
        directory / "corpus.txt",
        directory / "seeds.json",
        token_count // WORDS_PER_SENTENCE,
    )
    with corpus.open("w") as stream:
        for start in range(0, sentence_count, SENTENCES_PER_BATCH):
            shape = min(SENTENCES_PER_BATCH, sentence_count - start), WORDS_PER_SENTENCE
            stream.writelines(f"{' '.join(row)}.\n" for row in rng.choice(vocabulary, shape, p=weights / weights.sum()))
    seeds.write_text(json.dumps({name: [make_word(rank) for rank in range(i, 20, 2)] for i, name in enumerate("ab")}))
    return corpus, seeds
