from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from zseval.analysis.statistics import Difference, holm, sign_flip_p, wilson


def differences(wins, losses, n=500):
    return np.array([1] * wins + [-1] * losses + [0] * (n - wins - losses))


def test_worked_examples():
    assert np.round(wilson(305, 500), 1).tolist() == [56.7, 65.2]
    ten_wins = Difference.paired(differences(10, 0))
    assert np.round([ten_wins.points, ten_wins.ci_low, ten_wins.ci_high], 2).tolist() == [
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
    same = Difference.paired(differences(0, 0))
    assert (same.points, same.p) == (0, 1)
    assert same.ci_low < 0 < same.ci_high


def test_the_smaller_of_two_differences():
    gain, small_gain, loss, level = (
        Difference.paired(differences(*pair)) for pair in [(30, 0), (10, 0), (0, 10), (5, 5)]
    )
    # Worked out from Bonett and Price's formula: 12 of 502 differ, and the net gain is 10.
    both = Difference.smaller([gain, small_gain])
    assert (both.points, both.ci_low, both.ci_high) == pytest.approx((2, 0.651, 3.526), abs=1e-3)
    assert both.p == pytest.approx(2 / 2**10)
    assert Difference.smaller([gain, loss]).p == pytest.approx(4 / 2**10)
    assert Difference.smaller([gain, level]).p == 1


def test_a_mean_weighs_benchmarks_alike():
    mean = Difference.mean([differences(10, 0), differences(0, 4, n=100)])
    # z = (0.01 - 0.005) / sqrt(10 * 0.001**2 + 4 * 0.005**2), and the errors are 0.6843 and 2.3699.
    assert (mean.points, mean.standard_error, mean.p) == pytest.approx(
        (-1, 1.2334, 0.6336), abs=1e-3
    )


def test_four_wins_and_no_loss_in_a_mean():
    assert round(Difference.mean([differences(2, 0, n=2)] * 2).p, 3) == 0.134
    assert Difference.mean([differences(0, 0)] * 2).p == 1
