"""A system gets a verdict. It is a model with one run, or a recipe with one for each seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from zseval.analysis.changes import Result
from zseval.analysis.compare.columns import (
    Column,
    Spot,
    by_benchmark,
    headline_spots,
    line_up,
    open_columns,
)
from zseval.analysis.run.analysis import Analysis
from zseval.grouping import grouped
from zseval.kinds.cell import Cell, measures_of_all
from zseval.kinds.measure import Measure


@dataclass(frozen=True, eq=False)
class System:
    name: str
    runs: list[Analysis]
    at_each_step: Mapping[int, "System"] = field(default_factory=dict)  # for a recipe's curve
    left_out: Sequence[str] = ()  # the labels of runs in a recipe's folder that are no seed
    # Its seeds that go past the step at which it is judged, since another has ended there.
    cut_short: Sequence[str] = ()
    is_a_training: bool = False  # or a recipe, so that its name does not say its step
    lenders: Sequence["System"] = ()  # for a recipe with one seed: those that have several
    paired_seeds: Sequence[str] = ()  # under --paired-seeds, the name of each run's

    @classmethod
    def of(cls, run: Analysis) -> "System":
        return cls(run.label, [run])

    @property
    def labels(self) -> list[str]:
        return [run.label for run in self.runs]

    @property
    def step(self) -> int | None:
        """Give its runs' step, if they all have the same."""
        steps = {run.record.info.step for run in self.runs}
        return steps.pop() if len(steps) == 1 else None

    def result(self, measure: Measure, columns: Sequence[Column]) -> Result:
        """Give its figure on one column's headline, or on the mean of several."""
        return self.result_at(measure, headline_spots(columns))

    def result_at(self, measure: Measure, spots: Sequence[Spot]) -> Result:
        cells_by_run = [[spot.cell_of(label) for spot in spots] for label in self.labels]
        columns = [spot.column for spot in spots]
        lent = [one.result_at(measure, spots) for one in self.lenders if one.has(measure, columns)]
        return Result(self.name, measure, cells_by_run, lent)

    def seeds_shared_with(self, other: "System") -> list[str]:
        """Name the seeds on which the two are paired. One alone would show no noise."""
        shared = [seed for seed in self.paired_seeds if seed in other.paired_seeds]
        return shared if len(shared) > 1 else []

    def paired_result_at(
        self, measure: Measure, spots: Sequence[Spot], seeds: Sequence[str]
    ) -> Result:
        of_all = self.result_at(measure, spots).cells_by_run
        cells_by_run = [of_all[self.paired_seeds.index(seed)] for seed in seeds]
        return Result(self.name, measure, cells_by_run, is_paired=True)

    def has(self, measure: Measure, columns: Sequence[Column]) -> bool:
        """Whether its runs all give the measure on these columns, and for the same units."""
        for column in columns:
            if not column.holds(*self.labels):
                return False
            first, *others = (column.headline_of(label) for label in self.labels)
            if not measure.applies_to(first):
                return False
            if measure in first.measures and not all(first.pairs_with(c, measure) for c in others):
                return False
        return True

    @cached_property
    def shared_cells(self) -> list[Cell]:
        """Give its first run's cells, on the items that all of its runs have."""
        if len(self.runs) == 1:
            return self.runs[0].cells
        columns = [column for column in line_up(self.runs) if column.holds(*self.labels)]
        return [cell for column in columns for cell in column.cells[self.labels[0]].values()]


def runs_of(systems: Sequence[System]) -> list[Analysis]:
    return [run for system in systems for run in system.runs]


def shared_measures(systems: Sequence[System], columns: Sequence[Column]) -> list[Measure]:
    """Give the measures in which these systems' figures on these columns can stand side by side."""
    return [
        measure
        for measure in measures_of_all([column.first for column in columns])
        if all(column.is_comparable_in(measure) for column in columns)
        and all(system.has(measure, columns) for system in systems)
    ]


def ranked_among(systems: Sequence[System], keeps_the_first: bool = False) -> list[System]:
    """Leave out each system that would cost the others over half of the items that they share."""
    ranked = list(systems)
    while len(ranked) > 2 and not _all_have_the_same_items(ranked):
        candidates = ranked[1:] if keeps_the_first else ranked
        short = next((one for one in reversed(candidates) if _holds_too_little(one, ranked)), None)
        if short is None:
            break
        ranked.remove(short)
    return ranked


def _all_have_the_same_items(systems: Sequence[System]) -> bool:
    """Tell the usual case quickly."""
    columns = open_columns([system.shared_cells for system in systems])
    return all(
        len(column.members) == len(systems)
        and all(len(cells[0]) == len(column) for cells in column.members.values())
        and len({cells[0].size for cells in column.members.values()}) == 1
        for column in columns
    )


def _holds_too_little(system: System, among: Sequence[System]) -> bool:
    columns = open_columns([other.shared_cells for other in among if other is not system])
    benchmarks = by_benchmark(system.shared_cells)
    for namesakes in grouped(columns, lambda column: column.name).values():
        shared = max(namesakes, key=lambda column: len(column.members))
        share = max((shared.share_held_by(cells) for cells in benchmarks), default=0)
        if len(shared.members) > 1 and share < 0.5:
            return True
    return False
