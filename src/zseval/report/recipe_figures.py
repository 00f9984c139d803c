"""The figures of recipes: each seed beside its recipe's mean, and curves with a band."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from zseval.analysis.columns import Column, line_up_all, with_accuracy
from zseval.analysis.core import CORE_MEASURES
from zseval.analysis.measures import Measure
from zseval.analysis.recipes import Recipe, columns_of, headline_figure, shared_measures
from zseval.report import core_tables, phrases
from zseval.report.document import Figure, Panel
from zseval.report.drawing import (
    GREY,
    INK,
    axis_title,
    finish_curve,
    mark_chance,
    name_rows,
    panel_title,
    series_style,
    values_and_bounds,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINE_EXPLAINED = "The line through a recipe's mean is its 95% interval."
_INTERVALS_EXPLAINED = (
    "It covers the choice of both seeds and items. The recipes share their items, so two can "
    "differ significantly even where they overlap."
)


def overall_rows(columns: Sequence[Column]) -> list[list[Column]]:
    """Give the columns of each row of panels: all the accuracies as one mean, then each text."""
    accuracy_columns = with_accuracy(columns)
    texts = [[column] for column in columns if column not in accuracy_columns]
    return [accuracy_columns, *texts] if accuracy_columns else texts


def benchmark_rows(columns: Sequence[Column]) -> list[list[Column]]:
    """Give a row of panels for each benchmark that the overall rows have only in a mean."""
    accuracy_columns = with_accuracy(columns)
    return [[column] for column in accuracy_columns] if len(accuracy_columns) > 1 else []


def _what_was_measured(rows: Sequence[Sequence[Column]]) -> str:
    return phrases.what_was_measured([column.first for columns in rows for column in columns])


def _draw_seeds(
    recipes: Sequence[Recipe], columns: Sequence[Column], measure: Measure, axes: Axes
) -> None:
    for row, recipe in enumerate(recipes):
        figure = headline_figure(recipe, measure, columns)
        # The seeds are fanned out above the mean, so that equal ones do not hide each other.
        heights = row + np.linspace(-0.32, -0.04, len(recipe.runs))
        axes.scatter(figure.seed_values, heights, 16, linewidths=0, **series_style(row))
        below = row + 0.2
        axes.hlines(below, figure.estimate.low, figure.estimate.high, INK, linewidth=1.5)
        axes.plot(figure.mean, below, "|", color=INK, markersize=9, markeredgewidth=2)
    axes.scatter([], [], 16, GREY, linewidths=0, label="one seed")
    axes.plot([], [], "|-", color=INK, markersize=9, markeredgewidth=2, label="mean")
    mark_chance(axes.axvline, measure, columns)
    name_rows(axes, [recipe.name for recipe in recipes])
    axes.set(xlabel=axis_title(measure))
    axes.locator_params(axis="x", nbins=4)
    axes.ticklabel_format(axis="x", useOffset=False)


def _seed_panel(
    title: str, recipes: Sequence[Recipe], columns: Sequence[Column], measure: Measure
) -> Panel:
    draw = partial(_draw_seeds, recipes, columns, measure)
    return Panel(title, draw, inches=0.2 + 0.5 * len(recipes))


def seed_figures(
    recipes: Sequence[Recipe], rows: Sequence[Sequence[Column]], name: str, when: str
) -> list[Figure]:
    """Draw every measure for each row, with a point for each seed."""
    panels = []
    for columns in rows:
        for measure in shared_measures(recipes, columns):
            panels.append(_seed_panel(panel_title(columns), recipes, columns, measure))
    if not panels:
        return []
    note = f"{_what_was_measured(rows)}{when}. {_LINE_EXPLAINED} {_INTERVALS_EXPLAINED}"
    return [Figure(name, "Each seed, and its recipe's mean", note, panels)]


def core_figures(recipes: Sequence[Recipe], columns: Sequence[Column], when: str) -> list[Figure]:
    """Draw each seed's CORE, if there are columns of its tasks."""
    if not columns:
        return []
    cells = [column.first for column in columns]
    title = core_tables.tasks_in_words(cells)
    panels = [_seed_panel(title, recipes, columns, measure) for measure in CORE_MEASURES]
    note = f"{core_tables.what_was_measured(cells)}{when}. {_LINE_EXPLAINED} {_INTERVALS_EXPLAINED}"
    return [Figure("core-seeds", "Each seed's CORE, and its recipe's mean", note, panels)]


def _at_every_step(recipes: Sequence[Recipe]) -> list[Recipe]:
    return [at_step for recipe in recipes for at_step in recipe.at_each_step.values()]


def curve_columns(recipes: Sequence[Recipe]) -> list[Column]:
    """Line up the runs of every step, and give the columns that all of them have."""
    at_steps = _at_every_step(recipes)
    runs = [run for at_step in at_steps for run in at_step.runs]
    return columns_of(at_steps, line_up_all(runs))


def _draw_curves(
    recipes: Sequence[Recipe], columns: Sequence[Column], measure: Measure, axes: Axes
) -> None:
    for index, recipe in enumerate(recipes):
        if not recipe.at_each_step:
            continue
        steps = list(recipe.at_each_step)
        figures = [headline_figure(one, measure, columns) for one in recipe.at_each_step.values()]
        means, lows, highs = values_and_bounds([figure.estimate for figure in figures])
        style = series_style(index)
        colour = style["color"]
        axes.fill_between(steps, lows, highs, color=colour, alpha=0.16, linewidth=0)
        axes.plot(steps, [f.seed_values for f in figures], color=colour, linewidth=0.6, alpha=0.7)
        label = f"{recipe.name}, mean of {len(recipe.runs)} seeds"
        axes.plot(steps, means, **style, markersize=4, linewidth=1.8, label=label)
    finish_curve(axes, measure, columns)


def curve_figures(
    recipes: Sequence[Recipe], rows: Sequence[Sequence[Column]], name: str
) -> list[Figure]:
    """Draw every measure for each row over the steps, with a band around each recipe's mean."""
    panels = []
    for columns in rows:
        for measure in shared_measures(_at_every_step(recipes), columns):
            draw = partial(_draw_curves, recipes, columns, measure)
            panels.append(Panel(panel_title(columns), draw, inches=1.9))
    if not panels:
        return []
    note = (
        f"{_what_was_measured(rows)}. A thin line is one seed, and a band is the 95% interval of "
        f"a recipe's mean. {_INTERVALS_EXPLAINED}"
    )
    return [Figure(name, "Learning curves", note, panels)]
