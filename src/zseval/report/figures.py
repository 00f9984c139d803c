"""The figures, as small panels: a page lays them out to fit a phone, and a file in a grid."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zseval.analysis.cells import Cell, mean_chance
from zseval.analysis.columns import Column, line_up
from zseval.analysis.curves import Curves
from zseval.analysis.diagnostics import choices, confidence_bins
from zseval.analysis.effects import EffectResult, study_effects
from zseval.analysis.measures import ACCURACY, MEASURES, Measure
from zseval.analysis.prompt_spread import PromptSpread
from zseval.analysis.run_analysis import Analysis
from zseval.analysis.statistics import Counts, Estimate, Verdict
from zseval.grouping import grouped
from zseval.models.info import ModelInfo
from zseval.names import unique_names
from zseval.prompts.rules import RULES
from zseval.report import phrases
from zseval.report.document import Figure, Panel
from zseval.report.vocabulary import EFFECT_WORDS, benchmark_title, family_title, method_title
from zseval.types import LETTERS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette. Markers differ too, so that nothing rests on colour alone.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
MARKERS = "osD^vP"
GREY, INK, PAPER = "#667080", "#1b2430", "#ffffff"  # the page swaps these in the dark
_LINE_AND_FILL = {
    Verdict.BETTER: (COLOURS[0], COLOURS[0]),
    Verdict.WORSE: (COLOURS[5], COLOURS[5]),
    Verdict.NOT_SIGNIFICANT: (GREY, PAPER),
}
_FEWEST_IN_A_JOINED_BIN = 10  # emptier bins are drawn, but are too noisy for the line
_LONGEST_NAME = 20  # characters, beside an axis
_SIZE_SUFFIX = re.compile(r"[-_](small|base|medium|large|xx?l|\d+(\.\d+)?[bm])\b.*", re.IGNORECASE)


def _style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def _legend_below(axes: Axes, columns: int = 2) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=columns, columnspacing=1)


def _draw_effect(results: Sequence[EffectResult], limits: tuple[float, float], axes: Axes) -> None:
    axes.axvline(0, color=GREY, linewidth=1)
    for row, result in enumerate(results):
        line, fill = _LINE_AND_FILL[result.test.verdict]
        difference = result.test.difference
        axes.hlines(row, difference.low, difference.high, line, linewidth=2)
        axes.plot(difference.value, row, "o", color=line, markerfacecolor=fill)
    names = [phrases.benchmark_name(result.first_cells)[:_LONGEST_NAME] for result in results]
    axes.set_yticks(range(len(results)), names)
    axes.set(ylim=(len(results) - 0.5, -0.5), xlim=limits, xlabel="points of accuracy")


def effect_figure(analysis: Analysis) -> Figure:
    results = analysis.effects.per_benchmark + analysis.effects.means
    longest_name = max(len(phrases.benchmark_name(result.first_cells)) for result in results)
    label_room = 0.06 + 0.02 * min(_LONGEST_NAME, longest_name)
    lowest = min(0, *(result.test.difference.low for result in results))
    highest = max(0, *(result.test.difference.high for result in results))
    panels = []
    for name, of_effect in grouped(results, lambda result: result.effect.name).items():
        draw = partial(_draw_effect, of_effect, (lowest - 1, highest + 1))
        panels.append(
            Panel(EFFECT_WORDS[name].title, draw, label_room, 0.9 + 0.24 * len(of_effect))
        )
    note = (
        "Lines are 95% intervals. A filled point is significant after allowing for the number of "
        "comparisons."
    )
    return Figure("forest", "What each strategy does to accuracy", note, panels)


def _draw_bias(cells: Sequence[Cell], titles: Sequence[str], axes: Axes) -> None:
    def shares(cell: Cell, chosen: Counts) -> list[float]:
        positions, shortest = choices(cell, chosen)
        return [*positions, shortest]

    right_answers = shares(cells[0], cells[0].gold)
    places, width = np.arange(len(right_answers)), 0.8 / len(cells)
    for index, cell in enumerate(cells):
        title = method_title(cell)
        colour = _style(titles.index(title))["color"]
        centres = places - 0.4 + width * (index + 0.5)
        axes.bar(centres, shares(cell, cell.predictions), width, color=colour, label=title)
    axes.hlines(
        right_answers, places - 0.45, places + 0.45, INK, linewidth=1.5, label="right answers"
    )
    axes.set_xticks(places, [*LETTERS[: len(places) - 1], "shortest"])
    axes.set(ylabel="% of items")
    _legend_below(axes)


def _draw_confidence(cells: Sequence[Cell], titles: Sequence[str], axes: Axes) -> None:
    axes.plot([0, 100], [0, 100], color=GREY, linestyle="--", linewidth=1)
    for cell in cells:
        confidence, correct, items = np.array(confidence_bins(cell)).T
        title = method_title(cell)
        style = _style(titles.index(title))
        is_joined = items >= _FEWEST_IN_A_JOINED_BIN
        line = (100 * confidence[is_joined], 100 * correct[is_joined])
        axes.plot(*line, **style, markersize=3, linewidth=1, label=title)
        axes.scatter(100 * confidence, 100 * correct, 5 + 90 * items / items.sum(), **style)
    axes.set(xlabel="confidence (%)", ylabel="correct (%)", xlim=(0, 104), ylim=(-4, 104))
    _legend_below(axes)


def diagnostic_figures(analysis: Analysis) -> list[Figure]:
    """Draw the paper's strategies, or else the first few methods."""
    candidates = [cell for cell in analysis.cells if cell.strategy] or analysis.shown_cells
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
        "Bars show how often each is picked, and the line how often it is the right answer.",
        panels(_draw_bias, drawn),
    )
    with_probabilities = [cell for cell in drawn if RULES[cell.method.rule].gives_logprobs]
    confidence = Figure(
        "reliability",
        "Is the model as often right as it is sure?",
        "A larger point has more items. Below the diagonal, the model is too sure.",
        panels(_draw_confidence, with_probabilities),
    )
    return [figure for figure in (bias, confidence) if figure.panels]


