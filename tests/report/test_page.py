"""What report.html says and how it is laid out. test_item_browser.py has its list of items."""

import re
import shutil
from pathlib import Path

import pytest
import scripted
from playwright.sync_api import expect

from zseval.store.run_files import write_record

pytestmark = pytest.mark.xdist_group("browser")
SIZES = [(1280, 800), (390, 720)]
MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "meta-llama/Llama-3.2-1B", "gpt2", "t5-small"]
BENCHMARKS = "BoolQ PIQA SocialIQa HellaSwag winogrande ARC-Easy CommonsenseQA OpenBookQA MMLU"
JARGON = r"\b(ZS|CA|PE|FULL|First|Second|[Cc]ells?|[Hh]eadlines?|held-out|[Gg]old|twins?|views?)\b"
# Lists each word in the tables that is broken over two lines, cut off, or that touches another.
SPOILT_WORDS = """() => {
  const spoilt = [];
  for (const scroller of document.querySelectorAll("figure:not(.provenance) .scroll")) {
    const edge = scroller.getBoundingClientRect().right;
    const walker = document.createTreeWalker(scroller, NodeFilter.SHOW_TEXT);
    let previous;
    while (walker.nextNode()) {
      const node = walker.currentNode;
      for (const word of node.data.matchAll(/[\\w.*%]+/g)) {
        const range = new Range();
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        const boxes = range.getClientRects();
        if (boxes.length === 0) continue;
        const [box] = boxes;
        const cell = node.parentElement.closest("td, th");
        const touches = previous && previous.cell !== cell
          && Math.abs(previous.box.top - box.top) < 5 && box.left < previous.box.right + 2;
        if (boxes.length > 1 || box.right > edge + 1 || touches) spoilt.push(word[0]);
        previous = { cell, box };
      }
    }
  }
  return spoilt;
}"""


def quiz(right, label, sets=("quiz",), **settings):
    starts = {name: 1000 * index for index, name in enumerate(sets)}
    benchmarks = {name: scripted.questions(range(n, n + 40)) for name, n in starts.items()}
    numbers = {start + number for start in starts.values() for number in right}
    return scripted.record(
        benchmarks, scripted.right_on(numbers), "cloze", "sum", label, **settings
    )


def assert_on_first_screen(page, selector):
    for width, height in SIZES:
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("dispatchEvent(new Event('resize'))")  # the browser's own comes a frame later
        box = page.locator(selector).first.bounding_box()
        assert box["y"] + box["height"] <= height
        assert box["x"] + box["width"] <= width


def open_all_details(page):
    page.evaluate(
        """() => Promise.all([...document.querySelectorAll("details")].map((details) => {
          details.open = true;
          return new Promise((resolve) => details.addEventListener("toggle", resolve));
        }))"""
    )


def test_one_model_opens_with_its_answer_and_its_table(opened):
    page = opened(scripted.record(), without_figures=False)
    assert_on_first_screen(page, "#lead tbody tr:last-child td:last-child")
    best_counts = [row.locator("td.best").count() for row in page.locator("#lead tbody tr").all()]
    assert [count > 0 for count in best_counts] == [True] * 5 + [False]
    assert "*" not in page.inner_text("#lead table")
    assert "Engineered prompt" in page.inner_text("#lead thead")
    assert "too few items to find a gap under" not in page.inner_text("body")
    page.goto(f"{page.url}#tests")
    expect(page.locator("#tests")).to_contain_text(
        "too few items to find a gap under", use_inner_text=True
    )
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_two_models_open_with_a_sentence_that_stands_out_and_both_accuracies(opened):
    page = opened(quiz(range(10), "old"), quiz(range(2, 32), "new"))
    first, second, *_ = page.locator("#answer p").all()
    assert re.fullmatch(
        r"On quiz, new is significantly better than old.*items\)\.", first.inner_text()
    )
    size = "element => parseFloat(getComputedStyle(element).fontSize)"
    assert first.evaluate(size) > second.evaluate(size)
    assert_on_first_screen(page, ".comparison td:last-child")
    assert {"25.0", "75.0", "+50.0*"} <= set(page.inner_text("#lead .comparison tbody").split())


