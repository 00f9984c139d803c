"""The answer where the runs have CORE's tasks: for one model, for several, and for checkpoints."""

from collections.abc import Sequence
from itertools import combinations

from zseval.analysis.cells import Cell, item_count
from zseval.analysis.changes import Change
from zseval.analysis.comparison import Comparison, ModelPair
from zseval.analysis.core import (
    CORE_SCORE,
    CORRECTED_CORE,
    TaskState,
    core_cells,
    is_whole,
    task_state,
)
from zseval.analysis.curves import Curves, last_shared_step
from zseval.analysis.run_analysis import Analysis
from zseval.report import checkpoints, core_tables, phrases
from zseval.report.core_tables import (
    DECIMALS,
    figure_name,
    share_of_change,
    task_title,
    tasks_in_words,
)
from zseval.report.curve_figures import core_figure
from zseval.report.document import Answer, Block, Section
from zseval.report.phrases import counted, joined, listed, signed
from zseval.report.several_models import bits_sentence
from zseval.report.vocabulary import BITS_EXPLAINED
from zseval.stats.estimates import Estimate
from zseval.stats.verdicts import Test, Verdict

_MOST_TASKS_NAMED = 3
RELATIONS = {
    Verdict.BETTER: "significantly higher than",
    Verdict.WORSE: "significantly lower than",
    Verdict.NOT_SIGNIFICANT: "not significantly different from",
}


def opening_with_core(
    usual: Answer,
    analyses: Sequence[Analysis],
    comparison: Comparison | None,
    curves: Curves | None,
) -> Answer:
    """Put CORE in the usual answer's place, or before it if there are other benchmarks too."""
    answer = _answer(analyses[0], comparison, curves)
    if answer is None:
        return usual
    if all(_has_only_core(analysis) for analysis in analyses):
        return answer
    return Answer(joined([answer.text, usual.text]), [*answer.blocks, *usual.blocks])


def tasks_section(analyses: Sequence[Analysis], comparison: Comparison) -> Section:
    """Show the tasks of each of these runs, where the answer is about several."""
    tables = []
    for analysis in analyses:
        cells = comparison.core_cells(analysis.label)
        if len(cells) > 1:
            tables.append(core_tables.tasks_table(cells))
    return Section("core-tasks", "CORE's tasks", tables)


def _has_only_core(analysis: Analysis) -> bool:
    return core_cells(analysis.all_headlines) == analysis.all_headlines


def has_core(pair: ModelPair) -> bool:
    """Whether two runs share several tasks. Of one task, its accuracy is the better answer."""
    return len(pair.core_pairs) > 1


def _answer(first: Analysis, comparison: Comparison | None, curves: Curves | None) -> Answer | None:
    if comparison is None:
        cells = core_cells(first.headlines)
        return _of_one_model(cells) if len(cells) > 1 else None
    pairs = [pair for pair in comparison.pairs if has_core(pair)]
    if not pairs:
        return None
    if curves:
        return _of_checkpoints(curves)
    shared_count = len(comparison.core_cells(first.label))
    have_the_same_tasks = all(
        len(core_cells(run.headlines)) == shared_count for run in comparison.analyses
    )
    if len(pairs) > 1 and have_the_same_tasks:
        return _of_several_models(comparison)
    tables: list[Block] = [core_tables.changes_table(pair) for pair in pairs]
    return Answer(joined(map(pair_sentences, pairs)), tables)


def _figure(value: float) -> str:
    return f"{value:z.{DECIMALS}f}"


def _with_interval(estimate: Estimate) -> str:
    return f"{_figure(estimate.value)} (95% interval {phrases.interval(estimate, DECIMALS)})"


def change_in_words(test: Test) -> str:
    """Write "+0.0120, 95% interval +0.0031 to +0.0209"."""
    difference = test.difference
    bounds = phrases.signed_interval(difference, DECIMALS)
    confidence = phrases.confidence(difference.level)
    return f"{signed(difference.value, DECIMALS)}, {confidence} interval {bounds}"


def _what_is_partial(cells: Sequence[Cell]) -> str:
    if is_whole(cells):
        return ""
    return f"This is {tasks_in_words(cells)}, so it cannot be set beside a whole CORE."


def _of_one_model(cells: Sequence[Cell]) -> Answer:
    items = counted(item_count(cells), "item")
    sentences = [
        f"{cells[0].model} has a {figure_name(cells)} of "
        f"{_with_interval(CORE_SCORE.estimate(cells))}, on {items}.",
        _what_is_partial(cells),
        f"With DCLM's corrected baselines, it is {_with_interval(CORRECTED_CORE.estimate(cells))}.",
        _tasks_at_baseline(cells),
    ]
    return Answer(joined(sentences), [core_tables.tasks_table(cells)])


def _tasks_at_baseline(cells: Sequence[Cell]) -> str:
    count = sum(task_state(cell) is not TaskState.ABOVE for cell in cells)
    if count == 0:
        return "Every task is significantly above both its baseline and chance."
    verb = "is" if count == 1 else "are"
    return f"{count} of the {len(cells)} tasks {verb} not significantly above baseline or chance."


def pair_sentences(pair: ModelPair) -> str:
    change = pair.overall(CORE_SCORE)
    cells = change.base_cells
    opening = (
        f"The {figure_name(cells)} of {pair.other.label} is {RELATIONS[change.test.verdict]} that "
        f"of {pair.base.label}: {_figure(change.after)} against {_figure(change.before)} "
        f"({change_in_words(change.test)}, on {counted(change.n, 'item')})."
    )
    return joined([opening, _what_is_partial(cells), _behind_a_change(pair, pair.other.label)])


