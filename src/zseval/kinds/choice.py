"""Multiple choice: a rule ranks an item's options, and the best is the model's answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from typing_extensions import Self

from zseval.kinds.answered import AnsweredCell
from zseval.kinds.cell import Cell, CellFacts
from zseval.kinds.kind import Kind
from zseval.kinds.measure import ACCURACY, BITS_PER_BYTE, Measure
from zseval.kinds.own_metric import task_values
from zseval.kinds.stored_scores import StoredScores
from zseval.prompts.asking import Asked, Asking, Pairing
from zseval.prompts.rules import RULES, Offer, log_softmax, needed_views, reasons_left_out
from zseval.prompts.wordings import wordings_of
from zseval.stats.estimates import ItemValues
from zseval.types import CHOICE_KINDS, Counts, Floats

GOLD_PROBABILITY = Measure(
    name="gold_probability",
    highest=1.0,
    chance_scale=0.01,
    title="probability of the right answer",
    explained="The right answer's probability is its share among the item's options.",
)
MEASURES = (ACCURACY, GOLD_PROBABILITY, BITS_PER_BYTE)
# Of two models: the KL divergence, in nats, between their softmaxes over the options.
OPTION_SHIFT = Measure(
    name="divergence",
    higher_is_better=False,
    title="shift among the options",
    explained="The shift says how far the options' probabilities moved, in nats. 0 is not at all.",
    decimals=4,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class ChoiceCell(AnsweredCell):
    measures: tuple[Measure, ...] = MEASURES
    # Both are (items, options), with NaN where an item has fewer options.
    logprobs: Floats  # the results under the rule `sum`
    option_lengths: Floats

    @cached_property
    def predictions(self) -> Counts:
        """Give each item's best option. The first wins a tie, as in the paper and in lm-eval.

        In a user's file the item's hash picks, or a key that is always A would earn every tie.
        """
        predictions = np.asarray(self.is_top.argmax(1))
        if self.benchmark.is_users_own:
            for row in np.flatnonzero(self.is_tied):
                tied_options = np.flatnonzero(self.is_top[row])
                # Its first digits are used here, since its last ones choose the item's fold.
                draw = int(self.items["item_hash"][row].as_py()[:8], 16)
                predictions[row] = tied_options[draw % len(tied_options)]
        return predictions

    @cached_property
    def probabilities(self) -> Floats:
        """Give the softmax of the results, or of the `sum` scores under a rule that flattens it."""
        logprobs = self.results if RULES[self.method.rule].gives_logprobs else self.logprobs
        return np.nan_to_num(np.exp(log_softmax(logprobs)))

    @property
    def chance(self) -> float:
        option_counts = (~np.isnan(self.results)).sum(1)
        return float(np.average(100 / option_counts, weights=self.item_weights))

    def values_of(self, measure: Measure) -> ItemValues:
        if measure is GOLD_PROBABILITY:
            of_gold = self.probabilities[np.arange(len(self)), self.gold]
            return ItemValues(of_gold, self.item_weights)
        return super().values_of(measure)

    def pair_values(self, other: Cell) -> dict[Measure, ItemValues]:
        if not isinstance(other, ChoiceCell):
            return {}
        # Any further columns belong to items that the two runs do not share, and hold only NaN.
        options = min(self.logprobs.shape[1], other.logprobs.shape[1])
        before = log_softmax(self.logprobs)[:, :options]
        after = log_softmax(other.logprobs)[:, :options]
        return {OPTION_SHIFT: ItemValues(np.nansum(np.exp(before) * (before - after), axis=1))}

    def cut_to(self, rows: Sequence[int], items: pa.Table) -> Self:
        cut = super().cut_to(rows, items)
        return replace(cut, logprobs=self.logprobs[rows], option_lengths=self.option_lengths[rows])


class Choice(Kind):
    item_kinds = CHOICE_KINDS
    traits = ("scores-text",)
    # The other rules need the prompt without its question or in another order.
    rules = ("sum", "per-token", "per-char", "per-byte", "length-fit", "pmi-empty")
    takes_other_rules = True

    def ask(self, asked: Asked) -> Asking:
        """Pair the benchmark with each wording that a rule applies to."""
        benchmark = asked.benchmark
        pairings = []
        offers = []
        for name, (template, family) in wordings_of(benchmark, asked.task, asked.formats).items():
            traits = template.traits(item for _, item in benchmark.items)
            offers.append(Offer(benchmark.name, family or name, traits, asked.rules))
            if views := needed_views(asked.rules, traits):
                pairings.append(Pairing(benchmark, name, template, traits, views, family))
        if not pairings:
            reasons = " ".join(reasons_left_out(offers))
            raise asked.task.error(
                f"No rule applies to {benchmark.name}. {reasons} Choose another rule, such as "
                "-r sum, or another format."
            )
        return Asking(pairings, asked.rules, offers)

    def cell(self, scores: StoredScores, facts: CellFacts) -> Cell:
        given_values = task_values(scores)
        return ChoiceCell(
            **facts,
            measures=(*MEASURES, *given_values),
            given_values=given_values,
            results=scores.results(facts["method"].rule),
            bits_per_byte=scores.gold_bits_per_byte,
            logprobs=scores.views["question"],
            option_lengths=scores.views.characters,
        )
