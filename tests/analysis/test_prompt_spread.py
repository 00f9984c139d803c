import math
from dataclasses import replace

import numpy as np
import pytest
import scripted
from statsmodels.stats.contingency_tables import cochrans_q

from zseval.analysis.run.best_method import best_of, held_out
from zseval.analysis.run.prompt_spread import cochran, prompt_spreads, spread
from zseval.kinds.cell import Method
from zseval.stats.verdicts import Verdict


def prompts(generator, gains, n=500):
    """Items differ in ease, and a prompt moves every item's chance by its gain."""
    ease = generator.uniform(0.15, 0.75, n)
    return (generator.random((len(gains), n)) < ease + np.c_[gains]).astype(int), 100 * ease.mean()


def best_and_held_out(gains, trials=300):
    generator, hashes = np.random.default_rng(0), scripted._items(500)["item_hash"].to_pylist()
    tables = [prompts(generator, gains) for _ in range(trials)]
    return np.mean(
        [(100 * t.mean(1).max() - truth, held_out(t, hashes) - truth) for t, truth in tables], 0
    )


def test_the_best_of_equal_prompts_is_too_high_and_the_held_out_far_less_so():
    best, honest = best_and_held_out([0] * 40)
    assert best > 3
    assert 0 < honest < best / 2  # its floor at the mean leaves a small bias, for less noise


def test_held_out_finds_most_of_a_real_gain():
    assert best_and_held_out([0] * 39 + [0.1])[1] > 8


def test_a_best_cells_gain_ties_and_rivals():
    def counts(*right, **last):
        cells = [scripted.cell(np.arange(100) < n, f"f{at}") for at, n in enumerate(right)]
        return best_of([*cells[:-1], replace(cells[-1], **last)])

    best = counts(50, 60, 60, 55, 90, method=Method("f4", "blind"))
    assert [cell.method.format for cell in (best.cell, *best.tied_with)] == ["f1", "f2"]
    assert (best.gain.difference.value, best.held_out) == (10, 60)
    assert best.gain.test.p_adjusted == pytest.approx(3 * 2 / 2**10)
    assert (counts(50, 50).cell.method.format, counts(50, 50).gain) == ("f0", None)


def test_picking_the_best_is_never_worth_less_than_picking_at_random():
    generator, hashes = np.random.default_rng(0), scripted._items(120)["item_hash"].to_pylist()
    tables = [
        np.stack([generator.permutation(120) < right for right in (63, 60, 60)]).astype(int)
        for _ in range(20)
    ]
    assert min(held_out(table, hashes) for table in tables) == pytest.approx(100 * 61 / 120)


def test_the_spread_recovers_a_planted_value():
    generator, gains = np.random.default_rng(0), np.linspace(-0.05, 0.05, 20)
    found = np.mean([spread(prompts(generator, gains)[0]) for _ in range(200)])
    assert found == pytest.approx(100 * gains.std(ddof=1), abs=0.15)


def test_the_spread_is_the_anovas_and_q_is_statsmodels():
    table, _ = prompts(np.random.default_rng(0), np.linspace(-0.1, 0.1, 6), 200)
    residual = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    excess = 200 * table.mean(1).var(ddof=1) - (residual**2).sum() / (5 * 199)
    assert spread(table) == pytest.approx(100 * math.sqrt(excess / 200))
    q = cochran(table)
    assert q.value == pytest.approx(cochrans_q(table.T).statistic)
    assert q.p < 0.01


def test_tight_clusters_of_equal_prompts_seldom_differ(monkeypatch):
    monkeypatch.setattr("zseval.analysis.run.prompt_spread.FLIPS", 500)
    generator, trials = np.random.default_rng(0), 400
    tables = [np.repeat(prompts(generator, [0, 0], 200)[0], 10, 0) for _ in range(trials)]
    tables = [table ^ (generator.random(table.shape) < 0.01) for table in tables]
    assert np.mean([cochran(t).p < 0.05 for t in tables]) <= 0.05 + 2 * math.sqrt(
        0.05 * 0.95 / trials
    )
    assert np.mean([cochrans_q(t.T).pvalue < 0.05 for t in tables]) > 0.15


def test_whether_a_rule_narrows_the_spread():
    generator, wide = np.random.default_rng(0), np.linspace(-0.12, 0.12, 12)

    def verdict(first, second):
        tables = {"sum": prompts(generator, first)[0], "pmi": prompts(generator, second)[0]}
        cells = [
            scripted.cell(row, f"f{at}", rule, prompt_family="f0")
            for rule in tables
            for at, row in enumerate(tables[rule])
        ]
        return prompt_spreads(cells)[1].change.test.verdict

    assert (verdict(wide, 0 * wide), verdict(0 * wide, wide)) == (Verdict.BETTER, Verdict.WORSE)
    assert sum(verdict(wide, wide) != Verdict.NOT_SIGNIFICANT for _ in range(40)) <= 4
