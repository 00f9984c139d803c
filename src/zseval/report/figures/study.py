"""The figures of the study: effects, bias, confidence and wordings.

Each is a set of small panels: a page lays them out to fit a phone, and a file in a grid.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zseval.analysis.run.analysis import Analysis
from zseval.analysis.run.diagnostics import choices, confidence_bins
from zseval.analysis.run.prompt_spread import PromptSpread
from zseval.analysis.study.effects import EffectResult
from zseval.grouping import grouped
from zseval.kinds.cell import Cell
from zseval.kinds.choice import ChoiceCell
from zseval.names import counted, in_words
from zseval.prompts.rules import RULES
from zseval.report import phrases
from zseval.report.document import Figure, Panel
from zseval.report.figures.drawing import (
    CHANCE_STYLE,
    COLOURS,
    GREY,
    INK,
    PAPER,
    name_rows,
    series_style,
)
from zseval.report.vocabulary import EFFECT_WORDS, family_title, method_title
from zseval.stats.verdicts import Verdict
from zseval.types import LETTERS, Counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINE_AND_FILL = {
    Verdict.BETTER: (COLOURS[0], COLOURS[0]),
    Verdict.WORSE: (COLOURS[5], COLOURS[5]),
    Verdict.NOT_SIGNIFICANT: (GREY, PAPER),
}
_FEWEST_IN_A_JOINED_BIN = 10  # emptier bins are drawn, but are too noisy for the line


def _who_and_what(analysis: Analysis, cells: Sequence[Cell]) -> str:
    """Name the model and the benchmarks of these cells, so that a figure can stand alone."""
    one_of_each = {cell.benchmark.name: cell for cell in cells}
    return f"{analysis.label} on {phrases.what_was_measured(list(one_of_each.values()))}."


def _draw_effect(results: Sequence[EffectResult], limits: tuple[float, float], axes: Axes) -> None:
    axes.axvline(0, color=GREY, linewidth=1)
    for row, result in enumerate(results):
        line, fill = _LINE_AND_FILL[result.test.verdict]
        difference = result.test.difference
        axes.hlines(row, difference.low, difference.high, line, linewidth=2)
        axes.plot(difference.value, row, "o", color=line, markerfacecolor=fill)
    name_rows(axes, [phrases.benchmark_name(result.first_cells) for result in results])
    axes.set(xlim=limits, xlabel="change in accuracy (points)")


def effect_figure(analysis: Analysis) -> Figure:
    results = analysis.effects.per_benchmark + analysis.effects.means
    lowest = min(0, *(result.test.difference.low for result in results))
    highest = max(0, *(result.test.difference.high for result in results))
    panels = []
    for name, of_effect in grouped(results, lambda result: result.effect.name).items():
        draw = partial(_draw_effect, of_effect, (lowest - 1, highest + 1))
        panels.append(Panel(EFFECT_WORDS[name].title, draw, 0.1 + 0.28 * len(of_effect)))
    cells = [result.first_cells[0] for result in analysis.effects.per_benchmark]
    note = (
        f"{_who_and_what(analysis, cells)} Lines are 95% intervals. A filled point is significant "
        "after allowing for the number of comparisons."
    )
    return Figure("forest", "What each strategy does to accuracy", note, panels)


def _draw_bias(cells: Sequence[ChoiceCell], titles: Sequence[str], axes: Axes) -> None:
    def shares(cell: ChoiceCell, chosen: Counts) -> list[float]:
        positions, shortest = choices(cell, chosen)
        return [*positions, shortest]

    right_answers = shares(cells[0], cells[0].gold)
    places = np.arange(len(right_answers))
    width = 0.8 / len(cells)
    for index, cell in enumerate(cells):
        title = method_title(cell)
        colour = series_style(titles.index(title))["color"]
        centres = places - 0.4 + width * (index + 0.5)
        axes.bar(centres, shares(cell, cell.predictions), width, color=colour, label=title)
    axes.hlines(
        right_answers, places - 0.45, places + 0.45, INK, linewidth=1.5, label="right answers"
    )
    axes.set_xticks(places, [*LETTERS[: len(places) - 1], "shortest"])
    axes.set(xlabel="option", ylabel="% of items")


def _draw_confidence(cells: Sequence[ChoiceCell], titles: Sequence[str], axes: Axes) -> None:
    axes.plot([0, 100], [0, 100], color=GREY, linewidth=1)
    for cell in cells:
        confidence, correct, items = np.array(confidence_bins(cell)).T
        title = method_title(cell)
        style = series_style(titles.index(title))
        is_joined = items >= _FEWEST_IN_A_JOINED_BIN
        line = (100 * confidence[is_joined], 100 * correct[is_joined])
        axes.plot(*line, **style, markersize=3, linewidth=1, label=title)
        axes.scatter(100 * confidence, 100 * correct, 5 + 90 * items / items.sum(), **style)
    axes.axhline(cells[0].chance, **CHANCE_STYLE, label="chance")
    axes.set(xlabel="confidence (%)", ylabel="accuracy (%)", xlim=(0, 104), ylim=(-4, 104))


def diagnostic_figures(analysis: Analysis) -> list[Figure]:
    """Draw the paper's strategies, or else the first few methods."""
    shown = [cell for cell in analysis.choice_cells if not cell.is_variant]
    candidates = [cell for cell in shown if cell.strategy] or shown
    if not candidates:
        return []
    titles = list(dict.fromkeys(map(method_title, candidates)))[: len(COLOURS)]
    drawn = [cell for cell in candidates if method_title(cell) in titles]

    def panels(draw: Callable[..., None], cells: Sequence[Cell]) -> list[Panel]:
        by_benchmark = grouped(cells, lambda cell: cell.benchmark.title)
        return [
            Panel(name, partial(draw, members, titles)) for name, members in by_benchmark.items()
        ]

    bias = Figure(
        "bias",
        "Does the model favour a position, or the shortest option?",
        f"{_who_and_what(analysis, drawn)} Bars show how often each option is picked, and the "
        "line how often it is the right answer.",
        panels(_draw_bias, drawn),
    )
    with_probabilities = [cell for cell in drawn if RULES[cell.method.rule].gives_logprobs]
    if not with_probabilities:
        return [bias]
    confidence = Figure(
        "reliability",
        "Is the model as often right as it is sure?",
        f"{_who_and_what(analysis, with_probabilities)} A larger point has more items. Below the "
        "diagonal, the model is too sure.",
        panels(_draw_confidence, with_probabilities),
    )
    return [bias, confidence]