@pytest.mark.parametrize("models", [1, 2, 4])
def test_words_and_figures_stay_whole_and_plain_at_both_widths(opened, models):
    if models == 1:
        records = [scripted.record(label=MODELS[0], limit=12)]
    else:
        sets = BENCHMARKS.split()
        records = [quiz(range(5 + 11 * n), MODELS[n], sets) for n in range(models)]
    page = opened(*records)
    open_all_details(page)
    for width, height in SIZES:
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("dispatchEvent(new Event('resize'))")
        assert page.evaluate(SPOILT_WORDS) == []
        assert ("12" if models == 1 else "40") in page.inner_text("#lead tbody").split()
    assert re.findall(JARGON, page.inner_text("body")) == []


def test_rewordings_open_with_how_much_they_matter_and_their_text(opened):
    page = opened(scripted.record("sample:copa", formats="cloze", rules="sum", variants=4))
    first_sentence = page.locator("#answer p").first.inner_text()
    assert re.search(r"wording matters.* runs from [\d.]+% to [\d.]+%", first_sentence)
    best = page.locator("#lead .wordings tbody tr").first
    assert "<option>" in best.inner_text()
    assert f"to {best.locator('.best span').inner_text()}%" in page.inner_text("#answer")


def test_a_grid_by_topic_is_one_table_with_a_choice(opened):
    rows = [row | {"topic": "ab"[n % 2]} for n, row in enumerate(scripted.questions(range(6)))]
    page = opened(scripted.record(rows, lambda _, text: -1.0, "all", "all", group_by="topic"))
    assert re.search(r"Zero-shot \(\d+ more tied\)", page.inner_text("#lead"))
    assert "averages over the rotations" in page.text_content("#grid")
    assert page.locator("#groups table").count() == 1
    shown = page.locator("#groups tbody tr").first.locator("td:visible")
    assert shown.count() == 7
    page.select_option("#groups select", label="letters")
    assert (shown.count(), shown.last.get_attribute("data-heading")) == (8, "letters")
    page.select_option("#groups select", "all")
    assert shown.count() == page.locator("#groups th").count() > 30


def test_a_curve_has_chance_and_names_and_one_for_each_benchmark(opened):
    sets = ("law", "history")
    checkpoints = [quiz(range(n), f"t/checkpoint-{n}", sets, step=n) for n in (5, 10)]
    page = opened(quiz(range(2), "zero", sets), *checkpoints)
    assert "below chance, which is 50.0%." in page.inner_text("#answer")
    assert_on_first_screen(page, ".curve svg")
    texts = page.locator(".curve svg").first.locator("text").all_text_contents()
    assert {"t", "step 0: zero", "chance, 50.0%"} <= set(texts)
    assert "law and history, 80 items" in page.inner_text(".curve")
    for name in sets:
        assert page.locator("#curves svg", has_text=name).count() == 3


def test_pages_link_both_ways_and_say_which_links_need_the_folder(opened, zseval, monkeypatch):
    for step in (10, 20):
        write_record(quiz(range(step), f"t/checkpoint-{step}", step=step), Path(f"all/{step}"))
    zseval("report", "all/10")
    assert opened(path=Path("all/10/report.html")).locator("#folder-note").count() == 0
    zseval("report", "all")
    with monkeypatch.context() as inside:
        inside.chdir("all/10")
        zseval("report", ".")
    page = opened(path=Path("all/report.html"))
    page.click("#lead >> text=t/checkpoint-10")
    expect(page.locator("h1")).to_have_text("t/checkpoint-10")
    page.click("nav >> text=All runs")
    expect(page.locator("h1")).to_have_text("t")

    page = opened(path=Path(shutil.copy("all/report.html", "alone.html")))
    assert "need the whole folder" in page.inner_text("#folder-note")


@pytest.mark.parametrize("shots", [0, 25])
def test_a_caption_says_when_the_examples_are_not_lm_evals(opened, shots):
    page = opened(scripted.record("sample:obqa", None, "harness", "per-char", shots=shots))
    caption = page.inner_text("#lead figure")
    assert "The prompts are lm-eval's" in caption
    assert ("with other examples than it draws" in caption) == (shots == 25)
    assert ("25-shot" in caption) == (shots == 25)
