"""Ways to beat chance on a file without reading its questions, and the test of each."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from zseval.analysis.audit.questions import Finding, QuestionFile, places_in_words
from zseval.analysis.run.analysis import Analysis
from zseval.prompts.schema import rows_where
from zseval.stats.estimates import Estimate
from zseval.stats.verdicts import Verdict, judge
from zseval.types import LETTERS, Floats

_NEGLIGIBLE = 1e-30  # chances below this are dropped, which keeps a long file's test quick


class Shortcut(NamedTuple):
    check: str
    subject: str  # of the sentence that reports it
    advice: str
    picks: NDArray[np.bool_]  # (choices, options); of several picks in a row, one is drawn
    tries: int = 1  # how many like it were tried, of which it is the best


def shortcut_findings(file: QuestionFile, analyses: Sequence[Analysis]) -> list[Finding]:
    """Report each shortcut that beats chance significantly. One file's tests are one family."""
    if not file.choices:
        return []
    shortcuts = [*_by_position(file), *_by_length(file)]
    # The models' test has its place in the family even where no model was run, so that
    # `zseval prompts` holds a file to the same standard as `zseval run`.
    family_size = len(shortcuts) + 1
    blind_tries = [shortcut for run in analyses for shortcut in _without_question(file, run)]
    if blind_tries:
        best = min(blind_tries, key=lambda shortcut: _gain_over_chance(file, shortcut).p)
        shortcuts.append(best._replace(tries=len(blind_tries)))

    gains = [_gain_over_chance(file, shortcut) for shortcut in shortcuts]
    tests = judge(gains, family_size=family_size)
    return [
        _finding(file, shortcut)
        for shortcut, test in zip(shortcuts, tests, strict=True)
        if test.verdict == Verdict.BETTER
    ]


def _by_position(file: QuestionFile) -> list[Shortcut]:
    shortcuts = []
    for position in range(file.has_option.shape[1]):
        picks = np.zeros_like(file.has_option)
        picks[:, position] = file.has_option[:, position]
        subject = f"always picking option {LETTERS[position]}"
        advice = "Spread the right answers evenly over the positions."
        shortcuts.append(Shortcut("key-position", subject, advice, picks))
    return shortcuts


def _by_length(file: QuestionFile) -> list[Shortcut]:
    lengths = file.option_lengths
    advice = "Give the right and the wrong options similar lengths."
    return [
        Shortcut("length", "always picking the longest option", advice, _highest(lengths)),
        Shortcut("length", "always picking the shortest option", advice, _highest(-lengths)),
    ]


def _without_question(file: QuestionFile, analysis: Analysis) -> list[Shortcut]:
    """Give the model's picks under each format whose options were scored without the question."""
    scores = rows_where(
        rows_where(analysis.record.scores, "view", "domain"), "benchmark", file.name
    )
    positions = np.array([question.position for question in file.choices])
    scores = scores.filter(np.isin(scores["item"].to_numpy(), positions))
    order = np.argsort(positions)
    advice = "Write wrong options that are as plausible as the right one."
    shortcuts = []
    for format in pc.unique(scores["format"]).to_pylist():
        of_format = rows_where(scores, "format", format)
        rows = order[np.searchsorted(positions, of_format["item"].to_numpy(), sorter=order)]
        logprobs = np.full(file.has_option.shape, np.nan)
        logprobs[rows, of_format["option"].to_numpy()] = of_format["logprob"].to_numpy()
        prompt = format.replace("~", " wording ")
        subject = f"under the {prompt} prompt without the questions, {analysis.label}"
        shortcuts.append(Shortcut("no-question-needed", subject, advice, _highest(logprobs)))
    return shortcuts


def _highest(values: Floats) -> NDArray[np.bool_]:
    return np.asarray(values == np.nanmax(values, axis=1, keepdims=True))


def _hits(file: QuestionFile, shortcut: Shortcut) -> NDArray[np.bool_]:
    """Mark the questions whose right option is among the shortcut's picks."""
    right_options = [question.item.gold for question in file.choices]
    return np.asarray(shortcut.picks[np.arange(len(right_options)), right_options])


def _gain_over_chance(file: QuestionFile, shortcut: Shortcut) -> Estimate:
    """Test the number of hits, one-sided, against right answers that are placed at random."""
    chances = shortcut.picks.sum(1) / file.has_option.sum(1)
    hits = int(_hits(file, shortcut).sum())
    p = min(1.0, shortcut.tries * chance_of_at_least(hits, chances))
    return Estimate(hits - float(chances.sum()), -math.inf, math.inf, math.inf, p)


def chance_of_at_least(hits: int, chances: Floats) -> float:
    """Give the exact chance of this many hits or more, where each try has a chance of its own."""
    # distribution[k] is the chance of `fewest` + k hits among the tries that are counted so far.
    distribution = np.ones(1)
    fewest = int((chances == 1).sum())
    uncertain = chances[(chances > 0) & (chances < 1)]
    for chance, tries in zip(*np.unique(uncertain, return_counts=True), strict=True):
        binomial = _binomial(int(tries), float(chance))
        likely = np.flatnonzero(binomial > _NEGLIGIBLE)
        distribution = np.convolve(distribution, binomial[likely])
        fewest += int(likely[0])
    return min(1.0, float(distribution[max(0, hits - fewest) :].sum()))


def _binomial(tries: int, chance: float) -> Floats:
    """Give the chance of each number of hits, through logs so that nothing overflows."""
    hits = np.arange(tries + 1)
    log_factorials = np.concatenate([[0.0], np.cumsum(np.log(hits[1:]))])
    log_ways = log_factorials[-1] - log_factorials - log_factorials[::-1]
    log_chances = hits * math.log(chance) + (tries - hits) * math.log1p(-chance)
    return np.asarray(np.exp(log_ways + log_chances))


def _finding(file: QuestionFile, shortcut: Shortcut) -> Finding:
    hits = _hits(file, shortcut)
    pick_counts = shortcut.picks.sum(1)
    option_counts = file.has_option.sum(1)
    # A question that lacks the shortcut's option is guessed, which gives chance.
    credit = np.where(pick_counts > 0, hits / np.maximum(pick_counts, 1), 1 / option_counts)
    is_helped = hits & (pick_counts < option_counts)
    questions = [file.choices[row] for row in np.flatnonzero(is_helped)]
    message = (
        f"In {file.name}, {shortcut.subject} scores {credit.mean():.1%}, significantly above "
        f"chance at {(1 / option_counts).mean():.1%} ({places_in_words(questions)}). "
        f"{shortcut.advice}"
    )
    return Finding(file.name, shortcut.check, questions, message)
