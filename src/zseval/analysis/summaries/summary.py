"""A summary is a named figure over benchmarks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from zseval.analysis.compare.columns import Column, in_mean_of
from zseval.kinds.cell import Cell
from zseval.kinds.measure import BITS_PER_BYTE, Measure
from zseval.names import in_words


@dataclass(frozen=True, kw_only=True, eq=False)
class Summary:
    measure: Measure
    columns: Sequence[Column]
    title: str  # of its row or column in a table
    scope: str  # as in "on COPA"
    unit: str  # the words after its figures, as in "in CORE"
    # It gets a verdict, and the check reads it. Any other is only tested and tabled.
    is_told: bool = True
    other_forms: tuple[Measure, ...] = ()  # of the same figure, which are tested beside it
    shows_shares: bool = False  # what each benchmark adds to a change
    caveat: str = ""

    @property
    def cells(self) -> list[Cell]:
        return [column.first for column in self.columns]

    @property
    def own_measures(self) -> list[Measure]:
        """Give its measure and the other forms of it, unless they are its cells' own."""
        of_cells = self.columns[0].first.measures
        return [form for form in (self.measure, *self.other_forms) if form not in of_cells]

    @property
    def measures_beside(self) -> list[Measure]:
        """Give what people quote beside it: its other forms, or its benchmark's other figures."""
        of_benchmark = self.columns[0].first.shown_measures if len(self.columns) == 1 else []
        return [m for m in (*self.other_forms, *of_benchmark) if m is not self.measure]

    @property
    def place(self) -> str:
        """Give its scope with the length of any windows, on which a text's figures depend."""
        cells = [cell for column in self.columns for cell in column.headlines]
        lengths = window_lengths(cells)
        return f"{self.scope}, in windows of {in_words(lengths)} tokens" if lengths else self.scope

    @property
    def in_bits(self) -> "Summary | None":
        """Give the right answers' bits per byte on the same benchmarks, which often move sooner."""
        columns = in_mean_of(BITS_PER_BYTE, self.columns)
        if not columns or not all(column.is_comparable_in(BITS_PER_BYTE) for column in columns):
            return None
        unit = "bits per byte for the right answers"
        return replace(self, measure=BITS_PER_BYTE, columns=columns, unit=unit, other_forms=())


def scope_of(cells: Sequence[Cell]) -> str:
    """Say what a figure is of: "on COPA", or "on average over 5 benchmarks"."""
    titles = [cell.benchmark.title for cell in cells]
    if len(titles) == 1:
        return f"on {titles[0]}"
    benchmarks = in_words(titles) if len(titles) == 2 else f"{len(titles)} benchmarks"
    return f"on average over {benchmarks}"


def window_lengths(cells: Iterable[Cell]) -> list[str]:
    return list(dict.fromkeys(f"{cell.window:,}" for cell in cells if cell.window))


def plain_summary(measure: Measure, columns: Sequence[Column]) -> Summary:
    """Make the summary of one benchmark, or of the mean of several."""
    cells = [column.first for column in columns]
    title = "Mean" if len(cells) > 1 else cells[0].benchmark.title
    return Summary(
        measure=measure, columns=columns, title=title, scope=scope_of(cells), unit=measure.unit
    )
