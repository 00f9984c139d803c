"""The answer for three systems or more: each against a base, or all ranked."""

from collections.abc import Sequence

from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.pairs import Pair
from zseval.analysis.compare.systems import System
from zseval.analysis.summaries.summary import Summary
from zseval.kinds.measure import ACCURACY
from zseval.report.answers.one_system import name_among, shared_moment
from zseval.report.answers.two_systems import leading_summary, sides_of
from zseval.report.document import Answer, Block
from zseval.report.phrases import (
    VERDICT_WORDS,
    amount,
    capitalised,
    change_in_words,
    clauses_joined,
    evidence,
    figure,
    is_or_are,
    items_of,
    listed,
    smallest_gap_found,
)
from zseval.report.tables.recipes import ranking_summary, recipes_tables
from zseval.report.tables.systems import (
    differences_table,
    has_many_benchmarks,
    headlines_table,
    summaries_table,
)
from zseval.stats.verdicts import Verdict


def _tables(comparison: Comparison) -> list[Block]:
    if comparison.has_seeds:
        return [*recipes_tables(comparison)]
    if has_many_benchmarks(comparison):
        return [summaries_table(comparison, comparison.pairs, "summaries")]
    return [headlines_table(comparison), differences_table(comparison, comparison.pairs)]


def _opening(comparison: Comparison, summary: Summary) -> str:
    return f"{capitalised(summary.place)}{shared_moment(comparison)}"


def _verdicts(comparison: Comparison, summary: Summary, shows_changes: bool = False) -> str:
    """Write "a (20.0%) and b (25.0%) are significantly worse, and c (61.0%) is not ..."."""
    names_by_words: dict[str, list[str]] = {words: [] for words in VERDICT_WORDS.values()}
    for pair in comparison.pairs:
        change = pair.change_in(summary)
        name = name_among(comparison, pair.other)
        if change is None:
            names_by_words.setdefault("not tested", []).append(name)
        else:
            shown = amount(change) if shows_changes else figure(change.other)
            names_by_words[VERDICT_WORDS[change.verdict]].append(f"{name} ({shown})")
    clauses = [f"{is_or_are(names)} {words}" for words, names in names_by_words.items() if names]
    return ", and ".join(clauses)


def _significant_in(pairs: Sequence[Pair], summary: Summary) -> set[tuple[str, Verdict]]:
    changes = [change for pair in pairs if (change := pair.change_in(summary))]
    return {(change.other.name, change.verdict) for change in changes if change.test.is_significant}


def _bits_clause(comparison: Comparison, leading: Summary) -> str:
    """Give the verdicts in the right answers' bits, if they show what the leading ones do not."""
    bits = comparison.bits_summary
    pairs = comparison.pairs
    if bits is None or _significant_in(pairs, bits) <= _significant_in(pairs, leading):
        return ""
    return f"in {bits.unit}, {_verdicts(comparison, bits, shows_changes=True)}"


def _hidden_losses(comparison: Comparison) -> str:
    """Name the systems that lose on one benchmark, and in no summary."""
    names = [
        pair.other.name
        for pair in comparison.pairs
        if any(change.verdict is Verdict.WORSE for change in pair.headlines(ACCURACY))
        and not any(change.verdict is Verdict.WORSE for change in pair.summary_changes)
    ]
    if not names:
        return ""
    base = comparison.systems[0].name
    return f"On at least one benchmark, {is_or_are(names)} significantly less accurate than {base}."


def _why_not_significant(pairs: Sequence[Pair], summary: Summary) -> str:
    changes = [change for pair in pairs if (change := pair.change_in(summary))]
    undecided = [change for change in changes if not change.test.is_significant]
    if not undecided:
        return ""
    gap = smallest_gap_found(max(undecided, key=lambda change: change.detectable))
    purpose = f"be sure to find a gap under {gap}" if gap else "tell them apart"
    return f"{evidence(undecided[0])} are too few to {purpose}." if undecided[0].n > 1 else ""


def _at_the_shared_step(comparison: Comparison) -> str:
    earlier = comparison.at_shared_step
    if earlier is None or not earlier.summaries or not earlier.pairs:
        return ""
    base = earlier.systems[0]
    summary = ranking_summary(earlier)
    return (
        f"{_opening(earlier, summary)}, the last that they share, {base.name} has "
        f"{figure(base.result(summary.measure, summary.columns))} {summary.unit}, and against it "
        f"{_verdicts(earlier, summary)}."
    )


