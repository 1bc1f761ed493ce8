"""Ranks candidates for each category with a model trained on the review marks.

A candidate is a name with all of its spans. docs/expand.md describes the steps.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.sparse import csr_array
from scipy.special import expit, log_expit

from harness.expansion.corpus.spans import Spans, compute_phrase_log_odds
from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus
from harness.expansion.usage import UsageModel

PART_WEIGHTS = {"inside": 0.7, "first": 0.5, "last": 0.7, "before": 0.5, "after": 0.5}
"""A span's vector concatenates the vectors of these token positions, scaled by these weights."""
RIDGE_PENALTY = 2.0
REJECTED_WEIGHT, BACKGROUND_WEIGHT, HARD_NEGATIVE_WEIGHT = 0.7, 0.05, 0.3
MAX_EXAMPLES_PER_GROUP, MAX_HARD_NEGATIVES = 700, 300
MIN_FIT = 0.05
SHORTLIST_SIZE = 1500
MAX_OVERLAP = 0.6


class TrainingLabels(NamedTuple):
    """Candidate indices. `members` and `rejected` have one array per category."""

    members: Sequence[np.ndarray]
    rejected: Sequence[np.ndarray]
    excluded: np.ndarray
    """A mask of the candidates that are excluded from every category."""


class CandidateFeatures(NamedTuple):
    """The ranking features of one category's candidates."""

    order: np.ndarray
    """The eligible candidates, in descending order of a preliminary score."""
    values: dict[str, np.ndarray]
    """Feature values by name, for the first SHORTLIST_SIZE candidates of `order`."""

    def predict_probabilities(self, weights: Mapping[str, float]) -> np.ndarray:
        return expit(np.sum([weight * self.values[name] for name, weight in weights.items()], axis=0))


