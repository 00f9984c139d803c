"""Score a plan's requests and build the record of the run."""

import logging
import platform
import time
from datetime import UTC, datetime
from importlib import metadata

import numpy as np
import pyarrow as pa

from zseval.core import Scorer, ZsevalError
from zseval.options import ModelOptions
from zseval.plan import Plan
from zseval.record import FORMAT_VERSION, RunRecord

log = logging.getLogger(__name__)

DISTRIBUTION = "zero-shot-commonsense-eval"
_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy")


def run_study(
    plan: Plan, scorer: Scorer, options: ModelOptions, label: str, step: int | None = None
) -> RunRecord:
    started = time.perf_counter()
    count = len(plan.requests)
    logprobs, tokens, greedy = np.zeros(count), np.zeros(count, np.int32), np.zeros(count, bool)
    for index, *score in scorer.score(plan.groups):
        logprobs[index], tokens[index], greedy[index] = score
    if not tokens.all():
        raise ZsevalError(f"{(tokens == 0).sum()} requests got no score. Please report this fault.")
    scores = plan.requests
    for name, column in (("logprob", logprobs), ("tokens", tokens), ("greedy", greedy)):
        scores = scores.append_column(name, pa.array(column))
    seconds = time.perf_counter() - started

    model = scorer.describe()
    paths = model.pop("paths")
    chat = {"system": options.system, "template": model.pop("chat_template")}
    meta = {
        "format_version": FORMAT_VERSION,
        "label": label,
        "step": step,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "dtype": model.pop("dtype"),
        "device": model.pop("device"),
        "engine": max(paths, key=paths.get, default=None),
        "replay": model.pop("replay", False),
        "workers": model.pop("workers"),
        "counts": {
            "items": len(plan.items),
            "requests": count,
            **model.pop("counts"),
            "by_path": paths,
        },
        "timings": {"scoring_seconds": round(seconds, 3)},
        "model": model,
        "chat": chat if options.chat else None,
        "versions": {
            "zseval": metadata.version(DISTRIBUTION),
            "python": platform.python_version(),
            **{library: metadata.version(library) for library in _LIBRARIES},
        },
        **plan.settings,
    }
    return RunRecord(meta, plan.items, scores)
