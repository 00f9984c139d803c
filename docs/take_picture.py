"""Photograph a report for docs/runs.md: python docs/take_picture.py runs/gpt2/report.html"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

WIDTH = 1080
MARGIN = 8  # pixels

with sync_playwright() as playwright:
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
    page = browser.new_page(viewport={"width": WIDTH, "height": 800})
    page.goto(Path(sys.argv[1]).absolute().as_uri())
    # The picture ends below the answer's table, however tall that is.
    lead = page.locator("#lead").bounding_box()
    page.set_viewport_size({"width": WIDTH, "height": int(lead["y"] + lead["height"]) + MARGIN})
    page.screenshot(path=Path(__file__).with_name("report.png"))
