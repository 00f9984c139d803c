"""The records that analysis hands to reports and to JSON. docs/runs.md lists their keys."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NotRequired, TypedDict, TypeVar


class CellKey(TypedDict):
    model: str
    benchmark: str
    format: str
    rule: str
    strategy: str | None


class Accuracy(TypedDict):
    n: int
    correct: int
    accuracy: float
    ci_low: float
    ci_high: float


class Result(CellKey, Accuracy):
    ties: int
    chance: float
    gold_probability: float
    bits_per_byte: float
    brier: float | None
    ece: float | None
    step: int | None
    shots: int
    headline: bool


class GroupResult(CellKey, Accuracy):
    group: str


class MeanAccuracy(TypedDict):
    n: int
    accuracy: float
    ci_low: float
    ci_high: float
    chance: float


class MeanResult(CellKey, MeanAccuracy):
    pass


class HeadlineMean(MeanAccuracy):
    """Each benchmark's headline weighs the same, whatever its rule."""

    model: str
    step: int | None
    benchmarks: list[str]
    gold_probability: float
    bits_per_byte: float


class Spread(TypedDict):
    model: str
    benchmark: str
    rule: str
    points: float
    lowest: float
    lowest_format: str
    highest: float
    highest_format: str


class Best(CellKey):
    """One benchmark's most accurate cell. Its gain is over the headline."""

    accuracy: float
    held_out: float
    tied_with: list[str]
    candidates: int
    points: float
    ci_low: float
    ci_high: float
    p_adjusted: float
    verdict: str


class PromptSpread(TypedDict):
    """One benchmark and rule, over a format and its variants or over a folder of templates."""

    model: str
    benchmark: str
    family: str
    rule: str
    prompts: int
    lowest: float
    median: float
    highest: float
    base: float | None
    base_rank: int | None  # 1 is the best
    spread: float
    q: float
    p: float
    p_adjusted: float
    differ: bool
    against_rule: str | None  # the family's first rule, for the others
    spread_verdict: str | None


class ContrastKey(TypedDict):
    """What is compared, apart from the benchmark. The last three are for a pair of cells."""

    model: str
    effect: str
    format: NotRequired[str]
    rule: NotRequired[str]
    baseline: NotRequired[str]


class Tested(ContrastKey):
    benchmark: str
    benchmarks: list[str]  # that one, or those of a mean
    n: int
    points: float
    ci_low: float
    ci_high: float
    standard_error: float
    p: float
    p_adjusted: float
    verdict: str
    detectable: float
    family_size: int


class ModelEffect(Tested):
    fixed: int
    broken: int
    changed: int  # from one wrong option to another
    divergence: float
    no_worse: bool | None  # null without a margin


class MeasureEffect(TypedDict):
    model: str
    baseline: str
    benchmark: str
    format: str
    measure: str
    n: int
    base: float
    difference: float
    ci_low: float | None
    ci_high: float | None
    percent: float  # the difference, of the base's figure
    p: float
    p_adjusted: float
    verdict: str
    family_size: int


Keyed = TypeVar("Keyed", bound=Mapping[str, Any])


def grouped(records: Iterable[Keyed], *keys: str) -> dict[tuple[str, ...], list[Keyed]]:
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[key] for key in keys)].append(record)
    return dict(groups)
