"""The one comparison of models, behind `report`, `compare`, `--check` and the curves.

Every figure is the other model minus the base, on the items that all the runs in a column share.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import pyarrow.compute as pc

from zseval.analysis.cells import Cell
from zseval.analysis.changes import CellPair, Change, judge_changes
from zseval.analysis.columns import Column, line_up_all, with_accuracy
from zseval.analysis.effects import means_over_benchmarks
from zseval.analysis.measures import ACCURACY, Measure, measures_of_any
from zseval.analysis.run_analysis import Analysis
from zseval.analysis.statistics import Verdict
from zseval.errors import InputError

RunPair = tuple[Analysis, Analysis]  # a base, and another run


class Family(Enum):
    """Each measure's tests fall into these, and each runs over all the pairs of models tested.

    So adding a rule changes no headline's verdict.
    """

    OVERALL = "the mean of the headlines, or the only benchmark's headline"
    HEADLINES = "the headlines of several benchmarks"
    OTHER_CELLS = "every other cell"
    OTHER_MEANS = "the means of other cells over the benchmarks"


@dataclass(eq=False)
class ModelPair:
    """Two runs that share at least one column, with their tested changes."""

    base: Analysis
    other: Analysis
    all_columns: list[Column]
    changes: dict[tuple[Measure, Family], list[Change]] = field(
        default_factory=lambda: defaultdict(list)
    )

    @cached_property
    def columns(self) -> list[Column]:
        """Give the columns that have an accuracy."""
        return with_accuracy(self.all_columns)

    @cached_property
    def headline_pairs(self) -> list[CellPair]:
        return [pair for pair in self.all_headline_pairs if pair.base.has_accuracy]

    @cached_property
    def measures(self) -> list[Measure]:
        return measures_of_any(pair.base for pair in self.cell_pairs)

    @cached_property
    def all_headline_pairs(self) -> list[CellPair]:
        return [
            CellPair(column.headline_of(self.base.label), column.headline_of(self.other.label))
            for column in self.all_columns
        ]

    @cached_property
    def cell_pairs(self) -> list[CellPair]:
        """Pair every cell that both runs have, variants included."""
        labels = (self.base.label, self.other.label)
        return [pair for column in self.all_columns for pair in column.pairs(*labels)]

    def overall(self, measure: Measure) -> Change:
        """Give the change in the mean of the headlines, or in the only one."""
        return self.changes[measure, Family.OVERALL][0]

    def headlines(self, measure: Measure) -> list[Change]:
        """Give the change on each column that has this measure, and can be tested in it."""
        return self.changes[measure, Family.HEADLINES] or self.changes[measure, Family.OVERALL]

    def headline(self, measure: Measure, cells: CellPair) -> Change | None:
        """Give the change on one column, if it is tested."""
        return next((c for c in self.headlines(measure) if c.pairs[0] == cells), None)

    def mean(self, measure: Measure) -> list[Change]:
        """Give the change in the mean over several headlines, if the measure has one."""
        return [change for change in self.changes[measure, Family.OVERALL] if change.is_mean]

    def cells(self, measure: Measure) -> list[Change]:
        """Give the change in each cell, the headlines among them, in the base's order."""
        changes = self.headlines(measure) + self.changes[measure, Family.OTHER_CELLS]
        return sorted(changes, key=lambda change: self.cell_pairs.index(change.pairs[0]))

    def means(self, measure: Measure) -> list[Change]:
        """Give the change in the mean of each format and rule that all the benchmarks have."""
        means = self.changes[measure, Family.OTHER_MEANS]
        if self.headline_pairs in means_over_benchmarks(self.headline_pairs):
            return [self.overall(measure), *means]
        return means

    def members_of(self, family: Family, measure: Measure) -> list[list[CellPair]]:
        """List what this pair of models adds to one family of tests."""
        testable = [pair for pair in self.cell_pairs if pair.base.pairs_with(pair.other, measure)]
        headlines = [pair for pair in self.all_headline_pairs if pair in testable]
        if family is Family.OVERALL:
            # Every mean is over the same benchmarks, so a measure that one of them lacks has none.
            has_mean = measure.has_mean and headlines == self.headline_pairs
            return [headlines] if len(headlines) == 1 or (headlines and has_mean) else []
        if family is Family.HEADLINES:
            return [[pair] for pair in headlines] if len(headlines) > 1 else []
        shown = [pair for pair in testable if not pair.base.is_variant]
        if not measure.depends_on_rule:
            shown = _one_for_each_format([*headlines, *shown])
        if family is Family.OTHER_CELLS:
            return [[pair] for pair in shown if pair not in headlines]
        if measure is not ACCURACY:  # only the headlines' mean is given for other measures
            return []
        return [members for members in means_over_benchmarks(shown) if members != headlines]


def _one_for_each_format(pairs: Sequence[CellPair]) -> list[CellPair]:
    firsts: dict[tuple[str, str], CellPair] = {}
    for pair in pairs:
        firsts.setdefault((pair.base.benchmark.name, pair.base.method.format), pair)
    return list(firsts.values())


