"""Measures how differently a candidate is used from a category's members, by the words beside its mentions.

"colombian" is spelt like "colombia", and a model gives both similar states. But it follows "the" and precedes a noun,
where a country follows "in" and precedes punctuation.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln

from harness.expansion.corpus.spans import Spans
from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus
from harness.expansion.corpus.vocabulary import WordKind

PRIOR_MENTIONS = 3
"""The strength of each Dirichlet prior, in mentions."""


class UsageModel:
    def __init__(self, text: TokenizedCorpus, spans: Spans) -> None:
        """Counts each candidate's neighbours on each side: a function word as itself, and any other by its kind."""
        kinds = np.where(text.kinds == WordKind.BOUNDARY, WordKind.PUNCTUATION, text.kinds)
        kinds[np.isin(kinds, (WordKind.ADJECTIVE, WordKind.OTHER))] = WordKind.NOUN
        classes = np.where(text.is_function_word, len(WordKind) + text.words.folded_ids[text.tokens.ids], kinds)
        _, candidates, self._mention_counts = spans.unique_keys
        self._neighbour_counts = [
            csr_array((np.ones(len(candidates)), (candidates, np.unique(classes[positions], return_inverse=True)[1])))
            for positions in (spans.starts - 1, spans.ends)
        ]

    def compute_mismatch(self, candidates: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Returns, per candidate, the evidence in nats per mention that its neighbours are unlike those of `members`.

        The evidence is the log Bayes factor of a distribution of the candidate's own against that of the members. It is
        0 for a single mention, and approaches the Kullback-Leibler divergence for many.
        """
        mention_counts, evidence = self._mention_counts[candidates], np.zeros(len(candidates))
        for counts in self._neighbour_counts:
            # The square root keeps one frequent member from defining the category's usage.
            member_counts = self._mention_counts[members] ** -0.5 @ counts[members]
            expected = member_counts + PRIOR_MENTIONS * counts.sum(axis=0) / counts.sum()
            observed = counts[candidates].tocoo()
            probabilities = (expected / expected.sum())[observed.col]
            priors = PRIOR_MENTIONS * probabilities
            terms = gammaln(priors + observed.data) - gammaln(priors) - observed.data * np.log(probabilities)
            evidence += np.bincount(observed.row, terms, len(candidates))
            evidence += gammaln(PRIOR_MENTIONS) - gammaln(PRIOR_MENTIONS + mention_counts)
        return np.maximum(evidence, 0) / (mention_counts + PRIOR_MENTIONS)
