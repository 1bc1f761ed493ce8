"""Significance tests of score differences. docs/results.md gives their power and error rates."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

ALPHA = 0.05
EQUIVALENCE_MARGIN = 2.0
"""In score points. Two rows are tied only if their confidence interval excludes a difference of this size."""
MIN_UNPOOLED_LISTS = 10
"""From this many shared seed lists, a pair's variance estimate is precise enough without pooling."""
MAX_POOLED_ROWS = 7
"""Rows are not independent, so more of them than this add no degrees of freedom."""
POOLED_ALPHA_SHARE = 0.9
"""The pooled test's share of ALPHA. The unpooled test can also reject, which adds false positives."""
MAX_REPEATS_ADVISED = 1000
_EPSILON = 1e-9
"""Scores are ratios of counts, so any smaller difference is floating-point error."""
_POWER_QUANTILE = 0.8416
"""The 0.8 quantile of the standard normal distribution."""


class ComparisonOutcome(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    TIED = "tied"
    INCONCLUSIVE = "inconclusive"
    UNTESTED = "untested"


@dataclass(frozen=True, eq=False)
class Sample:
    scores: np.ndarray
    exact: bool = False
    """A deterministic method on one list of seed entities: its score is a constant, not a random variable."""
    by_draw: Mapping[Hashable, float] = field(default_factory=dict)
    """Where seed entities were drawn at random, the score on each draw."""
    draws_are_categories: bool = False
    """For queries: `by_draw` has one score per category, so more repeats add no observations."""

    @cached_property
    def mean(self) -> float:
        return float(self.scores.mean())

    @cached_property
    def variance_of_mean(self) -> float:
        return float(self.scores.var(ddof=1)) / len(self.scores)


@dataclass(frozen=True)
class Comparison:
    """The test of the difference a - b."""

    test: str
    """`blocked`, `paired`, `blocked-categories`, `paired-categories`, `welch`, `one-sample`, `exact` or `none`."""
    n_a: int
    n_b: int
    difference: float
    low: float | None = None
    high: float | None = None
    """The 95% confidence interval, with the correction of `p_holm`: it excludes 0 exactly when `p_holm` < ALPHA."""
    p: float | None = None
    p_holm: float | None = None
    family: int = 0
    repeats_needed: int | None = None
    """The approximate repeat count that resolves an inconclusive comparison with 80% power."""
    reason: str = ""
    """Why there is no test."""

    @property
    def significant(self) -> bool | None:
        return None if self.p_holm is None else self.p_holm < ALPHA

    @property
    def outcome(self) -> ComparisonOutcome:
        if self.significant or (self.test == "exact" and abs(self.difference) > _EPSILON):
            return ComparisonOutcome.BETTER if self.difference > 0 else ComparisonOutcome.WORSE
        if self.low is None or self.high is None:
            return ComparisonOutcome.TIED if self.test == "exact" else ComparisonOutcome.UNTESTED
        return (
            ComparisonOutcome.TIED if max(-self.low, self.high) < EQUIVALENCE_MARGIN else ComparisonOutcome.INCONCLUSIVE
        )


class _StandardError(NamedTuple):
    """A standard error, with its degrees of freedom."""

    error: float
    degrees_of_freedom: float
    alpha_share: float = 1.0

    # scipy.stats gives the same values, as the tests check, but importing it takes longer than a whole leaderboard.
    def compute_tail_probability(self, difference: float) -> float:
        from scipy.special import stdtr

        return float(stdtr(self.degrees_of_freedom, -abs(difference) / max(self.error, _EPSILON))) / self.alpha_share

    def compute_margin(self, tail: float) -> float:
        from scipy.special import stdtrit

        return -float(stdtrit(self.degrees_of_freedom, tail * self.alpha_share)) * self.error


class _PendingTest(NamedTuple):
    comparison: Comparison
    standard_error: _StandardError | None = None
    unpooled: _StandardError | None = None
    """The pair's unpooled standard error, if `standard_error` is pooled."""

    @property
    def standard_errors(self) -> list[_StandardError]:
        """The estimates that may reject, so that a noisy third row cannot hide a significant unpooled test."""
        return [standard_error for standard_error in (self.standard_error, self.unpooled) if standard_error]


def compare_samples(a: Sample, b: Sample) -> Comparison:
    """Return the test of `a` - `b` as a family of one, independent of any other row."""
    return compare_family([a, b], [(0, 1)])[0]


def compare_family(samples: Sequence[Sample], pairs: Sequence[tuple[int, int]]) -> list[Comparison]:
    """Return a two-sided t-test for each index pair in `pairs`, Holm-corrected over those pairs."""
    get_pooled_variance = cache(lambda: _compute_pooled_variance(samples))
    drawn_row_count = sum(len(sample.by_draw) > 1 for sample in samples)
    tests = [_select_test(samples[a], samples[b]) for a, b in pairs]
    for index, (comparison, unpooled, _) in enumerate(tests):
        if (
            comparison.test == "paired"
            and unpooled
            and drawn_row_count > 2
            and (list_count := comparison.n_a) < MIN_UNPOOLED_LISTS
        ):
            # The lists are the blocks of a two-way analysis of variance, whose residual variance all rows share.
            error = max(math.sqrt(get_pooled_variance() / list_count), unpooled.error)
            blocked = _StandardError(
                error, (min(drawn_row_count, MAX_POOLED_ROWS) - 1) * (list_count - 1), POOLED_ALPHA_SHARE
            )
            tests[index] = _PendingTest(replace(comparison, test="blocked"), blocked, unpooled)
    tests = [
        _mark_as_exact(test) if test.standard_error and test.standard_error.error < _EPSILON else test for test in tests
    ]
    p_values = [
        2 * min(estimate.compute_tail_probability(test.comparison.difference) for estimate in test.standard_errors)
        for test in tests
        if test.standard_error
    ]
    corrected = iter(zip(p_values, apply_holm_correction(p_values, cap=math.inf), strict=True))
    comparisons = [
        _complete_comparison(test, *next(corrected), len(p_values)) if test.standard_error else test.comparison
        for test in tests
    ]
    return list(map(_relabel_for_categories, comparisons)) if samples[0].draws_are_categories else comparisons


def _relabel_for_categories(comparison: Comparison) -> Comparison:
    if comparison.test not in ("paired", "blocked"):
        return comparison
    return replace(comparison, test=f"{comparison.test}-categories", repeats_needed=None)


def _select_test(a: Sample, b: Sample) -> _PendingTest:
    n_a, n_b, difference = len(a.scores), len(b.scores), a.mean - b.mean
    if (pair_count := len(differences := _compute_paired_differences(a, b))) > 1:
        standard_error = _StandardError(math.sqrt(differences.var(ddof=1) / pair_count), pair_count - 1)
        return _PendingTest(Comparison("paired", pair_count, pair_count, float(differences.mean())), standard_error)
    is_one_list = a.by_draw.keys() == b.by_draw.keys()
    varying = [sample for sample in (a, b) if not (sample.exact and is_one_list)]
    if not varying:
        return _PendingTest(Comparison("exact", n_a, n_b, difference, reason="both scores are exact"))
    if any(len(sample.scores) == 1 for sample in varying):
        return _PendingTest(Comparison("none", n_a, n_b, difference, reason="a side that varies has a single repeat"))
    variance = sum(sample.variance_of_mean for sample in varying)
    # Welch and Satterthwaite's degrees of freedom, which come to n - 1 for one sample.
    denominator = sum(sample.variance_of_mean**2 / (len(sample.scores) - 1) for sample in varying)
    standard_error = _StandardError(math.sqrt(variance), variance**2 / denominator if denominator else 1)
    return _PendingTest(
        Comparison("welch" if len(varying) == 2 else "one-sample", n_a, n_b, difference), standard_error
    )


def _compute_paired_differences(a: Sample, b: Sample) -> np.ndarray:
    return np.array([score - b.by_draw[draw] for draw, score in a.by_draw.items() if draw in b.by_draw])


def _compute_pooled_variance(samples: Sequence[Sample]) -> float:
    """Return the variance of a paired difference. For a complete design it is twice the residual mean square."""
    all_differences = [
        differences for pair in combinations(samples, 2) if len(differences := _compute_paired_differences(*pair)) > 1
    ]
    return sum(float(differences.var()) * len(differences) for differences in all_differences) / sum(
        len(differences) - 1 for differences in all_differences
    )


def _mark_as_exact(test: _PendingTest) -> _PendingTest:
    return _PendingTest(replace(test.comparison, test="exact", reason="the repeats do not vary"))


def _complete_comparison(test: _PendingTest, p: float, corrected: float, family_size: int) -> Comparison:
    comparison, _, unpooled = test
    difference, tail = comparison.difference, ALPHA / 2 / (corrected / p if p else family_size)
    margin = min(standard_error.compute_margin(tail) for standard_error in test.standard_errors)
    if unpooled:
        # Pooling underestimates the variance of a noisy pair, so its unpooled one-sided test must also reject.
        guard = unpooled._replace(alpha_share=POOLED_ALPHA_SHARE)
        p, corrected = (max(estimate, guard.compute_tail_probability(difference)) for estimate in (p, corrected))
        margin = max(margin, guard.compute_margin(ALPHA))
    low, high = difference - margin, difference + margin
    comparison = replace(comparison, low=low, high=high, p=p, p_holm=min(corrected, 1.0), family=family_size)
    if comparison.outcome != ComparisonOutcome.INCONCLUSIVE:
        return comparison
    return replace(
        comparison,
        repeats_needed=min(_estimate_repeats_needed(comparison, estimate, tail) for estimate in test.standard_errors),
    )


def _estimate_repeats_needed(comparison: Comparison, standard_error: _StandardError, tail: float) -> int:
    """Return the smallest repeat count whose interval would exclude 0 or EQUIVALENCE_MARGIN, at these estimates."""
    from scipy.special import stdtrit

    sizes = comparison.n_a, comparison.n_b
    repeats, effect_size = max(sizes) if comparison.test == "one-sample" else min(sizes), abs(comparison.difference)

    def is_sufficient(count: int) -> bool:
        degrees_of_freedom = standard_error.degrees_of_freedom * (count - 1) / (repeats - 1)
        critical_value = _POWER_QUANTILE - float(stdtrit(degrees_of_freedom, tail * standard_error.alpha_share))
        margin = critical_value * standard_error.error * math.sqrt(repeats / count)
        return margin <= max(effect_size, EQUIVALENCE_MARGIN - effect_size)

    return repeats + 1 + bisect_left(range(repeats + 1, MAX_REPEATS_ADVISED), True, key=is_sufficient)


def apply_holm_correction(p_values: Sequence[float], cap: float = 1.0) -> list[float]:
    """Return the p-values after Holm's step-down correction, in input order and limited to `cap`."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(corrected, cap).tolist()


def compute_expected_best(scores: np.ndarray, run_count: int) -> float | None:
    """Return the expected maximum of `run_count` of `scores`, drawn without replacement. None if there are too few."""
    if run_count > len(scores):
        return None
    subset_count = math.comb(len(scores), run_count)
    return float(np.sort(scores) @ [math.comb(rank, run_count - 1) / subset_count for rank in range(len(scores))])
