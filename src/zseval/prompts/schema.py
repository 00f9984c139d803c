"""The shapes of a plan's tables and of its description, which a run stores as they are."""

from collections.abc import Mapping

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from zseval.tasks.catalog import CATALOG, CORE_TASKS
from zseval.tasks.lm_eval.metrics import LmEvalInfo
from zseval.types import SAMPLED_CUTS, WINDOW_CUTS, WindowOptions

_TEXT = pa.large_string()
LEAD_TYPE = pa.dictionary(pa.int32(), pa.string())
_ITEM_KEY = [("benchmark", _TEXT), ("item", pa.int32()), ("item_hash", _TEXT)]
ITEM_SCHEMA = pa.schema(
    [
        *_ITEM_KEY,
        *((name, _TEXT) for name in ("id", "group", "context", "question")),
        ("options", pa.list_(_TEXT)),
        ("gold", pa.int32()),
    ]
)
REQUEST_SCHEMA = pa.schema(
    [
        *_ITEM_KEY,
        *((name, _TEXT) for name in ("format", "view", "variant")),
        ("option", pa.int32()),
        *((name, _TEXT) for name in ("option_text", "context", "continuation")),
        ("lead", LEAD_TYPE),  # the preamble and examples that stand before `context`
    ]
)
SCORED_BYTES = "scored_bytes"  # a further column of the scores, only in a run with CORE's tasks


def rows_where(table: pa.Table, column: str, value: str) -> pa.Table:
    return table.filter(pc.equal(table[column], value))


def have_same_requests(first: pa.Table, second: pa.Table) -> bool:
    """Whether two tables hold the same requests in the same order, whatever their scores."""
    return all(
        _decoded(first[name]).equals(_decoded(second[name])) for name in REQUEST_SCHEMA.names
    )


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give a column's plain values, since equal texts can have different dictionaries."""
    return column.cast(pa.large_string()) if pa.types.is_dictionary(column.type) else column


class Place(msgspec.Struct, frozen=True):
    """Where an item stands in a user's file."""

    item: int
    unit: str  # "line", "row" or "record"
    number: int


class BenchmarkInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: str  # a name in the catalog, or "file"
    item_kind: str = "question"
    path: str | None = None
    revision: str | None = None  # the commit, where that path is an address on the Hub
    altered: bool = False
    group_by: str | None = None  # what its items' groups are
    show_groups: bool = False
    shots: int
    limit: int | None
    sample: int | None
    seed: int = 0
    rules: list[str]
    source: str
    origin: str
    split: str | None = None
    sha256: dict[str, str] = {}
    items: int
    places: list[Place] = []  # see places.py
    lm_eval: LmEvalInfo | None = None
    max_length: int | None = None  # its suite's
    kl: bool = False  # the run has a sketch of this text, or else its distance from a base's
    kl_base: str | None = None  # the label of that base

    @property
    def is_users_own(self) -> bool:
        return self.source in ("file", "records")

    @property
    def is_of_core(self) -> bool:
        return self.kind in CORE_TASKS

    @property
    def title(self) -> str:
        """Give a built-in benchmark's full name. A user's own keeps the name that it was given."""
        has_its_own_name = self.name == self.kind
        if self.is_of_core and has_its_own_name:
            return f"{CORE_TASKS[self.kind].title} (CORE)"
        entry = CATALOG.get(self.kind)
        if entry and self.source == "sample":
            return f"{entry.title}-like"
        if entry and self.source in ("published", "lm-eval") and has_its_own_name:
            return entry.title
        return self.name


class TemplateInfo(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One benchmark under one format."""

    benchmark: str
    format: str
    tokenize: str
    tokenize_overridden: bool
    traits: list[str]
    family: str | None  # of prompts: the format that it rewords, or its folder
    # The template's strings. A log of lm-eval's has none.
    preamble: str | None = None
    question: str | None = None
    option: str | None = None
    context: str | None = None
    domain: str | None = None
    continuation: str | None = None


class SelectionInfo(msgspec.Struct, frozen=True, kw_only=True):
    limit: int | None = None
    sample: int | None = None
    seed: int = 0


class PlanInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The part of run.json that the model does not affect."""

    suite: str | None = None
    benchmarks: list[BenchmarkInfo]
    selection: SelectionInfo
    group_by: str | None = None  # the breakdown that was asked for
    templates: list[TemplateInfo]
    rules: list[str]  # of any benchmark

    def window_options(self) -> dict[str, WindowOptions]:
        """Say what is asked of each text's windows, by its benchmark's name."""
        cuts = {template.benchmark: template.tokenize for template in self.templates}
        options = {}
        for text in self.benchmarks:
            if cuts[text.name] in SAMPLED_CUTS:
                options[text.name] = WindowOptions(text.limit, text.sample, text.seed, text.kl)
            elif cuts[text.name] in WINDOW_CUTS:
                options[text.name] = WindowOptions(kl=text.kl)
        return options

    @property
    def texts_sampled_by_window(self) -> list[str]:
        return [entry.benchmark for entry in self.templates if entry.tokenize in SAMPLED_CUTS]

    def sizes(self, window_counts: Mapping[str, int]) -> dict[str, int]:
        """Count in each benchmark what `--sample` counts: its items, or some texts' windows.

        `window_counts` says how many windows those texts have in all, which depends on the model.
        """
        sizes = {benchmark.name: benchmark.items for benchmark in self.benchmarks}
        for name, options in self.window_options().items():
            if name in window_counts:
                sizes[name] = options.count(window_counts[name])
        return sizes
