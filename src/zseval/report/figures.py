"""The figures, as small panels: a page lays them out to fit a phone, and a file in a grid."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zseval.analysis.cells import Cell, mean_chance
from zseval.analysis.columns import Column, line_up
from zseval.analysis.core import CORE_MEASURES
from zseval.analysis.curves import Curves
from zseval.analysis.diagnostics import choices, confidence_bins
from zseval.analysis.effects import EffectResult, study_effects
from zseval.analysis.measures import (
    ACCURACY,
    BITS_PER_BYTE,
    GOLD_PROBABILITY,
    Measure,
    measures_of_all,
)
from zseval.analysis.prompt_spread import PromptSpread
from zseval.analysis.run_analysis import Analysis
from zseval.analysis.statistics import Counts, Estimate, Verdict
from zseval.grouping import grouped
from zseval.models.info import ModelInfo
from zseval.names import in_words
from zseval.prompts.rules import RULES
from zseval.report import phrases
from zseval.report.document import Figure, Panel, one_line
from zseval.report.perplexities import window_lengths
from zseval.report.vocabulary import EFFECT_WORDS, benchmark_title, family_title, method_title
from zseval.types import LETTERS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette. Markers differ too, so that nothing rests on colour alone.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
MARKERS = "osD^vPX"  # one more than the colours, so that pairs of the two do not soon repeat
GREY, INK, PAPER = "#667080", "#1b2430", "#ffffff"  # the page swaps these in the dark
_LINE_AND_FILL = {
    Verdict.BETTER: (COLOURS[0], COLOURS[0]),
    Verdict.WORSE: (COLOURS[5], COLOURS[5]),
    Verdict.NOT_SIGNIFICANT: (GREY, PAPER),
}
_FEWEST_IN_A_JOINED_BIN = 10  # emptier bins are drawn, but are too noisy for the line
_TICK_LINE = 20  # characters in one line of a name beside an axis
_CHANCE_STYLE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
_SIZE_SUFFIX = re.compile(r"[-_](small|base|medium|large|xx?l|\d+(\.\d+)?[bm])\b.*", re.IGNORECASE)


def series_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Name the rows of a panel from the top down. A long name takes two lines."""
    labels = [
        textwrap.fill(one_line(name), _TICK_LINE, max_lines=2, placeholder="…") for name in names
    ]
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)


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


def _draw_bias(cells: Sequence[Cell], titles: Sequence[str], axes: Axes) -> None:
    def shares(cell: Cell, chosen: Counts) -> list[float]:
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


def _draw_confidence(cells: Sequence[Cell], titles: Sequence[str], axes: Axes) -> None:
    axes.plot([0, 100], [0, 100], color=GREY, linewidth=1)
    for cell in cells:
        confidence, correct, items = np.array(confidence_bins(cell)).T
        title = method_title(cell)
        style = series_style(titles.index(title))
        is_joined = items >= _FEWEST_IN_A_JOINED_BIN
        line = (100 * confidence[is_joined], 100 * correct[is_joined])
        axes.plot(*line, **style, markersize=3, linewidth=1, label=title)
        axes.scatter(100 * confidence, 100 * correct, 5 + 90 * items / items.sum(), **style)
    axes.axhline(cells[0].chance, **_CHANCE_STYLE, label="chance")
    axes.set(xlabel="confidence (%)", ylabel="accuracy (%)", xlim=(0, 104), ylim=(-4, 104))


def diagnostic_figures(analysis: Analysis) -> list[Figure]:
    """Draw the paper's strategies, or else the first few methods."""
    candidates = [cell for cell in analysis.cells if cell.strategy] or analysis.shown_cells
    candidates = [cell for cell in candidates if cell.has_options]
    if not candidates:
        return []
    titles = list(dict.fromkeys(map(method_title, candidates)))[: len(COLOURS)]
    drawn = [cell for cell in candidates if method_title(cell) in titles]

    def panels(draw: Callable[..., None], cells: Sequence[Cell]) -> list[Panel]:
        by_benchmark = grouped(cells, lambda cell: benchmark_title(cell.benchmark))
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


