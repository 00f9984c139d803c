"""What run.json holds. docs/runs.md describes it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import pyarrow as pa

from zseval.models.info import ServerInfo
from zseval.prompts.schema import PlanInfo
from zseval.scoring.backend import WorkerInfo
from zseval.scoring.scorer import ChatInfo, RequestCounts, TokenCounts

FORMAT_VERSION = 2
SCORE_FIELDS = (("logprob", pa.float64()), ("tokens", pa.int32()), ("greedy", pa.bool_()))


class StoredModel(TypedDict):
    """The fields of `ModelInfo` that a run keeps under `model`."""

    id: str
    revision: str | None
    weights: str | None
    adapter_weights: str | None
    setup_sha256: str | None
    base: str | None
    dequantised: bool
    family: str
    parameters: int | None
    tokenizer: str | None


class Counts(RequestCounts):
    items: int
    requests: int
    by_path: dict[str, int]


class Timings(TypedDict):
    scoring_seconds: float


class RunInfo(PlanInfo):
    format_version: int
    scoring_version: int
    label: str
    step: int | None
    created: str
    dtype: str
    device: str
    engine: str | None
    replay: bool
    workers: list[WorkerInfo]
    counts: Counts
    timings: Timings
    model: StoredModel
    chat: ChatInfo | None
    bos: bool | None  # as it was asked for
    start_token: bool | None  # whether one was added
    tokens: TokenCounts | None
    kernels: list[str]
    server: ServerInfo | None
    versions: dict[str, str]


@dataclass(frozen=True)
class RunRecord:
    """One model's raw scores, and all that is needed to analyse them."""

    info: RunInfo
    items: pa.Table  # ITEM_SCHEMA
    scores: pa.Table  # REQUEST_SCHEMA, then SCORE_FIELDS
    folder: Path | None = field(default=None, compare=False)  # where it was read from
