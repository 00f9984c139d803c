"""The one comparison, as `compare`, `report`, `--check` and the curves show it."""

import json
import math
import random
import tracemalloc
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy
import scripted
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scripted import saved

from zseval import InputError, compare
from zseval.analysis.compare.check import check
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.curves import learning_curves
from zseval.analysis.records.comparisons import comparison_json
from zseval.analysis.run.analysis import analyse
from zseval.kinds.choice import MEASURES
from zseval.kinds.measure import ACCURACY
from zseval.report.reports import comparison_report, run_report
from zseval.results.compare import against_first
from zseval.results.run import Run
from zseval.store.run_files import write_record


def test_flips_and_the_items_that_changed(zseval):
    rows = [{"question": f"Q{n}", "choices": [*"xyz"], "answer": "A"} for n in range(5)]
    for name, picks in (("a", "xxyyz"), ("b", "xyxzz")):

        def logprob(context, text, picks=picks):
            return -1.0 - (text[-1] != picks[int(context[11])])

        write_record(scripted.record(rows, logprob, "cloze", "sum", name), Path(name))
    (effect,) = zseval("compare", "a", "b", "--items", "i.jsonl", "--json").json["effects"]
    assert [effect[key] for key in ("fixed", "broken", "changed", "no_worse")] == [1, 1, 1, None]
    items = list(map(json.loads, Path("i.jsonl").read_text().splitlines()))
    assert [(i["question"], i["change"], i["base_text"], i["prediction_text"]) for i in items] == [
        ("Q1", "broken", "x", "y"),
        ("Q2", "fixed", "y", "x"),
        ("Q3", "changed", "y", "z"),
    ]


def test_the_smooth_measures_agree_with_scipy_and_ignore_a_length_rule():
    runs = [
        Run(scripted.record("sample:csqa", scripted.noise(n), "cloze", "per-char")) for n in (0, 1)
    ]
    base, other = (np.reshape(run.scores()["logprob"].to_pylist(), (30, 5)) for run in runs)
    gold = np.arange(30), runs[0].items()["gold"].to_numpy()
    continuations = runs[0].scores()["continuation"].to_pylist()
    sizes = np.reshape([len(text.encode()) for text in continuations], (30, 5))
    softmax = partial(scipy.special.softmax, axis=1)
    found = compare(*runs)
    measures = (softmax, lambda scores: -scores / math.log(2) / sizes)
    for record, measure in zip(found.measures, measures, strict=True):
        test = stats.ttest_rel(measure(other)[gold], measure(base)[gold])
        assert (record["p"], record["ci_low"], record["ci_high"]) == pytest.approx(
            (test.pvalue, *test.confidence_interval())
        )
    assert found.effects[0]["divergence"] == pytest.approx(
        stats.entropy(softmax(base), softmax(other), axis=1).mean()
    )


def test_the_right_answers_probability_is_the_same_in_metrics_and_in_compare():
    rules = ["per-char", "sum", "pmi"]
    base, other = (
        Run(scripted.record("sample:csqa", scripted.noise(n), "cloze", rules)) for n in (0, 1)
    )
    records = [m for m in compare(base, other).measures if m["measure"] == "gold_probability"]
    assert [record["rule"] for record in records] == rules
    for record in records:
        key = f"sample:csqa/cloze/{record['rule']}/gold_probability"
        assert record["base"] == pytest.approx(base.metrics()[key])
        assert record["base"] + record["difference"] == pytest.approx(other.metrics()[key])
    assert records[0]["base"] == records[1]["base"] != records[2]["base"]


@st.composite
def two_runs(draw):
    """Two checkpoints, each of whose benchmarks has equal, overlapping or disjoint items."""
    overlaps = draw(st.lists(st.sampled_from([0, 1, 15, 40]), min_size=1, max_size=3))
    skills = draw(st.tuples(*[st.sampled_from([0.2, 0.5, 0.6, 0.9])] * 2))
    generator = random.Random(draw(st.integers(0, 99)))
    records = []
    for step, skill in enumerate(skills):
        numbers = {
            f"set{index}": generator.sample(range(first, first + 40), 40)
            for index, shift in enumerate(overlaps)
            for first in [1000 * index + step * shift]
        }
        right = {n for members in numbers.values() for n in members if generator.random() < skill}
        benchmarks = {name: scripted.questions(members) for name, members in numbers.items()}
        logprob = scripted.right_on(right)
        records.append(scripted.record(benchmarks, logprob, "cloze", None, f"t/{step}", step))
    return records, [40 - shift for shift in overlaps if shift < 40], overlaps