class _SizedEffect(NamedTuple):
    effect: str
    model_family: str
    parameters: int
    difference: Estimate


def values_and_bounds(
    estimates: Sequence[Estimate],
) -> tuple[list[float], list[float], list[float]]:
    values = [estimate.value for estimate in estimates]
    lows = [estimate.low for estimate in estimates]
    highs = [estimate.high for estimate in estimates]
    return values, lows, highs


def _draw_by_size(effects: Sequence[_SizedEffect], axes: Axes) -> None:
    axes.axhline(0, color=GREY, linewidth=1)
    ascending = sorted(effects, key=lambda effect: effect.parameters)
    families = grouped(ascending, lambda effect: effect.model_family)
    for index, family in enumerate(sorted(families)):
        sizes = [effect.parameters for effect in families[family]]
        values, lows, highs = values_and_bounds([e.difference for e in families[family]])
        style = series_style(index)
        axes.plot(sizes, values, **style, markersize=4, label=family)
        axes.vlines(sizes, lows, highs, style["color"], alpha=0.5)
    axes.set(xscale="log", xlabel="parameters", ylabel="change in accuracy (points)")
    ticks = np.geomspace(ascending[0].parameters, ascending[-1].parameters, 4)
    axes.set_xticks(sorted({float(f"{tick:.2g}") for tick in ticks}))
    axes.xaxis.set_major_formatter(
        lambda size, _: f"{size / 1e9:g}B" if size >= 1e9 else f"{size / 1e6:g}M"
    )
    axes.minorticks_off()


def _model_family(model: ModelInfo) -> str:
    """GPT-2's sizes are one family. T5 and Flan-T5, though one architecture, are two."""
    is_from_the_hub = model.revision is not None
    return _SIZE_SUFFIX.sub("", model.id.rpartition("/")[2]) if is_from_the_hub else model.family


def size_figure(analyses: Sequence[Analysis]) -> list[Figure]:
    """Draw each effect against the models' sizes, on the benchmarks and items that all have."""
    sized = [run for run in analyses if run.info.step is None and run.info.model.parameters]
    if len(sized) < 2:
        return []
    columns = [column for column in line_up(sized) if len(column.cells) == len(sized)]
    effects = []
    for analysis in sized:
        model = analysis.info.model
        cells = [cell for column in columns for cell in column.cells[analysis.label].values()]
        for name, result in study_effects(cells).overall.items():
            size = model.parameters or 0
            effects.append(_SizedEffect(name, _model_family(model), size, result.test.difference))
    if not effects:
        return []
    panels = [
        Panel(EFFECT_WORDS[name].title, partial(_draw_by_size, of_effect))
        for name, of_effect in grouped(effects, lambda effect: effect.effect).items()
    ]
    measured = phrases.what_was_measured([column.first for column in columns])
    models = in_words(analysis.label for analysis in sized)
    note = f"{models} on {measured}. Lines are 95% intervals."
    return [Figure("size", "What each strategy does, against model size", note, panels)]


def curve_points(
    curves: Curves, columns: Sequence[Column], measure: Measure
) -> list[list[Estimate]]:
    """Give each series' figures, on one column or on the mean of several."""
    return [
        [
            measure.estimate([column.headline_of(run.label) for column in columns])
            for _, run in series.points
        ]
        for series in curves.series
    ]


def _draw_curve(curves: Curves, columns: Sequence[Column], measure: Measure, axes: Axes) -> None:
    points = curve_points(curves, columns, measure)
    for index, series in enumerate(curves.series):
        style = series_style(index)
        steps = [step for step, _ in series.points]
        values, lows, highs = values_and_bounds(points[index])
        axes.fill_between(steps, lows, highs, color=style["color"], alpha=0.16, linewidth=0)
        axes.plot(steps, values, **style, markersize=4, label=series.name)
    if base := curves.series[0].base:  # every series starts from it
        axes.plot(
            0, points[0][0].value, "o", color=INK, markersize=5, label=f"step 0: {base.label}"
        )
    finish_curve(axes, measure, columns)


