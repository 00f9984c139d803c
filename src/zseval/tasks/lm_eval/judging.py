"""Decide how a benchmark of lm-eval's is judged: by zseval's rules, or by the task's own code.

The task's code is tried on made-up scores. That shows, before any model loads, which metrics it
gives and whether their values are numbers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from zseval.tasks.lm_eval.loading import LoadedTasks
from zseval.tasks.lm_eval.metrics import (
    PLAIN_MEANS,
    RULE_OF_METRIC,
    TaskMetric,
    aggregation_of,
    described,
    item_value,
)
from zseval.tasks.lm_eval.pairing import counted_text
from zseval.tasks.lm_eval.questions import Question
from zseval.types import OWN_METRIC, TARGET, TEXT

_MADE_UP_LOGPROB = -1.0
_AGGREGATION_OF_TEXTS = {
    "word_perplexity": "weighted_perplexity",
    "byte_perplexity": "weighted_perplexity",
    "bits_per_byte": "bits_per_byte",
}
_AGGREGATION_OF_TARGETS = {"acc": "mean", "perplexity": "perplexity"}


class Judging(NamedTuple):
    item_kind: str
    rules: Sequence[str] = ()  # that give metrics of the task's
    metrics: Sequence[TaskMetric] = ()  # that its own code gives
    left_out: Sequence[str] = ()
    weight_by_size: bool = True
    needs_greedy: bool = False


def _trial(question: Question, is_greedy: bool = False) -> dict[str, Any]:
    scores = [
        (_MADE_UP_LOGPROB * (1 + index), is_greedy) for index in range(len(question.requests))
    ]
    return question.judge(scores)


def text_to_count(question: Question) -> str | None:
    """Return the text whose words and bytes a rolling question's perplexities count."""
    scored_text = question.requests[0].continuation
    return counted_text(scored_text, question.doc, _trial(question), _MADE_UP_LOGPROB)


def _aggregates_as(task: Any, usual: dict[str, str]) -> bool:
    return all(
        name in usual and aggregation_of(task, name) == usual[name] for name in task.aggregation()
    )


def _is_text(task: Any, questions: Sequence[Question]) -> bool:
    if not all(question.is_rolling and len(question.requests) == 1 for question in questions):
        return False
    has_counts = all(text_to_count(question) is not None for question in questions)
    return has_counts and _aggregates_as(task, _AGGREGATION_OF_TEXTS)


def _is_target(task: Any) -> bool:
    has_usual_code = task.OUTPUT_TYPE == "loglikelihood" and task.config.process_results is None
    return has_usual_code and _aggregates_as(task, _AGGREGATION_OF_TARGETS)


def _metric(name: str, trials: Sequence[tuple[Question, Any]], is_group: bool) -> TaskMetric | None:
    """Describe a metric from its results in the trials, or return None if it cannot be rebuilt."""
    tasks = list(dict.fromkeys(question.task for question, _ in trials))
    aggregations = {aggregation_of(task, name) for task in tasks}
    aggregation = aggregations.pop() if len(aggregations) == 1 else None
    # A group takes the mean of its subtasks' perplexities, which no mean over items gives.
    if aggregation is None or (is_group and aggregation not in PLAIN_MEANS):
        return None
    try:
        for _, result in trials:
            item_value(aggregation, result)
    except (TypeError, ValueError, IndexError, ZeroDivisionError):
        return None
    return described(name, aggregation, tasks[0].higher_is_better())


def _trials_by_metric(questions: Sequence[Question]) -> dict[str, list[tuple[Question, Any]]]:
    trials: dict[str, list[tuple[Question, Any]]] = {}
    for question in questions:
        for name, result in _trial(question).items():
            trials.setdefault(name, []).append((question, result))
    return trials


def _reads_greedy(questions: Sequence[Question]) -> bool:
    """Whether a result depends on which continuations are greedy, which some servers cannot say."""
    return any(repr(_trial(question, True)) != repr(_trial(question)) for question in questions)


def judging_of(loaded: LoadedTasks, questions: Sequence[Question]) -> Judging:
    """Choose the kind of item, and sort the metrics into rules, own metrics and the left out."""
    is_group = bool(loaded.weights_by_size)
    first_task = questions[0].task
    if not is_group and _is_text(first_task, questions):
        return Judging(TEXT)
    if not is_group and _is_target(first_task):
        return Judging(TARGET, needs_greedy=True)

    has_one_answer = all(
        question.is_multiple_choice and question.gold is not None for question in questions
    )
    first_of_each_task = list({question.task: question for question in questions[::-1]}.values())
    # lm-eval's own code for multiple choice treats all documents alike, so one of each is enough.
    tried = first_of_each_task[::-1] if has_one_answer else questions
    trials = _trials_by_metric(tried)
    declared = [name for question in tried for name in question.task.aggregation()]
    names = list(dict.fromkeys([*loaded.weights_by_size, *declared, *trials]))
    metrics = {name: _metric(name, trials[name], is_group) for name in names if name in trials}
    usable = {name: metric for name, metric in metrics.items() if metric}

    # The group's first metric says how its subtasks are weighted. Any that disagrees is left out.
    weights = [by_size for name, by_size in loaded.weights_by_size.items() if name in usable]
    weight_by_size = weights[0] if weights else True
    rules = []
    own_metrics = []
    left_out = []
    for name in metrics:
        if name not in usable or loaded.weights_by_size.get(name, weight_by_size) != weight_by_size:
            left_out.append(name)
            continue
        is_everywhere = len(trials[name]) == len(tried)
        is_a_rule = name in RULE_OF_METRIC and usable[name].aggregation == "mean"
        if has_one_answer and is_a_rule and is_everywhere:
            rules.append(RULE_OF_METRIC[name])
        elif not has_one_answer or is_everywhere or name in loaded.weights_by_size:
            own_metrics.append(usable[name])

    if not has_one_answer:
        item_kind = OWN_METRIC
    elif all(question.has_several_inputs for question in questions):
        item_kind = "blank"
    else:
        item_kind = "question"
    needs_greedy = bool(own_metrics) and _reads_greedy(tried)
    return Judging(item_kind, rules, own_metrics, left_out, weight_by_size, needs_greedy)
