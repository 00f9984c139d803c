"""Judge a family of differences, with Holm's correction."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from zseval.stats.estimates import NORMAL, Estimate

_Z_80_POWER = 0.84


class Verdict(str, Enum):
    """Its values are those of the JSON."""

    BETTER = "helps"
    WORSE = "hurts"
    NOT_SIGNIFICANT = "no clear difference"


class Test(NamedTuple):
    """A difference, judged as one of a family of tests."""

    difference: Estimate
    p_adjusted: float
    family_size: int
    verdict: Verdict

    @property
    def is_significant(self) -> bool:
        return self.verdict != Verdict.NOT_SIGNIFICANT

    @property
    def detectable(self) -> float:
        """The size of difference that this many items find with 80% power."""
        critical = NORMAL.inv_cdf(1 - self.difference.level / 2 / self.family_size)
        return (critical + _Z_80_POWER) * self.difference.standard_error


def judge(
    family: Sequence[Estimate], higher_is_better: bool = True, family_size: int | None = None
) -> list[Test]:
    """Give each difference its verdict, with Holm's correction. Every verdict is made here."""
    size = family_size or len(family)
    adjusted = holm([difference.p for difference in family], size)
    tests = []
    for difference, p_adjusted in zip(family, adjusted, strict=True):
        if p_adjusted >= difference.level:
            verdict = Verdict.NOT_SIGNIFICANT
        elif (difference.value > 0) == higher_is_better:
            verdict = Verdict.BETTER
        else:
            verdict = Verdict.WORSE
        tests.append(Test(difference, p_adjusted, size, verdict))
    return tests


def holm(p_values: Sequence[float], family_size: int) -> list[float]:
    """Adjust the p-values. Members of the family that were not measured count as p = 1."""
    adjusted = [1.0] * len(p_values)
    smallest_first = sorted(range(len(p_values)), key=lambda index: p_values[index])
    highest = 0.0
    for rank, index in enumerate(smallest_first):
        highest = max(highest, min(1.0, (family_size - rank) * p_values[index]))
        adjusted[index] = highest
    return adjusted
