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
    both = Difference.smaller([gain, small_gain])
    assert (both.points, both.p, both.ci_low) == (2, small_gain.p, small_gain.ci_low)
    assert both.ci_high == pytest.approx(
        100 * 10 / 502 + 2.2414 * small_gain.standard_error, abs=1e-4
    )
    assert Difference.smaller([gain, loss]).p == 2 * loss.p
    assert Difference.smaller([gain, level]).p == 1


def test_a_mean_over_benchmarks():
    mean = Difference.mean([Difference(2, 0, 0, 3, 1), Difference(7.8, 0, 0, 4, 1)])
    assert mean == pytest.approx((4.9, 0, 9.8, 2.5, 0.05), abs=1e-4)
