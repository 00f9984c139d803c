"""The answer for one model, or for the seeds of one recipe."""

from collections.abc import Sequence

from zseval.analysis.changes import Result
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.systems import System
from zseval.analysis.summaries.summary import Summary
from zseval.names import counted
from zseval.report.document import Answer
from zseval.report.phrases import capitalised, clauses_joined, figure, interval, items_of, number
from zseval.report.tables.seeds import means_table
from zseval.report.tables.systems import has_many_benchmarks, headlines_table, summaries_table


def answer(comparison: Comparison) -> Answer:
    (system,) = comparison.systems
    if not comparison.summaries:
        return Answer(f"{system.name} has no figure that is a mean over its items.", [])
    first, *others = comparison.summaries
    sentences = [
        result_sentence(system, first),
        _range_of_seeds(system.result(first.measure, first.columns)),
        chance_sentence(system, first),
        other_results_sentence(system, others),
    ]
    table = headlines_table(comparison)
    if comparison.has_seeds:
        table = means_table(comparison)
    elif has_many_benchmarks(comparison):
        table = summaries_table(comparison, [], "summaries")
    return Answer.of(sentences, [table])


def at_its_step(system: System) -> str:
    """A model's label says its step, and the name of a training or a recipe does not."""
    if not system.is_a_training or system.step is None:
        return ""
    first_step = min(system.runs[0].earlier_steps, default=None)
    if first_step is None:
        return f" at step {system.step:,}"
    return f" over steps {first_step:,} to {system.step:,}"


def name_among(comparison: Comparison, system: System) -> str:
    """Give a system's name, with its step where the systems are judged at different ones."""
    return system.name if shared_moment(comparison) else system.name + at_its_step(system)


def shared_moment(comparison: Comparison) -> str:
    moments = set(map(at_its_step, comparison.systems))
    return moments.pop() if len(moments) == 1 else ""


def result_sentence(system: System, summary: Summary) -> str:
    result = system.result(summary.measure, summary.columns)
    facts = []
    if bounds := interval(result.estimate, summary.measure.decimals):
        facts.append(f"95% interval {bounds}")

    if result.is_a_count and not at_its_step(system):
        (cell,) = result.cells
        right = f"{int(cell.correct.sum()):,} of {counted(len(cell), 'question')} right"
        return f"{system.name} gets {right} {summary.place}: {figure(result)} ({facts[0]})."

    facts.append(f"on {items_of(result.cells)}")
    if result.has_seeds:
        facts[-1] = f"with {len(system.runs)} seeds {facts[-1]}"
    beside = [
        f", and {figure(system.result(measure, summary.columns))} {measure.unit}"
        for measure in summary.measures_beside
        if system.has(measure, summary.columns)
    ]
    return (
        f"{capitalised(summary.place)}, {system.name} scores {figure(result)} {summary.unit}"
        f"{at_its_step(system)} ({', '.join(facts)}){''.join(beside)}."
    )


def _range_of_seeds(result: Result) -> str:
    if not result.has_seeds:
        return ""
    lowest, highest = (
        number(pick(result.seed_values), result.measure.decimals) + result.measure.sign
        for pick in (min, max)
    )
    return f"Its seeds range from {lowest} to {highest}."


def chance_sentence(system: System, summary: Summary) -> str:
    result = system.result(summary.measure, summary.columns)
    if not result.chance:  # a target cannot be guessed
        return ""
    relation = "not significantly different from"
    if result.is_above_chance:
        relation = "significantly above"
    elif result.estimate.high < result.chance:
        relation = "significantly below"
    return f"That is {relation} chance, which is {result.chance:.1f}%."


def other_results_sentence(system: System, summaries: Sequence[Summary]) -> str:
    clauses = [
        f"{figure(system.result(summary.measure, summary.columns))} {summary.unit} {summary.place}"
        for summary in summaries
        if system.has(summary.measure, summary.columns)
    ]
    return f"It also scores {clauses_joined(clauses)}." if clauses else ""
