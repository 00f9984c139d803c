"""A callback for transformers' Trainer."""

from collections.abc import Mapping, Sequence
from typing import Any

from transformers import TrainerCallback

from zseval.api import evaluate
from zseval.benchmarks.selection import Selection
from zseval.benchmarks.user import FileOptions
from zseval.core import InputError, PathLike
from zseval.plan import make_plan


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
        formats: PathLike | Sequence[PathLike] = "cloze",
        rules: str | Sequence[str] = ("sum", "per-char"),
        split: str = "dev",
        limit: int | None = None,
        sample: int | None = None,
        seed: int = 0,
        data_dir: PathLike | None = None,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        answers: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        chat: bool = False,
        system: str | None = None,
        batch_tokens: int | None = None,
    ) -> None:
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise InputError(
                "ZsevalCallback scores on the main process, which under FSDP or DeepSpeed may lack "
                "the whole model. Score the checkpoints with `zseval run FOLDER` instead."
            )
        self._trainer = trainer
        self._tokenizer = tokenizer
        self._settings: dict[str, Any] = {
            "benchmarks": benchmarks,
            "formats": formats,
            "rules": rules,
            "split": split,
            "limit": limit,
            "sample": sample,
            "seed": seed,
            "data_dir": data_dir,
            "columns": columns,
            "answers": answers,
            "sheet": sheet,
            "encoding": encoding,
            "chat": chat,
            "system": system,
            "batch_tokens": batch_tokens,
        }
        if trainer.is_world_process_zero():  # a misspelt name should fail now, not hours in
            files = FileOptions(columns or {}, answers, sheet, encoding)
            selection = Selection(benchmarks, split, limit, sample, seed, data_dir, files)
            make_plan(selection, formats, rules)

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not state.is_world_process_zero:
            return
        tokenizer = self._trainer.processing_class if self._tokenizer is None else self._tokenizer
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
        run = evaluate(self._trainer.model, tokenizer=tokenizer, progress=False, **self._settings)
        # Logging clears this flag, which is not ours to clear.
        should_log = control.should_log
        self._trainer.log(run.metrics())
        control.should_log = should_log