@given(two_runs())
def test_report_compare_the_check_and_the_curve_agree(drawn):
    records, shared_counts, overlaps = drawn
    report = run_report(analyse(records))
    if not shared_counts:
        assert "not comparable" in report.answer
        with pytest.raises(InputError, match="share no items"):
            against_first(records, None)
        return
    comparison = against_first(records, None)
    printed = comparison_json(comparison)
    (overall,) = printed["headline_mean_effects"]
    assert list(printed["shared_items"].values()) == shared_counts
    assert comparison_json(report.comparison) == printed
    assert comparison_json(Comparison.of_runs(analyse(records), ranks=True)) == printed
    figures = "{points:+z.1f} points, 95% interval {ci_low:+z.1f} to {ci_high:+z.1f}".format_map(
        overall
    )
    assert figures in report.answer
    assert figures in comparison_report(comparison).answer

    curves = learning_curves(scripted.systems(records))
    assert (curves is not None) == (len(shared_counts) == len(overlaps))
    for measure in MEASURES if curves else ():
        columns = curves.comparison.columns
        first, last = (system.result(measure, columns) for system in curves.series[0].systems)
        change = comparison.pairs[0].change(measure, comparison.columns)
        assert (first.value, last.value) == (change.base.value, change.other.value)
        assert last.value - first.value == pytest.approx(change.difference.value, abs=1e-9)

    if max(overlaps) > 4:  # they share under nine tenths of some benchmark
        with pytest.raises(InputError, match="cannot be checked"):
            check(comparison)
        return
    headlines = [effect for effect in printed["effects"] if effect["rule"] == "sum"]
    worse = {e["benchmark"] for e in [*headlines, overall] if e["verdict"] == "hurts"}
    (checked,) = check(comparison)
    failed = [f.change for f in checked.findings if f.outcome == "failed" and f.limit is None]
    assert {"mean" if c.is_mean else c.cells[0].benchmark.name for c in failed} == worse


def test_fourteen_broken_and_four_fixed_get_one_verdict_under_the_default_grid(zseval):
    questions = {"quiz": scripted.questions(range(200))}
    for name, right in (("base", range(100)), ("other", range(14, 104))):
        write_record(scripted.record(questions, scripted.right_on(right), label=name), Path(name))
    sentence = "On quiz, other is significantly worse than base: 45.0% against 50.0% accuracy"
    checked = zseval("compare", "base", "other", "--check", code=3)
    assert checked.text.startswith("No model passes the check against base. other fails: ")
    assert sentence in checked.text
    assert "Accuracy on quiz is significantly worse" in checked.err
    assert zseval("report", "base", "other").text.startswith(sentence)
    effects = zseval("compare", "base", "other", "--json").json["effects"]
    assert [effect["family_size"] for effect in effects] == [1, 3, 3, 3]


def test_runs_with_other_samples_are_shown_on_the_items_that_they_share(zseval):
    few, many = saved("few", range(35), n=50), saved("many", [*range(49), *range(50, 60)])
    shown = zseval("report", few, many).text
    assert shown.startswith("On quiz, many is significantly better than few: 98.0% against 70.0%")
    assert "on the 50 that they all share" in shown
    assert "59.0" not in shown
    three = zseval("report", few, many, saved("fewest", range(10), n=40)).text
    assert three.startswith("On quiz, many is best, with 100.0% accuracy on 40 items. fewest")


def test_a_curve_is_on_the_items_that_its_runs_share():
    records = [
        scripted.record(
            scripted.questions(range(count)), scripted.right_on(right), "cloze", "sum", f"t/{s}", s
        )
        for s, count, right in ((1, 100, range(50)), (2, 50, range(40)))
    ]
    curves = learning_curves(scripted.systems(records))
    columns = curves.comparison.columns
    points = [system.result(ACCURACY, columns) for system in curves.series[0].systems]
    assert [point.value for point in points] == [100, 80]


def test_runs_that_share_no_item_get_columns_of_their_own_and_no_ranking(zseval):
    for name, numbers in (("none", range(10)), ("all", range(10, 20))):
        questions = {"quiz": scripted.questions(numbers)}
        logprob = scripted.right_on(range(10, 20))
        write_record(scripted.record(questions, logprob, "cloze", "sum", name), Path(name))
    shown = zseval("report", "none", "all").text
    assert shown.startswith("These runs share too few items")
    assert "none 0.0 - all - 100.0" in shown
    assert "behind" not in shown


def test_a_run_that_lacks_a_benchmark_is_not_ranked_and_leaves_the_others_mean(zseval):
    both = [saved(name, range(k), sets=("quiz", "more")) for name, k in (("a", 70), ("b", 30))]
    shown = zseval("report", *both, saved("c", range(90))).text
    assert shown.startswith("On average over quiz and more, b is significantly worse than a: 30.0%")
    assert "c is not ranked" in shown


def test_the_best_model_and_those_not_significantly_behind(zseval):
    names = [saved(name, range(k)) for name, k in (("poor", 30), ("top", 70), ("close", 68))]
    shown = zseval("report", *names).text
    assert shown.startswith(
        "On quiz, top is best, with 70.0% accuracy on 100 items. poor (30.0%) is significantly "
        "behind, and close (68.0%) is not significantly behind."
    )
    assert "top +40.0*" in shown.partition("Change from poor")[2]


def test_compare_speaks_of_every_other_model(zseval):
    others = [saved(name, range(k)) for name, k in (("w", 20), ("x", 25), ("y", 30), ("z", 61))]
    assert zseval("compare", saved("base", range(60)), *others).text.startswith(
        "On quiz, against base with 60.0% accuracy, w (20.0%), x (25.0%) and y (30.0%) are "
        "significantly worse, and z (61.0%) is not significantly different."
    )


