"""Opens report.html in a real browser, from a file on disk."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from zseval.analysis.run.analysis import analyse
from zseval.report.render.html import as_html
from zseval.report.reports import run_report


@pytest.fixture(scope="module")
def browser():
    programs = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    chromium = next(filter(None, programs), None)
    if chromium is None:
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def opened(browser):
    """Open the page of some runs, or a page that is already written, at a phone's size.

    By the end there must have been no error, dialog or request, and no sideways scrolling.
    """
    page = browser.new_page(viewport={"width": 390, "height": 720})
    page.set_default_timeout(10_000)
    faults = []

    def on_console(message):
        if message.type == "error":
            faults.append(message.text)

    def on_request(request):
        if not request.url.startswith(("file:", "blob:")):
            faults.append(request.url)

    def on_dialog(dialog):
        faults.append(dialog.message)
        dialog.dismiss()

    page.on("console", on_console)
    page.on("request", on_request)
    page.on("dialog", on_dialog)
    page.on("pageerror", lambda error: faults.append(str(error)))

    def open_page(*records, path=Path("report.html"), without_figures=True):
        if records:
            report = run_report(analyse(records))
            if without_figures:  # those in the sections take most of the time to write
                sections = [
                    s for s in report.sections if s.name not in ("diagnostics", "study", "size")
                ]
                report = replace(report, sections=sections)
            path.write_bytes(as_html(report))
        page.goto("about:blank")
        page.goto(path.absolute().as_uri())
        page.wait_for_selector("article")
        return page

    yield open_page
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()
    assert faults == []
