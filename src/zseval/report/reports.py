"""Put a report together: first the answer of its situation, then what stands behind it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from zseval.analysis.audit.findings import audit_runs
from zseval.analysis.compare.check import Checked
from zseval.analysis.compare.columns import Column
from zseval.analysis.compare.comparison import Comparison, comparisons_apart
from zseval.analysis.compare.curves import Curves, learning_curves, series_of_recipes
from zseval.analysis.compare.systems import System, ranked_among, runs_of
from zseval.analysis.records.comparisons import comparison_rows, with_the_same_keys
from zseval.analysis.records.runs import run_rows
from zseval.analysis.run.analysis import Analysis
from zseval.analysis.summaries.summary import Summary
from zseval.kinds.text import TextCell
from zseval.report.answers import (
    check,
    checkpoints,
    compressed,
    many_systems,
    methods,
    one_system,
    two_systems,
)
from zseval.report.answers.seeds import findings_of_seeds
from zseval.report.caveats import caveats
from zseval.report.document import Answer, Block, Figure, Report, Section, Sentences
from zseval.report.figures import size
from zseval.report.figures.quality import quality_figure
from zseval.report.figures.systems import (
    benchmark_rows,
    curve_columns,
    curve_figure,
    loss_rows,
    seed_figure,
    summary_rows,
)
from zseval.report.phrases import is_or_are, listed
from zseval.report.run_sections import MAX_DETAILED_RUNS, run_sections
from zseval.report.tables.audit import audit_section
from zseval.report.tables.card import card_table, closeness_tables, passage_tables
from zseval.report.tables.pair import (
    every_test_table,
    movement_tables,
    pair_table,
    wordings_ahead_tables,
)
from zseval.report.tables.recipes import recipes_tables
from zseval.report.tables.seeds import means_table, signal_table
from zseval.report.tables.systems import differences_table, headlines_table


def run_report(analyses: Sequence[Analysis]) -> Report:
    """Report on one run, on several models, or on checkpoints."""
    models = [System.of(analysis) for analysis in analyses]
    ranked = ranked_among(models)
    curves = learning_curves(ranked)
    comparison = curves.comparison if curves else Comparison(ranked, ranks=True)
    comparison.apart = comparisons_apart(models, ranked)
    of_the_runs = run_sections(comparison.every_run, is_curve=curves is not None)
    # The study's own figure over sizes has the first claim on that name.
    is_name_taken = any(section.name == size.NAME and section.blocks for section in of_the_runs)
    report = _report(comparison, curves, quality_name="quality" if is_name_taken else size.NAME)
    # The JSON and the CSV have every run, each on all of its own items.
    return replace(
        report,
        sections=_not_yet_shown([*report.sections, *of_the_runs], report.lead),
        analyses=list(dict.fromkeys([*report.analyses, *analyses])),
        rows=lambda: with_the_same_keys([row for run in analyses for row in run_rows(run)]),
    )


def comparison_report(comparison: Comparison, checks: Sequence[Checked] = ()) -> Report:
    """Report on other models or recipes against a base, or on the seeds of one recipe."""
    report = _report(comparison, None, checks)
    return replace(report, sections=_not_yet_shown(report.sections, report.lead))


def answer_of(comparison: Comparison, curves: Curves | None = None) -> Answer:
    if curves:
        return checkpoints.answer(curves)
    if len(comparison.analyses) == 1 and comparison.analyses[0].compares_methods:
        return methods.answer(comparison)
    if len(comparison.systems) == 1:
        return one_system.answer(comparison)
    if not comparison.summaries:
        reason = (
            "These runs share too few items under one prompt and rule, so they are not comparable."
        )
        return Answer(reason, [headlines_table(comparison)])
    if len(comparison.systems) == 2:
        return two_systems.answer(comparison)
    if comparison.ranks:
        return many_systems.ranking(comparison)
    return many_systems.against_a_base(comparison)


def _report(
    comparison: Comparison,
    curves: Curves | None,
    checks: Sequence[Checked] = (),
    quality_name: str = size.NAME,
) -> Report:
    answer = answer_of(comparison, curves)
    card: list[Block] = []
    if comparison.pairs and comparison.summaries and not curves and not comparison.has_seeds:
        card = [card_table(comparison, checks), *quality_figure(comparison, quality_name)]
    if card and compressed.is_of_compressed_models(comparison):
        answer = _led_by_the_card(answer, card, comparison, checks)
    elif checks:
        blocks = [Sentences([answer.text]), *answer.blocks]
        answer = Answer.of(check.sentences(comparison, checks), blocks, answer.sides)
    lead = [*answer.blocks]
    audit = audit_runs(comparison.every_run)
    sections = [audit_section(audit), _section_apart(comparison)]
    if comparison.has_seeds:
        lead += [findings_of_seeds(comparison), *_seed_figures(comparison, summary_rows)]
        sections += _sections_of_seeds(comparison)
    lead += _curves_of_trainings(comparison, summary_rows, "curve", with_losses=True)
    sections += _sections_of_pairs(comparison, curves)
    sections += [
        Section("card", "Size and quality", card),
        Section("departures", "Distance from the base", _distance_tables(comparison, curves)),
    ]
    names = [one.name for one in (curves.series if curves else comparison.systems)]
    is_of_many_models = len(names) > 2 and not curves and not comparison.has_seeds
    return Report(
        audit=audit,
        title=f"{len(names)} models" if is_of_many_models else listed(names),
        answer=answer.text,
        lead=lead,
        caveats=caveats(comparison),
        sections=sections,
        analyses=comparison.every_run,
        comparison=comparison,
        rows=lambda: comparison_rows(comparison),
        sides=answer.sides,
        checks=checks,
    )


def _led_by_the_card(
    usual: Answer, card: Sequence[Block], comparison: Comparison, checks: Sequence[Checked]
) -> Answer:
    """Put the card in place of the usual tables, and any check in place of the usual sentences."""
    closeness = compressed.closeness_sentences(comparison)
    if checks:
        sentences = check.sentences(comparison, checks)
        return Answer.of([*sentences, *closeness], card, usual.sides)
    further = [
        line for block in usual.blocks if isinstance(block, Sentences) for line in block.lines
    ]
    lines = [Sentences(further + closeness)] if further or closeness else []
    return usual._replace(blocks=[card[0], *lines, *card[1:]])


def _distance_tables(comparison: Comparison, curves: Curves | None) -> list[Block]:
    if comparison.has_seeds:
        return []
    runs = comparison.analyses[-1:] if curves else comparison.analyses
    measured = [
        cell
        for run in runs
        for cell in run.headlines
        if isinstance(cell, TextCell) and cell.benchmark.kl_base is not None
    ]
    return [*([] if curves else closeness_tables(comparison)), *passage_tables(measured)]


def _not_yet_shown(sections: Sequence[Section], lead: Sequence[Block]) -> list[Section]:
    """Leave out the tables and figures that the answer has, and any section that is then empty."""
    in_answer = {(block.name, block.title) for block in lead if not isinstance(block, Sentences)}

    def is_new(block: Block) -> bool:
        if isinstance(block, Sentences):
            return bool(block.lines)
        is_empty = isinstance(block, Figure) and not block.panels
        return not is_empty and (block.name, block.title) not in in_answer

    kept = [section._replace(blocks=list(filter(is_new, section.blocks))) for section in sections]
    return [section for section in kept if section.blocks]


def _section_apart(comparison: Comparison) -> Section:
    """Speak of the systems that are not ranked, apart from all that is said of the others."""
    unranked = [
        system.name
        for part in comparison.apart
        for system in part.systems
        if system not in comparison.systems
    ]
    if not unranked:
        return Section("apart", "", [])
    names = list(dict.fromkeys(unranked))
    subject = "it was" if len(names) == 1 else "they were"
    lines = [f"{is_or_are(names)} not ranked, because {subject} scored on other items."]
    tables: list[Block] = []
    for part in comparison.apart:
        base, other = part.systems
        if part.summaries:
            (pair,) = part.pairs
            lines.append(two_systems.pair_sentences(part, pair, base.name, other.name)[0])
            tables.append(replace(pair_table(part, pair), name="apart"))
        else:
            lines.append(f"{other.name} is not comparable with {base.name}.")
            tables.append(replace(headlines_table(part), name="apart"))
    return Section("apart", "Not ranked", [Sentences(lines), *tables], is_summary=True)


def _sections_of_pairs(comparison: Comparison, curves: Curves | None) -> list[Section]:
    pairs = curves.pairs_with_the_start if curves else comparison.pairs
    each_curve: list[Block] = []
    if curves and (rows := benchmark_rows(comparison.shared_columns)):
        each_curve = [curve_figure(curves.series, rows, "curves")]
    side_by_side = [headlines_table(comparison)]
    changes: list[Block] = []
    if comparison.summaries and pairs:
        side_by_side.append(differences_table(comparison, pairs))
        for pair in comparison.pairs if len(comparison.systems) <= MAX_DETAILED_RUNS else ():
            changes += [pair_table(comparison, pair), *wordings_ahead_tables(pair)]
            changes += [every_test_table(pair)] if pair.main_changes else []
            changes += movement_tables(pair)
    return [
        Section("curves", "Each benchmark's curve", each_curve, is_summary=True),
        Section("table", "The main figures side by side", side_by_side),
        Section("changes", "What changed", changes),
    ]


RowsOf = Callable[[Sequence[Column]], list[Summary]]


def _seed_figures(comparison: Comparison, rows_of: RowsOf, name: str = "seeds") -> list[Block]:
    rows = rows_of(comparison.shared_columns)
    return [seed_figure(comparison.systems, rows, name)] if rows else []


def _curves_of_trainings(
    comparison: Comparison, rows_of: RowsOf, name: str, with_losses: bool = False
) -> list[Block]:
    """Draw the curves of systems that are judged at one step, but have others too."""
    series = series_of_recipes(comparison.systems)
    rows = rows_of(curve_columns(series)) if series else []
    if not rows:
        return []
    if with_losses:
        rows += loss_rows(runs_of([system for one in series for system in one.systems]))
    return [curve_figure(series, rows, name)]


def _sections_of_seeds(comparison: Comparison) -> list[Section]:
    signals = [signal_table(pair) for pair in comparison.pairs if pair.main_changes]
    each_benchmark = _seed_figures(comparison, benchmark_rows, "seeds-by-benchmark")
    each_benchmark += _curves_of_trainings(comparison, benchmark_rows, "curve-by-benchmark")
    each_seed = replace(
        headlines_table(Comparison([*map(System.of, comparison.analyses)], [])), name="each-seed"
    )
    return [
        Section("signal", "Signal and noise", signals),
        Section("benchmarks", "Each benchmark's figures", each_benchmark),
        Section(
            "seeds",
            "Each recipe and each seed",
            [*recipes_tables(comparison), means_table(comparison), each_seed],
        ),
    ]
