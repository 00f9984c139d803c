"""Figures, intervals and verdicts in words, the same in every sentence and table."""

import math
from collections.abc import Iterable, Sequence

from zseval.analysis.changes import Change, Result
from zseval.kinds.cell import Cell, item_count
from zseval.kinds.measure import ACCURACY
from zseval.names import counted, in_words
from zseval.stats.estimates import Estimate
from zseval.stats.verdicts import Test, Verdict

TOO_FEW = "too few items to tell"
VERDICT_WORDS = {
    Verdict.BETTER: "significantly better",
    Verdict.WORSE: "significantly worse",
    Verdict.NOT_SIGNIFICANT: "not significantly different",
}
_MOST_NAMED = 5  # of a longer list, the rest are counted
_LARGEST_PLAIN_FIGURE = 1e7
_SMALL_PERCENTAGE = 2  # a smaller one gets a second decimal, as its limit may be 1


def listed(names: Sequence[str]) -> str:
    """Write "a, b and c", or for a long list "a, b, c, d and 9 others"."""
    if len(names) > _MOST_NAMED:
        return in_words([*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} others"])
    return in_words(names)


def clauses_joined(clauses: Sequence[str]) -> str:
    """Join clauses that may hold commas of their own. Of very many, the rest are in the tables."""
    if len(clauses) > _MOST_NAMED:
        clauses = [*clauses[: _MOST_NAMED - 1], "the tables have the rest"]
    *others, last = clauses
    return f"{'; '.join(others)}; and {last}" if others else last


def is_or_are(names: Sequence[str]) -> str:
    return f"{listed(names)} {'are' if len(names) > 1 else 'is'}"


def joined(sentences: Iterable[str]) -> str:
    return " ".join(sentence for sentence in sentences if sentence)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def number(value: float, decimals: int = 1, sign: str = "") -> str:
    """Write a figure. The word perplexity of a text without spaces can have hundreds of digits."""
    if abs(value) < _LARGEST_PLAIN_FIGURE:
        rounded = round(float(value), decimals) + 0.0  # adding zero turns -0.0 into 0.0
        return f"{rounded:{sign},.{decimals}f}"
    return f"{value:{sign}.2e}" if math.isfinite(value) else "too large"


def signed(value: float, decimals: int = 1) -> str:
    return number(value, decimals, "+")


def interval(estimate: Estimate, decimals: int = 1, sign: str = "") -> str:
    if not estimate.has_interval:
        return ""
    return f"{number(estimate.low, decimals, sign)} to {number(estimate.high, decimals, sign)}"


def confidence(level: float) -> str:
    """Name the intervals that go with tests at this level, as "95%" does with 0.05."""
    return f"{100 * (1 - level):.4g}%"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def figure(result: Result) -> str:
    """Write "62.0%" or "0.9769"."""
    return number(result.value, result.measure.decimals) + result.measure.sign


def accuracy(cells: Sequence[Cell]) -> str:
    return figure(Result.of(ACCURACY, cells))


def titles(cells: Sequence[Cell]) -> list[str]:
    return [cell.benchmark.title for cell in cells]


def benchmark_name(cells: Sequence[Cell]) -> str:
    """Head a row that is either one benchmark or the mean of several."""
    return "Mean" if len(cells) > 1 else cells[0].benchmark.title


def items_of(cells: Sequence[Cell]) -> str:
    """Write "150 items" or "62 documents"."""
    nouns = {cell.item_noun for cell in cells}
    return counted(item_count(cells), nouns.pop() if len(nouns) == 1 else "item")


def what_was_measured(cells: Sequence[Cell]) -> str:
    """Name the benchmarks and count their items, for a table or figure that may stand alone."""
    return f"{in_words(titles(cells))}, {items_of(cells)}"


def evidence(change: Change) -> str:
    """Write "150 items", or "3 seeds of each on 150 items"."""
    items = items_of(change.cells)
    if not change.has_seeds:
        return items
    base_count = len(change.base.cells_by_run)
    other_count = len(change.other.cells_by_run)
    if base_count == other_count:
        return f"{base_count} seeds of each on {items}"
    return f"{other_count} and {base_count} seeds on {items}"


def change_decimals(change: Change) -> int:
    if not change.is_shown_in_percent:
        return change.measure.decimals
    return 2 if abs(change.as_shown.value) < _SMALL_PERCENTAGE else 1


def change_unit(change: Change) -> str:
    has_no_percentage = change.measure.change_unit == "%" and not change.is_shown_in_percent
    return "" if has_no_percentage else change.measure.change_unit


def amount(change: Change) -> str:
    """Write "+2.0 points" or "-8.2%"."""
    return signed(change.as_shown.value, change_decimals(change)) + change_unit(change)


def _with_interval(opening: str, difference: Estimate, decimals: int) -> str:
    if not difference.has_interval:
        return opening
    return (
        f"{opening}, {confidence(difference.level)} interval {interval(difference, decimals, '+')}"
    )


def change_in_words(change: Change) -> str:
    """Write "+2.0 points, 95% interval -5.6 to +9.6"."""
    return _with_interval(amount(change), change.as_shown, change_decimals(change))


def points(test: Test) -> str:
    """Write a test of accuracies in the same way."""
    return _with_interval(f"{signed(test.difference.value)} points", test.difference, 1)


def smallest_gap_found(change: Change) -> str | None:
    """Write the size of change that its test usually finds, or give None if it would find none."""
    is_out_of_reach = not change.is_shown_in_percent and change.detectable >= change.measure.span
    if is_out_of_reach or not math.isfinite(change.detectable):
        return None
    return number(change.detectable, change_decimals(change)) + change_unit(change)


def why_interval_and_verdict_differ(test: Test) -> str:
    """Give a sentence where the two seem to disagree, and otherwise nothing."""
    if test.is_significant == test.difference.excludes_zero or not test.difference.has_interval:
        return ""
    if test.is_significant:
        return "The interval takes in zero because it is more cautious than the test on few items."
    if test.difference.p < test.difference.level:
        return f"Alone this would be significant, but not as one of {test.family_size} tests."
    return (
        "The interval just misses zero, but it is approximate. The exact test is not significant."
    )


def significance_note(tests: Sequence[Test]) -> str:
    """Say under a table what its stars mean, and why an interval may seem to disagree."""
    sentences = []
    if any(test.is_significant for test in tests):
        sentences.append("A * marks a significant change.")
    if any(test.difference.excludes_zero and not test.is_significant for test in tests):
        sentences.append(
            "A change whose interval misses zero may still have no *, since the tests are exact "
            "and allow for the number of questions asked."
        )
    if any(test.is_significant and not test.difference.excludes_zero for test in tests):
        sentences.append("On few items, an interval is more cautious than the test.")
    return joined(sentences)
