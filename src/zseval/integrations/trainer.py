"""A callback for transformers' Trainer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from transformers import TrainerCallback

from zseval.api.evaluation import evaluate_plan
from zseval.errors import InputError
from zseval.prompts.plan import make_plan
from zseval.settings import ModelSettings, TaskSettings, gather
from zseval.types import PathLike

_DEFAULTS = {"formats": "cloze", "rules": ("sum", "per-char")}  # cheap, since they run often


class ZsevalCallback(TrainerCallback):  # type: ignore[misc]
    """Log `run.metrics()` at each evaluation, to whatever the Trainer reports to.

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
        self._trainer = trainer
        defaults = {} if suite else {k: v for k, v in _DEFAULTS.items() if arguments[k] is None}
        self._task = gather(TaskSettings, arguments | defaults)
        self._settings = gather(ModelSettings, arguments)
        if trainer.is_world_process_zero():  # a misspelt name should fail now, not hours in
            make_plan(self._task)

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not state.is_world_process_zero:
            return
        given = self._settings.tokenizer
        tokenizer = self._trainer.processing_class if given is None else given
        # A processor holds its tokenizer.
        settings = replace(self._settings, tokenizer=getattr(tokenizer, "tokenizer", tokenizer))
        run = evaluate_plan(self._trainer.model, make_plan(self._task), settings, None, False)
        # Logging clears this flag, which is not ours to clear.
        should_log = control.should_log
        self._trainer.log(run.metrics())
        control.should_log = should_log
