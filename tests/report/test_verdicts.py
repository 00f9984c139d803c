"""What the answers, tables and exports say, where they once disagreed with the tests."""

from dataclasses import replace
from pathlib import Path

import core_files
import msgspec
import numpy as np
import pinned
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import scripted
from scripted import saved

from zseval.analysis.changes import Result, ResultPair, judge_family
from zseval.analysis.compare.early_stopping import is_settled
from zseval.analysis.run.analysis import analyse
from zseval.kinds.measure import ACCURACY
from zseval.kinds.text import TEXT_BITS_PER_BYTE, WORD_PERPLEXITY
from zseval.report.document import BEST
from zseval.report.render.model_card import model_index
from zseval.report.reports import run_report
from zseval.results.compare import against_first
from zseval.settings import BudgetSettings
from zseval.store.run_files import read_record, write_record


def test_a_run_with_few_shared_items_changes_no_figure_of_the_others(zseval):
    both = saved("a", range(20), n=25), saved("b", range(10), n=25)
    questions = {"quiz": scripted.questions(range(23, 48))}
    write_record(scripted.record(questions, None, "cloze", "sum", "c"), Path("c"))
    answer = zseval("report", *both).text.partition(" Check these")[0]
    shown = zseval("report", *both, "c").text
    assert "40.0% against 80.0% accuracy" in answer
    assert shown.startswith(answer)
    assert "c is not ranked" in shown


def with_text(label, step, factor):
    """A run with a benchmark of questions, and a text whose scores are scaled."""
    text = read_record(pinned.STORED / "text/0")
    windows = text.side_tables["windows"]
    place = windows.column_names.index("logprob")
    windows = windows.set_column(place, "logprob", pc.multiply(windows["logprob"], factor))
    quiz = scripted.record({"quiz": scripted.questions(range(30))}, None, "cloze", "sum")
    plan = msgspec.structs.replace(
        quiz.info.plan,
        benchmarks=quiz.info.plan.benchmarks + text.info.plan.benchmarks,
        templates=quiz.info.plan.templates + text.info.plan.templates,
    )
    return replace(
        text,
        info=msgspec.structs.replace(quiz.info, label=label, step=step, plan=plan),
        items=pa.concat_tables([quiz.items, text.items]),
        scores=pa.concat_tables([quiz.scores, text.scores]),
        side_tables={"windows": windows},
        folder=None,
    )


def test_two_trainings_open_with_the_one_result_that_differs():
    runs = [("a", 1, 1.2), ("a", 2, 1.0), ("b", 1, 1.2), ("b", 2, 0.965)]
    records = [with_text(f"{name}/step-{step}", step, factor) for name, step, factor in runs]
    first_sentence = run_report(analyse(records)).answer.partition(").")[0]
    assert "b at step 2 is significantly better than a" in first_sentence
    assert "bits per byte (-3.5" in first_sentence


def test_the_first_sentence_names_every_model_that_the_table_stars(zseval):
    runs = [saved(name, range(k)) for name, k in (("f", 90), ("q8", 80), ("q4", 70), ("q2", 40))]
    shown = zseval("compare", *runs).text
    assert "q8 (80.0%), q4 (70.0%) and q2 (40.0%) are significantly worse." in shown
    assert all(f"{change}*" in shown for change in ("-10.0", "-20.0", "-50.0"))


def text_of(nats):
    ones = np.ones(len(nats))
    return [scripted.text_cell(nats, ones, 5 * ones, ones, range(len(nats)))]


def test_a_large_change_in_a_perplexity_has_an_interval_that_misses_zero():
    nats = np.random.default_rng(0).uniform(1, 20, 40)
    change = scripted.change(WORD_PERPLEXITY, text_of(nats), text_of(1.5 * nats))
    assert change.difference.p < 1e-6
    assert 0 < change.difference.low < change.difference.value < change.difference.high
    assert change.in_percent.low == pytest.approx(100 * change.difference.low / change.base.value)


def test_between_recipes_a_perplexity_and_its_bits_have_one_test():
    generator = np.random.default_rng(0)
    nats = generator.uniform(3, 6, 20)
    seeds = [[text_of(nats + generator.normal(mean, 0.4)) for _ in range(3)] for mean in (0, 1)]
    perplexity, bits = (
        judge_family([ResultPair(*(Result("r", measure, runs) for runs in seeds))])[0]
        for measure in (WORD_PERPLEXITY, TEXT_BITS_PER_BYTE)
    )
    assert perplexity.difference.p == pytest.approx(bits.difference.p)
    assert perplexity.in_percent.low > -100


def test_a_recipe_is_above_chance_only_if_its_own_interval_is(zseval):
    for seed, right in enumerate((62, 98)):  # each seed alone is significantly above it
        saved(f"a/seed{seed}", range(right))
    result = zseval("report", "a", "--seeds", "--json").json["comparison"]["recipe_results"][0]
    assert (result["ci_low"] < 50, result["above_chance"]) == (True, False)
    assert "not significantly different from chance" in zseval("report", "a", "--seeds").text


EARLY_STOP = BudgetSettings(against="a", stop_early=True)


