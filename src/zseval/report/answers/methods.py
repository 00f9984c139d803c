"""The answer for a run that compares methods. What it holds tells which question its user asked."""

from zseval.analysis.compare.columns import with_accuracy
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.run.analysis import Analysis
from zseval.analysis.run.best_method import Best
from zseval.analysis.summaries.summary import plain_summary, scope_of
from zseval.kinds.measure import ACCURACY
from zseval.names import counted
from zseval.report import phrases
from zseval.report.answers import study, wordings
from zseval.report.answers.one_system import (
    chance_sentence,
    other_results_sentence,
    result_sentence,
)
from zseval.report.document import Answer, Sentences, Side
from zseval.report.phrases import accuracy
from zseval.report.tables.methods import SIDE_BY_SIDE, methods_table
from zseval.report.tables.systems import headlines_table
from zseval.report.vocabulary import method_in_words, method_title
from zseval.stats.verdicts import Verdict


def answer(comparison: Comparison) -> Answer:
    (system,) = comparison.systems
    (analysis,) = system.runs
    of_methods = plain_summary(ACCURACY, with_accuracy(comparison.columns))
    others = [summary for summary in comparison.summaries if summary.measure is not ACCURACY]
    on_the_others = other_results_sentence(system, others)
    further_tables = [headlines_table(comparison)] if others else []

    if analysis.prompt_spreads:
        sentences, blocks, sides = wordings.answer(analysis)
        return Answer.of([*sentences, on_the_others], [*blocks, *further_tables], sides)
    table = methods_table(analysis)
    is_users_quiz = all(cell.benchmark.is_users_own for cell in analysis.accuracy_headlines)
    is_only_the_study = all(cell.role for cell in analysis.accuracy_cells)
    if analysis.effects.per_benchmark and is_only_the_study and not is_users_quiz:
        sentence, sides = study.first_sentence(analysis)
        questions = Sentences(study.questions(analysis, study.MAIN_EFFECTS))
        return Answer.of([sentence, on_the_others], [table, questions, *further_tables], sides)

    score = [result_sentence(system, of_methods), chance_sentence(system, of_methods)]
    sentences, best = _better_methods(analysis)
    sides = (Side(analysis.label), Side(analysis.label, best.cell.method)) if best else None
    return Answer.of([*score, *sentences, on_the_others], [table, *further_tables], sides)


def _expected_on_new_questions(best: Best) -> str:
    """Warn that the best of many is too high. Among a few, the bias is too small to mention."""
    if best.candidates <= SIDE_BY_SIDE:
        return ""
    return (
        f"As “{method_title(best.cell)}” was picked from {best.candidates}, expect about "
        f"{best.held_out:.0f}% from it on new questions."
    )


def _better_methods(analysis: Analysis) -> tuple[list[str], Best | None]:
    """Say whether another way of asking beats the one that the score is for, and give that one."""
    first_methods = {method_in_words(cell) for cell in analysis.accuracy_headlines}
    usual = first_methods.pop() if len(first_methods) == 1 else "each benchmark's first method"
    gains = [(best, best.gain.test) for best in analysis.best if best.gain]
    if not gains:
        return [f"The score is with {usual}, and no other way of asking does better."], None
    significant = [(best, test) for best, test in gains if test.verdict == Verdict.BETTER]
    best, test = max(significant or gains, key=lambda gain: gain[1].difference.value)
    method = f"“{method_title(best.cell)}”"
    figures = f"{scope_of([best.cell])}, with {accuracy([best.cell])}"
    if significant:
        verdict = f"{method} does significantly better {figures} ({phrases.points(test)})."
    else:
        items = counted(len(best.cell), "item")
        verdict = (
            f"{method} scores higher {figures}, but on {items} that may be luck "
            f"({phrases.points(test)})."
        )
    others = [other.cell.benchmark.title for other, _ in significant if other is not best]
    sentences = [
        f"The score is with {usual}.",
        verdict,
        phrases.why_interval_and_verdict_differ(test),
        _expected_on_new_questions(best),
        f"There is a significant gain on {phrases.listed(others)} too." if others else "",
    ]
    return sentences, best
