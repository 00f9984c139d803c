"""How much of its base a model keeps: its distance on each text, and its share of the accuracy."""

from itertools import combinations

from zseval.analysis.changes import Change, Result, ResultPair, judge_family
from zseval.analysis.compare.columns import headline_spots
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.pairs import Pair
from zseval.kinds.divergence import KL_DIVERGENCE
from zseval.kinds.measure import Measure
from zseval.kinds.text import TextCell
from zseval.stats.estimates import Estimate


def distances(pair: Pair, measure: Measure, level: float) -> list[Change]:
    """Give the other's distance on each text on which it was measured from this very base.

    Each is a change from the base's distance to itself.
    """
    if len(pair.base.runs) > 1 or len(pair.other.runs) > 1:
        return []
    results = [
        ResultPair(Result.of(measure, [base.at_no_distance()]), Result.of(measure, [other]))
        for base, other in pair.headline_pairs
        if isinstance(base, TextCell) and base.is_base_of(other)
    ]
    return judge_family(results, level)


def has_distances(comparison: Comparison) -> bool:
    return any(distances(pair, KL_DIVERGENCE, comparison.level) for pair in comparison.pairs)


def others_figure(change: Change) -> Estimate:
    """Give the other's figure, with the interval of its change from the base."""
    figure = change.difference.shifted(change.base.value)
    return figure.cut_at(change.measure.lowest, change.measure.highest)


def recovery(change: Change) -> Estimate | None:
    """Give the other's accuracy as a percentage of the base's, unless that is 0."""
    if change.base.value == 0:
        return None
    return others_figure(change).scaled(100 / change.base.value)


def closeness(comparison: Comparison) -> list[Change]:
    """Test for each two of the other models which is closer to the base that they share."""
    results = []
    for first, second in combinations(comparison.systems[1:], 2):
        pair = Pair(first, second, comparison.shared_columns)
        for spot in headline_spots(pair.columns):
            if not pair.why_not_tested(KL_DIVERGENCE, spot):
                results.append(pair.results_at(KL_DIVERGENCE, (spot,)))
    return judge_family(results, comparison.level)
