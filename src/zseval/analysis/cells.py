"""A cell is one model, benchmark, format and rule. It holds each item's results and prediction."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from zseval.analysis.measures import ACCURACY, MEASURES, Measure
from zseval.prompts.rules import RULES, log_softmax
from zseval.prompts.schema import BenchmarkInfo
from zseval.prompts.strategies import Strategy
from zseval.stats.estimates import ItemValues
from zseval.types import CHOICE_KINDS, Counts, Floats

_USERS_SOURCES = ("file", "records")


def is_users_own(benchmark: BenchmarkInfo) -> bool:
    return benchmark.source in _USERS_SOURCES


class Method(NamedTuple):
    """How the items are asked and judged."""

    format: str
    rule: str

    def __str__(self) -> str:
        return f"{self.format}:{self.rule}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Cell:
    """As it stands, a cell of multiple choice. targets.py and texts.py have the other kinds."""

    measures: tuple[Measure, ...] = MEASURES
    model: str
    benchmark: BenchmarkInfo
    method: Method
    is_headline: bool = False  # the benchmark's main figure
    role: Strategy | None = None  # the part that it plays in the study's effects
    prompt_family: str | None = None  # the format that it rewords, or its folder of templates
    items: pa.Table
    # These three are (items, options), with NaN where an item has fewer options.
    results: Floats
    logprobs: Floats  # the results under the rule `sum`
    option_lengths: Floats
    bits_per_byte: Floats  # of each item's right answer
    # What a task of lm-eval's gave each item with its own code. These are among the `measures`.
    task_values: Mapping[Measure, ItemValues] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def has_accuracy(self) -> bool:
        return ACCURACY in self.measures

    @property
    def main_measure(self) -> Measure:
        """Give the measure whose verdict is told."""
        return self.measures[0]

    @property
    def has_options(self) -> bool:
        return self.benchmark.item_kind in CHOICE_KINDS

    @property
    def further_measures(self) -> list[Measure]:
        """Give the measures that multiple choice lacks, and so the tables of accuracy too."""
        return [measure for measure in self.measures if measure not in MEASURES]

    @property
    def window(self) -> int | None:
        """The length of a text's windows, in tokens."""
        return None

    def pairs_with(self, other: "Cell", measure: Measure) -> bool:
        """Whether a test can pair this measure's values with another run's, on the same items."""
        return measure in self.measures and measure in other.measures

    @property
    def strategy(self) -> Strategy | None:
        """With examples in its prompt, a cell is no longer one of the study's own."""
        return None if self.benchmark.shots else self.role

    @property
    def is_variant(self) -> bool:
        """Whether it is shown only as one of its family of prompts, and not by itself."""
        return self.prompt_family not in (None, self.method.format) and not self.is_headline

    @property
    def is_rewording(self) -> bool:
        """Whether it is a variant that zseval made, and not a template from a user's folder."""
        return self.is_variant and self.method.format.startswith(f"{self.prompt_family}~")

    def cut_to(self, rows: Sequence[int], items: pa.Table) -> Self:
        """Keep only these rows. `items` holds them already, so that cells can share one table."""
        task_values = {
            measure: ItemValues(values[rows], weights[rows])
            for measure, (values, weights) in self.task_values.items()
            if weights is not None and weights[rows].any()
        }
        lost = self.task_values.keys() - task_values.keys()  # none of these items has a value
        return replace(
            self,
            measures=tuple(measure for measure in self.measures if measure not in lost),
            task_values=task_values,
            items=items,
            results=self.results[rows],
            logprobs=self.logprobs[rows],
            option_lengths=self.option_lengths[rows],
            bits_per_byte=self.bits_per_byte[rows],
        )

    @cached_property
    def rows_by_item(self) -> dict[tuple[str, int], int]:
        """Find each item's row by its content, so that order, ids and file names do not matter.

        A key is the item's hash, and how often that came before: a benchmark can repeat an item.
        """
        seen: Counter[str] = Counter()
        rows = {}
        for row, item_hash in enumerate(self.items["item_hash"].to_pylist()):
            rows[item_hash, seen[item_hash]] = row
            seen[item_hash] += 1
        return rows

    def with_subtasks_weighted(self, weights: Floats | None) -> Floats | None:
        """Scale the items' weights so that each subtask weighs the same, if their group says so."""
        if self.benchmark.lm_eval is None or self.benchmark.lm_eval.weight_by_size:
            return weights
        weights = np.ones(len(self)) if weights is None else weights
        _, subtasks = np.unique(self.items["group"].to_numpy(), return_inverse=True)
        totals = np.bincount(subtasks, weights)[subtasks]
        return np.divide(weights, totals, out=np.zeros(len(self)), where=totals > 0)

    @cached_property
    def item_weights(self) -> Floats | None:
        """Give each item's weight in the accuracy, or None where they all weigh the same."""
        weights = self.with_subtasks_weighted(None)
        return None if weights is None or np.ptp(weights) == 0 else weights

    @cached_property
    def gold(self) -> Counts:
        return np.asarray(self.items["gold"], dtype=np.int64)

    @cached_property
    def is_top(self) -> NDArray[np.bool_]:
        """For each item and option, whether no other option has a higher result."""
        return np.asarray(self.results == np.nanmax(self.results, axis=1, keepdims=True))

    @cached_property
    def is_tied(self) -> NDArray[np.bool_]:
        return np.asarray(self.is_top.sum(1) > 1)

    @cached_property
    def predictions(self) -> Counts:
        """Give each item's best option. The first wins a tie, as in the paper and in lm-eval.

        In a user's file the item's hash picks, or a key that is always A would earn every tie.
        """
        predictions = np.asarray(self.is_top.argmax(1))
        if is_users_own(self.benchmark):
            for row in np.flatnonzero(self.is_tied):
                tied_options = np.flatnonzero(self.is_top[row])
                # Its first digits are used here, since its last ones choose the item's fold.
                draw = int(self.items["item_hash"][row].as_py()[:8], 16)
                predictions[row] = tied_options[draw % len(tied_options)]
        return predictions

    @cached_property
    def correct(self) -> Counts:
        return np.asarray(self.predictions == self.gold, dtype=np.int64)

    @property
    def accuracy(self) -> float:
        return ItemValues(self.correct, self.item_weights).mean

    @property
    def chance(self) -> float:
        option_counts = (~np.isnan(self.results)).sum(1)
        return float(np.average(100 / option_counts, weights=self.item_weights))

    @cached_property
    def probabilities(self) -> Floats:
        """Give the softmax of the results, or of the `sum` scores under a rule that flattens it."""
        logprobs = self.results if RULES[self.method.rule].gives_logprobs else self.logprobs
        return np.nan_to_num(np.exp(log_softmax(logprobs)))


def mean_chance(cells: Sequence[Cell]) -> float:
    return fmean(cell.chance for cell in cells)


def item_count(cells: Sequence[Cell]) -> int:
    return sum(len(cell) for cell in cells)
