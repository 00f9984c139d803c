"""`--check`: is the other model significantly worse on the base's headlines?"""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from zseval.analysis.cells import Cell
from zseval.analysis.changes import Change
from zseval.analysis.comparison import Comparison, ModelPair
from zseval.analysis.core import CORE_SCORE
from zseval.analysis.measures import ACCURACY, BITS_PER_BYTE, Measure
from zseval.analysis.mismatches import with_other_prompts
from zseval.analysis.statistics import Verdict, critical_z, mean_standard_error
from zseval.analysis.texts import FEWEST_DOCUMENTS, TEXT_BITS_PER_BYTE
from zseval.errors import InputError
from zseval.settings import check_max_bits
from zseval.types import OWN_METRIC

MAX_BITS_PERCENT = 5.0
MAX_TEXT_BITS_PERCENT = 1.0
LEAST_SHARED = 0.9  # of the smaller run's items


class Cause(Enum):
    ACCURACY_FELL = auto()
    CORE_FELL = auto()
    NOT_SHOWN_WITHIN_MARGIN = auto()
    BITS_ROSE = auto()
    OWN_METRIC_WORSENED = auto()


class Failure(NamedTuple):
    cause: Cause
    change: Change


def allowed_rise(measure: Measure, max_bits: float | None) -> float:
    """Give the rise in bits per byte that passes, in percent: the user's, or the usual one."""
    if max_bits is not None:
        return max_bits
    return MAX_TEXT_BITS_PERCENT if measure is TEXT_BITS_PER_BYTE else MAX_BITS_PERCENT


def failures(comparison: Comparison, max_bits: float | None = None) -> list[Failure]:
    """List what fails the check. It reads the comparison's own verdicts, and makes no others."""
    check_max_bits(max_bits)
    # Every run is looked at for a lack first, since one that lacks a headline moves the others'.
    for pair in comparison.pairs_of_runs:
        for headline in pair.base.all_headlines:
            _require_headline(pair, headline)
    for pair in comparison.pairs_of_runs:
        _require_the_same_questions(pair)
        _require_the_same_windows(pair)
    found = []
    for pair in comparison.pairs:
        _require_testable_texts(pair)
        found += _core_failures(comparison, pair)
        found += _accuracy_failures(comparison, pair)
        for change in own_metric_changes(pair):
            if change.test.verdict == Verdict.WORSE:
                found.append(Failure(Cause.OWN_METRIC_WORSENED, change))
        for measure in (BITS_PER_BYTE, TEXT_BITS_PER_BYTE):
            found += _bits_failures(pair, measure, allowed_rise(measure, max_bits))
    # A run that stopped early on a loss was not also too short to meet the margin.
    losses = [failure for failure in found if failure.cause is not Cause.NOT_SHOWN_WITHIN_MARGIN]
    if losses and comparison.is_early_look:
        return losses
    return found


def bits_are_within_limits(pair: ModelPair, max_bits: float | None) -> bool:
    """Whether every rise in bits per byte that the check reads is shown to be under its limit."""
    for measure in (BITS_PER_BYTE, TEXT_BITS_PER_BYTE):
        for change in _headlines_and_mean(pair, measure):
            rise = change.in_percent
            if rise is None or rise.high >= allowed_rise(measure, max_bits):
                return False
    return True


def own_metric_changes(pair: ModelPair) -> list[Change]:
    """Give the change in the first metric of each task that only its own code can judge."""
    changes = []
    for cells in pair.all_headline_pairs:
        if cells.base.benchmark.item_kind != OWN_METRIC:
            continue
        change = pair.headline(cells.base.measures[0], cells) if cells.base.measures else None
        if change is None or not change.difference.has_interval:
            raise InputError(
                f"{pair.other.label} cannot be checked on {cells.base.benchmark.name}: the runs "
                "share too few values of its metric. Run both with the same task and more items."
            )
        changes.append(change)
    return changes


def _headlines_and_mean(pair: ModelPair, measure: Measure) -> list[Change]:
    return [*pair.headlines(measure), *pair.mean(measure)]


def _accuracy_failures(comparison: Comparison, pair: ModelPair) -> list[Failure]:
    found = []
    for change in _headlines_and_mean(pair, ACCURACY):
        if comparison.is_within_margin(change):
            continue
        if change.test.verdict == Verdict.WORSE:
            found.append(Failure(Cause.ACCURACY_FELL, change))
        elif comparison.margin is not None and change is pair.overall(ACCURACY):
            found.append(Failure(Cause.NOT_SHOWN_WITHIN_MARGIN, change))
    return found


