"""Count how often two equal recipes get a verdict, with --seeds and with a test over items alone.

    python -m perf.simulations.seed_noise --trials 4000

A run answers an item rightly where the item's ease, the run's skill and a noise of their own add up
to more than zero. With seed noise, the skill differs from run to run, and on each benchmark.
"""

import argparse
from collections import Counter

import numpy as np

from zseval.stats.estimates import ItemValues
from zseval.stats.paired import t_estimate
from zseval.stats.seeds import recipe_difference, table_row
from zseval.stats.verdicts import judge

ITEMS = 500
SKILL_DEVIATION = 0.15  # between seeds, which is about 4 points of accuracy


def accuracies(margins, _sizes):
    return np.where(margins > 0, 100.0, 0.0)


def bits_per_byte(margins, sizes):
    """Give a ratio of totals, as a text has: each document weighs as much as its bytes."""
    runs = [ItemValues(np.exp(-run / 3), sizes) for run in margins]
    return np.stack([table_row(run) for run in runs])


CASES = {"accuracy": (accuracies, 1), "mean of 3": (accuracies, 3), "text": (bits_per_byte, 1)}


def false_verdicts(case, seeds, skill_deviation, trials):
    """Give the percentage of trials with a verdict, by the test that gave it."""
    table_of, benchmarks = CASES[case]
    generator = np.random.default_rng(0)
    verdicts = Counter()
    for _ in range(trials):
        eases = generator.normal(size=(benchmarks, 1, ITEMS))
        sizes = generator.lognormal(size=ITEMS)
        recipes = []
        for _ in range(2):
            skills = skill_deviation * generator.normal(size=(benchmarks, seeds, 1))
            margins = eases + skills + generator.normal(size=(benchmarks, seeds, ITEMS))
            recipes.append([table_of(benchmark, sizes) for benchmark in margins])
        base, other = recipes
        item_differences = list(np.mean(other, axis=1) - np.mean(base, axis=1))
        differences = {
            "seeds": recipe_difference(base, other).estimate(),
            "items": t_estimate(item_differences),
        }
        for name, difference in differences.items():
            verdicts[name] += judge([difference])[0].is_significant
    return {name: 100 * count / trials for name, count in verdicts.items()}


def main(trials):
    print("| Seeds | Seed noise | " + " | ".join(CASES) + " |")
    for seeds in (2, 3, 5):
        for deviation in (0, SKILL_DEVIATION):
            rates = [false_verdicts(case, seeds, deviation, trials) for case in CASES]
            cells = [f"{rate['seeds']:.1f} ({rate['items']:.0f})" for rate in rates]
            print(f"| {seeds} | {'yes' if deviation else 'no'} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=4000)
    main(parser.parse_args().trials)
