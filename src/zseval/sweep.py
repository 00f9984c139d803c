"""What `zseval run` does: several stored models in turn, each into its folder, with their pages.

A run that is already in its folder is kept, so that the same command goes on where it stopped.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from zseval.analysis.run_analysis import analyse
from zseval.errors import InputError
from zseval.evaluation import Evaluator
from zseval.files import write_whole
from zseval.models.targets import Target
from zseval.names import in_words
from zseval.report.document import Report
from zseval.report.html import as_html
from zseval.report.phrases import counted
from zseval.report.reports import run_report
from zseval.settings import ModelSettings
from zseval.store.folders import (
    REPORT_FILE,
    folders_for,
    new_folder,
    newest,
    read_runs,
    remember_order,
    rescored_folder,
)
from zseval.store.record import RunRecord, build_record
from zseval.store.reuse import differences, is_outdated
from zseval.store.run_files import is_run, read_record, write_record
from zseval.types import TEXT

if TYPE_CHECKING:
    from zseval.models.source import ModelSource

log = logging.getLogger(__name__)


class Swept(NamedTuple):
    report: Report  # on the models that were named
    page: Path  # on every run in the folder


def sweep(evaluator: Evaluator, targets: Sequence[Target], out: Path | None) -> Swept:
    """Score each model that its folder lacks, and write the pages."""
    out = out or new_folder(targets[0].label if len(targets) == 1 else f"{len(targets)}-models")
    folders = dict(zip(targets, folders_for(out, targets), strict=True))
    parent = None if out in folders.values() else out
    items = len(evaluator.plan.items)
    requests = len(evaluator.plan.requests)
    if any(benchmark.item_kind == TEXT for benchmark in evaluator.plan.benchmarks):
        # A text's requests are its windows, which depend on the model.
        log.info("Each model gets %s.", counted(items, "item"))
    else:
        log.info(
            "Each model gets %s, for %s.", counted(requests, "request"), counted(items, "item")
        )

    sources = _open_sources(targets, evaluator.settings)
    for target, source in sources.items():  # every folder is checked before any model is scored
        _stored_run(evaluator, source, folders[target])
    if parent:
        remember_order(parent, list(folders.values()))
    records = [
        _finished_run(evaluator, target, source, folders[target], parent)
        for target, source in sources.items()
    ]
    if parent:
        _write_page(read_runs([parent]), parent, None)
    return Swept(run_report(analyse(records)), newest(out) / REPORT_FILE)


def _open_sources(
    targets: Sequence[Target], settings: ModelSettings
) -> dict[Target, "ModelSource"]:
    """Locate each model. A checkpoint that does not open may be half written, and is skipped."""
    from zseval.backends.scorers import open_source  # imports torch, which takes seconds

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
        if target.series not in series_that_open:
            raise fault
        log.warning("Skipping %s, which may not be finished yet. %s", target.label, fault)
    return sources


def _stored_run(evaluator: Evaluator, source: "ModelSource", folder: Path) -> RunRecord | None:
    """Read the run that is in `folder`, if any, and refuse one that is not the run asked for."""
    if not is_run(folder):
        return None
    record = read_record(newest(folder))
    if differing := differences(record, evaluator.plan, source, evaluator.replays(source)):
        raise InputError(
            f"{folder} holds a finished run that differs in its {in_words(differing)}. It is "
            "never overwritten: pick another --out, or for a subfolder another --label."
        )
    return record


def _finished_run(
    evaluator: Evaluator, target: Target, source: "ModelSource", folder: Path, parent: Path | None
) -> RunRecord:
    """Give one model's run, and score it unless it is stored and up to date."""
    stored = _stored_run(evaluator, source, folder)  # another process may have finished it by now
    if stored and not is_outdated(stored):
        folder = newest(folder)
        log.info("%s is already in %s", target.label, folder)
        if stored.info.label != target.label:
            log.warning("It keeps the label that it has there, %s.", stored.info.label)
        if not (folder / REPORT_FILE).exists():
            _write_page([stored], folder, parent)
        return stored
    if stored:
        log.info("%s has an older scoring version. Scoring it again.", folder)
        folder = rescored_folder(folder)
    scored = evaluator.score_stored(source, evaluator.plan)
    record = build_record(evaluator.plan, scored, target.label, target.step)
    write_record(record, folder)
    record = replace(record, folder=folder)
    _write_page([record], folder, parent)
    return record


def _write_page(records: Sequence[RunRecord], folder: Path, parent: Path | None) -> None:
    write_whole(folder / REPORT_FILE, as_html(run_report(analyse(records)), folder, parent))
