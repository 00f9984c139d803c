"""Build a run's grid of cells, by applying each rule to its stored scores."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from zseval.analysis.cells import Cell, Method, is_users_own
from zseval.analysis.measures import ACCURACY, BITS_PER_BYTE, MEASURES, Measure
from zseval.analysis.targets import TargetCell
from zseval.analysis.task_metrics import OwnMetricCell, task_values
from zseval.analysis.texts import BYTE_PERPLEXITY, TEXT_MEASURES, TextCell
from zseval.errors import InputError
from zseval.prompts.rules import GREEDY, RULES, Offer, Views, announce_left_out, applies, rule_names
from zseval.prompts.schema import BenchmarkInfo, TemplateInfo
from zseval.prompts.strategies import strategy_of
from zseval.scoring.identity import ChatInfo
from zseval.store.record import SCORED_BYTES, RunRecord
from zseval.tasks.benchmark import LM_EVAL
from zseval.tasks.catalog import CORE_TASKS
from zseval.types import CHOICE_KINDS, CORE_TOKENISATIONS, OWN_METRIC, ROLLING, TARGET, TEXT, Floats

log = logging.getLogger(__name__)

_NEARLY_ZERO = 1e-9  # a quotient by it stays finite, as JSON needs


def rows_where(table: pa.Table, column: str, value: str) -> pa.Table:
    return table.filter(pc.equal(table[column], value))


def build_cells(record: RunRecord, label: str, asked_rules: Sequence[str] | None) -> list[Cell]:
    """Give every cell, under the run's own rules unless others are asked for."""
    other_rules = _usable_rules(record, asked_rules) if asked_rules else None
    cells: list[Cell] = []
    for benchmark in record.info.plan.benchmarks:
        rules = benchmark.rules
        if other_rules and _takes_any_rule(benchmark):
            # The benchmark's own first rule stays first, and so keeps the headline.
            rules = sorted(other_rules, key=lambda rule: rule != benchmark.rules[0])
        cells += _cells_of_benchmark(record, label, benchmark, rules)
    partly_scored = {unscored.benchmark for unscored in record.info.unscored_bytes}
    return [
        _without_figures_per_byte(cell) if cell.benchmark.name in partly_scored else cell
        for cell in cells
    ]


def _without_figures_per_byte(cell: Cell) -> Cell:
    measures = tuple(measure for measure in cell.measures if not measure.counts_text)
    return replace(cell, measures=measures)


def _takes_any_rule(benchmark: BenchmarkInfo) -> bool:
    return benchmark.item_kind in CHOICE_KINDS and benchmark.kind not in CORE_TASKS


def _usable_rules(record: RunRecord, asked: Sequence[str]) -> list[str]:
    """Check the rules' names. `all` takes those that the stored scores allow."""
    rules = rule_names(asked)
    if not _choice_templates(record):
        if any(benchmark.kind in CORE_TASKS for benchmark in record.info.plan.benchmarks):
            if {"per-token", GREEDY}.isdisjoint(rules):
                raise InputError("CORE fixes the rules of its tasks. Drop -r.")
        elif {"sum", GREEDY}.isdisjoint(rules):
            raise InputError(f"Nothing in {record.info.label} has options to rank. Drop -r.")
        return rules
    if "all" in asked:
        absent = [rule for rule in rules if rule not in asked and not _can_apply(record, rule)]
        rules = [rule for rule in rules if rule not in absent]
        if absent:
            log.info("Not stored, so skipped: %s. `run -r all` stores them.", ", ".join(absent))
    offers = [
        Offer(template.benchmark, template.family or template.format, template.traits, rules)
        for template in _choice_templates(record)
    ]
    announce_left_out(offers)
    return rules


def _choice_templates(record: RunRecord) -> list[TemplateInfo]:
    plan = record.info.plan
    names = {benchmark.name for benchmark in plan.benchmarks if _takes_any_rule(benchmark)}
    return [template for template in plan.templates if template.benchmark in names]


