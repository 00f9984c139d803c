"""A cell is one model, benchmark, format and rule: its predictions and its measures."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from zseval.analysis.records import Accuracy, CellKey, Result
from zseval.analysis.statistics import wilson
from zseval.analysis.study import Study
from zseval.errors import InputError
from zseval.prompts.rules import RULES, Floats, Views, applies, log_softmax
from zseval.store.record import RunRecord
from zseval.types import Record

RELIABILITY_BINS = 10


@dataclass(frozen=True, kw_only=True)
class Cell:
    model: str
    benchmark: str
    format: str
    rule: str
    role: str | None  # the strategy that it plays in the effects
    step: int | None
    shots: int
    is_headline: bool
    family: str | None  # of prompts: the format that it rewords, or its folder
    items: pa.Table
    results: Floats  # (items, options), NaN where an item has fewer options
    logprobs: Floats  # the same under `sum`, whatever its rule
    option_lengths: Floats
    bits_per_byte: Floats  # of each item's gold continuation

    @property
    def strategy(self) -> str | None:
        """With examples, a cell is no longer the study's own."""
        return None if self.shots else self.role

    @property
    def name(self) -> str:
        return self.strategy or self.grid_name

    @property
    def grid_name(self) -> str:
        return f"{self.format}:{self.rule}"

    def on(self, rows: Sequence[int]) -> Self:
        """The same cell on some of its items."""
        return replace(
            self,
            items=self.items.take(rows),
            results=self.results[rows],
            logprobs=self.logprobs[rows],
            option_lengths=self.option_lengths[rows],
            bits_per_byte=self.bits_per_byte[rows],
        )

    @property
    def is_variant(self) -> bool:
        """Shown with its family, as one distribution, and not by itself."""
        return self.family not in (None, self.format) and not self.is_headline

    @property
    def is_rewording(self) -> bool:
        """A variant that zseval made, and not a template from a user's folder."""
        return self.is_variant and self.format.startswith(f"{self.family}~")

    @cached_property
    def gold_probabilities(self) -> Floats:
        return np.asarray(self.probabilities[np.arange(len(self.gold)), self.gold])

    @property
    def key(self) -> CellKey:
        return CellKey(
            model=self.model,
            benchmark=self.benchmark,
            format=self.format,
            rule=self.rule,
            strategy=self.strategy,
        )

    @cached_property
    def gold(self) -> NDArray[np.int64]:
        return np.asarray(self.items["gold"], dtype=np.int64)

    @cached_property
    def predictions(self) -> NDArray[np.int64]:
        """The first option wins a tie."""
        return np.asarray(np.nanargmax(self.results, axis=1))

    @cached_property
    def correct(self) -> NDArray[np.int64]:
        return np.asarray(self.predictions == self.gold, dtype=np.int64)

    @property
    def accuracy(self) -> float:
        return 100 * int(self.correct.sum()) / len(self.correct)

    @cached_property
    def tied(self) -> NDArray[np.bool_]:
        return np.asarray(
            (self.results == np.nanmax(self.results, axis=1, keepdims=True)).sum(1) > 1
        )

    @cached_property
    def probabilities(self) -> Floats:
        return np.nan_to_num(np.exp(log_softmax(self.results)))

    def reliability(self) -> list[tuple[float, float, int]]:
        """Mean confidence, share correct and count, for each bin that has items."""
        confidence = self.probabilities.max(1)
        bins = np.minimum((confidence * RELIABILITY_BINS).astype(int), RELIABILITY_BINS - 1)
        members = (bins == index for index in np.unique(bins))
        return [
            (float(confidence[m].mean()), float(self.correct[m].mean()), int(m.sum()))
            for m in members
        ]

    def bias(self) -> Record:
        """The percentages predicted and gold, of each position and of the shortest option."""
        n, width = self.results.shape
        shortest = self.option_lengths == np.nanmin(self.option_lengths, axis=1, keepdims=True)
        return {
            name: {
                "positions": (100 * np.bincount(chosen, minlength=width) / n).tolist(),
                "shortest": 100 * float(shortest[np.arange(n), chosen].mean()),
            }
            for name, chosen in (("predicted", self.predictions), ("gold", self.gold))
        }

    def summary(self) -> Result:
        n, width = self.results.shape
        is_gold = np.eye(width, dtype=bool)[self.gold]
        gaps = (count * abs(confidence - right) for confidence, right, count in self.reliability())
        brier = float(((self.probabilities - is_gold) ** 2).sum(1).mean())
        is_probability = RULES[self.rule].gives_logprobs
        return {
            **self.key,
            **accuracy(self.correct),
            "ties": int(self.tied.sum()),
            "chance": float((100 / (~np.isnan(self.results)).sum(1)).mean()),
            "gold_probability": float(self.gold_probabilities.mean()),
            "bits_per_byte": float(self.bits_per_byte.mean()),
            "brier": brier if is_probability else None,
            "ece": sum(gaps) / n if is_probability else None,
            "step": self.step,
            "shots": self.shots,
            "headline": self.is_headline,
        }


