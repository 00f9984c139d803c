"""A target is a context and one continuation. It is right if the model would write just that."""

from collections.abc import Iterable
from dataclasses import dataclass

from zseval.kinds.answered import RightOrWrongCell
from zseval.kinds.as_written import AsWritten, check_what_was_asked
from zseval.kinds.cell import Cell, CellFacts
from zseval.kinds.kind import Kind
from zseval.kinds.measure import ACCURACY, BITS_PER_BYTE, Measure
from zseval.kinds.stored_scores import StoredScores
from zseval.prompts.asking import Asked, Asking, Pairing
from zseval.prompts.rules import GREEDY
from zseval.stats.estimates import ItemValues
from zseval.types import HARNESS, TARGET, Item, Lead, Request

PERPLEXITY = Measure(
    name="perplexity",
    higher_is_better=False,
    depends_on_rule=False,
    has_mean=False,
    is_exponential=True,
    title="perplexity",
    explained="Perplexity says how unlikely a model finds the right ending (lower is better).",
    decimals=2,
    change_unit="%",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class TargetCell(RightOrWrongCell):
    @property
    def shown_measures(self) -> list[Measure]:
        return [measure for measure in (ACCURACY, PERPLEXITY) if measure in self.measures]

    def values_of(self, measure: Measure) -> ItemValues:
        if measure is PERPLEXITY:
            return ItemValues(-self.results[:, 0])
        return super().values_of(measure)


class _TargetWording(AsWritten):
    tokenize = "joint"

    def prepare(self, item: Item) -> tuple[str, list[str]]:
        return item.question, list(item.options)

    def lead(self, group: str, examples: Iterable[Item]) -> Lead:
        return Lead("", tuple(Request(example.question, *example.options) for example in examples))


class Target(Kind):
    item_kinds = (TARGET,)
    traits = ("scores-target",)
    rules = (GREEDY,)
    needs_greedy = True

    def ask(self, asked: Asked) -> Asking:
        check_what_was_asked(asked, takes_examples=True)
        # This is what lm-eval sends, so it has that format's name, and pairs with its runs.
        pairing = Pairing(asked.benchmark, HARNESS, _TargetWording(), list(self.traits))
        return Asking([pairing], self.rules)

    def cell(self, scores: StoredScores, facts: CellFacts) -> Cell:
        measures: tuple[Measure, ...] = (ACCURACY, BITS_PER_BYTE)
        # Nobody quotes the perplexities of CORE's nine targets, and they would bury it in a report.
        if not facts["benchmark"].is_of_core:
            measures += (PERPLEXITY,)
        return TargetCell(
            **facts,
            measures=measures,
            results=scores.results(facts["method"].rule),
            bits_per_byte=scores.gold_bits_per_byte,
            is_right=scores.is_greedy,
        )
