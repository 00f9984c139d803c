"""report.html: one file that needs no network."""

import base64
import gzip
import json
import os
from functools import cache
from pathlib import Path
from urllib.parse import quote

import jinja2

from zseval.report.browser import browser_data
from zseval.report.document import Figure, Panel, Report, Table
from zseval.store.folders import REPORT_FILE


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests.update(
        table=lambda block: isinstance(block, Table), figure=lambda block: isinstance(block, Figure)
    )
    environment.filters.update(svg=_svg)
    return environment


def _svg(panel: Panel) -> str:
    from zseval.report.canvas import as_svg  # matplotlib is slow to import

    return as_svg(panel)


def as_html(report: Report, folder: Path | None = None, parent: Path | None = None) -> bytes:
    """Given the `folder` that it will be in, it links to its runs' pages and to its `parent`'s."""

    def link(run: Path | None) -> str | None:
        if run is None or folder is None or run == folder:
            return None
        is_there = run == parent or (run / REPORT_FILE).exists()
        return (
            quote(Path(os.path.relpath(run / REPORT_FILE, folder)).as_posix()) if is_there else None
        )

    data = json.dumps(browser_data(report), separators=(",", ":")).encode()
    packed = base64.b64encode(gzip.compress(data, 7, mtime=0)).decode()
    page = _environment().get_template("report.html")
    return page.render(report=report, items=packed, link=link, parent=link(parent)).encode()


def as_fragment(report: Report) -> str:
    """The answer and its tables, for a notebook."""
    return _environment().get_template("fragment.html").render(report=report, link=lambda _: None)
