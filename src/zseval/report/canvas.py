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
from matplotlib.figure import Figure as Canvas
from matplotlib.figure import SubFigure

from zseval.report.document import Figure, Panel, one_line
from zseval.report.figures import GREY, INK, PAPER

_PANEL_WIDTH = 3.5  # inches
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
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("figure.facecolor", "axes.facecolor"), PAPER),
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
    axes.set_title(one_line(panel.title))
    panel.draw(axes)


def as_svg(panel: Panel) -> str:
    """Its margins are fixed, since measuring the text would take most of a page's time."""
    with _styled():
        canvas = Canvas((_PANEL_WIDTH, panel.inches))
        panel.draw(axes := canvas.add_subplot())
        canvas.text(0.02, 1 - 0.04 / panel.inches, one_line(panel.title), va="top", weight="bold")
        below = 0.9 if axes.get_legend() else 0.48
        canvas.subplots_adjust(
            panel.label_room, below / panel.inches, 0.97, 1 - 0.28 / panel.inches
        )
        output = io.StringIO()
        canvas.savefig(
            output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    svg = output.getvalue()
    for colour, name in ((INK, "ink"), (GREY, "soft"), (PAPER, "card")):
        svg = svg.replace(f": {colour}", f": var(--{name})")
    return svg[svg.index("<svg") :]


def _rows(figure: Figure) -> int:
    return math.ceil(len(figure.panels) / _COLUMNS)


def _fill(canvas: Canvas | SubFigure, figure: Figure) -> None:
    canvas.suptitle(figure.title, fontweight="bold")
    canvas.supxlabel(figure.note, fontsize=8, color=GREY)
    grid = canvas.add_gridspec(_rows(figure), min(_COLUMNS, len(figure.panels)))
    for place, panel in enumerate(figure.panels):
        _draw(panel, canvas.add_subplot(grid[place]))


def _page(figures: Sequence[Figure]) -> Canvas:
    heights = [
        max(panel.inches for panel in figure.panels) * _rows(figure) + 0.6 for figure in figures
    ]
    columns = min(_COLUMNS, max(2, *(len(figure.panels) for figure in figures)))
    canvas = Canvas((_PANEL_WIDTH * columns, sum(heights)), layout="constrained")
    parts = canvas.subfigures(len(figures), 1, squeeze=False, height_ratios=heights)
    for part, figure in zip(parts.flat, figures, strict=True):
        _fill(part, figure)
    return canvas


def as_pdf(figures: Sequence[Figure]) -> bytes:
    """One page per figure, so that LaTeX can include each by its number."""
    output = io.BytesIO()
    with _styled(), PdfPages(output) as pages:
        for figure in figures:
            pages.savefig(_page([figure]))
    return output.getvalue()


def as_png(figures: Sequence[Figure]) -> bytes:
    output = io.BytesIO()
    with _styled():
        canvas = _page(figures)
        canvas.savefig(output, format="png", dpi=min(150, _MAX_PNG_PIXELS / canvas.get_figheight()))
    return output.getvalue()
