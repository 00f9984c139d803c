"""The one comparison of models, behind `report`, `compare`, `--check` and the curves.

It lines the runs up in columns, pairs the models, and tests each measure family by family. Every
figure is the other model minus the base, on the items that all the runs in a column share.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import pyarrow.compute as pc

from zseval.analysis.cells import Cell
from zseval.analysis.changes import CellPair, Change
from zseval.analysis.columns import Column, line_up_all, with_accuracy
from zseval.analysis.core import CORE_MEASURES, CORE_SCORE, core_cells, core_pairs
from zseval.analysis.effects import means_over_benchmarks
from zseval.analysis.measures import ACCURACY, BITS_PER_BYTE, Measure, measures_of_any
from zseval.analysis.run_analysis import Analysis
from zseval.analysis.summaries import summaries_of
from zseval.errors import InputError
from zseval.grouping import grouped
from zseval.settings import check_margin
from zseval.stats.estimates import ALPHA, Estimate
from zseval.stats.verdicts import Test, Verdict, judge

RunPair = tuple[Analysis, Analysis]  # a base, and another run
Tested = list[CellPair]  # what one test is of: one benchmark's pair, or several for their mean


class Family(Enum):
    """A group of tests whose p-values are corrected together, over all the pairs of models.

    Each measure has all four. They are kept apart so that a further rule, which only adds other
    cells, changes no headline's verdict.
    """

    OVERALL = "the mean of the headlines, or the only benchmark's headline"
    HEADLINES = "the headlines of several benchmarks"
    OTHER_CELLS = "every other cell"
    OTHER_MEANS = "the means of other cells over the benchmarks"


@dataclass(eq=False)
class ModelPair:
    """Two runs that share at least one column. `Comparison` fills in their tested changes.

    A name that starts with `all_` takes in texts. Without it, only what has an accuracy is meant.
    """

    base: Analysis
    other: Analysis
    all_columns: list[Column]
    level: float  # of its tests and intervals
    changes: dict[tuple[Measure, Family], list[Change]] = field(
        default_factory=lambda: defaultdict(list)
    )

    @cached_property
    def columns(self) -> list[Column]:
        return with_accuracy(self.all_columns)

    @cached_property
    def all_headline_pairs(self) -> list[CellPair]:
        """Pair the two runs' headlines, column by column."""
        return [
            CellPair(column.headline_of(self.base.label), column.headline_of(self.other.label))
            for column in self.all_columns
        ]

    @cached_property
    def headline_pairs(self) -> list[CellPair]:
        return [pair for pair in self.all_headline_pairs if pair.base.has_accuracy]

    @cached_property
    def core_pairs(self) -> list[CellPair]:
        return core_pairs(self.headline_pairs)

    @cached_property
    def cell_pairs(self) -> list[CellPair]:
        """Pair every cell that both runs have, variants included."""
        pairs = []
        for column in self.all_columns:
            pairs += column.pairs(self.base.label, self.other.label)
        return pairs

    @cached_property
    def measures(self) -> list[Measure]:
        return measures_of_any(pair.base for pair in self.cell_pairs)

    def overall(self, measure: Measure) -> Change:
        """Give the change in the mean of the headlines, or in the only one."""
        return self.changes[measure, Family.OVERALL][0]

    @cached_property
    def summary_changes(self) -> list[Change]:
        """Give the change in each summary that could be tested."""
        changes = []
        for summary in summaries_of(self.all_headline_pairs):
            tested = [*self.mean(summary.measure), *self.headlines(summary.measure)]
            changes += [change for change in tested if change.pairs == summary.pairs][:1]
        return changes

    @property
    def overall_bits(self) -> Change | None:
        """Give the overall change in the right answers' bits, if every headline has them."""
        for change in self.changes[BITS_PER_BYTE, Family.OVERALL]:
            if change.pairs == self.headline_pairs:
                return change
        return None

    def headlines(self, measure: Measure) -> list[Change]:
        """Give the change on each column that has this measure, and can be tested in it."""
        # A lone headline is tested as the overall figure, and not a second time.
        return self.changes[measure, Family.HEADLINES] or self.changes[measure, Family.OVERALL]

    def headline(self, measure: Measure, cells: CellPair) -> Change | None:
        """Give the change on one column, if it is tested."""
        for change in self.headlines(measure):
            if change.pairs == [cells]:
                return change
        return None

    def mean(self, measure: Measure) -> list[Change]:
        """Give the change in the mean over several headlines, as a list that is empty if none."""
        return [change for change in self.changes[measure, Family.OVERALL] if change.is_mean]

    def cells(self, measure: Measure) -> list[Change]:
        """Give the change in each cell, the headlines among them, in the base's order."""
        changes = self.headlines(measure) + self.changes[measure, Family.OTHER_CELLS]
        return sorted(changes, key=lambda change: self.cell_pairs.index(change.pairs[0]))

    def means(self, measure: Measure) -> list[Change]:
        """Give the change in the mean of each format and rule that all the benchmarks have."""
        other_means = self.changes[measure, Family.OTHER_MEANS]
        headlines_share_a_method = self.headline_pairs in means_over_benchmarks(self.headline_pairs)
        if headlines_share_a_method:  # then the overall mean is that format and rule's
            return [self.overall(measure), *other_means]
        return other_means

    def can_test(self, pair: CellPair, measure: Measure) -> bool:
        return pair.base.pairs_with(pair.other, measure)

    def difference(self, measure: Measure, tested: Tested) -> Estimate:
        """Estimate one difference, which has no verdict until its whole family is known."""
        base_cells = [pair.base for pair in tested]
        other_cells = [pair.other for pair in tested]
        return measure.difference(base_cells, other_cells, self.level)

    def change(self, measure: Measure, tested: Tested, test: Test) -> Change:
        return Change(measure, tested, test)

    def members_of(self, family: Family, measure: Measure) -> list[Tested]:
        """List the tests that this pair of models adds to one family."""
        if measure in CORE_MEASURES:
            return [self.core_pairs] if family is Family.OVERALL and self.core_pairs else []
        testable = [pair for pair in self.cell_pairs if self.can_test(pair, measure)]
        headlines = [pair for pair in self.all_headline_pairs if pair in testable]
        has_several_headlines = len(headlines) > 1

        if family is Family.OVERALL:
            # Every mean is over the same benchmarks, so a measure that one of them lacks has none.
            has_mean = has_several_headlines and measure.has_mean
            if len(headlines) == 1 or (has_mean and headlines == self.headline_pairs):
                return [headlines]
            return []
        if family is Family.HEADLINES:
            return [[pair] for pair in headlines] if has_several_headlines else []

        # Variants of a prompt are shown as one spread, and get no tests of their own.
        shown = [pair for pair in testable if not pair.base.is_variant]
        if not measure.depends_on_rule:  # a format's rules would all repeat one test
            shown = _first_of_each_format([*headlines, *shown])
        if family is Family.OTHER_CELLS:
            return [[pair] for pair in shown if pair not in headlines]
        if measure is ACCURACY:  # the other measures have only the headlines' mean
            return [mean for mean in means_over_benchmarks(shown) if mean != headlines]
        return []


