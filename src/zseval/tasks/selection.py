"""From one source to the items that get scored, and their examples."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from zseval.files import sha256
from zseval.names import counted
from zseval.settings import TaskSettings
from zseval.tasks.benchmark import Benchmark
from zseval.tasks.catalog import CATALOG
from zseval.tasks.catalog_readers import json_lines
from zseval.tasks.core import core_benchmark
from zseval.tasks.download import data_folder, verified_paths
from zseval.tasks.examples import Examples, shuffled
from zseval.tasks.hub import hub_items
from zseval.tasks.shared_settings import FileReader
from zseval.tasks.sources import SAMPLE, SAMPLE_FOLDER, SAMPLE_NAMES, Source
from zseval.tasks.task import Task, offering_to_skip
from zseval.types import TEXT, Item

log = logging.getLogger(__name__)

SAMPLE_ORIGIN = "built-in sample, model-written and model-labelled"


def load_benchmarks(tasks: Sequence[Task]) -> list[Benchmark]:
    """Read each task's items, give them their examples, and keep those that are to be scored."""
    files = FileReader(tasks)
    benchmarks = []
    for task in tasks:
        with offering_to_skip(task, tasks):
            benchmarks.append(_load(task, files))
    return benchmarks


def _load(task: Task, files: FileReader) -> Benchmark:
    if task.built:  # lm-eval has drawn its examples, and built only the items that are scored
        return replace(task.built, name=task.source.name)
    benchmark = replace(_whole_set(task, files), name=task.source.name)
    # Examples are chosen before the cut, so that --limit and --sample change no prompt.
    if task.settings.shots and benchmark.item_kind != TEXT and not task.source.core_task:
        benchmark = _with_examples(benchmark, task, files)
        _check_examples(benchmark, task)
    return _cut(benchmark, task.settings)


def load_benchmark(source: Source, settings: TaskSettings) -> Benchmark:
    """Load one benchmark by itself."""
    return load_benchmarks([Task(source, settings)])[0]


def _whole_set(task: Task, files: FileReader) -> Benchmark:
    if not task.source.is_built_in:
        return files.questions(task)
    if task.source.core_task:
        return core_benchmark(task)
    if task.source.given in SAMPLE_NAMES:
        return _sample(task.source.given)
    return _published(task.source.given, task.settings)


def _built_in(name: str, items: Iterable[Item], **facts: Any) -> Benchmark:
    entry = CATALOG[name]
    return Benchmark(
        name=name,
        kind=name,
        item_kind=entry.kind,
        group_by=entry.columns.get("group"),
        items=tuple(enumerate(items)),
        **facts,
    )


def _published(name: str, settings: TaskSettings) -> Benchmark:
    entry = CATALOG[name]
    folder = data_folder(settings.data_dir)
    if entry.scored:
        items, digest, is_altered = hub_items(entry.scored, entry, folder)
        split_name = "harness"
        hashes = [(entry.scored.path, digest)]
    else:
        split_name = settings.split or "dev"
        split = entry.splits[split_name]
        items = entry.read_split(verified_paths(split.files, folder))[split.skip :]
        hashes = [(file.path, file.sha256) for file in split.files]
        is_altered = False
    return _built_in(
        name,
        items,
        source="published",
        origin=f"{entry.title} ({entry.credit})",
        split=split_name,
        hashes=tuple(hashes),
        is_altered=is_altered,
    )


def _sample(sample_name: str) -> Benchmark:
    name = sample_name.removeprefix(f"{SAMPLE}:")
    entry = CATALOG[name]
    if entry.scored:
        paths = [SAMPLE_FOLDER / name / "rows.jsonl"]
        items = [entry.read_row(row) for row in json_lines(paths[0])]
    else:
        paths = [SAMPLE_FOLDER / file.path for file in entry.splits["dev"].files]
        items = entry.read_split(paths)
    hashes = tuple((path.name, sha256(path.read_bytes())) for path in paths)
    return _built_in(name, items, source="sample", origin=SAMPLE_ORIGIN, hashes=hashes)


def _with_examples(benchmark: Benchmark, task: Task, files: FileReader) -> Benchmark:
    """Take examples from the user's file, else from the catalog's, else from the set itself."""
    settings, entry = task.settings, task.source.entry
    shots = settings.shots or 0
    seed = f"examples {settings.seed or 0}"
    if settings.examples:
        file = files.examples(task, benchmark.item_kind)
        file_hashes = tuple((f"examples: {name}", digest) for name, digest in file.hashes)
        examples = Examples(shots, tuple(item for _, item in file.items), file=file.path)
        return replace(benchmark, examples=examples, hashes=benchmark.hashes + file_hashes)
    if entry and entry.examples:
        rows = hub_items(entry.examples, entry, data_folder(settings.data_dir))
        by_group = benchmark.group_by is not None
        pool = rows.items if by_group else shuffled(rows.items, seed)
        return replace(
            benchmark,
            examples=Examples(shots, tuple(pool), by_group),
            hashes=(*benchmark.hashes, (entry.examples.path, rows.sha256)),
            is_altered=benchmark.is_altered or rows.is_altered,
        )
    pool = shuffled((item for _, item in benchmark.items), seed)
    return replace(benchmark, examples=Examples(shots, tuple(pool)))


def _check_examples(benchmark: Benchmark, task: Task) -> None:
    """Refuse too few examples, and warn of items that go without one."""
    examples, entry = benchmark.examples, task.source.entry
    assert examples is not None
    items = [item for _, item in benchmark.items]
    available = min(examples.available_to(item) for item in items)
    if not examples.file and not (entry and entry.examples):
        available -= 1  # they come from the scored set, and an item is never its own example
    if available < examples.shots:
        on_offer = counted(available, "example")
        raise task.error(
            f"{benchmark.name} has only {on_offer} to give. Lower {task.spelling('shots')}, or "
            "name a file of more with --examples.",
            "shots",
        )
    if short_count := sum(len(examples.before(item)) < examples.shots for item in items):
        log.warning(
            "%s of %s %s fewer than %d examples, since no question is shown before itself.",
            counted(short_count, "item"),
            benchmark.name,
            "gets" if short_count == 1 else "get",
            examples.shots,
        )


def _cut(benchmark: Benchmark, settings: TaskSettings) -> Benchmark:
    if settings.sample:
        return benchmark.sampled(settings.sample, settings.seed or 0)
    if settings.limit:
        _warn_if_sorted(benchmark, settings.limit)
        return benchmark.first(settings.limit)
    return benchmark


def _warn_if_sorted(benchmark: Benchmark, limit: int) -> None:
    groups = [item.group for _, item in benchmark.items]
    group_count, covered_count = len(set(groups)), len(set(groups[:limit]))
    is_sorted = len(list(groupby(groups))) == group_count
    if is_sorted and covered_count < group_count:
        log.warning(
            "%s is sorted by %s, so --limit covers only %d of its %d. --sample draws from all.",
            benchmark.name,
            benchmark.group_by,
            covered_count,
            group_count,
        )
