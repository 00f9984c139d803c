import json
import math
import re
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import scipy
import scripted
from scipy import stats

from zseval import compare
from zseval.analysis.checking import failures
from zseval.analysis.comparing import Comparison
from zseval.analysis.contrasts import UNCLEAR
from zseval.analysis.curves import curve_points
from zseval.analysis.ranking import standings
from zseval.analysis.records import grouped
from zseval.analysis.statistics import Estimate
from zseval.analysis.summary import analyse
from zseval.api.run import Run
from zseval.paper.study import STUDY
from zseval.store.run_files import write_record
from zseval.types import MEAN


def saved(name, right, n=100, sets=("quiz",), shots=None, **scores):
    benchmarks = {
        own: scripted.questions(range(1000 * at, 1000 * at + n)) for at, own in enumerate(sets)
    }
    right = {1000 * at + number for number in right for at in range(len(sets))}
    record = scripted.record(
        benchmarks, scripted.right_on(right, **scores), "cloze", "sum", name, shots=shots
    )
    write_record(record, Path(name))
    return name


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
    sizes = np.reshape(
        [len(text.encode()) for text in runs[0].scores()["continuation"].to_pylist()], (30, 5)
    )
    softmax = partial(scipy.special.softmax, axis=1)
    found = compare(*runs)
    for record, measure in zip(
        found.measures, (softmax, lambda s: -s / math.log(2) / sizes), strict=True
    ):
        test = stats.ttest_rel(measure(other)[gold], measure(base)[gold])
        assert (record["p"], record["ci_low"], record["ci_high"]) == pytest.approx(
            (test.pvalue, *test.confidence_interval())
        )
    assert found.effects[0]["divergence"] == pytest.approx(
        stats.entropy(softmax(base), softmax(other), axis=1).mean()
    )
    assert "<table" in found._repr_html_()


def test_a_mean_of_two_benchmarks_is_welchs_test():
    generator = np.random.default_rng(0)
    first, second = generator.normal(0.3, 1, 12), generator.normal(0, 3, 40)
    assert Estimate.of([first, second]).p == pytest.approx(
        stats.ttest_ind(first, -second, equal_var=False).pvalue
    )
    assert Estimate.of([np.zeros(5)]).p == 1
    assert Estimate.of([np.ones(1)]).low is None


def test_equal_models_are_told_apart_at_most_one_time_in_twenty():
    generator, trials = np.random.default_rng(0), 300

    def analysis(label, eases):
        cells = []
        for at, ease in enumerate(eases):
            margin = ease + generator.normal(size=len(ease))
            own = {
                "logprobs": np.stack([margin, 0 * margin], 1),
                "bits_per_byte": np.exp(-margin / 3),
            }
            cell = scripted.cell(
                margin > 0, model=label, benchmark=str(at), is_headline=True, **own
            )
            cells.append(cell)
        mean = {"accuracy": fmean(cell.accuracy for cell in cells)}
        return SimpleNamespace(
            label=label, cells=cells, headline_cells=cells, headlines=cells, headline_mean=mean
        )

    wrong = Counter()
    for _ in range(trials):
        eases = generator.normal(size=(2, 150))
        models = [analysis(label, eases) for label in "abc"]
        comparison, ranked = Comparison(*models[:2]), standings(models)[MEAN]
        families = {"cells": comparison.effects, "mean": [comparison.overall]}
        families |= grouped(comparison.measures, "measure")
        wrong.update(
            name for name, own in families.items() if any(r["verdict"] != UNCLEAR for r in own)
        )
        wrong["behind"] += len(ranked.best | ranked.near) < 3
        wrong["check"] += bool(failures(comparison))
    assert len(wrong) == 6
    assert max(wrong.values()) / trials <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / trials)


def test_the_check_names_its_cause(zseval):
    base = saved("base", range(60))
    assert "The check passed" in zseval("compare", base, saved("same", range(2, 61)), "--check").err
    assert (
        "worse: Accuracy on quiz is clearly worse: -20.0"
        in zseval("compare", base, saved("worse", range(40)), "--check", code=3).err
    )
    vague = saved("vague", range(60), floor=-4.0)
    failed = zseval("compare", base, vague, "--check", code=3)
    assert "Bits per byte on quiz rose by 83.3%" in failed.err
    assert "(+83.3%): clearly worse" in " ".join(failed.out.split())
    zseval("compare", base, vague, "--check", "--margin", 50, code=3)
    passed = zseval("compare", base, vague, "--check", "--max-bits", 100)
    assert "did not clearly rise by over 100% (--max-bits)" in " ".join(passed.err.split())
    zseval("compare", base, vague)


def test_a_margin_excuses_a_small_loss_and_needs_enough_items(zseval):
    base, other = (
        saved("base", range(500), n=900, margin=0.01),
        saved("other", range(490), n=900, margin=0.01),
    )
    zseval("compare", base, other, "--check", code=3)
    assert zseval("compare", base, other, "--check", "--margin", 2, "--json").json["effects"][0][
        "no_worse"
    ]
    few = saved("few", range(30), n=50)
    assert (
        "it needs 276 per benchmark"
        in zseval("compare", few, few, "--check", "--margin", 1, code=3).err
    )
    enough = saved("enough", range(30), n=276)
    zseval("compare", enough, enough, "--check", "--margin", 1)


def test_a_missing_headline_or_other_shots_is_bad_input(zseval):
    base = saved("base", range(9), n=10, sets=("quiz", "more"))
    for other in (
        saved("one", range(9), n=10),
        saved("shots", range(9), n=10, sets=("quiz", "more"), shots=1),
    ):
        assert "lacks the base's headline" in zseval("compare", base, other, "--check", code=2).err
    output = zseval(
        "compare", base, "one", "shots", "--export", "c.csv", "--export", "c.md", "--json"
    ).json
    assert [mean["model"] for mean in output["headline_mean_effects"]] == ["one", "shots"]
    assert "The runs differ in --shots" in Path("c.md").read_text()


def test_the_best_model_and_those_not_clearly_behind(zseval):
    names = [
        saved(name, range(count)) for name, count in (("poor", 30), ("top", 70), ("close", 68))
    ]
    shown = zseval("report", *names).out
    assert shown.startswith("top leads on quiz, with 70.0%; close is not clearly behind.")
    assert re.findall(r"\n\w+ +(\d\d\.0[*~]?)", shown)[:3] == ["30.0", "70.0*", "68.0~"]
    assert re.search(r"Difference from poor.*top +\+40\.0\^", shown, re.DOTALL)


def test_two_runs_of_one_model_are_labelled_by_what_differs():
    records = [scripted.record("sample:copa", limit=2) for _ in range(2)]
    records[1] = scripted.with_settings(records[1], dtype="bfloat16")
    assert [a.label for a in analyse(records, STUDY)] == ["model (float32)", "model (bfloat16)"]


def test_a_lead_on_other_items_is_no_clear_lead(zseval):
    few, many = saved("few", range(35), n=50), saved("many", [*range(49), *range(50, 60)])
    assert zseval("report", few, many).out.startswith(
        "few leads on quiz, with 70.0%; many is not clearly behind."
    )


def test_runs_of_other_benchmarks_make_no_curve():
    runs = [scripted.analysed("sample:copa", step=1), scripted.analysed("sample:copa", step=2)]
    assert len(curve_points(runs)) == 2
    assert curve_points([scripted.analysed("sample:piqa"), *runs]) == []
