"""The one list of summaries, which the answers, the check, the early looks and the curves read."""

from collections.abc import Sequence
from dataclasses import replace

from zseval.analysis.compare.columns import Column, with_accuracy
from zseval.analysis.summaries.core_score import core_summaries
from zseval.analysis.summaries.summary import Summary, plain_summary
from zseval.kinds.measure import ACCURACY


def _mean_accuracy(columns: Sequence[Column]) -> list[Summary]:
    of_accuracy = with_accuracy(columns)
    return [plain_summary(ACCURACY, of_accuracy)] if of_accuracy else []


def _each_other_benchmark(columns: Sequence[Column]) -> list[Summary]:
    """A benchmark without an accuracy, such as a text, is in no mean, and so stands for itself."""
    return [
        plain_summary(column.first.main_measure, [column])
        for column in columns
        if column.first.measures and not column.first.has_accuracy
    ]


# Each finds its summaries among some columns. An answer prefers the earlier.
FINDERS = (core_summaries, _mean_accuracy, _each_other_benchmark)


def summaries_of(columns: Sequence[Column]) -> list[Summary]:
    """Find the summaries. Of several over the very same benchmarks, only the first is told."""
    summaries: list[Summary] = []
    for find in FINDERS:
        for summary in find(columns):
            if any(told.is_told and told.columns == summary.columns for told in summaries):
                summaries.append(replace(summary, is_told=False))
            else:
                summaries.append(summary)
    return summaries
