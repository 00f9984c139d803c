"""Draw panels as inline SVG, or as a PDF or PNG for a paper."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure, SubFigure

from zseval.report.figures import GREY, Panel, Section

_PANEL_INCHES = (3.5, 2.6)
_COLUMNS = 3
_MAX_PNG_PIXELS = 30_000
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a user's $ is a dollar sign
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "zseval",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 1.2,
    "legend.handletextpad": 0.4,
}


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # from users' own labels
        yield


def _draw(panel: Panel, axes: Axes) -> None:
    axes.set_title(panel.title)
    panel.draw(axes)


def as_svg(panel: Panel) -> str:
    with _styled():
        figure = Figure(_PANEL_INCHES, layout="constrained")
        _draw(panel, figure.add_subplot())
        output = io.StringIO()
        figure.savefig(
            output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    svg = output.getvalue()
    return svg[svg.index("<svg") :]


def _rows(section: Section) -> int:
    return math.ceil(len(section.panels) / _COLUMNS)


def _fill(figure: Figure | SubFigure, section: Section) -> None:
    figure.suptitle(section.title, fontweight="bold")
    figure.supxlabel(section.caption, fontsize=8, color=GREY)
    grid = figure.add_gridspec(_rows(section), min(_COLUMNS, len(section.panels)))
    for place, panel in enumerate(section.panels):
        _draw(panel, figure.add_subplot(grid[place]))


def _page(sections: Sequence[Section]) -> Figure:
    heights = [_PANEL_INCHES[1] * _rows(section) + 0.6 for section in sections]
    columns = min(_COLUMNS, max(2, *(len(section.panels) for section in sections)))
    figure = Figure((_PANEL_INCHES[0] * columns, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(sections), 1, squeeze=False, height_ratios=heights)
    for part, section in zip(parts.flat, sections, strict=True):
        _fill(part, section)
    return figure


def as_pdf(sections: Sequence[Section]) -> bytes:
    """One page per section, so that LaTeX can include each by its number."""
    output = io.BytesIO()
    with _styled(), PdfPages(output) as pages:
        for section in sections:
            pages.savefig(_page([section]))
    return output.getvalue()


def as_png(sections: Sequence[Section]) -> bytes:
    output = io.BytesIO()
    with _styled():
        figure = _page(sections)
        figure.savefig(output, format="png", dpi=min(150, _MAX_PNG_PIXELS / figure.get_figheight()))
    return output.getvalue()
