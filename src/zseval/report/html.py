"""report.html: one file that needs no network."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from zseval.analysis.summary import Analysis, version_notes
from zseval.report import tables
from zseval.report.browser import browser_data
from zseval.report.findings import caveats, findings, method_note

# Past this many models the page keeps tables and trends; each run's own report has the rest.
MAX_DETAILED_RUNS = 4
_LEAST_HEAT_RANGE = 20  # points; on a narrower scale, noise would look like a finding


def _heat(table: tables.Table, figure: str) -> float:
    """How far a figure lies above its table's lowest, from 0 to 1."""
    figures = [float(cell) for row in table.rows for cell in row[1:] if cell != "-"]
    return round(
        (float(figure) - min(figures)) / max(max(figures) - min(figures), _LEAST_HEAT_RANGE), 2
    )


def as_html(analyses: Sequence[Analysis]) -> bytes:
    from zseval.report import drawing, figures  # matplotlib is slow to import

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    detailed = analyses if len(analyses) <= MAX_DETAILED_RUNS else []
    page = environment.get_template("report.html").render(
        analyses=analyses,
        detailed=detailed,
        browser=browser_data(detailed),
        tables=tables,
        figures=figures,
        svg=drawing.as_svg,
        heat=_heat,
        findings=findings,
        caveats=caveats,
        version_notes=version_notes(analyses),
        method_note=method_note,
    )
    return page.encode()
