"""The answer for checkpoints: what training did, in sentences, a curve and a table."""

from itertools import combinations

from zseval.analysis.cells import mean_chance
from zseval.analysis.comparison import ModelPair
from zseval.analysis.curves import Curves, Series, last_shared_step
from zseval.analysis.measures import ACCURACY, MEASURES, measures_of_all
from zseval.analysis.run_analysis import Analysis
from zseval.report import perplexities, perplexity_tables, phrases
from zseval.report.curve_figures import curve_figure
from zseval.report.document import Answer, Block, Entry, Row, Table
from zseval.report.phrases import accuracy, capitalised, joined, scope
from zseval.report.several_models import benchmarks_that_differ, bits_sentence
from zseval.report.vocabulary import BITS_EXPLAINED, terms_explained
from zseval.stats.estimates import ALPHA
from zseval.stats.verdicts import Verdict

MOST_SERIES_IN_PAIRS = 3  # of more, only the pairs that differ significantly get a sentence
TRENDS = {
    Verdict.BETTER: "a significant rise",
    Verdict.WORSE: "a significant fall",
    Verdict.NOT_SIGNIFICANT: "which is no significant change",
}


def answer(curves: Curves) -> Answer:
    # Whoever draws several trainings together asks first which of them is ahead.
    sentences = [_between(curves, *pair) for pair in combinations(curves.series, 2)]
    sentences += [_progress(curves, series) for series in curves.series]
    comparison = curves.comparison
    # The mean over the accuracies has one row of curves, and each text has its own.
    rows = [[column] for column in comparison.all_columns if column not in comparison.columns]
    tables: list[Block] = [*perplexity_tables.side_by_side_tables(comparison)]
    if comparison.columns:
        sentences.append(_against_chance(curves))
        rows.insert(0, comparison.columns)
        tables.insert(0, steps_table(curves))
    return Answer(joined(sentences), [curve_figure(curves, rows, "curve"), *tables])


def pairs_with_the_start(curves: Curves) -> list[ModelPair]:
    """Give each later run's pair with the start of its series."""
    pairs = []
    for series in curves.series:
        start, *later = series.runs
        pairs += [curves.comparison.pair_of(start, run) for run in later]
    return [pair for pair in pairs if pair]


def moment(series: Series, run: Analysis) -> str:
    if run is series.base:
        return f"for {run.label}"
    return "at the end" if run is series.final else f"at step {run.info.step:,}"


def _progress(curves: Curves, series: Series) -> str:
    """Set a series' last run against its own start."""
    start = series.runs[0]
    end = series.runs[-1]
    pair = curves.comparison.pair_of(start, end)
    if pair is None:
        return f"{series.name} has only step {end.info.step:,} so far."
    start_name = start.label if start is series.base else f"step {start.info.step:,}"
    on_perplexity = perplexities.of_a_pair(pair, start_name, f"{series.name} {moment(series, end)}")
    if not pair.columns:
        return on_perplexity
    change = pair.overall(ACCURACY)
    verdict = TRENDS[change.test.verdict]
    return joined(
        [
            f"{capitalised(scope(change.base_cells))}, the accuracy of “{series.name}” goes from "
            f"{accuracy(change.base_cells)} {moment(series, start)} to "
            f"{accuracy(change.other_cells)} {moment(series, end)}, {verdict} "
            f"({phrases.points(change.test)}).",
            phrases.why_interval_and_verdict_differ(change.test),
            benchmarks_that_differ(pair),
            bits_sentence("By then it", pair.overall_bits),
            on_perplexity,
        ]
    )


def _between(curves: Curves, first: Series, second: Series) -> str:
    """Set two series against each other, at the last step that both reached."""
    step = last_shared_step(first, second)
    if step is None:
        return ""
    pair = curves.comparison.pair_of(first.checkpoints[step], second.checkpoints[step])
    assert pair is not None, "every run of a curve shares its columns"
    if not pair.columns:
        return perplexities.of_a_pair(pair, first.name, f"{second.name} at step {step:,}")
    change = pair.overall(ACCURACY)
    test = change.test
    if not test.is_significant and len(curves.series) > MOST_SERIES_IN_PAIRS:
        return ""
    relation = {
        Verdict.BETTER: "significantly more accurate than",
        Verdict.WORSE: "significantly less accurate than",
        Verdict.NOT_SIGNIFICANT: "not significantly different from",
    }[test.verdict]
    return joined(
        [
            f"At step {step:,}, {second.name} is {relation} {first.name}: "
            f"{accuracy(change.other_cells)} against {accuracy(change.base_cells)} "
            f"{scope(change.base_cells)} ({phrases.points(test)}).",
            phrases.why_interval_and_verdict_differ(test),
        ]
    )


def _against_chance(curves: Curves) -> str:
    """Warn where the whole curve may be guessing, since a rise in it then means little."""
    comparison = curves.comparison
    runs = [comparison.mean_cells(analysis.label) for analysis in comparison.analyses]
    chance = mean_chance(runs[0])
    if all(ACCURACY.of(cells) < chance for cells in runs):
        return f"Every checkpoint is below chance, which is {chance:.1f}%."
    if all(ACCURACY.estimate(cells).low <= chance for cells in runs):
        return f"No checkpoint is significantly above chance, which is {chance:.1f}%."
    return ""


def steps_table(curves: Curves) -> Table:
    comparison = curves.comparison
    start_of = {run: series.runs[0] for series in curves.series for run in series.runs}
    rows: list[Row] = []
    tests = []
    shared = measures_of_all(comparison.mean_cells(comparison.analyses[0].label))
    measures = [measure for measure in MEASURES if measure in shared]
    for analysis in comparison.analyses:
        cells = comparison.mean_cells(analysis.label)
        step = analysis.info.step
        row: Row = [phrases.model_entry(analysis), "-" if step is None else f"{step:,}"]
        row += [phrases.measure_entry(measure, cells) for measure in measures]
        pair = comparison.pair_of(start_of.get(analysis, comparison.analyses[0]), analysis)
        if pair is None:
            row += ["", ""]
        else:
            accuracy_change = pair.overall(ACCURACY)
            bits_change = pair.overall_bits
            row.append(phrases.change_entry(accuracy_change.test))
            row.append(phrases.percent_change_entry(bits_change))
            tests += [change.test for change in (accuracy_change, bits_change) if change]
        rows.append(row)
    header: Row = ["Run", "Step", *(capitalised(measure.title) for measure in measures)]
    header += [Entry("Change in accuracy"), Entry("Change in bits")]
    cells = comparison.mean_cells(comparison.analyses[0].label)
    start = "the first row" if len(curves.series) == 1 else "the start of each series"
    note = joined(
        [
            f"{phrases.what_was_measured(cells)}. Accuracy is in percent, and chance is "
            f"{mean_chance(cells):.1f}%. Changes count from {start}.",
            "The right answer's probability is its share among the item's options.",
            phrases.significance_note(tests),
            _two_levels_explained(comparison.level),
            BITS_EXPLAINED,
            terms_explained(cells, comparison.analyses),
        ]
    )
    minor = (3,) if len(measures) == len(MEASURES) else ()  # the right answer's probability
    return Table(
        "steps", "Each step", header, rows, note, minor=minor, brief=True, level=comparison.level
    )


def _two_levels_explained(level: float) -> str:
    if level == ALPHA:
        return ""
    return f"Only the changes have {phrases.confidence(level)} intervals; the others are 95%."
