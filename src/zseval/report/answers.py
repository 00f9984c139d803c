"""What a run was made for: the best cell of one model, the best of several, or a learning curve."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from zseval.analysis.comparing import Comparison
from zseval.analysis.curves import CURVE_MEASURES, curve_points, estimate
from zseval.analysis.ranking import Standing, headline_key, standings
from zseval.analysis.records import Best, Result, grouped
from zseval.analysis.summary import Analysis
from zseval.names import in_words
from zseval.report.differences import (
    SMOOTH_NOTE,
    bits_change,
    bits_warning,
    comparison_sentence,
    difference_tables,
)
from zseval.report.document import BEST, GOOD, NEAR, Block, Entry, Rows, Table
from zseval.report.figures import curve_figure
from zseval.report.wording import cell_name, change, interval, model_entry, terms, with_interval
from zseval.types import MEAN, Record

SIDE_BY_SIDE = 4  # cells that fit beside each other on a phone
_HELD_OUT = "Held-out: what picking the best is worth on new items."


class Answer(NamedTuple):
    sentence: str
    blocks: list[Block]


def _gain(best: Best, headline: Result) -> list[Entry]:
    if cell_name(best) == cell_name(headline):
        return [Entry("-"), Entry("")]
    return [
        change(best)._replace(mark=""),
        Entry("clear", mark=GOOD) if best["verdict"] == "helps" else Entry("not clear"),
    ]


def _best_name(best: Best) -> Entry:
    tied = best["tied_with"]
    return Entry(cell_name(best) + f" and {len(tied)} tied" * bool(tied))


def best_table(analysis: Analysis) -> Table:
    """Every cell, if they are few; otherwise the headline and the best."""
    names = list(dict.fromkeys(map(cell_name, analysis.results)))
    are_few = len(names) <= SIDE_BY_SIDE
    results = grouped(analysis.results, "benchmark")
    rows: Rows = []
    for best, headline in zip(analysis.best, analysis.headlines, strict=True):
        own = {cell_name(result): result for result in results[best["benchmark"],]}
        winners = {cell_name(best), *best["tied_with"]}
        if are_few:
            cells = [with_interval(own.get(name), BEST * (name in winners)) for name in names]
        else:
            cells = [
                _best_name(best),
                with_interval(own[cell_name(best)], BEST),
                with_interval(headline),
            ]
        facts = [best["benchmark"], f"{headline['n']:,}", f"{headline['chance']:.1f}"]
        rows.append([*facts, *cells, f"{best['held_out']:.1f}", *_gain(best, headline)])
    if means := {cell_name(mean): mean for mean in analysis.means if are_few}:
        facts = [
            MEAN,
            f"{analysis.headline_mean['n']:,}",
            f"{analysis.headline_mean['chance']:.1f}",
        ]
        rows.append([*facts, *(with_interval(means.get(name)) for name in names), "", "", ""])
    first = {cell_name(result) for result in analysis.headlines}
    over = first.pop() if len(first) == 1 else "the headline"
    middle = names if are_few else ["best cell", "best", over.removeprefix("the ")]
    shown: Sequence[Record] = analysis.results if are_few else [*analysis.headlines, *analysis.best]
    note = f"Percent correct. Gain: the best over {over}. {_HELD_OUT} {terms(analysis, shown)}"
    header = ["benchmark", "n", "chance", *middle, "held-out", "gain", ""]
    return Table("best", "Accuracy", header, rows, note, minor=(1, 2), brief=True)


def _best_sentence(analysis: Analysis) -> str:
    meanings = {
        strategy.name: f"{strategy.name} ({strategy.meaning})"
        for strategy in analysis.study.strategies
    }

    def named(record: Record) -> str:
        return meanings.get(cell_name(record), cell_name(record))

    first = {named(result) for result in analysis.headlines}
    over = first.pop() if len(first) == 1 else "the headline"
    clear = [best for best in analysis.best if best["verdict"] == "helps"]
    if not clear:
        where = "any benchmark" if analysis.benchmarks[1:] else analysis.benchmarks[0]
        return f"Nothing clearly beats {over} on {where}."
    top = max(clear, key=lambda best: best["points"])
    figures = "{points:+.1f} points, to {accuracy:.1f}% ({held_out:.1f}% held out)".format_map(top)
    sentence = f"{named(top)} beats {over} on {top['benchmark']}: {figures}."
    others = [best["benchmark"] for best in clear if best is not top]
    return sentence + (f" There is a clear gain on {in_words(others)} too." if others else "")


def headline_table(analyses: Sequence[Analysis], ranked: Mapping[object, Standing]) -> Table:
    """A row per model, and a column per headline."""
    columns = {
        headline_key(cell): cell for analysis in analyses for cell in analysis.headline_cells
    }

    def mark(key: object, label: str) -> str:
        best, near = ranked.get(key, ((), ()))
        return BEST if label in best else NEAR if label in near else ""

    rows: Rows = []
    for analysis in analyses:
        own = dict(zip(map(headline_key, analysis.headline_cells), analysis.headlines, strict=True))
        cells = [with_interval(own.get(key), mark(key, analysis.label)) for key in columns]
        mean = analysis.headline_mean if len(own) == len(columns) else None
        means = [with_interval(mean, mark(MEAN, analysis.label))] * (len(columns) > 1)
        rows.append([model_entry(analysis), *cells, *means])
    formats = {cell.format for cell in columns.values()}
    header = [
        Entry(c.benchmark, f"{c.rule if len(formats) == 1 else c.grid_name} {c.shots}-shot")
        for c in columns.values()
    ]
    shown = [{**cell.key, "strategy": None} for cell in columns.values()]
    note = f"Percent correct. {terms(analyses[0], shown)}"
    return Table(
        "headlines",
        "Accuracy",
        ["model", *header, *[MEAN] * (len(columns) > 1)],
        rows,
        note,
        brief=True,
    )


def is_row(analysis: Analysis) -> bool:
    """Whether it was made for its headlines, and not to choose among cells."""
    is_reporting = bool(analysis.info["suite"]) or analysis.info["engine"] == "lm-eval"
    is_study = bool(analysis.effects.effects or analysis.prompt_spreads)
    return len(analysis.cells) == len(analysis.benchmarks) or (is_reporting and not is_study)


def _scope(analysis: Analysis) -> str:
    names = analysis.benchmarks
    return f"the mean of {len(names)} benchmarks" if names[1:] else names[0]


def one_model(analysis: Analysis) -> Answer:
    if not is_row(analysis):
        return Answer(_best_sentence(analysis), [best_table(analysis)])
    figures = "{accuracy:.1f}% ({ci_low:.1f} to {ci_high:.1f})".format_map(analysis.headline_mean)
    chance = analysis.headline_mean["chance"]
    sentence = f"It scores {figures} on {_scope(analysis)}, where chance is {chance:.1f}%."
    return Answer(sentence, [headline_table([analysis], {})])


def several_models(analyses: Sequence[Analysis], comparisons: Sequence[Comparison]) -> Answer:
    ranked = standings(analyses)
    blocks: list[Block] = [headline_table(analyses, ranked), *difference_tables(comparisons)]
    if MEAN not in ranked:
        return Answer("These runs have different headlines, so no mean ranks them.", blocks)
    best, near = ([a for a in analyses if a.label in names] for names in ranked[MEAN])
    figure = f"on {_scope(best[0])}, with {best[0].headline_mean['accuracy']:.1f}%"
    sentence = f"{in_words(a.label for a in best)} {'tie' if best[1:] else 'leads'} {figure}"
    if near:
        sentence += (
            f"; {in_words(a.label for a in near)} {'are' if near[1:] else 'is'} not clearly behind"
        )
    elif len(best) < sum(len(a.headlines) == len(best[0].headlines) for a in analyses):
        sentence += ", clearly ahead"
    return Answer(
        " ".join([f"{sentence}.", *filter(None, map(bits_warning, comparisons[:3]))]), blocks
    )


def checkpoints(analyses: Sequence[Analysis], comparisons: Sequence[Comparison]) -> Answer:
    """`analyses` are in training order, and `comparisons` are against the first."""
    against = {comparison.other.label: comparison for comparison in comparisons}
    rows: Rows = []
    for analysis in analyses:
        own = [estimate(analysis, measure) for measure in CURVE_MEASURES]
        figures = [
            Entry(f"{e.mean:{style}}", interval(e.low, e.high, style).replace(" to ", "-"))
            for e, style in zip(own, (".1f", ".3f", ".3f"), strict=True)
        ]
        step, comparison = analysis.info["step"], against.get(analysis.label)
        changes = (
            [
                own._replace(detail="")
                for own in (change(comparison.overall), bits_change(comparison, comparison.overall))
            ]
            if comparison
            else ["", ""]
        )
        rows.append([model_entry(analysis), "-" if step is None else str(step), *figures, *changes])
    header: list[Entry | str] = [
        "run",
        "step",
        "accuracy",
        Entry("gold", "probability"),
        Entry("bits", "per byte"),
    ]
    header += [Entry("accuracy", "change"), Entry("bits", "change")]
    note = (
        f"On {_scope(analyses[0])}, with 95% intervals. Changes "
        f"are from the first row. {SMOOTH_NOTE}"
    )
    table = Table("steps", "Each step", header, rows, note, minor=(1, 3))
    sentence = (
        comparison_sentence(comparisons[-1]) if comparisons else "These checkpoints share no cell."
    )
    return Answer(sentence, [*curve_figure(curve_points(analyses), [MEAN]), table])
