"""The answer for one model. What the run holds tells which question its user asked."""

from collections.abc import Sequence

from zseval.analysis.best import Best
from zseval.analysis.cells import Cell, is_users_own, item_count, mean_chance
from zseval.analysis.comparison import Comparison
from zseval.analysis.measures import ACCURACY
from zseval.analysis.run_analysis import Analysis
from zseval.report import perplexities, perplexity_tables, phrases, study, wordings
from zseval.report.document import BEST, Answer, Entry, Row, Sentences, Table
from zseval.report.model_tables import accuracy_table
from zseval.report.phrases import accuracy, accuracy_entry, counted, joined
from zseval.report.vocabulary import benchmark_title, flags_of, method_title, terms_explained
from zseval.stats.verdicts import Verdict

SIDE_BY_SIDE = 4  # methods that fit beside each other on a phone


def is_for_reporting(analysis: Analysis) -> bool:
    """Whether the run was made for its main figures, and not to choose among methods."""
    if len(analysis.cells) == len(analysis.headlines):
        return True
    is_study = bool(analysis.effects.per_benchmark or analysis.prompt_spreads)
    is_usual_table = analysis.info.plan.suite is not None or analysis.info.engine == "lm-eval"
    return is_usual_table and not is_study


def answer(analysis: Analysis) -> Answer:
    accuracies = _accuracy_answer(analysis) if analysis.cells else Answer("", [])
    if not any(cell.further_measures for cell in analysis.all_headlines):
        return accuracies
    tables = perplexity_tables.side_by_side_tables(Comparison([analysis]))
    text = joined([accuracies.text, perplexities.of_one_model(analysis)])
    return Answer(text, [*accuracies.blocks, *tables])


def _accuracy_answer(analysis: Analysis) -> Answer:
    if is_for_reporting(analysis):
        return Answer(_score(analysis), [accuracy_table(Comparison([analysis]))])
    if analysis.prompt_spreads:
        return wordings.answer(analysis)
    table = methods_table(analysis)
    is_users_quiz = all(is_users_own(cell.benchmark) for cell in analysis.headlines)
    is_only_the_study = all(cell.role for cell in analysis.cells)
    if analysis.effects.per_benchmark and is_only_the_study and not is_users_quiz:
        questions = Sentences(study.questions(analysis, study.MAIN_EFFECTS))
        return Answer(study.first_sentence(analysis), [table, questions])
    return Answer(joined([_score(analysis), _better_methods(analysis)]), [table])


def _score(analysis: Analysis) -> str:
    """Say what the model scores, and whether that is above chance."""
    cells = analysis.headlines
    estimate = ACCURACY.estimate(cells)
    chance = mean_chance(cells)
    figure = f"{accuracy(cells)} (95% interval {phrases.interval(estimate)})"
    if len(cells) == 1:
        right = f"{int(cells[0].correct.sum()):,} of {counted(len(cells[0]), 'question')} right"
        score = f"{analysis.label} gets {right} {phrases.scope(cells)}: {figure}."
    else:
        items = counted(item_count(cells), "item")
        score = f"{analysis.label} scores {figure} {phrases.scope(cells)}, with {items} in all."
    if chance == 0:  # a target cannot be guessed
        return score
    if estimate.low > chance:
        return f"{score} That is significantly above chance, which is {chance:.1f}%."
    if estimate.high < chance:
        return f"{score} That is significantly below chance, which is {chance:.1f}%."
    return f"{score} That is not significantly different from chance, which is {chance:.1f}%."


def expected_on_new_questions(best: Best) -> str:
    """Warn that the best of many is too high. Among a few, the bias is too small to mention."""
    if best.candidates <= SIDE_BY_SIDE:
        return ""
    return (
        f"As it was picked from {best.candidates}, expect about {best.held_out:.0f}% on new "
        "questions."
    )


