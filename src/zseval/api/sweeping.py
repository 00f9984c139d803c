"""What `zseval run` does: models into run folders, a page for each, and one above them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from zseval.analysis.run_analysis import analyse
from zseval.files import write_whole
from zseval.models.targets import Target
from zseval.prompts.plan import Plan
from zseval.report.document import Report
from zseval.report.html import as_html
from zseval.report.reports import run_report
from zseval.settings import ModelSettings
from zseval.store.folders import (
    REPORT_FILE,
    folders_for,
    new_folder,
    newest,
    read_runs,
    remember_order,
)

if TYPE_CHECKING:
    from zseval.store.sweep import Replay

log = logging.getLogger(__name__)


def _write_page(report: Report, folder: Path, parent: Path | None = None) -> None:
    write_whole(folder / REPORT_FILE, as_html(report, folder, parent))


def run_models(
    targets: Sequence[Target],
    plan: Plan,
    settings: ModelSettings,
    out: Path | None,
    replay: "Replay | None" = None,
) -> tuple[Report, Path]:
    """Return the targets' report and its page's path. A run that is already there is kept."""
    out = out or new_folder(targets[0].label if len(targets) == 1 else f"{len(targets)}-models")
    folders = folders_for(out, targets)
    log.info("%s", f"Requests per model: {len(plan.requests):,} (items: {len(plan.items):,})")
    from zseval.store.sweep import sweep  # imports torch, which takes seconds

    records = []
    for folder, record, is_new in sweep(
        dict(zip(targets, folders, strict=True)), plan, settings, replay
    ):
        records.append(replace(record, folder=folder))
        if is_new or not (folder / REPORT_FILE).exists():
            _write_page(run_report(analyse([record])), folder, None if folders == [out] else out)
    report = run_report(analyse(records))
    if folders != [out]:
        remember_order(out, folders)
        _write_page(run_report(analyse(read_runs([out]))), out)
    return report, newest(out) / REPORT_FILE