def _can_apply(record: RunRecord, rule: str) -> bool:
    """Whether the run stored all that this rule reads."""
    if RULES[rule].counts_tokens and record.scores["tokens"].null_count:
        return False
    stored = record.scores.group_by(["benchmark", "format", "view"]).aggregate([]).to_pylist()
    return all(
        {"benchmark": template.benchmark, "format": template.format, "view": view} in stored
        for template in _choice_templates(record)
        if applies(rule, template.traits)
        for view in RULES[rule].views
    )


def _without_repeats(items: pa.Table) -> pa.Table:
    """Keep the first of equal rows. A repeat is no new evidence, but would narrow each interval."""
    hashes = items["item_hash"].combine_chunks()
    return items.take(pc.index_in(pc.unique(hashes), hashes))


def _cells_of_benchmark(
    record: RunRecord, label: str, benchmark: BenchmarkInfo, rules: Sequence[str]
) -> Iterator[Cell]:
    """Give one benchmark's cells. The first is its headline."""
    items = rows_where(record.items, "benchmark", benchmark.name)
    scores = rows_where(record.scores, "benchmark", benchmark.name)
    if is_users_own(benchmark):
        items = _without_repeats(items)
        scores = scores.filter(pc.is_in(scores["item"], items["item"].combine_chunks()))
    chat = record.info.identity.chat
    is_first = True
    for template in record.info.plan.templates:
        if template.benchmark != benchmark.name:
            continue
        arrays = _ScoreArrays(items, rows_where(scores, "format", template.format))
        views = arrays.views()
        if benchmark.source == LM_EVAL:
            views = _with_lm_evals_lengths(views)
        bits_per_byte = arrays.gold_bits_per_byte(benchmark, template, chat)
        is_as_in_study = not template.tokenize_overridden and chat is None
        for rule in rules:
            if not applies(rule, template.traits):
                continue
            _require_scores_for(rule, views, label)
            yield _cell_of_kind(
                record,
                template,
                arrays,
                model=label,
                benchmark=benchmark,
                method=Method(template.format, rule),
                is_headline=is_first,
                role=strategy_of(template.format, rule) if is_as_in_study else None,
                prompt_family=template.family,
                items=items,
                results=RULES[rule].apply(views),
                logprobs=views["question"],
                option_lengths=views.characters,
                bits_per_byte=bits_per_byte,
            )
            is_first = False


def _cell_of_kind(
    record: RunRecord, template: TemplateInfo, arrays: "_ScoreArrays", **fields: Any
) -> Cell:
    benchmark = fields["benchmark"]
    kind = benchmark.item_kind
    if kind == TARGET and benchmark.kind in CORE_TASKS:
        # Nobody quotes these tasks' perplexities, and nine of them would bury CORE in a report.
        few_measures = (ACCURACY, BITS_PER_BYTE)
        return TargetCell(**fields, is_greedy=arrays.is_greedy(), measures=few_measures)
    if kind == TARGET:
        return TargetCell(**fields, is_greedy=arrays.is_greedy())
    windows = rows_where(record.windows, "benchmark", template.benchmark)
    if kind == TEXT:
        measures: tuple[Measure, ...] = TEXT_MEASURES
        if benchmark.source == LM_EVAL:
            measures = (*TEXT_MEASURES, BYTE_PERPLEXITY)
        if windows["tokens"].null_count:  # a log of lm-eval's does not count them
            measures = tuple(measure for measure in measures if not measure.counts_tokens)
        is_whole = template.tokenize == ROLLING
        return TextCell(**fields, measures=measures, all_windows=windows, is_scored_whole=is_whole)
    values = task_values(benchmark, fields["items"], record.metrics)
    if kind == OWN_METRIC:
        length = pc.max(windows["length"]).as_py()
        return OwnMetricCell(
            **fields, measures=tuple(values), task_values=values, window_length=length
        )
    return Cell(**fields, measures=(*MEASURES, *values), task_values=values)


def _with_lm_evals_lengths(views: Views) -> Views:
    """Let an empty option never win by length. lm-eval divides its score by zero."""
    return replace(views, least_length=_NEARLY_ZERO)


