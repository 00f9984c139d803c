"""Choose the templates that a benchmark is asked under, and check them against its items."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from zseval.errors import InputError
from zseval.names import in_words
from zseval.prompts.formats import BUILT_IN, Format, built_in_format
from zseval.prompts.template import Template
from zseval.prompts.variants import REWORDED, variants_of
from zseval.tasks.benchmark import Benchmark
from zseval.tasks.joining import ends_in_blank
from zseval.tasks.task import Task

log = logging.getLogger(__name__)

FALLBACK_FORMAT = "cloze"


class Wording(NamedTuple):
    template: Template
    family: str | None  # the format that it rewords, or its folder


def wordings_of(benchmark: Benchmark, task: Task, formats: Sequence[Format]) -> dict[str, Wording]:
    """Return the benchmark's wordings by their format's name, with the variants asked for."""
    wordings = _from_formats(benchmark, task, formats)
    if task.settings.variants:
        wordings |= _variants(benchmark, task, wordings)
    for name, (template, _) in wordings.items():
        _check_examples_stay_whole(benchmark, task, name, template)
        _warn_of_lost_text(benchmark, name, template)
        _warn_of_no_space(benchmark, name, template)
        _warn_of_nothing_scored(benchmark, name, template)
    return wordings


def _from_formats(
    benchmark: Benchmark, task: Task, formats: Sequence[Format]
) -> dict[str, Wording]:
    first, *others = formats
    # The fallback format goes first. Otherwise a format added with -f would give the main figure.
    if task.is_added and not first.template_for(benchmark):
        message = "%s has no wording for %s, so %s is used."
        log.info(message, first.name, benchmark.name, FALLBACK_FORMAT)
        first = built_in_format(FALLBACK_FORMAT)
    wordings = {}
    lacking = []
    for prompt_format in (first, *others):
        if template := prompt_format.template_for(benchmark):
            wordings[prompt_format.name] = Wording(template, prompt_format.folder)
        else:
            lacking.append(prompt_format.name)
    if lacking:
        verb, subject = ("has", "it is") if len(lacking) == 1 else ("have", "they are")
        reason = f"{in_words(lacking)} {verb} no wording for {benchmark.name}"
        if not wordings:
            raise task.error(f"{reason}. Choose another format, such as -f cloze.")
        log.info("%s, so %s left out.", reason, subject)
    return wordings


def _variants(benchmark: Benchmark, task: Task, chosen: dict[str, Wording]) -> dict[str, Wording]:
    """Return the rewordings, each family with the built-in format that it rewords."""
    bases = [name for name in chosen if name in REWORDED] or [FALLBACK_FORMAT]
    count = task.settings.variants or 0
    seed = task.settings.seed or 0
    wordings = {}
    for base in bases:
        try:
            variants = variants_of(base, benchmark.item_kind, count, seed)
        except InputError as error:
            raise task.error(error, "variants") from error
        if not variants:
            message = "%s has nothing to reword on %s, so it gets no variants."
            log.info(message, base, benchmark.name)
            continue
        if taken := sorted(variants.keys() & chosen.keys()):
            raise InputError(f"{taken[0]} is a variant's name. Give your template another `name`.")
        base_template = built_in_format(base).template_for(benchmark)
        assert base_template is not None
        for name, template in {base: base_template, **variants}.items():
            wordings[name] = Wording(template, base)
    return wordings


def _check_examples_stay_whole(
    benchmark: Benchmark, task: Task, name: str, template: Template
) -> None:
    """Refuse a file of examples with a part for which the benchmark's wording has no place."""
    examples = benchmark.examples
    if examples is None or examples.file is None:
        return
    items = [item for _, item in benchmark.items]
    # COPA's wordings show the premise, and say "because" or "so" in place of a question.
    if template.drops("question") and any(item.asks_for for item in items):
        is_lost = not all(example.asks_for for example in examples.pool)
        part = "questions"
        fix = "in COPA's layout (premise, choice1, choice2, question, label)"
    elif template.drops("context") and not any(item.context for item in items):
        is_lost = any(example.context for example in examples.pool)
        part = "passages"
        fix = "without passages"
    else:
        return
    if is_lost:
        raise task.error(
            f"The examples in {examples.file} would lose their {part}, since the {name} wording of "
            f"{benchmark.name} has no place for them. Give examples {fix}, or use -f cloze.",
            "examples",
        )


def _warn_of_lost_text(benchmark: Benchmark, name: str, template: Template) -> None:
    items = [item for _, item in benchmark.items]
    drops_a_question = template.drops("question") and not all(item.asks_for for item in items)
    if drops_a_question or not template.shows_question:
        log.warning("%s never shows the question of %s. Use {{ question }}.", name, benchmark.name)
    elif template.drops("context") and any(item.context for item in items):
        message = "%s leaves out the context of %s's items. Use {{ context }} in its `question`."
        log.warning(message, name, benchmark.name)


def _warn_of_no_space(benchmark: Benchmark, name: str, template: Template) -> None:
    if "filled_rest" in template.variables:  # the sentence is as the user wrote it
        return
    _, first_item = benchmark.items[0]
    context, continuation = template.solved(first_item)
    if re.fullmatch(r"[\w:?.]\w", context[-1:] + continuation[:1], re.ASCII):
        message = "%s joins %r to %r with no space, which models score badly. Add one."
        log.warning(message, name, context[-12:], continuation[:12])


def _warn_of_nothing_scored(benchmark: Benchmark, name: str, template: Template) -> None:
    """Warn where a user's template scores only the full stop after a blank."""
    scores_only_the_rest = template.continuation.variables == {"after"}
    if name in BUILT_IN or not scores_only_the_rest:
        return
    if any(ends_in_blank(item.question) for _, item in benchmark.items):
        log.warning(
            "%s scores no word where a sentence of %s ends in its blank. Use {{ filled_start }} as "
            "its context and {{ filled_rest }} as its continuation.",
            name,
            benchmark.name,
        )
