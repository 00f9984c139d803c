"""What `zseval run` does: several stored models in turn, each into its folder, with their pages.

A run that is already in its folder is kept, so that the same command goes on where it stopped.
Only one that was scored in rounds may be replaced, by a larger sample of itself.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from zseval.analysis.compare.check import check_if_asked
from zseval.analysis.run.analysis import Analysis, analyse
from zseval.backends.scorers import open_source
from zseval.errors import InputError
from zseval.evaluation import Evaluator
from zseval.files import write_whole
from zseval.kinds.divergence import is_measured_from
from zseval.models.checkpoint_files import CheckpointSource, LoaderError
from zseval.models.files.expansion import Target
from zseval.models.stored import StoredModel
from zseval.names import counted, in_words
from zseval.plans.kl_preconditions import check_can_measure_kl
from zseval.report.document import Report
from zseval.report.render.html import as_html
from zseval.report.reports import comparison_report, run_report
from zseval.results.compare import against_first
from zseval.settings import BudgetSettings, ModelSettings
from zseval.store.folders import (
    COMPARISON_FILE,
    REPORT_FILE,
    folders_for,
    new_folder,
    newest,
    read_runs,
    remember_order,
    remove_pages,
    rescored_folder,
)
from zseval.store.record import RunRecord
from zseval.store.reuse import as_far_as_scored, differences, is_outdated
from zseval.store.run_files import is_run, read_record, write_record

log = logging.getLogger(__name__)

ReportOf = Callable[[Sequence[Analysis]], Report]


class Swept(NamedTuple):
    report: Report  # on the models that were named, and on the run that they are set against
    page: Path  # on every run in the folder, or on that comparison


def sweep(
    evaluator: Evaluator,
    targets: Sequence[Target],
    out: Path | None,
    report_of: ReportOf = run_report,
    limits: BudgetSettings | None = None,
) -> Swept:
    """Score each model that its folder lacks, and write the pages.

    With `limits`, which default to the evaluator's, the models are checked against its base, or
    else against the first of them.
    """
    limits = limits or evaluator.budget
    check_can_measure_kl(evaluator.plan, evaluator.settings, limits.max_kl)
    if evaluator.budget.stop_early and len(targets) > 1:
        raise InputError(
            f"--stop-early decides on one model, and these are {len(targets)}. Give each a command "
            "of its own, or drop --stop-early."
        )
    out = out or new_folder(targets[0].label if len(targets) == 1 else f"{len(targets)}-models")
    folders = dict(zip(targets, folders_for(out, targets), strict=True))
    parent = None if out in folders.values() else out
    _say_what_each_gets(evaluator)
    sources = _open_sources(targets, evaluator.settings, may_skip=not limits.needs_a_base)
    for target, source in sources.items():  # every folder is checked before any model is scored
        _stored_run(evaluator, source, folders[target])
    sources_by_label = {target.label: source for target, source in sources.items()}
    evaluator.recorder.check_same_tokens(sources_by_label, evaluator.plan)
    if parent:
        remember_order(parent, list(folders.values()))
    records = []
    for target, source in sources.items():
        try:
            record, needs_page = _finished_run(evaluator, target, source, folders[target])
        except LoaderError as error:
            if limits.needs_a_base or not _may_be_unfinished(target, sources):
                raise
            log.warning("Skipping %s, which may not be finished yet. %s", target.label, error)
            continue
        if needs_page:
            _write_page(report_of(analyse([record])), newest(folders[target]), parent)
        records.append(record)
        evaluator.take_as_the_first(records[0])
    if parent:
        _write_page(report_of(analyse(read_runs([parent]))), parent, None)
    if evaluator.base is None and not limits.needs_a_base:
        return Swept(report_of(analyse(records)), newest(out) / REPORT_FILE)
    compared = [evaluator.base.record, *records] if evaluator.base else records
    comparison = against_first(compared, limits.margin)
    report = comparison_report(comparison, check_if_asked(comparison, limits))
    page_folder = newest(folders[targets[0]]) if len(targets) == 1 else out
    write_whole(page_folder / COMPARISON_FILE, as_html(report, page_folder))
    return Swept(report, page_folder / COMPARISON_FILE)


def _say_what_each_gets(evaluator: Evaluator) -> None:
    plan = evaluator.plan.info
    texts = plan.texts_sampled_by_window  # only a model's tokenizer can count their windows
    items = sum(benchmark.items for benchmark in plan.benchmarks if benchmark.name not in texts)
    parts = [counted(items, "item")] if items else []
    asked = in_words(parts + [f"the windows of {name}" for name in texts])
    if evaluator.budget.has_rounds:
        log.info("Each model gets up to %s, in ever larger samples.", asked)
    else:
        log.info("Each model gets %s.", asked)


def _open_sources(
    targets: Sequence[Target], settings: ModelSettings, may_skip: bool
) -> dict[Target, StoredModel]:
    """Locate each model. A checkpoint that does not open may be half written, and is skipped.

    A check skips none, since it would then pass without the model that it was asked about.
    """
    if settings.server and len(targets) > 1:
        raise InputError("A server holds one model. Name one, and compare the runs afterwards.")
    sources = {}
    faults = {}
    for target in targets:
        try:
            source = open_source(target.name, settings)
            source.setup_hash()  # finds the tokenizer's files
            sources[target] = source
        except InputError as error:
            faults[target] = error
    series_that_open = {target.series for target in sources if target.series}
    for target, fault in faults.items():
        if target.series not in series_that_open or not may_skip:
            raise fault
        log.warning("Skipping %s, which may not be finished yet. %s", target.label, fault)
    return sources


def _may_be_unfinished(target: Target, sources: Mapping[Target, StoredModel]) -> bool:
    """Whether it is the newest of several checkpoints, and was written a moment ago."""
    source = sources[target]
    steps = [one.step for one in sources if one.series == target.series and one.step is not None]
    is_the_newest = len(steps) > 1 and target.step == max(steps)
    return is_the_newest and isinstance(source, CheckpointSource) and source.was_just_written


def _stored_run(evaluator: Evaluator, source: StoredModel, folder: Path) -> RunRecord | None:
    """Read the run that is in `folder`, if any, and refuse one that is not the run asked for."""
    if not is_run(folder):
        return None
    record = read_record(newest(folder))
    plan = as_far_as_scored(evaluator.plan, record)
    if differing := differences(record, plan, source, evaluator.recorder.replays(source)):
        rule = "It is never overwritten"
        if record.info.rounds:
            rule = "Only a larger sample of itself may replace it"
        raise InputError(
            f"{folder} holds a finished run that differs in its {in_words(differing)}. {rule}: "
            "pick another --out, or for a subfolder another --label."
        )
    return record


def _finished_run(
    evaluator: Evaluator, target: Target, source: StoredModel, folder: Path
) -> tuple[RunRecord, bool]:
    """Give one model's run, scored unless it is up to date, and whether it needs a new page."""
    stored = _stored_run(evaluator, source, folder)  # another process may have finished it by now
    if stored and is_outdated(stored):
        log.info("%s has an older scoring version. Scoring it again.", folder)
        folder = rescored_folder(folder)
        stored = None
    else:
        folder = newest(folder)

    if stored and not is_measured_from(evaluator.plan.base_sketch, stored.side_tables):
        raise InputError(
            f"{folder} holds a finished run that had another base for its KL divergence. It is "
            "never overwritten: name the same base as before, or pick another --out."
        )
    if stored and not evaluator.recorder.needs_more_than(stored, evaluator.plan):
        log.info("%s is already in %s", target.label, folder)
        if stored.info.label != target.label:
            log.warning("It keeps the label that it has there, %s.", stored.info.label)
        record = stored
    else:
        record = _score_into(folder, evaluator, target, source, stored)
    return record, record is not stored or not (folder / REPORT_FILE).exists()


def _score_into(
    folder: Path,
    evaluator: Evaluator,
    target: Target,
    source: StoredModel,
    stored: RunRecord | None,
) -> RunRecord:
    """Score a model, and save its run after each round in place of the smaller one."""
    stored_size = 0
    if stored:
        log.info("Going on from the %s in %s", counted(stored.info.total_size, "item"), folder)
        stored_size = stored.info.sample_size
    latest = stored
    records = evaluator.recorder.stored_records(
        source, evaluator.plan, target.label, target.step, stored_size
    )
    with closing(records):
        for record in records:
            if latest:  # first, so that no kill leaves a page beside a run that it does not show
                remove_pages(folder)
            write_record(record, folder, replacing=latest.info if latest else None)
            latest = replace(record, folder=folder)
    assert latest is not None, "a first round is always scored"
    if latest is stored:
        log.info("No larger sample fits in that time, so the run stays as it is.")
    return latest


def _write_page(report: Report, folder: Path, parent: Path | None) -> None:
    write_whole(folder / REPORT_FILE, as_html(report, folder, parent))
