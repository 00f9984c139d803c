"""`--seeds`: the test between recipes, the folders that it reads, and what it says."""

import csv
import math
from pathlib import Path

import numpy as np
import pytest
import scripted
from scipy import stats

from perf.simulations import seed_noise
from zseval import InputError, compare
from zseval.analysis.changes import Result, ResultPair
from zseval.kinds.text import TEXT_BITS_PER_BYTE, TOKEN_PERPLEXITY
from zseval.report.document import Figure
from zseval.report.figures import canvas
from zseval.report.reports import comparison_report
from zseval.results.recipes import Judging, compare_recipes
from zseval.results.run import Run
from zseval.stats.seeds import recipe_difference
from zseval.store.run_files import write_record


def save(folder, right, step=None, label="model", sets=("quiz",), items=range(40), **settings):
    """Store a run that gets the first `right` questions of each set right."""
    starts = [1000 * index for index in range(len(sets))]
    benchmarks = {
        name: scripted.questions(start + number for number in items)
        for name, start in zip(sets, starts, strict=True)
    }
    logprob = scripted.right_on({start + number for start in starts for number in range(right)})
    settings = {"formats": "cloze", "rules": "sum"} | settings
    write_record(
        scripted.record(benchmarks, logprob, label=label, step=step, **settings), Path(folder)
    )


def recipe(name, rights, **settings):
    for seed, right in enumerate(rights):
        save(f"{name}/seed{seed}", right, **settings)
    return name


def training(folder, right_by_step):
    for step, right in right_by_step.items():
        save(f"{folder}/step-{step}", right, step, f"{Path(folder).name}/step-{step}")


def accuracy_of(records, benchmark="quiz"):
    (record,) = [r for r in records if (r["measure"], r["benchmark"]) == ("accuracy", benchmark)]
    return record


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("skill_deviation", [0, 0.15])
def test_equal_recipes_rarely_get_a_verdict(seeds, skill_deviation):
    rates = seed_noise.false_verdicts("accuracy", seeds, skill_deviation, trials=1000)
    assert 1 < rates["seeds"] <= 7
    if skill_deviation:
        assert rates["items"] > 15


def test_where_only_the_seeds_vary_it_is_welchs_test():
    eases = np.random.default_rng(0).normal(size=30)
    base, other = [1.0, 2.5, 1.7], [3.0, 2.2, 5.1, 4.4]
    tables = [[np.add.outer(skills, eases)] for skills in (base, other)]
    found = recipe_difference(*tables).estimate()
    welch = stats.ttest_ind(other, base, equal_var=False)
    assert (found.p, found.low, found.high) == pytest.approx(
        (welch.pvalue, *welch.confidence_interval())
    )


def test_where_only_the_items_vary_it_is_the_paired_t_test():
    base, other = np.random.default_rng(0).normal(size=(2, 30))
    found = recipe_difference([np.tile(base, (2, 1))], [np.tile(other, (3, 1))]).estimate()
    assert found.p == pytest.approx(stats.ttest_rel(other, base).pvalue)


def test_a_mean_over_benchmarks_follows_the_formula():
    generator = np.random.default_rng(1)
    base, other = (
        [generator.normal(size=(runs, n)) + 2 * generator.normal(size=n) for n in (8, 11)]
        for runs in (2, 3)
    )

    def residual(table):
        """Fit an effect for each run and each item by least squares."""
        runs, n = table.shape
        design = np.hstack([np.repeat(np.eye(runs), n, axis=0), np.tile(np.eye(n), (runs, 1))])
        left = table.ravel() - design @ np.linalg.lstsq(design, table.ravel())[0]
        return left @ left / ((runs - 1) * (n - 1)) / table.size

    parts = []
    for first, second in (base, other):
        run_means = (first.mean(1) + second.mean(1)) / 2
        parts.append((stats.sem(run_means) ** 2, len(run_means) - 1))
    for before, after in zip(base, other, strict=True):
        between_items = stats.sem(after.mean(0) - before.mean(0)) ** 2
        parts.append(
            ((between_items - residual(before) - residual(after)) / 4, before.shape[1] - 1)
        )
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    assert recipe_difference(base, other)[1:] == pytest.approx((math.sqrt(variance), freedom))


