"""What the figures share: colours, markers, the line of chance, and the titles of axes."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from zseval.analysis.compare.columns import Column
from zseval.kinds.cell import mean_chance
from zseval.kinds.measure import Measure
from zseval.report.document import one_line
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
    if measure.chance_scale is not None:
        chance = measure.chance_scale * mean_chance([column.first for column in columns])
        label = f"chance, {chance:.{measure.decimals}f}{measure.sign}"
        draw_line(chance, **CHANCE_STYLE, label=label)


def finish_curve(axes: Axes, measure: Measure, columns: Sequence[Column]) -> None:
    """Mark chance, and name the axes."""
    mark_chance(axes.axhline, measure, columns)
    axes.set(xlabel="training step", ylabel=axis_title(measure))
    axes.locator_params(axis="x", nbins=4, integer=True)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.ticklabel_format(axis="y", useOffset=False)


def axis_title(measure: Measure) -> str:
    if measure.sign:
        return f"{measure.title} ({measure.sign})"
    return measure.title if measure.higher_is_better else f"{measure.title} (lower is better)"
