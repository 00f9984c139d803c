"""`--stop-early`: when to look at the comparison, at what level, and what settles it.

The looks' levels add up to the usual one, so stopping at any of them keeps every error rate.
"""

from zseval.analysis.compare.check import Finding, Outcome, Rule, check
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.pairs import Pair
from zseval.settings import BudgetSettings
from zseval.stats.estimates import ALPHA
from zseval.stats.verdicts import judge

FIRST_LOOK = 50  # items of each benchmark
LEVEL_OF_LAST_LOOK = ALPHA / 2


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
            return LEVEL_OF_LAST_LOOK
        return (ALPHA - LEVEL_OF_LAST_LOOK) / self._early_looks


def is_settled(comparison: Comparison, budget: BudgetSettings) -> bool:
    """Whether an early look at one model against its base answers the user's question."""
    (pair,) = comparison.pairs
    if not budget.check and comparison.margin is None:
        differences = [change.difference for change in pair.summary_changes]
        return any(test.is_significant for test in judge(differences))
    (checked,) = check(comparison, budget.max_bits, budget.max_kl)
    if comparison.margin is None:
        return checked.outcome is Outcome.FAILED
    if checked.outcome is Outcome.PASSED:
        return True
    return any(_fails_for_good(finding, pair) for finding in checked.findings)


def _fails_for_good(finding: Finding, pair: Pair) -> bool:
    """Any other failure may go away, once more items show the loss to be within the margin."""
    if finding.outcome is not Outcome.FAILED:
        return False
    if finding.limit is None or finding.rule is not Rule.NO_SIGNIFICANT_LOSS:
        return True
    return finding.change in pair.summary_changes and finding.harm.low > finding.limit
