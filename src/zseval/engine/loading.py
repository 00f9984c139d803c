"""Put a stored model on a device, whole, and only once a request misses the cache."""

import gc
import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
import transformers

from zseval.core import InputError, Record, Score
from zseval.engine.adapters import with_adapter
from zseval.engine.packing import TokenRequest
from zseval.engine.runner import Runner
from zseval.engine.source import ModelSource, explained

log = logging.getLogger(__name__)


def choose_device(asked: str | None) -> str:
    gpus = torch.cuda.device_count()
    if asked is None or (asked == "auto" and not gpus):
        return "cuda" if gpus else "cpu"
    present = ["cpu", *(["cuda", "auto"] * bool(gpus)), *(f"cuda:{n}" for n in range(gpus))]
    present += ["mps"] * torch.backends.mps.is_available()
    if asked not in present:
        raise InputError(
            f"This machine has no device {asked}. Use --device {' or '.join(present)}."
        )
    return asked


def _refuse_missing(name: str, tensors: Iterable[str]) -> None:
    if missing := sorted(tensors):
        shown = ", ".join(missing[:5]) + (", ..." if len(missing) > 5 else "")
        raise InputError(
            f"{name} lacks {len(missing)} of its tensors, and made-up ones would be scored: "
            f"{shown}. Save or download the checkpoint again."
        )


def _lost_its_own_head(source: ModelSource, model: Any) -> bool:
    """transformers ties a T5's absent head to its embeddings, even if the file says otherwise."""
    if source.base.gguf_file or source.config.model_type != "t5":
        return False
    saved = json.loads((source.base.folder / "config.json").read_bytes())
    return saved.get("tie_word_embeddings") is False and model.lm_head.weight is model.shared.weight


def load_model(source: ModelSource, device: str, dtype: str) -> Any:
    with explained(f"load {source.name}"):
        model, report = source.auto_class.from_pretrained(
            **source.base.arguments,
            dtype=getattr(torch, dtype),
            device_map=None if device == "cpu" else device,
            trust_remote_code=source.options.trust_remote_code,
            output_loading_info=True,
            # Its search for an adapter ignores local_files_only, and would wait on the Hub.
            adapter_kwargs={"local_files_only": source.base.offline},
        )
        _refuse_missing(source.base.name, report["missing_keys"])
        _refuse_missing(source.base.name, ["lm_head.weight"] * _lost_its_own_head(source, model))
        if source.adapter:
            model = with_adapter(model, source.adapter)
    return model.eval()


class StoredEngine:
    """The engine step for a model on the Hub or on disk, in this process."""

    def __init__(self, source: ModelSource) -> None:
        self.source = source
        self.device = choose_device(source.options.device)
        self.dtype = source.dtype_on(self.device)
        self.path_counts: Counter[str] = Counter()

    @cached_property
    def _runner(self) -> Runner:
        log.info("Loading %s on %s in %s", self.source.name, self.device, self.dtype)
        model = load_model(self.source, self.device, self.dtype)
        runner = Runner(model, self.source.options.batch_tokens)
        self.path_counts = runner.path_counts
        return runner

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        return self._runner.score(requests)

    def identity(self) -> Record:
        return {
            "weights": self.source.weights,
            "config": self.source.config_json(),
            "dtype": self.dtype,
            "device": "cuda" if self.device == "auto" else torch.device(self.device).type,
            "transformers": transformers.__version__,
        }

    def describe(self) -> Record:
        return {
            **self.source.describe(),
            "dtype": self.dtype,
            "device": self.device,
            "paths": dict(self.path_counts),
            "workers": [],
        }

    def close(self) -> None:
        """Free the weights now, so that a sweep holds one model at a time."""
        if vars(self).pop("_runner", None):
            gc.collect()
            torch.cuda.empty_cache()
