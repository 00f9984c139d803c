"""From one source to the items that get scored, and their examples."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from zseval.errors import InputError
from zseval.files import is_name, sha256
from zseval.settings import TaskSettings
from zseval.tasks.benchmark import Benchmark, is_grouping
from zseval.tasks.catalog import CATALOG, CatalogEntry
from zseval.tasks.download import data_folder, verified_paths
from zseval.tasks.examples import Examples, shuffled
from zseval.tasks.files.items import read_file, read_records
from zseval.tasks.files.layout import MissingColumnError
from zseval.tasks.hub import hub_items
from zseval.tasks.readers import json_lines
from zseval.tasks.sources import SAMPLE, SAMPLE_FOLDER, SAMPLE_NAMES, Source
from zseval.types import Item

log = logging.getLogger(__name__)

SAMPLE_ORIGIN = "built-in sample, model-written and model-labelled"


def catalog_entry(source: Source) -> CatalogEntry | None:
    return CATALOG.get(source.given) if is_name(source.given) else None


def check_split(source: Source, split: str | None) -> None:
    if split and (entry := catalog_entry(source)) and split not in entry.split_names:
        having = (f"-b {name}" for name, other in CATALOG.items() if split in other.split_names)
        raise InputError(
            f"{source.given} has no {split} split to choose. Drop --split, or take "
            f"{' '.join(having)}."
        )


def _without(settings: TaskSettings, role: str) -> TaskSettings:
    if role == "group":
        return replace(settings, group_by=None)
    return replace(
        settings, columns={k: v for k, v in (settings.columns or {}).items() if k != role}
    )


def load_benchmarks(tasks: Sequence[tuple[Source, TaskSettings]]) -> list[Benchmark]:
    """A column that is named for several files applies to those that have it."""

    def named(settings: TaskSettings, role: str) -> object:
        return settings.group_by if role == "group" else (settings.columns or {}).get(role)

    def could_have(source: Source, settings: TaskSettings, role: str) -> bool:
        entry = catalog_entry(source)
        is_grouped = (
            entry and role == "group" and is_grouping(entry.columns.get("group"), settings.group_by)
        )
        return bool(is_grouped or not is_name(source.given))

    benchmarks: list[Benchmark] = []
    lacking: Counter[tuple[str, str]] = Counter()
    for at, (source, settings) in enumerate(tasks):
        while len(benchmarks) == at:
            try:
                benchmarks.append(load_benchmark(source, settings))
            except MissingColumnError as error:
                role, name = error.role, named(settings, error.role)
                lacking[role, str(name)] += 1
                asked = sum(
                    named(own, role) == name and could_have(s, own, role) for s, own in tasks
                )
                if lacking[role, str(name)] >= asked:
                    raise
                log.info("%s has no column %s, so it is read without.", source.name, name)
                settings = _without(settings, role)
    return benchmarks


def load_benchmark(source: Source, settings: TaskSettings) -> Benchmark:
    benchmark = replace(_load(source.given, source.name, settings), name=source.name)
    if settings.shots:  # before the cut, which must change no prompt
        benchmark = _with_examples(benchmark, settings.shots, settings)
    elif settings.examples and settings.shots is None:
        raise InputError("--examples needs --shots, which says how many of its rows to show.")
    if settings.sample:
        return benchmark.sampled(settings.sample, settings.seed or 0)
    if settings.limit:
        _warn_if_sorted(benchmark, settings.limit)
    return benchmark.first(settings.limit) if settings.limit else benchmark


def _load(given: Any, name: str, settings: TaskSettings) -> Benchmark:
    if is_name(given):
        return _sample(given) if given in SAMPLE_NAMES else _published(given, settings)
    if isinstance(given, str | os.PathLike):
        return read_file(name, given, settings)
    return read_records(name, given, settings)


def _built_in(name: str, items: Iterable[Item], **facts: Any) -> Benchmark:
    entry = CATALOG[name]
    group_by = entry.columns.get("group")
    return Benchmark(
        name=name,
        kind=name,
        item_kind=entry.kind,
        group_by=group_by,
        items=tuple(enumerate(items)),
        **facts,
    )


def _published(name: str, settings: TaskSettings) -> Benchmark:
    entry, folder = CATALOG[name], data_folder(settings.data_dir)
    if entry.scored:
        items, digest, is_altered = hub_items(entry.scored, entry, folder)
        split, hashes = "harness", [(entry.scored.path, digest)]
    else:
        split, is_altered = settings.split or "dev", False
        chosen = entry.splits[split]
        items = entry.read_split(verified_paths(chosen.files, folder))[chosen.skip :]
        hashes = [(file.path, file.sha256) for file in chosen.files]
    origin = f"{entry.title} ({entry.credit})"
    return _built_in(
        name,
        items,
        source="published",
        origin=origin,
        split=split,
        hashes=tuple(hashes),
        is_altered=is_altered,
    )


def _sample(name: str) -> Benchmark:
    kind = name.removeprefix(f"{SAMPLE}:")
    entry = CATALOG[kind]
    if entry.scored:
        paths = [SAMPLE_FOLDER / kind / "rows.jsonl"]
        items = list(map(entry.read_row, json_lines(*paths)))
    else:
        paths = [SAMPLE_FOLDER / file.path for file in entry.splits["dev"].files]
        items = entry.read_split(paths)
    hashes = tuple((path.name, sha256(path.read_bytes())) for path in paths)
    return _built_in(kind, items, source="sample", origin=SAMPLE_ORIGIN, hashes=hashes)


def _with_examples(benchmark: Benchmark, shots: int, settings: TaskSettings) -> Benchmark:
    entry = CATALOG[benchmark.kind] if benchmark.source == "published" else None
    items, seed = [item for _, item in benchmark.items], f"examples {settings.seed or 0}"
    hashes, is_altered, spare = benchmark.hashes, benchmark.is_altered, 0
    if settings.examples:
        as_its_items = replace(settings, kind=benchmark.item_kind, group_by=None)
        file = read_file("examples", settings.examples, as_its_items)
        examples = Examples(shots, tuple(item for _, item in file.items))
        hashes += tuple((f"examples: {name}", digest) for name, digest in file.hashes)
    elif entry and entry.examples:
        rows = hub_items(entry.examples, entry, data_folder(settings.data_dir))
        by_group = bool(benchmark.group_by)
        examples = Examples(
            shots, tuple(rows.items if by_group else shuffled(rows.items, seed)), by_group
        )
        hashes += ((entry.examples.path, rows.sha256),)
        is_altered |= rows.is_altered
    else:
        examples, spare = Examples(shots, tuple(shuffled(items, seed))), 1
    if (most := min(map(examples.available_to, items)) - spare) < shots:
        raise InputError(
            f"{benchmark.name} has only {most} examples to give. Lower --shots, or name a file "
            "of more with --examples."
        )
    if short := sum(len(examples.before(item)) < shots for item in items):
        log.warning(
            "%d items of %s are among their own examples, and so get fewer.", short, benchmark.name
        )
    return replace(benchmark, examples=examples, hashes=hashes, is_altered=is_altered)


def _warn_if_sorted(benchmark: Benchmark, limit: int) -> None:
    groups = [item.group for _, item in benchmark.items]
    covered, count = len(set(groups[:limit])), len(set(groups))
    if covered < count and len(list(groupby(groups))) == count:
        message = (
            "%s is sorted by %s, so --limit covers only %d of its %d. --sample draws from all."
        )
        log.warning(message, benchmark.name, benchmark.group_by, covered, count)
