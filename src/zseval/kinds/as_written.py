"""What the kinds share that have no options, and so get no wording."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from zseval.names import in_words
from zseval.prompts.asking import Asked
from zseval.prompts.formats import DEFAULT_FORMATS
from zseval.prompts.rules import DEFAULT_RULES, GREEDY
from zseval.prompts.template import Prompt
from zseval.types import CHOICE_KINDS, HARNESS, Item, Lead, Request

log = logging.getLogger(__name__)

_FORMATS_THAT_FIT = (HARNESS, "plain", "cloze")  # these score a continuation after its context
_RULES_THAT_FIT = ("sum", GREEDY)


class AsWritten:
    """Stands in a template's place. It renders one request for each item."""

    tokenize: str

    @property
    def strings(self) -> dict[str, str]:
        return {}

    def prepare(self, item: Item) -> tuple[str, list[str]]:
        """Return the item's context, and a list of its one continuation."""
        raise NotImplementedError

    def lead(self, group: str, examples: Iterable[Item]) -> Lead:
        return Lead()

    def prompts(
        self, question: str, options: list[str], asks_for: str, views: Sequence[str]
    ) -> Iterator[Prompt]:
        yield Prompt("question", "", (Request(question, *options),))


def check_what_was_asked(asked: Asked, takes_examples: bool) -> None:
    """Say which settings the benchmark goes without. Refuse them if they are all in vain.

    A suite's formats and rules are meant for its other benchmarks, so only flags get a notice.
    """
    settings = asked.task.settings
    format_names = [prompt_format.name for prompt_format in asked.formats]
    unfit_formats = [f"-f {name}" for name in format_names if name not in _FORMATS_THAT_FIT]
    unfit_rules = [f"-r {name}" for name in asked.rules if name not in _RULES_THAT_FIT]
    has_choices = not asked.item_kinds_of_the_run.isdisjoint(CHOICE_KINDS)
    unused = []
    in_vain = []
    for unfit, given, default in (
        (unfit_formats, format_names, DEFAULT_FORMATS),
        (unfit_rules, asked.rules, DEFAULT_RULES),
    ):
        if len(unfit) == len(given) and not has_choices:
            in_vain += unfit
        elif asked.is_from_flags and tuple(given) != default:
            unused += unfit
    if settings.variants:
        (unused if has_choices else in_vain).append("--variants")
    if settings.shots and not takes_examples:
        is_the_only_kind = len(asked.item_kinds_of_the_run) == 1
        (in_vain if is_the_only_kind else unused).append("--shots")

    reason = f"{asked.benchmark.name} has no options, and is scored as it is written"
    if in_vain:
        raise asked.task.error(f"{reason}. Drop {in_words(in_vain)}.")
    if unused:
        log.info("%s, without %s.", reason, in_words(unused))