def _require_scores_for(rule: str, views: Views, label: str) -> None:
    if not set(RULES[rule].views) <= views.scores.keys():
        raise InputError(
            f"The rule {rule} needs scores that the run of {label} did not store. Run it again "
            f"with -r {rule}; cached scores are reused."
        )
    if RULES[rule].counts_tokens and np.isnan(views.tokens).all():
        raise InputError(f"The rule {rule} needs counts of tokens, which {label} did not store.")


class _ScoreArrays:
    """One benchmark's score rows under one format, laid out as arrays of (items, options)."""

    def __init__(self, items: pa.Table, scores: pa.Table) -> None:
        self._items = items
        self._most_options = pc.max(scores["option"]).as_py() + 1
        self._rows_by_view = {
            view: rows_where(scores, "view", view) for view in pc.unique(scores["view"]).to_pylist()
        }
        self._asked = self._rows_by_view["question"]

    def _laid_out(self, rows: pa.Table, values: pa.Array) -> Floats:
        """Put each row's value at its (variant, item, option). Other places hold NaN."""
        variants = pc.index_in(rows["variant"], pc.unique(rows["variant"])).to_numpy()
        item_rows = pc.index_in(rows["item"], self._items["item"].combine_chunks()).to_numpy()
        options = rows["option"].to_numpy()
        array = np.full((variants.max() + 1, len(self._items), self._most_options), np.nan)
        array[variants, item_rows, options] = values.to_numpy(zero_copy_only=False)
        return array

    def _per_option(self, values: pa.Array) -> Floats:
        """Lay out one value for each row of the real prompt, which has a single variant."""
        return np.asarray(self._laid_out(self._asked, values)[0])

    def is_greedy(self) -> NDArray[np.bool_]:
        """Say of each item whether its first option is what the model would write."""
        return np.asarray(self._per_option(self._asked["greedy"])[:, 0] == 1)

    def views(self) -> Views:
        option_texts = self._asked["option_text"]
        return Views(
            scores={
                view: self._laid_out(rows, rows["logprob"])
                for view, rows in self._rows_by_view.items()
            },
            tokens=self._per_option(self._asked["tokens"]),
            characters=self._per_option(pc.utf8_length(option_texts)),
            bytes=self._per_option(pc.binary_length(option_texts)),
        )

    def gold_bits_per_byte(
        self, benchmark: BenchmarkInfo, template: TemplateInfo, chat: ChatInfo | None
    ) -> Floats:
        """Give the bits of each right answer, over the bytes that were really scored."""
        contexts = self._asked["context"]
        continuations = self._asked["continuation"]
        scored_bytes = self._per_option(pc.binary_length(continuations))
        is_new_reply = benchmark.lm_eval is not None and not benchmark.lm_eval.continues_reply
        if template.tokenize in CORE_TOKENISATIONS and SCORED_BYTES in self._asked.column_names:
            # An option with no token to score has no bits either.
            scored_bytes = np.maximum(self._per_option(self._asked[SCORED_BYTES]), 1)
        elif chat and chat.closing_whitespace is not None and is_new_reply:
            scored_bytes += len(chat.closing_whitespace.encode())
        elif chat and benchmark.source != LM_EVAL:
            # The continuation's leading space gives way to the template's, if that writes one.
            scored_bytes -= self._per_option(pc.starts_with(continuations, " "))
            if chat.writes_space:
                scored_bytes += 1
        elif template.tokenize == "joint":
            # Whitespace at the end of the context is scored with the continuation.
            trimmed = pc.utf8_rtrim_whitespace(contexts)
            moved = pc.subtract(pc.binary_length(contexts), pc.binary_length(trimmed))
            scored_bytes += self._per_option(moved)
        bits = -self._per_option(self._asked["logprob"]) / math.log(2)
        gold = (np.arange(len(self._items)), self._items["gold"].to_numpy())
        return np.asarray(bits[gold] / scored_bytes[gold])
