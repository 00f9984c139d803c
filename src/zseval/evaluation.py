"""The one pipeline. `zseval run`, `evaluate`, the callback and `reproduce` all go through it."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, SupportsFloat, TypeVar

import msgspec

from zseval.errors import InputError
from zseval.kinds.divergence import base_sketch
from zseval.models.files.expansion import (
    Target,
    checkpoints,
    holds_model,
    loaded_targets,
    single_target,
)
from zseval.models.generators import generators_restored
from zseval.plans.kl_preconditions import check_can_measure_kl
from zseval.plans.plan import make_plan
from zseval.recording import Recorder
from zseval.results.base_run import BaseRun
from zseval.results.run import Run
from zseval.results.training import Training, checked_losses, checked_step, on_every_rank
from zseval.rounds import check_can_be_sampled
from zseval.settings import BudgetSettings, ModelSettings, TaskSettings, gather
from zseval.store.record import RunRecord
from zseval.types import PathLike

Function = TypeVar("Function", bound=Callable[..., Any])


class Evaluator:
    """Prepares the questions once, and scores any model on them, as often as it is called.

        evaluator = zseval.Evaluator(suite="commonsense", sample=500)
        run = evaluator(model, step=2000)

    `benchmarks` takes names, paths, a list of dicts or a `datasets.Dataset`, or a dict of those by
    name. The other keywords are the options of `zseval run`; the default is the paper's study.

    With `out`, each call's run is saved in that folder, whose report.html is their curve. With
    `distributed`, every rank must make and call the Evaluator, and the ranks share the work.

    With `time`, the first call scores as many items as fit, and later calls get the same ones.
    With `against`, each Run has a `comparison`. With `check`, all but a pass raises an error.
    With `kl` and no `against`, the first call's model is the base of all later ones.
    """

    _recorder_class = Recorder

    @generators_restored()
    def __init__(
        self,
        *,
        tokenizer: Any = None,
        benchmarks: Any = None,
        formats: PathLike | Iterable[PathLike] | None = None,
        rules: str | Iterable[str] | None = None,
        split: str | None = None,
        suite: PathLike | None = None,
        skip: str | Iterable[str] | None = None,
        shots: int | None = None,
        examples: PathLike | None = None,
        variants: int | None = None,
        kl: bool | None = None,
        limit: int | None = None,
        sample: int | None = None,
        seed: int | None = None,
        data_dir: PathLike | None = None,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        kind: str | None = None,
        split_options: str | None = None,
        delimiter: str | None = None,
        answers: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        group_by: str | None = None,
        device: str | None = None,
        dtype: str | None = None,
        autocast: Any = None,
        loader: str | Callable[..., Any] | None = None,
        revision: str | None = None,
        trust_remote_code: bool = False,
        tokenize: str | None = None,
        chat: bool = False,
        system: str | None = None,
        bos: bool | None = None,
        bos_token_id: int | None = None,
        max_length: int | None = None,
        batch_tokens: int | None = None,
        workers: int | None = None,
        server: str | None = None,
        time: float | None = None,
        against: Run | PathLike | None = None,
        stop_early: bool = False,
        check: bool = False,
        margin: float | None = None,
        max_bits: float | None = None,
        max_kl: float | None = None,
        label: str | None = None,
        out: PathLike | None = None,
        distributed: bool = False,
        cache: bool = True,
        progress: bool = True,
    ) -> None:
        keywords = locals()
        self._label = label
        self._is_distributed = distributed
        self._training: Training | None = None
        self._base_step: int | None = None  # of the call whose model became the base under `kl`
        with on_every_rank(distributed) as ranks:
            self.settings = gather(ModelSettings, keywords)
            self.budget = gather(BudgetSettings, keywords)
            task = gather(TaskSettings, keywords)
            if self.budget.needs_a_base and against is None:
                flag = "--check" if check else "--margin"
                raise InputError(
                    f"{flag} needs a run to compare with. Add --against RUN, or on the command "
                    "line name the base as the first of several models."
                )

            self.base = None if against is None else BaseRun(self.budget)
            if self.base:
                self.settings = self.base.with_its_prompting(self.settings)
                self.plan = self.base.plan(task, self.settings)
            else:
                self.plan = make_plan(task, tokenize, chat, system)
            if self.budget.has_rounds:
                check_can_be_sampled(self.plan)
            check_can_measure_kl(self.plan, self.settings, max_kl)
            self._first_plan = self.plan
            self.recorder = self._recorder_class(
                self.settings,
                self.budget,
                self.base,
                is_distributed=distributed,
                shows_progress=progress and (ranks is None or ranks.rank == 0),
            )
            if out is not None:
                if stop_early:
                    raise InputError(
                        "With out=, every point of the curve has the same items. Drop stop_early=."
                    )
                self._training = Training(out, label, self.plan, time is not None, ranks)
                # A training that resumes goes on with the sample and the base that it began with.
                if first := self._training.first_record(ranks):
                    self.take_as_the_first(first)

    @generators_restored()
    def __call__(
        self,
        model: Any,
        *,
        step: int | None = None,
        losses: Mapping[str, SupportsFloat] | None = None,
        label: str | None = None,
        items: Mapping[str, Sequence[int]] | None = None,
    ) -> Run:
        """Score one model and return its Run. It is saved only if `out` was given.

        `model` is a Hub id, a path, a loaded transformers or PEFT model, or any `nn.Module` from
        token ids to logits. A loaded model comes back as it was, and its scores are never cached.
        `losses` are your own figures, lower being better, which are stored and shown with the run.
        `items` picks a part: for each benchmark, some of the numbers in the Run's column `item`.
        """
        losses_by_name = checked_losses(losses)
        step = checked_step(step)
        target = self._target(model, label or self._label)
        if target and step is None:
            step = target.step
        if self._training:
            label = self._training.label_of_call(step, label, items)
            if step is not None and self._base_step is not None and step <= self._base_step:
                self.plan = self._first_plan  # the training has started again, with a new base
        else:
            label = target.label if target else label or self._label
        if items is not None and self.plan.sketched_groups and self.plan.base_sketch is None:
            raise InputError("With kl=True the first model is the base of all items. Drop items=.")

        plan = self.plan if items is None else self.plan.take(items)
        record = self.recorder.record_of(target.name if target else model, plan, label, step)
        record = replace(record, info=msgspec.structs.replace(record.info, losses=losses_by_name))
        if items is None:
            self.take_as_the_first(record)
        if self._training:
            self._training.add(record)
        return self.base.judged_run(record) if self.base else Run(record)

    def wait_for_page(self) -> None:
        """Return once report.html in `out` shows every call so far, as it does when Python ends."""
        if self._training:
            self._training.wait_for_page()

    def _target(self, model: Any, label: str | None) -> Target | None:
        """Name a stored model. One in memory gives None."""
        if not isinstance(model, str | os.PathLike):
            return None
        if self._is_distributed:
            raise InputError(
                "distributed=True is for a model in memory. For a stored one, pass workers=."
            )
        name = os.fspath(model)
        if self.settings.loader is not None:
            (target,) = loaded_targets([name], [label] if label else [])
            return target
        inside = checkpoints(name, None)
        if inside and not holds_model(name):
            raise InputError(f"A Run is one model. Pass one checkpoint, such as {inside[-1].name}.")
        return single_target(name, label)

    def take_as_the_first(self, record: RunRecord) -> None:
        """Give later models this run's sample under `time`, and under `kl` make it their base.

        Only the first run that is given counts.
        """
        self.recorder.keep_to_the_sample_of(record)
        if self.plan.base_sketch is None and self.plan.sketched_groups:
            sketch = base_sketch(record.info.label, record.side_tables)
            if sketch is None:
                raise InputError(
                    f"The first run, {record.info.label}, is not the base of the KL divergence, "
                    "whose run is missing. Put that back, or pick another folder."
                )
            self.plan = self.plan.measured_from(sketch)
            self._base_step = record.info.step


def with_evaluators_keywords(function: Function) -> Function:
    """Spell out a function's `**options` as the Evaluator's keywords, for `help` and editors."""
    signature = inspect.signature(function)
    parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    parameters += inspect.signature(Evaluator).parameters.values()
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return function


@with_evaluators_keywords
def evaluate(
    model: Any,
    *,
    step: int | None = None,
    losses: Mapping[str, SupportsFloat] | None = None,
    **options: Any,
) -> Run:
    """Score one model and return its Run: `Evaluator(**options)(model, step=step)`.

    To score again, as in a training loop, keep an `Evaluator`, which prepares only once.
    """
    evaluator = Evaluator(**options)
    run = evaluator(model, step=step, losses=losses)
    evaluator.wait_for_page()
    return run
