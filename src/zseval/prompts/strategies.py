"""Ma's study as data: four strategies, and the five effects that are tested between them."""

from collections.abc import Mapping
from typing import NamedTuple

CREDIT = (
    "The four strategies are those of Chenkai Ma, “Prompt Engineering and Calibration for "
    "Zero-Shot Commonsense Reasoning” (arXiv:2304.06962, 2023)."
)


class Strategy(NamedTuple):
    name: str  # the paper's letters, as in the JSON
    title: str  # over a column
    phrase: str  # in a sentence
    format: str
    rule: str


class Effect(NamedTuple):
    name: str
    # Each sum gives the strategies' signs. Of several sums, the smallest counts.
    sums: tuple[Mapping[str, int], ...]


STRATEGIES = (
    Strategy("ZS", "Zero-shot", "the zero-shot prompt", "plain", "sum"),
    Strategy("CA", "Calibrated", "calibration", "plain", "pmi"),
    Strategy("PE", "Engineered prompt", "the engineered prompt", "listed", "sum"),
    Strategy("FULL", "Both", "calibration and the engineered prompt", "listed", "pmi"),
)
EFFECTS = (
    Effect("calibration", ({"CA": 1, "ZS": -1},)),
    Effect("prompt", ({"PE": 1, "ZS": -1},)),
    Effect("both", ({"FULL": 1, "ZS": -1},)),
    Effect("interaction", ({"FULL": 1, "PE": -1, "CA": -1, "ZS": 1},)),
    Effect("both-vs-best", ({"FULL": 1, "CA": -1}, {"FULL": 1, "PE": -1})),
)


def strategy_of(format: str, rule: str) -> Strategy | None:
    for strategy in STRATEGIES:
        if (strategy.format, strategy.rule) == (format, rule):
            return strategy
    return None