def against_a_base(comparison: Comparison) -> Answer:
    """Say of every other system how it stands to the first."""
    pairs = comparison.pairs
    base = comparison.systems[0]
    leading = leading_summary(comparison, pairs)
    first = (
        f"{_opening(comparison, leading)}, against {name_among(comparison, base)} with "
        f"{figure(base.result(leading.measure, leading.columns))} {leading.unit}, "
        f"{_verdicts(comparison, leading)}"
    )
    if bits := _bits_clause(comparison, leading):
        first += f"; {bits}"
    clauses = [
        f"{summary.scope}, {_verdicts(comparison, summary, shows_changes=True)} "
        f"in {summary.measure.title}"
        for summary in comparison.summaries
        if summary is not leading
    ]
    sentences = [
        f"{first}.",
        _at_the_shared_step(comparison),
        f"{capitalised(clauses_joined(clauses))}." if clauses else "",
        _hidden_losses(comparison),
        _why_not_significant(pairs, leading),
    ]
    return Answer.of(sentences, _tables(comparison), sides_of(comparison, pairs[-1]))


def _who_leads(comparison: Comparison, summary: Summary) -> str:
    _, best, _, behind = comparison.standing(summary.measure, summary.columns)
    if not behind:
        return f"{summary.scope}, none is significantly behind the best"
    leaders = is_or_are([system.name for system in best])
    rivals = listed([system.name for system in behind])
    return f"{summary.scope}, {leaders} best, and significantly ahead of {rivals}"


def _of_recipes(comparison: Comparison, summary: Summary) -> list[str]:
    """Say how sure the lead is, how each stands to the base, and how they stood at one step."""
    standing = comparison.standing(summary.measure, summary.columns)
    best, close = standing.best[0], standing.close
    sentences = []
    gap = (
        comparison.change_from(close[0], best, summary.measure, summary.columns) if close else None
    )
    if gap:
        sentences.append(
            f"The lead over {close[0].name} could be noise ({change_in_words(gap)}): "
            f"{evidence(gap)} are too few to tell."
        )
    base = comparison.systems[0]
    if best is not base:
        sentences.append(
            f"Against {base.name}, {_verdicts(comparison, summary, shows_changes=True)}."
        )
    return [*sentences, _at_the_shared_step(comparison)]


def ranking(comparison: Comparison) -> Answer:
    """Say which system is best, and which are not significantly behind it."""
    standings = {s: comparison.standing(s.measure, s.columns) for s in comparison.summaries}
    leading = ranking_summary(comparison)
    _, best, close, behind = standings[leading]

    def figure_of(system: System) -> str:
        return figure(system.result(leading.measure, leading.columns))

    clauses = []
    for systems, words in ((behind, "significantly behind"), (close, "not significantly behind")):
        if systems:
            names = [
                f"{name_among(comparison, system)} ({figure_of(system)})" for system in systems
            ]
            clauses.append(f"{is_or_are(names)} {words}")
    others = [_who_leads(comparison, summary) for summary in standings if summary is not leading]
    bits = _bits_clause(comparison, leading)
    leaders = is_or_are([name_among(comparison, system) for system in best])
    if behind:
        lead = f"{leaders} best"
    elif close:
        lead = f"no gap is significant, but {leaders} ahead"
    else:
        lead = f"{leaders} level"
    sentences = [
        f"{_opening(comparison, leading)}, {lead}, with {figure_of(best[0])} {leading.unit} on "
        f"{items_of(leading.cells)}.",
        f"{', and '.join(clauses)}." if clauses else "",
        *(_of_recipes(comparison, leading) if comparison.has_seeds else ()),
        f"{capitalised(clauses_joined(others))}." if others else "",
        f"Against {comparison.systems[0].name} and {bits}." if bits else "",
        _hidden_losses(comparison),
    ]
    leader = next((pair for pair in comparison.pairs if pair.other in best), comparison.pairs[-1])
    return Answer.of(sentences, _tables(comparison), sides_of(comparison, leader))
