"""Models of one family in several sizes, and what the study's strategies gain on each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from zseval.analysis.compare.columns import line_up, with_accuracy
from zseval.analysis.run.analysis import Analysis
from zseval.analysis.study.effects import EffectResult, study_effects
from zseval.grouping import grouped
from zseval.kinds.cell import Cell
from zseval.kinds.choice import ChoiceCell
from zseval.models.info import ModelInfo

_SIZE_SUFFIX = re.compile(r"[-_](small|base|medium|large|xx?l|\d+(\.\d+)?[bm])\b.*", re.IGNORECASE)


class SizedModel(NamedTuple):
    analysis: Analysis
    parameters: int
    effects: dict[str, EffectResult]  # by name; each is the mean over its family's benchmarks


class ModelFamily(NamedTuple):
    name: str
    benchmarks: list[Cell]  # one cell of each benchmark that all of its models have
    models: list[SizedModel]  # the smallest first


def _family_name(model: ModelInfo) -> str:
    """GPT-2's sizes are one family. T5 and Flan-T5, though one architecture, are two."""
    is_from_the_hub = model.revision is not None
    return _SIZE_SUFFIX.sub("", model.id.rpartition("/")[2]) if is_from_the_hub else model.family


def _family(name: str, analyses: Sequence[Analysis]) -> ModelFamily:
    shared = [column for column in line_up(analyses) if len(column.cells) == len(analyses)]
    shared = with_accuracy(shared)
    models = []
    for analysis in analyses:
        cells = [cell for column in shared for cell in column.cells[analysis.label].values()]
        effects = study_effects([cell for cell in cells if isinstance(cell, ChoiceCell)]).overall
        if effects and analysis.info.model.parameters:
            models.append(SizedModel(analysis, analysis.info.model.parameters, effects))
    models.sort(key=lambda model: model.parameters)
    return ModelFamily(name, [column.first for column in shared], models)


def model_families(analyses: Sequence[Analysis]) -> list[ModelFamily]:
    """Group the runs by family. Checkpoints, and runs without the study's strategies, stay out."""
    sized = [run for run in analyses if run.info.step is None and run.info.model.parameters]
    by_name = grouped(sized, lambda run: _family_name(run.info.model))
    families = [_family(name, members) for name, members in by_name.items()]
    return [family for family in families if family.models]
