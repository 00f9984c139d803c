"""The answer for checkpoints: what training did, and which of several trainings is ahead."""

from itertools import combinations, zip_longest
from typing import NamedTuple

from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.curves import Curves, Series, meetings
from zseval.analysis.compare.pairs import Pair
from zseval.analysis.compare.systems import System
from zseval.report.answers.two_systems import (
    leading_summary,
    pair_sentences,
    sides_of,
    verdict_sentence,
)
from zseval.report.document import Answer
from zseval.report.figures.systems import curve_figure, loss_rows, summary_rows
from zseval.report.phrases import capitalised, change_in_words, figure, listed
from zseval.report.tables.systems import summaries_table
from zseval.stats.verdicts import Verdict

_TRENDS = {
    Verdict.BETTER: "a significant gain",
    Verdict.WORSE: "a significant loss",
    Verdict.NOT_SIGNIFICANT: "which is no significant change",
}


class _Meeting(NamedTuple):
    """Two series, each at some step."""

    pair: Pair
    base: str
    other: str


def answer(curves: Curves) -> Answer:
    comparison = curves.comparison
    all_meetings = _meetings(curves)
    progress = [_progress(comparison, series) for series in curves.series]

    def verdict_at(meeting: _Meeting) -> str:
        pair, base, other = meeting
        return verdict_sentence(pair, leading_summary(comparison, [pair]), base, other)

    if all_meetings:
        # Whoever draws several trainings together asks first which of them is ahead.
        differing = [of_two for of_two in all_meetings if _differs(of_two[0].pair)]
        (leading, *at_shared_step), *others = differing or all_meetings[:1]
        sentences = pair_sentences(comparison, *leading)
        sentences[1:1] = map(verdict_at, at_shared_step)
        sentences += [verdict_at(of_two[0]) for of_two in others]
        sentences += [of_series[0] for of_series in progress]
        leading_pair = leading.pair
    else:
        by_importance = zip_longest(*progress, fillvalue="")
        sentences = [sentence for equals in by_importance for sentence in equals]
        leading_pair = curves.pairs_with_the_start[-1]
    sentences.insert(1, _steps_left_out(comparison))
    sentences.append(_against_chance(comparison))

    rows = summary_rows(comparison.shared_columns) + loss_rows(comparison.analyses)
    figure_of_curves = curve_figure(curves.series, rows, "curve")
    table = summaries_table(comparison, curves.pairs_with_the_start, "steps")
    return Answer.of(sentences, [figure_of_curves, table], sides_of(comparison, leading_pair))


def _steps_left_out(comparison: Comparison) -> str:
    """Name the checkpoints that are not on the curve, since the newest may be among them."""
    names = [
        system.name
        for part in comparison.apart
        for system in part.systems
        if system.step is not None and system not in comparison.systems
    ]
    if not names:
        return ""
    return f"That leaves out {listed(list(dict.fromkeys(names)))}, for lack of the others' items."


def _meetings(curves: Curves) -> list[list[_Meeting]]:
    """List the meetings of each two series."""
    all_meetings = []
    for first, second in combinations(curves.series, 2):
        of_two = []
        for base, other in meetings(first, second):
            pair = curves.comparison.pair_of(base, other)
            assert pair is not None, "every run of a curve shares its columns"
            base_name = (
                first.name if base.step == other.step else f"{first.name} at step {base.step:,}"
            )
            of_two.append(_Meeting(pair, base_name, f"{second.name} at step {other.step:,}"))
        all_meetings.append(of_two)
    return all_meetings


def _differs(pair: Pair) -> bool:
    return any(change.test.is_significant for change in pair.summary_changes)


def _moment(series: Series, system: System) -> str:
    if system is series.base:
        return f"for {system.name}"
    return "at the end" if system is series.final else f"at step {system.step:,}"


def _progress(comparison: Comparison, series: Series) -> list[str]:
    """Set a series' last run against its own start."""
    start, end = series.systems[0], series.systems[-1]
    pair = comparison.pair_of(start, end)
    if pair is None:
        return [f"{series.name} has only step {end.step:,} so far."]
    start_name = start.name if start is series.base else f"step {start.step:,}"
    end_name = f"{series.name} {_moment(series, end)}"
    first, *later = pair_sentences(comparison, pair, start_name, end_name)
    summary = leading_summary(comparison, [pair])
    change = pair.change_in(summary)
    if change and change.difference.has_interval:
        first = (
            f"{capitalised(summary.place)}, “{series.name}” goes from {figure(change.base)} "
            f"{summary.unit} {_moment(series, start)} to {figure(change.other)} "
            f"{_moment(series, end)}, {_TRENDS[change.verdict]} ({change_in_words(change)})."
        )
    return [first, *later]


def _against_chance(comparison: Comparison) -> str:
    """Warn where a whole curve may be guessing, since a rise in it then means little."""
    for summary in comparison.summaries:
        results = [system.result(summary.measure, summary.columns) for system in comparison.systems]
        chance = results[0].chance
        if not chance:
            continue
        if all(result.value < chance for result in results):
            return f"Every checkpoint is below chance, which is {chance:.1f}%."
        if not any(result.is_above_chance for result in results):
            return f"No checkpoint is significantly above chance, which is {chance:.1f}%."
    return ""
