"""What a user may give as benchmarks: names, files, NAME=FILE, records, or a dict of those."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zseval.errors import InputError, check_name
from zseval.files import is_name
from zseval.tasks.catalog import CATALOG, PAPER_FIVE
from zseval.types import MEAN

SAMPLE = "sample"
SAMPLE_FOLDER = Path(__file__).with_name(SAMPLE)
SAMPLE_NAMES = tuple(f"{SAMPLE}:{name}" for name in CATALOG if (SAMPLE_FOLDER / name).is_dir())
BUILT_IN_NAMES = (*CATALOG, *SAMPLE_NAMES)
_RESERVED_NAMES = (*PAPER_FIVE, MEAN)  # a user's copa.csv must not pass for COPA
_RECORDS_NAME = "questions"


class Source(NamedTuple):
    name: str
    given: Any  # a built-in name, a path or records


def named_source(name: str, given: Any) -> Source:
    built_in = given if is_name(given) else None
    if built_in == SAMPLE or not name or (name in _RESERVED_NAMES and built_in != name):
        raise InputError(
            f"{name!r} must be one set of questions, under a name that is not "
            f"{', '.join(_RESERVED_NAMES)}."
        )
    return Source(name, check_name("benchmark", given, BUILT_IN_NAMES) if built_in else given)


def _sources(given: Any, own_names: Sequence[str]) -> list[Source]:
    if not isinstance(given, str | os.PathLike):
        return [Source(_RECORDS_NAME, given)]
    if given in own_names:
        return [Source(str(given), given)]
    path = Path(given).expanduser()
    if isinstance(given, str) and "=" in given and not path.exists():
        return [named_source(*given.split("=", 1))]
    if not is_name(given):
        return [Source(path.name if path.stem.lower() in _RESERVED_NAMES else path.stem, given)]
    name = check_name("benchmark", str(given), (*BUILT_IN_NAMES, SAMPLE, *own_names))
    names = [f"{SAMPLE}:{own}" for own in PAPER_FIVE] if name == SAMPLE else [name]
    return [Source(own, own) for own in names]


def named_sources(given: Any, own_names: Sequence[str] = ()) -> list[Source]:
    """`own_names` are known besides the built-in ones."""
    if isinstance(given, Mapping):
        sources = [named_source(str(name), own) for name, own in given.items()]
    else:
        if isinstance(given, str | os.PathLike) or hasattr(given, "columns"):
            given = [given]
        if not isinstance(given, Iterable | None):
            raise InputError(
                "benchmarks takes names, paths, a list of dicts or a datasets.Dataset."
            )
        given = list(PAPER_FIVE if given is None else given)
        are_records = given and isinstance(given[0], Mapping)
        sources = []
        for source in (
            s for own in ([given] if are_records else given) for s in _sources(own, own_names)
        ):
            if not isinstance(source.given, str) or source not in [
                s for s in sources if isinstance(s.given, str)
            ]:
                sources.append(source)
    if not sources:
        raise InputError("No benchmark was given. Name one, or leave the argument out.")
    return sources