def test_an_early_look_reads_core_where_the_mean_accuracy_does_not_move(monkeypatch):
    """A point of BoolQ counts 2.4 times as much in CORE as one of Jeopardy."""
    core_files.write_bundle(monkeypatch, count=200)
    tasks = ["core:boolq", "core:jeopardy"]
    records = [
        core_files.record(label, lambda task, _, best=best: task == best, benchmarks=tasks)
        for label, best in (("a", "boolq"), ("b", "jeopardy"))
    ]
    comparison = against_first(records, None)
    assert comparison.pairs[0].mean(ACCURACY)[0].difference.value == 0
    assert is_settled(comparison, EARLY_STOP)


def test_an_early_look_reads_a_tasks_own_metric():
    def scoring(label, value):
        record = read_record(pinned.STORED / "own-metric/0")
        table = record.side_tables["metrics"]
        place = table.column_names.index("value")
        table = table.set_column(place, "value", pa.array([value] * len(table)))
        info = msgspec.structs.replace(record.info, label=label)
        return replace(record, info=info, side_tables={"metrics": table})

    assert is_settled(against_first([scoring("a", 1.0), scoring("b", 0.0)], None), EARLY_STOP)
    assert not is_settled(against_first([scoring("a", 1.0), scoring("b", 1.0)], None), EARLY_STOP)


def test_three_runs_of_core_alone_keep_the_sentence_about_bits(monkeypatch):
    core_files.write_bundle(monkeypatch)
    tasks = ["core:boolq", "core:copa"]
    records = [core_files.record(name, lambda _, n: n < 6, benchmarks=tasks) for name in "abc"]
    place = records[2].scores.column_names.index("logprob")
    doubled = pc.multiply(records[2].scores["logprob"], 2)
    records[2] = replace(records[2], scores=records[2].scores.set_column(place, "logprob", doubled))
    answer = run_report(analyse(records)).answer
    assert "in bits per byte for the right answers, c (+100.0%) is significantly worse" in answer


def test_namesakes_are_told_apart_by_their_folders(zseval):
    for folder, right in (("A/seed-0", 80), ("B/seed-0", 40)):
        logprob = scripted.right_on(range(right))
        record = scripted.record(scripted.questions(range(99)), logprob, "cloze", "sum", "GPT")
        write_record(record, Path(folder))
    shown = zseval("report", "A/seed-0", "B/seed-0").text
    assert "GPT (B/seed-0) is significantly worse than GPT (A/seed-0)" in shown


def test_a_served_model_carries_its_files_name():
    record = scripted.record(limit=2, label="scripted")
    model = replace(record.info.model, server={"model": "/m/scripted-Q4_0.gguf"})
    (analysis,) = analyse([replace(record, info=msgspec.structs.replace(record.info, model=model))])
    assert analysis.label == "scripted (scripted-Q4_0.gguf)"


def test_a_curve_gives_the_command_for_a_steps_own_page(zseval):
    for step in range(1, 8):
        write_record(scripted.record(limit=2, label=f"t/step-{step}", step=step), Path(f"t/{step}"))
    zseval("report", "t")
    assert "zseval report" in Path("t/report.html").read_text()
    assert "has its own page" not in Path("t/report.html").read_text()


def test_bold_marks_the_best_and_what_is_not_significantly_behind():
    folders = [saved(name, range(k)) for name, k in (("poor", 30), ("top", 70), ("close", 68))]
    table = run_report(analyse([read_record(Path(folder)) for folder in folders])).lead[0]
    bold = [row[0].text for row in table.entries[1:] if row[1].mark == BEST]
    assert bold == ["top", "close"]


def test_a_model_card_leaves_out_a_perplexity_that_overflows():
    card = model_index(analyse([with_text("m", None, 1e4)])).decode()
    assert "bits_per_byte" in card
    assert "inf" not in card


def test_a_score_without_the_questions_names_its_prompt():
    rows = [
        {
            "question": f"Q{n}?",
            "choices": [f"right {n}", f"wrong {n}"][:: 1 - 2 * (n % 2)],
            "answer": "AB"[n % 2],
        }
        for n in range(40)
    ]
    record = scripted.record(rows, lambda _, text: -1.0 - ("wrong" in text), "cloze")
    assert "under the cloze prompt without the questions" in " ".join(
        run_report(analyse([record])).flags
    )


def test_a_spread_between_wordings_that_luck_explains_gets_no_figure():
    report = run_report(analyse([scripted.record("sample:copa", None, "cloze", "sum", variants=4)]))
    assert "luck alone could give that range" in report.answer
    assert "luck" in [entry.text for entry in report.lead[0].entries[1]]


def test_a_ranking_that_may_be_luck_says_so_first(zseval):
    shown = zseval("report", *(saved(f"m{right}", range(right)) for right in (50, 51, 52))).text
    assert shown.startswith("On quiz, no gap is significant, but m52 is ahead, with 52.0%")


def test_no_model_is_ahead_where_all_score_the_same(zseval):
    shown = zseval("report", *(saved(name, range(50)) for name in "abc")).text
    assert shown.startswith("On quiz, a, b and c are level, with 50.0%")


def test_a_curves_answer_names_a_step_that_it_leaves_out():
    records = [
        scripted.record(sets, None, "cloze", "sum", f"t/step-{step}", step)
        for step, sets in enumerate([["sample:copa", "sample:piqa"]] * 2 + [["sample:copa"]])
    ]
    assert "That leaves out t/step-2" in run_report(analyse(records)).answer
