"""The answer for compressed models under `--check`: the smallest that passes."""

from collections.abc import Sequence

from zseval.analysis.compare.check import Checked, Finding, Outcome, Rule
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.fidelity import closeness, has_distances
from zseval.analysis.compare.sizes import are_one_model, has_quantised, weights_bytes
from zseval.analysis.summaries.summary import scope_of
from zseval.names import in_words
from zseval.report.phrases import change_decimals, figure, listed, number
from zseval.report.tables.card import size_in, size_unit


def is_of_compressed_models(comparison: Comparison) -> bool:
    if not comparison.pairs or comparison.has_seeds:
        return False
    systems = comparison.systems
    return (has_quantised(systems) and are_one_model(systems)) or has_distances(comparison)


def _who_passes(comparison: Comparison, passing: Sequence[str], sizes: dict[str, int]) -> str:
    base = comparison.systems[0].name
    if not passing:
        return f"No model passes the check against {base}."
    smallest = min(passing, key=lambda name: sizes.get(name, 0))
    if not {base, *passing} <= sizes.keys() or sizes[smallest] >= sizes[base]:
        verb = "passes" if len(passing) == 1 else "pass"
        return f"{listed(passing)} {verb} the check against {base}."
    unit, unit_bytes = size_unit(comparison.systems)
    passes = "is the smallest model that passes" if len(comparison.every_pair) > 1 else "passes"
    return (
        f"{smallest} {passes} the check, with "
        f"{size_in(unit_bytes, sizes[smallest])} {unit} against "
        f"{size_in(unit_bytes, sizes[base])} for {base}."
    )


def _reason(finding: Finding) -> str:
    """Say what is wrong, or for an undecided check, how bad it may be."""
    change = finding.change
    scope = scope_of(change.cells)
    title = change.measure.title_of(change.cells)
    if finding.rule is Rule.NO_SIGNIFICANT_LOSS:
        figures = f"{figure(change.other)} against {figure(change.base)}"
        return f"its {title} {scope} is significantly worse ({figures})"

    has_failed = finding.outcome is Outcome.FAILED
    harm = finding.harm.value if has_failed else finding.harm.high
    amount = number(harm, change_decimals(change))
    limit = f"where the limit is {finding.limit:g}"
    if finding.rule is Rule.RISE_WITHIN_LIMIT:
        verb = "needs" if has_failed else "may need up to"
        return f"it {verb} {amount}% more {title} {scope}, {limit}%"
    if finding.rule is Rule.DIVERGENCE_WITHIN_LIMIT:
        return f"its {title} {scope} {'is' if has_failed else 'may be up to'} {amount}, {limit}"
    return f"it may lose up to {number(harm)} points of {title} {scope}, {limit}"


def check_sentences(comparison: Comparison, checks: Sequence[Checked]) -> list[str]:
    """Name the smallest model that passes, and say why each other does not, the largest first."""
    systems = [system for part in comparison.parts for system in part.systems]
    sizes = {system.name: size for system in systems if (size := weights_bytes(system))}
    passing = [checked.model for checked in checks if checked.outcome is Outcome.PASSED]
    sentences = [_who_passes(comparison, passing, sizes)]
    for checked in sorted(checks, key=lambda checked: -sizes.get(checked.model, 0)):
        if checked.outcome is Outcome.PASSED:
            continue
        verb = "fails" if checked.outcome is Outcome.FAILED else "needs more items to tell"
        # The reason that has a limit says most.
        finding = max(checked.reasons, key=lambda reason: reason.limit is not None)
        sentences.append(f"{checked.model} {verb}: {_reason(finding)}.")
    return sentences


def closeness_sentences(comparison: Comparison) -> list[str]:
    """Say which of the card's KL divergences differ by more than chance."""
    changes = closeness(comparison)
    alike = [
        in_words([change.base.name, change.other.name])
        for change in changes
        if not change.test.is_significant
    ]
    if alike:
        pairs = "; ".join(dict.fromkeys(alike))
        return [f"KL divergence does not differ significantly between {pairs}."]
    return ["Every gap in KL divergence between these models is significant."] if changes else []