def _core_failures(comparison: Comparison, pair: ModelPair) -> list[Failure]:
    """Fail a significant fall in CORE. For a margin, 0.01 of CORE is one point."""
    found = []
    for change in pair.mean(CORE_SCORE):
        margin = comparison.margin
        is_within_margin = margin is not None and 100 * change.difference.low > -margin
        if change.test.verdict == Verdict.WORSE and not is_within_margin:
            found.append(Failure(Cause.CORE_FELL, change))
    return found


def _bits_failures(pair: ModelPair, measure: Measure, max_bits: float) -> list[Failure]:
    found = []
    for change in _headlines_and_mean(pair, measure):
        rise = change.in_percent
        if rise is None:
            benchmark = change.base_cells[0].benchmark.name
            raise InputError(
                f"{pair.base.label} needs 0 bits per byte on {benchmark}, so a rise has no "
                "percentage. Check that run's scores, or take another base."
            )
        # An interval does not allow for the number of tests, so the verdict must hold too.
        if rise.low > max_bits and change.test.verdict == Verdict.WORSE:
            found.append(Failure(Cause.BITS_ROSE, change))
    return found


def _require_headline(pair: ModelPair, headline: Cell) -> None:
    name = headline.benchmark.name
    for base, _ in pair.cell_pairs:
        if (base.benchmark.name, base.method) == (name, headline.method):
            return
    format, rule = headline.method
    raise InputError(
        f"{pair.other.label} cannot be checked: it lacks {pair.base.label}'s items of {name} under "
        f"-f {format} -r {rule}. Run both with the same suite or options."
    )


def _require_the_same_questions(pair: ModelPair) -> None:
    """A check on other prompts, or on a few shared items, would say nothing about the model."""
    base = pair.base.label
    other = pair.other.label
    for column in pair.all_columns:
        shared = len(column.first)
        smaller = min(column.full_sizes[base], column.full_sizes[other])
        if shared < LEAST_SHARED * smaller:
            raise InputError(
                f"{other} cannot be checked: the runs share only {shared:,} of {smaller:,} items "
                f"of {column.first.benchmark.name}. Run all of them with the same --sample, "
                "--limit and --seed."
            )
    if differing := with_other_prompts(pair, pair.all_headline_pairs):
        raise InputError(
            f"{other} cannot be checked: it saw other prompts or examples than {base} on "
            f"{differing[0].base.benchmark.name}. Run both with the same -f, --shots, --examples "
            "and --seed."
        )


def _require_the_same_windows(pair: ModelPair) -> None:
    """Refuse a text on which the check could fail for its windows' sake."""
    for base, other in pair.all_headline_pairs:
        if base.window and other.window and base.window != other.window:
            raise InputError(
                f"{other.model} cannot be checked on {base.benchmark.name}: its windows have "
                f"{other.window:,} tokens, and {base.model}'s have {base.window:,}. Run both with "
                f"--max-length {min(base.window, other.window)}."
            )


def _require_testable_texts(pair: ModelPair) -> None:
    """Refuse a text on which the check could not fail."""
    for cells in pair.all_headline_pairs:
        base, other = cells
        if base.window is None or other.window is None:
            continue
        opening = f"{other.model} cannot be checked on {base.benchmark.name}"
        if base.benchmark.item_kind == OWN_METRIC:
            continue
        change = pair.headline(TEXT_BITS_PER_BYTE, cells)
        if change is None:
            raise InputError(
                f"{opening}: it has another tokenizer than {base.model}, so their windows cannot "
                f"be paired. Score a text of {FEWEST_DOCUMENTS} documents or more."
            )
        if not change.difference.has_interval:
            raise InputError(
                f"{opening}: one window is too few for a test. Score a longer text, or give a "
                "smaller --max-length."
            )


def items_needed(sizes: Sequence[int], margin: float, level: float) -> int | None:
    """Give the items per benchmark that a margin needs, if even an unchanged model has too few."""
    # With no item changed, the interval reaches this far from zero, divided by n + 2.
    reach = critical_z(level) * 100 * math.sqrt(2)
    if mean_standard_error([reach / (n + 2) for n in sizes]) < margin:
        return None
    return math.floor(reach / math.sqrt(len(sizes)) / margin) - 1
