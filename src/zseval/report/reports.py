"""Put a report together: first the answer, then what stands behind it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from zseval.analysis import comparison_records, run_records
from zseval.analysis.audit import audit_runs
from zseval.analysis.cells import item_count
from zseval.analysis.comparison import Comparison
from zseval.analysis.core import CORE_MEASURES, core_cells
from zseval.analysis.curves import Curves, learning_curves
from zseval.analysis.measures import ACCURACY, MEASURES
from zseval.analysis.record_parts import HEADLINE
from zseval.analysis.run_analysis import Analysis
from zseval.analysis.sizes import model_families
from zseval.names import in_words
from zseval.report import (
    checkpoints,
    core,
    figures,
    model_tables,
    one_model,
    perplexity_tables,
    run_tables,
    several_models,
    size_figure,
    study,
    wordings,
)
from zseval.report.audit import audit_section
from zseval.report.caveats import caveats
from zseval.report.curve_figures import curve_figure
from zseval.report.document import Answer, Block, Report, Section, Sentences, Table
from zseval.report.item_exports import with_the_same_keys
from zseval.report.phrases import listed
from zseval.report.vocabulary import method_title
from zseval.types import MEAN, Record

MAX_DETAILED_RUNS = 4  # past this, each run's own report has its details


def run_report(analyses: Sequence[Analysis]) -> Report:
    """Report on one run, on several models, or on checkpoints."""
    curves = learning_curves(analyses)
    comparison = None
    if len(analyses) == 1:
        title = analyses[0].label
        answer = one_model.answer(analyses[0])
    elif curves:
        comparison = curves.comparison
        title = listed([series.name for series in curves.series])
        answer = checkpoints.answer(curves)
    else:
        comparison = Comparison(analyses, ranks=True)
        title = _title_of_models(analyses)
        if len(analyses) == 2 and comparison.pairs:
            answer = several_models.two_models(comparison)
        else:
            answer = several_models.ranking(comparison)
    answer = core.opening_with_core(answer, analyses, comparison, curves)

    # The JSON and the CSV have every run. A curve leaves out a step that was scored again.
    shown = comparison.analyses if comparison else analyses
    sections = _run_sections(shown, is_curve=curves is not None)
    if comparison:
        sections = _comparison_sections(comparison, curves) + sections
    audit = audit_runs(analyses)
    return Report(
        audit=audit,
        title=title,
        answer=answer.text,
        lead=answer.blocks,
        caveats=caveats(shown, comparison),
        sections=_not_yet_shown([audit_section(audit), *sections], answer),
        analyses=[*shown, *(analysis for analysis in analyses if analysis not in shown)],
        comparison=comparison,
        rows=lambda: with_the_same_keys([row for run in analyses for row in _run_rows(run)]),
    )


def comparison_report(comparison: Comparison) -> Report:
    """Report on other models against a base."""
    if len(comparison.pairs) == 1:
        answer = several_models.two_models(comparison)
    else:
        answer = several_models.against_a_base(comparison)
    answer = core.opening_with_core(answer, comparison.analyses, comparison, None)
    audit = audit_runs(comparison.analyses)
    sections = [audit_section(audit), *_comparison_sections(comparison, None)]
    return Report(
        audit=audit,
        title=_title_of_models(comparison.analyses),
        answer=answer.text,
        lead=answer.blocks,
        caveats=caveats(comparison.analyses, comparison),
        sections=_not_yet_shown(sections, answer),
        analyses=comparison.analyses,
        comparison=comparison,
        rows=lambda: _comparison_rows(comparison),
    )


def _title_of_models(analyses: Sequence[Analysis]) -> str:
    if len(analyses) > 2:
        return f"{len(analyses)} models"
    return in_words(analysis.label for analysis in analyses)


def _not_yet_shown(sections: Sequence[Section], answer: Answer) -> list[Section]:
    """Leave out the tables and figures that the answer has, and any section that is then empty."""
    in_answer = {block.name for block in answer.blocks if not isinstance(block, Sentences)}
    kept = []
    for section in sections:
        blocks = [b for b in section.blocks if isinstance(b, Sentences) or b.name not in in_answer]
        if blocks:
            kept.append(section._replace(blocks=blocks))
    return kept


def _comparison_sections(comparison: Comparison, curves: Curves | None) -> list[Section]:
    columns = comparison.columns  # each text already has its own curve in the answer
    each_curve: list[Block] = []
    if curves and len(columns) > 1:
        each_curve = [curve_figure(curves, [[column] for column in columns], "curves")]
    side_by_side: list[Block] = []
    if comparison.columns:
        side_by_side.append(model_tables.accuracy_table(comparison))
    if not curves:  # whose pairs have no single base
        side_by_side += model_tables.differences_tables(comparison)
    side_by_side += perplexity_tables.side_by_side_tables(comparison)
    pairs = checkpoints.pairs_with_the_start(curves) if curves else comparison.pairs
    changes: list[Block] = [*perplexity_tables.changes_tables(pairs)]
    if len(comparison.analyses) <= MAX_DETAILED_RUNS:
        for pair in comparison.accuracy_pairs:
            changes.append(model_tables.pair_table(comparison, pair))
            changes += model_tables.wordings_ahead_tables(pair)
            changes += model_tables.all_changes_tables(pair)
    detailed = comparison.analyses
    if len(detailed) > MAX_DETAILED_RUNS:
        detailed = [series.runs[-1] for series in curves.series] if curves else []
    return [
        core.tasks_section(detailed, comparison),
        Section("curves", "Each benchmark's curve", each_curve, is_summary=True),
        Section("table", "A row for each model", side_by_side),
        Section("changes", "What changed", changes),
    ]


def _run_sections(analyses: Sequence[Analysis], is_curve: bool) -> list[Section]:
    """Give the sections in which each run stands by itself, on all of its own items."""
    detailed = analyses if len(analyses) <= MAX_DETAILED_RUNS else []

    def of_each(
        blocks_of: Callable[[Analysis], Sequence[Block]], runs: Sequence[Analysis] = detailed
    ) -> list[Block]:
        if len(analyses) == 1:
            return list(blocks_of(analyses[0]))
        return [_named(block, run.label) for run in runs for block in blocks_of(run)]

    has_asked_groups = any(analysis.has_asked_groups for analysis in analyses)
    wording_blocks = [*of_each(_wording_blocks), *figures.prompt_figure(detailed)]
    by_size = size_figure.size_figure(model_families(analyses))
    diagnostics = figures.diagnostic_figures(analyses[0]) if len(analyses) == 1 else []
    return [
        Section("groups", "Groups", of_each(_group_tables, analyses), is_summary=has_asked_groups),
        Section(
            "baseline",
            "Against the baseline",
            of_each(run_tables.baseline_tables, analyses),
            is_summary=True,
        ),
        Section("study", "Calibration and the engineered prompt", of_each(_study_blocks)),
        Section(
            "tests", "Every strategy's test", of_each(_effect_tables, [] if is_curve else analyses)
        ),
        Section(size_figure.NAME, "The strategies against model size", by_size),
        Section("prompts", "How much the wording matters", wording_blocks),
        Section("best", "The best method for each benchmark", of_each(_method_tables)),
        Section("grid", "Prompts and rules", of_each(_grid_tables)),
        Section("results", "Every result", of_each(_results_tables)),
        Section("diagnostics", "Bias and confidence", diagnostics),
        Section(
            "provenance",
            "How it was measured",
            of_each(lambda run: [run_tables.provenance_table(run)]),
        ),
    ]


def _named(block: Block, label: str) -> Block:
    """Put a run's label before a block, to tell it from the other runs' blocks."""
    if isinstance(block, Sentences):
        return Sentences([f"{label}: {line}" for line in block.lines])
    if isinstance(block, Table):
        return replace(block, title=f"{label}: {block.title}")
    return block._replace(title=f"{label}: {block.title}")


def _group_tables(analysis: Analysis) -> list[Table]:
    return run_tables.group_tables(analysis) + perplexity_tables.group_tables(analysis)


def _results_tables(analysis: Analysis) -> list[Table]:
    accuracies = [run_tables.results_table(analysis)] if analysis.cells else []
    return accuracies + perplexity_tables.results_tables(analysis)


def _study_blocks(analysis: Analysis) -> list[Block]:
    if not analysis.effects.per_benchmark:
        return []
    return [Sentences(study.questions(analysis)), figures.effect_figure(analysis)]


def _effect_tables(analysis: Analysis) -> list[Table]:
    return [study.effects_table(analysis)] if analysis.effects.per_benchmark else []


def _wording_blocks(analysis: Analysis) -> list[Block]:
    if not analysis.prompt_spreads:
        return []
    return [
        wordings.spread_table(analysis),
        Sentences(wordings.rule_sentences(analysis)),
        *wordings.all_wordings_tables(analysis),
    ]


def _method_tables(analysis: Analysis) -> list[Table]:
    has_a_choice = len(analysis.cells) > len(analysis.headlines)
    return [one_model.methods_table(analysis)] if has_a_choice else []


def _grid_tables(analysis: Analysis) -> list[Table]:
    if len(set(map(method_title, analysis.shown_cells))) <= one_model.SIDE_BY_SIDE:
        return []
    return run_tables.grid_tables(analysis) + run_tables.format_range_tables(analysis)


def _run_rows(analysis: Analysis) -> list[Record]:
    """Give a row for each cell and each mean. The means leave the other columns empty."""
    results = [run_records.result_record(analysis, cell) for cell in analysis.cells]
    means = [run_records.mean_record(cells) for cells in analysis.means.values()]
    if len(analysis.headlines) > 1:
        names = {"benchmark": MEAN, "format": HEADLINE, "rule": HEADLINE}
        means.append(run_records.headline_mean_record(analysis) | names)
    for mean in means:
        mean["step"] = analysis.info.step
    mean_rows = [{key: mean.get(key) for key in results[0]} for mean in means]
    return [
        *results,
        *mean_rows,
        *run_records.measure_result_records(analysis),
        *_core_rows(analysis),
    ]


def _core_rows(analysis: Analysis) -> list[Record]:
    cells = core_cells(analysis.headlines)
    rows: list[Record] = []
    for measure in CORE_MEASURES if cells else ():
        estimate = measure.estimate(cells)
        key = {"model": analysis.label, "step": analysis.info.step, "benchmark": MEAN}
        figures = {"value": estimate.value, "ci_low": estimate.low, "ci_high": estimate.high}
        rows.append({**key, "measure": measure.key(cells), **figures, "n": item_count(cells)})
    return rows


def _comparison_rows(comparison: Comparison) -> list[Record]:
    rows = []
    for pair in comparison.accuracy_pairs:
        for change in pair.cells(ACCURACY) + pair.means(ACCURACY):
            rows.append(comparison_records.model_effect_record(comparison, change))
        if pair.overall(ACCURACY).is_mean:
            rows.append(comparison_records.overall_effect_record(comparison, pair))
    for pair in comparison.pairs:
        for measure in pair.measures:
            if measure not in MEASURES:
                for change in pair.cells(measure):
                    rows.append(comparison_records.measure_record(comparison, change))
        rows += comparison_records.core_change_records(comparison, pair)
    for row in rows:
        row.pop("benchmarks", None)
    return with_the_same_keys(rows)
