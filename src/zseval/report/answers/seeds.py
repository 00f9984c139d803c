"""What only several seeds can show: where recipes differ most, and what is still at chance."""

from zseval.analysis.changes import Change
from zseval.analysis.compare.columns import with_accuracy
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.pairs import Pair
from zseval.analysis.summaries.summary import scope_of
from zseval.kinds.measure import ACCURACY
from zseval.names import in_words
from zseval.report.document import Sentences
from zseval.report.phrases import listed
from zseval.report.tables.seeds import strongest_first

_MOST_SIGNALS_NAMED = 3


def findings_of_seeds(comparison: Comparison) -> Sentences:
    pairs = comparison.pairs
    lines = [_best_signals(pair, names_the_pair=len(pairs) > 1) for pair in pairs]
    return Sentences([line for line in (*lines, _at_chance(comparison)) if line])


def _gap_in_words(change: Change) -> str:
    size = "on which the seeds all agree"
    if change.signal is not None:
        size = f"{change.signal:.1f} times the seeds' noise"
    return f"{change.measure.title} {scope_of(change.cells)} ({size})"


def _best_signals(pair: Pair, names_the_pair: bool) -> str:
    """Name the benchmarks and measures on which the recipes are furthest apart, for their noise."""
    changes = strongest_first(pair.main_changes)
    if not changes:
        return ""
    recipes = f"{pair.base.name} and {pair.other.name}" if names_the_pair else "the recipes"
    question = f"What tells {recipes} apart best?"
    significant = [change for change in changes if change.test.is_significant]
    if significant:
        named = [_gap_in_words(change) for change in significant[:_MOST_SIGNALS_NAMED]]
        return f"{question} The widest significant gaps are in {in_words(named)}."
    if not changes[0].signal:
        return f"{question} Nothing does: no benchmark's gap is significant."
    widest = _gap_in_words(changes[0])
    return f"{question} No benchmark's gap is significant. The widest is in {widest}."


def _at_chance(comparison: Comparison) -> str:
    """Name the benchmarks on which a recipe's own interval takes in chance."""
    columns = with_accuracy(comparison.shared_columns)
    if not columns:
        return ""
    titles_by_recipe = {
        recipe.name: [
            column.first.benchmark.title
            for column in columns
            if not recipe.result(ACCURACY, [column]).is_above_chance
        ]
        for recipe in comparison.systems
    }
    question = "What is still at chance?"
    first, *others = titles_by_recipe.values()
    for_all = [title for title in first if all(title in titles for titles in others)]
    sentences = []
    if for_all:
        sentences.append(
            f"Accuracy is not significantly above chance on {listed(for_all)}, so a change in it "
            "says little there."
        )
    for name, titles in titles_by_recipe.items():
        if further := [title for title in titles if title not in for_all]:
            sentences.append(
                f"The seeds and items do not show that {name} is above it on {listed(further)}."
            )
    return " ".join(
        [question, *(sentences or ["Nothing: every accuracy is significantly above it."])]
    )
