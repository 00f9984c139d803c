import math
from dataclasses import replace

import numpy as np
import pytest
import scripted
from statsmodels.stats.contingency_tables import cochrans_q

from zseval.analysis.best import best_of, held_out
from zseval.analysis.contrasts import UNCLEAR
from zseval.analysis.prompt_spread import cochran, prompt_spreads, spread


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


def test_the_best_of_equal_prompts_is_too_high_and_the_held_out_is_not():
    best, honest = best_and_held_out([0] * 40)
    assert best > 3
    assert abs(honest) < 0.5


def test_held_out_finds_most_of_a_real_gain():
    assert best_and_held_out([0] * 39 + [0.1])[1] > 8


def test_a_best_cells_gain_ties_and_rivals():
    def counts(*right, **last):
        cells = [scripted.cell(np.arange(100) < n, f"f{at}") for at, n in enumerate(right)]
        return best_of([*cells[:-1], replace(cells[-1], **last)])

    best = counts(50, 60, 60, 55, 90, rule="blind")
    assert (best["format"], best["tied_with"], best["points"]) == ("f1", ["f2:sum"], 10)
    assert (best["p_adjusted"], best["held_out"]) == (pytest.approx(3 * 2 / 2**10), 60)
    assert (counts(50, 50)["format"], counts(50, 50)["verdict"]) == ("f0", UNCLEAR)


def test_the_spread_recovers_a_planted_value():
    generator, gains = np.random.default_rng(0), np.linspace(-0.05, 0.05, 20)
    found = np.mean([spread(prompts(generator, gains)[0]) for _ in range(200)])
    assert found == pytest.approx(100 * gains.std(ddof=1), abs=0.15)


def test_the_spread_is_the_anovas_and_q_is_statsmodels():
    table, _ = prompts(np.random.default_rng(0), np.linspace(-0.1, 0.1, 6), 200)
    residual = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    excess = 200 * table.mean(1).var(ddof=1) - (residual**2).sum() / (5 * 199)
    assert spread(table) == pytest.approx(100 * math.sqrt(excess / 200))
    q, p = cochran(table)
    assert q == pytest.approx(cochrans_q(table.T).statistic)
    assert p < 0.01


def test_tight_clusters_of_equal_prompts_seldom_differ(monkeypatch):
    monkeypatch.setattr("zseval.analysis.prompt_spread.FLIPS", 500)
    generator, trials = np.random.default_rng(0), 400
    tables = [np.repeat(prompts(generator, [0, 0], 200)[0], 10, 0) for _ in range(trials)]
    tables = [table ^ (generator.random(table.shape) < 0.01) for table in tables]
    assert np.mean([cochran(t)[1] < 0.05 for t in tables]) <= 0.05 + 2 * math.sqrt(
        0.05 * 0.95 / trials
    )
    assert np.mean([cochrans_q(t.T).pvalue < 0.05 for t in tables]) > 0.15


def test_whether_a_rule_narrows_the_spread():
    generator, wide = np.random.default_rng(0), np.linspace(-0.12, 0.12, 12)

    def verdict(first, second):
        tables = {"sum": prompts(generator, first)[0], "pmi": prompts(generator, second)[0]}
        cells = [
            scripted.cell(row, f"f{at}", rule, family="f0")
            for rule in tables
            for at, row in enumerate(tables[rule])
        ]
        return prompt_spreads(cells)[1]["spread_verdict"]

    assert (verdict(wide, 0 * wide), verdict(0 * wide, wide)) == ("narrows", "widens")
    assert sum(verdict(wide, wide) != UNCLEAR for _ in range(40)) <= 4
