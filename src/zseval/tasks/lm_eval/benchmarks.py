"""Make a benchmark of a task or a group that lm-eval has loaded."""

import inspect
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from typing import Any

from zseval.errors import InputError
from zseval.files import sha256
from zseval.grouping import grouped
from zseval.names import in_words
from zseval.settings import TaskSettings
from zseval.tasks.benchmark import LM_EVAL, USER_KIND, Benchmark, content_hash
from zseval.tasks.catalog import CATALOG
from zseval.tasks.examples import shuffled
from zseval.tasks.lm_eval import pairing
from zseval.tasks.lm_eval.asked import AskedByLmEval
from zseval.tasks.lm_eval.judging import Judging, judging_of, text_to_count
from zseval.tasks.lm_eval.loading import LoadedTasks, calling_lm_eval
from zseval.tasks.lm_eval.metrics import LmEvalInfo
from zseval.tasks.lm_eval.questions import Prompting, Question, questions_of, shots_of, size_of
from zseval.types import NO_ANSWER, OWN_METRIC, TARGET, TEXT, Item

log = logging.getLogger(__name__)


def _chosen_questions(
    tasks: Sequence[Any], settings: TaskSettings, prompting: Prompting
) -> dict[int, Question]:
    """Build the questions that are to be scored, by their position in the whole set.

    As in lm-eval, --limit counts in each subtask. --sample draws from them all together.
    """
    documents = [(task, doc_id) for task in tasks for doc_id in range(size_of(task))]
    positions = list(range(len(documents)))
    if settings.sample:
        positions = sorted(shuffled(positions, settings.seed or 0)[: settings.sample])
    elif settings.limit:
        positions = [position for position in positions if documents[position][1] < settings.limit]
    questions: dict[int, Question] = {}
    for task, of_task in grouped(positions, lambda position: documents[position][0]).items():
        doc_ids = [documents[position][1] for position in of_task]
        questions |= dict(zip(of_task, questions_of(task, doc_ids, prompting), strict=True))
    return questions


def _check_keys(name: str, questions: Sequence[Question], is_from_file: bool) -> None:
    """Refuse keys that match no option. A few in one of lm-eval's own tasks get a warning."""
    unmatched = [question for question in questions if question.has_unmatched_key]
    if not unmatched:
        return
    first = unmatched[0]
    fault = (
        f"In {len(unmatched):,} of the {len(questions):,} rows of {name}, the key matches no "
        f"option: row {first.doc_id + 1} of {first.task.task_name} has {first.key!r} and "
        f"{len(first.choices)} options."
    )
    if is_from_file or len(unmatched) == len(questions):
        raise InputError(
            f"{fault} Its doc_to_target must give an option's text, or its number counting from 0."
        )
    log.warning("%s As in lm-eval, they count as wrong for every model.", fault)


def _item(question: Question, item_kind: str) -> Item:
    if item_kind == TEXT:
        return Item(text_to_count(question) or "", (), 0)
    if item_kind == TARGET:
        return Item(question.text, tuple(question.choices), 0)
    text = question.text
    options = question.choices
    if question.has_several_inputs:
        text, options = pairing.as_blank(options, question.requests[0].continuation)
    gold = None if item_kind == OWN_METRIC else question.gold
    return Item(text, tuple(options), NO_ANSWER if gold is None else gold)


def _document_hash(question: Question) -> str:
    """Hash the document as lm-eval's logs do."""
    from lm_eval.utils import handle_non_serializable, hash_string

    text = json.dumps(question.doc, indent=2, default=handle_non_serializable, ensure_ascii=False)
    return str(hash_string(text))


def _is_same_question(built_in: Item, item: Item, item_kind: str) -> bool:
    if item_kind == TEXT:
        return built_in.question == item.question
    return (built_in.gold, len(built_in.options)) == (item.gold, len(item.options))