@pytest.mark.parametrize("measure", [TEXT_BITS_PER_BYTE, TOKEN_PERPLEXITY])
def test_a_texts_error_over_documents_is_that_of_two_single_runs(measure):
    generator = np.random.default_rng(0)
    tokens = generator.integers(20, 500, size=15)
    base, other = (
        scripted.text_cell(
            tokens * generator.uniform(2, 3, 15), tokens, 4 * tokens, tokens, range(15)
        )
        for _ in range(2)
    )
    recipes = ResultPair(*(Result("r", measure, [[cell]] * 2) for cell in (base, other)))
    found = recipes.difference_of_means(0.05)
    assert found[:4] == pytest.approx(measure.mean_difference([base], [other], 0.05)[:4])


def test_a_lucky_seed_wins_alone_but_not_for_its_recipe(zseval):
    folders = recipe("a", [20, 30, 25]), recipe("b", [34, 22, 28])
    assert "is significantly better than" in zseval("compare", "a/seed0", "b/seed0").text
    shown = zseval("compare", *folders, "--seeds", "--check", code=3)
    assert "About 2 times as many seeds and items would decide" in shown.err
    assert shown.text.startswith("The check against a is undecided.")
    assert (
        "b is not significantly different from a: 70.0% against 62.5% accuracy (+7.5" in shown.text
    )
    assert "3 seeds of each on 40 items are too few to find a gap under 42.4 points" in shown.text
    assert "about these weights" not in shown.text


