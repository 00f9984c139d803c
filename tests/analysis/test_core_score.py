"""CORE's arithmetic, its intervals and tests, and what the commands say of it."""

import math
from dataclasses import replace
from pathlib import Path

import core_files
import msgspec
import numpy as np
import pyarrow as pa
import pytest
import scripted

import zseval as package
from zseval.analysis.changes import Result
from zseval.analysis.records.runs import runs_json
from zseval.analysis.run.analysis import Analysis, analyse
from zseval.analysis.summaries.core_score import CORE_SCORE, CORRECTED_CORE
from zseval.errors import InputError
from zseval.report.render import browser
from zseval.report.render.model_card import model_index
from zseval.report.render.terminal import print_report
from zseval.report.reports import run_report
from zseval.report.tables.core_tasks import core_tables
from zseval.store.run_files import write_record


def cell(task, correct):
    """A task's cell, with two options. Only the two HellaSwags share their items."""
    made = scripted.cell(correct, benchmark=task)
    hashes = [f"{task.removesuffix('_zeroshot')} {number}" for number in range(len(correct))]
    return replace(
        made,
        benchmark=msgspec.structs.replace(made.benchmark, kind=f"core:{task}"),
        items=pa.table({"gold": [0] * len(correct), "item_hash": hashes}),
    )


def right(count, of=100):
    return np.arange(of) < count


def test_core_is_the_mean_of_the_centred_accuracies():
    cells = [cell("copa", right(75)), cell("commonsense_qa", right(40)), cell("boolq", right(43))]
    assert CORE_SCORE.of(cells) == pytest.approx((0.5 + 0.25 - 0.5) / 3)
    assert CORRECTED_CORE.of(cells) == pytest.approx((0.5 - 0.3 / 59.7 - 0.5) / 3)


def test_an_item_that_two_tasks_share_counts_once_in_the_interval():
    before, after = right(40), right(50)

    def errors(*tasks):
        base = [cell(task, before) for task in tasks]
        difference = scripted.change(
            CORE_SCORE, base, [cell(task, after) for task in tasks]
        ).difference
        return np.array([CORE_SCORE.estimate(base).standard_error, difference.standard_error])

    apart = errors("hellaswag", "arc_easy")
    assert apart[0] == pytest.approx(math.sqrt(42 / 104 * 62 / 104 / 100) / 0.75 / math.sqrt(2))
    assert errors("hellaswag", "hellaswag_zeroshot") == pytest.approx(apart * math.sqrt(2))


def test_the_standard_errors_are_the_true_ones_for_items_that_are_partly_alike():
    """Of HellaSwag's items, 30% are right in both tasks, and 10% in each one alone."""
    generator = np.random.default_rng(0)

    def model():
        shared, other = generator.random((2, 80))
        zero_shot = (shared > 0.1) & (shared < 0.5)
        tasks = {"hellaswag": shared < 0.4, "hellaswag_zeroshot": zero_shot, "copa": other < 0.7}
        return [cell(task, correct) for task, correct in tasks.items()]

    variance_of_both = 4 * 0.3 + 0.2 - 0.8**2
    true_error = math.sqrt((variance_of_both / 0.75**2 + 0.7 * 0.3 / 0.5**2) / 80) / 3
    pairs = [(model(), model()) for _ in range(60)]
    errors = [CORE_SCORE.estimate(base).standard_error for base, _ in pairs]
    differences = [scripted.change(CORE_SCORE, *pair).difference for pair in pairs]
    assert np.mean(errors) == pytest.approx(true_error, rel=0.02)
    errors = [difference.standard_error for difference in differences]
    assert np.mean(errors) == pytest.approx(true_error * math.sqrt(2), rel=0.02)
    assert all(difference.excludes_zero == (difference.p < 0.05) for difference in differences)


@pytest.mark.parametrize(
    ("task", "count", "state"),
    [
        ("boolq", 40, "below"),
        ("boolq", 66, "no"),
        ("commonsense_qa", 52, "by guessing"),
        ("commonsense_qa", 70, "yes"),
    ],
)
def test_where_a_task_stands(task, count, state):
    cells = [cell(task, right(count)), cell("copa", right(50))]
    (table,) = core_tables(scripted.StandIn("m", scripted.record(limit=2), cells))
    assert table.rows[0][-1] == state


def weak(task, position):
    return position < 3


def strong(task, position):
    return position < 3 or task in ("boolq", "copa", "jeopardy")


@pytest.fixture
def bundle(monkeypatch):
    core_files.write_bundle(monkeypatch)


def test_one_run_in_the_terminal_the_json_and_the_exports(bundle, capsys):
    analyses = analyse([core_files.record("m", strong)])
    (record,) = runs_json(analyses)["core"]
    assert record["tasks"] == 22
    assert record["ci_low"] < record["core"] < record["ci_high"]
    assert record["corrected_ci_low"] < record["corrected"] < record["core"]
    assert record["centred"]["core:piqa"] == -0.5
    report = run_report(analyses)
    print_report(report)
    text = " ".join(capsys.readouterr().out.split())
    assert text.startswith(f"On CORE's 22 tasks, m scores {record['core']:.4f} in CORE (95%")
    assert "11 of the 22 tasks are significantly above both baseline and chance" in text
    assert "PIQA 12 50.0 25.0 -0.5000 no" in text
    assert record["core"] in [row["value"] for row in report.rows() if row["measure"] == "core"]
    assert f"value: {round(record['core'], 4)}" in model_index(analyses).decode()
    with pytest.raises(InputError, match="CORE fixes the rules"):
        analyse([analyses[0].record], ["per-char"])