def _hashed_items(questions: Sequence[Question], item_kind: str) -> list[tuple[Item, str]]:
    """Give one task's items, each with the hash by which it pairs with other runs' items."""
    task_name = questions[0].task.task_name
    items = [_item(question, item_kind) for question in questions]
    if name := pairing.catalog_name(task_name, questions[0].doc):
        built_in = pairing.catalog_items(name, [question.doc for question in questions])
        pairs = zip(built_in or (), items, strict=False)
        if built_in and all(_is_same_question(*pair, item_kind) for pair in pairs):
            return [(item, content_hash(item)) for item in built_in]
    return [
        (item, pairing.document_key(task_name, _document_hash(question)))
        for item, question in zip(items, questions, strict=True)
    ]


def _code_hash(tasks: Sequence[Any]) -> str:
    """Hash the code that judges the items, so that a run is not reused after that has changed."""
    functions = [task.config.process_results or type(task).process_results for task in tasks]
    sources = [inspect.getsource(function) for function in dict.fromkeys(functions)]
    return sha256("".join(sources).encode())


def _info(name: str, loaded: LoadedTasks, judging: Judging, first: Question) -> LmEvalInfo:
    """Describe how the benchmark is judged, and refuse it if that leaves no figure."""
    left_out = in_words(judging.left_out) if judging.left_out else "a metric"
    if judging.item_kind == OWN_METRIC and not judging.metrics:
        raise InputError(
            f"{name} has no metric that is a mean over its items, so {left_out} can be neither "
            "rebuilt nor tested. `zseval lm-eval` runs it inside lm-eval."
        )
    if judging.left_out:
        message = "Leaving out %s of %s, which cannot be rebuilt from the items' values."
        log.warning(message, left_out, name)
    return LmEvalInfo(
        name=loaded.name,
        metrics=list(judging.metrics),
        left_out=list(judging.left_out),
        is_group=bool(loaded.weights_by_size),
        weight_by_size=judging.weight_by_size,
        skipped=list(loaded.skipped),
        continues_reply=any(chat[-1].role == "assistant" for chat in first.chats if chat),
        code_sha256=_code_hash(loaded.tasks) if judging.metrics else None,
    )


def benchmark_of(
    name: str, loaded: LoadedTasks, settings: TaskSettings, prompting: Prompting
) -> Benchmark:
    """Have lm-eval build the requests, and make the items that they ask about."""
    fix = "Mend the task's definition, or lower --shots if it has too few examples."
    with calling_lm_eval(f"lm-eval cannot build the requests of {name}", fix):
        shots = max(shots_of(task, prompting.shots) for task in loaded.tasks)
        questions = _chosen_questions(loaded.tasks, settings, prompting)
        _check_keys(name, list(questions.values()), loaded.is_from_file)
        judging = judging_of(loaded, list(questions.values()))
        info = _info(name, loaded, judging, next(iter(questions.values())))
        hashed_items = []
        for of_task in grouped(questions.values(), lambda question: question.task).values():
            hashed_items += _hashed_items(of_task, judging.item_kind)

    items = []
    item_hashes = {}
    for (position, question), (item, item_hash) in zip(
        questions.items(), hashed_items, strict=True
    ):
        group = question.task.task_name if info.is_group else ""
        items.append((position, replace(item, id=str(question.doc_id), group=group)))
        item_hashes[position] = item_hash

    kind = USER_KIND
    if not loaded.is_from_file:
        kind = next((key for key, entry in CATALOG.items() if entry.lm_eval == loaded.name), kind)
    if judging.item_kind == TEXT:
        shots = 0
    return Benchmark(
        name=name,
        kind=kind,
        item_kind=judging.item_kind,
        source=LM_EVAL,
        origin=f"{loaded.name}, as lm-eval {metadata.version('lm_eval')} loads it",
        group_by=pairing.SUBTASK if info.is_group else None,
        items=tuple(items),
        lm_eval=AskedByLmEval(
            info, shots, judging.rules, judging.needs_greedy, questions, item_hashes
        ),
    )
