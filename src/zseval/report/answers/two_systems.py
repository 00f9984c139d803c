"""The answer for two models, two recipes, or two checkpoints."""

from collections import defaultdict
from collections.abc import Sequence

from zseval.analysis.changes import Change
from zseval.analysis.compare.columns import headline_spots, with_accuracy
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.pairs import Pair
from zseval.analysis.summaries.summary import Summary
from zseval.kinds.loss import LOSS
from zseval.kinds.measure import ACCURACY
from zseval.report.answers.one_system import at_its_step, name_among
from zseval.report.document import Answer, Block, Side
from zseval.report.phrases import (
    VERDICT_WORDS,
    amount,
    capitalised,
    change_in_words,
    clauses_joined,
    evidence,
    figure,
    listed,
    smallest_gap_found,
    why_interval_and_verdict_differ,
)
from zseval.report.tables.pair import pair_table, wordings_ahead_tables
from zseval.report.tables.systems import headlines_table
from zseval.stats.verdicts import Verdict

_RELATIONS = {
    Verdict.BETTER: "significantly better than",
    Verdict.WORSE: "significantly worse than",
    Verdict.NOT_SIGNIFICANT: "not significantly different from",
}


def answer(comparison: Comparison) -> Answer:
    (pair,) = comparison.pairs
    blocks: list[Block] = [pair_table(comparison, pair), *wordings_ahead_tables(pair)]
    if comparison.shared_columns != comparison.columns:  # it also shows what only one of them has
        blocks.append(headlines_table(comparison))
    names = [name_among(comparison, system) for system in (pair.base, pair.other)]
    sentences = pair_sentences(comparison, pair, *names)
    if (earlier := comparison.at_shared_step) and earlier.summaries:
        summary = leading_summary(earlier, earlier.pairs)
        sentences.insert(
            1, verdict_sentence(earlier.pairs[0], summary, pair.base.name, pair.other.name)
        )
    return Answer.of(sentences, blocks, sides_of(comparison, pair))


