"""`--against`: the stored run whose questions a model is asked, and with which it is compared."""

import logging
from dataclasses import fields, replace

import msgspec

from zseval.analysis.compare.check import check, check_if_asked
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.early_stopping import LEVEL_OF_LAST_LOOK
from zseval.errors import InputError
from zseval.kinds.divergence import base_sketch
from zseval.names import in_words
from zseval.plans.plan import Plan
from zseval.report.check_outcome import objections, passing_message
from zseval.results.compare import against_first, one_run
from zseval.results.differences import Differences
from zseval.results.run import Run
from zseval.settings import BudgetSettings, ModelSettings, TaskSettings
from zseval.store.record import RoundsInfo, RunRecord
from zseval.store.stored_plan import stored_plan
from zseval.types import BaseSketch

log = logging.getLogger(__name__)

_FLAGS = {"benchmarks": "-b", "formats": "-f", "rules": "-r", "columns": "--column"}


class BaseRun:
    def __init__(self, budget: BudgetSettings) -> None:
        self._budget = budget
        # What lm-eval logged in its folder cannot be asked again.
        self.record = one_run(budget.against, with_its_logs=False)

    def plan(self, task: TaskSettings, settings: ModelSettings) -> Plan:
        """Give the run's plan. Refuse now, before any model loads, what could never be compared."""
        _refuse_other_questions(task, settings)
        plan = stored_plan(self.record, settings.chat).measured_from(self._sketch(task.kl))
        if self._budget.needs_a_base:
            with_itself = self.compared_with(self._run_of_an_unchanged_model())
            for objection in objections(check(with_itself, self._budget.max_bits)):
                log.warning("Even an unchanged model would not pass the check. %s", objection)
        return plan

    def _run_of_an_unchanged_model(self) -> RunRecord:
        """Give the base's own run, to be judged as strictly as the new model's will be."""
        info = self.record.info
        if self._budget.stop_early:
            rounds = RoundsInfo(items_available=info.total_size, level=LEVEL_OF_LAST_LOOK)
            info = msgspec.structs.replace(info, rounds=rounds)
        return replace(self.record, info=info)

    def _sketch(self, kl: bool | None) -> BaseSketch | None:
        label = self.record.info.label
        sketch = None if kl is False else base_sketch(label, self.record.side_tables)
        if kl and sketch is None:
            raise InputError(
                f"The run of {label} holds no sketch, which KL divergence from it needs. Score "
                "that model alone with --kl, into another --out, and name the new run."
            )
        return sketch

    def with_its_prompting(self, settings: ModelSettings) -> ModelSettings:
        """Take over the settings that shaped the run's prompts, where the user gave none."""
        identity = self.record.info.identity
        taken = []
        sets_its_start = settings.bos is not None or settings.bos_token_id is not None
        if identity.chat and not sets_its_start:
            if not settings.chat:
                settings = replace(settings, chat=True)
                taken.append("--chat")
            if settings.system is None and identity.chat.system is not None:
                settings = replace(settings, system=identity.chat.system)
                taken.append("its --system message")
        if identity.bos is not None and not sets_its_start and not settings.chat:
            settings = replace(settings, bos=identity.bos)
            taken.append("--bos" if identity.bos else "--no-bos")
        if identity.max_length is not None and settings.max_length is None:
            settings = replace(settings, max_length=identity.max_length)
            taken.append(f"--max-length {identity.max_length}")
        if taken:
            log.info("Using %s, as the run of %s did.", in_words(taken), self.record.info.label)
        return settings

    def compared_with(self, *records: RunRecord) -> Comparison:
        return against_first([self.record, *records], self._budget.margin)

    def judged_run(self, record: RunRecord) -> Run:
        """Give the record's Run with its comparison, or raise if it fails the check."""
        comparison = self.compared_with(record)
        checks = check_if_asked(comparison, self._budget)
        run = Run(record, Differences(comparison, checks))
        if checks:
            log.info("%s", passing_message(comparison, checks, run))
        return run


def _refuse_other_questions(task: TaskSettings, settings: ModelSettings) -> None:
    given = [field.name for field in fields(task) if getattr(task, field.name) is not None]
    if settings.tokenize is not None:
        given.append("tokenize")
    # Where the data is kept changes no question, nor does what else is measured.
    flags = [
        _FLAGS.get(name, f"--{name.replace('_', '-')}")
        for name in given
        if name not in ("data_dir", "kl")
    ]
    if flags:
        raise InputError(
            "--against takes the items, prompts, examples and rules from its run. Drop "
            f"{in_words(flags)}. To score fewer items, give --time or --stop-early."
        )
