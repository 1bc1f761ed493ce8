import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from harness.analysis.statistics import Sample, apply_holm_correction, compare_family, compare_samples


def make_sample(*scores):
    return Sample(np.array(scores, dtype=float))


def make_exact_sample(score):
    return Sample(np.array([score], dtype=float), exact=True)


def make_drawn_sample(*scores):
    return Sample(np.array(scores, dtype=float), by_draw=dict(enumerate(scores)))


def test_one_sample_against_worked_values():
    # t = 2 / (1 / √3) on 2 degrees of freedom, where p = 1 - t / √(t² + 2) and the 97.5% point is 4.3027.
    result = compare_samples(make_sample(51, 52, 53), make_exact_sample(50))
    assert (result.test, result.difference) == ("one-sample", 2)
    assert result.p == pytest.approx(1 - (12 / 14) ** 0.5)
    assert (result.low, result.high) == pytest.approx((2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-4)


def test_welch_against_worked_values():
    # Each mean has variance 1, so t = 3 / √2 on 2 degrees of freedom.
    result = compare_samples(make_sample(12, 14), make_sample(9, 11))
    assert (result.test, result.p) == ("welch", pytest.approx(1 - (4.5 / 6.5) ** 0.5))


def test_pairing_uses_only_the_shared_draws():
    result = compare_samples(make_drawn_sample(11, 52, 93, 0), make_drawn_sample(10, 50, 90))
    assert (result.test, result.n_a, result.difference) == ("paired", 3, 2)
    assert result.p == pytest.approx(1 - (12 / 14) ** 0.5)


@given(st.integers(0, 10**6), st.integers(2, 12), st.integers(2, 12))
def test_each_test_agrees_with_scipy(random_seed, n, m):
    rng = np.random.default_rng(random_seed)
    a, b, c = rng.normal(50, 8, n), rng.normal(53, 2, m), rng.normal(53, 2, n)
    for actual, expected in [
        (compare_samples(make_sample(*a), make_sample(*b)), stats.ttest_ind(a, b, equal_var=False)),
        (compare_samples(make_drawn_sample(*a), make_drawn_sample(*c)), stats.ttest_rel(a, c)),
        (compare_samples(make_exact_sample(50), make_sample(*a)), stats.ttest_1samp(50 - a, 0)),
    ]:
        assert (actual.p, actual.low, actual.high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


@pytest.mark.parametrize(
    ("a", "b"),
    [(make_sample(1), make_sample(2)), (make_sample(1), make_sample(2, 3))],
)
def test_single_repeat_is_not_tested(a, b):
    result = compare_samples(a, b)
    assert (result.test, result.p, result.low, result.significant) == ("none", None, None, None)


def test_holm_against_worked_values():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert apply_holm_correction([0.6, 0.7]) == [1, 1]
    assert apply_holm_correction([]) == []


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (make_exact_sample(1), make_exact_sample(2), "worse"),
        (make_sample(5, 5), make_exact_sample(1), "better"),
        (make_exact_sample(2), make_exact_sample(2), "tied"),
        (make_drawn_sample(10, 50.1, 90), make_drawn_sample(10.1, 50, 90), "tied"),
        (make_sample(10, 30, 48), make_exact_sample(60), "inconclusive"),
    ],
)
def test_inconclusive_result_is_not_reported_as_tie(a, b, verdict):
    assert compare_samples(a, b).outcome == verdict


def test_repeats_needed_matches_power_analysis():
    # A paired t-test needs 34 pairs to show half a deviation four times in five (Cohen 1988, d = 0.5).
    assert compare_samples(make_drawn_sample(-5, 5, 15), make_drawn_sample(0, 0, 0)).repeats_needed == 34


def test_lists_are_the_blocks_of_an_analysis_of_variance():
    # The residuals are (1, 0, -1), (0, 0, 0) and (-1, 0, 1): a mean square of 4 / 4, on 4 degrees of freedom.
    rows = [make_drawn_sample(11, 20, 29), make_drawn_sample(20, 30, 40), make_drawn_sample(49, 60, 71)]
    (result,) = compare_family(rows, [(1, 0)])
    assert (result.test, result.difference) == ("blocked", 10)
    assert result.high == pytest.approx(10 + stats.t.ppf(1 - 0.045 / 2, 4) * (2 / 3) ** 0.5)


@given(st.integers(0, 10**6), st.integers(2, 12), st.integers(2, 8), st.sampled_from([make_drawn_sample, make_sample]))
def test_interval_excludes_zero_exactly_when_significant(random_seed, repeats, rows, sample):
    rng = np.random.default_rng(random_seed)
    samples = [sample(*rng.normal(rng.normal(50, 4), rng.uniform(0.3, 4), repeats)) for _ in range(rows)]
    for result in compare_family(samples, [(row, 0) for row in range(1, rows)]):
        assert (result.low > 0 or result.high < 0) == (result.p_holm < 0.05)


def test_noisy_third_row_keeps_pair_significant():
    # The gaps 9.5, 10 and 10.5 give t = 20√3 on 2 degrees of freedom. Holm's correction doubles the smaller p-value.
    rows = [make_drawn_sample(60, 70, 80), make_drawn_sample(50.5, 60, 69.5), make_drawn_sample(10, 70, 20)]
    pair, _ = compare_family(rows, [(1, 0), (2, 0)])
    assert (pair.outcome, pair.p_holm) == ("worse", pytest.approx(2 * (1 - (1200 / 1202) ** 0.5)))


@given(st.integers(0, 10**6), st.integers(2, 9), st.integers(3, 8))
def test_pooled_p_value_never_exceeds_corrected_unpooled_p_value(random_seed, repeats, row_count):
    rng = np.random.default_rng(random_seed)
    samples = [
        make_drawn_sample(*rng.normal(rng.normal(50, 8), rng.choice([0.3, 1, 20]), repeats)) for _ in range(row_count)
    ]
    unpooled_p_values = apply_holm_correction([compare_samples(sample, samples[0]).p for sample in samples[1:]])
    results = compare_family(samples, [(row, 0) for row in range(1, row_count)])
    assert all(result.p_holm <= p + 1e-12 for result, p in zip(results, unpooled_p_values, strict=True))
