"""Photograph a report for the README: python docs/take_picture.py runs/gpt2/report.html"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
    page = browser.new_page(viewport={"width": 1080, "height": 590})
    page.goto(Path(sys.argv[1]).absolute().as_uri())
    page.screenshot(path=Path(__file__).with_name("report.png"))
