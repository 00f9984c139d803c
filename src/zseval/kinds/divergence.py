"""What a run stores under `--kl`, and the measures that come of it.

A base's run has its sketch, and any other run its departures from that. Each has a row for every
window of the text, in the order of the table of windows.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from zseval.files import sha256
from zseval.kinds.kind import ITEM_KEY, ScoredPlan, SideTable
from zseval.kinds.measure import Measure
from zseval.kinds.windows import item_key
from zseval.prompts.schema import PlanInfo
from zseval.scoring.encode.windows import hash_of_all_tokens
from zseval.scoring.scored_windows import Passage
from zseval.scoring.sketch import SKETCH, SKETCH_WIDTH
from zseval.types import BaseSketch, Record

KL_DIVERGENCE = Measure(
    name="kl_divergence",
    higher_is_better=False,
    depends_on_rule=False,
    has_mean=False,
    counts_tokens=True,
    title="KL divergence",
    explained=(
        "KL divergence is how far a model's next-token probabilities are from its base's, in nats "
        "for each token (0 means the same)."
    ),
    decimals=4,
)
TOP_TOKEN_AGREEMENT = replace(
    KL_DIVERGENCE,
    name="top_token_agreement",
    higher_is_better=True,
    highest=100.0,
    title="same top token",
    explained="Same top token is how often a model and its base find the same token most likely.",
    decimals=1,
    sign="%",
    change_unit=" points",
)
DISTANCES = (KL_DIVERGENCE, TOP_TOKEN_AGREEMENT)

_TEXT = pa.large_string()
_SKETCH_SCHEMA = pa.schema(
    [
        *ITEM_KEY,
        ("window_hash", _TEXT),
        ("sketch_hash", _TEXT),
        ("tokens", pa.large_list(pa.int32())),
        ("logprobs", pa.large_list(pa.float32())),
    ]
)
_DEPARTURE_SCHEMA = pa.schema(
    [
        *ITEM_KEY,
        ("sketch_hash", _TEXT),  # equal in the base's run, and in all that were set against it
        ("divergences", pa.large_list(pa.float32())),
        ("same_top", pa.int32()),
        *((name, _TEXT) for name in Passage._fields),
    ]
)


def _hash_of(sketch: bytes) -> str:
    return sha256(sketch)[:16]


def _has_sketch(plan: PlanInfo) -> bool:
    return any(benchmark.kl and benchmark.kl_base is None for benchmark in plan.benchmarks)


def _sketch_rows(plan: ScoredPlan) -> list[Record]:
    rows: list[Record] = []
    for scored in plan.scored.windows:
        if scored.asked.sketching:
            sketch = np.frombuffer(scored.score.by_token, SKETCH)
            row = item_key(plan, scored)
            row["window_hash"] = hash_of_all_tokens(scored.asked)
            row["sketch_hash"] = _hash_of(scored.score.by_token)
            rows.append(row | {name: sketch[name].ravel() for name in ("tokens", "logprobs")})
    return rows


def _has_departures(plan: PlanInfo) -> bool:
    return any(benchmark.kl_base is not None for benchmark in plan.benchmarks)


def _departure_rows(plan: ScoredPlan) -> list[Record]:
    rows: list[Record] = []
    for scored in plan.scored.windows:
        if scored.departure and scored.asked.sketching:
            divergences, same_top, passage = scored.departure
            row = item_key(plan, scored)
            row["sketch_hash"] = _hash_of(scored.asked.sketching.base or b"")
            row |= {"divergences": divergences, "same_top": same_top}
            rows.append(row | passage._asdict())
    return rows


SKETCHES = SideTable("sketch", _SKETCH_SCHEMA, _has_sketch, _sketch_rows)
DEPARTURES = SideTable("divergence", _DEPARTURE_SCHEMA, _has_departures, _departure_rows)


def base_sketch(label: str, side_tables: Mapping[str, pa.Table]) -> BaseSketch | None:
    """Give a run's sketch in the form in which it is sent to other models, if it has one."""
    table = SKETCHES.among(side_tables)
    by_window = {}
    for row, window_hash in enumerate(table["window_hash"].to_pylist()):
        sketch = np.empty(len(table["tokens"][row]) // SKETCH_WIDTH, SKETCH)
        for name in ("tokens", "logprobs"):
            sketch[name] = table[name][row].values.to_numpy().reshape(-1, SKETCH_WIDTH)
        by_window[window_hash] = sketch.tobytes()
    return BaseSketch(label, by_window) if by_window else None


def is_measured_from(base: BaseSketch | None, side_tables: Mapping[str, pa.Table]) -> bool:
    """Whether a run's departures are from this base. With no base, whether it has none."""
    stored_hashes = set(DEPARTURES.among(side_tables)["sketch_hash"].to_pylist())
    if base is None:
        return not stored_hashes
    return bool(stored_hashes) and stored_hashes <= set(map(_hash_of, base.by_window.values()))
