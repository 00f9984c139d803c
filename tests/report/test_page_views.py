"""The page on a wide screen and on paper, and the views that its address leads to."""

import shutil
import subprocess
from pathlib import Path

import pytest
import scripted
from playwright.sync_api import expect
from scripted import saved

pytestmark = pytest.mark.xdist_group("browser")


def quiz(right, label):
    return scripted.record(
        {"quiz": scripted.questions(range(60))}, scripted.right_on(right), "cloze", "sum", label
    )


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler")
def test_the_last_column_of_two_models_is_printed(opened):
    names = ("HuggingFaceTB/SmolLM2-135M-Instruct", "meta-llama/Llama-3.2-1B-Instruct")
    page = opened(quiz(range(10), names[0]), quiz(range(50), names[1]))
    last = page.locator("#lead tbody td").last.inner_text().split()[0]
    page.pdf(path="page.pdf", format="A4")
    subprocess.run(["pdftotext", "-layout", "page.pdf"], check=True)
    row = next(line for line in Path("page.txt").read_text().splitlines() if "+66.7*" in line)
    assert last.endswith("*")
    assert last in row


def test_a_table_of_many_columns_scrolls_on_a_wide_screen(opened):
    sets = {f"benchmark{n}": scripted.questions(range(99 * n, 99 * n + 9)) for n in range(8)}
    runs = [scripted.record(sets, scripted.noise(n), "cloze", "sum", f"m{n}") for n in range(3)]
    page = opened(*runs)
    page.set_viewport_size({"width": 1280, "height": 800})
    row = page.locator("#lead tbody tr").first
    assert len({cell.bounding_box()["y"] for cell in row.locator("td").all()}) == 1


def test_a_question_to_check_links_to_its_items_by_their_lines(opened):
    rows = [f"Question {n}?,right {n},wrong {n},{'AB'[n % 2]}" for n in range(12)]
    rows[9] = "Question 5?,right 5,wrong 5,A"  # the same question with another key
    Path("quiz.csv").write_text("\n".join(["question,A,B,answer", *rows]))
    page = opened(scripted.record("quiz.csv", None, "cloze", "sum"))
    page.evaluate("document.querySelector('#audit').open = true")
    page.locator("#audit a", has_text="line 11").first.click()
    expect(page.locator("article")).to_have_count(1)
    expect(page.locator("article")).to_contain_text("line 11")


def test_the_studys_browser_opens_on_the_first_sentences_comparison_and_keeps_its_item(opened):
    page = opened(scripted.record())
    assert page.input_value("[name=other]") not in ("", page.input_value("[name=base]"))
    page.click("article >> nth=3 >> a")
    expect(page.locator("article")).to_have_count(1)
    heading = page.locator("article a").inner_text()
    page.select_option("[name=other]", index=2)
    assert page.locator("article a").all_inner_texts() == [heading]


def test_back_after_next_shows_the_page_before(opened):
    page = opened(quiz(range(30), "m"))
    first_page = page.inner_text("#list")
    page.click("#next")
    assert page.inner_text("#list") != first_page
    page.go_back()
    expect(page.locator("#page")).to_have_value("1")
    assert page.inner_text("#list") == first_page


def test_the_recipes_browser_has_every_seed_and_starts_with_the_middle_one(opened, zseval):
    for recipe in "ab":
        for seed, right in enumerate((5, 30, 20)):
            saved(f"{recipe}/seed{seed}", range(right), n=40)
    zseval("compare", "a", "b", "--seeds", "--export", "report.html")
    page = opened()
    assert page.locator("[name=base] option").count() == 6
    sides = [page.input_value(f"[name={side}]") for side in ("base", "other")]
    assert sides == ["a/seed2", "b/seed2"]
