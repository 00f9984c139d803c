"""Runs of checkpoints, as points on a learning curve."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from zseval.analysis.ranking import headline_key
from zseval.analysis.statistics import Estimate
from zseval.analysis.summary import Analysis
from zseval.types import MEAN

CURVE_MEASURES = ("accuracy", "gold_probability", "bits_per_byte")


class Point(NamedTuple):
    series: str
    step: int
    analysis: Analysis


def _series(analysis: Analysis) -> str:
    return analysis.label.rpartition("/")[0]


def in_training_order(analyses: Sequence[Analysis]) -> list[Analysis]:
    """Bases first, then each series by step, with its final model last."""
    series = list(dict.fromkeys(_series(a) for a in analyses if a.info["step"] is not None))

    def order(analysis: Analysis) -> tuple[int, float]:
        step, own = analysis.info["step"], _series(analysis)
        if step is not None or (own in series and analysis.label.endswith("/final")):
            return series.index(own), math.inf if step is None else step
        return -1, 0

    return sorted(analyses, key=order)


def curve_points(analyses: Sequence[Analysis]) -> list[Point]:
    """Empty unless these are checkpoints. A model beside them is the base, at step 0."""
    first, *others = in_training_order(analyses)
    if len({frozenset(map(headline_key, a.headline_cells)) for a in analyses}) > 1:
        return []  # their means would not be of the same things
    points = [
        Point(_series(a), step, a) for a in (first, *others) if (step := a.info["step"]) is not None
    ]
    if first.info["step"] is None:
        points = [
            Point(name, 0, first) for name in dict.fromkeys(p.series for p in points)
        ] + points
    return points if len(points) > 1 else []


def estimate(analysis: Analysis, measure: str, benchmark: str = MEAN) -> Estimate:
    """A measure of one headline, or of their mean."""
    cells = [cell for cell in analysis.headline_cells if benchmark in (MEAN, cell.benchmark)]
    if measure == "accuracy":
        own = next(
            (r for r in analysis.headlines if r["benchmark"] == benchmark), analysis.headline_mean
        )
        return Estimate(own["accuracy"], own["ci_low"], own["ci_high"], math.nan)
    return Estimate.of(
        [c.bits_per_byte if measure == "bits_per_byte" else c.gold_probabilities for c in cells]
    )
