"""report.html: one file that needs no network."""

import base64
import gzip
import json
import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import quote

import jinja2

from zseval.report.document import Entry, Figure, Panel, Report, Table
from zseval.report.phrases import confidence, joined
from zseval.report.render.browser import ItemBrowser
from zseval.report.render.table_shapes import INTERVAL
from zseval.store.folders import REPORT_FILE

_COMMAND = re.compile(r"`(zseval [^`]*)`")  # splitting at it makes every second piece a command


@dataclass(frozen=True)
class _Links:
    """Finds where a page's entries lead. Without a folder or a browser, they lead nowhere."""

    folder: Path | None = None  # that the page will be in
    browser: ItemBrowser | None = None

    def to_page_in(self, folder: Path | None) -> str | None:
        if folder is None or self.folder is None or folder == self.folder:
            return None
        return quote(Path(os.path.relpath(folder / REPORT_FILE, self.folder)).as_posix())

    def to_run(self, run: Path | None) -> str | None:
        has_page = run is not None and (run / REPORT_FILE).exists()
        return self.to_page_in(run) if has_page else None

    def of_entry(self, entry: Entry) -> str | None:
        if entry.items and self.browser:
            return self.browser.address(entry.items)
        return self.to_run(entry.run)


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
    environment.filters.update(
        svg=_svg, sentences=_sentences, full_note=_full_note, split_at_commands=_COMMAND.split
    )
    return environment


def _svg(panel: Panel) -> str:
    from zseval.report.figures.canvas import as_svg  # matplotlib is slow to import

    return as_svg(panel)


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=\.) (?=\S)", text)


def _full_note(table: Table) -> str:
    """Add to a table's note what the page's own marks mean."""
    entries = [entry for row in table.entries for entry in row]
    sentences = [table.key_to_bold]
    share = confidence(table.level)
    if share not in table.note and any(INTERVAL.fullmatch(entry.detail) for entry in entries):
        sentences.append(f"The ranges in small type are {share} intervals.")
    return joined([*sentences, table.note])


def as_html(report: Report, folder: Path | None = None, parent: Path | None = None) -> bytes:
    """Write the page. Given the `folder` that it will be in, it links to its runs' pages.

    `parent` is the folder of runs to link back to, whose page may not be written yet.
    """
    browser = ItemBrowser(report)
    links = _Links(folder, browser)
    data = json.dumps(browser.data(), separators=(",", ":")).encode()
    page = _environment().get_template("report.html")
    return page.render(
        report=report,
        browser=browser,
        packed_data=base64.b64encode(gzip.compress(data, 7, mtime=0)).decode(),
        links=links,
        parent_page=links.to_page_in(parent),
        links_to_runs=any(links.to_run(run.record.folder) for run in report.analyses),
    ).encode()


def as_fragment(report: Report) -> str:
    """Write the answer and its tables, for a notebook."""
    return _environment().get_template("fragment.html").render(report=report, links=_Links())
