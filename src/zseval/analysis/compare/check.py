"""`--check`: a model passes only on evidence that it is no worse than the base.

It reads the comparison's own verdicts and intervals, and makes no others.
"""

import math
from collections.abc import Collection, Iterator
from enum import Enum, auto
from typing import NamedTuple

from zseval.analysis.changes import Change
from zseval.analysis.compare.check_preconditions import require_checkable
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.fidelity import distances
from zseval.analysis.compare.pairs import Pair
from zseval.errors import InputError
from zseval.kinds.divergence import KL_DIVERGENCE
from zseval.kinds.measure import ACCURACY
from zseval.settings import BudgetSettings, check_max_bits, check_max_kl
from zseval.stats.estimates import Estimate, critical_z
from zseval.stats.verdicts import Verdict

_LEAST_GROWTH = 1.5


class Outcome(str, Enum):
    PASSED = "passed"
    UNDECIDED = "undecided"
    FAILED = "failed"


def worst_of(outcomes: Collection[Outcome]) -> Outcome:
    if Outcome.FAILED in outcomes:
        return Outcome.FAILED
    return Outcome.UNDECIDED if Outcome.UNDECIDED in outcomes else Outcome.PASSED


class Rule(Enum):
    NO_SIGNIFICANT_LOSS = auto()
    LOSS_WITHIN_MARGIN = auto()
    RISE_WITHIN_LIMIT = auto()
    DIVERGENCE_WITHIN_LIMIT = auto()


class Finding(NamedTuple):
    """How one change stands to one of the check's rules."""

    outcome: Outcome
    rule: Rule
    change: Change
    limit: float | None = None  # in points for a loss, percent for a rise, or else nats

    @property
    def harm(self) -> Estimate:
        """Give the change in the limit's unit. More is worse."""
        if self.rule is Rule.DIVERGENCE_WITHIN_LIMIT:
            return self.change.difference
        is_rise = self.rule is Rule.RISE_WITHIN_LIMIT
        harm = self.change.in_percent if is_rise else self.change.loss_in_points
        assert harm is not None, "a finding has a limit only where it can be measured"
        return harm

    @property
    def growth_needed(self) -> float | None:
        """Estimate how many times as much evidence would decide, if the figure stayed as it is."""
        assert self.limit is not None
        harm = self.harm
        # Under the limit, the interval must clear that. Over it, it must clear zero, and so fail.
        room = self.limit - harm.value if harm.value < self.limit else harm.value
        if not harm.has_interval or room <= 0:
            return None
        wanted = (room / critical_z(harm.level)) ** 2
        # A variance falls with the number of items, and the floor under it with their square.
        floor = (harm.standard_error * self.change.least_error_share) ** 2
        rest = harm.standard_error**2 - floor
        growth = (rest + math.sqrt(rest**2 + 4 * wanted * floor)) / (2 * wanted)
        return max(growth, _LEAST_GROWTH)


class Checked(NamedTuple):
    """One model's check against the base."""

    model: str
    findings: list[Finding]

    @property
    def outcome(self) -> Outcome:
        return worst_of({finding.outcome for finding in self.findings})

    @property
    def reasons(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.outcome is self.outcome]


def check_if_asked(comparison: Comparison, limits: BudgetSettings) -> list[Checked]:
    return check(comparison, limits.max_bits, limits.max_kl) if limits.check else []


def check(
    comparison: Comparison, max_bits: float | None = None, max_kl: float | None = None
) -> list[Checked]:
    """Check each other model. `max_bits` overrules each measure's own limit, in percent."""
    check_max_bits(max_bits)
    check_max_kl(max_kl)
    for part in comparison.parts:
        require_checkable(part)
    pairs = [(pair, part) for part in comparison.parts for pair in part.pairs]
    if not pairs:
        raise InputError("There is nothing to check. Name a base, and a model with the same items.")
    checked = []
    for pair, part in pairs:
        findings = [*_losses(pair), *_rises(pair, max_bits, part.is_early_look)]
        if max_kl is not None:
            findings += _divergences(pair, max_kl, part)
        if all(finding.limit is None for finding in findings):
            raise InputError(
                f"{pair.other.name} cannot be checked: these runs have no bits per byte, so "
                "nothing would show that a loss is small. Give --margin POINTS, or add a "
                "benchmark that has them."
            )
        checked.append(Checked(pair.other.name, findings))
    return checked


def _losses(pair: Pair) -> Iterator[Finding]:
    """Judge each summary and each headline that is no figure in bits."""
    summaries = [change for change in pair.summary_changes if change.measure.max_rise is None]
    headlines = [change for change in pair.headlines(ACCURACY) if change not in summaries]
    for change in (*summaries, *headlines):
        is_no_worse = change.is_within_margin
        margin = None if is_no_worse is None else change.margin
        if change.verdict is Verdict.WORSE and not is_no_worse:
            yield Finding(Outcome.FAILED, Rule.NO_SIGNIFICANT_LOSS, change, margin)
        elif change in summaries and margin is not None:
            outcome = Outcome.PASSED if is_no_worse else Outcome.UNDECIDED
            yield Finding(outcome, Rule.LOSS_WITHIN_MARGIN, change, margin)
        elif change in summaries:
            yield Finding(Outcome.PASSED, Rule.NO_SIGNIFICANT_LOSS, change)


def _rises(pair: Pair, max_bits: float | None, is_early_look: bool) -> Iterator[Finding]:
    """Hold the bits per byte of each summary and each headline against their limit."""
    for measure in pair.measures:
        if measure.max_rise is None:
            continue
        limit = measure.max_rise if max_bits is None else max_bits
        of_summaries = pair.mean(measure) or pair.headlines(measure)
        for change in dict.fromkeys([*of_summaries, *pair.headlines(measure)]):
            rise = _rise_in_percent(change)
            # One of many headlines, or of many looks, may pass the limit by chance.
            needs_whole_interval = is_early_look or change not in of_summaries
            is_over = (rise.low if needs_whole_interval else rise.value) > limit
            if is_over and change.verdict is Verdict.WORSE:
                yield Finding(Outcome.FAILED, Rule.RISE_WITHIN_LIMIT, change, limit)
            elif change in of_summaries:
                outcome = Outcome.PASSED if rise.high <= limit else Outcome.UNDECIDED
                yield Finding(outcome, Rule.RISE_WITHIN_LIMIT, change, limit)


def _divergences(pair: Pair, limit: float, comparison: Comparison) -> Iterator[Finding]:
    changes = distances(pair, KL_DIVERGENCE, comparison.level)
    text_count = sum(base.benchmark.kl or other.benchmark.kl for base, other in pair.headline_pairs)
    if not changes or len(changes) < text_count:
        raise InputError(
            f"{pair.other.name} cannot be held to --max-kl: it has no KL divergence from "
            f"this run of {pair.base.name} on every text. Score them together with --kl, the base "
            "first, or drop --max-kl."
        )
    for change in changes:
        divergence = change.difference
        # One of many looks may pass the limit by chance.
        if (divergence.low if comparison.is_early_look else divergence.value) > limit:
            outcome = Outcome.FAILED
        else:
            outcome = Outcome.PASSED if divergence.high <= limit else Outcome.UNDECIDED
        yield Finding(outcome, Rule.DIVERGENCE_WITHIN_LIMIT, change, limit)


def _rise_in_percent(change: Change) -> Estimate:
    if change.in_percent is None:
        base = change.cells[0]
        raise InputError(
            f"{base.model} needs 0 bits per byte on {base.benchmark.name}, so a rise has no "
            "percentage. Check that run's scores, or take another base."
        )
    return change.in_percent
