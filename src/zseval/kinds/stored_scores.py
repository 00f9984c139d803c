"""One benchmark's stored scores under one format, laid out as arrays of (items, options)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from zseval.errors import InputError
from zseval.prompts.rules import RULES, Views
from zseval.prompts.schema import SCORED_BYTES, BenchmarkInfo, TemplateInfo, rows_where
from zseval.scoring.identity import ChatInfo
from zseval.tasks.benchmark import LM_EVAL
from zseval.types import CORE_TOKENISATIONS, Floats

_NEARLY_ZERO = 1e-9  # a quotient by it stays finite, as JSON needs


@dataclass(frozen=True, kw_only=True)
class StoredScores:
    label: str  # of the run
    benchmark: BenchmarkInfo
    template: TemplateInfo
    chat: ChatInfo | None
    items: pa.Table
    rows: pa.Table  # one for each request
    side_tables: Mapping[str, pa.Table]  # the whole run's, by name

    def rows_in(self, side_table: pa.Table) -> pa.Table:
        return rows_where(side_table, "benchmark", self.benchmark.name)

    def results(self, rule: str) -> Floats:
        """Apply a rule, if the run stored all that it reads."""
        if not set(RULES[rule].views) <= self.views.scores.keys():
            raise InputError(
                f"The rule {rule} needs scores that the run of {self.label} did not store. Run it "
                f"again with -r {rule}; cached scores are reused."
            )
        if RULES[rule].counts_tokens and np.isnan(self.views.tokens).all():
            raise InputError(
                f"The rule {rule} needs counts of tokens, which {self.label} did not store."
            )
        return RULES[rule].apply(self.views)

    @cached_property
    def views(self) -> Views:
        scores = {}
        for view in pc.unique(self.rows["view"]).to_pylist():
            of_view = rows_where(self.rows, "view", view)
            scores[view] = self._laid_out(of_view, of_view["logprob"])
        option_texts = self._asked["option_text"]
        return Views(
            scores=scores,
            tokens=self._per_option(self._asked["tokens"]),
            characters=self._per_option(pc.utf8_length(option_texts)),
            bytes=self._per_option(pc.binary_length(option_texts)),
            continuation_bytes=self._per_option(pc.binary_length(self._asked["continuation"])),
            # lm-eval divides an empty option's score by zero, so that it never wins by length.
            least_length=_NEARLY_ZERO if self.benchmark.source == LM_EVAL else 1.0,
        )

    @property
    def is_greedy(self) -> NDArray[np.bool_]:
        """Say of each item whether its first option is what the model would write."""
        return np.asarray(self._per_option(self._asked["greedy"])[:, 0] == 1)

    @cached_property
    def gold_bits_per_byte(self) -> Floats:
        """Give the bits of each right answer, over the bytes that were really scored."""
        bits = -self.views["question"] / math.log(2)
        gold = (np.arange(len(self.items)), self.items["gold"].to_numpy())
        return np.asarray(bits[gold] / self._scored_bytes()[gold])

    def _scored_bytes(self) -> Floats:
        asked = self._asked
        if self.template.tokenize in CORE_TOKENISATIONS and SCORED_BYTES in asked.column_names:
            # An option with no token to score has no bits either.
            return np.maximum(self._per_option(asked[SCORED_BYTES]), 1)
        scored_bytes = self._per_option(pc.binary_length(asked["continuation"]))
        chat = self.chat
        task = self.benchmark.lm_eval
        is_new_reply = task is not None and not task.continues_reply
        if chat and chat.closing_whitespace is not None and is_new_reply:
            scored_bytes += len(chat.closing_whitespace.encode())
        elif chat and self.benchmark.source != LM_EVAL:
            # The continuation's leading space gives way to the template's, if that writes one.
            scored_bytes -= self._per_option(pc.starts_with(asked["continuation"], " "))
            if chat.writes_space:
                scored_bytes += 1
        elif self.template.tokenize == "joint":
            # Whitespace at the end of the context is scored with the continuation.
            trimmed = pc.utf8_rtrim_whitespace(asked["context"])
            moved = pc.subtract(pc.binary_length(asked["context"]), pc.binary_length(trimmed))
            scored_bytes += self._per_option(moved)
        return scored_bytes

    @cached_property
    def _asked(self) -> pa.Table:
        return rows_where(self.rows, "view", "question")

    def _laid_out(self, rows: pa.Table, values: pa.Array) -> Floats:
        """Put each row's value at its (variant, item, option). Other places hold NaN."""
        variants = pc.index_in(rows["variant"], pc.unique(rows["variant"])).to_numpy()
        item_rows = pc.index_in(rows["item"], self.items["item"].combine_chunks()).to_numpy()
        most_options = pc.max(self.rows["option"]).as_py() + 1
        array = np.full((variants.max() + 1, len(self.items), most_options), np.nan)
        array[variants, item_rows, rows["option"].to_numpy()] = values.to_numpy(
            zero_copy_only=False
        )
        return array

    def _per_option(self, values: pa.Array) -> Floats:
        """Lay out one value for each row of the real prompt, which has a single variant."""
        return np.asarray(self._laid_out(self._asked, values)[0])
