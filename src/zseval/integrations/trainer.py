"""A callback for transformers' Trainer."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback

from zseval.api.evaluation import evaluate_plan
from zseval.errors import InputError
from zseval.models.generators import generators_restored
from zseval.models.live import refuse_sharded
from zseval.prompts.plan import make_plan
from zseval.settings import ModelSettings, TaskSettings, gather
from zseval.types import PathLike

log = logging.getLogger(__name__)

# These are cheap, since they run at every evaluation.
_DEFAULTS = {"formats": "cloze", "rules": ("sum", "per-char")}


class _Evaluation(NamedTuple):
    """One call of `on_evaluate`. The Trainer makes one for each of its evaluation sets."""

    step: int
    runtime_keys: frozenset[str]  # They name the set, as in `eval_wiki_runtime`.

    def is_another_set_of(self, earlier: "_Evaluation") -> bool:
        return self.step == earlier.step and self.runtime_keys != earlier.runtime_keys


def _autocast_dtype(args: Any) -> torch.dtype | None:
    """The mixed precision that the Trainer trains in."""
    if args.bf16:
        return torch.bfloat16
    if args.fp16:
        return torch.float16
    return None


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
        arguments = dict(locals())
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise InputError(
                "ZsevalCallback scores on the main process, which under FSDP or DeepSpeed may lack "
                "the whole model. Score the checkpoints with `zseval run FOLDER` instead."
            )
        refuse_sharded(trainer.model)
        if not suite:
            for name, default in _DEFAULTS.items():
                if arguments[name] is None:
                    arguments[name] = default
        self._trainer = trainer
        self._task = gather(TaskSettings, arguments)
        self._settings = gather(ModelSettings, arguments)
        self._last_scored: _Evaluation | None = None
        if trainer.is_world_process_zero():  # A misspelt name should fail now, not hours in.
            with generators_restored():
                make_plan(self._task)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._move_ahead_of_other_callbacks()
        if args.eval_strategy == "no" and state.is_world_process_zero:
            log.warning("ZsevalCallback runs when the Trainer evaluates. Set eval_strategy.")

    def _move_ahead_of_other_callbacks(self) -> None:
        """Run first, so that a callback such as early stopping finds our metrics."""
        handler = self._trainer.callback_handler
        others = [callback for callback in handler.callbacks if callback is not self]
        # The Trainer is looping over the old list, so that one is left as it is.
        handler.callbacks = [self, *others]

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # The Trainer may have loaded its best checkpoint, without changing the step.
        self._last_scored = None

    def on_evaluate(
        self,
        args: Any,
        state: Any,
        control: Any,
        metrics: dict[str, float] | None = None,
        **kwargs: Any,
    ) -> None:
        if metrics is None:
            metrics = {}
        runtime_keys = frozenset(key for key in metrics if key.endswith("_runtime"))
        evaluation = _Evaluation(state.global_step, runtime_keys)
        if self._last_scored and evaluation.is_another_set_of(self._last_scored):
            return  # The model is the same, so it is scored only with the first set.
        self._last_scored = evaluation

        main_process_metrics = self._score(args) if state.is_world_process_zero else {}
        (our_metrics,) = broadcast_object_list([main_process_metrics])
        prefixed_metrics = {f"eval_{key}": value for key, value in our_metrics.items()}
        # The Trainer returns this dict, and picks its best model by it.
        metrics.update(prefixed_metrics)
        if state.is_world_process_zero:
            # Logging clears this flag, and the Trainer would then skip a log of its own.
            should_log = control.should_log
            self._trainer.log(prefixed_metrics | our_metrics)
            control.should_log = should_log

    def _tokenizer(self) -> Any:
        """The tokenizer that was given, or else the Trainer's."""
        tokenizer = self._settings.tokenizer
        if tokenizer is None:
            tokenizer = self._trainer.processing_class
        # The processor of a model that also takes images holds its tokenizer.
        return getattr(tokenizer, "tokenizer", tokenizer)

    @generators_restored()
    def _score(self, args: Any) -> dict[str, float]:
        run = evaluate_plan(
            self._trainer.model,
            make_plan(self._task),
            replace(self._settings, tokenizer=self._tokenizer()),
            label=None,
            progress=False,
            autocast=_autocast_dtype(args),
        )
        return run.metrics()
