"""Sentences on the measures that multiple choice lacks: perplexities, and a task's own metrics."""

from collections.abc import Iterable, Sequence

from zseval.analysis.cells import Cell, is_users_own
from zseval.analysis.changes import CellPair, Change
from zseval.analysis.comparison import Comparison, ModelPair
from zseval.analysis.measures import Measure
from zseval.analysis.run_analysis import Analysis
from zseval.analysis.texts import (
    FEWEST_DOCUMENTS,
    TEXT_BITS_PER_BYTE,
    TOKEN_PERPLEXITY,
    WORD_PERPLEXITY,
    TextCell,
)
from zseval.grouping import grouped
from zseval.names import in_words
from zseval.report import phrases
from zseval.report.phrases import joined, listed, signed
from zseval.report.vocabulary import benchmark_title
from zseval.stats.verdicts import Verdict

PERCENT_DECIMALS = 2  # a text's bits per byte often move by less than a tenth of a percent
_LARGEST_PLAIN_FIGURE = 1e7
RELATIONS = {
    Verdict.BETTER: "significantly better than",
    Verdict.WORSE: "significantly worse than",
    Verdict.NOT_SIGNIFICANT: "not significantly different from",
}


def quoted_measure(cell: Cell) -> Measure:
    """Give the measure that people quote: per word where they follow lm-eval, else per token."""
    if not isinstance(cell, TextCell):
        return cell.further_measures[0]
    follows_lm_eval = cell.is_scored_whole and not is_users_own(cell.benchmark)
    has_words = WORD_PERPLEXITY in cell.measures
    return WORD_PERPLEXITY if follows_lm_eval and has_words else TOKEN_PERPLEXITY


def judged_measure(cell: Cell) -> Measure:
    """Give the measure whose verdict is told. A text's is the one that `--check` reads."""
    return TEXT_BITS_PER_BYTE if TEXT_BITS_PER_BYTE in cell.measures else quoted_measure(cell)


def number(measure: Measure, value: float) -> str:
    """Write a figure. The word perplexity of a text without spaces can have hundreds of digits."""
    return f"{value:,.{measure.decimals}f}" if value < _LARGEST_PLAIN_FIGURE else f"{value:.2e}"


def figure(measure: Measure, cell: Cell) -> str:
    return number(measure, measure.of([cell])) if measure in cell.measures else "-"


def interval(measure: Measure, cell: Cell) -> str:
    if measure not in cell.measures:
        return ""
    estimate = measure.estimate([cell])
    if not estimate.has_interval:
        return ""
    return f"{number(measure, estimate.low)} to {number(measure, estimate.high)}"


def window_lengths(cells: Iterable[Cell]) -> list[str]:
    return list(dict.fromkeys(f"{cell.window:,}" for cell in cells if cell.window))


def place(cells: Sequence[Cell]) -> str:
    """Name one benchmark of several runs, as in "WikiText joined, in windows of 1,024 tokens"."""
    title = benchmark_title(cells[0].benchmark)
    if lengths := window_lengths(cells):
        return f"{title}, in windows of {in_words(lengths)} tokens"
    return title


def percent(change: Change) -> str:
    """Write "+1.20%, 95% interval +0.90 to +1.50"."""
    if change.in_percent is None:
        return "from zero"
    text = f"{signed(change.in_percent.value, PERCENT_DECIMALS)}%"
    if not change.in_percent.has_interval:
        return text
    bounds = phrases.signed_interval(change.in_percent, PERCENT_DECIMALS)
    return f"{text}, {phrases.confidence(change.in_percent.level)} interval {bounds}"


def of_one_model(analysis: Analysis) -> str:
    sentences = []
    for cell in analysis.all_headlines:
        if not cell.further_measures:
            continue
        measure = quoted_measure(cell)
        sentence = f"On {place([cell])}, {analysis.label} has "
        if measure in cell.task_values:
            sentence += f"{figure(measure, cell)} in the task's own {measure.title}"
        else:
            sentence += f"a {measure.title} of {figure(measure, cell)}"
        if bounds := interval(measure, cell):
            sentence += f" (95% interval {bounds})"
        if TEXT_BITS_PER_BYTE in cell.measures:
            sentence += f", and needs {figure(TEXT_BITS_PER_BYTE, cell)} bits per byte"
        sentences.append(f"{sentence}.")
    return joined(sentences)


def why_untested(base: Cell, other: Cell) -> str:
    """Say why two runs' texts have no test, in words that follow "because"."""
    cause = "windows differ in length" if base.window != other.window else "tokenizers differ"
    return (
        f"a text of fewer than {FEWEST_DOCUMENTS} documents is tested window by window, and the "
        f"runs' {cause}"
    )


def of_a_pair(pair: ModelPair, base_name: str, other_name: str) -> str:
    return joined(
        _of_a_benchmark(pair, cells, base_name, other_name)
        for cells in pair.all_headline_pairs
        if cells.base.further_measures
    )


def _of_a_benchmark(pair: ModelPair, cells: CellPair, base_name: str, other_name: str) -> str:
    base, other = cells
    judged = judged_measure(base)
    if judged not in other.measures:
        return f"On {place(cells)}, {other_name} lacks {judged.title}, so there is no test."
    figures = f"{figure(judged, other)} against {figure(judged, base)}"
    change = pair.headline(judged, cells)
    if change is None or not change.difference.has_interval:
        reason = why_untested(base, other) if change is None else "there is too little data"
        return (
            f"On {place(cells)}, {other_name} has {figure(judged, other)} and {base_name} "
            f"{figure(judged, base)} in {judged.title}. There is no test, because {reason}."
        )
    sentence = (
        f"On {place(cells)}, {other_name} is {RELATIONS[change.test.verdict]} {base_name}: "
        f"{figures} in {judged.title} ({percent(change)})"
    )
    quoted = quoted_measure(base)
    if quoted is not judged and base.pairs_with(other, quoted):
        sentence += (
            f", and {figure(quoted, other)} against {figure(quoted, base)} in {quoted.title}"
        )
    return joined([f"{sentence}.", phrases.why_interval_and_verdict_differ(change.test)])


def against_a_base(comparison: Comparison) -> str:
    """Say for each benchmark how every other model stands to the first."""
    sentences = []
    for column in comparison.all_columns:
        pairs = [pair for pair in comparison.pairs if column in pair.all_columns]
        if not pairs or not column.first.further_measures:
            continue
        base = column.headline_of(pairs[0].base.label)
        measure = judged_measure(base)
        outcomes = []
        for pair in pairs:
            other = column.headline_of(pair.other.label)
            change = pair.headline(measure, CellPair(base, other))
            if change is None or not change.difference.has_interval:
                predicate = "not tested"
            else:
                predicate = RELATIONS[change.test.verdict].rpartition(" ")[0]
            outcomes.append((predicate, f"{other.model} ({figure(measure, other)})"))
        clauses = []
        for predicate, members in grouped(outcomes, lambda outcome: outcome[0]).items():
            names = [name for _, name in members]
            clauses.append(f"{listed(names)} {'are' if len(names) > 1 else 'is'} {predicate}")
        cells = [column.headline_of(label) for label in column.cells]
        sentences.append(
            f"On {place(cells)}, {base.model} has {figure(measure, base)} in {measure.title}; "
            f"{'; '.join(clauses)}."
        )
    return joined(sentences)
