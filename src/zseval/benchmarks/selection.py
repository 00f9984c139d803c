"""From the names, files and records that a user gives to the items that get scored."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from zseval.benchmarks.benchmark import Benchmark
from zseval.benchmarks.catalog import CATALOG, SPLITS
from zseval.benchmarks.download import data_folder, sha256, verified_paths
from zseval.benchmarks.user import FileOptions, read_file, read_records
from zseval.core import MEAN, InputError, check_name, unique_names
from zseval.options import check_positive

SAMPLE = "sample"
SAMPLE_ORIGIN = "built-in sample, model-written and model-labelled"
SAMPLE_NAMES = tuple(f"{SAMPLE}:{name}" for name in CATALOG)
_SAMPLE_FOLDER = Path(__file__).with_name(SAMPLE)
_RESERVED_NAMES = (*CATALOG, MEAN)  # a user's copa.csv must not pass for COPA
_RECORDS_NAME = "questions"


@dataclass(frozen=True)
class Selection:
    """`sources` is a name, a path or records; a list of those; or a dict of them by name."""

    sources: Any = None
    split: str = "dev"
    limit: int | None = None
    sample: int | None = None
    seed: int = 0
    data_dir: str | os.PathLike[str] | None = None
    files: FileOptions = field(default_factory=FileOptions)

    def __post_init__(self) -> None:
        check_name("split", self.split, SPLITS)
        check_positive("--limit", self.limit)
        check_positive("--sample", self.sample)
        if self.limit and self.sample:
            raise InputError("--limit takes the first items and --sample random ones. Give one.")

    def load(self) -> tuple[Benchmark, ...]:
        sources = _named_sources(self.sources)
        if not sources:
            raise InputError("No benchmark was given. Name one, or leave the argument out.")
        names = [source for _, source in sources if _is_name(source)]
        for name in names:  # before any download
            self._check_built_in(name)
        if self.files != FileOptions() and len(names) == len(sources):
            raise InputError(
                "--column, --answers, --sheet, --encoding and --group-by describe your own "
                "question file. Name it with -b FILE."
            )
        if self.split != "dev" and not CATALOG.keys() & names:
            raise InputError("--split chooses among the five benchmarks' own splits. Drop it.")
        loaded = [self._load(source) for _, source in sources]
        labels = unique_names(name or b.name for (name, _), b in zip(sources, loaded, strict=True))
        return tuple(self._cut(replace(b, name=n)) for b, n in zip(loaded, labels, strict=True))

    def _check_built_in(self, name: str) -> None:
        check_name("benchmark", name, (*CATALOG, SAMPLE, *SAMPLE_NAMES))
        if name in CATALOG and self.split not in CATALOG[name].splits:
            having = (other for other, entry in CATALOG.items() if self.split in entry.splits)
            raise InputError(
                f"{name} has no public {self.split} split. Drop --split, or choose "
                f"{' '.join(f'-b {other}' for other in having)}."
            )

    def _load(self, source: Any) -> Benchmark:
        if _is_name(source):
            return _sample(source) if source in SAMPLE_NAMES else self._published(source)
        if not isinstance(source, str | os.PathLike):
            return read_records(_RECORDS_NAME, source, self.files)
        path = Path(source).expanduser()
        name = path.name if path.stem.lower() in _RESERVED_NAMES else path.stem
        return read_file(name, path, self.files)

    def _published(self, name: str) -> Benchmark:
        entry = CATALOG[name]
        files, skip = entry.splits[self.split]
        items = entry.read(*verified_paths(files, data_folder(self.data_dir)))[skip:]
        hashes = tuple((file.path, file.sha256) for file in files)
        origin = f"{entry.title} ({entry.credit})"
        return Benchmark(
            name, name, "published", origin, self.split, hashes, tuple(enumerate(items))
        )

    def _cut(self, benchmark: Benchmark) -> Benchmark:
        if self.sample:
            return benchmark.sampled(self.sample, self.seed)
        return benchmark.first(self.limit) if self.limit else benchmark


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