def sides_of(comparison: Comparison, pair: Pair) -> tuple[Side, Side]:
    """Give each system's run. Of a recipe, that is the seed in the middle."""
    sides = []
    for system in (pair.base, pair.other):
        labels = system.labels
        if columns := with_accuracy(comparison.shared_columns):
            accuracies = dict(
                zip(labels, system.result(ACCURACY, columns).seed_values, strict=True)
            )
            labels = sorted(labels, key=accuracies.__getitem__)
        sides.append(Side(labels[len(labels) // 2]))
    return sides[0], sides[1]


def leading_summary(comparison: Comparison, pairs: Sequence[Pair]) -> Summary:
    """Pick the summary in which most pairs differ significantly. Of equals, the first is picked."""

    def differing_count(summary: Summary) -> tuple[int, int]:
        changes = [change for pair in pairs if (change := pair.change_in(summary))]
        return sum(change.test.is_significant for change in changes), len(changes)

    return max(comparison.summaries, key=differing_count)


def pair_sentences(comparison: Comparison, pair: Pair, base: str, other: str) -> list[str]:
    """Say all that there is to say of a pair, under these names, the most important first."""
    if not comparison.summaries:
        return [f"{base} and {other} have no figure that is a mean over their items."]
    leading = leading_summary(comparison, [pair])
    change = pair.change_in(leading)
    others = [summary for summary in comparison.summaries if summary is not leading]
    sentences = [
        verdict_sentence(pair, leading, base, other),
        doubt_sentence(change) if change else "",
        _other_summaries_sentence(pair, others, other),
        bits_sentence(comparison, pair, other),
        *(_loss_sentence(change, other) for change in pair.headlines(LOSS)),
    ]
    for summary in comparison.summaries:
        sentences += [
            exceptions_sentence(pair, summary, other),
            _other_forms_sentence(pair, summary),
        ]
    return sentences


def verdict_sentence(pair: Pair, summary: Summary, base: str, other: str) -> str:
    opening = capitalised(summary.place)
    if at_its_step(pair.base) == at_its_step(pair.other):
        opening += at_its_step(pair.base)
    change = pair.change_in(summary)
    if change is None or (not change.difference.has_interval and not change.test.is_significant):
        return _untested_sentence(pair, summary, opening, base, other)
    preposition = "with" if change.has_seeds else "on"
    return (
        f"{opening}, {other} is {_RELATIONS[change.verdict]} {base}: "
        f"{figure(change.other)} against "
        f"{figure(change.base)} {summary.unit} ({change_in_words(change)}, {preposition} "
        f"{evidence(change)})."
    )


def _untested_sentence(pair: Pair, summary: Summary, opening: str, base: str, other: str) -> str:
    reason = "there is too little data"
    if pair.change_in(summary) is None:
        reason = pair.why_not_tested(summary.measure, headline_spots(summary.columns)[0]) or reason
    figures = ""
    if all(system.has(summary.measure, summary.columns) for system in (pair.base, pair.other)):
        after = figure(pair.other.result(summary.measure, summary.columns))
        before = figure(pair.base.result(summary.measure, summary.columns))
        figures = f" ({after} against {before} {summary.unit})"
    return f"{opening}, {other} is not tested against {base}{figures}, because {reason}."


def doubt_sentence(change: Change) -> str:
    """Say why the interval seems to disagree with the verdict, or what the test could not find."""
    if explanation := why_interval_and_verdict_differ(change.test):
        return explanation
    if change.test.is_significant or change.difference.standard_error == 0:
        return ""
    gap = smallest_gap_found(change)
    verb = "is" if change.n == 1 and not change.has_seeds else "are"
    purpose = f"find a gap under {gap}" if gap else "tell them apart"
    return f"{evidence(change)} {verb} too few to {purpose}."


def _other_summaries_sentence(pair: Pair, summaries: Sequence[Summary], other: str) -> str:
    places_by_words: dict[str, list[str]] = defaultdict(list)
    for summary in summaries:
        change = pair.change_in(summary)
        if change is None:
            places_by_words["not tested"].append(summary.scope)
        else:
            figures = f"{figure(change.other)} against {figure(change.base)} {summary.unit}"
            places_by_words[VERDICT_WORDS[change.verdict]].append(f"{summary.scope} ({figures})")
    clauses = [f"{words} {listed(places)}" for words, places in places_by_words.items()]
    return f"{other} is {clauses_joined(clauses)}." if clauses else ""


def bits_sentence(comparison: Comparison, pair: Pair, other: str) -> str:
    """Say whether the right answers became more likely as text, whatever the other options did."""
    summary = comparison.bits_summary
    change = pair.change_in(summary) if summary else None
    if change is None:
        return ""
    if not change.test.is_significant:
        return (
            "There is no significant difference in how well the right answers' text is predicted "
            f"({amount(change)} in bits per byte)."
        )
    return (
        f"{other} predicts the right answers' text {VERDICT_WORDS[change.verdict]} "
        f"({amount(change)} in bits per byte)."
    )


def _loss_sentence(change: Change, other: str) -> str:
    verdict = f"which is {VERDICT_WORDS[change.verdict]}" if change.is_tested else "with no test"
    return (
        f"In the trainer's {change.cells[0].benchmark.title} loss, {other} has "
        f"{figure(change.other)} against {figure(change.base)}, {verdict}."
    )


def exceptions_sentence(pair: Pair, summary: Summary, other: str) -> str:
    """Name the benchmarks of a summary whose own significant verdict is not the summary's."""
    overall = pair.change_in(summary)
    if overall is None or not overall.is_mean:
        return ""
    places_by_verdict: dict[Verdict, list[str]] = defaultdict(list)
    for column in summary.columns:
        change = pair.change(column.first.main_measure, [column])
        if change and change.test.is_significant and change.verdict != overall.verdict:
            title = column.first.benchmark.title
            places_by_verdict[change.verdict].append(f"{title} ({amount(change)})")
    clauses = [
        f"{VERDICT_WORDS[verdict]} on {listed(places)}"
        for verdict, places in places_by_verdict.items()
    ]
    return f"Benchmark by benchmark, {other} is {clauses_joined(clauses)}." if clauses else ""


def _other_forms_sentence(pair: Pair, summary: Summary) -> str:
    """Speak of another form of the same figure only if it has another verdict."""
    usual = pair.change_in(summary)
    for measure in summary.other_forms:
        change = pair.change(measure, summary.columns)
        if usual and change and change.verdict != usual.verdict:
            verdict = "significant" if change.test.is_significant else "not significant"
            return (
                f"{capitalised(measure.unit)}, the change is {verdict} ({change_in_words(change)})."
            )
    return ""
