"""From the names, files and records that a user gives to the items that get scored."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from zseval.errors import InputError, check_name
from zseval.files import sha256
from zseval.names import unique_names
from zseval.settings import FileSettings, TaskSettings, gather
from zseval.tasks.benchmark import Benchmark
from zseval.tasks.catalog import CATALOG
from zseval.tasks.download import data_folder, verified_paths
from zseval.tasks.user_files.items import read_file, read_records
from zseval.types import MEAN

SAMPLE = "sample"
SAMPLE_ORIGIN = "built-in sample, model-written and model-labelled"
SAMPLE_NAMES = tuple(f"{SAMPLE}:{name}" for name in CATALOG)
_SAMPLE_FOLDER = Path(__file__).with_name(SAMPLE)
_RESERVED_NAMES = (*CATALOG, MEAN)  # a user's copa.csv must not pass for COPA
_RECORDS_NAME = "questions"


def load_benchmarks(settings: TaskSettings) -> tuple[Benchmark, ...]:
    sources = _named_sources(settings.benchmarks)
    if not sources:
        raise InputError("No benchmark was given. Name one, or leave the argument out.")
    names = [source for _, source in sources if _is_name(source)]
    for name in names:  # before any download
        _check_built_in(name, settings.split)
    if any(vars(gather(FileSettings, vars(settings))).values()) and len(names) == len(sources):
        raise InputError(
            "--column, --answers, --sheet, --encoding and --group-by describe your own "
            "question file. Name it with -b FILE."
        )
    if settings.split != "dev" and not CATALOG.keys() & names:
        raise InputError("--split chooses among the five benchmarks' own splits. Drop it.")
    loaded = [_cut(_load(source, settings), settings) for _, source in sources]
    labels = unique_names(name or b.name for (name, _), b in zip(sources, loaded, strict=True))
    return tuple(replace(b, name=label) for b, label in zip(loaded, labels, strict=True))


def _check_built_in(name: str, split: str) -> None:
    check_name("benchmark", name, (*CATALOG, SAMPLE, *SAMPLE_NAMES))
    if name in CATALOG and split not in CATALOG[name].splits:
        having = (other for other, entry in CATALOG.items() if split in entry.splits)
        raise InputError(
            f"{name} has no public {split} split. Drop --split, or choose "
            f"{' '.join(f'-b {other}' for other in having)}."
        )


def _load(source: Any, settings: TaskSettings) -> Benchmark:
    if _is_name(source):
        return _sample(source) if source in SAMPLE_NAMES else _published(source, settings)
    if not isinstance(source, str | os.PathLike):
        return read_records(_RECORDS_NAME, source, settings)
    path = Path(source).expanduser()
    name = path.name if path.stem.lower() in _RESERVED_NAMES else path.stem
    return read_file(name, path, settings)


def _published(name: str, settings: TaskSettings) -> Benchmark:
    entry = CATALOG[name]
    files, skip = entry.splits[settings.split]
    items = entry.read(*verified_paths(files, data_folder(settings.data_dir)))[skip:]
    hashes = tuple((file.path, file.sha256) for file in files)
    origin = f"{entry.title} ({entry.credit})"
    return Benchmark(
        name, name, "published", origin, settings.split, hashes, tuple(enumerate(items))
    )


def _cut(benchmark: Benchmark, settings: TaskSettings) -> Benchmark:
    if settings.sample:
        return benchmark.sampled(settings.sample, settings.seed)
    return benchmark.first(settings.limit) if settings.limit else benchmark


def _sample(name: str) -> Benchmark:
    kind = name.removeprefix(f"{SAMPLE}:")
    entry = CATALOG[kind]
    paths = [_SAMPLE_FOLDER / file.path for file in entry.splits["dev"].files]
    hashes = tuple((path.name, sha256(path.read_bytes())) for path in paths)
    return Benchmark(
        name, kind, "sample", SAMPLE_ORIGIN, None, hashes, tuple(enumerate(entry.read(*paths)))
    )


def _is_name(source: Any) -> bool:
    return isinstance(source, str) and not Path(source).suffix and os.sep not in source


def _named_sources(given: Any) -> list[tuple[str | None, Any]]:
    if isinstance(given, Mapping):
        for name, source in given.items():
            named = source if isinstance(source, str) else None
            if named == SAMPLE or (name in _RESERVED_NAMES and named != name):
                raise InputError(
                    f"benchmarks[{name!r}] must be one set of questions, under a name that is not "
                    f"{', '.join(_RESERVED_NAMES)}."
                )
        return [(str(name), source) for name, source in given.items()]
    if given is None:
        given = CATALOG
    if isinstance(given, str | os.PathLike) or hasattr(given, "columns"):
        given = [given]
    if not isinstance(given, Iterable):
        raise InputError("benchmarks takes names, paths, a list of dicts or a datasets.Dataset.")
    given = list(given)
    if given and isinstance(given[0], Mapping):
        given = [given]
    sources: list[Any] = []
    for source in given:
        if not isinstance(source, str):
            sources.append(source)
            continue
        names = SAMPLE_NAMES if source == SAMPLE else [source]
        sources += [
            name for name in names if name not in [s for s in sources if isinstance(s, str)]
        ]
    return [(None, source) for source in sources]