def _better_methods(analysis: Analysis) -> str:
    """Say whether another way of asking beats the one that the score is for."""
    first_methods = {method_title(cell) for cell in analysis.headlines}
    usual = (
        f"“{first_methods.pop()}”" if len(first_methods) == 1 else "each benchmark's first method"
    )
    gains = [(best, best.gain.test) for best in analysis.best if best.gain]
    if not gains:
        return f"The figure is for {usual}, and no other way of asking does better."
    significant = [(best, test) for best, test in gains if test.verdict == Verdict.BETTER]
    best, test = max(significant or gains, key=lambda gain: gain[1].difference.value)
    method = f"“{method_title(best.cell)}”"
    figures = f"{phrases.scope([best.cell])}, with {accuracy([best.cell])}"
    if significant:
        verdict = f"{method} does significantly better {figures} ({phrases.points(test)})."
    else:
        items = counted(len(best.cell), "item")
        verdict = (
            f"{method} scores higher {figures}, but on {items} that may be luck "
            f"({phrases.points(test)})."
        )
    others = [
        benchmark_title(other.cell.benchmark) for other, _ in significant if other is not best
    ]
    return joined(
        [
            f"The figure is for {usual}.",
            verdict,
            phrases.why_interval_and_verdict_differ(test),
            expected_on_new_questions(best),
            f"There is a significant gain on {phrases.listed(others)} too." if others else "",
        ]
    )


def _facts(cells: Sequence[Cell]) -> Row:
    return [phrases.benchmark_name(cells), f"{item_count(cells):,}", f"{mean_chance(cells):.1f}"]


def methods_table(analysis: Analysis) -> Table:
    """Show every method if they are few, and otherwise each benchmark's first and best."""
    titles = list(dict.fromkeys(method_title(cell) for cell in analysis.cells))
    if len(titles) > SIDE_BY_SIDE:
        return _first_and_best_table(analysis)
    rows = []
    for cells, best in zip(analysis.cells_by_benchmark.values(), analysis.best, strict=True):
        winners = [best.cell, *best.tied_with]
        entries = {
            method_title(cell): accuracy_entry([cell], BEST if cell in winners else "")
            for cell in cells
        }
        rows.append([*_facts(cells[:1]), *(entries.get(title, "-") for title in titles)])
    if analysis.means:
        entries = {
            method_title(cells[0]): accuracy_entry(cells) for cells in analysis.means.values()
        }
        rows.append([*_facts(analysis.headlines), *(entries.get(title, "-") for title in titles)])
    header = ["Benchmark", "Items", "Chance", *titles]
    note = terms_explained(analysis.cells, [analysis])
    return Table("best", "Accuracy, %", header, rows, note, brief=True)


def _first_and_best_table(analysis: Analysis) -> Table:
    rows = []
    for first, best in zip(analysis.headlines, analysis.best, strict=True):
        name = method_title(best.cell)
        if best.tied_with:
            name += f" ({len(best.tied_with)} more tied)"
        title, items, chance = _facts([first])
        rows.append(
            [
                title,
                Entry(name, flags_of(best.cell)),
                items,
                chance,
                accuracy_entry([first]),
                accuracy_entry([best.cell], BEST),
                phrases.change_entry(best.gain.test) if best.gain else "-",
                f"{best.held_out:.0f}" if best.candidates > SIDE_BY_SIDE else "-",
            ]
        )
    first_methods = {method_title(cell) for cell in analysis.headlines}
    first_title = first_methods.pop() if len(first_methods) == 1 else "First method"
    header = ["Benchmark", "Best method", "Items", "Chance", first_title, "Best", "Gain", "Expect"]
    shown = [*analysis.headlines, *(best.cell for best in analysis.best)]
    note = joined(
        [
            "The best of many methods is partly luck, so Expect is what it should get on new "
            "questions.",
            phrases.significance_note([best.gain.test for best in analysis.best if best.gain]),
            terms_explained(shown, [analysis]),
        ]
    )
    return Table("best", "Accuracy, %", header, rows, note, labels=2, brief=True)
