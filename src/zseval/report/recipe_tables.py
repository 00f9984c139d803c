"""Tables of recipes. Each figure is a mean over a recipe's seeds."""

import math
from collections.abc import Sequence

from zseval.analysis.cells import item_count, mean_chance
from zseval.analysis.measures import ACCURACY, BITS_PER_BYTE, MEASURES, Measure
from zseval.analysis.recipe_comparison import RecipeChange, RecipeComparison, RecipePair
from zseval.analysis.recipes import RecipeFigure
from zseval.report import perplexity_tables, phrases
from zseval.report.document import Entry, Row, Table
from zseval.report.perplexities import PERCENT_DECIMALS, number
from zseval.report.phrases import benchmark_name, change_entry, joined, percent_change_entry
from zseval.report.vocabulary import (
    BITS_EXPLAINED,
    method_title,
    method_with_shots,
    terms_explained,
)

_SD_EXPLAINED = "SD is the standard deviation between a recipe's seeds."


def _figure_text(measure: Measure, value: float) -> str:
    return number(measure, value) if math.isfinite(value) else "too large"


def _mean_with_deviation(figure: RecipeFigure) -> Entry:
    deviation = _figure_text(figure.measure, figure.seed_deviation)
    return Entry(_figure_text(figure.measure, figure.mean), f"SD {deviation}")


def _recipe_headings(pair: RecipePair) -> list[Entry]:
    recipes = (pair.base_recipe, pair.other_recipe)
    return [Entry(recipe.name, f"{len(recipe.runs)} seeds") for recipe in recipes]


def _from_and_to(pair: RecipePair) -> str:
    return f"from {pair.base_recipe.name} to {pair.other_recipe.name}"


def _note_on_changes(changes: Sequence[RecipeChange]) -> str:
    confidence = phrases.confidence(changes[0].difference.level)
    return joined(
        [
            f"Each change has its {confidence} interval, which covers both seeds and items.",
            phrases.significance_note([change.test for change in changes]),
        ]
    )


def accuracy_tables(comparison: RecipeComparison, pair: RecipePair) -> list[Table]:
    """Give a row for each benchmark, with both recipes' accuracies and what changed."""
    accuracy_changes = pair.main_changes_in(ACCURACY)
    bits_changes = pair.main_changes_in(BITS_PER_BYTE)
    if not accuracy_changes:
        return []
    rows: list[Row] = []
    for accuracy in accuracy_changes:
        bits = next((change for change in bits_changes if change.pairs == accuracy.pairs), None)
        method = "" if accuracy.is_mean else method_with_shots(accuracy.pairs[0])
        row: Row = [
            Entry(benchmark_name(accuracy.base_cells), method),
            f"{accuracy.n:,}",
            f"{mean_chance(accuracy.base_cells):.1f}",
            _mean_with_deviation(accuracy.base),
            _mean_with_deviation(accuracy.other),
            change_entry(accuracy.test),
            percent_change_entry(bits),
        ]
        if comparison.margin is not None:
            row.append("yes" if comparison.is_within_margin(accuracy) else "not shown")
        rows.append(row)
    header: Row = ["Benchmark", "Items", "Chance", *_recipe_headings(pair)]
    header += ["Change", "Change in bits"]
    if comparison.margin is not None:
        header.append(f"Loss under {comparison.margin:g}")
    cells = [cell for cells in pair.headline_pairs for cell in cells]
    note = joined(
        [
            _SD_EXPLAINED,
            _note_on_changes(accuracy_changes + bits_changes),
            BITS_EXPLAINED,
            terms_explained(cells, comparison.analyses),
        ]
    )
    title = f"Mean accuracy, %, and the change {_from_and_to(pair)}"
    return [Table("recipes", title, header, rows, note, minor=(1, 2), level=pair.level)]


def perplexity_change_tables(pair: RecipePair) -> list[Table]:
    """Give a row for each measure of a text, and for a target's perplexity."""
    changes = [change for change in pair.main_changes if change.measure not in MEASURES]
    if not changes:
        return []
    rows: list[Row] = [
        [
            benchmark_name(change.base_cells),
            change.measure.title,
            _mean_with_deviation(change.base),
            _mean_with_deviation(change.other),
            percent_change_entry(change, PERCENT_DECIMALS),
        ]
        for change in changes
    ]
    header: Row = ["Benchmark", "Measure", *_recipe_headings(pair), "Change"]
    cells = [cell for change in changes for cell in change.pairs[0]]
    explained = perplexity_tables.explained(cells, [change.measure for change in changes])
    note = joined([_SD_EXPLAINED, _note_on_changes(changes), explained])
    title = f"Mean perplexity, and the change {_from_and_to(pair)}"
    return [Table("perplexity-changes", title, header, rows, note, labels=2, level=pair.level)]