def test_compare_report_python_and_the_exports_agree(zseval):
    settings = {"sets": ("quiz", "more"), "rules": ["sum", "pmi"]}
    folders = recipe("a", [36, 38, 37], **settings), recipe("b", [20, 22], **settings)
    exports = ["--export", "t.csv", "--export", "t.tex", "--export", "t.md"]
    checked = zseval("compare", *folders, "--seeds", "--check", "--json", *exports, code=3)
    assert "b: Accuracy on average over quiz and more is significantly worse: -40.0" in checked.err
    records = checked.json["recipes"]
    assert len(records) == len({(r["benchmark"], r["measure"]) for r in records}) == 9
    mean = accuracy_of(records, "mean")
    assert (mean["model"], mean["baseline"], mean["verdict"]) == ("b", "a", "hurts")
    pooled = math.sqrt((2 * 2.5**2 + 12.5) / 3)
    assert (mean["seed_sd"], mean["signal"]) == pytest.approx((pooled, 40 / pooled))
    assert (mean["family_size"], accuracy_of(records)["family_size"]) == (1, 2)
    assert {record["rule"] for record in checked.json["recipe_methods"]} == {"pmi"}

    reported = zseval("report", *folders, "--seeds", "--json").json
    assert reported["recipes"] == records
    assert reported["comparison"] | {"check": checked.json["check"]} == checked.json
    in_python = compare(*folders, seeds=True)
    assert in_python.recipes == records
    assert in_python.failures()[0] in checked.err
    assert repr(in_python).startswith(
        "On average over quiz and more, b is significantly worse than a: 52.5% against 92.5%"
    )
    assert "do not show that b is above it on quiz and more." in Path("t.md").read_text()
    assert r"\label{tab:comparison}" in Path("t.tex").read_text()
    row = next(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert float(row["p_adjusted"]) == records[0]["p_adjusted"]
    zseval("compare", *folders, "--seeds", "--only", "signal", "--export", "one.md")
    assert Path("one.md").read_text().count("###") == 1


def test_a_few_items_on_which_all_agree_meet_no_margin(zseval):
    folders = [recipe(name, [5, 5], items=range(5)) for name in "ab"]
    checked = zseval("compare", *folders, "--seeds", "--check", "--margin", 3, code=3)
    assert "may be over 3 points worse" in checked.err
    assert "a/seed0 and a/seed1 have exactly the same scores" in checked.text


def test_a_recipe_is_judged_at_the_last_step_that_its_seeds_share_and_the_figures_show_them():
    training("a/s0", {0: 20, 10: 30, 20: 40})
    training("a/s1", {0: 18, 10: 32, 20: 39})
    # `zseval run base b/s0 b/s1` puts all of its runs in one folder.
    save("b/base", 0, label="base")
    for seed, step, right in ((0, 0, 19), (0, 10, 20), (0, 20, 0), (1, 0, 21), (1, 10, 22)):
        save(f"b/s{seed}-checkpoint-{step}", right, step, f"s{seed}/checkpoint-{step}")
    comparison = compare_recipes([Path("a"), Path("b")], Judging(seeds=True), with_curves=True)
    report = comparison_report(comparison)
    assert "b at step 10 is significantly worse than a at step 20: 52.5%" in report.answer
    assert "at step 10, b is significantly worse than a: 52.5% against 77.5%" in report.answer
    assert "Only checkpoints count in b, and so not base." in report.caveats

    figures = {block.name: block for block in report.blocks if isinstance(block, Figure)}
    seeds, curve = (
        canvas.sheet([figures[name]._replace(panels=figures[name].panels[:1])]).axes[0]
        for name in ("seeds", "curve")
    )
    points_of_a, interval_of_a, points_of_b, *_ = seeds.collections
    assert points_of_a.get_offsets()[:, 0].tolist() == [100, 97.5]
    assert points_of_b.get_offsets()[:, 0].tolist() == [50, 55]
    means = {line.get_label(): list(line.get_ydata()) for line in curve.lines}
    assert means["a, mean of 2 seeds"] == [47.5, 77.5, 98.75]
    assert means["b, mean of 2 seeds"] == [50, 52.5]
    band_at_20 = {y for x, y in curve.collections[0].get_paths()[0].vertices if x == 20}
    assert band_at_20 == set(interval_of_a.get_segments()[0][:, 0])


def test_lone_runs_are_compared_whatever_their_steps(zseval):
    shown = zseval(
        "compare", recipe("a", [20, 21], step=1), recipe("b", [22, 23], step=2), "--seeds"
    )
    assert "b at step 2 is not significantly different from a at step 1" in shown.text


def test_one_recipe_alone_gets_its_spread_and_says_what_is_at_chance(zseval):
    shown = zseval("report", recipe("a", [20, 22]), "--seeds").text
    assert shown.startswith("On quiz, a scores 52.5% accuracy (95% interval 36.2 to 68.8, with 2")
    assert "from 50.0% to 55.0%. That is not significantly different from chance" in shown
    assert not Path("a/report.html").exists()


def test_what_one_seed_lacks_is_left_out_and_cannot_be_checked(zseval):
    folders = [recipe(name, [20, 22], sets=("quiz", "more")) for name in "ab"]
    save("b/seed2", 21)
    shown = zseval("compare", *folders, "--seeds", "--json")
    assert {record["benchmark"] for record in shown.json["recipes"]} == {"quiz"}
    assert "Not every run has the same items of more" in shown.err
    assert (
        "b/seed2 cannot be checked: it lacks"
        in zseval("compare", *folders, "--seeds", "--check", code=2).err
    )


def test_a_later_seed_with_other_prompts_cannot_be_checked(zseval):
    folders = recipe("a", [20, 22]), recipe("b", [21])
    save("b/seed1", 21, shots=1)
    refused = zseval("compare", *folders, "--seeds", "--check", code=2)
    assert "b/seed1 cannot be checked: it saw other prompts" in refused.err


def test_what_cannot_be_compared_is_refused_with_the_cause(zseval):
    recipe("a", [20, 22])
    recipe("one", [20])
    recipe("elsewhere", [20, 22], items=range(50, 60))
    recipe("reworded", [20, 22], formats="letters")
    training("series", {1: 20, 2: 22})
    training("mixed", {1: 20, 2: 22})
    training("mixed/s0", {1: 20, 2: 21})
    training("apart/s0", {1: 20, 3: 20})
    training("apart/s1", {2: 20, 4: 20})
    causes = {
        ("one", "series"): "one holds only one seed, as does any other here",
        ("a", "./a"): "a is named twice",
        ("a", "absent"): "There is no absent",
        ("a", "."): "a holds 2 runs that are not the steps of one training",
        ("a", "mixed"): "mixed holds the steps of one training, and also the folders of seeds",
        ("a", "apart"): "share no step",
        ("a", "elsewhere"): "a/seed0 and elsewhere/seed0 share no items",
        ("a", "reworded"): "share no format and rule",
    }
    for folders, cause in causes.items():
        for command in ("compare", "report"):
            assert cause in " ".join(zseval(command, *folders, "--seeds", code=2).err.split())
    assert "Drop it" in zseval("report", "a", "--seeds", "--baseline", "cloze:sum", code=2).err
    with pytest.raises(InputError, match="a folder for each recipe or training, not a Run"):
        compare(Run(scripted.record("sample:copa", limit=2)), "a", seeds=True)


def test_without_the_flag_repeats_get_a_line_that_points_to_it(zseval):
    folders = recipe("a", [20, 22]), recipe("b", [21, 23])
    assert zseval("compare", "a/seed0", "b").text.count("--seeds") == 1
    assert "--seeds" in zseval("compare", *folders, code=2).err
    for seed in ("first", "second"):
        training(f"c/{seed}", {1: 20})
    assert "add --seeds" in " ".join(zseval("report", "c", code=2).err.split())
    training("c/first", {2: 22})
    assert "--seeds" not in zseval("compare", "a/seed0", "c/first").text
