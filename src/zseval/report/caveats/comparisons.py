"""What a reader must know of runs that stand side by side."""

from collections.abc import Iterator

from zseval.analysis.compare.columns import Column
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.mismatches import mismatches, pairs_of_runs
from zseval.kinds.text import TextCell
from zseval.names import in_words
from zseval.report.phrases import confidence, listed
from zseval.stats.estimates import ALPHA
from zseval.store.folders import HOW_TO_COMPARE_RECIPES
from zseval.store.recipes import look_like_repeats


def caveats_of_comparison(comparison: Comparison) -> Iterator[str]:
    yield from filter(None, (summary.caveat for summary in comparison.tabled_summaries))
    if not comparison.pairs and not comparison.has_seeds:
        return
    if comparison.level != ALPHA:
        yield (
            "To allow for the chances to stop early, the tests are stricter, and changes have "
            f"{confidence(comparison.level)} intervals."
        )
    names = [system.name for system in comparison.systems]
    for column in comparison.columns:
        if column.is_cut and not _is_one_runs_sample(column, comparison):
            yield (
                f"The runs of {listed(names)} have different items of "
                f"{column.first.benchmark.title}, so its figures are on the {column.first.size:,} "
                "that they all share."
            )
    differences = [mismatch for pair in pairs_of_runs(comparison) for mismatch in mismatches(pair)]
    if differences:
        yield f"The runs of {listed(names)} also differ in {in_words(dict.fromkeys(differences))}."
    if not comparison.has_seeds:
        yield from _of_rescored_bases(comparison)
        yield "The verdicts are about these weights, and not about the way they were made."
        if look_like_repeats([analysis.record for analysis in comparison.analyses]):
            yield f"Some of these runs look like repeats. {HOW_TO_COMPARE_RECIPES}"


def _is_one_runs_sample(column: Column, comparison: Comparison) -> bool:
    """Whether the shared items are just those of a run in rounds, which has its own note."""
    return any(
        analysis.info.has_items_left and column.full_sizes.get(analysis.label) == column.first.size
        for analysis in comparison.analyses
    )


def _of_rescored_bases(comparison: Comparison) -> Iterator[str]:
    """Say why a KL divergence is missing, where it was measured from a namesake of the base."""
    for pair in comparison.pairs:
        base_label = pair.base.runs[0].info.label
        for base, other in pair.headline_pairs:
            is_from_a_namesake = other.benchmark.kl_base == base_label
            if is_from_a_namesake and isinstance(base, TextCell) and not base.is_base_of(other):
                yield (
                    f"The KL divergence of {pair.other.name} was measured from another run of "
                    f"{base_label}. For that from this one, score it again with --against."
                )
