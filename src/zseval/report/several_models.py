"""The answer for several models: two against each other, many against a base, or a ranking."""

from collections.abc import Sequence

from zseval.analysis.changes import Change
from zseval.analysis.comparison import Comparison, ModelPair
from zseval.analysis.measures import ACCURACY, BITS_PER_BYTE
from zseval.grouping import grouped
from zseval.report import perplexities, perplexity_tables, phrases
from zseval.report.document import Answer, Block
from zseval.report.model_tables import (
    accuracy_table,
    differences_tables,
    pair_table,
    wordings_ahead_tables,
)
from zseval.report.phrases import accuracy, counted, joined, listed, scope, signed
from zseval.stats.verdicts import Verdict


def two_models(comparison: Comparison) -> Answer:
    (pair,) = comparison.pairs
    blocks: list[Block] = []
    if pair.columns:
        blocks += [pair_table(comparison, pair), *wordings_ahead_tables(pair)]
    blocks += perplexity_tables.changes_tables([pair])
    # These tables also show what only one of the two has.
    if len(pair.columns) < len(comparison.columns):
        blocks.append(accuracy_table(comparison))
    if len(pair.all_columns) < len(comparison.all_columns):
        blocks += perplexity_tables.side_by_side_tables(comparison)
    return Answer(pair_sentences(pair), blocks)


def pair_sentences(pair: ModelPair) -> str:
    on_accuracy = _accuracy_sentences(pair) if pair.columns else ""
    return joined([on_accuracy, perplexities.of_a_pair(pair, pair.base.label, pair.other.label)])


def _accuracy_sentences(pair: ModelPair) -> str:
    change = pair.overall(ACCURACY)
    base = pair.base.label
    other = pair.other.label
    test = change.test
    before = accuracy(change.base_cells)
    after = accuracy(change.other_cells)
    items = counted(change.n, "item")
    if test.is_significant:
        more_or_less = "more" if test.verdict == Verdict.BETTER else "less"
        opening = (
            f"{other} is significantly {more_or_less} accurate than {base}: {after} against "
            f"{before} {scope(change.base_cells)} ({phrases.points(test)}, on {items})."
        )
    else:
        opening = (
            f"{other} scores {after} and {base} {before} {scope(change.base_cells)}. {items} "
            f"cannot tell them apart on accuracy ({phrases.points(test)})."
        )
    return joined(
        [
            opening,
            phrases.why_interval_and_verdict_differ(test),
            benchmarks_that_differ(pair),
            bits_sentence(other, pair.overall_bits),
        ]
    )


def benchmarks_that_differ(pair: ModelPair) -> str:
    """Name the benchmarks whose own significant verdict is not the mean's."""
    overall = pair.overall(ACCURACY)
    sentences = []
    for verdict, more_or_less in ((Verdict.BETTER, "more"), (Verdict.WORSE, "less")):
        names = [
            f"{phrases.benchmark_name(change.base_cells)} "
            f"({signed(change.difference.value)} points)"
            for change in pair.headlines(ACCURACY)
            if change.test.verdict == verdict
        ]
        if names and verdict != overall.test.verdict:
            relation = f"significantly {more_or_less} accurate"
            sentences.append(f"On {listed(names)}, {overall.other_name} is {relation}.")
    return joined(sentences)


def bits_sentence(subject: str, bits: Change | None) -> str:
    """Say whether the right answers became more likely as text, whatever the other options did."""
    if bits is None or bits.in_percent is None:
        return ""
    if not bits.test.is_significant:
        return (
            "There is no significant difference in how well the right answers' text is predicted "
            f"({signed(bits.in_percent.value)}% in bits per byte)."
        )
    is_better = bits.test.verdict == Verdict.BETTER
    return (
        f"{subject} predicts the right answers' text significantly "
        f"{'better' if is_better else 'worse'}: it needs {abs(bits.in_percent.value):.1f}% "
        f"{'fewer' if is_better else 'more'} bits per byte."
    )


