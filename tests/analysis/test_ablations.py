"""Trainings of different lengths, with one seed or with shared seeds, and the trainer's losses."""

import math
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import scripted
import tiny
import torch
from scipy import stats

import zseval as package
from perf.simulations import seed_noise
from zseval.stats.seeds import paired_recipe_difference, recipe_difference

QUESTIONS = {"quiz": scripted.questions(range(40))}


@pytest.fixture(autouse=True)
def no_pages(monkeypatch):
    monkeypatch.setattr("zseval.cli.report_commands.as_html", lambda *_: b"")  # drawing is slow


def training(folder, right_by_step, loss=None):
    """Store a training that gets the first so many questions right at each step."""
    for step, count in right_by_step.items():
        label = f"{Path(folder).name}/step-{step}"
        record = scripted.record(
            QUESTIONS, scripted.right_on(range(count)), "cloze", "sum", label, step
        )
        losses = {} if loss is None or step == 0 else {"validation": loss}
        record = replace(record, info=msgspec.structs.replace(record.info, losses=losses))
        scripted.write_record(record, Path(folder, f"step-{step}"))
    return folder


def accuracy_change(records):
    return next(record for record in records if record["measure"] == "accuracy")


@pytest.mark.parametrize("ablation", seed_noise.ABLATIONS)
def test_equal_recipes_seldom_get_a_verdict(ablation):
    for seeds in (2, 3):
        for deviation in (0, seed_noise.SKILL_DEVIATION):
            assert seed_noise.false_verdicts_in(ablation, seeds, deviation, trials=400) <= 7


def test_without_items_the_tests_are_students():
    base, other = np.array([1.0, 1.3, 0.8]), np.array([1.4, 1.6, 1.3])
    tables = [[values[:, None]] for values in (base, other)]
    paired = paired_recipe_difference(*tables, has_items=False).estimate()
    assert paired.p == pytest.approx(stats.ttest_rel(base, other).pvalue)
    welch = recipe_difference(*tables, has_items=False).estimate()
    assert welch.p == pytest.approx(stats.ttest_ind(base, other, equal_var=False).pvalue)
    lone = recipe_difference(tables[0], [other[:1, None]], [tables[0]], has_items=False)
    assert lone.estimate().p == pytest.approx(stats.ttest_ind(base, other[:1]).pvalue)


def test_one_seed_borrows_the_pooled_noise_of_the_others():
    generator = np.random.default_rng(0)
    eases = 3 * generator.normal(size=30)
    base, third = (generator.normal(size=(count, 30)) for count in (2, 4))
    lone = eases + generator.normal(size=(1, 30))

    def squares(table):
        residuals = table - table.mean(0) - table.mean(1)[:, None] + table.mean()
        return (residuals**2).sum()

    pooled = (base.mean(1).var(ddof=1) + 3 * third.mean(1).var(ddof=1)) / 4
    counted = (squares(base) + squares(third)) / (4 * 29) / 30 + squares(base) / 29 / 60
    items = (lone[0] - base.mean(0)).var(ddof=1) / 30 - counted
    found = recipe_difference([base], [lone], [[base], [third]])
    assert found.standard_error == pytest.approx(math.sqrt(pooled * (1 + 1 / 2) + items))
    assert found.freedom == 4


def test_trainings_are_judged_at_their_last_steps_and_then_at_the_last_shared(zseval):
    training("long", {0: 5, 10: 10, 20: 38}, loss=0.5)
    training("short", {0: 5, 10: 20}, loss=0.75)
    for command in ("compare", "report"):
        text = zseval(command, "long", "short").text
        first, second, *_ = text.split("). ")
        assert (
            "short at step 10 is significantly worse than long at step 20: 50.0% against 95.0%"
            in first
        )
        assert "at step 10" in second
        assert "significantly better than long: 50.0% against 25.0%" in second
    assert "validation loss, short at step 10 has 0.7500 against 0.5000, with no test" in text

    at_ten = package.compare("long", "short", step=10)
    assert at_ten.effects[0]["points"] == 25
    loss = at_ten.measures[-1]
    assert (loss["benchmark"], loss["measure"], loss["difference"]) == ("validation", "loss", 0.25)
    assert (loss["p"], loss["verdict"], loss["ci_low"]) == (None, None, None)
    assert "short lacks step 20" in zseval("compare", "long", "short", "--step", 20, code=2).err
    assert "too few steps" in zseval("compare", "long", "short", "--last", 3, code=2).err


def test_last_takes_each_items_mean_over_the_steps_and_a_t_test(zseval):
    counts = {"a": {0: 0, 1: 10, 2: 20, 3: 12}, "b": {0: 0, 1: 30, 2: 16, 3: 26}}
    means = []
    for name, by_step in counts.items():
        training(name, by_step)
        means.append(np.mean([np.arange(40) < by_step[step] for step in (1, 2, 3)], axis=0))
    (effect,) = package.compare("a", "b", last=3).effects
    assert effect["points"] == pytest.approx(25)
    assert effect["p"] == pytest.approx(stats.ttest_rel(*means).pvalue)
    assert "fixed" not in effect
    assert "over steps 1 to 3, b is" in zseval("compare", "a", "b", "--last", 3).text
    assert "35.0% accuracy over steps 1 to 3" in zseval("report", "a", "--last", 3).text
    assert zseval("report", "a", "b", "--last", 3, "--json").json["results"][0]["accuracy"] == 35

    training("same", counts["a"])  # to agree on 40 items does not show a loss to be under 1 point
    zseval("compare", "a", "same", "--last", 3, "--check", "--margin", 1, code=3)