class _WordingRow(NamedTuple):
    model: str
    style: dict[str, Any]
    spread: PromptSpread


def _draw_wordings(rows: Sequence[_WordingRow], axes: Axes) -> None:
    for row, (model, style, spread) in enumerate(rows):
        # The dots are fanned out in a fixed order, so that equal accuracies do not hide each other.
        order = np.argsort([cell.method.format[::-1] for cell in spread.cells])
        heights = row + np.linspace(-0.22, 0.22, len(spread.cells))[order]
        axes.scatter(spread.accuracies, heights, 14, alpha=0.7, linewidths=0, label=model, **style)
    for row, (_, _, spread) in enumerate(rows):
        top = row - 0.5
        bottom = row + 0.5
        axes.vlines(spread.cells[0].chance, top, bottom, **CHANCE_STYLE, label="chance")
        if spread.usual:
            usual = spread.usual.accuracy
            axes.vlines(usual, top + 0.15, bottom - 0.15, INK, label="the usual wording")
    name_rows(axes, [family_title(row.spread.cells[0]) for row in rows])
    axes.set(xlabel="accuracy (%)")


def prompt_figure(analyses: Sequence[Analysis]) -> list[Figure]:
    """Draw a panel for each benchmark, with a row of dots for each model, prompt and rule."""
    rows = []
    for index, analysis in enumerate(analyses):
        for spread in analysis.prompt_spreads:
            rows.append(_WordingRow(analysis.label, series_style(index), spread))
    if not rows:
        return []
    by_benchmark = grouped(rows, lambda row: row.spread.cells[0].benchmark.title)
    panels = []
    for benchmark, its_rows in by_benchmark.items():
        # Each run is drawn on all of its own items, whose number can differ from another's.
        sizes = sorted({len(row.spread.cells[0]) for row in its_rows})
        title = f"{benchmark}, {in_words(counted(size, 'item') for size in sizes)}"
        panels.append(Panel(title, partial(_draw_wordings, its_rows), 0.2 + 0.4 * len(its_rows)))
    note = "Each dot is one wording of the prompt. Its height within a row means nothing."
    return [Figure("variants", "Accuracy under each wording", note, panels)]
