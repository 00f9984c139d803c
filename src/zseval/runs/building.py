"""Join a plan and its scores into the record of a run."""

import copy
import platform
from datetime import UTC, datetime
from importlib import metadata
from typing import cast

import pyarrow as pa

from zseval.prompts.plan import Plan
from zseval.runs.schema import FORMAT_VERSION, SCORE_FIELDS, RunInfo, RunRecord, StoredModel
from zseval.scoring.cache import SCORING_VERSION
from zseval.scoring.scorer import Scored

DISTRIBUTION = "zero-shot-commonsense-eval"
_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy")


def _versions() -> dict[str, str]:
    return {
        "zseval": metadata.version(DISTRIBUTION),
        "python": platform.python_version(),
        **{library: metadata.version(library) for library in _LIBRARIES},
    }


def build_record(plan: Plan, scored: Scored, label: str, step: int | None = None) -> RunRecord:
    scores = plan.requests
    for name, kind in SCORE_FIELDS:
        scores = scores.append_column(
            name, pa.array((getattr(s, name) for s in scored.scores), kind)
        )
    model, paths = scored.model, scored.work.paths
    info: RunInfo = {
        "format_version": FORMAT_VERSION,
        "scoring_version": SCORING_VERSION,
        "label": label,
        "step": step,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "dtype": model.dtype,
        "device": model.device,
        "engine": max(paths, key=paths.__getitem__, default=None),
        "replay": scored.replay,
        "workers": scored.work.workers,
        "counts": {
            "items": len(plan.items),
            "requests": len(scores),
            **scored.counts,
            "by_path": dict(paths),
        },
        "timings": {"scoring_seconds": round(scored.seconds, 3)},
        "model": cast(
            StoredModel, {key: getattr(model, key) for key in StoredModel.__annotations__}
        ),
        "chat": scored.chat,
        "bos": scored.bos,
        "start_token": scored.start_token,
        "tokens": scored.tokens,
        "kernels": sorted(scored.work.kernels),
        "server": model.server,
        "versions": _versions(),
        **copy.deepcopy(plan.info),
    }
    return RunRecord(info, plan.items, scores)
