"""The intervals of a text's measures, in simulations whose true figures are known."""

import math
from collections import Counter

import numpy as np
import pytest
import scripted

from zseval.kinds.text import TEXT_BITS_PER_BYTE, TOKEN_PERPLEXITY, WORD_PERPLEXITY

TRIALS = 1000
MEASURES = (TEXT_BITS_PER_BYTE, WORD_PERPLEXITY, TOKEN_PERPLEXITY)


def two_models(generator, document_count, window_count):
    """Documents differ in length, difficulty and bytes per token. The second model is 3% worse."""
    if window_count:
        documents = np.zeros(window_count, int)
    else:
        lengths = 1 + generator.poisson(generator.lognormal(1, 0.7, document_count))
        documents = np.repeat(np.arange(document_count), lengths)

    def varying(of_documents, of_windows):
        # One document cannot show how documents differ, so its interval is about its windows.
        shared = 0 if window_count else generator.normal(0, of_documents, document_count)[documents]
        return 1 + shared + generator.normal(0, of_windows, len(documents))

    tokens = generator.integers(300, 513, len(documents))
    nats = 3.2 * tokens * varying(0.08, 0.05)
    counts = (tokens, 4.4 * tokens * varying(0.06, 0.03), 0.8 * tokens * varying(0.06, 0.03))
    worse = 1.03 * nats * varying(0.01, 0.01)
    return [scripted.text_cell(scores, *counts, documents) for scores in (nats, worse)]


def true_figure(measure, factor):
    return {
        TEXT_BITS_PER_BYTE: factor * 3.2 / 4.4 / math.log(2),
        WORD_PERPLEXITY: math.exp(factor * 3.2 / 0.8),
        TOKEN_PERPLEXITY: math.exp(factor * 3.2),
    }[measure]


def coverage(document_count, window_count):
    generator, covered = np.random.default_rng(0), Counter()
    for _ in range(TRIALS):
        base, other = two_models(generator, document_count, window_count)
        for measure in MEASURES:
            before, after = true_figure(measure, 1), true_figure(measure, 1.03)
            change = scripted.change(measure, [base], [other])
            # A perplexity's interval is that of the ratio, in units of the base's measured figure.
            unit = change.base.value / before if measure.is_exponential else 1
            for what, estimate, truth in (
                ("figure", measure.estimate([base]), before),
                ("difference", change.difference, unit * (after - before)),
                ("percent", change.in_percent, 100 * (after / before - 1)),
            ):
                covered[measure.name, what] += estimate.low <= truth <= estimate.high
    return {key: 100 * count / TRIALS for key, count in covered.items()}


@pytest.mark.parametrize(("documents", "windows"), [(62, None), (1, 30)])
def test_intervals_cover_the_true_figure(documents, windows):
    shares = coverage(documents, windows)
    assert all(92 <= share <= 98 for share in shares.values()), shares


def test_units_are_the_documents_from_ten_on():
    for count, units in ((9, 18), (10, 10)):
        ones = np.ones(2 * count)
        cell = scripted.text_cell(ones, ones, ones, ones, np.repeat(np.arange(count), 2))
        assert len(cell.values_of(TEXT_BITS_PER_BYTE).values) == units


def test_a_perplexity_that_overflows_still_has_a_direction():
    ones = np.ones(3)
    lower, higher = (
        [scripted.text_cell(np.array([900.0, 901, 903]) + shift, ones, ones, ones, range(3))]
        for shift in (0, 50)
    )
    assert scripted.change(WORD_PERPLEXITY, lower, higher).difference.value == math.inf
    assert scripted.change(WORD_PERPLEXITY, higher, lower).difference.value == -math.inf
