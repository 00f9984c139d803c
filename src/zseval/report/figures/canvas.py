"""Draw panels as inline SVG, or as a PDF or PNG for a paper.

The layout is worked out here, in inches from the top left corner. Matplotlib's own layout draws
everything twice, which would take most of a page's time.
"""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure as Canvas
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from zseval.report.document import Figure, Panel, one_line
from zseval.report.figures.drawing import GREY, INK, PAPER

_PANELS_IN_A_ROW = 3
_MAX_PNG_PIXELS = 30_000
_POINTS_PER_INCH = 72
# These lengths are in inches.
_PANEL_WIDTH = 3.5
_MARGIN = 0.1
_X_AXIS_HEIGHT = 0.48  # for its ticks and its label
_Y_LABEL_WIDTH = 0.22
_LEGEND_KEY_WIDTH = 0.45  # an entry's line or marker, and the gaps around it
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a user's $ is a dollar sign
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "zseval",
    "pdf.fonttype": 42,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("figure.facecolor", "axes.facecolor"), PAPER),
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.3,
}


class _Font(NamedTuple):
    points: float
    weight: str = "normal"
    colour: str = INK

    def height_of(self, text: str) -> float:
        return len(text.splitlines()) * 1.35 * self.points / _POINTS_PER_INCH


_FIGURE_TITLE = _Font(11, "bold")
_PANEL_TITLE = _Font(9, "bold")
_TICKS = _Font(9)
_LEGEND = _Font(8)
_NOTE = _Font(8, colour=GREY)


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a user's label may be in any script
        yield


@lru_cache(maxsize=1024)
def _width_of(text: str, font: _Font) -> float:
    """Measure a text's widest line."""
    properties = FontProperties(size=font.points, weight=font.weight)
    widths = [
        text_to_path.get_text_width_height_descent(line, properties, ismath=False)[0]
        for line in text.splitlines()
    ]
    return max(widths, default=0) / _POINTS_PER_INCH


def _wrapped(text: str, font: _Font, width: float) -> str:
    """Break a text into lines that are no wider than `width`."""
    text = wrapped = one_line(text)
    characters = len(text)
    while (wrapped_width := _width_of(wrapped, font)) > width and characters > 1:
        characters = max(1, int(characters * width / wrapped_width))
        wrapped = textwrap.fill(text, characters)
    return wrapped


def _fractions(canvas: Canvas, left: float, top: float) -> tuple[float, float]:
    """Turn a place in inches into matplotlib's fractions, which count from the bottom left."""
    return left / canvas.get_figwidth(), 1 - top / canvas.get_figheight()


def _write(canvas: Canvas, text: str, font: _Font, left: float, top: float) -> None:
    x, y = _fractions(canvas, left + _MARGIN, top)
    canvas.text(x, y, text, va="top", size=font.points, weight=font.weight, color=font.colour)


class _DrawnPanel:
    """A panel's title, its axes and its legend, one below the other."""

    def __init__(self, canvas: Canvas, panel: Panel) -> None:
        self._canvas = canvas
        self._axes = canvas.add_axes((0, 0, 1, 1))
        panel.draw(self._axes)
        text_width = _PANEL_WIDTH - 2 * _MARGIN
        self._title = _wrapped(panel.title, _PANEL_TITLE, text_width)
        self._axes_height = panel.inches

        handles, labels = self._axes.get_legend_handles_labels()
        self._legend = {  # what is drawn many times under one label gets one entry
            _wrapped(label, _LEGEND, text_width - _LEGEND_KEY_WIDTH): handle
            for label, handle in zip(labels, handles, strict=True)
        }
        widest_label = max((_width_of(label, _LEGEND) for label in self._legend), default=0)
        self._legend_columns = max(1, int(text_width / (widest_label + _LEGEND_KEY_WIDTH)))
        legend_lines = sum(len(label.splitlines()) for label in self._legend)
        legend_rows = math.ceil(legend_lines / self._legend_columns)

        self._axes_top = _MARGIN + _PANEL_TITLE.height_of(self._title) + _MARGIN
        self._legend_top = self._axes_top + self._axes_height + _X_AXIS_HEIGHT
        self.height = self._legend_top + legend_rows * _LEGEND.height_of("row") + _MARGIN

    def _y_axis_width(self) -> float:
        labels = [label.get_text() for label in self._axes.get_yticklabels()]
        width = max(_width_of(label, _TICKS) for label in labels) + 2 * _MARGIN
        return width + _Y_LABEL_WIDTH if self._axes.get_ylabel() else width

    def place(self, left: float, top: float) -> None:
        """Put it on the canvas, whose size must be final by now."""
        canvas = self._canvas
        _write(canvas, self._title, _PANEL_TITLE, left, top + _MARGIN)
        axes_top = top + self._axes_top
        # The ticks depend on the axes' height, so that is set before their labels are measured.
        x_end, y_end = _fractions(canvas, left + _PANEL_WIDTH - 2 * _MARGIN, axes_top)
        x_start, y_start = _fractions(canvas, left, axes_top + self._axes_height)
        self._axes.set_position((x_start, y_start, x_end - x_start, y_end - y_start))
        x_start += self._y_axis_width() / canvas.get_figwidth()
        self._axes.set_position((x_start, y_start, x_end - x_start, y_end - y_start))
        if self._legend:
            canvas.legend(
                list(self._legend.values()),
                list(self._legend),
                loc="upper center",
                bbox_to_anchor=_fractions(canvas, left + _PANEL_WIDTH / 2, top + self._legend_top),
                ncols=self._legend_columns,
                fontsize=_LEGEND.points,
            )


