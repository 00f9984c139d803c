"""The outcome of `--check`, in sentences."""

import math
from collections.abc import Sequence

from zseval.analysis.changes import Change
from zseval.analysis.compare.check import Checked, Finding, Outcome, Rule, worst_of
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.fidelity import others_figure
from zseval.analysis.summaries.summary import scope_of
from zseval.errors import CheckFailedError
from zseval.report.phrases import (
    capitalised,
    change_in_words,
    confidence,
    figure,
    interval,
    joined,
    listed,
    smallest_gap_found,
)
from zseval.types import Record

_HEADINGS = {
    Outcome.FAILED: "The check failed.",
    Outcome.UNDECIDED: "The check is undecided: there is too little evidence for a pass.",
    Outcome.PASSED: "The check passed.",
}


def _subject(change: Change) -> str:
    return f"{capitalised(change.measure.title_of(change.cells))} {scope_of(change.cells)}"


def _rounded_up(count: float) -> int:
    """Keep two digits, since it is only an estimate."""
    unit = 10 ** max(0, len(str(int(count))) - 2)
    return int(math.ceil(count / unit) * unit)


def _what_would_decide(finding: Finding) -> str:
    growth = finding.growth_needed
    change = finding.change
    if growth is None:
        return "Score more items."
    if change.has_seeds:
        return f"About {_rounded_up(growth):,} times as many seeds and items would decide."
    if change.cells[0].window:
        return f"About {_rounded_up(growth):,} times as much text would decide."
    needed = _rounded_up(growth * (change.n + 2 * len(change.cells)))
    sentence = f"About {needed:,} items would decide, in place of these {change.n:,}."
    if change.is_mean:
        return f"{sentence} That is {math.ceil(needed / len(change.cells)):,} of each benchmark."
    return sentence


def _of_a_rise(finding: Finding) -> str:
    change = finding.change
    limit = f"the limit of +{finding.limit:g}% (--max-bits)"
    relation = {
        Outcome.FAILED: f"rose by more than {limit}",
        Outcome.UNDECIDED: f"may have risen by more than {limit}",
        Outcome.PASSED: f"are within {limit}",
    }[finding.outcome]
    return f"{_subject(change)} {relation}: {change_in_words(change)}."


def _of_a_divergence(finding: Finding) -> str:
    change = finding.change
    relation = {
        Outcome.FAILED: "is over",
        Outcome.UNDECIDED: "may be over",
        Outcome.PASSED: "is within",
    }[finding.outcome]
    found = figure(change.other)
    if bounds := interval(others_figure(change), change.measure.decimals):
        found += f", {confidence(change.difference.level)} interval {bounds}"
    return f"{_subject(change)} {relation} the limit of {finding.limit:g} (--max-kl): {found}."


def _of_a_loss(finding: Finding) -> str:
    change = finding.change
    if finding.outcome is Outcome.FAILED:
        return f"{_subject(change)} is significantly worse: {change_in_words(change)}."
    if finding.rule is Rule.LOSS_WITHIN_MARGIN:
        relation = "is less than" if finding.outcome is Outcome.PASSED else "may be over"
        margin = "1 point" if finding.limit == 1 else f"{finding.limit:g} points"
        return f"{_subject(change)} {relation} {margin} worse: {change_in_words(change)}."
    sentence = f"{_subject(change)} is not significantly worse: {change_in_words(change)}."
    if gap := smallest_gap_found(change):
        return f"{sentence} A loss under about {gap} could have been missed."
    return f"{sentence} This is too little evidence to show any loss in it."


def reason_in_words(finding: Finding) -> str:
    in_words = {
        Rule.NO_SIGNIFICANT_LOSS: _of_a_loss,
        Rule.LOSS_WITHIN_MARGIN: _of_a_loss,
        Rule.RISE_WITHIN_LIMIT: _of_a_rise,
        Rule.DIVERGENCE_WITHIN_LIMIT: _of_a_divergence,
    }[finding.rule]
    sentence = in_words(finding)
    if finding.outcome is Outcome.UNDECIDED:
        return joined([sentence, _what_would_decide(finding)])
    return sentence


def objections(checks: Sequence[Checked]) -> list[str]:
    """Give the reasons of every model that does not pass."""
    return [
        reason_in_words(finding)
        for checked in checks
        if checked.outcome is not Outcome.PASSED
        for finding in checked.reasons
    ]


def check_records(checks: Sequence[Checked]) -> list[Record]:
    return [
        {
            "model": checked.model,
            "outcome": checked.outcome.value,
            "reasons": [reason_in_words(finding) for finding in checked.reasons],
        }
        for checked in checks
    ]


def _how_to_score_more(comparison: Comparison) -> list[str]:
    base, *others = comparison.every_run
    if any(analysis.info.has_items_left for analysis in others):
        return ["Some items were not scored. To go on, give the same `zseval run` again."]
    if any(benchmark.sample or benchmark.limit for benchmark in base.info.plan.benchmarks):
        return ["Score each model again, with a larger --sample or --limit and a new --out."]
    return []


def _reasons_by_model(checks: Sequence[Checked]) -> list[str]:
    return [
        f"{checked.model}: {reason_in_words(reason)}"
        for checked in checks
        for reason in checked.reasons
    ]


def passing_message(comparison: Comparison, checks: Sequence[Checked], run: object = None) -> str:
    """Say what a pass shows. Any other outcome is raised, with its reasons and with `run`."""
    outcome = worst_of({checked.outcome for checked in checks})
    lines = [_HEADINGS[outcome]]
    passing = [checked for checked in checks if checked.outcome is Outcome.PASSED]
    if outcome is Outcome.PASSED:
        return "\n".join(lines + _reasons_by_model(passing))
    not_passing = [checked for checked in checks if checked.outcome is not Outcome.PASSED]
    lines += _reasons_by_model(not_passing)
    if outcome is Outcome.UNDECIDED:
        lines += _how_to_score_more(comparison)
    if passing:  # the user may well ship one of these, and must know what its pass could miss
        lines.append(f"It passed for {listed([checked.model for checked in passing])}.")
        lines += _reasons_by_model(passing)
    raise CheckFailedError("\n".join(lines), run)
