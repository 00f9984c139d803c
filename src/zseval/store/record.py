"""What a run is: a plan joined with its scores. docs/runs.md describes the stored form."""

import copy
import dataclasses
import platform
from collections.abc import Mapping
from datetime import datetime, timezone
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from typing_extensions import Self

from zseval.extras import DISTRIBUTION
from zseval.files import sha256
from zseval.kinds import SIDE_TABLES
from zseval.kinds.kind import ScoredPlan
from zseval.models.files.expansion import step_in
from zseval.plans.plan import Plan
from zseval.prompts.schema import SCORED_BYTES, PlanInfo
from zseval.scoring.cache import SCORING_VERSION
from zseval.scoring.scored import Scored, ScoringInfo

FORMAT_VERSION = 4
SCORE_FIELDS = (("logprob", pa.float64()), ("tokens", pa.int32()), ("greedy", pa.bool_()))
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
    losses: dict[str, float] = msgspec.field(default_factory=dict)  # the trainer's own figures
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
    def sizes(self) -> dict[str, int]:
        """Each benchmark's number of items, or of windows where `--sample` counts those."""
        return self.plan.sizes(self.window_counts)

    @property
    def total_size(self) -> int:
        return sum(self.sizes.values())

    @property
    def sample_size(self) -> int:
        """The N of the `--sample N` that gives this run."""
        return max(self.sizes.values())

    @property
    def has_items_left(self) -> bool:
        """Whether its rounds ended before all the items were scored."""
        return self.rounds is not None and self.total_size < self.rounds.items_available

    @property
    def is_usual_table(self) -> bool:
        """Whether a suite or lm-eval chose its methods, and not a user who compares them."""
        return self.plan.suite is not None or self.engine == "lm-eval"

    @property
    def series(self) -> str:
        """Name the training that a checkpoint belongs to: its label, without a part for the step.

        That makes "out" of "out/checkpoint-500" and "out/final", but leaves "owner/model" whole.
        """
        training, _, last_part = self.label.rpartition("/")
        names_the_step = self.step is not None and step_in(last_part) == self.step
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
    side_tables: Mapping[str, pa.Table] = dataclasses.field(default_factory=dict)  # by name


@cache  # each version is read from a file
def _library_versions() -> dict[str, str]:
    versions = {"zseval": metadata.version(DISTRIBUTION), "python": platform.python_version()}
    return versions | {library: metadata.version(library) for library in _LIBRARIES}


def lead_key(text: str) -> str:
    return sha256(text.encode())[:16]


def _lead_lengths(plan: Plan) -> dict[str, list[int]]:
    leads = dict.fromkeys(group.lead for group in plan.groups)
    return {lead_key(lead.text): lead.lengths for lead in leads if lead.examples}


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
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        versions=dict(_library_versions()),
        plan=copy.deepcopy(plan.info),
        lead_lengths=_lead_lengths(plan) if scored.info.identity.chat else {},
    )
    scored_plan = ScoredPlan(plan.benchmarks, scores, scored)
    side_tables = {
        table.name: pa.Table.from_pylist(table.rows(scored_plan), table.schema)
        for table in SIDE_TABLES
        if table.is_in(plan.info)
    }
    return RunRecord(info, plan.items, scores, side_tables=side_tables)