def checkpoint(series, step, right):
    questions = {"quiz": scripted.questions(range(100))}
    label = f"{series}/checkpoint-{step}"
    return scripted.record(questions, scripted.right_on(range(right)), "cloze", "sum", label, step)


def test_each_series_is_set_against_its_own_start_and_the_others_at_its_last_step():
    runs = [("a", 10, 55), ("a", 20, 80), ("b", 10, 70), ("b", 20, 60), ("b", 30, 69)]
    answer = run_report(analyse([checkpoint(*run) for run in runs])).answer
    assert answer.startswith(
        "On quiz, b at step 30 is significantly worse than a at step 20: 69.0% against 80.0%"
    )
    assert "b at step 20 is significantly worse than a: 60.0% against 80.0% accuracy" in answer
    answer = run_report(analyse([checkpoint(*run) for run in runs[:4]])).answer
    assert "“a” goes from 55.0% accuracy at step 10 to 80.0% at step 20, a significant" in answer
    assert "“b” goes from 70.0% accuracy at step 10 to 60.0% at step 20, a significant" in answer


def test_like_named_series_from_two_folders_stay_apart(zseval):
    for folder, step in (("first", 1), ("first", 2), ("second", 2), ("second", 3)):
        write_record(checkpoint("out", step, 50 + step), Path(folder, str(step)))
    shown = zseval("report", "first", "second").text
    assert "“out (first)” goes from 51.0% accuracy at step 1 to 52.0% at step 2" in shown
    assert "“out (second)” goes from 52.0% accuracy at step 2 to 53.0% at step 3" in shown


@pytest.mark.parametrize("labels", [("d12", "d20"), ("team/small", "team/large")])
def test_a_label_that_names_no_step_is_the_series(labels):
    records = [
        scripted.record("sample:copa", limit=2, label=label, step=step)
        for label, steps in zip(labels, [(100, 200), (300, 400)], strict=True)
        for step in steps
    ]
    found = {
        one.name: list(one.checkpoints) for one in learning_curves(scripted.systems(records)).series
    }
    assert found == {labels[0]: [100, 200], labels[1]: [300, 400]}


def test_runs_of_other_benchmarks_make_no_curve():
    runs = [scripted.record("sample:copa", step=step) for step in (1, 2)]
    assert len(learning_curves(scripted.systems(runs)).series[0].points) == 2
    assert learning_curves(scripted.systems([scripted.record("sample:piqa"), *runs])) is None


def test_a_repeated_question_counts_once(zseval):
    for copies in (1, 20):
        for name, right in (("base", range(12)), ("other", range(9))):
            questions = {"quiz": scripted.questions([*range(20)] * copies)}
            record = scripted.record(questions, scripted.right_on(right), "cloze", "sum", name)
            write_record(record, Path(f"{name}{copies}"))
    repeated = zseval("compare", "base20", "other20", "--json")
    assert repeated.json == zseval("compare", "base1", "other1", "--json").json
    assert repeated.json["effects"][0]["verdict"] == "no clear difference"
    assert "its 400 rows count as 20 questions" in repeated.err


def test_two_runs_of_one_model_are_labelled_by_what_differs():
    record = scripted.record("sample:copa", limit=2)
    records = [record, scripted.with_settings(record, dtype="bfloat16")]
    assert [run.label for run in analyse(records)] == ["model (float32)", "model (bfloat16)"]
    assert "differ in their dtype" in " ".join(run_report(analyse(records)).caveats)


def test_a_comparison_of_many_models_copies_no_cell_for_a_pair():
    """A copy for each pair would make the memory grow with the square of the runs."""
    generator = np.random.default_rng(0)
    eases = generator.normal(size=(1, 3000))
    models = [scripted.simulated(str(label), eases, generator) for label in range(12)]
    Comparison.of_runs(models[:2])  # imports SciPy
    tracemalloc.start()
    comparison = Comparison.of_runs(models, ranks=True)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert comparison.columns[0].headline_of("11") is models[11].headlines[0]
    assert held < 2 * sum(model.headlines[0].results.nbytes * 3 for model in models)


def test_equal_models_are_told_apart_at_most_one_time_in_twenty():
    generator, trials = np.random.default_rng(0), 300
    wrong = Counter()
    for _ in range(trials):
        eases = generator.normal(size=(2, 150))
        models = [scripted.simulated(label, eases, generator) for label in "abc"]
        comparison = Comparison.of_runs(models, ranks=True)
        for measure in MEASURES:
            overall = [change for pair in comparison.pairs for change in pair.mean(measure)]
            headlines = [change for pair in comparison.pairs for change in pair.headlines(measure)]
            wrong[measure.name, "mean"] += any(change.test.is_significant for change in overall)
            wrong[measure.name, "each"] += any(change.test.is_significant for change in headlines)
        wrong["behind"] += bool(comparison.standing(ACCURACY, comparison.columns).behind)
    assert min(wrong.values()) > 0
    assert max(wrong.values()) / trials <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / trials)
