"""What a reader must know of each run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from zseval.analysis.run.analysis import Analysis
from zseval.grouping import grouped
from zseval.kinds.answered import AnsweredCell
from zseval.kinds.measure import ACCURACY
from zseval.names import counted, in_words
from zseval.prompts.schema import BenchmarkInfo
from zseval.report.caveats.lm_eval import deliberate_differences, lm_eval_caveats
from zseval.report.phrases import listed
from zseval.report.vocabulary import method_title
from zseval.tasks.benchmark import LM_EVAL
from zseval.tasks.catalog import CATALOG

_TIES_WORTH_A_NOTE = 0.01  # of the items; fewer are left to the table of every result


def caveats_of_runs(analyses: Sequence[Analysis]) -> list[str]:
    labels_by_note: dict[str, list[str]] = defaultdict(list)
    for analysis in analyses:
        for note in dict.fromkeys(_of_one_run(analysis)):
            labels_by_note[note].append(analysis.label)
    notes = []
    for note, labels in labels_by_note.items():
        notes.append(note if len(labels) == len(analyses) else f"In {listed(labels)}: {note}")
    notes += _of_ties([cell for analysis in analyses for cell in analysis.shown_cells])
    if len(analyses) == 1:
        notes += _of_scores_below_chance(analyses[0])
    return [
        *notes,
        *_of_absent_bases(analyses),
        *_of_versions(analyses),
        *(note for run in analyses for note in _naming_the_run(run)),
    ]


def _of_absent_bases(analyses: Sequence[Analysis]) -> Iterator[str]:
    """Name the base of any KL divergence, unless it is the first of these runs."""
    for analysis in analyses:
        for benchmark in analysis.info.plan.benchmarks:
            if benchmark.kl_base not in (None, analyses[0].info.label):
                yield f"The KL divergence of {analysis.label} is from {benchmark.kl_base}."


def _naming_the_run(analysis: Analysis) -> Iterator[str]:
    """Give the notes that say themselves which run they are about."""
    yield from _of_rounds(analysis)
    yield from deliberate_differences(analysis)
    yield from _of_unscored_bytes(analysis)
    yield from _of_cut_prompts(analysis)


def _of_cut_prompts(analysis: Analysis) -> Iterator[str]:
    counts = analysis.info.counts
    if not counts.truncated:
        return
    options = counted(counts.truncated, "scored option")
    benchmarks = analysis.info.plan.benchmarks
    if titles := [entry.title for entry in benchmarks if entry.name in counts.truncated_in]:
        options += f" of {listed(titles)}"
    yield f"For {options}, the prompt was too long for {analysis.label}, and lost its start."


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
    yield from _of_selection(analysis)
    for headline in analysis.headlines:
        benchmark = headline.benchmark
        title = headline.benchmark.title
        if _is_not_the_papers_split(benchmark) and not info.plan.suite:
            yield f"{title} is its {benchmark.split} split, not the paper's development set."
        if benchmark.altered:
            yield f"The items of {title} differ from those that zseval pins."
        if repeats := benchmark.items - len(headline):
            noun = "question" if headline.has_accuracy else headline.item_noun
            yield (
                f"{title} has {counted(repeats, 'repeated row')}, so its {benchmark.items:,} rows "
                f"count as {counted(len(headline), noun)}."
            )
    yield from lm_eval_caveats(info)


def _of_unscored_bytes(analysis: Analysis) -> Iterator[str]:
    titles = {entry.name: entry.title for entry in analysis.info.plan.benchmarks}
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
    noun = "window" if len(info.window_counts) == len(info.plan.benchmarks) else "item"
    share = f"{info.total_size:,} of the {counted(info.rounds.items_available, noun)}"
    if not info.has_items_left:
        share = f"all {counted(info.total_size, noun)}"
    if info.level is not None:
        yield f"Under --stop-early, {analysis.label} took {share}."
    elif info.has_items_left:
        yield f"Under --time {info.rounds.time:g}, {analysis.label} took {share}."


def _is_limited_in_parts(benchmark: BenchmarkInfo) -> bool:
    """Whether --limit counted in each of its subtasks, as it does in a group of lm-eval's."""
    return benchmark.source == LM_EVAL and bool(benchmark.limit and benchmark.group_by)


def _of_selection(analysis: Analysis) -> Iterator[str]:
    """Say where --limit or --sample left items out."""
    benchmarks = analysis.info.plan.benchmarks
    sizes = analysis.info.sizes
    cut = [
        b for b in benchmarks if sizes[b.name] == (b.sample or b.limit) or _is_limited_in_parts(b)
    ]
    for (limit, sample), members in grouped(cut, lambda b: (b.limit, b.sample)).items():
        are_windows = all(benchmark.name in analysis.info.window_counts for benchmark in members)
        noun = "window" if are_windows else "item"
        where = listed([benchmark.title for benchmark in members])
        if len(members) == len(benchmarks) > 1:
            where = "each benchmark"
        if limit and any(_is_limited_in_parts(benchmark) for benchmark in members):
            where += ", counted in each subtask"
        if limit and sample:
            first = counted(limit, noun)
            yield f"This is a random sample of {sample:,} of the first {first} of {where}."
        elif limit:
            yield f"This is only the first {counted(limit, noun)} of {where}."
        elif sample:
            yield f"This is a random sample of {counted(sample, noun)} of {where}."


def _is_not_the_papers_split(benchmark: BenchmarkInfo) -> bool:
    entry = CATALOG.get(benchmark.kind)  # a stored run may name one that has left the catalog
    if entry is None or benchmark.split not in entry.splits:
        return False
    return entry.splits[benchmark.split] != entry.splits.get("dev")


def _of_scores_below_chance(analysis: Analysis) -> Iterator[str]:
    """Explain a figure that would otherwise look like a fault."""
    below = [
        cell.benchmark.title
        for cell in analysis.accuracy_headlines
        if cell.method.rule == "sum" and ACCURACY.estimate([cell]).high < cell.chance
    ]
    if not below:
        return
    correcting = [cell for cell in analysis.shown_cells if cell.method.rule in ("pmi", "per-char")]
    fix = "-r pmi and -r per-char correct for that"
    if correcting:
        fix = f"“{method_title(correcting[0])}” corrects for that"
    yield (
        f"On {listed(below)}, picking the most likely option does worse than chance. That often "
        f"means that the wrong options are shorter or more common words. {fix}."
    )


def _of_ties(cells: Sequence[AnsweredCell]) -> Iterator[str]:
    if not cells:
        return
    most_tied = max(cells, key=lambda cell: cell.is_tied.mean())
    if (share := most_tied.is_tied.mean()) >= _TIES_WORTH_A_NOTE:
        winner = "one picked at random" if most_tied.benchmark.is_users_own else "the first"
        yield (
            f"On up to {share:.0%} of the items of {most_tied.benchmark.title}, several "
            f"options get the same score, and {winner} counts as the answer."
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
