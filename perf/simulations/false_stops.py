"""How often `--check` and `--stop-early` decide wrongly, in seeded simulations of their code.

Each item is right for the base with a chance of a half. The other model fixes some and breaks
some, and its bits per byte differ from the base's by noise and by the case's rise.
"""

import argparse
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from perf.shared.measurements import print_row, print_table
from zseval.analysis.compare.check import Outcome, check
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.early_stopping import Looks, is_settled
from zseval.settings import BudgetSettings
from zseval.store.record import RoundsInfo

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
import scripted

PAPER_SIZES = (1221, 500, 500, 1838, 1954)
MARGIN = 3.0


class Case(NamedTuple):
    budget: BudgetSettings
    loss: float  # in points of accuracy
    changed_share: float = 0.2  # of the items, which only one of the two models gets right
    rise: float = 0.0  # of bits per byte, in percent
    bits_noise: float = 0.02


CASES = {
    "Equal models get a verdict": Case(BudgetSettings(against="base", stop_early=True), 0),
    "Equal models fail --check": Case(BudgetSettings(against="base", check=True), 0),
    "A loss of exactly the margin passes": Case(
        BudgetSettings(against="base", check=True, margin=MARGIN), MARGIN
    ),
    "The same, where no item is fixed": Case(
        BudgetSettings(against="base", check=True, margin=MARGIN), MARGIN, MARGIN / 100
    ),
    "A rise in bits of exactly the limit passes": Case(
        BudgetSettings(against="base", check=True), 0, rise=5.0, bits_noise=0.5
    ),
}


class Outcomes(NamedTuple):
    """One model on one benchmark's items, in the order in which they are drawn."""

    correct: np.ndarray
    bits: np.ndarray


def draw_pair(size, case, generator):
    """Give the base's outcomes and the other model's, on one benchmark."""
    fixed_share = (case.changed_share - case.loss / 100) / 2
    broken_share = case.changed_share - fixed_share
    correct = generator.random(size) < 0.5
    chance_of_change = np.where(correct, 2 * broken_share, 2 * fixed_share)
    is_changed = generator.random(size) < chance_of_change
    bits = generator.uniform(1, 3, size)
    noise = generator.normal(0, case.bits_noise, size)
    return Outcomes(correct, bits), Outcomes(
        correct != is_changed, bits * (1 + case.rise / 100) + noise
    )


def stand_in(label, benchmarks, size, record):
    """Give as much of a run's analysis as a comparison reads, on its first `size` items."""
    cells = [
        scripted.cell(
            outcomes.correct[:size],
            model=label,
            benchmark=str(index),
            is_headline=True,
            bits_per_byte=outcomes.bits[:size],
        )
        for index, outcomes in enumerate(benchmarks)
    ]
    return scripted.StandIn(label, record, cells)


def final_comparison(sizes, case, generator, record, stops_early):
    """Look at ever more items, and give the comparison at which the run stops."""
    base, other = zip(*(draw_pair(size, case, generator) for size in sizes), strict=True)
    if not stops_early:
        runs = [stand_in("base", base, None, record), stand_in("other", other, None, record)]
        return Comparison.of_runs(runs, margin=case.budget.margin)
    looks = Looks(max(sizes))
    for size in looks.sizes:
        rounds = RoundsInfo(items_available=sum(sizes), level=looks.level_at(size))
        looking = replace(record, info=msgspec.structs.replace(record.info, rounds=rounds))
        runs = [stand_in("base", base, size, record), stand_in("other", other, size, looking)]
        comparison = Comparison.of_runs(runs, margin=case.budget.margin)
        if is_settled(comparison, case.budget):
            break
    return comparison


def is_wrong(comparison, case):
    if not case.budget.check:
        return comparison.pairs[0].summary_changes[0].test.is_significant
    (checked,) = check(comparison)
    is_harmed = case.loss > 0 or case.rise > 0
    return checked.outcome is (Outcome.PASSED if is_harmed else Outcome.FAILED)


def wrong_share(sizes, case, trials, stops_early=True):
    generator = np.random.default_rng(0)
    record = scripted.record(scripted.questions([0]), formats="cloze", rules="sum")
    wrong = 0
    for _ in range(trials):
        if is_wrong(final_comparison(sizes, case, generator, record, stops_early), case):
            wrong += 1
    return wrong / trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print_table(["How often", "The paper's five sets", "One set of 2,000", "Five of 200, one look"])
    for name, case in CASES.items():
        row = [name]
        for sizes, stops_early in ((PAPER_SIZES, True), ((2000,), True), ((200,) * 5, False)):
            share = wrong_share(sizes, case, trials, stops_early)
            error = math.sqrt(share * (1 - share) / trials)
            row.append(f"{share:.1%} ± {100 * error:.1f}")
        print_row(row)


if __name__ == "__main__":
    main()
