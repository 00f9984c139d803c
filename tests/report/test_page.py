"""report.html in a real browser, from a file on disk."""

import json
import re
import shutil
from pathlib import Path

import pytest
import scripted
from playwright.sync_api import expect, sync_playwright
from tiny import INPUTS

from zseval.analysis.run_analysis import analyse
from zseval.report.browser import browser_data
from zseval.report.exports import only
from zseval.report.html import as_html
from zseval.report.reports import run_report
from zseval.store.run_files import write_record

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = [
    pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on the PATH"),
    pytest.mark.xdist_group("browser"),
]
SIZES = [(1280, 800), (390, 720)]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=offline)


@pytest.fixture
def opened(browser):
    """By the end there must have been no error, dialog or request, and no sideways scrolling."""
    page, faults = browser.new_page(viewport={"width": 390, "height": 720}), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on(
        "request",
        lambda request: request.url.startswith(("file:", "blob:")) or faults.append(request.url),
    )
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))

    def open_(*records, path=Path("report.html")):
        if records:
            path.write_bytes(as_html(run_report(analyse(records))))
        page.goto(path.absolute().as_uri())
        page.wait_for_selector("article")
        return page

    yield open_
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()
    assert faults == []


def assert_on_first_screen(page, *selectors):
    for width, height in SIZES:
        page.set_viewport_size({"width": width, "height": height})
        for selector in ("#answer", *selectors):
            box = page.locator(selector).first.bounding_box()
            assert box["y"] + box["height"] <= height, selector
            assert box["x"] + box["width"] <= width, selector


def quiz(right, label="model", count=60, rules="sum", **settings):
    return scripted.record(
        scripted.questions(range(count)),
        scripted.right_on(right),
        "cloze",
        rules,
        label,
        **settings,
    )


def test_one_model_opens_with_its_best_strategy(opened):
    page = opened(scripted.record())
    assert_on_first_screen(page, "#lead tbody tr:last-child")
    rows = page.locator("#lead tbody tr")
    assert [rows.nth(at).locator("td.best").count() > 0 for at in range(6)] == [True] * 5 + [False]
    assert "Engineered prompt" in page.inner_text("#lead thead")
    assert "would show about" not in page.inner_text("body")
    page.goto(f"{page.url}#tests")
    expect(page.locator("#tests")).to_contain_text("would show about", use_inner_text=True)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_two_models_open_with_one_table_and_their_differing_items(opened):
    page = opened(quiz(range(30), "old"), quiz(range(5, 55), "new"))
    assert page.inner_text("#answer").startswith("new is significantly more accurate than old")
    assert_on_first_screen(page, ".comparison tbody tr td")
    assert "+33.3" in page.inner_text("#lead .comparison")
    for name, count in (("differ", 30), ("fixed", 25), ("broken", 5)):
        page.select_option("[name=show]", name)
        assert page.inner_text("#count").startswith(f"{count} of 60")
    assert page.locator("article").first.locator("th").all_inner_texts()[1:] == [
        "old, cloze",
        "new, cloze",
    ]


def test_the_address_holds_the_state_and_back_keeps_it(opened):
    page = opened(quiz(range(30), "old"), quiz(range(60), "new"))
    page.select_option("[name=a]", "new, cloze")
    page.fill("[name=q]", "question 4")
    cards, address = page.inner_text("#list"), page.url
    for leave in (
        lambda: (page.goto("about:blank"), page.go_back()),
        lambda: (page.goto("about:blank"), page.goto(address)),
    ):
        leave()
        page.wait_for_selector("article")
        assert (page.input_value("[name=a]"), page.inner_text("#list")) == ("new, cloze", cards)
    page.click("article >> nth=1 >> a")
    expect(page.locator("article")).to_have_count(1)
    page.reload()
    expect(page.locator("article")).to_contain_text("Question 14?")