class Standing(NamedTuple):
    """Runs by their mean accuracy. Each list has the highest first."""

    best: list[str]  # several, if they tie
    close: list[str]  # not significantly behind
    behind: list[str]


class Comparison:
    def __init__(
        self,
        analyses: Sequence[Analysis],
        shown: Sequence[RunPair] | None = None,
        *,
        ranks: bool = False,
        margin: float | None = None,
    ) -> None:
        """Test the `shown` pairs, which by default are the first run against each other one.

        With `ranks`, the overall accuracy is tested between all the other pairs too.
        """
        if margin is not None and not 0 < margin < math.inf:
            raise InputError(f"--margin must be a number of points over 0, not {margin:g}.")
        for analysis in analyses:
            _refuse_scores_that_are_not_finite(analysis)
        self.analyses = list(analyses)
        self.margin = margin
        self.all_columns = line_up_all(analyses)
        self.columns = with_accuracy(self.all_columns)
        if shown is None:
            shown = [(analyses[0], other) for other in analyses[1:]]
        self.pairs = self._paired(shown)
        self.accuracy_pairs = [pair for pair in self.pairs if pair.columns]
        if margin is not None and self.pairs and not self.accuracy_pairs:
            raise InputError(
                "--margin is in points of accuracy, and nothing here has an accuracy. Drop it; "
                "--check --max-bits PERCENT sets a limit for a text."
            )
        self._ranking_pairs = []
        if ranks:
            unshown = [pair for pair in combinations(analyses, 2) if pair not in shown]
            self._ranking_pairs = [pair for pair in self._paired(unshown) if pair.columns]
        for measure in measures_of_any(cell for run in analyses for cell in run.all_cells):
            for family in Family:
                self._judge(measure, family)

    def _paired(self, run_pairs: Sequence[RunPair]) -> list[ModelPair]:
        pairs = []
        for base, other in run_pairs:
            if columns := [c for c in self.all_columns if c.holds(base.label, other.label)]:
                pairs.append(ModelPair(base, other, columns))
        return pairs

    def _judge(self, measure: Measure, family: Family) -> None:
        """Test one family over all the pairs of models, and hand each its own changes."""
        model_pairs = self.pairs
        if measure is ACCURACY and family is Family.OVERALL:
            model_pairs = self.pairs + self._ranking_pairs
        owners, members = [], []
        for model_pair in model_pairs:
            for cell_pairs in model_pair.members_of(family, measure):
                owners.append(model_pair)
                members.append(cell_pairs)
        for owner, change in zip(owners, judge_changes(measure, members), strict=True):
            owner.changes[measure, family].append(change)

    def pair_of(self, base: Analysis, other: Analysis) -> ModelPair | None:
        return next((p for p in self.pairs if p.base is base and p.other is other), None)

    def is_within_margin(self, change: Change) -> bool | None:
        """Whether a loss of accuracy is shown to be under the margin. None without a margin."""
        return None if self.margin is None else change.difference.low > -self.margin

    @cached_property
    def mean_columns(self) -> list[Column]:
        """Give the columns that a mean is taken over: the most that any two runs share."""
        if len(self.analyses) == 1:
            return self.columns
        shared = [pair.columns for pair in self.pairs + self._ranking_pairs]
        return max(shared, key=len, default=[])

    def mean_cells(self, label: str) -> list[Cell]:
        """Give a run's headlines on the mean's columns, or nothing if it lacks one of them."""
        if not all(column.holds(label) for column in self.mean_columns):
            return []
        return [column.headline_of(label) for column in self.mean_columns]

    @cached_property
    def standing(self) -> Standing:
        """Rank the runs that have all of the mean's columns."""
        accuracies = {
            analysis.label: ACCURACY.of(cells)
            for analysis in self.analyses
            if (cells := self.mean_cells(analysis.label))
        }
        ranked = sorted(accuracies, key=lambda label: -accuracies[label])
        best = [label for label in ranked if math.isclose(accuracies[label], accuracies[ranked[0]])]
        leads = set()  # each a run, and one that it beats significantly
        for pair in self.accuracy_pairs + self._ranking_pairs:
            verdict = pair.overall(ACCURACY).test.verdict
            if verdict == Verdict.BETTER:
                leads.add((pair.other.label, pair.base.label))
            elif verdict == Verdict.WORSE:
                leads.add((pair.base.label, pair.other.label))
        behind = [label for label in ranked if all((top, label) in leads for top in best)]
        close = [label for label in ranked if label not in best and label not in behind]
        return Standing(best, close, behind)


def _refuse_scores_that_are_not_finite(analysis: Analysis) -> None:
    """One such score makes every mean NaN, and NaN passes any check."""
    scores = analysis.record.scores
    faulty = scores.filter(pc.invert(pc.is_finite(scores["logprob"])))
    if len(faulty) > 0:
        row = faulty.slice(0, 1).to_pylist()[0]
        raise InputError(
            f"{analysis.label} cannot be compared: its score for item {row['item']} of "
            f"{row['benchmark']} is {row['logprob']}, which is not a finite number. Check the "
            "model, and score it again in float32."
        )
