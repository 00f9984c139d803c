"""report.html in a real browser."""

import shutil
from contextlib import contextmanager

import pytest
import scripted
from playwright.sync_api import sync_playwright
from tiny import INPUTS

from zseval.analysis.summary import analyse
from zseval.paper.study import STUDY
from zseval.report.html import as_html

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on the PATH")


@contextmanager
def opened(analyses, folder):
    """At a phone's width. On leaving, there must have been no error, dialog or request."""
    path = folder / "report.html"
    path.write_bytes(as_html(analyses))
    faults = []
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=offline)
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on(
            "request", lambda request: request.url != path.as_uri() and faults.append(request.url)
        )
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        browser.close()
    assert faults == []


def test_the_item_browser_filters_and_keeps_text_as_text(tmp_path):
    label = "</title><img src=x onerror=alert(2)>"
    (analysis,) = analyse(
        [scripted.record([INPUTS / "hostile-text.jsonl", "sample:copa"], label=label)], STUDY
    )
    right = {
        s: [x for cell in analysis.cells if cell.strategy == s for x in cell.correct]
        for s in ("ZS", "CA", "PE")
    }
    with opened([analysis], tmp_path) as page:
        assert page.inner_text("h1") == label
        headings = page.locator("h2").all_inner_texts()
        assert (headings[0], headings[-1]) == ("Findings", "Provenance")
        assert {"Effects", "Position and length bias", "Reliability"} < set(headings)
        page.click("article summary")
        page.wait_for_selector("article code")
        assert '"What does <script>alert(1)</script> show' in page.inner_text("article code")
        for name, before, after in (
            ("calibration fixed it", "ZS", "CA"),
            ("the prompt broke it", "PE", "ZS"),
        ):
            page.select_option("#filter", name)
            count = sum(b < a for b, a in zip(right[before], right[after], strict=True))
            assert page.inner_text("#count").startswith(f"{count} of 32 items")
            assert page.locator("article").count() == min(count, 5) > 0


def test_several_models_get_trends(tmp_path):
    sized = [scripted.record("sample:copa", scripted.noise(n), parameters=10**n) for n in (6, 7, 8)]
    stepped = [scripted.record("sample:copa", label=f"run/checkpoint-{n}", step=n) for n in (2, 10)]
    with opened(analyse(sized + stepped, STUDY), tmp_path) as page:
        assert page.locator(".trend h2").all_inner_texts() == [
            "Learning curves",
            "Effects against model size",
        ]
        assert page.locator(".trend svg").count() == 6
        assert page.locator("table.heat").count() == 5
