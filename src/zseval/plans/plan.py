"""Collect every request that the chosen benchmarks, formats and rules need."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from zseval.errors import InputError
from zseval.kinds import kind_named
from zseval.names import in_words, unique_names
from zseval.plans.core_format import ask_as_core, check_core_is_unchanged
from zseval.plans.lm_eval_format import ask_as_lm_eval, check_lm_eval_settings
from zseval.plans.rendering import render
from zseval.prompts.asking import Asked, Asking, Pairing
from zseval.prompts.formats import load_formats
from zseval.prompts.places import stored_places
from zseval.prompts.rules import (
    Offer,
    announce_left_out,
    rule_names,
)
from zseval.prompts.schema import BenchmarkInfo, PlanInfo, SelectionInfo, TemplateInfo
from zseval.prompts.suites import tasks_of
from zseval.settings import TaskSettings, listed
from zseval.tasks.benchmark import Benchmark, is_grouping
from zseval.tasks.lm_eval.expansion import with_lm_evals_benchmarks
from zseval.tasks.selection import load_benchmarks
from zseval.tasks.task import Task, check_settings_apply
from zseval.types import TEXT, BaseSketch, Record, RequestGroup

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    groups: tuple[RequestGroup, ...]
    requests: pa.Table  # one row per request of each group, in order
    items: pa.Table
    info: PlanInfo
    benchmarks: tuple[Benchmark, ...] = ()  # as they were read
    base_sketch: BaseSketch | None = None

    def __post_init__(self) -> None:
        """Tell each group what the description says of its benchmark, so that the two agree."""
        windows = {
            name: options._replace(base=self.base_sketch)
            for name, options in self.info.window_options().items()
        }
        max_lengths = {benchmark.name: benchmark.max_length for benchmark in self.info.benchmarks}
        if not windows and not any(max_lengths.values()):
            return
        groups = [
            group._replace(
                windows=windows.get(group.benchmark), max_length=max_lengths[group.benchmark]
            )
            for group in self.groups
        ]
        object.__setattr__(self, "groups", tuple(groups))

    def groups_of(self, benchmark: str) -> list[RequestGroup]:
        return [group for group in self.groups if group.benchmark == benchmark]

    @property
    def sketched_groups(self) -> list[RequestGroup]:
        return [group for group in self.groups if group.windows and group.windows.kl]

    def measured_from(self, base: BaseSketch | None) -> "Plan":
        """Ask for the distance from this base, in place of a sketch. With None, ask for neither."""
        label = base.label if base else None
        described = [
            msgspec.structs.replace(benchmark, kl=base is not None, kl_base=label)
            if benchmark.kl
            else benchmark
            for benchmark in self.info.benchmarks
        ]
        info = msgspec.structs.replace(self.info, benchmarks=described)
        return replace(self, info=info, base_sketch=base)

    def prompt_rows(self) -> Iterator[Record]:
        """Yield each request with its whole context, and whether its option is the right one."""
        golds = {(item["benchmark"], item["item"]): item["gold"] for item in self.items.to_pylist()}
        for batch in self.requests.drop_columns(["item_hash", "option_text"]).to_batches(4096):
            for row in batch.to_pylist():
                row["context"] = row.pop("lead") + row["context"]
                yield {**row, "gold": golds[row["benchmark"], row["item"]] == row["option"]}

    def take(self, positions_by_benchmark: Mapping[str, Sequence[int]]) -> "Plan":
        """Return the plan of just these items, in this plan's order and with its very prompts.

        A position is an item's place in its whole set, which the column `item` holds. Benchmarks
        with no position are dropped. The description keeps its `limit`, `sample` and `seed`.
        """
        wanted = {
            name: set(positions)
            for name, positions in positions_by_benchmark.items()
            if len(positions) > 0
        }
        items = self.items.filter(_rows_of(self.items, wanted))
        found_counts = Counter(items["benchmark"].to_pylist())
        for name, positions in wanted.items():
            if found_counts[name] < len(positions):
                raise InputError(
                    f"Some of these items of {name} were not prepared. Pick numbers from the "
                    "column `item` of a whole run's items()."
                )
        if not wanted:
            raise InputError("No item is picked. Give some for at least one benchmark.")

        is_kept = _rows_of(self.requests, wanted)
        starts_a_group = self.requests["option"].to_numpy() == 0
        groups = tuple(compress(self.groups, is_kept[starts_a_group]))

        described = [
            msgspec.structs.replace(benchmark, items=found_counts[benchmark.name])
            for benchmark in self.info.benchmarks
            if benchmark.name in wanted
        ]
        info = msgspec.structs.replace(
            self.info,
            benchmarks=described,
            templates=[entry for entry in self.info.templates if entry.benchmark in wanted],
            rules=_rules_of_any(described),
        )
        benchmarks = tuple(
            benchmark.take(wanted[benchmark.name])
            for benchmark in self.benchmarks
            if benchmark.name in wanted
        )
        return Plan(
            groups, self.requests.filter(is_kept), items, info, benchmarks, self.base_sketch
        )


def _rows_of(table: pa.Table, positions_by_benchmark: Mapping[str, set[int]]) -> NDArray[np.bool_]:
    """Mark the table's rows that belong to these items."""
    row_positions = table["item"].to_numpy()
    marks = np.zeros(len(table), dtype=bool)
    for name, positions in positions_by_benchmark.items():
        in_benchmark = pc.equal(table["benchmark"], name).to_numpy()
        marks |= in_benchmark & np.isin(row_positions, list(positions))
    return marks


