"""What a reader must know before quoting the figures."""

from zseval.analysis.compare.comparison import Comparison
from zseval.report.caveats import comparisons, recipes, runs


def caveats(comparison: Comparison) -> list[str]:
    notes = runs.caveats_of_runs(comparison.every_run)
    for part in comparison.parts:
        notes += comparisons.caveats_of_comparison(part)
    if comparison.has_seeds:
        notes += recipes.recipe_caveats(comparison)
    return list(dict.fromkeys(notes))
