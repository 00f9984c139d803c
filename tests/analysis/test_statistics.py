from itertools import product

import numpy as np
import pytest
import scripted
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from zseval.analysis.run.analysis import Analysis
from zseval.kinds.choice import GOLD_PROBABILITY
from zseval.kinds.measure import BITS_PER_BYTE
from zseval.stats.counts import count_difference, sign_flip_p, smaller_difference, wilson
from zseval.stats.estimates import ItemValues
from zseval.stats.paired import estimate, paired_difference, t_estimate
from zseval.stats.verdicts import holm


def differences(wins, losses, n=500):
    return np.array([1] * wins + [-1] * losses + [0] * (n - wins - losses))


def test_worked_examples():
    assert np.round(wilson(305, 500), 1).tolist() == [56.7, 65.2]
    ten_wins = count_difference([differences(10, 0)])
    assert np.round([ten_wins.value, ten_wins.low, ten_wins.high], 2).tolist() == [
        2,
        0.65,
        3.33,
    ]
    assert round(ten_wins.p, 6) == 0.001953


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_wilson_and_mcnemar_agree_with_statsmodels(first, second):
    n = first + second + 1
    assert wilson(first, n) == pytest.approx(
        100 * np.array(proportion_confint(first, n, method="wilson")), abs=1e-9
    )
    expected = mcnemar([[0, first], [second, 0]], exact=True).pvalue
    assert sign_flip_p(differences(first, second, n)) == pytest.approx(
        expected, rel=1e-8, abs=1e-250
    )


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12), st.integers(0, 5))
def test_holm_agrees_with_statsmodels(p_values, absent):
    expected = multipletests(p_values + [1] * absent, method="holm")[1][: len(p_values)]
    assert holm(p_values, len(p_values) + absent) == pytest.approx(expected)


@given(st.lists(st.integers(-2, 2), min_size=1, max_size=9))
def test_the_sign_flip_test_equals_enumeration(values):
    sums = np.array(list(product([-1, 1], repeat=len(values)))) @ values
    assert sign_flip_p(np.array(values)) == pytest.approx((abs(sums) >= abs(sum(values))).mean())


def test_identical_cells_keep_an_open_interval():
    same = count_difference([differences(0, 0)])
    assert (same.value, same.p) == (0, 1)
    assert same.low < 0 < same.high


def test_the_smaller_of_two_differences():
    gain, small_gain, loss, level = (
        count_difference([differences(*pair)]) for pair in [(30, 0), (10, 0), (0, 10), (5, 5)]
    )
    # Worked out from Bonett and Price's formula: 12 of 502 differ, and the net gain is 10.
    both = smaller_difference([gain, small_gain])
    assert (both.value, both.low, both.high) == pytest.approx((2, 0.651, 3.526), abs=1e-3)
    assert both.p == pytest.approx(2 / 2**10)
    assert smaller_difference([gain, loss]).p == pytest.approx(4 / 2**10)
    assert smaller_difference([gain, level]).p == 1


def test_a_mean_weighs_benchmarks_alike():
    mean = count_difference([differences(10, 0), differences(0, 4, n=100)])
    # z = (0.01 - 0.005) / sqrt(10 * 0.001**2 + 4 * 0.005**2), and the errors are 0.6843 and 2.3699.
    assert (mean.value, mean.standard_error, mean.p) == pytest.approx(
        (-1, 1.2334, 0.6336), abs=1e-3
    )


@pytest.mark.parametrize("n", [1, 3, 10])
@pytest.mark.parametrize("shares", [[0.5, 0.35, 0.25], [0.02, 0.97, 0.5]])
def test_a_mean_accuracys_interval_covers_the_truth_on_few_items(shares, n):
    coverage = 0.0
    for counts in product(range(n + 1), repeat=len(shares)):
        mean = estimate([ItemValues(differences(count, 0, n)) for count in counts])
        if mean.low <= 100 * np.mean(shares) <= mean.high:
            coverage += stats.binom.pmf(counts, n, shares).prod()
    assert coverage >= 0.93  # counts move in steps, so no such interval keeps to exactly 95%


def test_no_interval_passes_the_values_that_its_measure_can_take():
    def cells(right, **scores):
        record = scripted.record(scripted.questions(range(3)), scripted.right_on(right, **scores))
        return Analysis(record).headlines

    base, other = cells({0}, margin=9, floor=-0.1), cells({1, 2}, margin=9, floor=-0.1)
    assert GOLD_PROBABILITY.estimate(base)[1:3] == (0, 1)
    assert scripted.change(GOLD_PROBABILITY, base, other).difference[1:3] == (-1, 1)
    assert BITS_PER_BYTE.estimate(base).low == 0
    assert scripted.change(BITS_PER_BYTE, base, other).in_percent.low == -100


def test_four_wins_and_no_loss_in_a_mean():
    assert round(count_difference([differences(2, 0, n=2)] * 2).p, 3) == 0.134
    assert count_difference([differences(0, 0)] * 2).p == 1


def test_no_interval_passes_100_points():
    assert count_difference([differences(3, 0, n=3)]).high == 100
    assert count_difference([differences(0, 3, n=3)] * 2).low == -100
    interaction = count_difference([np.array([2, 2, 2, 1])])
    assert interaction.low < interaction.value == 175 < interaction.high


def test_a_mean_of_two_benchmarks_is_welchs_test():
    generator = np.random.default_rng(0)
    first, second = generator.normal(0.3, 1, 12), generator.normal(0, 3, 40)
    expected = stats.ttest_ind(first, -second, equal_var=False).pvalue
    assert t_estimate([first, second]).p == pytest.approx(expected)
    assert t_estimate([np.zeros(5)]).p == 1
    assert not t_estimate([np.ones(1)]).has_interval


def test_weighted_values_give_a_ratio_of_totals_whose_intervals_cover_the_truth():
    """Long items have higher values here, so an unweighted mean would miss."""
    generator, trials = np.random.default_rng(0), 600

    def drawn(weights, shift):
        return ItemValues(shift + weights / 10 + generator.normal(size=len(weights)), weights)

    truth = (1 + 4 + 100) / (1 + 2 + 10) / 10
    covered = np.zeros(2)
    for _ in range(trials):
        weights = generator.choice([1.0, 2.0, 10.0], 100)
        base, other = drawn(weights, 0), drawn(weights, 0.3)
        level, change = estimate([base]), paired_difference([base], [other])
        assert level.value == pytest.approx(base.values @ weights / weights.sum())
        covered += [level.low < truth < level.high, change.low < 0.3 < change.high]
    assert covered / trials == pytest.approx(0.95, abs=0.025)