def make_plan(
    settings: TaskSettings,
    tokenize: str | None = None,
    chat: bool = False,
    system: str | None = None,
) -> Plan:
    """Read the questions, and render every request. `tokenize` overrules each format's.

    `chat` and `system` are for lm-eval's tasks, which lay a chat's messages out themselves.
    """
    suite_name, tasks = tasks_of(settings)
    tasks = _named_apart(tasks)

    # A mistake in a flag or a template should show before anything is downloaded.
    check_core_is_unchanged(tasks, tokenize)
    check_settings_apply(tasks)
    load_once = cache(load_formats)
    for task in tasks:
        load_once(tuple(listed("formats", task.settings.formats)))
        rule_names(listed("rules", task.settings.rules))

    tasks = _named_apart(with_lm_evals_benchmarks(tasks, chat, system))
    check_lm_eval_settings(tasks, is_suite=suite_name is not None)
    formats = [load_once(tuple(listed("formats", task.settings.formats))) for task in tasks]
    rules = [rule_names(listed("rules", task.settings.rules)) for task in tasks]
    benchmarks = load_benchmarks(tasks)
    has_flags = settings.formats is not None or settings.rules is not None
    run_kinds = {benchmark.item_kind for benchmark in benchmarks}
    all_pairings = []
    all_offers: list[Offer] = []
    described = []
    for index, (task, benchmark) in enumerate(zip(tasks, benchmarks, strict=True)):
        asking = _ask(Asked(benchmark, task, formats[index], rules[index], has_flags, run_kinds))
        all_pairings += asking.pairings
        all_offers += asking.offers
        described.append(_describe_benchmark(benchmark, task, list(asking.rules)))
    if all_offers:
        announce_left_out(all_offers)

    if settings.kl and not any(benchmark.kl for benchmark in described):
        raise InputError("--kl is measured on a text, and there is none. Add -b wikitext-chunks.")

    asked_groups = [task.settings.group_by for task in tasks if task.settings.group_by]
    info = PlanInfo(
        suite=suite_name,
        benchmarks=described,
        selection=SelectionInfo(
            limit=settings.limit,
            sample=settings.sample,
            seed=settings.seed or 0,
        ),
        group_by=asked_groups[0] if asked_groups else None,
        templates=[_describe_pairing(pairing, tokenize) for pairing in all_pairings],
        rules=_rules_of_any(described),
    )
    groups, requests, items = render(all_pairings, tokenize)
    return Plan(groups, requests, items, info, tuple(benchmarks))


def _ask(asked: Asked) -> Asking:
    """Two sources word their own requests. Any other benchmark's are up to its kind."""
    if core_task := asked.task.source.core_task:
        return ask_as_core(asked.benchmark, core_task)
    if asked.benchmark.lm_eval:
        return ask_as_lm_eval(asked.benchmark, asked.rules)
    return kind_named(asked.benchmark.item_kind).ask(asked)


def _named_apart(tasks: Sequence[Task]) -> list[Task]:
    """Number the benchmarks that share a name, as a/test.csv and b/test.csv do."""
    names = [task.source.name for task in tasks]
    if clashing := [name for name, count in Counter(names).items() if count > 1]:
        message = "Several benchmarks are called %s. Name each with -b NAME=FILE."
        log.warning(message, in_words(clashing))
    return [
        replace(task, source=task.source._replace(name=name))
        for task, name in zip(tasks, unique_names(names), strict=True)
    ]


def _rules_of_any(benchmarks: Sequence[BenchmarkInfo]) -> list[str]:
    rules = []
    for benchmark in benchmarks:
        rules += benchmark.rules
    return list(dict.fromkeys(rules))


def _describe_benchmark(benchmark: Benchmark, task: Task, rules: list[str]) -> BenchmarkInfo:
    settings = task.settings
    return BenchmarkInfo(
        name=benchmark.name,
        kind=benchmark.kind,
        item_kind=benchmark.item_kind,
        path=benchmark.path,
        revision=benchmark.revision,
        altered=benchmark.is_altered,
        group_by=benchmark.group_by,
        show_groups=is_grouping(benchmark.group_by, settings.group_by),
        shots=benchmark.shots,
        limit=settings.limit,
        sample=settings.sample,
        seed=settings.seed or 0,
        rules=rules,
        source=benchmark.source,
        origin=benchmark.origin,
        split=benchmark.split,
        sha256=dict(benchmark.hashes),
        items=len(benchmark.items),
        places=stored_places(benchmark),
        lm_eval=benchmark.lm_eval.info if benchmark.lm_eval else None,
        max_length=task.max_length,
        kl=bool(settings.kl) and benchmark.item_kind == TEXT,
    )


def _describe_pairing(pairing: Pairing, tokenize: str | None) -> TemplateInfo:
    template = pairing.template
    return TemplateInfo(
        benchmark=pairing.benchmark.name,
        format=pairing.format,
        tokenize=pairing.tokenisation(tokenize),
        family=pairing.family,
        traits=pairing.traits,
        **template.strings,
        tokenize_overridden=pairing.tokenisation(tokenize) != template.tokenize,
    )
