"""The paper's questions about calibration and the prompt, answered in sentences."""

from collections.abc import Collection

from zseval.analysis.run.analysis import Analysis
from zseval.analysis.study.effects import EffectResult
from zseval.analysis.summaries.summary import scope_of
from zseval.report import phrases
from zseval.report.document import Side
from zseval.report.phrases import accuracy, joined, signed
from zseval.report.vocabulary import EFFECT_WORDS
from zseval.stats.verdicts import Verdict

MAIN_EFFECTS = ("calibration", "prompt", "both-vs-best")


def first_sentence(analysis: Analysis) -> tuple[str, tuple[Side, Side]]:
    """Tell the largest significant gain, or else what calibration does. Give its two sides too."""
    # These are the effects that set one strategy against another.
    simple = [
        result
        for result in analysis.effects.overall.values()
        if len(result.effect.sums) == 1 and len(result.effect.sums[0]) == 2
    ]
    gains = [result for result in simple if result.test.verdict == Verdict.BETTER]
    result = max(gains, key=lambda gain: gain.test.difference.value, default=simple[0])
    with_it, without_it = (result.cells(strategy) for strategy in result.effect.sums[0])
    sides = (Side(analysis.label, without_it[0].method), Side(analysis.label, with_it[0].method))
    subject = EFFECT_WORDS[result.effect.name].subject
    if len(with_it) == len(analysis.accuracy_headlines) > 1:
        what = f"{analysis.label}'s mean accuracy"
    else:
        what = f"{analysis.label}'s accuracy {scope_of(with_it)}"
    if not result.test.is_significant:
        sentence = (
            f"{subject} makes no significant difference to {what}: {accuracy(with_it)} with it, "
            f"and {accuracy(without_it)} without."
        )
        return sentence, sides
    verb = "raises" if result.test.verdict == Verdict.BETTER else "lowers"
    return f"{subject} {verb} {what} from {accuracy(without_it)} to {accuracy(with_it)}.", sides


def _reply(result: EffectResult, analysis: Analysis) -> str:
    test = result.test
    cells = result.first_cells
    figures = phrases.points(test)
    if len(cells) < len(analysis.accuracy_headlines):
        figures = f"{scope_of(cells)}, {figures}"
    if test.verdict == Verdict.BETTER:
        reply = f"Yes: {figures}."
    elif test.verdict == Verdict.WORSE:
        reply = f"No, the result is significantly worse: {figures}."
    elif test.detectable >= 100:
        return f"There are {phrases.TOO_FEW}."
    elif test.difference.high < 0:
        reply = f"No, and the result may be worse: {figures}."
    else:
        reply = f"No significant difference: {figures}."
    return joined([reply, phrases.why_interval_and_verdict_differ(test)])


def _exceptions(overall: EffectResult, analysis: Analysis) -> str:
    """Name the benchmarks whose own significant verdict is not the mean's."""
    sentences = []
    for verdict, noun in ((Verdict.BETTER, "gain"), (Verdict.WORSE, "loss")):
        names = [
            f"{phrases.benchmark_name(result.first_cells)} ({signed(result.test.difference.value)})"
            for result in analysis.effects.per_benchmark
            if result.effect is overall.effect and result.test.verdict == verdict
        ]
        if names and verdict != overall.test.verdict:
            sentences.append(f"There is a significant {noun} on {phrases.listed(names)}.")
    return joined(sentences)


def questions(analysis: Analysis, effects: Collection[str] = tuple(EFFECT_WORDS)) -> list[str]:
    """Ask and answer the question of each effect that the run has."""
    return [
        joined(
            [EFFECT_WORDS[name].question, _reply(result, analysis), _exceptions(result, analysis)]
        )
        for name, result in analysis.effects.overall.items()
        if name in effects
    ]
