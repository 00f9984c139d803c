"""Figures, intervals and verdicts in words, the same in every sentence and table."""

from collections.abc import Iterable, Sequence

from zseval.analysis.cells import Cell, item_count
from zseval.analysis.changes import Change
from zseval.analysis.measures import ACCURACY, Measure, measures_of_all
from zseval.analysis.run_analysis import Analysis
from zseval.names import in_words
from zseval.report.document import BAD, GOOD, Entry
from zseval.report.vocabulary import benchmark_title
from zseval.stats.estimates import Estimate
from zseval.stats.verdicts import Test, Verdict

TOO_FEW = "too few items to tell"
_MOST_NAMED = 5  # of a longer list, the rest are counted
_MARKS = {Verdict.BETTER: GOOD, Verdict.WORSE: BAD, Verdict.NOT_SIGNIFICANT: ""}
_VERDICTS = {
    Verdict.BETTER: "significantly better",
    Verdict.WORSE: "significantly worse",
    Verdict.NOT_SIGNIFICANT: "not significant",
}


def counted(count: int, noun: str) -> str:
    """Write "1 item" or "1,200 items"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str]) -> str:
    """Write "a, b and c", or for a long list "a, b, c, d and 9 others"."""
    if len(names) > _MOST_NAMED:
        return in_words([*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} others"])
    return in_words(names)


def joined(sentences: Iterable[str]) -> str:
    return " ".join(sentence for sentence in sentences if sentence)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def signed(value: float, decimals: int = 1) -> str:
    return f"{value:+z.{decimals}f}"  # the z keeps a small loss from showing as -0.0


def interval(estimate: Estimate, decimals: int = 1) -> str:
    if not estimate.has_interval:
        return ""
    return f"{estimate.low:z.{decimals}f} to {estimate.high:z.{decimals}f}"


def signed_interval(difference: Estimate, decimals: int = 1) -> str:
    if not difference.has_interval:
        return ""
    return f"{signed(difference.low, decimals)} to {signed(difference.high, decimals)}"


def confidence(level: float) -> str:
    """Name the intervals that go with tests at this level, as "95%" does with 0.05."""
    return f"{100 * (1 - level):.4g}%"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def accuracy(cells: Sequence[Cell]) -> str:
    return f"{ACCURACY.of(cells):.1f}%"


def titles(cells: Sequence[Cell]) -> list[str]:
    return [benchmark_title(cell.benchmark) for cell in cells]


def scope(cells: Sequence[Cell]) -> str:
    """Say what a figure is of: "on COPA", or "on average over 5 benchmarks"."""
    if len(cells) == 1:
        return f"on {titles(cells)[0]}"
    benchmarks = in_words(titles(cells)) if len(cells) == 2 else f"{len(cells)} benchmarks"
    return f"on average over {benchmarks}"


def what_was_measured(cells: Sequence[Cell]) -> str:
    """Name the benchmarks and count their items, for a table or figure that may stand alone."""
    return f"{in_words(titles(cells))}, {counted(item_count(cells), 'item')}"


def points(test: Test) -> str:
    """Write "+2.0 points, 95% interval -5.6 to +9.6"."""
    difference = test.difference
    bounds = f"{confidence(difference.level)} interval {signed_interval(difference)}"
    return f"{signed(difference.value)} points, {bounds}"


def why_interval_and_verdict_differ(test: Test) -> str:
    """Give a sentence where the two seem to disagree, and otherwise nothing."""
    if test.is_significant == test.difference.excludes_zero:
        return ""
    if test.is_significant:
        return "The interval takes in zero because it is more cautious than the test on few items."
    if test.family_size > 1:
        return (
            "The interval misses zero, but the difference is not significant after allowing for "
            f"{test.family_size} comparisons."
        )
    return "The interval just misses zero, but it is approximate, and the exact test says no."


def significance_note(tests: Sequence[Test]) -> str:
    """Say under a table what its stars mean, and why an interval may seem to disagree."""
    sentences = []
    if any(test.is_significant for test in tests):
        sentences.append("A * marks a significant change.")
    if any(test.difference.excludes_zero and not test.is_significant for test in tests):
        sentences.append(
            "The tests allow for the number of comparisons, so a large change, even one whose "
            "interval misses zero, may not be significant."
        )
    if any(test.is_significant and not test.difference.excludes_zero for test in tests):
        sentences.append("On few items, an interval is more cautious than the test.")
    return joined(sentences)


def measure_entry(measure: Measure, cells: Sequence[Cell], mark: str = "") -> Entry:
    """Give a figure with its interval, or a dash for no cells or cells without the measure."""
    if measure not in measures_of_all(cells):
        return Entry("-")
    estimate = measure.estimate(cells)
    decimals = measure.decimals
    return Entry(f"{estimate.value:z.{decimals}f}", interval(estimate, decimals), mark)


def accuracy_entry(cells: Sequence[Cell], mark: str = "") -> Entry:
    return measure_entry(ACCURACY, cells, mark)


def change_entry(test: Test, decimals: int = 1) -> Entry:
    difference = test.difference
    text = signed(difference.value, decimals)
    return Entry(text, signed_interval(difference, decimals), _MARKS[test.verdict])


def percent_change_entry(change: Change | None, decimals: int = 1) -> Entry:
    if change is None or change.in_percent is None:
        return Entry("-")
    text = f"{signed(change.in_percent.value, decimals)}%"
    return Entry(text, signed_interval(change.in_percent, decimals), _MARKS[change.test.verdict])


def verdict_entry(test: Test) -> Entry:
    return Entry(_VERDICTS[test.verdict], mark=_MARKS[test.verdict])


def detectable_size(test: Test) -> str:
    """Say what size of difference in accuracy these items would usually show."""
    if test.detectable >= 100:
        return TOO_FEW
    return f"these items would show about {test.detectable:.1f} points"


def model_entry(analysis: Analysis) -> Entry:
    return Entry(analysis.label, run=analysis.record.folder)


def benchmark_name(cells: Sequence[Cell]) -> str:
    """Head a row that is either one benchmark or the mean of several."""
    return "Mean" if len(cells) > 1 else titles(cells)[0]