def accuracy(correct: NDArray[np.int64]) -> Accuracy:
    n, right = len(correct), int(correct.sum())
    low, high = wilson(right, n)
    return {"n": n, "correct": right, "accuracy": 100 * right / n, "ci_low": low, "ci_high": high}


def by_benchmark(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.benchmark].append(cell)
    return dict(groups)


def rows_where(table: pa.Table, column: str, value: str) -> pa.Table:
    return table.filter(pc.equal(table[column], value))


def _views(
    items: pa.Table, scores: pa.Table, tokenize: str, chat: Record | None
) -> tuple[Views, Floats]:
    """The score rows as arrays, and the gold continuations' bits per byte."""
    shape = (len(items), pc.max(scores["option"]).as_py() + 1)

    def grid(rows: pa.Table, values: pa.Array) -> Floats:
        variants = pc.index_in(rows["variant"], pc.unique(rows["variant"])).to_numpy()
        filled = np.full((variants.max() + 1, *shape), np.nan)
        lines = pc.index_in(rows["item"], items["item"].combine_chunks()).to_numpy()
        filled[variants, lines, rows["option"].to_numpy()] = values.to_numpy(zero_copy_only=False)
        return filled

    by_view = {
        view: rows_where(scores, "view", view) for view in pc.unique(scores["view"]).to_pylist()
    }
    asked = by_view["question"]
    views = Views(
        scores={view: grid(rows, rows["logprob"]) for view, rows in by_view.items()},
        tokens=grid(asked, asked["tokens"])[0],
        characters=grid(asked, pc.utf8_length(asked["option_text"]))[0],
        bytes=grid(asked, pc.binary_length(asked["option_text"]))[0],
    )
    scored_bytes = grid(asked, pc.binary_length(asked["continuation"]))[0]
    if chat:  # the continuation's leading space gives way to the template's, if that has one
        scored_bytes += (
            chat["writes_space"] - grid(asked, pc.starts_with(asked["continuation"], " "))[0]
        )
    elif tokenize == "joint":
        kept = pc.binary_length(pc.utf8_rtrim_whitespace(asked["context"]))
        scored_bytes += grid(asked, pc.subtract(pc.binary_length(asked["context"]), kept))[0]
    bits = -views["question"] / math.log(2) / scored_bytes
    return views, bits[np.arange(len(items)), items["gold"].to_numpy()]


def has_views_for(record: RunRecord, rule: str) -> bool:
    stored = record.scores.group_by(["benchmark", "format", "view"]).aggregate([]).to_pylist()
    lacks_counts = RULES[rule].counts_tokens and record.scores["tokens"].null_count
    return not lacks_counts and all(
        {"benchmark": template["benchmark"], "format": template["format"], "view": view} in stored
        for template in record.info.as_json()["templates"]
        if applies(rule, template["traits"])
        for view in RULES[rule].views
    )


def build_cells(
    record: RunRecord, study: Study, label: str, rules: Mapping[str, Sequence[str]]
) -> Iterator[Cell]:
    """`rules` are by benchmark. A benchmark's first cell is its headline."""
    info = record.info.as_json()
    for benchmark in info["benchmarks"]:
        name, is_first = benchmark["name"], True
        items, scores = (
            rows_where(table, "benchmark", name) for table in (record.items, record.scores)
        )
        for template in (own for own in info["templates"] if own["benchmark"] == name):
            views, bits = _views(
                items,
                rows_where(scores, "format", template["format"]),
                template["tokenize"],
                info["chat"],
            )
            as_in_study = not template["tokenize_overridden"] and not info["chat"]
            for rule in (rule for rule in rules[name] if applies(rule, template["traits"])):
                if absent := set(RULES[rule].views) - views.scores.keys():
                    raise InputError(
                        f"{rule} needs the {absent.pop()} view, which the run of {label} did not "
                        f"store. Run it again with -r {rule}; cached scores are reused."
                    )
                if RULES[rule].counts_tokens and np.isnan(views.tokens).all():
                    raise InputError(f"{rule} needs counts of tokens, which {label} did not store.")
                yield Cell(
                    model=label,
                    benchmark=name,
                    format=template["format"],
                    rule=rule,
                    role=study.strategy_of(template["format"], rule) if as_in_study else None,
                    step=info["step"],
                    shots=benchmark["shots"],
                    is_headline=is_first,
                    family=template["family"],
                    logprobs=views["question"],
                    items=items,
                    results=RULES[rule].apply(views),
                    option_lengths=views.characters,
                    bits_per_byte=bits,
                )
                is_first = False