def _first_of_each_format(pairs: Sequence[CellPair]) -> list[CellPair]:
    by_format = grouped(pairs, lambda pair: (pair.base.benchmark.name, pair.base.method.format))
    return [pairs_of_format[0] for pairs_of_format in by_format.values()]


class Standing(NamedTuple):
    """Runs' labels by their mean accuracy, or their CORE. Each list has the highest first."""

    best: list[str]  # several, if they tie
    close: list[str]  # not significantly behind
    behind: list[str]


class Comparison:
    """Runs side by side, with every test between them."""

    def __init__(
        self,
        analyses: Sequence[Analysis],
        run_pairs: Sequence[RunPair] | None = None,
        *,
        ranks: bool = False,
        margin: float | None = None,
    ) -> None:
        """Test the `run_pairs`, which by default are the first run against each other one.

        With `ranks`, the overall accuracy is tested between all the other pairs too.
        """
        check_margin(margin)
        for analysis in analyses:
            _refuse_scores_that_are_not_finite(analysis)
        self.analyses = list(analyses)
        self.margin = margin
        self.ranks = ranks
        # A run that could stop early sets a stricter level, and its items are everyone's here.
        levels = [analysis.record.info.level for analysis in analyses]
        self.level = min((level for level in levels if level is not None), default=ALPHA)
        self.all_columns = line_up_all(analyses)
        self.columns = with_accuracy(self.all_columns)

        if run_pairs is None:
            run_pairs = [(analyses[0], other) for other in analyses[1:]]
        self.pairs = self._model_pairs(run_pairs)
        self.accuracy_pairs = [pair for pair in self.pairs if pair.columns]
        self._ranking_pairs = []  # tested only to say who is significantly behind the best
        if ranks:
            remaining = [pair for pair in combinations(analyses, 2) if pair not in run_pairs]
            self._ranking_pairs = [pair for pair in self._model_pairs(remaining) if pair.columns]

        all_cells = [cell for analysis in analyses for cell in analysis.all_cells]
        for measure in [*measures_of_any(all_cells), *CORE_MEASURES]:
            for family in Family:
                self._test_family(measure, family)
        self._check_margin_applies()

    def _check_margin_applies(self) -> None:
        if self.margin is None or not self.pairs:
            return
        changes = [change for pair in self.pairs for change in pair.summary_changes]
        if all(change.loss_in_points is None for change in changes):
            raise InputError(
                "--margin is in points of accuracy, and nothing here has an accuracy or a metric "
                "from 0 to 1. Drop it; --check --max-bits PERCENT sets a limit for a text."
            )

    def _model_pairs(self, run_pairs: Sequence[RunPair]) -> list[ModelPair]:
        """Give each pair of runs its shared columns, and leave out a pair that has none."""
        pairs = []
        for base, other in run_pairs:
            shared = [
                column for column in self.all_columns if column.holds(base.label, other.label)
            ]
            if shared:
                pairs.append(ModelPair(base, other, shared, self.level))
        return pairs

    def _test_family(self, measure: Measure, family: Family) -> None:
        """Test one family over all the pairs of models, and hand each pair its changes."""
        model_pairs = self.pairs
        if measure in (ACCURACY, CORE_SCORE) and family is Family.OVERALL:
            model_pairs = self.pairs + self._ranking_pairs

        members = []  # each is a pair of models, and what is tested between them
        for model_pair in model_pairs:
            members += [(model_pair, tested) for tested in model_pair.members_of(family, measure)]
        differences = [model_pair.difference(measure, tested) for model_pair, tested in members]
        tests = judge(differences, measure.higher_is_better)
        for (model_pair, tested), test in zip(members, tests, strict=True):
            model_pair.changes[measure, family].append(model_pair.change(measure, tested, test))

    @property
    def pairs_of_runs(self) -> list[ModelPair]:
        """Give the pairs of single runs whose questions and settings ought to be the same."""
        return self.pairs

    def pair_of(self, base: Analysis, other: Analysis) -> ModelPair | None:
        for pair in self.pairs:
            if pair.base is base and pair.other is other:
                return pair
        return None

    @property
    def is_early_look(self) -> bool:
        """Whether --stop-early ended one of the runs before its last item."""
        infos = [analysis.record.info for analysis in self.analyses]
        return any(info.level is not None and info.has_items_left for info in infos)

    def is_within_margin(self, change: Change) -> bool | None:
        """Whether a loss is shown to be under the margin. None where no margin applies."""
        if self.margin is None or change.loss_in_points is None:
            return None
        return change.loss_in_points.high < self.margin

    @cached_property
    def mean_columns(self) -> list[Column]:
        """Give the columns that a mean is taken over: the most that any two runs share."""
        if len(self.analyses) == 1:
            return self.columns
        columns_of_pairs = [pair.columns for pair in self.pairs + self._ranking_pairs]
        return max(columns_of_pairs, key=len, default=[])

    def mean_cells(self, label: str) -> list[Cell]:
        """Give a run's headlines on the mean's columns, or nothing if it lacks one of them."""
        if not all(column.holds(label) for column in self.mean_columns):
            return []
        return [column.headline_of(label) for column in self.mean_columns]

    def core_cells(self, label: str) -> list[Cell]:
        """Give a run's cells of those of CORE's tasks that all the runs have."""
        shared = []
        for column in self.columns:
            kinds = [column.headline_of(holder).benchmark.kind for holder in column.cells]
            if len(kinds) == len(self.analyses) and len(set(kinds)) == 1:
                shared.append(column.headline_of(label))
        return core_cells(shared)

    @cached_property
    def standing(self) -> Standing:
        """Rank the runs that have all of the mean's columns."""
        return self._standing_in(ACCURACY, self.mean_cells)

    @cached_property
    def core_standing(self) -> Standing:
        return self._standing_in(CORE_SCORE, self.core_cells)

    def _standing_in(self, measure: Measure, cells_of: Callable[[str], list[Cell]]) -> Standing:
        figures = {}
        for analysis in self.analyses:
            if cells := cells_of(analysis.label):
                figures[analysis.label] = measure.of(cells)

        standing = Standing(best=[], close=[], behind=[])
        for label in sorted(figures, key=lambda label: -figures[label]):
            if math.isclose(figures[label], max(figures.values())):
                standing.best.append(label)
            elif all(self._beats(leader, label, measure) for leader in standing.best):
                standing.behind.append(label)
            else:
                standing.close.append(label)
        return standing

    def _beats(self, winner: str, loser: str, measure: Measure) -> bool:
        """Whether one run's overall figure is significantly above another's."""
        for pair in self.accuracy_pairs + self._ranking_pairs:
            labels = (pair.base.label, pair.other.label)
            if labels == (loser, winner):
                return pair.overall(measure).test.verdict == Verdict.BETTER
            if labels == (winner, loser):
                return pair.overall(measure).test.verdict == Verdict.WORSE
        return False


def _refuse_scores_that_are_not_finite(analysis: Analysis) -> None:
    """Refuse a run with such a score. One would make every mean NaN, which passes any check."""
    scores = analysis.record.scores
    faulty = scores.filter(pc.invert(pc.is_finite(scores["logprob"])))
    if len(faulty) > 0:
        row = faulty.slice(0, 1).to_pylist()[0]
        raise InputError(
            f"{analysis.label} cannot be compared: its score for item {row['item']} of "
            f"{row['benchmark']} is {row['logprob']}, which is not a finite number. Check the "
            "model, and score it again in float32."
        )
