"""Whether a stored run is the one that a command asks for. No library's version counts."""

from typing import TYPE_CHECKING, Any

import pyarrow as pa

from zseval.prompts.plan import Plan
from zseval.prompts.schema import PlanInfo
from zseval.runs.schema import RunRecord
from zseval.scoring.cache import SCORING_VERSION
from zseval.types import Record

if TYPE_CHECKING:
    from zseval.models.source import ModelSource


def is_outdated(record: RunRecord) -> bool:
    return record.info["scoring_version"] < SCORING_VERSION


def _tokenisations(info: PlanInfo) -> list[str]:
    return [template["tokenize"] for template in info["templates"]]


def _each(info: Record, key: str) -> list[Any]:
    return [benchmark[key] for benchmark in info["benchmarks"]]


def _same_requests(stored: pa.Table, planned: pa.Table) -> bool:
    def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
        return column.cast(pa.large_string()) if pa.types.is_dictionary(column.type) else column

    return all(
        decoded(stored[name]).equals(decoded(planned[name])) for name in planned.column_names
    )


def differences(record: RunRecord, plan: Plan, source: "ModelSource", replay: bool) -> list[str]:
    """The parts of its identity in which the stored run differs, by name."""
    info, model, settings = record.info, record.info["model"], source.settings
    chat = (True, info["chat"]["system"]) if info["chat"] else (False, None)
    same_items = record.items.equals(plan.items)
    same_weights = (
        "+".join(filter(None, (model["weights"], model["adapter_weights"]))) == source.weights
    )
    # An older release may have hashed the set-up in another way.
    same_setup = is_outdated(record) or model["setup_sha256"] == source.setup_hash()
    # A part that follows from another is not named beside it.
    same = {
        "items": same_items,
        "prompts": not same_items or _same_requests(record.scores, plan.requests),
        "tokenisation": all(
            a == b for a, b in zip(_tokenisations(info), _tokenisations(plan.info), strict=False)
        ),
        "rules": not same_items or _each(info, "rules") == _each(plan.info, "rules"),
        "--group-by": not same_items
        or _each(info, "show_groups") == _each(plan.info, "show_groups"),
        "weights": same_weights,
        "config or tokenizer": not same_weights or same_setup,
        "dtype": info["dtype"] == source.dtype_on(info["device"]),
        "chat settings": chat == (settings.chat, settings.system),
        "start token": settings.bos == info["bos"]
        or (settings.bos is not None and settings.bos == info["start_token"]),
        "--as-published": info["replay"] == replay,
    }
    return [part for part, holds in same.items() if not holds]