def test_a_comparison_is_on_the_shared_tasks_and_names_those_behind_it(bundle, zseval):
    write_record(core_files.record("a", weak), Path("a"))
    write_record(core_files.record("b", strong, skip=["core:squad", "core:coqa"]), Path("b"))
    text = zseval("compare", "a", "b").text
    assert text.startswith("On 20 of CORE's 22 tasks, b is significantly better than a")
    assert "20 of CORE's 22 tasks" in text
    zseval("compare", "a", "b", "--only", "comparison", "--export", "t.md")
    rows = Path("t.md").read_text().splitlines()
    for task, share in (("BoolQ", "+0.0987"), ("COPA", "+0.0750"), ("Jeopardy", "+0.0375")):
        assert any(task in row and share in row for row in rows)
    differences = package.compare("a", "b")
    (record,) = (m for m in differences.measures if m["measure"] == "core/partial")
    assert record["difference"] == pytest.approx((75 / 38 + 75 / 50 + 75 / 100) / 20)
    assert record["verdict"] == "helps"
    failure = package.compare("b", "a").failures()[0]
    assert failure.startswith("Partial CORE on average over 20 benchmarks is significantly worse")


def test_the_two_hellaswags_are_not_compared_as_one_task(bundle):
    first, second = (
        package.Run(core_files.record(task, weak, benchmarks=f"core:{task}"))
        for task in ("hellaswag", "hellaswag_zeroshot")
    )
    assert not [m for m in package.compare(first, second).measures if "core" in m["measure"]]


FEW_TASKS = ["core:boolq", "core:copa", "core:piqa"]


def test_models_are_ranked_and_checkpoints_drawn_by_core(bundle):
    def report(*runs):
        records = [core_files.record(*run, benchmarks=FEW_TASKS) for run in runs]
        return run_report(analyse(records))

    ranking = report(("a", weak), ("b", strong), ("c", weak)).answer
    assert "b is best, with 0.5000 in partial CORE on 36 items. a (-0.6579) and c" in ranking
    assert "are significantly behind" in ranking
    curve = report(("t/step-1", weak, 1), ("t/step-2", strong, 2))
    assert (
        "-0.6579 in partial CORE at step 1 to 0.5000 at step 2, a significant gain" in curve.answer
    )
    assert [block.name for block in curve.lead] == ["curve", "steps"]


def test_other_benchmarks_keep_their_answer_after_cores(bundle):
    record = core_files.record("m", weak, benchmarks=[*FEW_TASKS, "sample:copa"])
    answer = run_report([Analysis(record)]).answer
    assert answer.startswith("On 3 of CORE's 22 tasks, m scores -0.6579 in partial CORE")
    assert "on average over 4 benchmarks" in answer


def test_the_page_leaves_out_examples_that_would_swell_it(bundle, monkeypatch):
    report = run_report([Analysis(core_files.record("m", weak, benchmarks=FEW_TASKS))])

    def lead_count():
        return sum("\n\n" in text for text in browser.ItemBrowser(report).data()["texts"])

    assert lead_count() == 24
    monkeypatch.setattr(browser, "_MOST_LEAD_BYTES", 1000)
    assert lead_count() == 0


def test_recipes_are_compared_by_core(bundle, zseval):
    for name, counts in (("short", (2, 3, 2)), ("long", (8, 9, 9))):
        for seed, count in enumerate(counts):
            run = core_files.record("m", lambda _, position, count=count: position < count)
            write_record(run, Path(name, f"seed{seed}"))
    printed = zseval("compare", "short", "long", "--seeds", "--json").json
    core = printed["recipes"][0]
    long_runs = [package.load_run(f"long/seed{seed}") for seed in range(3)]
    assert (core["measure"], core["verdict"]) == ("core", "helps")
    assert core["base"] + core["difference"] == pytest.approx(
        np.mean([run.metrics()["core"] for run in long_runs])
    )
    short = printed["recipe_results"][0]
    assert short["ci_low"] < short["value"] == core["base"] < 0
    failed = zseval("compare", "long", "short", "--seeds", "--check", "--export", "a.md", code=3)
    assert failed.text.startswith("No model passes the check against long. short fails: ")
    assert "On CORE's 22 tasks, short is significantly worse than long" in failed.text


def test_between_recipes_too_an_item_that_two_tasks_share_counts_once():
    def error(tasks):
        runs = [[cell(task, right(40)) for task in tasks] for _ in range(2)]
        return Result("r", CORE_SCORE, runs).estimate.standard_error

    assert error(["hellaswag", "hellaswag_zeroshot"]) == pytest.approx(error(["hellaswag"]))
    assert error(["hellaswag", "arc_easy"]) == pytest.approx(error(["hellaswag"]) / math.sqrt(2))
