"""How much the wording of the prompt matters, and which wording does best."""

from zseval.analysis.run.analysis import Analysis
from zseval.kinds.measure import ACCURACY
from zseval.names import counted
from zseval.report import phrases
from zseval.report.document import Block, Sentences, Side
from zseval.report.figures.study import prompt_figure
from zseval.report.phrases import accuracy
from zseval.report.tables.wordings import notable_wordings_table, spread_table, spread_title
from zseval.report.vocabulary import (
    method_title,
)
from zseval.stats.verdicts import Verdict


def answer(analysis: Analysis) -> tuple[list[str], list[Block], tuple[Side, Side] | None]:
    """Give the sentences, what backs them, and the two sides for the item browser."""
    spreads = analysis.prompt_spreads
    significant = [spread for spread in spreads if spread.test.is_significant]
    widest = max(
        significant or spreads, key=lambda spread: max(spread.accuracies) - min(spread.accuracies)
    )
    figures = (
        f"over {len(widest.cells)} wordings, {analysis.label}'s accuracy on "
        f"{spread_title(widest)} runs "
        f"from {min(widest.accuracies):.1f}% to {max(widest.accuracies):.1f}%"
    )
    items = counted(len(widest.cells[0]), "item")
    if significant:
        sentences = [
            f"The wording matters: {figures}, which is more than luck on {items} explains."
        ]
        if others := [spread_title(spread) for spread in significant if spread is not widest]:
            sentences.append(f"It also matters on {phrases.listed(others)}.")
    else:
        sentences = [
            f"{items} cannot show that the wording matters: {figures}, and luck alone could give "
            "that range."
        ]
    best = next(best for best in analysis.best if best.cell.benchmark is widest.cells[0].benchmark)
    estimate = ACCURACY.estimate([best.cell])
    was_lucky = round(best.held_out) < round(estimate.value)
    expect = "Part of that is luck: expect" if was_lucky else "Expect"
    sentences += [
        f"“{method_title(best.cell)}” did best there, with {accuracy([best.cell])}.",
        f"{expect} about {best.held_out:.0f}% on new questions, give or take "
        f"{(estimate.high - estimate.low) / 2:.0f} points.",
    ]
    blocks: list[Block] = [
        spread_table(analysis),
        Sentences(rule_sentences(analysis)),
        notable_wordings_table(analysis),
        *prompt_figure([analysis]),
    ]
    return sentences, blocks, None  # the browser opens on each benchmark's best


def rule_sentences(analysis: Analysis) -> list[str]:
    """Say where calibration, or any later rule, significantly changes the spread of the first."""
    sentences = []
    for spread in analysis.prompt_spreads:
        if spread.change and spread.change.test.is_significant:
            verb = "narrows" if spread.change.test.verdict == Verdict.BETTER else "widens"
            sentences.append(
                f"On {spread_title(spread)}, that rule significantly {verb} the spread "
                "between wordings, "
                f"from {spread.change.spread_before:.1f} to {spread.spread:.1f} points."
            )
    return sentences
