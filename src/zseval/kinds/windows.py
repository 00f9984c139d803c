"""The table with a row for each window of each text. scoring/ says what its columns hold."""

from typing import Any

import pyarrow as pa

from zseval.kinds.kind import ITEM_KEY, ScoredPlan, SideTable
from zseval.prompts.schema import PlanInfo
from zseval.scoring.scored_windows import ScoredWindow
from zseval.types import WINDOW_CUTS, Record

_SCHEMA = pa.schema(
    [
        *ITEM_KEY,
        ("logprob", pa.float64()),
        *((name, pa.int32()) for name in ("tokens", "length", "bytes", "words")),
        ("tokens_hash", pa.large_string()),
        ("position", pa.int32()),
    ]
)


def _has_windows(plan: PlanInfo) -> bool:
    return any(template.tokenize in WINDOW_CUTS for template in plan.templates)


def item_key(plan: ScoredPlan, window: ScoredWindow) -> dict[str, Any]:
    return {name: plan.scores[name][window.request].as_py() for name, _ in ITEM_KEY}


def _rows(plan: ScoredPlan) -> list[Record]:
    rows: list[Record] = []
    for scored in plan.scored.windows:
        totals = {"logprob": scored.score.logprob, "tokens": scored.score.tokens}
        rows.append(item_key(plan, scored) | totals | scored.window._asdict())
    return rows


WINDOWS = SideTable("windows", _SCHEMA, _has_windows, _rows)