def strongest_first(changes: Sequence[RecipeChange]) -> list[RecipeChange]:
    """Order changes by their gap in standard deviations between seeds."""

    def strength(change: RecipeChange) -> float:
        if change.signal is None:  # where the seeds all agree, any real gap stands out most
            return math.inf if change.test.is_significant else 0.0
        return change.signal

    return sorted(changes, key=strength, reverse=True)


def _above_chance(change: RecipeChange) -> str:
    if change.base.is_above_chance is None:
        return "-"
    names = [side.recipe.name for side in (change.base, change.other) if side.is_above_chance]
    if len(names) == 1:
        return f"only {names[0]}"
    return "both" if names else "neither"


def signal_tables(pair: RecipePair) -> list[Table]:
    """Give a row for each benchmark and measure, with the one that parts the recipes most first."""
    changes = strongest_first(pair.main_changes)
    if not changes:
        return []
    rows: list[Row] = [
        [
            benchmark_name(change.base_cells),
            change.measure.title,
            change_entry(change.test, change.measure.decimals),
            _figure_text(change.measure, change.seed_deviation),
            "-" if change.signal is None else f"{change.signal:.1f}",
            _above_chance(change),
        ]
        for change in changes
    ]
    header = ["Benchmark", "Measure", "Change", "SD", "Gap in SDs", "Above chance"]
    note = joined(
        [
            "SD is the standard deviation between a recipe's seeds, pooled over the two. The more "
            "SDs a gap is, the fewer seeds it takes to show it; on few seeds that figure is rough.",
            _note_on_changes(changes),
        ]
    )
    title = f"Signal and noise: the change {_from_and_to(pair)}"
    return [Table("signal", title, header, rows, note, labels=2, level=pair.level)]


def all_changes_tables(pair: RecipePair) -> list[Table]:
    """Give the test of every format, rule and measure."""
    main_changes = pair.main_changes
    changes = main_changes + pair.other_changes
    if not changes:
        return []
    rows: list[Row] = []
    for change in changes:
        is_mean_of_headlines = change.is_mean and change in main_changes
        rows.append(
            [
                benchmark_name(change.base_cells),
                "" if is_mean_of_headlines else method_title(change.base_cells[0]),
                change.measure.title,
                phrases.verdict_entry(change.test),
                _figure_text(change.measure, change.before),
                change_entry(change.test, change.measure.decimals),
                phrases.p_value(change.test.p_adjusted),
            ]
        )
    base = pair.base_recipe.name
    header = ["Benchmark", "Method", "Measure", "Verdict", base, "Change", "Adjusted p"]
    title = f"Every test of the change {_from_and_to(pair)}"
    note = _note_on_changes(changes)
    return [Table("all-differences", title, header, rows, note, labels=4, level=pair.level)]


def _mean_with_interval(figure: RecipeFigure) -> Entry:
    estimate = figure.estimate
    mean = _figure_text(figure.measure, figure.mean)
    if not estimate.has_interval:
        return Entry(mean)
    low = number(figure.measure, estimate.low)
    high = number(figure.measure, estimate.high)
    return Entry(mean, f"{low} to {high}")


def means_table(comparison: RecipeComparison) -> Table:
    """Give a row for each benchmark and measure, with each recipe's mean and its seeds' spread."""
    header: Row = ["Benchmark", "Measure", "Items"]
    for recipe in comparison.recipes:
        header += [Entry(recipe.name, f"{len(recipe.runs)} seeds"), "SD"]
    rows = []
    for figures in comparison.figures:
        first = figures[0]
        row: Row = [benchmark_name(first.cells), first.measure.title]
        row.append(f"{item_count(first.cells):,}")
        for figure in figures:
            row += [
                _mean_with_interval(figure),
                _figure_text(figure.measure, figure.seed_deviation),
            ]
        rows.append(row)
    note = (
        f"Accuracy is in percent. The 95% intervals cover both seeds and items. {_SD_EXPLAINED} "
        "Lower is better in bits per byte and in perplexity."
    )
    return Table("means", "Means over the seeds", header, rows, note, labels=2)
