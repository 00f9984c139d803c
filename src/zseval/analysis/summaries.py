"""A summary is a named figure over benchmarks: CORE, the mean accuracy, or one text's bits.

The check and the early looks read this one list.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from zseval.analysis.changes import CellPair
from zseval.analysis.core import CORE_SCORE, core_pairs
from zseval.analysis.measures import ACCURACY, Measure


@dataclass(frozen=True)
class Summary:
    measure: Measure
    pairs: list[CellPair]


def summaries_of(headlines: Sequence[CellPair]) -> list[Summary]:
    summaries = []
    with_accuracy = [pair for pair in headlines if pair.base.has_accuracy]
    of_core = core_pairs(with_accuracy)
    if len(of_core) > 1:  # of one task, its accuracy is the better figure
        summaries.append(Summary(CORE_SCORE, of_core))
    if with_accuracy and not (summaries and of_core == with_accuracy):
        summaries.append(Summary(ACCURACY, with_accuracy))
    for pair in headlines:
        if not pair.base.has_accuracy and pair.base.measures:
            summaries.append(Summary(pair.base.main_measure, [pair]))
    return summaries
