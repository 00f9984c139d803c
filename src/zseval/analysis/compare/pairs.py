"""Two systems, what can be tested between them, and the changes that those tests found."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from zseval.analysis.changes import Change, ResultPair
from zseval.analysis.compare.columns import Column, Spot, headline_spots, in_mean_of
from zseval.analysis.compare.systems import System
from zseval.analysis.summaries.summary import Summary
from zseval.grouping import grouped
from zseval.kinds.cell import CellPair, measures_of_any
from zseval.kinds.measure import ACCURACY, Measure

Place = tuple[Spot, ...]  # what one test is of: one benchmark, or several for their mean


class Family(Enum):
    """A group of tests whose p-values are corrected together, over all the pairs of systems.

    Each measure has all four. They are kept apart so that a further rule, which only adds other
    cells, changes no headline's verdict.
    """

    OVERALL = "the mean of the headlines, or the only benchmark's headline"
    HEADLINES = "the headlines of several benchmarks"
    OTHER_CELLS = "every other cell"
    OTHER_MEANS = "the means of other cells over the benchmarks"


@dataclass(eq=False)
class Pair:
    base: System
    other: System
    columns: list[Column]  # that both have
    summaries: Sequence[Summary] = ()
    # `Comparison` fills these in.
    changes: dict[tuple[Measure, Family], dict[Place, Change]] = field(
        default_factory=lambda: defaultdict(dict)
    )

    # What was found

    def change(self, measure: Measure, columns: Sequence[Column]) -> Change | None:
        """Give the change in one column's headline, or in the mean of several, if it is tested."""
        place = headline_spots(columns)
        overall = self.changes[measure, Family.OVERALL]
        return overall.get(place) or self.changes[measure, Family.HEADLINES].get(place)

    def change_in(self, summary: Summary) -> Change | None:
        return self.change(summary.measure, summary.columns)

    @property
    def summary_changes(self) -> list[Change]:
        """Give the change in each summary that is told and tested."""
        changes = [self.change_in(summary) for summary in self.summaries if summary.is_told]
        return [change for change in changes if change]

    def of_families(self, measure: Measure, *families: Family) -> list[Change]:
        return [change for family in families for change in self.changes[measure, family].values()]

    @property
    def main_changes(self) -> list[Change]:
        """Give each measure's change on each benchmark's headline, and then on their mean."""
        families = (Family.HEADLINES, Family.OVERALL)
        return [change for m in self.measures for change in self.of_families(m, *families)]

    @property
    def other_changes(self) -> list[Change]:
        """Give the changes under every other format and rule."""
        families = (Family.OTHER_CELLS, Family.OTHER_MEANS)
        return [change for m in self.measures for change in self.of_families(m, *families)]

    def headlines(self, measure: Measure) -> list[Change]:
        """Give the change on each column that can be tested in this measure."""
        changes = self.of_families(measure, Family.HEADLINES, Family.OVERALL)
        return [change for change in changes if not change.is_mean]

    def mean(self, measure: Measure) -> list[Change]:
        """Give the change in the mean over several headlines, as a list that is empty if none."""
        return [change for change in self.of_families(measure, Family.OVERALL) if change.is_mean]

    def cells(self, measure: Measure) -> list[Change]:
        """Give the change in each cell, the headlines among them, in the base's order."""
        by_place: dict[Place, Change] = {}
        for family in Family:
            by_place |= self.changes[measure, family]
        return [by_place[(spot,)] for spot in self.spots if (spot,) in by_place]

    def means(self, measure: Measure) -> list[Change]:
        """Give the change in the mean of each format and rule that all the benchmarks have."""
        changes = [*self.mean(measure), *self.of_families(measure, Family.OTHER_MEANS)]
        return [change for change in changes if len({cell.method for cell in change.cells}) == 1]

    # What can be tested

    @cached_property
    def spots(self) -> list[Spot]:
        """List where all the runs of both have a cell, variants included."""
        labels = self.base.labels + self.other.labels
        spots = []
        for column in self.columns:
            for method in column.cells[labels[0]]:
                if all(method in column.cells[label] for label in labels):
                    spots.append(Spot(column, method))
        return spots

    def cell_pairs(self, spots: Sequence[Spot]) -> list[CellPair]:
        """Pair the cells of each side's first run."""
        base, other = self.base.labels[0], self.other.labels[0]
        return [CellPair(spot.cell_of(base), spot.cell_of(other)) for spot in spots]

    @cached_property
    def headline_pairs(self) -> list[CellPair]:
        return self.cell_pairs(headline_spots(self.columns))

    @cached_property
    def measures(self) -> list[Measure]:
        """List the measures of its cells."""
        return measures_of_any(pair.base for pair in self.cell_pairs(self.spots))

    def why_not_tested(self, measure: Measure, spot: Spot) -> str | None:
        first, *others = (spot.cell_of(label) for label in self.base.labels + self.other.labels)
        reasons = (first.why_not_paired(cell, measure) for cell in others)
        return next(filter(None, reasons), None)

    def results_at(self, measure: Measure, place: Place) -> ResultPair:
        if seeds := self.base.seeds_shared_with(self.other):
            sides = (self.base, self.other)
            return ResultPair(*(side.paired_result_at(measure, place, seeds) for side in sides))
        return ResultPair(self.base.result_at(measure, place), self.other.result_at(measure, place))

    def places_by_family(self, measure: Measure) -> dict[Family, list[Place]]:
        """List the tests that this pair adds to each of a measure's families."""
        if measure not in self.measures:  # it is a summary's own
            places = [
                headline_spots(summary.columns)
                for summary in self.summaries
                if measure in (summary.measure, *summary.other_forms)
            ]
            return {Family.OVERALL: places}

        testable = [spot for spot in self.spots if not self.why_not_tested(measure, spot)]
        headlines = tuple(spot for spot in headline_spots(self.columns) if spot in testable)
        # Variants of a prompt are shown as one spread, and get no tests of their own.
        shown = [spot for spot in testable if not spot.cell_of(self.base.labels[0]).is_variant]
        if not measure.depends_on_rule:  # a format's rules would all repeat one test
            shown = _first_of_each_format([*headlines, *shown])

        by_family: dict[Family, list[Place]] = {
            Family.OTHER_CELLS: [(spot,) for spot in shown if spot not in headlines]
        }
        if len(headlines) > 1:
            by_family[Family.HEADLINES] = [(spot,) for spot in headlines]
        # A mean is over all its benchmarks, so a measure that one of them has lost has none.
        is_in_all = headlines == headline_spots(in_mean_of(measure, self.columns))
        if len(headlines) == 1 or (headlines and measure.has_mean and is_in_all):
            by_family[Family.OVERALL] = [headlines]
        if measure is ACCURACY:  # the other measures have only the headlines' mean
            means = _means_over_benchmarks(shown)
            by_family[Family.OTHER_MEANS] = [mean for mean in means if mean != headlines]
        return by_family


def _first_of_each_format(spots: Sequence[Spot]) -> list[Spot]:
    by_format = grouped(spots, lambda spot: (spot.column, spot.method.format))
    return [of_format[0] for of_format in by_format.values()]


def _means_over_benchmarks(spots: Sequence[Spot]) -> list[Place]:
    """Group the spots by format and rule, for those that each of several benchmarks has."""
    column_count = len({spot.column for spot in spots})
    if column_count < 2:
        return []
    by_method = grouped(spots, lambda spot: spot.method)
    return [tuple(members) for members in by_method.values() if len(members) == column_count]
