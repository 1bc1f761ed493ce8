"""Model-free segmentation of a corpus into non-overlapping phrases, and sampling of informative sentences."""

from collections.abc import Collection, Sequence

import numpy as np

from harness.expansion.corpus.spans import (
    ALWAYS_ATTACHED,
    Spans,
    compute_attachment,
    compute_phrase_log_odds,
    enumerate_spans,
)
from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus
from harness.expansion.corpus.vocabulary import WordKind
from harness.expansion.weights import load_weights

NOUN_KINDS = (WordKind.NOUN, WordKind.OTHER)
SELECTION_PASSES = 3
SAMPLING_STEPS = 30
REPEAT_DISCOUNT = 0.3
"""The gain from one more mention of a phrase, relative to the previous mention."""
SENTENCE_COST = 10
"""A fixed cost in tokens, which keeps headings and other fragments from being preferred."""


def extract_phrases(text: TokenizedCorpus, listed: Sequence[str] = (), heads: Collection[int] = NOUN_KINDS) -> Spans:
    """Returns non-overlapping phrases that end in a word kind in `heads`, or the outermost mentions of `listed`."""
    if listed:
        return Spans.from_mentions(text.find_mentions(listed).remove_nested())
    found = []
    for offset, part in text.iter_chunks():
        spans = enumerate_spans(part)
        odds, last = compute_phrase_log_odds(part, spans, load_weights()["plain"]["phrase"]), spans.ends - 1
        is_name = part.is_proper[last] & part.is_capitalised[spans.starts]
        # A phrase that is seen once would be removed by min_count, and its head word would lose the mention.
        recurs = (spans.unique_keys[2][spans.unique_keys[1]] > 1) | (last == spans.starts)
        is_eligible = is_name | (recurs & np.isin(part.kinds[last], list(heads)))
        for neighbours in (spans.starts - 1, spans.ends):
            # "passion" is no phrase where it is always followed by "fruit".
            is_part = (compute_attachment(part, spans, neighbours) == ALWAYS_ATTACHED) & np.isin(
                part.kinds[neighbours], (*NOUN_KINDS, WordKind.POSSESSIVE)
            )
            is_eligible &= ~is_part
        # Only to break ties.
        odds = odds + 1e-6 * (spans.starts % 64 + (last - spans.starts) / 16)
        for _ in range(SELECTION_PASSES):
            spans, odds = spans.select(is_eligible), odds[is_eligible]
            chosen = spans.select(odds >= spans.get_max_overlapping_score(odds, len(part.kinds)))
            found.append(Spans(chosen.starts + offset, chosen.ends + offset, chosen.keys))
            covered_counts = np.bincount(chosen.covered_positions[0], minlength=len(part.kinds)).cumsum()
            is_eligible = covered_counts[spans.ends - 1] == covered_counts[spans.starts - 1]
    return Spans.concatenate(found)


def select_informative_sentences(text: TokenizedCorpus, listed: Sequence[str], max_tokens: int) -> np.ndarray:
    """Returns a mask of sentences, about `max_tokens` in all, that greedily cover the frequent phrases."""
    lengths, phrases = text.sentence_lengths - 1, extract_phrases(text, listed)
    _, names, counts = phrases.unique_keys
    sentences, values = text.tokens.get_sentence_indices(phrases.starts), np.log(counts) + REPEAT_DISCOUNT
    chosen = np.zeros(len(lengths), dtype=bool)
    for _ in range(SAMPLING_STEPS):
        seen = np.bincount(names[chosen[sentences]], minlength=len(counts))
        gains = np.bincount(sentences, (values * REPEAT_DISCOUNT**seen)[names], len(lengths)) / (
            lengths + SENTENCE_COST
        )
        # Sentences with the same gain are treated as duplicates: each step takes one.
        best = np.unique(np.where(chosen, 0, -gains), return_index=True)[1][: max_tokens // SAMPLING_STEPS + 1]
        chosen[best[lengths[best].cumsum() - lengths[best] < max_tokens / SAMPLING_STEPS]] = True
    return chosen
