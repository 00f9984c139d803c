"""Everything that is derived from one run by itself."""

from collections.abc import Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from zseval.analysis.run.best_method import Best, best_of
from zseval.analysis.run.grid import build_cells, with_an_earlier_step
from zseval.analysis.run.labels import labels_of, own_label
from zseval.analysis.run.prompt_spread import PromptSpread, prompt_spreads
from zseval.analysis.study.effects import (
    BaselineChanges,
    StudyEffects,
    against_baseline,
    study_effects,
)
from zseval.errors import InputError
from zseval.grouping import grouped
from zseval.kinds.answered import AnsweredCell
from zseval.kinds.cell import Cell, Method
from zseval.kinds.choice import ChoiceCell
from zseval.kinds.loss import loss_cell
from zseval.store.lm_eval.judged_alike import plain_means, with_plain_means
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
        earlier: Sequence[RunRecord] = (),
    ) -> None:
        """With `earlier` steps of its training, each figure is the mean over those and it."""
        self.record = record
        self.info = record.info
        self.label = label or own_label(record.info)
        self.cells = build_cells(record, self.label, rules)
        self.earlier_steps = [one.info.step for one in earlier if one.info.step is not None]
        for earlier_record in earlier:
            self.cells = with_an_earlier_step(self.cells, earlier_record, rules)
        self.losses = [
            loss_cell(self.label, name, fmean(one.info.losses[name] for one in (record, *earlier)))
            for name in record.info.losses
            if all(name in one.info.losses for one in earlier)
        ]
        self.headlines = [cell for cell in self.cells if cell.is_headline]
        # Methods, wordings and the study's effects are all about accuracy.
        self.accuracy_cells = [cell for cell in self.cells if isinstance(cell, AnsweredCell)]
        self.accuracy_headlines = [cell for cell in self.accuracy_cells if cell.is_headline]
        self.choice_cells = [cell for cell in self.cells if isinstance(cell, ChoiceCell)]
        self.cells_by_benchmark = grouped(self.accuracy_cells, lambda cell: cell.benchmark.name)
        # Variants are shown together, as one spread, and all other cells one by one.
        self.shown_cells = [cell for cell in self.accuracy_cells if not cell.is_variant]
        self.versus_baseline = BaselineChanges([], [])
        if baseline and not self.accuracy_cells:
            raise InputError(f"Nothing in {self.label} has an accuracy. Drop --baseline.")
        if baseline:
            self.versus_baseline = against_baseline(self.accuracy_cells, baseline)
        benchmarks = [cell.benchmark for cell in self.headlines]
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
        return prompt_spreads(self.accuracy_cells)

    @cached_property
    def effects(self) -> StudyEffects:
        return study_effects(self.choice_cells)

    @cached_property
    def means(self) -> dict[Method, list[AnsweredCell]]:
        """Give the cells of each format and rule that every one of several benchmarks has."""
        by_method = grouped(self.shown_cells, lambda cell: cell.method)
        benchmarks = len(self.accuracy_headlines)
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

    @property
    def compares_methods(self) -> bool:
        """Whether the run was made to choose among methods, and not for its main figures."""
        # Written answers have a cell for each of lm-eval's metrics, which nobody chose.
        if all(cell.is_headline or cell.replies for cell in self.accuracy_cells):
            return False
        is_study = bool(self.effects.per_benchmark or self.prompt_spreads)
        return is_study or not self.info.is_usual_table

    @cached_property
    def groups(self) -> list[Group]:
        """Split the benchmarks by the category that --group-by named."""
        groups = []
        for benchmark in self.grouped_benchmarks:
            cells = [c for c in self.cells if c.benchmark is benchmark and not c.is_variant]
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
    labels = labels_of(records)
    means = plain_means(records)
    analyses = [
        Analysis(with_plain_means(record, means), label, rules, baseline, group_by)
        for record, label in zip(records, labels, strict=True)
    ]
    groupings = [b.group_by for analysis in analyses for b in analysis.grouped_benchmarks]
    if group_by and not any(is_grouping(grouping, group_by) for grouping in groupings):
        raise InputError(
            f"No benchmark here has groups called {group_by!r}. Give --group-by to `zseval run`."
        )
    return analyses
