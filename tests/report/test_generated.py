"""Answers that lm-eval had a model write, from the logs that it really writes."""

import json
import shutil
from pathlib import Path

import lm_eval.models  # noqa: F401 (lm-eval loads its own models only into an empty registry)
import pytest
import scripted
from lm_eval.api.model import LM
from lm_eval.api.registry import register_model
from lm_eval_files import run_lm_eval, write_task
from playwright.sync_api import expect

from zseval import load_run
from zseval.store.run_files import read_record

pytestmark = pytest.mark.xdist_group("browser")

HOOKS = """
def judged(doc, results):
    followed = [True, "####" in results[0], *[False] * (doc["n"] % 3)]
    return {"instructions": followed, "prompts": all(followed), "longest": len(results[0])}

def overlap(doc, results):
    return {"f1": 0.75 * results[0].endswith(" " + doc["answer"]), "longest": len(results[0])}

def over_all(items):
    return sum(map(sum, items)) / sum(map(len, items))

def highest(items):
    return max(items)
"""
LISTS = """
process_results: !function hooks.judged
metric_list:
  - {metric: prompts, aggregation: mean, higher_is_better: true}
  - {metric: instructions, aggregation: !function hooks.over_all, higher_is_better: true}
  - {metric: longest, aggregation: !function hooks.highest, higher_is_better: true}
"""
OVERLAP = """
process_results: !function hooks.overlap
metric_list:
"""
F1 = "  - {metric: f1, aggregation: mean, higher_is_better: true}\n"
LONGEST = "  - {metric: longest, aggregation: !function hooks.highest, higher_is_better: true}\n"


@register_model("doubler")
class Doubler(LM):
    """Doubles the numbers below `pretrained`. It marks only an even number's answer."""

    loglikelihood = loglikelihood_rolling = None

    def __init__(self, pretrained, **_):
        super().__init__()
        self.skill = int(pretrained)

    def generate_until(self, requests):
        numbers = [request.doc["n"] for request in requests]
        return [
            f"<b>So</b> {'' if n % 2 else '#### '}{2 * n if n < self.skill else 1}" for n in numbers
        ]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    root = tmp_path_factory.mktemp("generated")
    rows = [{"n": n, "question": f"Twice {n}?", "answer": str(2 * n)} for n in range(40)]
    task = {"doc_to_text": "question", "doc_to_target": "answer", "output_type": "generate_until"}
    filters = [
        {
            "name": name,
            "filter": [{"function": "regex", "regex_pattern": pattern}, {"function": "take_first"}],
        }
        for name, pattern in (("strict", r"#### (\d+)"), ("flexible", r"(\d+)"))
    ]
    metrics = [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}]
    write_task(root, "sums", rows, filter_list=filters, metric_list=metrics, **task)
    write_task(root, "rules", rows, **task)
    (root / "hooks.py").write_text(HOOKS)
    (root / "rules.yaml").write_text((root / "rules.yaml").read_text() + LISTS)
    for name, metric_list in (("overlap", F1 + LONGEST), ("corpus", LONGEST + F1)):
        write_task(root, name, rows, **task)
        file = root / f"{name}.yaml"
        file.write_text(file.read_text() + OVERLAP + metric_list)
        for skill in (36, 0):
            run_lm_eval(root, skill, [name], root / f"{name}{skill}", model="doubler")
    figures = {}
    for name, skill, settings in (
        ("good", 36, None),
        ("poor", 10, None),
        ("hot", 36, "temperature=1"),
    ):
        figures[name] = run_lm_eval(
            root, skill, ["sums", "rules"], root / name, model="doubler", gen_kwargs=settings
        )
    return root, figures


def test_each_metric_and_filter_has_lm_evals_figure(logs, zseval):
    root, figures = logs
    theirs = figures["good"]
    printed = zseval("report", root / "good", "--json")
    accuracies = {r["format"]: r["accuracy"] / 100 for r in printed.json["results"]}
    assert accuracies == pytest.approx(
        {
            "exact_match,strict": theirs["sums"]["exact_match,strict"],
            "exact_match,flexible": theirs["sums"]["exact_match,flexible"],
            "prompts": theirs["rules"]["prompts,none"],
        }
    )
    (of_lists,) = printed.json["measure_results"]
    assert of_lists["value"] == pytest.approx(theirs["rules"]["instructions,none"])
    assert "also has longest, which cannot" in zseval("report", root / "good").text


