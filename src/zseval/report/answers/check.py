"""The answer under `--check`: the smallest model that passes, and why the others do not."""

from collections.abc import Sequence

from zseval.analysis.compare.check import Checked, Finding, Outcome, Rule
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.sizes import weights_bytes
from zseval.analysis.summaries.summary import scope_of
from zseval.report.phrases import change_decimals, figure, listed, number
from zseval.report.tables.card import size_in, size_unit


def _who_passes(comparison: Comparison, checks: Sequence[Checked], sizes: dict[str, int]) -> str:
    base = comparison.systems[0].name
    if all(checked.outcome is Outcome.UNDECIDED for checked in checks):
        return f"The check against {base} is undecided."
    passing = [checked.model for checked in checks if checked.outcome is Outcome.PASSED]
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
        it_needs = "it needs" if has_failed else "at worst it needs"
        return f"{it_needs} {amount}% more {title} {scope}, {limit}%"
    if finding.rule is Rule.DIVERGENCE_WITHIN_LIMIT:
        return f"its {title} {scope} {'is' if has_failed else 'may be up to'} {amount}, {limit}"
    return f"it may lose up to {number(harm)} points of {title} {scope}, {limit}"


def sentences(comparison: Comparison, checks: Sequence[Checked]) -> list[str]:
    """Name the smallest model that passes, and say why each other does not, the largest first."""
    systems = [system for part in comparison.parts for system in part.systems]
    sizes = {system.name: size for system in systems if (size := weights_bytes(system))}
    said = [_who_passes(comparison, checks, sizes)]
    for checked in sorted(checks, key=lambda checked: -sizes.get(checked.model, 0)):
        if checked.outcome is Outcome.PASSED:
            continue
        verb = "fails" if checked.outcome is Outcome.FAILED else "was scored on too little to tell"
        # The reason that has a limit says most.
        finding = max(checked.reasons, key=lambda reason: reason.limit is not None)
        said.append(f"{checked.model} {verb}: {_reason(finding)}.")
    return said
