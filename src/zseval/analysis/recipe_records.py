"""A comparison of recipes as the plain records of the JSON, the CSV and the Python interface.

docs/seeds.md lists their keys.
"""

from zseval.analysis.cells import item_count
from zseval.analysis.comparison_records import measure_record
from zseval.analysis.core import CoreMeasure
from zseval.analysis.recipe_comparison import RecipeChange, RecipeComparison
from zseval.analysis.recipes import RecipeFigure
from zseval.analysis.record_parts import HEADLINE, Json, finite
from zseval.types import MEAN


def _measure_name(figure: RecipeFigure) -> str:
    measure = figure.measure
    return measure.key(figure.cells) if isinstance(measure, CoreMeasure) else measure.name


def _change_record(comparison: RecipeComparison, change: RecipeChange) -> Json:
    return measure_record(comparison, change) | {
        "model": change.other.recipe.name,
        "baseline": change.base.recipe.name,
        "measure": _measure_name(change.base),
        "step": comparison.step,
        "seed_sd": finite(change.seed_deviation),
        "signal": change.signal,
    }


def _method_record(comparison: RecipeComparison, change: RecipeChange) -> Json:
    """Give a record that names its format and rule, also where it is a mean over benchmarks."""
    return _change_record(comparison, change) | change.base_cells[0].method._asdict()


def _result_record(figure: RecipeFigure) -> Json:
    first = figure.cells[0]
    is_mean = len(figure.cells) > 1
    return {
        "model": figure.recipe.name,
        "benchmark": MEAN if is_mean else first.benchmark.name,
        "format": HEADLINE if is_mean else first.method.format,
        "rule": HEADLINE if is_mean else first.method.rule,
        "measure": _measure_name(figure),
        "n": item_count(figure.cells),
        "step": figure.recipe.step,
        "value": finite(figure.mean),
        "ci_low": finite(figure.estimate.low),
        "ci_high": finite(figure.estimate.high),
        "seed_sd": finite(figure.seed_deviation),
        "above_chance": figure.is_above_chance,
        "seeds": dict(zip(figure.recipe.labels, map(finite, figure.seed_values), strict=True)),
    }


def recipes_json(comparison: RecipeComparison) -> Json:
    """Give what `compare --seeds` prints."""
    main_records = []
    method_records = []
    for pair in comparison.recipe_pairs:
        changes = [*pair.core_changes, *pair.main_changes]
        main_records += [_change_record(comparison, change) for change in changes]
        method_records += [_method_record(comparison, change) for change in pair.other_changes]
    headlines = [column.first for column in comparison.shared_columns]
    return {
        "recipes": main_records,
        "recipe_methods": method_records,
        "recipe_results": [_result_record(figure) for row in comparison.figures for figure in row],
        "shared_items": {cell.benchmark.name: len(cell) for cell in headlines},
        "level": comparison.level,
    }


def recipe_rows(comparison: RecipeComparison) -> list[Json]:
    """Give a CSV file's rows: each test, or for a lone recipe each of its figures."""
    records = recipes_json(comparison)
    if comparison.pairs:
        return [*records["recipes"], *records["recipe_methods"]]
    return [record | {"seeds": len(record["seeds"])} for record in records["recipe_results"]]
