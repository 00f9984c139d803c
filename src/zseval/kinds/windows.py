"""The table with a row for each window of each text. scoring/ says what its columns hold."""

import pyarrow as pa

from zseval.kinds.kind import ITEM_KEY, ScoredPlan, SideTable
from zseval.prompts.schema import PlanInfo
from zseval.types import WINDOW_CUTS, Record

_SCHEMA = pa.schema(
    [
        *ITEM_KEY,
        ("logprob", pa.float64()),
        *((name, pa.int32()) for name in ("tokens", "length", "bytes", "words")),
        ("tokens_hash", pa.large_string()),
    ]
)


def _has_windows(plan: PlanInfo) -> bool:
    return any(template.tokenize in WINDOW_CUTS for template in plan.templates)


def _rows(plan: ScoredPlan) -> list[Record]:
    rows: list[Record] = []
    for request, window, score in plan.scored.windows:
        key = {name: plan.scores[name][request].as_py() for name in ("benchmark", "item")}
        rows.append({**key, "logprob": score.logprob, "tokens": score.tokens, **window._asdict()})
    return rows


WINDOWS = SideTable("windows", _SCHEMA, _has_windows, _rows)