def test_checkpoints_open_with_the_curve_from_the_base_and_link_both_ways(opened, zseval):
    write_record(quiz(range(50), "zero"), Path("all/zero"))
    for step in (10, 20, 30, 40, 50):
        write_record(quiz(range(step), f"t/checkpoint-{step}", step=step), Path(f"all/{step}"))
    for folder in ("all/10", "all", "all/10"):
        zseval("report", folder)
    page = opened(path=Path("all/report.html"))
    assert_on_first_screen(page, ".curve svg")
    assert page.locator(".curve svg").count() == 3
    assert "zero" in page.locator(".curve svg").first.text_content()
    assert page.locator(".steps tbody td:first-child").all_inner_texts()[:2] == [
        "zero",
        "t/checkpoint-10",
    ]
    assert page.locator(".steps tbody tr").first.locator("small").count() == 3
    page.click("text=t/checkpoint-10")
    expect(page.locator("h1")).to_have_text("t/checkpoint-10")
    page.click("text=All runs")
    expect(page.locator("h1")).to_have_text("t")


def test_a_grid_names_its_best_its_ties_and_its_terms(opened):
    record = scripted.record(scripted.questions(range(6)), lambda _, text: -1.0, "all", "all")
    page = opened(record)
    assert re.search(r"Zero-shot \(\d+ more tied\)", page.inner_text("#lead"))
    assert "averages over the rotations" in page.text_content("#grid")
    assert page.locator("article").first.locator("th").count() == 3
    assert page.locator("article").first.inner_text().count("tie") == 4


def test_search_finds_and_marks(opened):
    texts = [
        "Is water wet?",
        "Which month is sunny?",
        "Crème or milk?",
        "My friend's hat?",
        "Ask for water.",
    ]
    rows = [
        {"id": f"x-{at}7", "question": text, "choices": ["yes", "no"], "answer": "A"}
        for at, text in enumerate(texts)
    ]
    page = opened(scripted.record(rows, formats="cloze"))
    for words, marks in (
        ("water ", ["water"] * 2),
        ("sunny month", ["month", "sunny"]),
        ("creme", ["Crème"]),
        ("friend\u2019s", ["friend's"]),
        ("x-37", ["x-37"]),
    ):
        page.fill("[name=q]", words)
        assert page.locator("mark").all_inner_texts() == marks


def test_paging_by_keyboard_keeps_the_focus(opened):
    page = opened(quiz((), count=65))
    page.focus("#next")
    for _ in range(4):
        page.keyboard.press("Enter")
    assert (page.locator("article").count(), page.evaluate("document.activeElement.id")) == (
        5,
        "next",
    )
    page.fill("#page", "2")
    page.keyboard.press("Enter")
    assert "Question 20?" in page.locator("article").first.inner_text()
    assert page.url.endswith("page=2")


def test_close_scores_differ_on_the_page_and_text_stays_text(opened):
    label = "</title><img src=x onerror=alert(2)>"
    scores = iter([-2.031, -2.030] * 9)
    page = opened(
        scripted.record(
            INPUTS / "hostile-text.jsonl", lambda *_: next(scores), "cloze", "sum", label
        )
    )
    assert page.inner_text("h1") == label
    assert {"-2.031", "-2.030"} <= set(page.locator("article").first.inner_text().split())
    page.click("article summary")
    expect(page.locator("article code").first).to_contain_text(
        "What does <script>alert(1)</script> show"
    )


def test_shared_text_is_stored_once():
    def size(**settings):
        return len(
            json.dumps(
                browser_data(
                    run_report([scripted.analysed("sample:siqa", None, "cloze", **settings)])
                )
            )
        )

    assert size() < size(shots=5) < 1.5 * size()


def test_models_of_several_sizes_get_a_trend():
    sized = [scripted.record("sample:copa", scripted.noise(n), parameters=10**n) for n in (6, 7, 8)]
    assert as_html(only(run_report(analyse(sized)), "size")).count(b"<svg") == 5
