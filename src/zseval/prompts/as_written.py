"""The requests of targets and texts, which have no options and get no wording."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from zseval.names import in_words
from zseval.prompts.formats import DEFAULT_FORMATS, Format
from zseval.prompts.rules import DEFAULT_RULES, GREEDY
from zseval.prompts.template import Prompt
from zseval.tasks.benchmark import Benchmark
from zseval.tasks.catalog import CATALOG, CatalogEntry
from zseval.tasks.task import Task
from zseval.types import FIXED, ROLLING, TARGET, TEXT, Item, Lead, Request

log = logging.getLogger(__name__)

_FORMATS_THAT_FIT = ("harness", "plain", "cloze")  # these score a continuation after its context
_RULES_THAT_FIT = ("sum", GREEDY)


@dataclass(frozen=True)
class AsWritten:
    """Stands in a template's place. It renders one request for each item."""

    kind: str
    entry: CatalogEntry | None

    @classmethod
    def of(cls, benchmark: Benchmark) -> "AsWritten":
        return cls(benchmark.item_kind, CATALOG.get(benchmark.kind))

    @property
    def tokenize(self) -> str:
        if self.kind == TARGET:
            return "joint"
        return self.entry.windows if self.entry else ROLLING

    @property
    def format(self) -> str:
        """All but fixed windows are what lm-eval sends, and so they pair with its runs."""
        return "joined" if self.tokenize == FIXED else "harness"

    @property
    def rule(self) -> str:
        return GREEDY if self.kind == TARGET else "sum"

    @property
    def traits(self) -> list[str]:
        return ["scores-target"] if self.kind == TARGET else []

    @property
    def strings(self) -> dict[str, str]:
        return {}

    def prepare(self, item: Item) -> tuple[str, list[str]]:
        """Return the item's context, and a list of its one continuation."""
        if self.kind == TARGET:
            return item.question, list(item.options)
        return "", [self.entry.cleaned(item.question) if self.entry else item.question]

    def lead(self, group: str, examples: Iterable[Item]) -> Lead:
        return Lead("", tuple(Request(example.question, *example.options) for example in examples))

    def prompts(
        self, question: str, options: list[str], asks_for: str, views: Sequence[str]
    ) -> Iterator[Prompt]:
        yield Prompt("question", "", (Request(question, *options),))


def check_what_was_asked(
    benchmark: Benchmark,
    task: Task,
    formats: Sequence[Format],
    rules: Sequence[str],
    run_kinds: set[str],
    is_from_flags: bool,
) -> None:
    """Say which settings a target or a text goes without. Refuse them if they are all in vain.

    A suite's formats and rules are meant for its other benchmarks, so only flags get a notice.
    """
    format_names = [prompt_format.name for prompt_format in formats]
    unfit_formats = [f"-f {name}" for name in format_names if name not in _FORMATS_THAT_FIT]
    unfit_rules = [f"-r {name}" for name in rules if name not in _RULES_THAT_FIT]
    has_choices = not run_kinds <= {TARGET, TEXT}
    unused = []
    in_vain = []
    for unfit, asked, default in (
        (unfit_formats, format_names, DEFAULT_FORMATS),
        (unfit_rules, rules, DEFAULT_RULES),
    ):
        if len(unfit) == len(asked) and not has_choices:
            in_vain += unfit
        elif is_from_flags and tuple(asked) != default:
            unused += unfit
    if task.settings.variants:
        (unused if has_choices else in_vain).append("--variants")
    if task.settings.shots and benchmark.item_kind == TEXT:
        (in_vain if run_kinds == {TEXT} else unused).append("--shots")

    reason = f"{benchmark.name} has no options, and is scored as it is written"
    if in_vain:
        raise task.error(f"{reason}. Drop {in_words(in_vain)}.")
    if unused:
        log.info("%s, without %s.", reason, in_words(unused))
