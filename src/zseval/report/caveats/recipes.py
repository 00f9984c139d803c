"""What a reader must know of the runs that were taken for a recipe's seeds."""

from collections.abc import Iterator
from itertools import combinations

from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.systems import System
from zseval.analysis.run.analysis import Analysis
from zseval.report.phrases import listed, titles


def recipe_caveats(comparison: Comparison) -> Iterator[str]:
    shared_names = {column.first.benchmark.name for column in comparison.shared_columns}
    lacking = [c.first for c in comparison.columns if c.first.benchmark.name not in shared_names]
    if lacking:
        names = list(dict.fromkeys(titles(lacking)))
        yield f"Not every run has the same items of {listed(names)}, so that is left out."
    for column in comparison.loss_columns:
        if without := [run.label for run in comparison.analyses if not column.holds(run.label)]:
            yield (
                f"There is no {column.first.benchmark.name} loss for {listed(without)}, so it is "
                "not tested there. A loss that is NaN or infinite is not stored."
            )
    for recipe in comparison.systems:
        yield from _of_one_recipe(recipe)
    for pair in comparison.pairs:
        if pair.base.paired_seeds:
            yield _of_pairing(pair.base, pair.other)


def _of_pairing(base: System, other: System) -> str:
    seeds = base.seeds_shared_with(other)
    if not seeds:
        return f"{other.name} shares fewer than two seeds with {base.name}, so they are not paired."
    if len(seeds) < max(len(base.runs), len(other.runs)):
        return f"The change from {base.name} to {other.name} is only on {listed(seeds)}."
    return "Seeds of one name are paired, as if they began alike and saw the same data."


def _steps(recipe: System) -> str:
    steps = sorted({run.info.step for run in recipe.runs if run.info.step is not None})
    return listed([f"{step:,}" for step in steps])


def _have_the_same_scores(first: Analysis, second: Analysis) -> bool:
    return bool(first.record.scores["logprob"].equals(second.record.scores["logprob"]))


def _of_one_recipe(recipe: System) -> Iterator[str]:
    if recipe.lenders:
        lenders = listed([lender.name for lender in recipe.lenders])
        yield f"{recipe.name} has one seed, so its tests assume that it is as noisy as {lenders}."
    if len({run.info.step for run in recipe.runs}) > 1:
        yield f"The runs of {recipe.name} are from different steps: {_steps(recipe)}."
    if recipe.cut_short:
        yield (
            f"{recipe.name} is judged at step {_steps(recipe)}, the last that all of its seeds "
            f"have. That leaves out the later steps of {listed(recipe.cut_short)}."
        )
    if recipe.left_out:
        yield f"Only checkpoints count in {recipe.name}, and so not {listed(recipe.left_out)}."
    if len({run.info.model.parameters for run in recipe.runs} - {None}) > 1:
        yield f"The models in {recipe.name} differ in size, so they may not be one recipe's."
    for first, second in combinations(recipe.runs, 2):
        if _have_the_same_scores(first, second):
            yield (
                f"{first.label} and {second.label} have exactly the same scores. If one is a copy, "
                "or the seed did not reach the training, the noise between seeds is understated."
            )
            return