def _is_or_are(names: Sequence[str]) -> str:
    return f"{listed(names)} {'are' if len(names) > 1 else 'is'}"


def _hidden_losses(comparison: Comparison) -> str:
    """Name the models whose loss the verdict on their mean accuracy would hide."""
    on_a_benchmark = []
    in_bits = []
    for pair in comparison.accuracy_pairs:
        if pair.overall(ACCURACY).test.verdict == Verdict.WORSE:
            continue
        if any(change.test.verdict == Verdict.WORSE for change in pair.headlines(ACCURACY)):
            on_a_benchmark.append(pair.other.label)
        bits = pair.overall_bits
        if bits is None:
            continue
        rise = bits.in_percent.value if bits.in_percent else 0.0
        if bits.test.verdict == Verdict.WORSE and rise > (BITS_PER_BYTE.max_rise or 0):
            in_bits.append(f"{pair.other.label} ({signed(rise)}%)")
    base = comparison.analyses[0].label
    sentences = []
    if on_a_benchmark:
        sentences.append(
            f"On at least one benchmark, {_is_or_are(on_a_benchmark)} significantly less accurate "
            f"than {base}."
        )
    if in_bits:
        sentences.append(
            f"The right answers need significantly more bits per byte for {listed(in_bits)} than "
            f"for {base}."
        )
    return joined(sentences)


def _tables(comparison: Comparison) -> list[Block]:
    tables: list[Block] = []
    if comparison.columns:
        tables += [accuracy_table(comparison), *differences_tables(comparison)]
    return [*tables, *perplexity_tables.side_by_side_tables(comparison)]


def against_a_base(comparison: Comparison) -> Answer:
    """Say of every other model how it stands to the first."""
    predicates = {
        Verdict.WORSE: "significantly less accurate",
        Verdict.BETTER: "significantly more accurate",
        Verdict.NOT_SIGNIFICANT: "not significantly different",
    }
    sentences = []
    # Models that share other benchmarks with the base have another mean, and so their own sentence.
    for pairs in grouped(comparison.accuracy_pairs, lambda pair: tuple(pair.columns)).values():
        changes = [pair.overall(ACCURACY) for pair in pairs]
        clauses = []
        for verdict, predicate in predicates.items():
            names = [
                f"{change.other_cells[0].model} ({accuracy(change.other_cells)})"
                for change in changes
                if change.test.verdict == verdict
            ]
            if names:
                clauses.append(f"{_is_or_are(names)} {predicate}")
        base = changes[0].base_cells
        sentences.append(
            f"Against {base[0].model}, which scores {accuracy(base)} {scope(base)}, "
            f"{'; '.join(clauses)}."
        )
    sentences += [_hidden_losses(comparison), perplexities.against_a_base(comparison)]
    return Answer(joined(sentences), _tables(comparison))


def ranking(comparison: Comparison) -> Answer:
    """Say which model is best, and which are not significantly behind it."""
    best, close, behind = comparison.standing
    if not comparison.mean_columns:
        reason = "These runs share no items under the same prompt and rule, so they are not ranked."
        return Answer(perplexities.against_a_base(comparison) or reason, _tables(comparison))

    def with_figures(labels: Sequence[str]) -> list[str]:
        return [f"{label} ({accuracy(comparison.mean_cells(label))})" for label in labels]

    cells = comparison.mean_cells(best[0])
    verb = "tie for the highest score" if len(best) > 1 else "scores highest"
    sentences = [f"{listed(best)} {verb}, with {accuracy(cells)} {scope(cells)}."]
    if close:
        sentences.append(f"{_is_or_are(with_figures(close))} not significantly behind.")
    if behind:
        sentences.append(f"{_is_or_are(with_figures(behind))} significantly behind.")
    unranked = [a.label for a in comparison.analyses if a.label not in (*best, *close, *behind)]
    if unranked:
        sentences.append(f"{_is_or_are(unranked)} not ranked, for lack of the same items.")
    sentences += [_hidden_losses(comparison), perplexities.against_a_base(comparison)]
    return Answer(joined(sentences), _tables(comparison))