def test_two_logs_get_a_paired_test_and_a_check(logs, zseval):
    root, _ = logs
    pair = root / "good", root / "poor"
    printed = zseval("compare", *pair, "--json", "--items", "i.jsonl").json
    effects = {effect["format"]: effect for effect in printed["effects"]}
    strict = effects["exact_match,strict"]
    assert (strict["fixed"], strict["broken"], strict["p"]) == (0, 13, pytest.approx(2 / 2**13))
    assert effects["exact_match,flexible"]["broken"] == 26
    assert printed["headline_mean_effects"][0]["points"] == pytest.approx(-32.5 / 2)
    first = json.loads(Path("i.jsonl").read_text().splitlines()[0])
    assert (first["base_text"], first["prediction_text"]) == ("20", "1")
    failed = zseval("compare", *pair, "--check", "--margin", 5, code=3)
    assert "Accuracy on sums is significantly worse" in failed.err


def test_each_task_has_its_column_of_the_card(logs, zseval):
    root, figures = logs
    zseval("compare", root / "good", root / "poor", "--only", "card", "--export", "card.md")
    header, _, good, poor = Path("card.md").read_text().split("\n\n")[1].splitlines()
    assert "| rules (accuracy) | sums (accuracy) | Accuracy | Recovery |" in header
    for row, name in ((good, "good"), (poor, "poor")):
        assert f"| {figures[name]['sums']['exact_match,strict']:.1%}" in row
        assert f"| {figures[name]['rules']['prompts,none']:.1%}" in row


def test_other_settings_for_generating_get_a_note_and_cannot_be_checked(logs, zseval):
    pair = logs[0] / "good", logs[0] / "hot"
    assert "differ in their settings for generating" in zseval("compare", *pair).text
    assert "--gen_kwargs" in zseval("compare", *pair, "--check", "--margin", 5, code=2).err


def test_a_log_in_a_runs_folder_is_further_benchmarks_of_that_run(logs, zseval):
    for name in ("good", "poor"):
        shutil.copytree(logs[0] / name, Path(scripted.saved(name, range(60)), "lm-eval"))
    Path("good/results_mine.json").write_text("[]")
    assert zseval("report", "good").text.startswith("On average over 3 benchmarks, good scores")
    assert "a log of lm-eval&#39;s on 36" in Path("good/report.html").read_text()
    shared = zseval("compare", "good", "poor", "--check", "--json", code=3).json["shared_items"]
    assert shared == {"quiz": 100, "sums": 40, "rules": 40}

    load_run("good").save("whole")
    assert load_run("whole").metrics() == load_run("good").metrics()
    assert len(read_record(Path("whole")).side_tables["replies"]) == 4 * 40

    shutil.copytree(logs[0] / "poor", "good/again")
    assert "Move that log out of the folder" in zseval("report", "good", code=2).err


def test_the_page_shows_what_was_written_and_what_was_taken(logs, zseval, opened):
    zseval("compare", logs[0] / "good", logs[0] / "poor", "--export", "report.html")
    page = opened()
    page.select_option("[name=show]", "broken")
    card = page.locator("article").first
    for text in ("Twice 10?", "✓ 20", "✗ 1", "<b>So</b> #### 20", "<b>So</b> #### 1"):
        expect(card).to_contain_text(text)


def test_a_model_with_an_f1_of_zero_throughout_is_tested_against_its_base(logs, zseval):
    pair = logs[0] / "overlap36", logs[0] / "overlap0"
    failed = zseval("compare", *pair, "--check", "--margin", 5, code=3)
    assert "F1 on overlap is significantly worse: -0.6750" in failed.err


def test_a_task_whose_main_metric_has_no_test_cannot_be_checked(logs, zseval):
    pair = logs[0] / "corpus36", logs[0] / "corpus0"
    refused = zseval("compare", *pair, "--check", "--margin", 99, code=2)
    assert "its main metric, longest, is no mean over items" in refused.err


def test_a_log_leaves_the_mean_bits_per_byte_of_the_other_benchmarks(logs, zseval):
    for name, floor in (("a", -2.0), ("b", -4.0)):
        scripted.saved(name, range(60), sets=("quiz", "more"), floor=floor)
        shutil.copytree(logs[0] / "good", Path(name, "lm-eval"))
    failed = zseval("compare", "a", "b", "--check", code=3)
    assert "b predicts the right answers' text significantly worse" in failed.text
    assert "Bits per byte on average over quiz and more rose" in failed.err
