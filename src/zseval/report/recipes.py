"""The report on recipes: is one better, or only its seeds?"""

from collections.abc import Callable, Sequence

from zseval.analysis.audit import audit_runs
from zseval.analysis.changes import CellPair
from zseval.analysis.core import CORE_SCORE
from zseval.analysis.measures import ACCURACY
from zseval.analysis.recipe_comparison import RecipeChange, RecipeComparison, RecipePair
from zseval.analysis.recipe_records import recipe_rows
from zseval.analysis.recipes import headline_figure, shared_measures
from zseval.analysis.texts import FEWEST_DOCUMENTS
from zseval.names import in_words
from zseval.report import (
    core,
    core_tables,
    model_tables,
    perplexities,
    perplexity_tables,
    phrases,
    recipe_figures,
    recipe_tables,
)
from zseval.report.audit import audit_section
from zseval.report.caveats import caveats
from zseval.report.document import Block, Report, Section, Sentences, Table
from zseval.report.perplexities import number
from zseval.report.phrases import counted, joined, listed, scope
from zseval.report.recipe_caveats import recipe_caveats
from zseval.report.several_models import benchmarks_that_differ, bits_sentence
from zseval.stats.verdicts import Verdict

_MOST_SIGNALS_NAMED = 3


def recipe_report(comparison: RecipeComparison) -> Report:
    """Report on other recipes against a base, or on the seeds of one."""
    recipes = comparison.recipes
    pairs = comparison.recipe_pairs
    columns = comparison.shared_columns
    curve_columns = recipe_figures.curve_columns(recipes)
    when = _at_the_step(comparison)

    lead: list[Block] = [] if pairs else [recipe_tables.means_table(comparison)]
    for pair in pairs:
        lead += recipe_tables.accuracy_tables(comparison, pair)
        lead += recipe_tables.perplexity_change_tables(pair)
    signals = [_best_signals(pair, names_the_pair=len(pairs) > 1) for pair in pairs]
    lead.append(Sentences([line for line in (*signals, _at_chance(comparison)) if line]))
    lead += recipe_figures.core_figures(recipes, comparison.core_columns, when)
    lead += recipe_figures.seed_figures(
        recipes, recipe_figures.overall_rows(columns), "seeds", when
    )
    lead += recipe_figures.curve_figures(
        recipes, recipe_figures.overall_rows(curve_columns), "curve"
    )

    each_benchmark = [
        *recipe_figures.seed_figures(
            recipes, recipe_figures.benchmark_rows(columns), "seeds-by-benchmark", when
        ),
        *recipe_figures.curve_figures(
            recipes, recipe_figures.benchmark_rows(curve_columns), "curves"
        ),
    ]
    audit = audit_runs(comparison.analyses)
    sections = [
        audit_section(audit),
        Section("signal", "Signal and noise", _of_each(pairs, recipe_tables.signal_tables)),
        Section("curves", "Each benchmark's figures", each_benchmark),
        Section("table", "Each recipe and each seed", _each_recipe_and_seed(comparison)),
        Section("changes", "Every test", _of_each(pairs, recipe_tables.all_changes_tables)),
    ]
    return Report(
        audit=audit,
        title=listed([recipe.name for recipe in recipes]),
        answer=answer_sentences(comparison),
        lead=lead,
        caveats=[*caveats(comparison.analyses, comparison), *recipe_caveats(comparison)],
        sections=[section for section in sections if section.blocks],
        analyses=comparison.analyses,
        comparison=comparison,
        rows=lambda: recipe_rows(comparison),
    )


def _of_each(
    pairs: Sequence[RecipePair], tables_of: Callable[[RecipePair], list[Table]]
) -> list[Table]:
    return [table for pair in pairs for table in tables_of(pair)]


def _each_recipe_and_seed(comparison: RecipeComparison) -> list[Table]:
    tables = [recipe_tables.means_table(comparison)] if comparison.pairs else []
    if comparison.columns:
        tables.append(model_tables.accuracy_table(comparison))
    return tables + perplexity_tables.side_by_side_tables(comparison)


def _at_the_step(comparison: RecipeComparison) -> str:
    return "" if comparison.step is None else f" at step {comparison.step:,}"


def answer_sentences(comparison: RecipeComparison) -> str:
    when = _at_the_step(comparison)
    if not comparison.pairs:
        return _of_one_recipe(comparison, when)
    sentences = []
    for pair in comparison.recipe_pairs:
        if pair.core_changes:
            sentences.append(_on_core(pair, when))
        if pair.columns:
            sentences.append(_on_accuracy(pair, when))
        for cells in pair.all_headline_pairs:
            if cells.base.further_measures:
                sentences.append(_on_perplexity(pair, cells, when))
    return joined(sentences)


def _of_one_recipe(comparison: RecipeComparison, when: str) -> str:
    (recipe,) = comparison.recipes
    sentences = []
    if comparison.core_columns:
        figure = headline_figure(recipe, CORE_SCORE, comparison.core_columns)
        sentences.append(
            f"Over {len(recipe.runs)} seeds, {recipe.name} has a "
            f"{core_tables.figure_name(figure.cells)} of {number(CORE_SCORE, figure.mean)}{when}, "
            f"from {number(CORE_SCORE, min(figure.seed_values))} to "
            f"{number(CORE_SCORE, max(figure.seed_values))}."
        )
    for columns in recipe_figures.overall_rows(comparison.shared_columns):
        first = columns[0].first
        measure = ACCURACY if first.has_accuracy else perplexities.judged_measure(first)
        if measure not in shared_measures([recipe], columns):
            continue
        figure = headline_figure(recipe, measure, columns)
        unit = "%" if measure is ACCURACY else f" in {measure.title}"
        sentences.append(
            f"Over {len(recipe.runs)} seeds, {recipe.name} scores {number(measure, figure.mean)}"
            f"{unit} {scope(figure.cells)}{when}. Its seeds range from "
            f"{number(measure, min(figure.seed_values))} to "
            f"{number(measure, max(figure.seed_values))}{unit}."
        )
    return joined(sentences)


