"""`--stop-early`: when to look at the comparison, at what level, and what settles it.

The looks' levels add up to the usual one, so stopping at any of them keeps every error rate.
"""

from zseval.analysis.changes import Change
from zseval.analysis.check import Cause, bits_are_within_limits, failures
from zseval.analysis.comparison import Comparison, ModelPair
from zseval.analysis.measures import ACCURACY
from zseval.analysis.statistics import ALPHA
from zseval.analysis.texts import TEXT_BITS_PER_BYTE
from zseval.settings import BudgetSettings

FIRST_LOOK = 50  # items of each benchmark


class Looks:
    """The sizes at which a run looks. A size is a number of items of each benchmark."""

    def __init__(self, largest: int, has_time_limit: bool = False) -> None:
        self.sizes = []
        size = FIRST_LOOK
        while size < largest:
            self.sizes.append(size)
            size *= 2
        self._early_looks = len(self.sizes)
        if has_time_limit:  # wherever the time runs out, the user looks once more
            self._early_looks += 1
        self.sizes.append(largest)

    def after(self, size: int) -> int:
        return next(look for look in self.sizes if look > size)

    def level_at(self, size: int) -> float:
        """Give half of the usual level to the last look. The early ones share the other half."""
        if size >= self.sizes[-1]:
            return ALPHA / 2
        return ALPHA / 2 / self._early_looks


def is_settled(comparison: Comparison, budget: BudgetSettings) -> bool:
    """Whether an early look at one model against its base answers the user's question."""
    (pair,) = comparison.pairs
    if comparison.margin is not None:
        return _is_margin_settled(comparison, comparison.margin, budget.max_bits)
    if budget.check:
        return len(failures(comparison, budget.max_bits)) > 0
    return any(change.test.is_significant for change in _main_changes(pair))


def _is_margin_settled(comparison: Comparison, margin: float, max_bits: float | None) -> bool:
    (pair,) = comparison.pairs
    found = failures(comparison, max_bits)
    if any(failure.cause is Cause.BITS_ROSE for failure in found):
        return True
    if pair.overall(ACCURACY).difference.high < -margin:
        return True
    # Any other failure may go away, once more items show the loss to be within the margin.
    return not found and bits_are_within_limits(pair, max_bits)


def _main_changes(pair: ModelPair) -> list[Change]:
    """Give the change in mean accuracy, or where nothing has an accuracy, each text's."""
    if pair.columns:
        return [pair.overall(ACCURACY)]
    return pair.headlines(TEXT_BITS_PER_BYTE)
