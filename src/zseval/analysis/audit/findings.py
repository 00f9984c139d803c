"""The questions to check: what in a user's own file could make its score mislead."""

from collections.abc import Sequence

import numpy as np

from zseval.analysis.audit.questions import (
    Finding,
    Question,
    QuestionFile,
    first_few,
    places_in_words,
)
from zseval.analysis.audit.shortcuts import shortcut_findings
from zseval.analysis.run.analysis import Analysis
from zseval.grouping import grouped
from zseval.kinds.measure import ACCURACY
from zseval.plans.plan import Plan
from zseval.prompts.schema import BenchmarkInfo
from zseval.tasks.repeats import comparable_text, question_key
from zseval.types import CHOICE_KINDS

MOST_LEADS = 10
_MOST_REPEATS_NAMED = 3
_MOST_CHARACTERS_NAMED = 12


def audit_plan(plan: Plan) -> list[Finding]:
    """Make the checks that need no model."""
    findings = []
    for benchmark in filter(_is_users_quiz, plan.info.benchmarks):
        findings += _audit_file(QuestionFile(benchmark, plan.items), [])
    return findings


def audit_runs(analyses: Sequence[Analysis]) -> list[Finding]:
    """Make every check, once for each file however many of the runs scored it."""
    runs_by_file: dict[tuple[object, ...], list[Analysis]] = {}
    files = {}
    for analysis in analyses:
        for benchmark in filter(_is_users_quiz, analysis.info.plan.benchmarks):
            items = analysis.cells_by_benchmark[benchmark.name][0].items
            key = (benchmark.name, *items["item"].to_pylist(), *items["item_hash"].to_pylist())
            runs_by_file.setdefault(key, []).append(analysis)
            if key not in files:
                files[key] = QuestionFile(benchmark, analysis.record.items)
    findings = []
    for key, runs in runs_by_file.items():
        findings += _audit_file(files[key], runs)
    return findings


def _is_users_quiz(benchmark: BenchmarkInfo) -> bool:
    return benchmark.is_users_own and benchmark.item_kind in CHOICE_KINDS


def _audit_file(file: QuestionFile, analyses: Sequence[Analysis]) -> list[Finding]:
    return [
        *_repeats(file),
        *_unreadable_options(file, analyses),
        *shortcut_findings(file, analyses),
        *_doubtful_keys(file, analyses),
    ]


def _repeats(file: QuestionFile) -> list[Finding]:
    """Find the rows that ask the same question, first those that disagree on its answer."""
    disagreeing = []
    agreeing = []
    for rows in grouped(file.rows, lambda row: question_key(row.item)).values():
        answers = {comparable_text(row.item.options[row.item.gold]) for row in rows}
        if len(answers) > 1:
            disagreeing.append(rows)
        elif len(rows) > 1:
            agreeing.append(rows)
    findings = []
    if disagreeing:
        findings.append(_repeats_finding(file, disagreeing, " with different right answers"))
    if agreeing:
        findings.append(_repeats_finding(file, agreeing, ""))
    return findings


def _repeats_finding(file: QuestionFile, repeats: list[list[Question]], how: str) -> Finding:
    subject = "1 question is" if len(repeats) == 1 else f"{len(repeats):,} questions are"
    places = [places_in_words(rows) for rows in repeats[:_MOST_REPEATS_NAMED]]
    if len(repeats) > len(places):
        places.append("and others")
    message = (
        f"In {file.name}, {subject} repeated{how} ({'; '.join(places)}). Keep each question once."
    )
    return Finding(file.name, "repeats", [row for rows in repeats for row in rows], message)


def _unreadable_options(file: QuestionFile, analyses: Sequence[Analysis]) -> list[Finding]:
    """Report the options that a model cannot tell apart. Models that agree share a finding."""
    labels_by_fault: dict[tuple[frozenset[int], str], list[str]] = {}
    for analysis in analyses:
        for unreadable in analysis.info.unreadable_options:
            if unreadable.benchmark == file.name:
                fault = (frozenset(unreadable.items), unreadable.characters)
                labels_by_fault.setdefault(fault, []).append(analysis.label)

    findings = []
    for (positions, characters), labels in labels_by_fault.items():
        questions = [row for row in file.rows if row.position in positions]
        named = first_few([repr(character) for character in characters], _MOST_CHARACTERS_NAMED)
        message = (
            f"In {file.name}, the tokenizer of {first_few(labels)} gives different options the "
            f"same tokens ({places_in_words(questions)}), so the choice between them is luck. They "
            f"differ only in {named}. Write them with other characters, or use another model."
        )
        findings.append(Finding(file.name, "unreadable-options", questions, message))
    return findings


def _doubtful_keys(file: QuestionFile, analyses: Sequence[Analysis]) -> list[Finding]:
    """Offer the questions on which all models that beat chance prefer the same wrong option."""
    if len(analyses) < 2 or not file.choices:
        return []
    cells = [
        next(cell for cell in analysis.choice_cells if cell.benchmark.name == file.name)
        for analysis in analyses
    ]
    cells = [cell for cell in cells if ACCURACY.estimate([cell]).low > cell.chance]
    if len(cells) < 2:
        return []

    first = cells[0]
    rows = np.arange(len(first))
    is_doubtful = first.predictions != first.gold
    margins = np.zeros(len(first))
    for cell in cells:
        is_doubtful &= (cell.predictions == first.predictions) & ~cell.is_tied
        margins += cell.probabilities[rows, first.predictions] - cell.probabilities[rows, cell.gold]
    widest = sorted(np.flatnonzero(is_doubtful), key=lambda row: -margins[row])[:MOST_LEADS]
    if not widest:
        return []

    by_position = {question.position: question for question in file.rows}
    questions = [by_position[first.items["item"][row].as_py()] for row in widest]
    preferences = []
    for question, row in zip(questions, widest, strict=True):
        preferred = question.item.options[first.predictions[row]]
        shortened = preferred if len(preferred) <= 30 else f"{preferred[:29]}…"
        preferences.append(f"“{shortened}” on {places_in_words([question])}")
    message = (
        f"In {file.name}, the {len(cells)} models that beat chance agree on an option that is "
        f"marked wrong: {first_few(preferences, MOST_LEADS)}. Such a question may just be hard, "
        "but see whether its marked answer is right."
    )
    return [Finding(file.name, "doubtful-keys", questions, message, is_lead=True)]
