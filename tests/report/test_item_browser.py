"""The page's list of items: its filters, its search and its address."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import scripted
from playwright.sync_api import expect
from tiny import INPUTS

from zseval.analysis.run.analysis import analyse
from zseval.report.render.browser import ItemBrowser
from zseval.report.render.html import as_html
from zseval.report.reports import run_report
from zseval.report.tables.pair import pair_table
from zseval.report.vocabulary import method_title

pytestmark = pytest.mark.xdist_group("browser")


def quiz(right, label="model", numbers=range(60), **sets):
    benchmarks = {name: scripted.questions(n) for name, n in (sets or {"quiz": numbers}).items()}
    return scripted.record(benchmarks, scripted.right_on(right), "cloze", "sum", label)


def found(page, show):
    page.select_option("[name=show]", show)
    return re.match(r"\d+ of \d+", page.inner_text("#count")).group()


def choices(page, name):
    return page.locator(f"[name={name}] option").all_text_contents()


def test_filters_are_named_after_the_models(opened):
    page = opened(quiz(range(30), "old"), quiz(range(5, 55), "new"))
    assert {"fixed by new", "broken by new"} <= set(choices(page, "show"))
    counts = [found(page, show) for show in ("differ", "fixed", "broken", "wrong")]
    assert counts == ["30 of 60", "25 of 60", "5 of 60", "5 of 60"]
    first = page.locator("article").first
    assert first.locator("th").all_inner_texts() == ["Option", "old\ncloze", "new\ncloze"]
    assert "A. right the right answer" in first.inner_text()
    page.select_option("[name=base]", "new")
    assert (page.input_value("[name=other]"), found(page, "fixed")) == ("old", "5 of 60")


def test_each_count_leads_to_that_many_items(opened):
    old = quiz({*range(30), *range(100, 110)}, "old", law=range(60), art=range(100, 130))
    new = quiz({*range(5, 55), *range(103, 117)}, "new", law=range(2, 70), arts=range(100, 130))
    page = opened(old, new)
    links = page.locator("#lead td a")
    assert links.all_inner_texts() == ["25", "3", "7", "3", "32", "6"]
    for link in links.all():
        link.click()
        expect(page.locator("#count")).to_have_text(re.compile(f"^{link.inner_text()} of 88 "))
        expect(page.locator("#count")).to_be_in_viewport()


def test_a_count_is_no_link_if_the_page_lacks_its_run(opened):
    report = run_report(analyse([quiz(range(10 * n), f"m{n}") for n in range(1, 6)]))
    tables = [pair_table(report.comparison, pair) for pair in report.comparison.pairs]
    Path("report.html").write_bytes(as_html(replace(report, lead=tables, sections=[])))
    page = opened()
    assert page.locator("#lead td a").all_inner_texts() == ["40", "0"]
    assert "only the items of m1 and m5" in page.inner_text("#items")
    page.locator("#lead td a").first.click()
    expect(page.locator("#count")).to_have_text("40 of 60 items: fixed by m5.")


def test_filters_count_only_the_items_that_both_runs_saw(opened):
    old = quiz((), "old", law=range(40), art=range(100, 130))
    page = opened(old, quiz(range(30), "new", law=range(20, 60)))
    assert [found(page, show) for show in ("all", "fixed", "wrong")] == [
        "20 of 20",
        "10 of 20",
        "10 of 20",
    ]
    assert choices(page, "benchmark") == ["all", "law"]


def test_runs_that_share_no_item_are_never_set_against_each_other(opened):
    page = opened(quiz((), "old", range(10)), quiz(range(99), "new", range(50, 70)))
    assert choices(page, "other") == ["nothing"]
    page.goto(f"{page.url}#items?base=new&other=old&show=broken")
    expect(page.locator("#count")).to_have_text("20 of 20 items.")
    assert page.locator("article").first.locator("th").count() == 2


def test_each_benchmark_is_shown_with_its_own_best_wording(opened):
    sets = ["sample:obqa", "sample:copa", "sample:csqa"]
    analysis = scripted.analysed(sets, scripted.noise(3), "cloze", variants=8)
    assert len({best.cell.method for best in analysis.best}) == 3
    page = opened(analysis.record)
    total_fixed = 0
    for main, best in zip(analysis.headlines, analysis.best, strict=True):
        page.select_option("[name=benchmark]", main.benchmark.name)
        page.select_option("[name=show]", "all")
        assert method_title(best.cell) in page.locator("article th").nth(2).inner_text()
        fixed = int((best.cell.correct > main.correct).sum())
        assert found(page, "fixed") == f"{fixed} of 90"
        total_fixed += fixed
    page.select_option("[name=benchmark]", "")
    assert found(page, "fixed") == f"{total_fixed} of 90"


def test_the_filter_stays_in_the_address_and_on_the_page(opened):
    page = opened(quiz(range(30), "old"), quiz(range(60), "new"))
    page.select_option("[name=show]", "fixed")
    page.fill("[name=q]", "question 4")
    cards = page.inner_text("#list")
    for target, section in (("#results summary", "results"), ("nav >> text=Items", "items")):
        page.click(target)
        expect(page).to_have_url(re.compile(rf"#{section}\?show=fixed&q=question\+4&open=results$"))
        assert page.inner_text("#list") == cards
        page.goto("about:blank")
        page.go_back()
        page.wait_for_selector("article")
        assert (page.input_value("[name=show]"), page.inner_text("#list")) == ("fixed", cards)


def test_a_link_to_one_item_has_a_way_back_to_all(opened):
    page = opened(quiz(range(30)))
    assert not page.is_visible("#show-all")
    page.click("article >> nth=14 >> a")
    expect(page.locator("article")).to_have_count(1)
    page.reload()
    expect(page.locator("article")).to_contain_text("Question 14?")
    page.get_by_role("link", name="Show all items").click()
    expect(page.locator("#count")).to_have_text("60 of 60 items.")


def test_search_finds_and_marks(opened):
    texts = ["Is water wet?", "Which month is sunny?", "Crème?", "My friend's hat?", "Get water."]
    rows = [
        {"id": f"x-{n}7", "question": text, "choices": ["yes", "no"], "answer": "A"}
        | {"topic": "Weather" if n == 1 else "other"}
        for n, text in enumerate(texts)
    ]
    page = opened(scripted.record({"trivia": rows}, formats="cloze", group_by="topic"))
    for words, marks in (
        ("water ", ["water"] * 2),
        ("sunny month", ["month", "sunny"]),
        ("creme", ["Crème"]),
        ("friend\u2019s", ["friend's"]),
        ("id x-37", ["id", "x-37"]),
        ("Trivia", ["trivia"] * 5),
        ("topic: weather", ["topic:", "Weather"]),
    ):
        page.fill("[name=q]", words)
        assert page.locator("mark").all_inner_texts() == marks
    page.fill("[name=q]", "")
    page.fill("[name=q]", page.locator("article a").nth(3).inner_text())
    assert page.locator("article > p").all_inner_texts() == ["My friend's hat?"]


def test_a_benchmark_is_found_by_its_short_name_and_by_its_title(opened):
    page = opened(scripted.record(["sample:obqa", "sample:copa"], None, "cloze", "sum", limit=3))
    for words in ("copa", "obqa", "openbookqa"):
        page.fill("[name=q]", words)
        assert page.inner_text("#count") == "3 of 6 items."


def test_a_grid_shows_ties_and_only_the_prompts_of_the_chosen_methods(opened):
    page = opened(scripted.record(scripted.questions(range(6)), lambda *_: -1.0, "all", "all"))
    page.select_option("[name=other]", label="cloze, calibrated")
    first = page.locator("article").first
    assert first.inner_text().count("tie") == 4
    first.locator("summary").click()
    expect(first.locator(".prompt small")).to_have_text(
        [
            "Zero-shot: with the question",
            "cloze, calibrated: with the question",
            "cloze, calibrated: without the question",
        ]
    )
    assert first.locator(".prompt p").nth(1).inner_text() == r'"Question: Question 0?\nAnswer:"'


def test_paging_by_keyboard_keeps_the_focus(opened):
    page = opened(quiz((), numbers=range(65)))
    page.focus("#next")
    for _ in range(4):
        page.keyboard.press("Enter")
    assert page.locator("article").count() == 5
    assert page.evaluate("document.activeElement.id") == "next"
    page.fill("#page", "2")
    page.keyboard.press("Enter")
    assert "Question 20?" in page.locator("article").first.inner_text()
    assert page.url.endswith("page=2")


def test_close_scores_differ_on_the_page_and_text_stays_text(opened):
    label = "</title><img src=x onerror=alert(2)>"
    scores = iter([-2.031, -2.030] * 9)
    file = INPUTS / "hostile-text.jsonl"
    page = opened(scripted.record(file, lambda *_: next(scores), "cloze", "sum", label))
    assert page.inner_text("h1") == page.inner_text("#lead td") == label
    assert {"-2.031", "-2.030"} <= set(page.locator("article").first.inner_text().split())
    page.click("article summary")
    expect(page.locator("article code").first).to_contain_text(
        "does <script>alert(1)</script> show"
    )


def test_shared_text_is_stored_once():
    def size(**settings):
        report = run_report([scripted.analysed("sample:siqa", None, "cloze", **settings)])
        return len(json.dumps(ItemBrowser(report).data()))

    assert size() < size(shots=5) < 1.5 * size()