def recipes():
    for seed, luck in enumerate((0, 8, 16)):
        training(f"base/seed-{seed}", {0: 0, 10: luck, 20: 4 + luck}, loss=1 - luck / 100)
        training(f"short/seed-{seed}", {0: 0, 10: 18 + luck + seed}, loss=0.9 - luck / 99)
    training("lone", {0: 0, 10: 2, 20: 10}, loss=1.0)


def test_shared_seeds_show_a_gap_that_their_noise_hides(zseval):
    recipes()
    unpaired = package.compare("base", "short", seeds=True).recipes
    paired = package.compare("base", "short", paired_seeds=True).recipes
    assert accuracy_change(unpaired)["verdict"] == "no clear difference"
    change = accuracy_change(paired)
    assert (change["verdict"], change["base_step"], change["step"]) == ("helps", 20, 10)
    assert change["difference"] == pytest.approx(37.5)
    assert [records[-1]["verdict"] for records in (unpaired, paired)] == [
        "no clear difference",
        "helps",
    ]

    Path("short/seed-2").rename("short/seed-9")
    assert (
        "is only on seed-0 and seed-1" in zseval("compare", "base", "short", "--paired-seeds").text
    )
    assert accuracy_change(package.compare("base", "short", paired_seeds=True).recipes)[
        "difference"
    ] == pytest.approx(36.25)


def test_recipes_are_ranked_against_the_base_and_the_best(zseval):
    recipes()
    command = ("report", "base", "short", "lone", "--paired-seeds")
    text = zseval(*command, "--only", "recipes", "--export", "table.md").text
    assert "short at step 10 is" in text.partition(". ")[0]
    assert "at step 10, the last that they share" in text
    assert "lone has one seed, so its tests assume that it is as noisy as base and short." in text
    assert "lone shares fewer than two seeds with base, so they are not paired." in text

    lines = [line for line in Path("table.md").read_text().splitlines() if line.startswith("|")]
    header, _, *rows = ([part.strip(" *") for part in line.split("|")[1:-1]] for line in lines)
    assert [row[:3] for row in rows] == [
        ["short", "3", "10"],
        ["base", "3", "20"],
        ["lone", "1", "20"],
    ]
    assert [row[3] for row in rows] == ["67.5 ± 22.5", "30.0 ± 20.0", "25.0"]
    assert "base" in header[-2]
    assert (rows[0][-2][:5], rows[1][-1][:5]) == ("+37.5", "-37.5")
    zseval(*command, "--only", "curve", "--export", "curve.png")


def test_losses_are_stored_and_drawn_and_one_that_is_not_finite_ends_nothing(caplog, curve_pages):
    options = {"benchmarks": "sample:copa", "limit": 2, "tokenizer": tiny.tokenizer()}
    evaluator = package.Evaluator(**options, formats="cloze", out="d12")
    assert (
        "losses/held-out"
        not in evaluator(tiny.model(), step=0, losses={"held-out": math.nan}).metrics()
    )
    assert "is nan" in caplog.text
    evaluator(tiny.model(seed=1), step=5, losses={"held-out": torch.tensor(0.5)}, label="d12")
    assert package.load_run("d12/step-5").metrics()["losses/held-out"] == 0.5
    assert "Held-out" in [panel.title for panel in curve_pages[-1].lead[0].panels]
    with pytest.raises(package.InputError, match="numbers by name"):
        evaluator(tiny.model(), step=6, losses=0.5)
    with pytest.raises(package.InputError, match="belongs to the training d12"):
        evaluator(tiny.model(), step=6, label="d20")
    assert package.Evaluator(**options)(tiny.model(), label="d20").info["label"] == "d20"


def test_a_seed_that_stopped_early_hides_no_collapse(zseval):
    for seed in range(3):
        training(f"base/seed-{seed}", {10: 20 + seed, 20: 22 + seed}, loss=1.0)
        steps = {10: 35} if seed == 0 else {10: 35 + seed, 20: 2}
        training(f"falls/seed-{seed}", steps, loss=None if seed == 1 else 0.5)
    command = ("compare", "base", "falls", "--seeds")
    text = zseval(*command).text
    assert "That leaves out the later steps of seed-1 and seed-2." in text
    assert "There is no validation loss for falls/seed-1" in text
    assert "not all of its seeds go as far as seed-1" in zseval(*command, "--check", code=2).err
    zseval(*command, "--check", "--step", 10)


def test_flags_that_could_have_no_effect_or_would_mislead_are_refused(zseval):
    for name in "ab":
        training(name, {1: 20, 2: 22})
        scripted.saved(f"lone-{name}", range(20))
    assert "one step" in zseval("compare", "a", "b", "--last", 2, "--items", "i.csv", code=2).err
    assert "has a step" in zseval("compare", "lone-a", "lone-b", "--step", 5, code=2).err