def _behind_a_change(pair: ModelPair, subject: str) -> str:
    """Say what else a reader needs beside the verdict on CORE."""
    change = pair.overall(CORE_SCORE)
    corrected = pair.overall(CORRECTED_CORE).test
    sentences = [phrases.why_interval_and_verdict_differ(change.test)]
    if corrected.verdict != change.test.verdict:
        verdict = "significant" if corrected.is_significant else "not significant"
        sentences.append(
            f"With DCLM's corrected baselines, the change is {verdict} "
            f"({change_in_words(corrected)})."
        )
    if change.test.is_significant:
        sentences.append(_largest_shares(pair))
    else:
        detectable = _figure(change.test.detectable)
        sentences.append(f"These items would show a difference of about {detectable}.")
    sentences.append(_tasks_that_differ(pair))
    if pair.core_pairs == pair.all_headline_pairs:  # or else the usual answer follows, and says it
        sentences.append(bits_sentence(subject, pair.overall_bits))
    return joined(sentences)


def _largest_shares(pair: ModelPair) -> str:
    tasks = core_tables.task_changes(pair)
    total = pair.overall(CORE_SCORE).difference.value
    names = []
    for task in tasks[:_MOST_TASKS_NAMED]:
        share = share_of_change(task, len(tasks))
        if share * total > 0:
            names.append(f"{task_title(task.base_cells[0])} ({signed(share, DECIMALS)})")
    return f"The largest parts of it come from {listed(names)}."


def _tasks_that_differ(pair: ModelPair) -> str:
    """Name the tasks whose own significant verdict is not CORE's."""

    def named(task: Change) -> str:
        return f"{task_title(task.base_cells[0])} ({signed(task.difference.value)} points)"

    sentences = []
    for verdict, direction in ((Verdict.BETTER, "higher"), (Verdict.WORSE, "lower")):
        names = [named(t) for t in core_tables.task_changes(pair) if t.test.verdict == verdict]
        if names and verdict != pair.overall(CORE_SCORE).test.verdict:
            sentences.append(f"Accuracy is significantly {direction} on {listed(names)}.")
    return joined(sentences)


def _of_several_models(comparison: Comparison) -> Answer:
    def with_figures(labels: Sequence[str]) -> str:
        values = [CORE_SCORE.of(comparison.core_cells(label)) for label in labels]
        names = [f"{label} ({_figure(value)})" for label, value in zip(labels, values, strict=True)]
        return f"{listed(names)} {'are' if len(names) > 1 else 'is'}"

    base = comparison.analyses[0].label
    cells = comparison.core_cells(base)
    if comparison.ranks:
        best, close, behind = comparison.core_standing
        sentences = [f"In {figure_name(cells)}, {with_figures(best)} highest."]
        if close:
            sentences.append(f"{with_figures(close)} not significantly behind.")
        if behind:
            sentences.append(f"{with_figures(behind)} significantly behind.")
    else:
        sentences = [f"{base} has a {figure_name(cells)} of {_figure(CORE_SCORE.of(cells))}."]
        for verdict, relation in RELATIONS.items():
            pairs = [p for p in comparison.pairs if p.overall(CORE_SCORE).test.verdict == verdict]
            if pairs:
                labels = [pair.other.label for pair in pairs]
                sentences.append(f"{with_figures(labels)} {relation} that.")
    sentences.append(_what_is_partial(cells))
    return Answer(joined(sentences), [core_tables.runs_table(comparison, comparison.pairs)])


def _of_checkpoints(curves: Curves) -> Answer:
    comparison = curves.comparison
    cells = comparison.core_cells(comparison.analyses[0].label)
    sentences = []
    tables = [core_tables.runs_table(comparison, checkpoints.pairs_with_the_start(curves))]
    for series in curves.series:
        start = series.runs[0]
        end = series.runs[-1]
        pair = comparison.pair_of(start, end)
        if pair is None:
            sentences.append(f"{series.name} has only step {end.info.step:,} so far.")
            continue
        change = pair.overall(CORE_SCORE)
        sentences.append(
            f"The {figure_name(cells)} of “{series.name}” goes from {_figure(change.before)} "
            f"{checkpoints.moment(series, start)} to {_figure(change.after)} "
            f"{checkpoints.moment(series, end)}, {checkpoints.TRENDS[change.test.verdict]} "
            f"({change_in_words(change.test)})."
        )
        if len(curves.series) == 1:
            sentences.append(_behind_a_change(pair, "By then it"))
            sentences.append(f"At the last point, {_tasks_at_baseline(change.other_cells)}")
            tables.append(core_tables.changes_table(pair))

    for first, second in combinations(curves.series, 2):
        if (step := last_shared_step(first, second)) is None:
            continue
        pair = comparison.pair_of(first.checkpoints[step], second.checkpoints[step])
        assert pair is not None, "every run of a curve shares its columns"
        test = pair.overall(CORE_SCORE).test
        if test.is_significant or len(curves.series) <= checkpoints.MOST_SERIES_IN_PAIRS:
            sentences.append(
                f"At step {step:,}, {second.name} is {RELATIONS[test.verdict]} {first.name} "
                f"({change_in_words(test)})."
            )
            sentences.append(phrases.why_interval_and_verdict_differ(test))
        if len(curves.series) == 2:
            tables.append(core_tables.changes_table(pair))
    sentences.append(_what_is_partial(cells))

    note = (
        f"{core_tables.what_was_measured(cells)}. Bands are 95% intervals. "
        f"{core_tables.CORRECTION_EXPLAINED} {BITS_EXPLAINED}"
    )
    return Answer(joined(sentences), [core_figure(curves, tasks_in_words(cells), note), *tables])
