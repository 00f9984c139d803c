"""What the figures share: colours, markers, the line of chance, and the titles of axes."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from zseval.analysis.cells import mean_chance
from zseval.analysis.columns import Column
from zseval.analysis.measures import (
    ACCURACY,
    GOLD_PROBABILITY,
    Measure,
)
from zseval.names import in_words
from zseval.report.document import one_line
from zseval.report.perplexities import window_lengths
from zseval.report.vocabulary import benchmark_title
from zseval.stats.estimates import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette. Markers differ too, so that nothing rests on colour alone.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
MARKERS = "osD^vPX"  # one more than the colours, so that pairs of the two do not soon repeat
GREY, INK, PAPER = "#667080", "#1b2430", "#ffffff"  # the page swaps these in the dark
_TICK_LINE = 20  # characters in one line of a name beside an axis
CHANCE_STYLE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}


def series_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Name the rows of a panel from the top down. A long name takes two lines."""
    labels = [
        textwrap.fill(one_line(name), _TICK_LINE, max_lines=2, placeholder="…") for name in names
    ]
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)


def values_and_bounds(
    estimates: Sequence[Estimate],
) -> tuple[list[float], list[float], list[float]]:
    values = [estimate.value for estimate in estimates]
    lows = [estimate.low for estimate in estimates]
    highs = [estimate.high for estimate in estimates]
    return values, lows, highs


def mark_chance(draw_line: Callable[..., Any], measure: Measure, columns: Sequence[Column]) -> None:
    """Draw what guessing gets, in the measures that have such a level."""
    chance = mean_chance([column.first for column in columns])
    if measure is ACCURACY:
        draw_line(chance, **CHANCE_STYLE, label=f"chance, {chance:.1f}%")
    elif measure is GOLD_PROBABILITY:
        draw_line(chance / 100, **CHANCE_STYLE, label=f"chance, {chance / 100:.3f}")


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
