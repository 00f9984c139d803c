"""What a reader must know before quoting the figures."""

from collections.abc import Iterator, Sequence

from zseval.analysis.cells import Cell, is_users_own
from zseval.analysis.columns import Column
from zseval.analysis.comparison import Comparison
from zseval.analysis.core import core_cells
from zseval.analysis.measures import ACCURACY
from zseval.analysis.mismatches import mismatches
from zseval.analysis.recipe_comparison import RecipeComparison
from zseval.analysis.run_analysis import Analysis
from zseval.grouping import grouped
from zseval.names import in_words
from zseval.prompts.schema import BenchmarkInfo
from zseval.report.core_tables import tasks_in_words
from zseval.report.lm_eval_caveats import lm_eval_caveats
from zseval.report.phrases import confidence, counted, listed
from zseval.report.vocabulary import benchmark_title
from zseval.stats.estimates import ALPHA
from zseval.store.folders import HOW_TO_COMPARE_RECIPES
from zseval.store.recipes import look_like_repeats
from zseval.tasks.benchmark import LM_EVAL
from zseval.tasks.catalog import CATALOG

_TIES_WORTH_A_NOTE = 0.01  # of the items; fewer are left to the table of every result


def caveats(analyses: Sequence[Analysis], comparison: Comparison | None) -> list[str]:
    notes = [note for analysis in analyses for note in _of_one_run(analysis)]
    notes += _of_ties([cell for analysis in analyses for cell in analysis.shown_cells])
    if comparison:
        notes += _of_comparison(comparison)
    else:
        notes += _of_scores_below_chance(analyses[0])
    notes += _of_versions(analyses)
    return list(dict.fromkeys(notes))


def _of_one_run(analysis: Analysis) -> Iterator[str]:
    info = analysis.info
    if any(benchmark.source == "sample" for benchmark in info.plan.benchmarks):
        yield (
            "The sets whose names end in -like are a model-written, model-labelled sample, not "
            "the real benchmarks."
        )
    if info.identity.replay:
        yield "This is a replay of the paper's conditions, with padding unmasked."
    if info.model.dequantised:
        yield "The quantised weights were dequantised before scoring."
    yield from _of_rounds(analysis)
    yield from _of_selection(info.plan.benchmarks)
    core_tasks = core_cells(analysis.headlines)
    if len(core_tasks) == 1:  # of more, the answer says so
        yield f"{benchmark_title(core_tasks[0].benchmark)} is {tasks_in_words(core_tasks)}."
    for headline in analysis.all_headlines:
        benchmark = headline.benchmark
        title = benchmark_title(headline.benchmark)
        if _is_not_the_papers_split(benchmark) and not info.plan.suite:
            yield f"{title} is its {benchmark.split} split, not the paper's development set."
        if benchmark.altered:
            yield f"The items of {title} differ from those that zseval pins."
        if repeats := benchmark.items - len(headline):
            noun = "question" if headline.has_accuracy else "document"
            yield (
                f"{title} has {counted(repeats, 'repeated row')}, so its {benchmark.items:,} rows "
                f"count as {counted(len(headline), noun)}."
            )
    yield from lm_eval_caveats(info)
    yield from _of_unscored_bytes(analysis)
    if info.counts.truncated:
        prompts = counted(info.counts.truncated, "prompt")
        yield f"The start of {prompts} was cut off to fit {analysis.label}."


def _of_unscored_bytes(analysis: Analysis) -> Iterator[str]:
    titles = {entry.name: benchmark_title(entry) for entry in analysis.info.plan.benchmarks}
    for unscored in analysis.info.unscored_bytes:
        opening = f"{analysis.label} has no figure per byte or word on {titles[unscored.benchmark]}"
        if unscored.share is None:
            yield f"{opening}: its tokenizer does not decode, so its bytes cannot be counted."
        else:
            yield (
                f"{opening}: its tokenizer drops or does not know {unscored.share:.1%} of the "
                f"bytes, in characters such as {unscored.characters!r}."
            )


def _of_rounds(analysis: Analysis) -> Iterator[str]:
    """Say how many items a run under --time or --stop-early took."""
    info = analysis.info
    if info.rounds is None:
        return
    share = f"{info.item_count:,} of the {info.rounds.items_available:,} items"
    if not info.has_items_left:
        share = f"all {counted(info.item_count, 'item')}"
    if info.level is not None:
        yield f"Under --stop-early, {analysis.label} took {share}."
    elif info.has_items_left:
        yield f"Under --time {info.rounds.time:g}, each model took {share}."


