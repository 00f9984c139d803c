"""A callback for transformers' Trainer."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback

from zseval.api.evaluation import evaluate_plan
from zseval.errors import InputError
from zseval.models.live import refuse_sharded
from zseval.prompts.plan import make_plan
from zseval.settings import ModelSettings, TaskSettings, gather
from zseval.types import PathLike

log = logging.getLogger(__name__)

_DEFAULTS = {"formats": "cloze", "rules": ("sum", "per-char")}  # cheap, since they run often


class ZsevalCallback(TrainerCallback):  # type: ignore[misc]
    """Add `run.metrics()` to each evaluation's metrics, and log them.

        trainer.add_callback(ZsevalCallback(trainer, sample=200))

    It takes the Trainer because transformers gives a callback no other way to log. The keywords
    mean what they do in `zseval.evaluate`; the tokenizer defaults to the Trainer's.
    """

    def __init__(
        self,
        trainer: Any,
        *,
        tokenizer: Any = None,
        benchmarks: Any = None,
        formats: PathLike | Sequence[PathLike] | None = None,
        rules: str | Sequence[str] | None = None,
        split: str | None = None,
        suite: PathLike | None = None,
        shots: int | None = None,
        examples: PathLike | None = None,
        limit: int | None = None,
        sample: int | None = None,
        seed: int | None = None,
        data_dir: PathLike | None = None,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        kind: str | None = None,
        split_options: str | None = None,
        answers: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        chat: bool = False,
        system: str | None = None,
        bos: bool | None = None,
        batch_tokens: int | None = None,
    ) -> None:
        arguments = locals()
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise InputError(
                "ZsevalCallback scores on the main process, which under FSDP or DeepSpeed may lack "
                "the whole model. Score the checkpoints with `zseval run FOLDER` instead."
            )
        refuse_sharded(trainer.model)
        self._trainer = trainer
        self._last: tuple[int, frozenset[str]] | None = None  # the step and keys that were scored
        defaults = {} if suite else {k: v for k, v in _DEFAULTS.items() if arguments[k] is None}
        self._task = gather(TaskSettings, arguments | defaults)
        self._settings = gather(ModelSettings, arguments)
        if trainer.is_world_process_zero():  # a misspelt name should fail now, not hours in
            make_plan(self._task)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if args.eval_strategy == "no" and state.is_world_process_zero:
            log.warning("ZsevalCallback runs when the Trainer evaluates. Set eval_strategy.")

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._last = None  # the best checkpoint may have been loaded, at the same step

    def on_evaluate(
        self,
        args: Any,
        state: Any,
        control: Any,
        metrics: dict[str, float] | None = None,
        **kwargs: Any,
    ) -> None:
        metrics = {} if metrics is None else metrics
        # The Trainer calls this for each evaluation set, with that set's own keys.
        keys = frozenset(key for key in metrics if key.endswith("_runtime"))
        if self._last and self._last[0] == state.global_step and self._last[1] != keys:
            return
        self._last = (state.global_step, keys)
        (scored,) = broadcast_object_list(
            [self._scored(args) if state.is_world_process_zero else {}]
        )
        evaluation = {f"eval_{key}": value for key, value in scored.items()}
        metrics.update(evaluation)  # the Trainer returns this dict, and picks its best model by it
        if state.is_world_process_zero:
            should_log = control.should_log  # logging clears this flag, which is not ours to clear
            self._trainer.log(evaluation | scored)
            control.should_log = should_log

    def _scored(self, args: Any) -> dict[str, float]:
        given = self._settings.tokenizer
        tokenizer = self._trainer.processing_class if given is None else given
        # A processor holds its tokenizer.
        settings = replace(self._settings, tokenizer=getattr(tokenizer, "tokenizer", tokenizer))
        autocast = torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 else None
        return evaluate_plan(
            self._trainer.model, make_plan(self._task), settings, None, False, autocast
        ).metrics()
