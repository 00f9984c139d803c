"""A callback for transformers' Trainer."""

import inspect
import logging
from typing import Any, NamedTuple

import torch
from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback

from zseval.errors import InputError
from zseval.evaluation import Evaluator, with_evaluators_keywords
from zseval.models.sharding import check_can_be_scored
from zseval.results.run import Run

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


def _tokenizer(trainer: Any, given: Any) -> Any:
    """The tokenizer that was given, or else the Trainer's."""
    tokenizer = trainer.processing_class if given is None else given
    # The processor of a model that also takes images holds its tokenizer.
    return getattr(tokenizer, "tokenizer", tokenizer)


def _losses(metrics: dict[str, float]) -> dict[str, float]:
    """Name `eval_loss` "validation", and `eval_wiki_loss` "wiki"."""
    return {
        key.removeprefix("eval").removesuffix("_loss").removeprefix("_") or "validation": value
        for key, value in metrics.items()
        if key.endswith("_loss")
    }


def _check_has_the_weights(trainer: Any, is_distributed: bool) -> None:
    """Refuse now what would fail at the first evaluation. The Trainer shards only later."""
    is_fsdp2 = trainer.is_fsdp_enabled and getattr(trainer.accelerator, "is_fsdp2", False)
    if is_fsdp2 and not is_distributed:
        raise InputError(
            "Under FSDP the main process lacks the whole model. Pass distributed=True, so that "
            "every rank takes part."
        )
    if trainer.is_deepspeed_enabled or (trainer.is_fsdp_enabled and not is_fsdp2):
        raise InputError(
            "ZsevalCallback cannot score under FSDP1 or DeepSpeed. Use FSDP2 with "
            "distributed=True, or score the checkpoints with `zseval run FOLDER`."
        )
    check_can_be_scored(trainer.model, is_distributed)


class ZsevalCallback(TrainerCallback):  # type: ignore[misc]
    """Add `run.metrics()` to each evaluation's metrics, and log them.

        trainer.add_callback(ZsevalCallback(trainer, sample=200))

    It takes the Trainer because transformers gives a callback no other way to log. The keywords
    mean what they do in `zseval.evaluate`; the tokenizer defaults to the Trainer's. With `out`,
    each evaluation's run is saved there, with the Trainer's loss.
    The main process scores alone, unless `distributed` makes the ranks share the work.
    """

    @with_evaluators_keywords
    def __init__(self, trainer: Any, **options: Any) -> None:
        inspect.signature(ZsevalCallback).bind(trainer, **options)  # refuses any other keyword
        self._is_distributed = bool(options.get("distributed"))
        _check_has_the_weights(trainer, self._is_distributed)
        if not options.get("suite"):
            for name, default in _DEFAULTS.items():
                if options.get(name) is None:
                    options[name] = default
        options["tokenizer"] = _tokenizer(trainer, options.get("tokenizer"))
        self._trainer = trainer
        self._last_scored: _Evaluation | None = None
        self._saves_runs = options.get("out") is not None
        self._has_gone_back_to_the_best = False
        self._evaluator: Evaluator | None = None
        if self._is_distributed or trainer.is_world_process_zero():
            options.setdefault("autocast", _autocast_dtype(trainer.args))
            options.setdefault("progress", False)
            self._evaluator = Evaluator(**options)
            has_a_lasting_base = self._saves_runs or options.get("against") is not None
            if self._evaluator.plan.sketched_groups and not has_a_lasting_base:
                raise InputError(
                    "KL divergence needs a base that stays the same when the training resumes. "
                    "Pass against= or out=, or else kl=False."
                )

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._move_ahead_of_other_callbacks()
        self._has_gone_back_to_the_best = False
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
        self._has_gone_back_to_the_best = bool(args.load_best_model_at_end)
        if self._evaluator:
            self._evaluator.wait_for_page()

    def _metrics(self, step: int, of_the_trainer: dict[str, float]) -> dict[str, float]:
        evaluator = self._evaluator
        model = self._trainer.model
        if evaluator is None:
            return {}
        if self._has_gone_back_to_the_best:  # those are not this step's weights, so none is saved
            return Run(evaluator.recorder.record_of(model, evaluator.plan, None, None)).metrics()
        losses = _losses(of_the_trainer) if self._saves_runs else None
        return evaluator(model, step=step, losses=losses).metrics()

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

        our_metrics = self._metrics(state.global_step, metrics)
        if not self._is_distributed:
            (our_metrics,) = broadcast_object_list([our_metrics])
        prefixed_metrics = {f"eval_{key}": value for key, value in our_metrics.items()}
        # The Trainer returns this dict, and picks its best model by it.
        metrics.update(prefixed_metrics)
        if state.is_world_process_zero:
            # Logging clears this flag, and the Trainer would then skip a log of its own.
            should_log = control.should_log
            self._trainer.log(dict(prefixed_metrics))
            # TensorBoard would file the bare names under train/, so only the history gets them.
            state.log_history[-1].update(our_metrics)
            control.should_log = should_log
