"""Put a report together: first the answer, then what stands behind it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from zseval.analysis.comparing import HEADLINE, Comparison
from zseval.analysis.curves import curve_points, in_training_order
from zseval.analysis.summary import Analysis, version_notes
from zseval.names import in_words
from zseval.report import answers, differences, figures, tables
from zseval.report.document import Block, Report, Section, Sentences, Table
from zseval.report.findings import caveats, findings
from zseval.types import MEAN, Record

MAX_DETAILED_RUNS = 4  # past this, each run's own report has its details


def _each(
    analyses: Sequence[Analysis], blocks: Callable[[Analysis], Sequence[Block]]
) -> list[Block]:
    """Among several runs, a block names its own."""

    def named(block: Block, label: str) -> Block:
        if isinstance(block, Sentences):
            return Sentences([f"{label}: {line}" for line in block.lines])
        title = f"{label}: {block.title}"
        return (
            replace(block, title=title) if isinstance(block, Table) else block._replace(title=title)
        )

    return [named(b, a.label) if analyses[1:] else b for a in analyses for b in blocks(a)]


def _prompt_blocks(analysis: Analysis) -> list[Block]:
    if not analysis.prompt_spreads:
        return []
    return [
        tables.prompt_spread_table(analysis),
        Sentences(tables.prompt_spread_sentences(analysis)),
    ]


def _is_grid(analysis: Analysis) -> bool:
    return len({cell.name for cell in analysis.own_cells}) > answers.SIDE_BY_SIDE


def _comparison_blocks(comparison: Comparison) -> list[Block]:
    title = f"Every cell: {comparison.other.label} minus {comparison.base.label}"
    every = tables.effect_tables(
        "all-differences", title, comparison.effects, comparison.mean_effects
    )
    return [*every, differences.measures_table(comparison)]


def _sections(analyses: Sequence[Analysis], comparisons: Sequence[Comparison]) -> list[Section]:
    few = analyses if len(analyses) <= MAX_DETAILED_RUNS else []
    pairs, is_one = comparisons if few else [], len(analyses) == 1
    choosing = [
        a for a in few if len(a.cells) > len(a.benchmarks) and (not is_one or answers.is_row(a))
    ]
    studies = [analysis for analysis in few if analysis.effects.effects]
    ahead = [table for c in pairs for table in differences.prompts_ahead_tables(c)]
    points = curve_points(analyses)
    benchmarks = analyses[0].benchmarks if points and analyses[0].benchmarks[1:] else []
    return [
        Section(
            "study",
            "Calibration and the prompt",
            _each(studies, lambda a: [Sentences(findings(a)), *figures.effect_figure(a)]),
            is_one,
        ),
        Section(
            "prompts",
            "How much is the prompt",
            [*_each(few, _prompt_blocks), *ahead, *figures.prompt_figure(few)],
            True,
        ),
        Section("groups", "Groups", _each(analyses, tables.group_tables), True),
        Section(
            "baseline",
            "Against the baseline",
            _each(
                analyses,
                lambda a: tables.effect_tables(
                    "baseline", f"Each cell minus {a.baseline}", *a.versus_baseline
                ),
            ),
            True,
        ),
        Section("curves", "Each benchmark's curve", figures.curve_figure(points, benchmarks)),
        Section(
            "changes",
            "What changed",
            [b for c in pairs for b in (differences.comparison_table(c), *_comparison_blocks(c))],
        ),
        Section(
            "best",
            "The best cell of each benchmark",
            _each(choosing, lambda a: [answers.best_table(a)]),
        ),
        Section(
            "grid",
            "Formats and rules",
            _each(
                [a for a in few if _is_grid(a)],
                lambda a: tables.grid_tables(a) + tables.format_range_tables(a),
            ),
            is_one,
        ),
        Section(
            "tests",
            "Every effect, with its test",
            _each(analyses, lambda a: tables.effect_tables("effects", "Effects", *a.effects))
            if not points
            else [],
        ),
        Section("size", "Effects against model size", figures.size_figure(analyses)),
        Section(
            "cells",
            "Every cell, with ties and smooth measures",
            _each(few, lambda a: [tables.cell_table(a)]),
        ),
        Section(
            "diagnostics",
            "Bias and reliability",
            _each(analyses, figures.diagnostic_figures) if is_one else [],
        ),
        Section("provenance", "Provenance", _each(few, lambda a: [tables.provenance_table(a)])),
    ]


def _caveats(analyses: Sequence[Analysis], comparisons: Sequence[Comparison]) -> list[str]:
    notes = dict.fromkeys(note for analysis in analyses for note in caveats(analysis))
    tied = max(r["ties"] / r["n"] for analysis in analyses for r in analysis.own_results)
    if tied >= 0.01:  # fewer are left to the table of cells
        notes[f"Ties go to the first option, and are up to {tied:.0%} of a cell's items."] = None
    for comparison in comparisons:
        for what in comparison.other_differences():
            notes[f"The runs differ in {what}."] = None
        sizes = [
            {cell.benchmark: len(cell.gold) for cell in a.headline_cells}
            for a in (comparison.base, comparison.other)
        ]
        if any(
            n < sizes[0][name] or n < sizes[1].get(name, n)
            for name, n in comparison.shared_items.items()
        ):
            notes["The runs have different items, and are compared on those that they share."] = (
                None
            )
    return [*notes, *version_notes(analyses)]


def _csv_rows(analysis: Analysis) -> list[Record]:
    mean = {**analysis.headline_mean, "benchmark": MEAN, "format": HEADLINE, "rule": HEADLINE}
    means: list[Record] = [*analysis.means, mean] if analysis.benchmarks[1:] else []
    columns = analysis.results[0].keys()
    return [
        *analysis.results,
        *(
            {key: own.get(key) for key in columns} | {"step": analysis.info["step"]}
            for own in means
        ),
    ]


def run_report(analyses: Sequence[Analysis]) -> Report:
    is_curve = bool(curve_points(analyses))
    first, *others = ordered = in_training_order(analyses) if is_curve else analyses
    comparisons = [own for other in others if (own := Comparison(first, other)).pairs]
    if is_curve:
        title, answer = (
            ordered[-1].label.rpartition("/")[0] or "Checkpoints",
            answers.checkpoints(ordered, comparisons),
        )
    elif others:
        title = f"{len(analyses)} models" if others[1:] else in_words(a.label for a in analyses)
        answer = answers.several_models(analyses, comparisons)
    else:
        title, answer = first.label, answers.one_model(first)
    sections = [section for section in _sections(ordered, comparisons) if section.blocks]
    rows = [row for analysis in analyses for row in _csv_rows(analysis)]
    return Report(title, *answer, _caveats(analyses, comparisons), sections, ordered, rows)


def comparison_report(comparisons: Sequence[Comparison]) -> Report:
    analyses = [comparisons[0].base, *(comparison.other for comparison in comparisons)]
    are_few = len(analyses) <= MAX_DETAILED_RUNS
    lead: list[Block] = list(
        map(differences.comparison_table, comparisons)
        if are_few
        else differences.difference_tables(comparisons)
    )
    lead += [table for c in comparisons if are_few for table in differences.prompts_ahead_tables(c)]
    answer = " ".join(
        map(differences.comparison_sentence, comparisons if are_few else comparisons[-1:])
    )
    details = Section(
        "changes", "Every cell", [b for c in comparisons for b in _comparison_blocks(c)]
    )
    rows = [
        {key: value for key, value in record.items() if key != "benchmarks"}
        for c in comparisons
        for record in (*c.effects, *c.mean_effects, *[c.overall] * (len(c.headlines) > 1))
    ]
    return Report(
        f"Against {analyses[0].label}",
        answer,
        lead,
        _caveats(analyses, comparisons),
        [details],
        analyses,
        rows,
    )
