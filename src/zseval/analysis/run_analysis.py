"""Everything that is derived from one run by itself."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zseval.analysis.best import Best, best_of
from zseval.analysis.cells import Cell, Method
from zseval.analysis.effects import BaselineChanges, StudyEffects, against_baseline, study_effects
from zseval.analysis.grid import build_cells
from zseval.analysis.labels import labels_of
from zseval.analysis.prompt_spread import PromptSpread, prompt_spreads
from zseval.errors import InputError
from zseval.grouping import grouped
from zseval.store.record import RunRecord
from zseval.tasks.benchmark import is_grouping


class Group(NamedTuple):
    """The items of one category, such as one of MMLU's subjects."""

    name: str
    cells: list[Cell]  # of its benchmark, cut to its items


class FormatRange(NamedTuple):
    """How far the choice of format alone moves one benchmark's accuracy under one rule."""

    lowest: Cell
    highest: Cell


class Analysis:
    def __init__(
        self,
        record: RunRecord,
        label: str | None = None,
        rules: Sequence[str] | None = None,
        baseline: str | None = None,
        group_by: str | None = None,
    ) -> None:
        self.record = record
        self.info = record.info
        self.label = label or record.info.label
        self.all_cells = build_cells(record, self.label, rules)
        self.all_headlines = [cell for cell in self.all_cells if cell.is_headline]
        # The rest of this class is about accuracy, which a text does not have.
        self.cells = [cell for cell in self.all_cells if cell.has_accuracy]
        self.cells_by_benchmark = grouped(self.cells, lambda cell: cell.benchmark.name)
        self.headlines = [cell for cell in self.cells if cell.is_headline]
        # Variants are shown together, as one spread, and all other cells one by one.
        self.shown_cells = [cell for cell in self.cells if not cell.is_variant]
        self.versus_baseline = BaselineChanges([], [])
        if baseline and not self.cells:
            raise InputError(f"Nothing in {self.label} has an accuracy. Drop --baseline.")
        if baseline:
            self.versus_baseline = against_baseline(self.cells, baseline)
        benchmarks = [cell.benchmark for cell in self.all_headlines]
        asked = [b for b in benchmarks if b.show_groups or is_grouping(b.group_by, group_by)]
        self.has_asked_groups = bool(asked)
        # The subtasks of a group of lm-eval's are always given, as lm-eval gives them.
        self.grouped_benchmarks = [
            b for b in benchmarks if b in asked or (b.lm_eval and b.lm_eval.is_group)
        ]

    @cached_property
    def best(self) -> list[Best]:
        return [best_of(cells) for cells in self.cells_by_benchmark.values()]

    @cached_property
    def prompt_spreads(self) -> list[PromptSpread]:
        return prompt_spreads(self.cells)

    @cached_property
    def effects(self) -> StudyEffects:
        return study_effects([cell for cell in self.cells if cell.has_options])

    @cached_property
    def means(self) -> dict[Method, list[Cell]]:
        """Give the cells of each format and rule that every one of several benchmarks has."""
        by_method = grouped(self.shown_cells, lambda cell: cell.method)
        benchmarks = len(self.headlines)
        return {
            method: cells for method, cells in by_method.items() if len(cells) == benchmarks > 1
        }

    @cached_property
    def format_ranges(self) -> list[FormatRange]:
        by_rule = grouped(self.shown_cells, lambda cell: (cell.benchmark.name, cell.method.rule))
        ranges = []
        for cells in by_rule.values():
            if len(cells) > 1:
                ascending = sorted(cells, key=lambda cell: cell.accuracy)
                ranges.append(FormatRange(ascending[0], ascending[-1]))
        return ranges

    @cached_property
    def groups(self) -> list[Group]:
        return [group for group in self.all_groups if group.cells[0].has_accuracy]

    @cached_property
    def all_groups(self) -> list[Group]:
        """Split the benchmarks by the category that --group-by named."""
        groups = []
        for benchmark in self.grouped_benchmarks:
            cells = [c for c in self.all_cells if c.benchmark is benchmark and not c.is_variant]
            names = cells[0].items["group"].to_numpy()
            if not names.any():
                continue
            for name in np.unique(names):
                rows = np.flatnonzero(names == name).tolist()
                items = cells[0].items.take(rows)
                groups.append(Group(name, [cell.cut_to(rows, items) for cell in cells]))
        return groups


def analyse(
    records: Sequence[RunRecord],
    rules: Sequence[str] | None = None,
    baseline: str | None = None,
    group_by: str | None = None,
) -> list[Analysis]:
    """Analyse runs that are shown together, under labels that tell them apart."""
    labels = labels_of([record.info for record in records])
    analyses = [
        Analysis(record, label, rules, baseline, group_by)
        for record, label in zip(records, labels, strict=True)
    ]
    groupings = [b.group_by for analysis in analyses for b in analysis.grouped_benchmarks]
    if group_by and not any(is_grouping(grouping, group_by) for grouping in groupings):
        raise InputError(
            f"No benchmark here has groups called {group_by!r}. Give --group-by to `zseval run`."
        )
    return analyses
