"""Learning curves, and each seed beside its recipe's mean."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from zseval.analysis.compare.columns import Column, line_up, loss_columns, with_accuracy
from zseval.analysis.compare.curves import Series
from zseval.analysis.compare.systems import System, runs_of, shared_measures
from zseval.analysis.run.analysis import Analysis
from zseval.analysis.summaries import summaries_of
from zseval.analysis.summaries.summary import Summary, plain_summary
from zseval.kinds.loss import LOSS
from zseval.kinds.measure import ACCURACY, BITS_PER_BYTE, Measure
from zseval.report.document import Figure, Panel
from zseval.report.figures.drawing import (
    GREY,
    INK,
    axis_title,
    finish_curve,
    mark_chance,
    name_rows,
    series_style,
    values_and_bounds,
)
from zseval.report.phrases import capitalised, what_was_measured
from zseval.report.vocabulary import measures_explained

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SEEDS_INTERVALS_EXPLAINED = (
    "It covers the choice of both seeds and items. The recipes share their items, so two can "
    "differ significantly even where they overlap."
)


def summary_rows(columns: Sequence[Column]) -> list[Summary]:
    """Give what each row of panels is of."""
    return [summary for summary in summaries_of(columns) if summary.is_told]


def loss_rows(analyses: Sequence[Analysis]) -> list[Summary]:
    return [plain_summary(LOSS, [column]) for column in loss_columns(analyses)]


def benchmark_rows(columns: Sequence[Column]) -> list[Summary]:
    """Give a row of panels for each benchmark that the summaries have only in a mean."""
    of_accuracy = with_accuracy(columns)
    if len(of_accuracy) < 2:
        return []
    return [plain_summary(ACCURACY, [column]) for column in of_accuracy]


def curve_columns(all_series: Sequence[Series]) -> list[Column]:
    """Line up the runs of every step, and give the columns that all of them have."""
    runs = runs_of([system for series in all_series for system in series.systems])
    return [column for column in line_up(runs) if len(column.cells) == len(runs)]


def _is_in(system: System, columns: Sequence[Column]) -> bool:
    """A trainer may give a loss at some steps only."""
    return all(column.holds(*system.labels) for column in columns)


def _measures_of(row: Summary, systems: Sequence[System]) -> list[Measure]:
    of_cells = shared_measures([one for one in systems if _is_in(one, row.columns)], row.columns)
    if not row.own_measures:
        return of_cells
    return row.own_measures + [measure for measure in of_cells if measure is BITS_PER_BYTE]


def _panel_title(row: Summary) -> str:
    return capitalised(row.place.removeprefix("on "))


def _what_was_measured(rows: Sequence[Summary], measures: Sequence[Measure]) -> str:
    cells = list(dict.fromkeys(cell for row in rows for cell in row.cells))
    return f"{what_was_measured(cells)}. {measures_explained(measures, cells)}".strip()


def _draw_curves(
    all_series: Sequence[Series], columns: Sequence[Column], measure: Measure, axes: Axes
) -> None:
    for index, series in enumerate(all_series):
        style = series_style(index)
        colour = style["color"]
        points = [(step, system) for step, system in series.points if _is_in(system, columns)]
        if not points:
            continue
        steps = [step for step, _ in points]
        results = [system.result(measure, columns) for _, system in points]
        values, lows, highs = values_and_bounds([result.estimate for result in results])
        axes.fill_between(steps, lows, highs, color=colour, alpha=0.16, linewidth=0)
        label = series.name
        if results[0].has_seeds:
            seed_values = [result.seed_values for result in results]
            axes.plot(steps, seed_values, color=colour, linewidth=0.6, alpha=0.7)
            label += f", mean of {len(seed_values[0])} seeds"
        axes.plot(steps, values, **style, markersize=4, label=label)
    base = all_series[0].base  # every series starts from it
    if base and _is_in(base, columns):
        value = base.result(measure, columns).value
        axes.plot(0, value, "o", color=INK, markersize=5, label=f"step 0: {base.name}")
    finish_curve(axes, measure, columns)


def curve_figure(all_series: Sequence[Series], rows: Sequence[Summary], name: str) -> Figure:
    """Draw every measure for each row over the steps."""
    systems = [system for series in all_series for _, system in series.points]
    panels = []
    measures = []
    for row in rows:
        for measure in _measures_of(row, systems):
            draw = partial(_draw_curves, all_series, row.columns, measure)
            panels.append(Panel(_panel_title(row), draw, inches=1.9))
            measures.append(measure)
    note = f"{_what_was_measured(rows, measures)} A band is a 95% interval."
    if any(len(system.runs) > 1 for system in systems):
        note += f" {_SEEDS_INTERVALS_EXPLAINED} A thin line is one seed."
        if any(len(system.runs) == 1 for system in systems):
            note += " The band of a recipe with one seed covers only the choice of items."
    return Figure(name, "Learning curves", note, panels)


def _draw_seeds(
    recipes: Sequence[System], columns: Sequence[Column], measure: Measure, axes: Axes
) -> None:
    for row, recipe in enumerate(recipes):
        result = recipe.result(measure, columns)
        # The seeds are fanned out above the mean, so that equal ones do not hide each other.
        heights = row + np.linspace(-0.32, -0.04, len(recipe.runs))
        axes.scatter(result.seed_values, heights, 16, linewidths=0, **series_style(row))
        below = row + 0.2
        axes.hlines(below, result.estimate.low, result.estimate.high, INK, linewidth=1.5)
        axes.plot(result.value, below, "|", color=INK, markersize=9, markeredgewidth=2)
    axes.scatter([], [], 16, GREY, linewidths=0, label="one seed")
    axes.plot([], [], "|-", color=INK, markersize=9, markeredgewidth=2, label="mean")
    mark_chance(axes.axvline, measure, columns)
    name_rows(axes, [recipe.name for recipe in recipes])
    axes.set(xlabel=axis_title(measure))
    axes.locator_params(axis="x", nbins=4)
    axes.ticklabel_format(axis="x", useOffset=False)


def seed_figure(recipes: Sequence[System], rows: Sequence[Summary], name: str) -> Figure:
    """Draw every measure for each row, with a point for each seed."""
    panels = []
    measures = []
    for row in rows:
        for measure in _measures_of(row, recipes):
            draw = partial(_draw_seeds, recipes, row.columns, measure)
            panels.append(Panel(_panel_title(row), draw, inches=0.2 + 0.5 * len(recipes)))
            measures.append(measure)
    steps = {recipe.step for recipe in recipes}
    when = f", at step {steps.pop():,}" if len(steps) == 1 and None not in steps else ""
    note = (
        f"{_what_was_measured(rows, measures)} The line through a recipe's mean is its 95% "
        f"interval. {_SEEDS_INTERVALS_EXPLAINED}"
    )
    return Figure(name, f"Each seed, and its recipe's mean{when}", note, panels)
