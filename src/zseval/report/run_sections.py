"""The sections of a report in which each run stands by itself, on all of its own items."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from zseval.analysis.run.analysis import Analysis
from zseval.analysis.study.sizes import model_families
from zseval.report.answers import study, wordings
from zseval.report.document import Block, Section, Sentences, Table
from zseval.report.figures import size
from zseval.report.figures.study import diagnostic_figures, effect_figure, prompt_figure
from zseval.report.tables.core_tasks import core_tables
from zseval.report.tables.methods import SIDE_BY_SIDE, methods_table
from zseval.report.tables.provenance import provenance_table
from zseval.report.tables.run import (
    baseline_tables,
    format_range_tables,
    grid_tables,
    group_tables,
    results_tables,
)
from zseval.report.tables.study import effects_table
from zseval.report.tables.wordings import all_wordings_tables, spread_table
from zseval.report.vocabulary import method_title

MAX_DETAILED_RUNS = 4  # past this, each run's own report has its details


def run_sections(analyses: Sequence[Analysis], is_curve: bool) -> list[Section]:
    is_alone = len(analyses) == 1
    detailed = analyses if len(analyses) <= MAX_DETAILED_RUNS else []

    def of_each(
        blocks_of: Callable[[Analysis], Sequence[Block]], runs: Sequence[Analysis] = detailed
    ) -> list[Block]:
        if is_alone:
            return list(blocks_of(analyses[0]))
        return [_named(block, run) for run in runs for block in blocks_of(run)]

    has_asked_groups = any(analysis.has_asked_groups for analysis in analyses)
    last_runs = analyses[-1:] if is_curve else []
    wording_blocks = [*of_each(_wording_blocks), *prompt_figure(detailed)]
    diagnostics = diagnostic_figures(analyses[0]) if is_alone else []
    return [
        Section(
            "core-tasks", "CORE's tasks", of_each(core_tables, detailed or last_runs), is_alone
        ),
        Section("groups", "Groups", of_each(group_tables, analyses), has_asked_groups),
        Section(
            "baseline", "Against the baseline", of_each(baseline_tables, analyses), is_summary=True
        ),
        Section("study", "Calibration and the engineered prompt", of_each(_study_blocks)),
        Section(
            "tests", "Every strategy's test", of_each(_effect_tables, [] if is_curve else analyses)
        ),
        Section(
            size.NAME,
            "The strategies against model size",
            size.size_figure(model_families(analyses)),
        ),
        Section("prompts", "How much the wording matters", wording_blocks),
        Section("best", "The best method for each benchmark", of_each(_method_tables)),
        Section("grid", "Prompts and rules", of_each(_grid_tables)),
        Section("results", "Every result", of_each(results_tables)),
        Section("diagnostics", "Bias and confidence", diagnostics),
        Section("provenance", "How it was measured", of_each(lambda run: [provenance_table(run)])),
    ]


def _named(block: Block, run: Analysis) -> Block:
    """Put a run's label before a block, to tell it from the other runs' blocks."""
    if isinstance(block, Sentences):
        return Sentences([f"{run.label}: {line}" for line in block.lines])
    if isinstance(block, Table):
        return replace(block, title=f"{run.label}: {block.title}")
    return block._replace(title=f"{run.label}: {block.title}")


def _study_blocks(analysis: Analysis) -> list[Block]:
    if not analysis.effects.per_benchmark:
        return []
    return [Sentences(study.questions(analysis)), effect_figure(analysis)]


def _effect_tables(analysis: Analysis) -> list[Table]:
    return [effects_table(analysis)] if analysis.effects.per_benchmark else []


def _wording_blocks(analysis: Analysis) -> list[Block]:
    if not analysis.prompt_spreads:
        return []
    return [
        spread_table(analysis),
        Sentences(wordings.rule_sentences(analysis)),
        *all_wordings_tables(analysis),
    ]


def _method_tables(analysis: Analysis) -> list[Table]:
    has_a_choice = len(analysis.accuracy_cells) > len(analysis.accuracy_headlines)
    return [methods_table(analysis)] if has_a_choice else []


def _grid_tables(analysis: Analysis) -> list[Table]:
    if len(set(map(method_title, analysis.shown_cells))) <= SIDE_BY_SIDE:
        return []
    return grid_tables(analysis) + format_range_tables(analysis)