class _SizedEffect(NamedTuple):
    effect: str
    model_family: str
    parameters: int
    difference: Estimate


def _draw_by_size(effects: Sequence[_SizedEffect], axes: Axes) -> None:
    axes.axhline(0, color=GREY, linewidth=1)
    ascending = sorted(effects, key=lambda effect: effect.parameters)
    families = grouped(ascending, lambda effect: effect.model_family)
    for index, family in enumerate(sorted(families)):
        sizes = [effect.parameters for effect in families[family]]
        values, lows, highs, *_ = np.array([effect.difference for effect in families[family]]).T
        style = _style(index)
        axes.plot(sizes, values, **style, markersize=4, label=family)
        axes.vlines(sizes, lows, highs, style["color"], alpha=0.5)
    _legend_below(axes)
    axes.set(xscale="log", xlabel="parameters", ylabel="points of accuracy")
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
    sized = [a for a in analyses if a.info.step is None and a.info.model.parameters]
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
    note = f"{measured}. Lines are 95% intervals."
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
    for index, estimates in enumerate(curve_points(curves, columns, measure)):
        series, style = curves.series[index], _style(index)
        steps = [step for step, _ in series.points]
        values, lows, highs, *_ = np.array(estimates).T
        axes.fill_between(steps, lows, highs, color=style["color"], alpha=0.16, linewidth=0)
        axes.plot(steps, values, **style, markersize=4, label=series.name)
        if series.base and index == 0:
            name = series.base.label.rpartition("/")[2][:_LONGEST_NAME]
            axes.annotate(name, (0, values[0]), (4, 6), textcoords="offset points")
    if measure is ACCURACY:
        chance = mean_chance([column.first for column in columns])
        axes.axhline(chance, color=GREY, linestyle="--", linewidth=1, label="chance")
    axes.set(xlabel="training step")
    axes.locator_params(axis="x", nbins=5, integer=True)
    _legend_below(axes)


def curve_figure(curves: Curves, rows: Sequence[Sequence[Column]], name: str) -> Figure:
    """Draw every measure for each row, which is one column or the mean of several."""
    panels = []
    for columns in rows:
        for measure in MEASURES:
            title = phrases.capitalised(measure.title) + (", %" if measure is ACCURACY else "")
            if len(rows) > 1:
                title = f"{benchmark_title(columns[0].first.benchmark)}: {measure.title}"
            panels.append(Panel(title, partial(_draw_curve, curves, columns, measure)))
    measured = phrases.what_was_measured([column.first for columns in rows for column in columns])
    note = f"{measured}. Bands are 95% intervals. For bits per byte, lower is better."
    return Figure(name, "Learning curves", note, panels)


def _draw_wordings(rows: Mapping[str, tuple[int, PromptSpread]], axes: Axes) -> None:
    for row, (run_index, spread) in enumerate(rows.values()):
        # The dots are fanned out in a fixed order, so that equal accuracies do not hide each other.
        order = np.argsort([cell.method.format[::-1] for cell in spread.cells])
        heights = row + np.linspace(-0.22, 0.22, len(spread.cells))[order]
        axes.scatter(spread.accuracies, heights, 12, alpha=0.7, linewidths=0, **_style(run_index))
        if spread.usual:
            axes.vlines(spread.usual.accuracy, row - 0.35, row + 0.35, INK, linewidth=1.5)
        axes.vlines(spread.cells[0].chance, row - 0.5, row + 0.5, GREY, "--", linewidth=1)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="accuracy (%)")


def prompt_figure(analyses: Sequence[Analysis]) -> list[Figure]:
    rows_by_benchmark: dict[str, dict[str, tuple[int, PromptSpread]]] = {}
    short_labels = unique_names(analysis.label[-18:] for analysis in analyses)
    for run_index, analysis in enumerate(analyses):
        for spread in analysis.prompt_spreads:
            first = spread.cells[0]
            name = family_title(first)
            if len(analyses) > 1:
                name = f"{short_labels[run_index]}\n{name}"
            rows = rows_by_benchmark.setdefault(benchmark_title(first.benchmark), {})
            rows[name] = (run_index, spread)
    panels = [
        Panel(benchmark, partial(_draw_wordings, rows), 0.42, 0.9 + 0.4 * len(rows))
        for benchmark, rows in rows_by_benchmark.items()
    ]
    note = "The solid bar is the usual wording, and the dashed one is chance."
    return [Figure("variants", "A dot for each wording", note, panels)] if panels else []
