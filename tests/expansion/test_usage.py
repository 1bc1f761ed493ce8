"""Tests that candidates are ranked by their usage rather than by their spelling."""

import numpy as np
import pytest

from harness import expand
from harness.expansion.corpus.spans import Spans
from harness.expansion.corpus.tokenizer import read_corpus
from harness.expansion.corpus.vocabulary import hash_names
from harness.expansion.usage import UsageModel
from harness_datasets.readers.read_report import ReaderOptions


def test_mismatch_is_the_bayes_factor_per_mention(write):
    lines = ["in Peru"] * 4 + ["in Chile"] * 2 + ["the Peruvian"] * 2 + ["the Chilean"] + ["in Cuba"] * 3
    text = read_corpus([write("c.txt", "\n".join(lines))], ReaderOptions(lines="keep"), "en", []).text
    names = ["Peru", "Chile", "Peruvian", "Chilean", "Cuba"]
    spans = Spans.from_mentions(text.find_mentions(names))
    indices = np.searchsorted(spans.unique_keys[0], hash_names(names)[0])
    mismatch = UsageModel(text, spans).compute_mismatch(indices[1:4], indices[:1])
    # Peru counts as 2 mentions after "in". The prior adds 3, a quarter of them after "the", so P(the) = 0.75 / 5.
    bayes_factors = (2.55 / 3) * (3.55 / 4) / 0.85**2, (0.45 / 3) * (1.45 / 4) / 0.15**2
    assert mismatch == pytest.approx([*(np.log(bayes_factors) / (2 + 3)), 0], abs=1e-9)


@pytest.mark.parametrize("change_case", [str, str.upper])
def test_first_round_ranks_countries_above_their_adjectives(write, change_case):
    seeds, others = ["Colombia", "Bolivia", "Nicaragua"], ["Chile", "Spain", "Mexico"]
    adjectives = [f"{seed}n" for seed in seeds]
    lines = [f"The talks were held in {name}, he said." for name in seeds + others]
    lines += [
        f"The talks were held by the {word} {noun}." for word in adjectives for noun in ("army", "police", "press")
    ]
    # In these vectors each adjective is identical to its seed entity, and the other countries are only similar.
    vectors = [f"{word} 1 0 0" for word in seeds + adjectives] + [f"{name} 1 0.8 0" for name in others]
    vectors += [f"{word} 0 0.3 1" for word in ("talks", "held", "said", "army", "police", "press", "the", "were")]
    corpus = write("c.txt", change_case("\n\n".join(lines * 6)))
    overrides = {"vectors": str(write("v.txt", "\n".join(vectors).lower())), "min_confidence": 0}
    rows = expand(corpus, write("country.txt", "\n".join(seeds)), overrides=overrides, iterations=1)
    assert set(rows.entity[3:6].str.title()) == set(others)
