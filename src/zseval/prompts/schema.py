"""The shapes of a plan's tables and of its description, which a run stores as they are."""

from typing import TypedDict

import pyarrow as pa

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


class BenchmarkInfo(TypedDict):
    name: str
    kind: str
    item_kind: str
    path: str | None
    altered: bool
    group_by: str | None  # what its items' groups are
    show_groups: bool
    shots: int
    limit: int | None
    sample: int | None
    seed: int
    rules: list[str]
    source: str
    origin: str
    split: str | None
    sha256: dict[str, str]
    items: int


class TemplateInfo(TypedDict):
    """One benchmark under one format. The template's strings are stored beside these keys."""

    benchmark: str
    format: str
    tokenize: str
    tokenize_overridden: bool
    traits: list[str]
    family: str | None  # of prompts: the format that it rewords, or its folder


class SelectionInfo(TypedDict):
    limit: int | None
    sample: int | None
    seed: int


class PlanInfo(TypedDict):
    """The part of run.json that the model does not affect."""

    suite: str | None
    benchmarks: list[BenchmarkInfo]
    selection: SelectionInfo
    group_by: str | None  # the breakdown that was asked for
    templates: list[TemplateInfo]
    rules: list[str]  # of any benchmark
