"""`evaluate`, the entry point from Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from zseval.api.run import Run
from zseval.errors import InputError
from zseval.models.generators import generators_restored
from zseval.models.targets import checkpoints, holds_model, single_target
from zseval.prompts.plan import Plan, make_plan
from zseval.settings import ModelSettings, TaskSettings, gather
from zseval.store.record import build_record
from zseval.types import PathLike


@generators_restored()
def evaluate(
    model: Any,
    *,
    tokenizer: Any = None,
    benchmarks: Any = None,
    formats: PathLike | Iterable[PathLike] | None = None,
    rules: str | Iterable[str] | None = None,
    split: str | None = None,
    suite: PathLike | None = None,
    shots: int | None = None,
    examples: PathLike | None = None,
    variants: int | None = None,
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
    group_by: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    tokenize: str | None = None,
    chat: bool = False,
    system: str | None = None,
    bos: bool | None = None,
    batch_tokens: int | None = None,
    workers: int | None = None,
    server: str | None = None,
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
    arguments = locals()
    settings = gather(ModelSettings, arguments)
    plan = make_plan(gather(TaskSettings, arguments), settings.tokenize)
    return evaluate_plan(model, plan, settings, label, progress)


def evaluate_plan(
    model: Any,
    plan: Plan,
    settings: ModelSettings,
    label: str | None,
    progress: bool,
    autocast: Any = None,
) -> Run:
    # Imported here, so that importing zseval does not import torch.
    from zseval.backends.opening import live_scorer, open_source, stored_scorer

    step = None
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        if (inside := checkpoints(name, None)) and not holds_model(name):
            raise InputError(f"A Run is one model. Pass one checkpoint, such as {inside[-1].name}.")
        _, label, step, _ = single_target(name, label)
        opened = stored_scorer(open_source(name, settings))
    else:
        opened = live_scorer(model, settings, autocast)
    with opened as scorer:
        scored = scorer.score(plan.groups, progress)
    return Run(build_record(plan, scored, label or scored.info.model.id, step))
