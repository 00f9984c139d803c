"""What a user asks of one benchmark, and the wordings and rules that this comes to."""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple, Protocol, runtime_checkable

from zseval.prompts.formats import Format
from zseval.prompts.rules import Offer
from zseval.prompts.template import Prompt
from zseval.tasks.benchmark import Benchmark
from zseval.tasks.task import Task
from zseval.types import Item, Lead


class Asked(NamedTuple):
    benchmark: Benchmark
    task: Task
    formats: Sequence[Format]
    rules: Sequence[str]
    is_from_flags: bool  # the formats or the rules are, and not only from a suite
    item_kinds_of_the_run: Set[str]


class Wording(Protocol):
    """A template, or what stands in its place."""

    @property
    def tokenize(self) -> str: ...

    @property
    def strings(self) -> dict[str, str]: ...


@runtime_checkable
class ItemWording(Wording, Protocol):
    """A wording that makes the requests from the items. lm-eval's has them ready."""

    def prepare(self, item: Item) -> tuple[str, list[str]]: ...

    def lead(self, group: str, examples: Iterable[Item]) -> Lead: ...

    def prompts(
        self, question: str, options: list[str], asks_for: str, views: Sequence[str]
    ) -> Iterator[Prompt]: ...


class Pairing(NamedTuple):
    """One benchmark under one format."""

    benchmark: Benchmark
    format: str
    template: Wording
    traits: list[str]
    views: tuple[str, ...] = ("question",)
    family: str | None = None  # the format that this one rewords, or its folder
    keeps_its_tokenisation: bool = False  # whatever --tokenize says

    def tokenisation(self, asked: str | None) -> str:
        return self.template.tokenize if asked is None or self.keeps_its_tokenisation else asked


class Asking(NamedTuple):
    pairings: list[Pairing]
    rules: Sequence[str]
    offers: Sequence[Offer] = ()  # from which to tell the user which rules skip which formats
