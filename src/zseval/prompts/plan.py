"""Collect every request that the chosen benchmarks, formats and rules need."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import pyarrow as pa

from zseval.errors import InputError
from zseval.files import is_name
from zseval.names import in_words, unique_names
from zseval.prompts.formats import Format, load_formats
from zseval.prompts.rendering import Pairing, render
from zseval.prompts.rules import RULES, Offer, announce_left_out, applies, rule_names
from zseval.prompts.schema import BenchmarkInfo, PlanInfo, TemplateInfo
from zseval.prompts.suites import Task, tasks_of
from zseval.prompts.template import Template
from zseval.prompts.variants import REWORDED, variants_of
from zseval.settings import FileSettings, TaskSettings, gather, listed
from zseval.tasks.benchmark import Benchmark, is_grouping
from zseval.tasks.selection import catalog_entry, check_split, load_benchmarks
from zseval.types import Record, RequestGroup

log = logging.getLogger(__name__)


FALLBACK_FORMAT = "cloze"


@dataclass(frozen=True)
class Plan:
    groups: tuple[RequestGroup, ...]
    requests: pa.Table  # one row per request of each group, in order
    items: pa.Table
    info: PlanInfo

    def prompt_rows(self) -> Iterator[Record]:
        golds = {(item["benchmark"], item["item"]): item["gold"] for item in self.items.to_pylist()}
        for batch in self.requests.drop_columns(["item_hash", "option_text"]).to_batches(4096):
            for row in batch.to_pylist():
                row["context"] = row.pop("lead") + row["context"]
                yield {**row, "gold": golds[row["benchmark"], row["item"]] == row["option"]}


def _check_settings_apply(settings: TaskSettings, tasks: Sequence[Task]) -> None:
    """Before any download. An option that would change nothing is a mistake."""
    for task in tasks:
        check_split(task.source, task.settings.split)
    entries = list(filter(None, (catalog_entry(task.source) for task in tasks)))
    about_files = gather(FileSettings, vars(settings))
    if any(is_grouping(entry.columns.get("group"), settings.group_by) for entry in entries):
        about_files = replace(about_files, group_by=None)
    has_file = any(not is_name(task.source.given) or task.settings.examples for task in tasks)
    if any(vars(about_files).values()) and not has_file:
        raise InputError(
            "--column, --answers, --sheet, --group-by and the like describe your own "
            "question file. Name it with -b FILE. MMLU takes --group-by subject."
        )
    if settings.split not in (None, "dev") and not entries:
        raise InputError("--split chooses among the built-in benchmarks' own splits. Drop it.")


def _named_apart(tasks: Sequence[Task]) -> list[Task]:
    names = [task.source.name for task in tasks]
    if clashing := [name for name, count in Counter(names).items() if count > 1]:
        log.warning(
            "Several benchmarks are called %s. Name each with -b NAME=FILE.", in_words(clashing)
        )
    return [
        task._replace(source=task.source._replace(name=name))
        for task, name in zip(tasks, unique_names(names), strict=True)
    ]


class _Prompt(NamedTuple):
    template: Template
    family: str | None


def _prompts(benchmark: Benchmark, formats: Sequence[Format], is_added: bool) -> dict[str, _Prompt]:
    if is_added and not formats[0].template_for(benchmark):  # first, so that -f leaves the headline
        log.info(
            "%s has no wording for %s, so %s is used.",
            formats[0].name,
            benchmark.name,
            FALLBACK_FORMAT,
        )
        formats = [*load_formats([FALLBACK_FORMAT]), *formats[1:]]
    found = {f.name: _Prompt(own, f.folder) for f in formats if (own := f.template_for(benchmark))}
    if absent := [form.name for form in formats if form.name not in found]:
        reason = f"{', '.join(absent)} has no wording for {benchmark.name}"
        if not found:
            raise InputError(f"{reason}, so it does not apply. Choose another -f, such as cloze.")
        log.info("%s, so it is left out.", reason)
    return found


def _with_variants(
    prompts: dict[str, _Prompt], benchmark: Benchmark, settings: TaskSettings
) -> dict[str, _Prompt]:
    if not settings.variants:
        return prompts
    prompts = dict(prompts)
    for base in [name for name in prompts if name in REWORDED] or REWORDED[:1]:
        variants = variants_of(base, benchmark.item_kind, settings.variants, settings.seed or 0)
        if not variants:
            log.info(
                "%s has nothing to reword on %s, so it gets no variants.", base, benchmark.name
            )
            continue
        if taken := sorted(variants.keys() & prompts.keys()):
            raise InputError(f"{taken[0]} is a variant's name. Give your template another `name`.")
        own = _prompts(benchmark, load_formats([base]), False)[base].template
        prompts |= {
            name: _Prompt(template, base) for name, template in {base: own, **variants}.items()
        }
    return prompts


def _views(rules: Sequence[str], template: Template) -> tuple[str, ...]:
    used = [view for rule in rules if applies(rule, template.traits) for view in RULES[rule].views]
    # The question view gives the lengths, and lets any run be read under `sum`.
    return tuple(dict.fromkeys(["question", *used])) if used else ()


def make_plan(settings: TaskSettings, tokenize: str | None = None) -> Plan:
    suite, tasks = tasks_of(settings)
    _check_settings_apply(settings, tasks)
    read_once = cache(load_formats)
    grids = [
        (read_once(tuple(listed("formats", own.formats))), rule_names(listed("rules", own.rules)))
        for own in (task.settings for task in tasks)
    ]
    pairings, offers, described = [], [], []
    benchmarks = load_benchmarks([task[:2] for task in _named_apart(tasks)])
    for task, benchmark, (formats, rules) in zip(tasks, benchmarks, grids, strict=True):
        own = []
        prompts = _prompts(benchmark, formats, task.is_added)
        for name, (template, family) in _with_variants(prompts, benchmark, task.settings).items():
            _warn_of_lost_text(benchmark, name, template)
            _warn_of_no_space(benchmark, name, template)
            offers.append(Offer(benchmark.name, family or name, template.traits, rules))
            if views := _views(rules, template):
                own.append(Pairing(benchmark, name, template, views, family))
        pairings += own
        described += [_describe(benchmark, task.settings, rules)] if own else []
    announce_left_out(offers)
    info: PlanInfo = {
        "suite": suite,
        "benchmarks": described,
        "selection": {
            "limit": settings.limit,
            "sample": settings.sample,
            "seed": settings.seed or 0,
        },
        "group_by": next(filter(None, (task.settings.group_by for task in tasks)), None),
        "templates": [_describe_pairing(pairing, tokenize) for pairing in pairings],
        "rules": list(dict.fromkeys(rule for _, rules in grids for rule in rules)),
    }
    return Plan(*render(tuple(pairings), tokenize), info)


def _warn_of_lost_text(benchmark: Benchmark, name: str, template: Template) -> None:
    if not template.shows_question:
        log.warning("%s never shows the question of %s. Use {{ question }}.", name, benchmark.name)
    elif template.drops_context and any(item.context for _, item in benchmark.items):
        message = "%s leaves out the context of %s's items. Use {{ context }} in its `question`."
        log.warning(message, name, benchmark.name)


def _warn_of_no_space(benchmark: Benchmark, name: str, template: Template) -> None:
    context, continuation = template.lead("", [benchmark.items[0][1]]).examples[0]
    if re.fullmatch(r"[\w:?.]\w", context[-1:] + continuation[:1], re.ASCII):
        message = "%s joins %r to %r with no space, which models score badly. Add one."
        log.warning(message, name, context[-12:], continuation[:12])


def _describe(benchmark: Benchmark, settings: TaskSettings, rules: list[str]) -> BenchmarkInfo:
    return {
        "name": benchmark.name,
        "kind": benchmark.kind,
        "item_kind": benchmark.item_kind,
        "path": benchmark.path,
        "altered": benchmark.is_altered,
        "group_by": benchmark.group_by,
        "show_groups": is_grouping(benchmark.group_by, settings.group_by),
        "shots": settings.shots or 0,
        "limit": settings.limit,
        "sample": settings.sample,
        "seed": settings.seed or 0,
        "rules": rules,
        "source": benchmark.source,
        "origin": benchmark.origin,
        "split": benchmark.split,
        "sha256": dict(benchmark.hashes),
        "items": len(benchmark.items),
    }


def _describe_pairing(pairing: Pairing, tokenize: str | None) -> TemplateInfo:
    own = pairing.template.tokenize
    return {
        "benchmark": pairing.benchmark.name,
        "format": pairing.format,
        "tokenize": tokenize or own,
        "family": pairing.family,
        "traits": pairing.template.traits,
        **pairing.template.strings,  # type: ignore[typeddict-item]
        "tokenize_overridden": tokenize not in (None, own),
    }