def _is_limited_in_parts(benchmark: BenchmarkInfo) -> bool:
    """Whether --limit counted in each of its subtasks, as it does in a group of lm-eval's."""
    return benchmark.source == LM_EVAL and bool(benchmark.limit and benchmark.group_by)


def _of_selection(benchmarks: Sequence[BenchmarkInfo]) -> Iterator[str]:
    """Say where --limit or --sample left items out."""
    cut = [b for b in benchmarks if b.items == (b.sample or b.limit) or _is_limited_in_parts(b)]
    for (limit, sample), members in grouped(cut, lambda b: (b.limit, b.sample)).items():
        where = listed([benchmark_title(benchmark) for benchmark in members])
        if len(members) == len(benchmarks) > 1:
            where = "each benchmark"
        if limit and any(_is_limited_in_parts(benchmark) for benchmark in members):
            where += ", counted in each subtask"
        if limit and sample:
            yield f"This is a random sample of {sample:,} of the first {limit:,} items of {where}."
        elif limit:
            yield f"This is only the first {counted(limit, 'item')} of {where}."
        elif sample:
            yield f"This is a random sample of {counted(sample, 'item')} of {where}."


def _is_not_the_papers_split(benchmark: BenchmarkInfo) -> bool:
    entry = CATALOG.get(benchmark.kind)  # a stored run may name one that has left the catalog
    if entry is None or benchmark.split not in entry.splits:
        return False
    return entry.splits[benchmark.split] != entry.splits.get("dev")


def _of_scores_below_chance(analysis: Analysis) -> Iterator[str]:
    """Explain a figure that would otherwise look like a fault."""
    below = [
        benchmark_title(cell.benchmark)
        for cell in analysis.headlines
        if cell.method.rule == "sum" and ACCURACY.estimate([cell]).high < cell.chance
    ]
    if below:
        yield (
            f"On {listed(below)}, picking the most likely option does worse than chance. That "
            "often means that the wrong options are shorter or more common words, which -r pmi "
            "and -r per-char correct for."
        )


def _of_ties(cells: Sequence[Cell]) -> Iterator[str]:
    if not cells:
        return
    most_tied = max(cells, key=lambda cell: cell.is_tied.mean())
    if (share := most_tied.is_tied.mean()) >= _TIES_WORTH_A_NOTE:
        winner = "one picked at random" if is_users_own(most_tied.benchmark) else "the first"
        yield (
            f"On up to {share:.0%} of the items of {benchmark_title(most_tied.benchmark)}, several "
            f"options get the same score, and {winner} counts as the answer."
        )


def _of_comparison(comparison: Comparison) -> Iterator[str]:
    if comparison.pairs and comparison.level != ALPHA:
        yield (
            "To allow for the chances to stop early, the tests are stricter, and changes have "
            f"{confidence(comparison.level)} intervals."
        )
    for column in comparison.all_columns:
        if column.is_cut and not _is_one_runs_sample(column, comparison):
            yield (
                f"The runs have different items of {benchmark_title(column.first.benchmark)}, so "
                f"its figures are on the {len(column.first):,} that they all share."
            )
    differences = [mismatch for pair in comparison.pairs_of_runs for mismatch in mismatches(pair)]
    if differences:
        yield f"The runs also differ in {in_words(dict.fromkeys(differences))}."
    if comparison.pairs and not isinstance(comparison, RecipeComparison):
        yield "The verdicts are about these weights; training again with another seed may differ."
        if look_like_repeats([analysis.record for analysis in comparison.analyses]):
            yield f"Some of these runs look like repeats. {HOW_TO_COMPARE_RECIPES}"


def _is_one_runs_sample(column: Column, comparison: Comparison) -> bool:
    """Whether the shared items are just those of a run in rounds, which has its own note."""
    return any(
        analysis.info.has_items_left and column.full_sizes.get(analysis.label) == len(column.first)
        for analysis in comparison.analyses
    )


def _of_versions(analyses: Sequence[Analysis]) -> Iterator[str]:
    """Say where runs that are shown together were not scored by the same code."""
    versions = sorted({analysis.info.scoring_version for analysis in analyses})
    if len(versions) > 1:
        older = [a.label for a in analyses if a.info.scoring_version < versions[-1]]
        yield (
            f"These runs mix scoring versions {in_words(map(str, versions))}, which can move a "
            f"score. Run {listed(older)} again, to be up to date."
        )
    libraries = sorted({analysis.info.versions["transformers"] for analysis in analyses})
    if len(libraries) > 1:
        yield f"These runs were scored with transformers {in_words(libraries)}."
