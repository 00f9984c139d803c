"""Read CORE's tasks, with their rows in nanochat's order and nanochat's examples for each."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from zseval.errors import InputError, first_line
from zseval.files import sha256
from zseval.tasks.benchmark import Benchmark
from zseval.tasks.catalog import CATALOG, CORE_TASKS, CoreTask, DataFile
from zseval.tasks.catalog_readers import json_lines
from zseval.tasks.download import data_folder, verified_path
from zseval.tasks.examples import Examples
from zseval.tasks.hub import hub_items, items_digest
from zseval.tasks.task import Task
from zseval.types import BLANK, TARGET, Item, Record

CREDIT = "CORE's task, Li et al. 2024, as in MosaicML's Eval Gauntlet"
GAUNTLET_URL = (
    "https://raw.githubusercontent.com/mosaicml/llm-foundry/"
    "8c8dd48f72168c5d51e2f7b151595892a8fba43d/scripts/eval/local_data"
)
BUNDLE_URL = "https://karpathy-public.s3.us-west-2.amazonaws.com/eval_bundle.zip"
_BUNDLE_FOLDER = "eval_data"  # inside nanochat's eval_bundle
_OUR_FOLDER = "core"
_SHUFFLE_SEED = 1337
_FIRST_EXAMPLE_SEED = 1234


class TaskFile(NamedTuple):
    items: list[Item]  # in the file's order
    path: str  # inside the data folder
    sha256: str
    is_altered: bool = False


@dataclass(frozen=True)
class CoreExamples(Examples):
    """Each item draws its examples from the other items, by its place in `pool`."""

    def for_item(self, position: int, item: Item) -> tuple[Item, ...]:
        generator = random.Random(_FIRST_EXAMPLE_SEED + position)
        # This is the draw from a list of the other places, without building that list.
        drawn = generator.sample(range(len(self.pool) - 1), self.shots)
        return tuple(self.pool[place if place < position else place + 1] for place in drawn)


def core_benchmark(task: Task) -> Benchmark:
    """Read a task and shuffle it. `--limit` is applied here, since it changes the examples."""
    name = task.source.given
    core_task = CORE_TASKS[name]
    file = read_task(core_task, data_folder(task.settings.data_dir))
    items = list(file.items)
    random.Random(_SHUFFLE_SEED).shuffle(items)
    items = items[: task.settings.limit]
    return Benchmark(
        name=name,
        kind=name,
        item_kind=core_task.kind,
        source="published",
        origin=f"{core_task.title} ({CREDIT})",
        hashes=((file.path, file.sha256),),
        is_altered=file.is_altered,
        items=tuple(enumerate(items)),
        examples=CoreExamples(core_task.shots, tuple(items)) if core_task.shots else None,
    )


def read_task(core_task: CoreTask, folder: Path) -> TaskFile:
    """Read a task from a data folder or from nanochat's, after fetching it if it is absent."""
    subfolder = _BUNDLE_FOLDER if (folder / _BUNDLE_FOLDER).is_dir() else _OUR_FOLDER
    file = _data_file(core_task, subfolder)
    path = folder / file.path
    if core_task.same_items_as is None:
        pinned = [task for task in CORE_TASKS.values() if task.checksum]
        verified_path(file, folder, [_data_file(task, subfolder) for task in pinned])
        return TaskFile(_read_file(path, core_task), file.path, sha256(path.read_bytes()))

    entry = CATALOG[core_task.same_items_as]
    assert entry.scored is not None
    if not path.exists():
        items, checksum, is_altered = hub_items(entry.scored, entry, folder)
        return TaskFile(items, entry.scored.path, checksum, is_altered)
    items = _read_file(path, core_task)
    if items_digest(items) != entry.scored.digest:
        raise InputError(
            f"{path} is cut or altered: its items are not {entry.title}'s. Delete it and zseval "
            "fetches them again."
        )
    return TaskFile(items, file.path, sha256(path.read_bytes()))


def _data_file(core_task: CoreTask, subfolder: str) -> DataFile:
    return DataFile(
        path=f"{subfolder}/{core_task.file}",
        sha256=core_task.checksum,
        urls=(f"{GAUNTLET_URL}/{core_task.file}", BUNDLE_URL),
        member=f"eval_bundle/{_BUNDLE_FOLDER}/{core_task.file}",
    )


def _read_file(path: Path, core_task: CoreTask) -> list[Item]:
    try:
        return [_item(row, core_task.kind) for row in json_lines(path)]
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} does not read as {core_task.title} ({first_line(error)}). Delete it and "
            "zseval fetches it again."
        ) from error


def _item(row: Record, kind: str) -> Item:
    if kind == TARGET:
        return Item(row["context"].strip(), (f" {row['continuation']}",), 0)
    if kind != "blank":
        return Item(row["query"], tuple(row["choices"]), row["gold"])
    # The contexts "It fits as the box" and "It fits as the toy" share the start "It fits as the ".
    contexts = row["context_options"]
    start = ""
    for word in contexts[0].split(" "):
        if not all(context.startswith(f"{start}{word} ") for context in contexts):
            break
        start += f"{word} "
    options = tuple(context.removeprefix(start) for context in contexts)
    return Item(f"{BLANK} {row['continuation']}", options, row["gold"], context=start)
