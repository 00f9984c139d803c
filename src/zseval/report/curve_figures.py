"""The learning curves of a series of checkpoints."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from zseval.analysis.columns import Column
from zseval.analysis.core import CORE_MEASURES
from zseval.analysis.curves import Curves
from zseval.analysis.measures import (
    BITS_PER_BYTE,
    Measure,
    measures_of_all,
)
from zseval.report import phrases
from zseval.report.document import Figure, Panel
from zseval.report.drawing import (
    INK,
    finish_curve,
    panel_title,
    series_style,
    values_and_bounds,
)
from zseval.stats.estimates import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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


def curve_figure(curves: Curves, rows: Sequence[Sequence[Column]], name: str) -> Figure:
    """Draw every measure for each row, which is one column or the mean of several."""
    panels = []
    cells = []
    for columns in rows:
        cells += [column.first for column in columns]
        for measure in measures_of_all([column.first for column in columns]):
            if not all(column.has_a_curve_in(measure) for column in columns):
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
    measures: list[Measure] = [*CORE_MEASURES]
    if all(column.has_a_curve_in(BITS_PER_BYTE) for column in columns):
        measures.append(BITS_PER_BYTE)
    panels = [
        Panel(title, partial(_draw_curve, curves, columns, measure), inches=1.9)
        for measure in measures
    ]
    return Figure("core-curve", "CORE over the training", note, panels)
