"""A training's page. Another process draws it, so that the training does not wait for that."""

import logging
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from zseval.analysis.run.analysis import Analysis
from zseval.children import command_for
from zseval.errors import ZsevalError, first_line
from zseval.files import write_whole
from zseval.report.render.html import as_html
from zseval.report.reports import run_report
from zseval.results.steps import steps_to_show
from zseval.store.folders import REPORT_FILE, run_folders
from zseval.store.repeated_steps import note_on_set_aside, sort_out_takes
from zseval.store.run_files import read_info, read_record

log = logging.getLogger(__name__)


def draw(folder: str) -> None:
    """Write the page of the steps that are in a training's folder."""
    path = Path(folder)
    takes = sort_out_takes(run_folders(path))
    by_step = {read_info(run).step or 0: run for run in takes.current}
    steps = steps_to_show(sorted(by_step))
    report = run_report([Analysis(read_record(by_step[step])) for step in steps])
    notes = [note_on_set_aside(takes.set_aside)] if takes.set_aside else []
    if len(steps) < len(by_step):
        notes.append(
            f"This page shows {len(steps)} of the {len(by_step):,} saved steps. "
            f"`zseval report {path}` shows them all."
        )
    report = replace(report, caveats=[*report.caveats, *notes])
    write_whole(path / REPORT_FILE, as_html(report, path))


def _draw_in_a_child(folder: str) -> None:
    # In a session of its own, it finishes the page even if Ctrl-C ends the training.
    child = subprocess.run(
        command_for(__name__, "draw", folder),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        start_new_session=True,
    )
    if child.returncode != 0:
        lines = child.stderr.decode(errors="replace").splitlines()
        raise ZsevalError(lines[-1] if lines else f"it ended with the code {child.returncode}")


class CurvePage:
    def __init__(self, path: Path) -> None:
        self._path = path
        # Its thread only waits for the child. Python waits for that thread before it exits.
        self._drawings = ThreadPoolExecutor(max_workers=1)
        self._latest: Future[None] | None = None

    def draw_again(self, step: int | None) -> None:
        if self._latest:
            self._latest.cancel()  # if it has not begun, since the new one shows all that it would
        self._latest = self._drawings.submit(self._draw, step)

    def wait(self) -> None:
        if self._latest:
            self._latest.result()

    def _draw(self, step: int | None) -> None:
        try:
            _draw_in_a_child(str(self._path))
        except (ZsevalError, OSError) as error:  # no page is worth a training
            log.error(
                "Step %s is saved, but its curve is not drawn (%s). To draw it, run `zseval report "
                "%s`.",
                step,
                first_line(error),
                self._path,
            )