def _seed_counts(pair: RecipePair) -> str:
    base_count = len(pair.base_recipe.runs)
    other_count = len(pair.other_recipe.runs)
    if base_count == other_count:
        return f"{base_count} seeds of each"
    return f"{other_count} and {base_count} seeds"


def _on_core(pair: RecipePair, when: str) -> str:
    change = pair.overall(CORE_SCORE)
    cells = change.base_cells
    sentence = (
        f"The {core_tables.figure_name(cells)} of {pair.other_recipe.name} is "
        f"{core.RELATIONS[change.test.verdict]} that of {pair.base_recipe.name}{when}: "
        f"{number(CORE_SCORE, change.after)} against {number(CORE_SCORE, change.before)} "
        f"({core.change_in_words(change.test)}, with {_seed_counts(pair)} on "
        f"{core_tables.tasks_in_words(cells)})."
    )
    return joined([sentence, phrases.why_interval_and_verdict_differ(change.test)])


def _on_accuracy(pair: RecipePair, when: str) -> str:
    change = pair.main_changes_in(ACCURACY)[-1]  # the mean, or the only benchmark
    base = pair.base_recipe.name
    other = pair.other_recipe.name
    test = change.test
    where = scope(change.base_cells) + when
    evidence = f"{_seed_counts(pair)} on {counted(change.n, 'item')}"
    if test.is_significant:
        more_or_less = "more" if test.verdict == Verdict.BETTER else "less"
        opening = (
            f"{other} is significantly {more_or_less} accurate than {base}: {change.after:.1f}% "
            f"against {change.before:.1f}% {where} ({phrases.points(test)}, with {evidence})."
        )
    else:
        opening = (
            f"{other} scores {change.after:.1f}% and {base} {change.before:.1f}% {where}. "
            f"{evidence} cannot tell the recipes apart on accuracy ({phrases.points(test)})."
        )
    return joined(
        [
            opening,
            phrases.why_interval_and_verdict_differ(test),
            benchmarks_that_differ(pair),
            bits_sentence(other, pair.overall_bits),
        ]
    )


def _on_perplexity(pair: RecipePair, cells: CellPair, when: str) -> str:
    measure = perplexities.judged_measure(cells.base)
    base = pair.base_recipe.name
    other = pair.other_recipe.name
    opening = f"On {perplexities.place(cells)},{when}"
    change = pair.headline(measure, cells)
    if change is None:
        return (
            f"{opening} {other} is not tested against {base}: a text of fewer than "
            f"{FEWEST_DOCUMENTS} documents is tested window by window, and their runs differ in "
            "tokenizer or window length."
        )
    after = number(measure, change.after)
    before = number(measure, change.before)
    if not change.difference.has_interval:
        return (
            f"{opening} {other} has {after} and {base} {before} in {measure.title}. There is too "
            "little text for a test."
        )
    sentence = (
        f"{opening} {other} is {perplexities.RELATIONS[change.test.verdict]} {base}: {after} "
        f"against {before} in {measure.title} ({perplexities.percent(change)}, with "
        f"{_seed_counts(pair)})."
    )
    return joined([sentence, phrases.why_interval_and_verdict_differ(change.test)])


def _measure_and_place(change: RecipeChange) -> str:
    return f"{change.measure.title} {scope(change.base_cells)}"


def _gap(change: RecipeChange) -> str:
    return "on which the seeds all agree" if change.signal is None else f"{change.signal:.1f} SD"


def _best_signals(pair: RecipePair, names_the_pair: bool) -> str:
    """Name the benchmarks and measures on which the recipes are furthest apart, for their noise."""
    changes = recipe_tables.strongest_first(pair.main_changes)
    if not changes:
        return ""
    recipes = "the recipes"
    if names_the_pair:
        recipes = f"{pair.base_recipe.name} and {pair.other_recipe.name}"
    question = f"What tells {recipes} apart best?"
    significant = [change for change in changes if change.test.is_significant]
    if significant:
        named = [f"{_measure_and_place(c)} ({_gap(c)})" for c in significant[:_MOST_SIGNALS_NAMED]]
        return f"{question} The widest significant gaps are in {in_words(named)}."
    widest = changes[0]
    if not widest.signal:
        return f"{question} Nothing does: no gap is significant."
    return (
        f"{question} No gap is significant. The widest is in {_measure_and_place(widest)} "
        f"({_gap(widest)})."
    )


def _at_chance(comparison: RecipeComparison) -> str:
    """Name the benchmarks on which no recipe does better than guessing."""
    rows = [row for row in comparison.figures if row[0].is_above_chance is not None]
    if not rows:
        return ""
    question = "What is still at chance?"
    at_chance = [row[0].cells[0] for row in rows if not any(f.is_above_chance for f in row)]
    if at_chance:
        return (
            f"{question} Accuracy is not significantly above chance on "
            f"{in_words(phrases.titles(at_chance))}, so a change in it says little there."
        )
    clauses = []
    for index, recipe in enumerate(comparison.recipes):
        cells = [row[index].cells[0] for row in rows if not row[index].is_above_chance]
        if cells:
            clauses.append(f"{recipe.name} on {listed(phrases.titles(cells))}")
    if clauses:
        return f"{question} Only {'; '.join(clauses)}."
    return f"{question} Nothing: every accuracy is significantly above it."
