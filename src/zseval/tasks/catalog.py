"""The built-in benchmarks, as catalog.yaml lists them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from zseval.tasks import readers
from zseval.types import Item, Record


@dataclass(frozen=True)
class DataFile:
    path: str  # inside the data folder
    sha256: str  # of the extracted file, so that a repacked archive still works
    urls: tuple[str, ...]
    member: str | None = None  # its exact path in the archive, if the sources are archives


@dataclass(frozen=True)
class Split:
    files: tuple[DataFile, ...]
    skip: int = 0


@dataclass(frozen=True)
class HubFile:
    path: str  # inside the data folder
    repository: str
    revision: str
    file: str
    items: int
    digest: str  # of the items, since the same rows can be written as other bytes


@dataclass(frozen=True, kw_only=True)
class CatalogEntry:
    title: str
    credit: str
    licence: str | None = None
    lm_eval: str  # its task there
    kind: str = "question"
    # Either the authors' files, and the function in readers.py that reads a split's,
    splits: dict[str, Split] = field(default_factory=dict)
    reader: str = ""
    # or files on the Hub. Examples that have groups are taken by group, in order; others are drawn.
    scored: HubFile | None = None
    examples: HubFile | None = None
    # A row in the Hub's layout is read by its columns' roles, or by a function in readers.py.
    columns: dict[str, str] = field(default_factory=dict)
    row: str = ""
    telltale: tuple[str, ...] = ()  # columns that give it away, when a user brings its file

    @property
    def split_names(self) -> list[str]:
        return list(self.splits) or ["dev", "harness"]

    def read_split(self, paths: Sequence[Path]) -> list[Item]:
        items: list[Item] = getattr(readers, self.reader)(*paths)
        return items

    def read_row(self, row: Record) -> Item:
        item: Item = (
            getattr(readers, self.row)(row) if self.row else readers.by_columns(row, self.columns)
        )
        return item


CATALOG = msgspec.yaml.decode(
    Path(__file__).with_name("catalog.yaml").read_bytes(), type=dict[str, CatalogEntry]
)
PAPER_FIVE = tuple(name for name, entry in CATALOG.items() if entry.splits)
