"""What `zseval run` does: models into run folders, a page for each, and one above them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from zseval.analysis.summary import Analysis, analyse
from zseval.files import write_whole
from zseval.models.targets import Target
from zseval.paper.study import STUDY
from zseval.prompts.plan import Plan
from zseval.report.html import as_html
from zseval.runs.folders import REPORT_FILE, folders_for, new_folder, newest, read_runs
from zseval.runs.schema import RunRecord
from zseval.settings import ModelSettings

if TYPE_CHECKING:
    from zseval.runs.sweep import Replay

log = logging.getLogger(__name__)


def _write_page(records: Sequence[RunRecord], folder: Path) -> None:
    write_whole(folder / REPORT_FILE, as_html(analyse(records, STUDY)))


def run_models(
    targets: Sequence[Target],
    plan: Plan,
    settings: ModelSettings,
    out: Path | None,
    replay: "Replay | None" = None,
) -> tuple[list[Analysis], Path]:
    """Return the targets' analyses and the page's path. A run that is already there is kept."""
    out = out or new_folder(targets[0].label if len(targets) == 1 else f"{len(targets)}-models")
    folders = folders_for(out, targets)
    log.info("%s", f"Requests per model: {len(plan.requests):,} (items: {len(plan.items):,})")
    from zseval.runs.sweep import sweep  # imports torch, which takes seconds

    records = []
    for folder, record, is_new in sweep(
        dict(zip(targets, folders, strict=True)), plan, settings, replay
    ):
        records.append(record)
        if is_new or not (folder / REPORT_FILE).exists():
            _write_page([record], folder)
    if folders != [out]:
        _write_page(read_runs([out]), out)
    return analyse(records, STUDY), newest(out) / REPORT_FILE
