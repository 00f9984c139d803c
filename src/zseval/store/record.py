"""What a run is: a plan joined with its scores. docs/runs.md describes the stored form."""

import copy
import dataclasses
import platform
import re
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from zseval.files import sha256
from zseval.grouping import grouped
from zseval.plans.plan import Plan
from zseval.prompts.schema import PlanInfo
from zseval.scoring.cache import SCORING_VERSION
from zseval.scoring.scored import Scored, ScoringInfo

DISTRIBUTION = "zero-shot-commonsense-eval"
FORMAT_VERSION = 3
SCORE_FIELDS = (("logprob", pa.float64()), ("tokens", pa.int32()), ("greedy", pa.bool_()))
SCORED_BYTES = "scored_bytes"  # a further column of the scores, only in a run with CORE's tasks
# A row for each window of each text. scoring/windows.py says what the columns hold.
WINDOW_SCHEMA = pa.schema(
    [
        ("benchmark", pa.large_string()),
        ("item", pa.int32()),
        ("logprob", pa.float64()),
        *((name, pa.int32()) for name in ("tokens", "length", "bytes", "words")),
        ("tokens_hash", pa.large_string()),
    ]
)
# A row for each item and each metric that a task of lm-eval's gave it with its own code.
METRIC_SCHEMA = pa.schema(
    [
        ("benchmark", pa.large_string()),
        ("item", pa.int32()),
        ("metric", pa.large_string()),
        *((name, pa.float64()) for name in ("value", "weight")),
    ]
)
_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy")
_MODEL_KEYS_AT_THE_TOP = ("dtype", "device", "server")


class RoundsInfo(msgspec.Struct, frozen=True, kw_only=True):
    """How a run under --time or --stop-early came by its sample, which a later one may enlarge."""

    items_available: int  # over all benchmarks
    time: float | None = None
    level: float | None = None  # under --stop-early, that of the look at this sample


class RunInfo(ScoringInfo, frozen=True, kw_only=True):
    """What run.json holds.

    In this and the records inside it, a field has a default only if no figure depends on it, or
    if older runs lack it. A file without any other field is damaged.
    """

    format_version: int = FORMAT_VERSION
    scoring_version: int
    label: str
    step: int | None
    created: str
    versions: dict[str, str]
    plan: PlanInfo
    rounds: RoundsInfo | None = None
    # Under --chat, where each lead's text is cut into messages: `Lead.lengths` by `lead_key`.
    lead_lengths: dict[str, list[int]] = msgspec.field(default_factory=dict)

    @property
    def level(self) -> float | None:
        """The level at which this run must be compared, if --stop-early has set one."""
        return self.rounds.level if self.rounds else None

    @property
    def item_count(self) -> int:
        return sum(benchmark.items for benchmark in self.plan.benchmarks)

    @property
    def has_items_left(self) -> bool:
        """Whether its rounds ended before all the items were scored."""
        return self.rounds is not None and self.item_count < self.rounds.items_available

    @property
    def series(self) -> str:
        """Name the training that a checkpoint belongs to: its label, without a part for the step.

        That makes "out" of "out/checkpoint-500" and "out/final", but leaves "owner/model" whole.
        """
        training, _, last_part = self.label.rpartition("/")
        number = re.search(r"\d+$", last_part)
        names_the_step = number is not None and int(number.group()) == self.step
        return training if names_the_step or last_part == "final" else self.label

    def as_json(self) -> dict[str, Any]:
        """Give run.json's layout, where the keys of the plan and the identity stand at the top."""
        stored: dict[str, Any] = msgspec.to_builtins(self)
        stored |= stored.pop("identity")
        stored |= stored.pop("plan")
        for key in _MODEL_KEYS_AT_THE_TOP:
            stored.setdefault(key, stored["model"].pop(key))
        stored["model"].pop("cache_key", None)
        stored["counts"]["items"] = self.item_count
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Check and read run.json's layout. Each inner record takes the keys that it knows."""
        model = stored["model"] | {key: stored[key] for key in _MODEL_KEYS_AT_THE_TOP}
        return msgspec.convert(stored | {"model": model, "identity": stored, "plan": stored}, cls)


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """One model's raw scores, and all that is needed to analyse them."""

    info: RunInfo
    items: pa.Table  # ITEM_SCHEMA
    scores: pa.Table  # REQUEST_SCHEMA, then SCORE_FIELDS
    folder: Path | None = dataclasses.field(default=None, compare=False)  # where it is stored
    windows: pa.Table = dataclasses.field(default_factory=WINDOW_SCHEMA.empty_table)
    metrics: pa.Table = dataclasses.field(default_factory=METRIC_SCHEMA.empty_table)


@cache  # each version is read from a file
def _library_versions() -> dict[str, str]:
    versions = {"zseval": metadata.version(DISTRIBUTION), "python": platform.python_version()}
    return versions | {library: metadata.version(library) for library in _LIBRARIES}


def _window_table(plan: Plan, scored: Scored) -> pa.Table:
    rows = []
    for request, window, score in scored.windows:
        key = {name: plan.requests[name][request].as_py() for name in ("benchmark", "item")}
        rows.append({**key, "logprob": score.logprob, "tokens": score.tokens, **window._asdict()})
    return pa.Table.from_pylist(rows, WINDOW_SCHEMA)


def lead_key(text: str) -> str:
    return sha256(text.encode())[:16]


def _lead_lengths(plan: Plan) -> dict[str, list[int]]:
    leads = dict.fromkeys(group.lead for group in plan.groups)
    return {lead_key(lead.text): lead.lengths for lead in leads if lead.examples}


def _metric_table(plan: Plan, scores: pa.Table) -> pa.Table:
    """Have each task of lm-eval's that has metrics of its own judge its items' scores."""
    rows = []
    for benchmark in plan.benchmarks:
        if not benchmark.lm_eval or not benchmark.lm_eval.info.metrics:
            continue
        of_benchmark = scores.filter(pc.field("benchmark") == benchmark.name)
        requests = of_benchmark.select(["item", "logprob", "greedy"]).to_pylist()
        for position, of_item in grouped(requests, lambda request: request["item"]).items():
            results = [(request["logprob"], request["greedy"]) for request in of_item]
            key = {"benchmark": benchmark.name, "item": position}
            for metric, value in benchmark.lm_eval.values(position, results).items():
                rows.append({**key, "metric": metric, **value._asdict()})
    return pa.Table.from_pylist(rows, METRIC_SCHEMA)


def build_record(plan: Plan, scored: Scored, label: str, step: int | None = None) -> RunRecord:
    """Join a plan and its scores."""
    scores = plan.requests
    for name, column_type in SCORE_FIELDS:
        values = [getattr(score, name) for score in scored.scores]
        scores = scores.append_column(name, pa.array(values, column_type))
    if any(count is not None for count in scored.scored_bytes):
        scores = scores.append_column(SCORED_BYTES, pa.array(scored.scored_bytes, pa.int32()))
    scoring = msgspec.structs.asdict(scored.info)
    # The cache's key can hold a model's whole config, and is of no use to a reader.
    scoring["model"] = dataclasses.replace(scored.info.model, cache_key=None)
    info = RunInfo(
        **scoring,
        scoring_version=SCORING_VERSION,
        label=label,
        step=step,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=dict(_library_versions()),
        plan=copy.deepcopy(plan.info),
        lead_lengths=_lead_lengths(plan) if scored.info.identity.chat else {},
    )
    windows = _window_table(plan, scored)
    return RunRecord(info, plan.items, scores, windows=windows, metrics=_metric_table(plan, scores))
