"""`evaluate`, the entry point from Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from zseval.benchmarks.selection import Selection
from zseval.benchmarks.user import FileOptions
from zseval.core import InputError, PathLike
from zseval.options import ModelOptions
from zseval.plan import make_plan
from zseval.run import Run
from zseval.study import run_study
from zseval.targets import checkpoints, holds_model, single_target


def evaluate(
    model: Any,
    *,
    tokenizer: Any = None,
    benchmarks: Any = None,
    formats: PathLike | Iterable[PathLike] | None = None,
    rules: str | Iterable[str] | None = None,
    split: str = "dev",
    limit: int | None = None,
    sample: int | None = None,
    seed: int = 0,
    data_dir: PathLike | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    answers: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    group_by: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    tokenize: str | None = None,
    chat: bool = False,
    system: str | None = None,
    batch_tokens: int | None = None,
    workers: int | None = None,
    label: str | None = None,
    cache: bool = True,
    progress: bool = True,
) -> Run:
    """Score one model and return its Run. Nothing is saved until `run.save(path)`.

    `model` is a Hub id, a path, a loaded transformers or PEFT model, or any `nn.Module` from token
    ids to logits. A loaded model comes back as it was, and its scores are never cached.
    `benchmarks` takes names, paths, a list of dicts or a `datasets.Dataset`, or a dict of those by
    name. The other keywords are the options of `zseval run`; the default is the paper's study.
    """
    tokenizer_is_named = isinstance(tokenizer, str | os.PathLike)
    options = ModelOptions(
        device=None if device is None else str(device),
        dtype=None if dtype is None else str(dtype).removeprefix("torch."),
        revision=revision,
        tokenizer=os.fspath(tokenizer) if tokenizer_is_named else None,
        trust_remote_code=trust_remote_code,
        tokenize=tokenize,
        chat=chat,
        system=system,
        batch_tokens=batch_tokens,
        workers=workers,
        cache=cache,
    )
    files = FileOptions(columns or {}, answers, sheet, encoding, group_by)
    plan = make_plan(
        Selection(benchmarks, split, limit, sample, seed, data_dir, files),
        formats,
        rules,
        tokenize,
    )
    # Imported here, so that importing zseval does not import torch.
    from zseval.engine.live import live_scorer, name_of
    from zseval.engine.opening import stored_scorer
    from zseval.engine.source import ModelSource

    loaded_tokenizer = None if tokenizer_is_named else tokenizer
    if not isinstance(model, str | os.PathLike):
        with live_scorer(model, loaded_tokenizer, options, progress) as scorer:
            return Run(run_study(plan, scorer, options, label or name_of(model)))
    name = os.fspath(model)
    if (inside := checkpoints(name, None)) and not holds_model(name):
        raise InputError(f"A Run is one model. Pass one checkpoint, such as {inside[-1].name}.")
    target = single_target(name, label)
    with stored_scorer(ModelSource(name, options, loaded_tokenizer), progress) as scorer:
        return Run(run_study(plan, scorer, options, target.label, target.step))
