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
from zseval.stats.seeds import paired_recipe_difference, recipe_difference, table_row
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


def _trainings(generator, eases, seeds, deviation, shared=0.0, steps=1):
    """Give a recipe's table: each item's mean accuracy over some steps, for each seed.

    `shared` is what a seed's number decides in any recipe. A seed's skill and most of its noise
    last through its steps, and each step adds some of its own.
    """
    skills = deviation * generator.normal(size=(seeds, 1))
    lasting = eases + shared + skills + generator.normal(size=(seeds, ITEMS))
    if steps == 1:
        return [accuracies(lasting, None)]
    of_steps = SKILL_DEVIATION / 2 * generator.normal(size=(steps, seeds, 1))
    of_steps = of_steps + generator.normal(size=(steps, seeds, ITEMS)) / 2
    return [accuracies(lasting + of_steps, None).mean(axis=0)]


def one_seed(generator, eases, seeds, deviation):
    base, other = (_trainings(generator, eases, count, deviation) for count in (seeds, 1))
    return recipe_difference(base, other, lenders=[base])


def unrelated_pairs(generator, eases, seeds, deviation):
    return paired_recipe_difference(*(_trainings(generator, eases, seeds, deviation) for _ in "ab"))


def related_pairs(generator, eases, seeds, deviation):
    shared = 2 * SKILL_DEVIATION * generator.normal(size=(seeds, 1))
    shared = shared + generator.normal(size=(seeds, ITEMS))
    recipes = [_trainings(generator, eases, seeds, deviation, shared) for _ in "ab"]
    return paired_recipe_difference(*recipes)


def last_three_steps(generator, eases, seeds, deviation):
    recipes = [_trainings(generator, eases, seeds, deviation, steps=3) for _ in "ab"]
    return recipe_difference(*recipes)


ABLATIONS = (one_seed, unrelated_pairs, related_pairs, last_three_steps)


def false_verdicts_in(ablation, seeds, deviation, trials):
    generator = np.random.default_rng(0)
    verdicts = 0
    for _ in range(trials):
        difference = ablation(generator, generator.normal(size=ITEMS), seeds, deviation)
        verdicts += judge([difference.estimate()])[0].is_significant
    return 100 * verdicts / trials


def main(trials):
    print("| Seeds | Seed noise | " + " | ".join(CASES) + " |")
    for seeds in (2, 3, 5):
        for deviation in (0, SKILL_DEVIATION):
            rates = [false_verdicts(case, seeds, deviation, trials) for case in CASES]
            cells = [f"{rate['seeds']:.1f} ({rate['items']:.0f})" for rate in rates]
            print(f"| {seeds} | {'yes' if deviation else 'no'} | {' | '.join(cells)} |")

    print("\n| Seeds | Seed noise | " + " | ".join(one.__name__ for one in ABLATIONS) + " |")
    for seeds in (2, 3, 5):
        for deviation in (0, SKILL_DEVIATION):
            cells = [f"{false_verdicts_in(one, seeds, deviation, trials):.1f}" for one in ABLATIONS]
            print(f"| {seeds} | {'yes' if deviation else 'no'} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=4000)
    main(parser.parse_args().trials)