class SpanRanker:
    def __init__(
        self,
        text: TokenizedCorpus,
        spans: Spans,
        vectors: np.ndarray,
        weights: Mapping[str, Any],
        are_listed: bool = False,
    ) -> None:
        """If `are_listed`, the user supplied the candidates, so each is treated as a whole phrase."""
        self.text, self.spans, self.vectors, self._are_listed = text, spans, vectors, are_listed
        self.keys, self._span_candidates, self.counts = spans.unique_keys
        odds = compute_phrase_log_odds(
            text, spans, weights["phrase"], vectors if "weakest bond" in weights["phrase"] else None
        )
        self._phrase_probabilities = expit(odds)
        # Weight each mention by its phrase probability, so that "cancer" inside "breast cancer" counts little.
        mention_weights = (self._phrase_probabilities + 0.02) / np.bincount(
            self._span_candidates, self._phrase_probabilities + 0.02
        )[self._span_candidates]
        self.mention_weights = csr_array(
            (mention_weights.astype(np.float32), (self._span_candidates, np.arange(len(mention_weights))))
        )
        """(candidates, spans)"""
        self._phrase_log_probabilities = (
            np.zeros(len(self.keys)) if are_listed else log_expit(self.mention_weights @ odds)
        )
        self._usage = UsageModel(text, spans)
        self._first_spans = self.mention_weights.indices[self.mention_weights.indptr[:-1]]

    def get_spans(self, candidate: int) -> tuple[np.ndarray, np.ndarray]:
        span_indices = self.mention_weights.indices[
            self.mention_weights.indptr[candidate] : self.mention_weights.indptr[candidate + 1]
        ]
        return self.spans.starts[span_indices], self.spans.ends[span_indices]

    @cached_property
    def _token_means(self) -> csr_array:
        """(spans, positions): the mean over a span's tokens."""
        positions, offsets = self.spans.covered_positions
        token_weights = np.repeat(1 / np.diff(offsets), np.diff(offsets)).astype(np.float32)
        return csr_array((token_weights, positions, offsets), shape=(len(offsets) - 1, len(self.vectors)))

    @cached_property
    def _part_matrices(self) -> list[csr_array]:
        """One (spans, positions) matrix for each entry of PART_WEIGHTS."""
        starts, ends = self.spans.starts, self.spans.ends
        ones, rows = np.ones(len(starts), np.float32), np.arange(len(starts) + 1)
        token_selectors = (
            csr_array((ones, positions, rows), shape=self._token_means.shape)
            for positions in (starts, ends - 1, starts - 1, ends)
        )
        return [
            np.float32(weight) * part
            for weight, part in zip(PART_WEIGHTS.values(), (self._token_means, *token_selectors), strict=True)
        ]

    def _embed_rows(self, rows: csr_array) -> np.ndarray:
        return np.hstack([(rows @ part) @ self.vectors for part in self._part_matrices])

    def compute_features(self, labels: TrainingLabels, rng: np.random.Generator) -> list[CandidateFeatures]:
        all_members = np.concatenate(labels.members)
        background = _sample_indices(rng, np.exp(self._phrase_log_probabilities), MAX_EXAMPLES_PER_GROUP)
        label_pairs = list(zip(labels.members, labels.rejected, strict=True))
        fits = np.array(
            [self._fit(members, rejected, all_members, background, rng) for members, rejected in label_pairs]
        )
        in_member = self._token_means @ (
            self._token_means.T @ (np.isin(self._span_candidates, all_members) * self._phrase_probabilities) > 0.05
        )
        shared_features = {
            "one": np.ones(len(self.keys)),
            "phrase": self._phrase_log_probabilities,
            "mentions": np.log(self.counts),
            "whole mentions": np.log(np.bincount(self._span_candidates, self._phrase_probabilities) + 0.05),
            "length": np.log(self.spans.ends - self.spans.starts)[self._first_spans],
            "inside a member": self.mention_weights @ (in_member > 0.99),
            "overlaps a member": self.mention_weights @ ((in_member > 0) & (in_member <= 0.99)),
        }
        category_features = []
        for category, (members, rejected) in enumerate(label_pairs):
            fit, log_member_count = fits[category], np.log(len(members) / 8)
            preliminary_scores = 0.5 * np.log(np.maximum(fit, MIN_FIT)) + 0.2 * self._phrase_log_probabilities
            is_eligible = ~labels.excluded
            is_eligible[rejected] = False
            order = np.flatnonzero(is_eligible)[np.argsort(-preliminary_scores[is_eligible], kind="stable")]
            top, span_scores = order[:SHORTLIST_SIZE], preliminary_scores[self._span_candidates]
            overlap_margins = self.mention_weights @ (
                span_scores - self.spans.get_max_overlapping_score(span_scores, len(self.vectors))
            )
            features = {name: values[top] for name, values in shared_features.items()} | {
                "fit": fit[top],
                "log fit": np.log(np.maximum(fit[top], MIN_FIT)),
                "rival fit": np.delete(fits[:, top], category, axis=0).max(axis=0, initial=0),
                "behind an overlapping span": overlap_margins[top] * (not self._are_listed),
                "nearest member": self._compute_max_similarity(top, members[:MAX_EXAMPLES_PER_GROUP]),
                # Rejected rows teach the regression the same thing, so this fades as they accumulate.
                "usage mismatch": self._usage.compute_mismatch(top, members) * 20 / (20 + len(rejected)),
                "members": np.full(len(top), log_member_count),
                "fit by members": fit[top] * log_member_count,
                "fit by mentions": fit[top] * shared_features["mentions"][top],
                "acceptance": np.full(len(top), np.log((len(members) + 5) / (len(rejected) + 10))),
            }
            features |= {
                name: _compute_log_odds_ratio(values, members, rejected)[top]
                for name, values in self._surface_forms.items()
            }
            category_features.append(CandidateFeatures(order, features))
        return category_features

    def _fit(
        self,
        members: np.ndarray,
        rejected: np.ndarray,
        all_members: np.ndarray,
        background: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return each candidate's ridge regression score, divided by the median score of `members`."""
        groups = (members, 1), (np.setdiff1d(all_members, members), 1), (rejected, REJECTED_WEIGHT)
        weights = np.zeros(len(self.keys))
        weights[np.setdiff1d(background, all_members)] = BACKGROUND_WEIGHT
        for group, weight in groups:
            weights[rng.permutation(group)[:MAX_EXAMPLES_PER_GROUP]] = weight
        examples = np.flatnonzero(weights)
        # Non-member spans that overlap a member are hard negatives for the phrase boundaries.
        member_overlap = self._token_means @ (self._token_means.T @ self.mention_weights[members].sum(axis=0))
        hard_negatives = _sample_indices(
            rng,
            member_overlap * (1 - self._phrase_probabilities) * ~np.isin(self._span_candidates, all_members),
            MAX_HARD_NEGATIVES,
        )
        if self._are_listed:
            hard_negatives = hard_negatives[:0]
        one_hot = csr_array(
            (np.ones(len(hard_negatives), np.float32), hard_negatives, np.arange(len(hard_negatives) + 1)),
            shape=(len(hard_negatives), len(member_overlap)),
        )
        embeddings = np.vstack([self._embed_rows(self.mention_weights[examples]), self._embed_rows(one_hot)])
        hard_negative_weight = HARD_NEGATIVE_WEIGHT * min(1, 3 * len(members) / max(len(hard_negatives), 1))
        gram = embeddings @ embeddings.T
        gram[np.diag_indices_from(gram)] += RIDGE_PENALTY / np.append(
            weights[examples], np.full(len(hard_negatives), hard_negative_weight)
        )
        targets = np.pad(np.isin(examples, members), (0, len(hard_negatives))).astype(np.float32)
        coefficients = solve(gram, targets, assume_a="pos", check_finite=False) @ embeddings
        token_scores = coefficients.reshape(len(PART_WEIGHTS), -1) @ self.vectors.T  # (parts, positions)
        scores = self.mention_weights @ np.sum(
            [part @ part_scores for part, part_scores in zip(self._part_matrices, token_scores, strict=True)], axis=0
        )
        return scores / max(float(np.median(scores[members])), 1e-6)

    def _compute_max_similarity(self, candidates: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Return each candidate's maximum cosine similarity to `members`."""
        first, second = (
            (self.mention_weights[indices] @ self._token_means) @ self.vectors for indices in (candidates, members)
        )
        norm_products = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
        return (first @ second.T / np.maximum(norm_products, 1e-9)).max(axis=1)

    @cached_property
    def _surface_forms(self) -> dict[str, np.ndarray]:
        starts, ends, named = self.spans.starts, self.spans.ends, self.text.is_proper
        return {
            "this length accepted": np.minimum(ends - starts, 4)[self._first_spans],
            "these capitals accepted": (self.mention_weights @ named[starts] > 0.5)
            + 2 * (self.mention_weights @ named[ends - 1] > 0.5),
        }

    def select_suggestions(
        self, ranked: Sequence[tuple[np.ndarray, np.ndarray]], quota: int, min_probability: float
    ) -> tuple[list[list[tuple[int, float]]], dict[int, int]]:
        """Return each category's (candidate, probability) pairs, and a map from suppressed to overlapping candidates.

        Selection is greedy by probability, so a candidate goes to its most probable category.
        """
        ranked_pairs = sorted(
            (-probability, category, candidate)
            for category, (candidates, probabilities) in enumerate(ranked)
            for candidate, probability in zip(candidates.tolist(), probabilities.tolist(), strict=True)
            if probability >= min_probability
        )
        chosen: list[list[tuple[int, float]]] = [[] for _ in ranked]
        position_owners, selected, suppressed_by = np.full(len(self.vectors), -1), set[int](), dict[int, int]()
        for negative_probability, category, candidate in ranked_pairs:
            if len(chosen[category]) == quota or candidate in selected:
                continue
            starts, ends = self.get_spans(candidate)
            positions = np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1)
            overlapping = position_owners[positions].max(axis=1)
            if (overlapping >= 0).mean() > MAX_OVERLAP and not self._are_listed:
                suppressed_by[candidate] = int(overlapping.max())
                continue
            position_owners[positions] = candidate
            selected.add(candidate)
            chosen[category].append((candidate, -negative_probability))
        return chosen, suppressed_by


def _sample_indices(rng: np.random.Generator, weights: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` indices, sampled without replacement in proportion to `weights`."""
    eligible = np.flatnonzero(weights > 0)
    return eligible[np.argsort(rng.exponential(size=len(eligible)) / weights[eligible])[:max_count]]


def _compute_log_odds_ratio(forms: np.ndarray, members: np.ndarray, rejected: np.ndarray) -> np.ndarray:
    """Return, per candidate, the smoothed log odds ratio that a candidate with its value in `forms` was accepted."""
    base_rate = len(members) / (len(members) + len(rejected) + 8)
    accepted_counts, rejected_counts = (
        np.bincount(forms[indices], minlength=forms.max() + 1) for indices in (members, rejected)
    )
    return np.log((accepted_counts / base_rate + 2) / (rejected_counts / (1 - base_rate) + 2))[forms]
