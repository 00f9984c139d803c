"""The built-in benchmarks, as catalog.yaml lists them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from zseval.tasks import catalog_readers, wikitext
from zseval.types import CORE, ROLLING, Item, Record


@dataclass(frozen=True)
class DataFile:
    path: str  # inside the data folder
    # Of the extracted file, so that a repacked archive still works. "git:" marks git's blob id.
    sha256: str
    urls: tuple[str, ...]
    member: str | None = None  # its exact path in the archive, if a source is an archive


@dataclass(frozen=True)
class Split:
    files: tuple[DataFile, ...]
    skip: int = 0  # how many of the files' first items are not in this split


@dataclass(frozen=True)
class HubFile:
    path: str  # inside the data folder
    repository: str
    revision: str
    file: str
    items: int
    digest: str  # of the items, since the same rows can be written as other bytes


@dataclass(frozen=True, kw_only=True)
class CoreTask:
    title: str
    kind: str
    file: str  # in MosaicML's Eval Gauntlet, and in nanochat's bundle
    checksum: str = ""  # as in DataFile
    same_items_as: str | None = None  # a benchmark of the catalog, whose file then serves
    shots: int
    delimiter: str = " "  # between a context and its continuation
    baseline: float  # the accuracy, in percent, that counts as zero
    corrected_baseline: float | None = None  # where DCLM later changed it


@dataclass(frozen=True, kw_only=True)
class CatalogEntry:
    title: str
    credit: str
    licence: str | None = None
    lm_eval: str = ""  # its task there
    kind: str = "question"
    # A benchmark that comes as its authors' files has splits, and a function in catalog_readers.py.
    splits: dict[str, Split] = field(default_factory=dict)
    reader: str = ""
    # Any other has files on the Hub. Examples with groups are taken by group; others are drawn.
    scored: HubFile | None = None
    examples: HubFile | None = None
    # A row in the Hub's layout is read by its columns' roles, or by such a function.
    columns: dict[str, str] = field(default_factory=dict)
    row: str = ""
    telltale: tuple[str, ...] = ()  # the columns by which a user's copy of it is recognised
    # A text names its functions in wikitext.py, and how it is cut into windows.
    documents: str = ""  # makes the items from all the rows
    cleaning: str = ""  # turns a document into the text that is scored
    windows: str = ROLLING

    @property
    def split_names(self) -> list[str]:
        return list(self.splits) or ["dev", "harness"]

    def read_split(self, paths: Sequence[Path]) -> list[Item]:
        items: list[Item] = getattr(catalog_readers, self.reader)(*paths)
        return items

    def read_rows(self, rows: Sequence[Record]) -> list[Item]:
        if not self.documents:
            return [self.read_row(row) for row in rows]
        items: list[Item] = getattr(wikitext, self.documents)(rows)
        return items

    def cleaned(self, document: str) -> str:
        return getattr(wikitext, self.cleaning)(document) if self.cleaning else document

    def read_row(self, row: Record) -> Item:
        if not self.row:
            return catalog_readers.by_columns(row, self.columns)
        item: Item = getattr(catalog_readers, self.row)(row)
        return item


CATALOG = msgspec.yaml.decode(
    Path(__file__).with_name("catalog.yaml").read_bytes(), type=dict[str, CatalogEntry]
)
CORE_TASKS = {
    f"{CORE}:{name}": task
    for name, task in msgspec.yaml.decode(
        Path(__file__).with_name("core.yaml").read_bytes(), type=dict[str, CoreTask]
    ).items()
}
PAPER_FIVE = ("csqa", "copa", "obqa", "piqa", "siqa")
