"""A cell is one model, benchmark, format and rule: its items, and their measures."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
from typing_extensions import Self

from zseval.kinds.measure import ACCURACY, Measure
from zseval.prompts.schema import BenchmarkInfo
from zseval.prompts.strategies import Strategy
from zseval.stats.estimates import ItemValues
from zseval.types import Counts, Floats, Record


class Method(NamedTuple):
    """How the items are asked and judged."""

    format: str
    rule: str

    def __str__(self) -> str:
        return f"{self.format}:{self.rule}"


class CellFacts(TypedDict):
    """What a run says of a cell, whatever its kind."""

    model: str
    benchmark: BenchmarkInfo
    method: Method
    is_headline: bool
    role: Strategy | None
    prompt_family: str | None
    items: pa.Table


@dataclass(frozen=True, kw_only=True, eq=False)
class Cell:
    """Each kind has a subclass, which knows what its scores give each item."""

    model: str
    benchmark: BenchmarkInfo
    method: Method
    is_headline: bool = False  # the benchmark's main figure
    role: Strategy | None = None  # the part that it plays in the study's effects
    prompt_family: str | None = None  # the format that it rewords, or its folder of templates
    items: pa.Table
    measures: tuple[Measure, ...]
    # The values of those of its measures that a task's own code computed.
    given_values: Mapping[Measure, ItemValues] = field(default_factory=dict)
    window: int | None = None  # the length of its windows in tokens, if it was scored in such
    # Under --last, the same cell at earlier steps. Its figures are then means over all the steps.
    earlier: tuple["Cell", ...] = ()

    def __len__(self) -> int:
        return len(self.items)

    # What each kind says for itself

    def values_of(self, measure: Measure) -> ItemValues:
        values, weights = self.given_values[measure]
        return ItemValues(values, self._with_subtasks_weighted(weights))

    @property
    def main_measure(self) -> Measure:
        """Give the measure whose verdict is told."""
        return self.measures[0]

    @property
    def shown_measures(self) -> list[Measure]:
        """Give the measures that a table of main figures has."""
        return list(dict.fromkeys([self.main_measure, *self.given_values]))

    @property
    def chance(self) -> float:
        """Give the accuracy that guessing gets."""
        return 0.0

    @property
    def item_noun(self) -> str:
        return "item"

    @property
    def size(self) -> int:
        """Count what `item_noun` names."""
        return len(self)

    @property
    def quoted_measure(self) -> Measure | None:
        """Give what a model's card has of it, besides its part in the mean accuracy."""
        return self.main_measure if self.measures and not self.has_accuracy else None

    def in_line_with(self, cells: Sequence["Cell"]) -> Self:
        """Keep only those parts of its items that these cells, with the same items, have too."""
        return self

    def counts_in_mean_of(self, measure: Measure) -> bool:
        """Whether a mean over benchmarks would be incomplete without it."""
        return self.has_accuracy

    def why_not_paired(self, other: "Cell", measure: Measure) -> str | None:
        """Say why no test can pair its values with another's, in words that follow "because"."""
        for cell in (self, other):
            if measure not in cell.measures:
                return f"{cell.model} has no {measure.title} there"
        return None

    def pair_values(self, other: "Cell") -> dict[Measure, ItemValues]:
        """Give the measures that are of two models, such as how far one is from the other."""
        return {}

    def item_records(self) -> list[Record]:
        """Give what `--items` says of each item."""
        raise NotImplementedError

    def changed_item_records(self, other: "Cell") -> list[Record]:
        """Give what `compare --items` says of the items on which another run may differ."""
        raise NotImplementedError

    def cut_to(self, rows: Sequence[int], items: pa.Table) -> Self:
        """Keep only these rows. `items` holds them already, so that cells can share one table."""
        given_values = {
            measure: ItemValues(values[rows], weights[rows])
            for measure, (values, weights) in self.given_values.items()
            if weights is not None and weights[rows].any()
        }
        lost = self.given_values.keys() - given_values.keys()  # none of these items has a value
        measures = tuple(measure for measure in self.measures if measure not in lost)
        earlier = tuple(cell.cut_to(rows, items) for cell in self.earlier)
        return replace(
            self, items=items, measures=measures, given_values=given_values, earlier=earlier
        )

    # What holds for all

    def pairs_with(self, other: "Cell", measure: Measure) -> bool:
        return self.why_not_paired(other, measure) is None

    @property
    def has_accuracy(self) -> bool:
        return ACCURACY in self.measures

    @property
    def correct(self) -> Counts:
        return np.asarray(self.values_of(ACCURACY).values, dtype=np.int64)

    @property
    def accuracy(self) -> float:
        return ACCURACY.mean([self])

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

    @cached_property
    def item_weights(self) -> Floats | None:
        """Give each item's weight in a plain mean, or None where they all weigh the same."""
        weights = self._with_subtasks_weighted(None)
        return None if weights is None or np.ptp(weights) == 0 else weights

    def _with_subtasks_weighted(self, weights: Floats | None) -> Floats | None:
        """Scale the items' weights so that each subtask weighs the same, if their group says so."""
        if self.benchmark.lm_eval is None or self.benchmark.lm_eval.weight_by_size:
            return weights
        weights = np.ones(len(self)) if weights is None else weights
        _, subtasks = np.unique(self.items["group"].to_numpy(), return_inverse=True)
        totals = np.bincount(subtasks, weights)[subtasks]
        return np.divide(weights, totals, out=np.zeros(len(self)), where=totals > 0)

    def given_record(self, row: int) -> dict[str, float]:
        """Give an item's value in each metric that its task's own code computes."""
        return {
            f"metric_{measure.name}": float(values[row])
            for measure, (values, weights) in self.given_values.items()
            if weights is not None and weights[row] > 0
        }


class CellPair(NamedTuple):
    """Two cells with the same items in the same order."""

    base: Cell
    other: Cell


def mean_chance(cells: Sequence[Cell]) -> float:
    return fmean(cell.chance for cell in cells)


def item_count(cells: Sequence[Cell]) -> int:
    return sum(cell.size for cell in cells)


def measures_of_any(cells: Iterable[Cell]) -> list[Measure]:
    return list(dict.fromkeys(measure for cell in cells for measure in cell.measures))


def measures_of_all(cells: Sequence[Cell]) -> list[Measure]:
    """Give the measures of one cell, or those in which several benchmarks' cells have a mean."""
    return [
        measure
        for measure in measures_of_any(cells)
        if all(measure in cell.measures for cell in cells) and (measure.has_mean or len(cells) == 1)
    ]