def mark_chance(draw_line: Callable[..., Any], measure: Measure, columns: Sequence[Column]) -> None:
    """Draw what guessing gets, in the measures that have such a level."""
    chance = mean_chance([column.first for column in columns])
    if measure is ACCURACY:
        draw_line(chance, **_CHANCE_STYLE, label=f"chance, {chance:.1f}%")
    elif measure is GOLD_PROBABILITY:
        draw_line(chance / 100, **_CHANCE_STYLE, label=f"chance, {chance / 100:.3f}")


def finish_curve(axes: Axes, measure: Measure, columns: Sequence[Column]) -> None:
    """Mark chance, and name the axes."""
    mark_chance(axes.axhline, measure, columns)
    axes.set(xlabel="training step", ylabel=axis_title(measure))
    axes.locator_params(axis="x", nbins=4, integer=True)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.ticklabel_format(axis="y", useOffset=False)


def axis_title(measure: Measure) -> str:
    if measure is ACCURACY:
        return "accuracy (%)"
    return measure.title if measure.higher_is_better else f"{measure.title} (lower is better)"


def panel_title(columns: Sequence[Column]) -> str:
    """Name one column, or the mean of several."""
    if len(columns) > 1:
        return f"Mean of {len(columns)} benchmarks"
    (column,) = columns
    title = benchmark_title(column.first.benchmark)
    if lengths := window_lengths(column.headline_of(label) for label in column.cells):
        title += f", windows of {in_words(lengths)} tokens"
    return title


def curve_figure(curves: Curves, rows: Sequence[Sequence[Column]], name: str) -> Figure:
    """Draw every measure for each row, which is one column or the mean of several."""
    panels = []
    cells = []
    for columns in rows:
        cells += [column.first for column in columns]
        for measure in measures_of_all([column.first for column in columns]):
            if not columns[0].is_comparable_in(measure):
                continue
            draw = partial(_draw_curve, curves, columns, measure)
            panels.append(Panel(panel_title(columns), draw, inches=1.9))
    note = (
        f"{phrases.what_was_measured(cells)}. Bands are 95% intervals. Bits per byte say how "
        "unlikely the model finds the right answers, or a text."
    )
    return Figure(name, "Learning curves", note, panels)


def core_figure(curves: Curves, title: str, note: str) -> Figure:
    """Draw CORE, its corrected form, and the bits per byte that often show a change sooner."""
    comparison = curves.comparison
    cells = comparison.core_cells(comparison.analyses[0].label)
    columns = [column for column in comparison.columns if column.first in cells]
    panels = [
        Panel(title, partial(_draw_curve, curves, columns, measure), inches=1.9)
        for measure in (*CORE_MEASURES, BITS_PER_BYTE)
    ]
    return Figure("core-curve", "CORE over the training", note, panels)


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
        axes.vlines(spread.cells[0].chance, top, bottom, **_CHANCE_STYLE, label="chance")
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
    by_benchmark = grouped(rows, lambda row: benchmark_title(row.spread.cells[0].benchmark))
    panels = []
    for benchmark, its_rows in by_benchmark.items():
        # Each run is drawn on all of its own items, whose number can differ from another's.
        sizes = sorted({len(row.spread.cells[0]) for row in its_rows})
        title = f"{benchmark}, {in_words(phrases.counted(size, 'item') for size in sizes)}"
        panels.append(Panel(title, partial(_draw_wordings, its_rows), 0.2 + 0.4 * len(its_rows)))
    note = "Each dot is one wording of the prompt. Its height within a row means nothing."
    return [Figure("variants", "Accuracy under each wording", note, panels)]
