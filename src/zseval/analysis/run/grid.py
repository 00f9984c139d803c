"""Build a run's grid of cells, by applying each rule to its stored scores."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from zseval.errors import InputError
from zseval.kinds import kind_named
from zseval.kinds.cell import Cell, CellFacts, Method
from zseval.kinds.stored_scores import StoredScores
from zseval.prompts.rules import GREEDY, RULES, Offer, announce_left_out, applies, rule_names
from zseval.prompts.schema import BenchmarkInfo, TemplateInfo, rows_where
from zseval.prompts.strategies import strategy_of
from zseval.store.record import RunRecord

log = logging.getLogger(__name__)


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


def with_an_earlier_step(
    cells: Sequence[Cell], record: RunRecord, asked_rules: Sequence[str] | None
) -> list[Cell]:
    """Make each cell's figures take in those of another step of the same training."""
    earlier_cells = build_cells(record, cells[0].model, asked_rules)
    if list(map(_what_it_is_of, cells)) != list(map(_what_it_is_of, earlier_cells)):
        raise InputError(
            f"{record.info.label} has other items or prompts than the later steps of its training, "
            "so --last cannot take their mean. Lower --last, or score all steps alike."
        )
    return [
        replace(
            cell,
            earlier=(*cell.earlier, earlier),
            measures=tuple(measure for measure in cell.measures if measure in earlier.measures),
        )
        for cell, earlier in zip(cells, earlier_cells, strict=True)
    ]


def _what_it_is_of(cell: Cell) -> tuple[object, ...]:
    benchmark = cell.benchmark
    return benchmark.name, benchmark.shots, cell.method, cell.window, cell.size, cell.rows_by_item


def _without_figures_per_byte(cell: Cell) -> Cell:
    measures = tuple(measure for measure in cell.measures if not measure.counts_text)
    return replace(cell, measures=measures)


def _takes_any_rule(benchmark: BenchmarkInfo) -> bool:
    return kind_named(benchmark.item_kind).takes_other_rules and not benchmark.is_of_core


def _usable_rules(record: RunRecord, asked: Sequence[str]) -> list[str]:
    """Check the rules' names. `all` takes those that the stored scores allow."""
    rules = rule_names(asked)
    if not _choice_templates(record):
        if any(benchmark.is_of_core for benchmark in record.info.plan.benchmarks):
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
    if benchmark.is_users_own:
        items = _without_repeats(items)
        scores = scores.filter(pc.is_in(scores["item"], items["item"].combine_chunks()))
    chat = record.info.identity.chat
    is_first = True
    for template in record.info.plan.templates:
        if template.benchmark != benchmark.name:
            continue
        stored = StoredScores(
            label=label,
            benchmark=benchmark,
            template=template,
            chat=chat,
            items=items,
            rows=rows_where(scores, "format", template.format),
            side_tables=record.side_tables,
        )
        is_as_in_study = not template.tokenize_overridden and chat is None
        for rule in rules:
            if not applies(rule, template.traits):
                continue
            facts = CellFacts(
                model=label,
                benchmark=benchmark,
                method=Method(template.format, rule),
                is_headline=is_first,
                role=strategy_of(template.format, rule) if is_as_in_study else None,
                prompt_family=template.family,
                items=items,
            )
            yield kind_named(benchmark.item_kind).cell(stored, facts)
            is_first = False