class _DrawnFigure:
    """A figure's title, its rows of panels and its note, one below the other."""

    def __init__(self, canvas: Canvas, figure: Figure, width: float) -> None:
        self._canvas = canvas
        self._title = _wrapped(figure.title, _FIGURE_TITLE, width - 3 * _MARGIN)
        self._note = _wrapped(figure.note, _NOTE, width - 3 * _MARGIN)
        panels = [_DrawnPanel(canvas, panel) for panel in figure.panels]
        starts = range(0, len(panels), _PANELS_IN_A_ROW)
        self._rows = [panels[start : start + _PANELS_IN_A_ROW] for start in starts]
        self._row_heights = [max(panel.height for panel in row) for row in self._rows]
        text_height = _FIGURE_TITLE.height_of(self._title) + _NOTE.height_of(self._note)
        self.height = text_height + sum(self._row_heights) + 2 * _MARGIN

    def place(self, top: float) -> None:
        _write(self._canvas, self._title, _FIGURE_TITLE, 0, top + _MARGIN)
        top += _MARGIN + _FIGURE_TITLE.height_of(self._title)
        for row, row_height in zip(self._rows, self._row_heights, strict=True):
            for column, panel in enumerate(row):
                panel.place(column * _PANEL_WIDTH, top)
            top += row_height
        _write(self._canvas, self._note, _NOTE, 0, top)


def sheet(figures: Sequence[Figure]) -> Canvas:
    """Draw figures one below the other, on a canvas that just holds them."""
    most_panels = max(len(figure.panels) for figure in figures)
    width = _PANEL_WIDTH * min(_PANELS_IN_A_ROW, most_panels)
    with _styled():
        canvas = Canvas()
        drawn_figures = [_DrawnFigure(canvas, figure, width) for figure in figures]
        canvas.set_size_inches(width, sum(drawn.height for drawn in drawn_figures))
        top = 0.0
        for drawn in drawn_figures:
            drawn.place(top)
            top += drawn.height
    return canvas


def as_svg(panel: Panel) -> str:
    """Draw one panel in the page's own colours, so that it follows the dark theme."""
    output = io.StringIO()
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    with _styled():
        canvas = Canvas()
        drawn = _DrawnPanel(canvas, panel)
        canvas.set_size_inches(_PANEL_WIDTH, drawn.height)
        drawn.place(0, 0)
        canvas.savefig(output, format="svg", metadata=no_metadata)
    svg = output.getvalue()
    for colour, name in ((INK, "ink"), (GREY, "soft"), (PAPER, "card")):
        svg = svg.replace(f": {colour}", f": var(--{name})")
    return svg[svg.index("<svg") :]


def as_pdf(figures: Sequence[Figure]) -> bytes:
    """Give each figure a page, so that LaTeX can include it by its number."""
    output = io.BytesIO()
    with _styled(), PdfPages(output) as pages:
        for figure in figures:
            pages.savefig(sheet([figure]))
    return output.getvalue()


def as_png(figures: Sequence[Figure]) -> bytes:
    output = io.BytesIO()
    with _styled():
        canvas = sheet(figures)
        canvas.savefig(output, format="png", dpi=min(150, _MAX_PNG_PIXELS / canvas.get_figheight()))
    return output.getvalue()
