"""The outcome of `--check`, in sentences."""

from collections.abc import Sequence

from zseval.analysis.check import Cause, Failure, allowed_rise, items_needed, own_metric_changes
from zseval.analysis.comparison import Comparison
from zseval.analysis.measures import ACCURACY, BITS_PER_BYTE
from zseval.analysis.recipe_comparison import RecipeComparison
from zseval.analysis.texts import TEXT_BITS_PER_BYTE
from zseval.report import perplexities, phrases
from zseval.report.core import change_in_words
from zseval.report.core_tables import figure_name
from zseval.report.phrases import joined, scope


def failure_sentence(failure: Failure, margin: float | None, max_bits: float | None) -> str:
    change = failure.change
    where = scope(change.base_cells)
    if failure.cause is Cause.OWN_METRIC_WORSENED:
        return (
            f"The task's own {change.measure.title} {where} is significantly worse "
            f"({perplexities.percent(change)})."
        )
    figures = phrases.points(change.test)
    if failure.cause is Cause.ACCURACY_FELL:
        return f"Accuracy {where} is significantly worse: {figures}."
    if failure.cause is Cause.CORE_FELL:
        name = phrases.capitalised(figure_name(change.base_cells))
        return f"{name} is significantly worse: {change_in_words(change.test)}."
    if failure.cause is Cause.BITS_ROSE:
        assert change.in_percent is not None, "the check refuses a base of 0 bits"
        if change.measure is TEXT_BITS_PER_BYTE:
            where = f"on {perplexities.place(change.base_cells)},"
        return (
            f"Bits per byte {where} rose by {change.in_percent.value:.1f}%, significantly more "
            f"than the {allowed_rise(change.measure, max_bits):g}% that --max-bits allows."
        )
    assert margin is not None, "only a margin gives the remaining cause"
    sentence = f"Accuracy {where} may be over {margin:g} points worse: {figures}."
    sizes = [len(cell) for cell in change.base_cells]
    needed = items_needed(sizes, margin, change.difference.level)
    if needed is None:
        return sentence
    return f"{sentence} No model can meet that on so few items: it needs {needed:,} per benchmark."


def failure_message(
    comparison: Comparison, found: Sequence[Failure], max_bits: float | None
) -> str:
    """Say that the check failed, with a line for each cause."""
    lines = ["The check failed."]
    for failure in found:
        sentence = failure_sentence(failure, comparison.margin, max_bits)
        lines.append(f"{failure.change.other_name}: {sentence}")
    is_cut_short = any(analysis.info.has_items_left for analysis in comparison.analyses[1:])
    if is_cut_short and all(failure.cause is Cause.NOT_SHOWN_WITHIN_MARGIN for failure in found):
        lines.append("Some items were not scored. To go on, give the same `zseval run` again.")
    return "\n".join(lines)


def pass_sentences(comparison: Comparison, max_bits: float | None) -> str:
    """Say what a pass shows, and what loss it could have missed."""
    sentences = ["The check passed."]
    if comparison.accuracy_pairs:
        sentences.append(_accuracy_passed(comparison, allowed_rise(BITS_PER_BYTE, max_bits)))
    changes = [c for pair in comparison.pairs for c in pair.headlines(TEXT_BITS_PER_BYTE)]
    if changes:
        limit = allowed_rise(TEXT_BITS_PER_BYTE, max_bits)
        detectable = max(100 * change.detectable / change.before for change in changes)
        sentences.append(
            f"On no text did bits per byte rise by significantly more than {limit:g}% "
            f"(--max-bits). This much text would show a rise of about {limit + detectable:.2f}%."
        )
    own_changes = [change for pair in comparison.pairs for change in own_metric_changes(pair)]
    if own_changes:
        names = phrases.titles([change.base_cells[0] for change in own_changes])
        sentences.append(
            f"On {phrases.listed(list(dict.fromkeys(names)))}, the task's own metric is not "
            "significantly worse."
        )
    return joined(sentences)


def _accuracy_passed(comparison: Comparison, max_bits: float) -> str:
    if comparison.margin is not None:
        accuracy = f"Any loss of mean accuracy is shown to be under {comparison.margin:g} points."
    else:
        evidence = "seeds and items" if isinstance(comparison, RecipeComparison) else "items"
        detectable = max(pair.overall(ACCURACY).detectable for pair in comparison.accuracy_pairs)
        accuracy = (
            f"Accuracy is not significantly worse, but there are too few {evidence} to show a loss."
        )
        if detectable < 100:
            accuracy = (
                f"Accuracy is not significantly worse. These {evidence} would show a loss of about "
                f"{detectable:.1f} points; a smaller one may pass."
            )
    bits = f"Bits per byte did not rise by significantly more than {max_bits:g}% (--max-bits)."
    return joined([accuracy, bits])
