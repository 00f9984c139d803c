"""What a user may give as benchmarks: names, files, NAME=FILE, records, or a dict of those."""

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zseval.errors import InputError, check_name
from zseval.files import is_name, unpacked_name
from zseval.tasks.catalog import CATALOG, CORE_TASKS, PAPER_FIVE, CatalogEntry, CoreTask
from zseval.tasks.hub_address import is_hub_address, parse_address
from zseval.tasks.lm_eval.index import PREFIX, benchmark_name, lm_eval_has, names_lm_eval
from zseval.types import CORE, MEAN

SAMPLE = "sample"
SAMPLE_FOLDER = Path(__file__).with_name(SAMPLE)
SAMPLE_NAMES = tuple(f"{SAMPLE}:{name}" for name in CATALOG if (SAMPLE_FOLDER / name).is_dir())
BUILT_IN_NAMES = (*CATALOG, *SAMPLE_NAMES, *CORE_TASKS)
_RESERVED_NAMES = (*PAPER_FIVE, MEAN)  # a user's copa.csv must not pass for COPA
_CORE_TASK_NAMES = tuple(name.removeprefix(f"{CORE}:") for name in CORE_TASKS)
_RECORDS_NAME = "questions"
# Many real benchmarks have like names: sciq and siqa are 0.75 alike, helaswag and hellaswag 0.94.
_LIKENESS_OF_A_TYPO = 0.8


class Source(NamedTuple):
    name: str
    given: Any  # a built-in name, a path or records

    @property
    def is_built_in(self) -> bool:
        """Whether it is anything but the user's own questions, which zseval reads."""
        return is_name(self.given) or self.is_lm_evals

    @property
    def is_lm_evals(self) -> bool:
        return names_lm_eval(self.given)

    @property
    def entry(self) -> CatalogEntry | None:
        """The catalog's entry, if this is a published benchmark."""
        return CATALOG.get(self.given) if self.is_built_in else None

    @property
    def core_task(self) -> CoreTask | None:
        return CORE_TASKS.get(self.given) if self.is_built_in else None


def _meant_name(name: str, known: Sequence[str]) -> str | None:
    """Return the known benchmark of which `name` is a misspelling, or lm-eval's spelling."""
    for catalog_name, entry in CATALOG.items():
        if name and name.casefold() in (entry.lm_eval, entry.title.casefold()):
            return catalog_name
    # "sample:" is left out of the comparison, as it would make any two samples look alike.
    prefix = f"{SAMPLE}:" if name.startswith(f"{SAMPLE}:") else ""
    endings = [other.removeprefix(prefix) for other in known if other.startswith(prefix)]
    ending = name.removeprefix(prefix).lower()
    # In a short name, two swapped letters leave little likeness: "cpoa" is 0.75 like "copa".
    nearest = [other for other in endings if sorted(other) == sorted(ending)]
    nearest += difflib.get_close_matches(ending, endings, n=1, cutoff=_LIKENESS_OF_A_TYPO)
    return prefix + nearest[0] if nearest else None


def check_benchmark_name(name: str, known: Iterable[str]) -> str:
    """Return `name` if it is known. Otherwise say how to score a benchmark that is not built in."""
    known = list(known)
    if name in known:
        return name
    if name.casefold() == CORE:
        raise InputError(f"CORE is a suite of {len(CORE_TASKS)} tasks. Give --suite core.")
    if name.startswith(f"{CORE}:"):
        check_name("task of CORE", name.removeprefix(f"{CORE}:"), _CORE_TASK_NAMES)
    known = [other for other in known if other not in CORE_TASKS]
    known_names = ", ".join([*known, f"{CORE}:TASK"])
    meant = _meant_name(name, known)
    is_other_spelling = meant in CATALOG and CATALOG[meant].lm_eval == name
    if not is_other_spelling and lm_eval_has(name):
        raise InputError(
            f"Unknown benchmark {name!r}: it is not built in, but lm-eval has it. Give -b "
            f"{PREFIX}{name}."
        )
    if meant:
        raise InputError(
            f"Unknown benchmark {name!r}. Did you mean {meant!r}? Choose from: {known_names}."
        )
    raise InputError(
        f"Unknown benchmark {name!r}: it is not built in. Save its questions as a CSV, JSON Lines "
        "or Parquet file, and give that file's path. A task of lm-eval's is "
        f"-b {PREFIX}NAME. Built in are: {known_names}."
    )


def named_source(name: str, given: Any) -> Source:
    """Return the source that a user has given a name, as in NAME=FILE."""
    if is_hub_address(name):  # a suite may list an address with no name
        name = parse_address(name).benchmark_name
    built_in = given if is_name(given) else None
    takes_reserved_name = name in _RESERVED_NAMES and built_in != name
    if built_in == SAMPLE or not name or takes_reserved_name:
        raise InputError(
            f"{name!r} must be one set of questions, under a name that is not "
            f"{', '.join(_RESERVED_NAMES)}."
        )
    if built_in is not None and not names_lm_eval(built_in):
        check_benchmark_name(built_in, BUILT_IN_NAMES)
    return Source(name, given)


def _sources_of(given: Any, suite_names: Sequence[str]) -> list[Source]:
    """Return the sources that one argument stands for."""
    if not isinstance(given, str | os.PathLike):
        return [Source(_RECORDS_NAME, given)]
    if given in suite_names:
        return [Source(str(given), given)]
    if is_hub_address(given):
        return [Source(parse_address(str(given)).benchmark_name, given)]
    if names_lm_eval(given):
        return [Source(benchmark_name(str(given)), given)]
    path = Path(given).expanduser()
    if isinstance(given, str) and "=" in given and not path.exists():
        return [named_source(*given.split("=", 1))]
    if not is_name(given):
        stem = unpacked_name(path).stem
        name = path.name if stem.lower() in _RESERVED_NAMES else stem
        return [Source(name, given)]
    name = check_benchmark_name(str(given), (*BUILT_IN_NAMES, SAMPLE, *suite_names))
    if name == SAMPLE:
        return [Source(f"{SAMPLE}:{paper}", f"{SAMPLE}:{paper}") for paper in PAPER_FIVE]
    return [Source(name, name)]


def _arguments(given: Any) -> list[Any]:
    """Return `benchmarks` as a list whose every entry is a name, a path or one set of records."""
    if given is None:
        return list(PAPER_FIVE)
    is_data_frame = hasattr(given, "columns")
    if isinstance(given, str | os.PathLike) or is_data_frame:
        return [given]
    if not isinstance(given, Iterable):
        raise InputError("benchmarks takes names, paths, a list of dicts or a datasets.Dataset.")
    entries = list(given)
    are_records = bool(entries) and isinstance(entries[0], Mapping)
    return [entries] if are_records else entries


def _without_repeats(sources: Iterable[Source]) -> list[Source]:
    """Drop a name or a path that is given a second time. Records are never compared."""
    kept, seen = [], set()
    for source in sources:
        if isinstance(source.given, str):
            if source in seen:
                continue
            seen.add(source)
        kept.append(source)
    return kept


def named_sources(given: Any, suite_names: Sequence[str] = ()) -> list[Source]:
    """Return each benchmark in `given`. `suite_names` are known besides the built-in names."""
    if isinstance(given, Mapping):
        sources = [named_source(str(name), questions) for name, questions in given.items()]
    else:
        sources = []
        for argument in _arguments(given):
            sources += _sources_of(argument, suite_names)
    if not sources:
        raise InputError("No benchmark was given. Name one, or leave the argument out.")
    return _without_repeats(sources)
