"""Quality against size: for quantisations in bytes, and for other models in parameters."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from zseval.analysis.compare.columns import Column
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.fidelity import distances, others_figure
from zseval.analysis.compare.pairs import Pair
from zseval.analysis.compare.sizes import are_one_model, has_quantised, parameters, weights_bytes
from zseval.analysis.compare.systems import System
from zseval.analysis.summaries.summary import scope_of
from zseval.kinds.divergence import DISTANCES, KL_DIVERGENCE
from zseval.kinds.measure import Measure
from zseval.report import phrases
from zseval.report.document import Figure, Panel
from zseval.report.figures.drawing import GREY, axis_title, mark_chance, series_style
from zseval.report.tables.card import size_unit
from zseval.stats.estimates import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDEST_PLAIN_AXIS = 20  # times the smallest size; past that, the axis is logarithmic


class _Point(NamedTuple):
    place: int  # of its system, which decides its colour
    name: str
    size: float
    figure: Estimate


def _draw_quality(
    points: Sequence[_Point], measure: Measure, columns: Sequence[Column], unit: str, axes: Axes
) -> None:
    by_size = sorted(points, key=lambda point: point.size)
    sizes = [point.size for point in by_size]
    axes.plot(sizes, [point.figure.value for point in by_size], color=GREY, linewidth=0.7)
    for place, name, size, figure in points:
        style = series_style(place)
        axes.plot(size, figure.value, **style, markersize=5, linestyle="", label=name)
        if figure.has_interval:
            axes.vlines(size, figure.low, figure.high, style["color"], alpha=0.6)
    mark_chance(axes.axhline, measure, columns)
    if sizes[-1] > _WIDEST_PLAIN_AXIS * sizes[0]:
        axes.set_xscale("log")
    axes.set(xlabel=unit, ylabel=axis_title(measure))
    axes.ticklabel_format(axis="y", useOffset=False)


def _sizes_and_unit(systems: Sequence[System]) -> tuple[list[float | None], str]:
    if has_quantised(systems) or are_one_model(systems):
        unit, unit_size = size_unit(systems)
        counts = list(map(weights_bytes, systems))
        unit = f"size of the weights ({unit})"
    else:
        counts = list(map(parameters, systems))
        unit, unit_size = "parameters (millions)", 1e6
    return [count / unit_size if count else None for count in counts], unit


def quality_figure(comparison: Comparison, name: str) -> list[Figure]:
    """Draw each summary and each KL divergence against size, if the models differ in size."""
    sizes, unit = _sizes_and_unit(comparison.systems)
    if len(set(filter(None, sizes))) < 2:
        return []

    figures = [(summary.measure, summary.columns) for summary in comparison.summaries]
    figures += [(KL_DIVERGENCE, [column]) for column in comparison.shared_columns]
    panels = []
    for measure, columns in figures:
        estimates = _figures_of_systems(comparison, measure, columns)
        points = [
            _Point(index, system.name, size, estimates[system])
            for index, (system, size) in enumerate(zip(comparison.systems, sizes, strict=True))
            if size and system in estimates
        ]
        if len(points) > 1:
            cells = [column.first for column in columns]
            where = scope_of(cells).removeprefix("on ")
            title = f"{phrases.capitalised(where)}, {phrases.items_of(cells)}"
            draw = partial(_draw_quality, points, measure, columns, unit)
            panels.append(Panel(title, draw, inches=2.1))
    note = (
        f"Vertical lines are {phrases.confidence(comparison.level)} intervals of the change from "
        f"{comparison.systems[0].name}."
    )
    return [Figure(name, "Quality against size", note, panels)]


def _figures_of_systems(
    comparison: Comparison, measure: Measure, columns: Sequence[Column]
) -> dict[System, Estimate]:
    """Give the figure of each system that is tested against the base, and of the base."""
    estimates = {}
    for pair in comparison.pairs:
        if measure in DISTANCES:
            changes = distances(
                Pair(pair.base, pair.other, list(columns)), measure, comparison.level
            )
        else:
            changes = list(filter(None, [pair.change(measure, columns)]))
        for change in changes:
            base = change.base.value
            estimates[pair.base] = Estimate(base, base, base, 0.0)
            estimates[pair.other] = others_figure(change)
    return estimates
