"""The folder of an Evaluator's `out`: a run for each step, and a page with their curve."""

import logging
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec

from zseval.analysis.run_analysis import Analysis
from zseval.errors import InputError, ZsevalError, first_line
from zseval.files import write_whole
from zseval.names import in_words
from zseval.prompts.plan import Plan
from zseval.prompts.samples import sample_size
from zseval.report.html import as_html
from zseval.report.reports import run_report
from zseval.results.steps import step_label, steps_to_show
from zseval.store.folders import REPORT_FILE, check_takes_several_runs, run_folders
from zseval.store.record import RunRecord
from zseval.store.reuse import as_far_as_scored, differences_in_plan
from zseval.store.run_files import read_info, read_record, write_record

log = logging.getLogger(__name__)


class _Stored(NamedTuple):
    folder: Path
    created: datetime


class CurveFolder:
    def __init__(self, path: Path, plan: Plan, name: str, is_timed: bool = False) -> None:
        """Check the folder and find its runs, as of a training that resumes. Nothing is written."""
        check_takes_several_runs(path)
        self._path = path
        self._latest_by_step: dict[int, _Stored] = {}
        self._unsaved: list[RunRecord] = []
        self._shown: dict[Path, Analysis] = {}
        for folder in run_folders(path):
            info = read_info(folder)
            if info.step is None or info.label != step_label(name, info.step):
                raise InputError(
                    f"{path} holds {info.label}, which is no step of the training {name}. Pick "
                    "another out=, or to go on with a training, pass its name as label=."
                )
            self._remember(info.step, _Stored(folder, datetime.fromisoformat(info.created)))
        self.timed_size: int | None = None  # the sample that time= gave the earlier steps
        self._check_same_questions(plan, is_timed)

    def _remember(self, step: int, stored: _Stored) -> None:
        earlier = self._latest_by_step.get(step)
        if earlier is None or stored.created >= earlier.created:
            self._latest_by_step[step] = stored

    def _check_same_questions(self, plan: Plan, is_timed: bool) -> None:
        if not self._latest_by_step:
            return
        last = read_record(self._latest_by_step[max(self._latest_by_step)].folder)
        if is_timed:
            plan = as_far_as_scored(plan, last)
            self.timed_size = sample_size(last.info.plan)
        if differing := differences_in_plan(last, plan):
            raise InputError(
                f"The runs in {self._path} differ from this evaluation in their "
                f"{in_words(differing)}, so they would not make one curve. Pick another out=."
            )

    def add(self, record: RunRecord) -> None:
        """Save a step's run and draw the page again. A failure is logged, so training goes on."""
        self._unsaved.append(record)
        try:
            while self._unsaved:
                self._save(self._unsaved[0])
                del self._unsaved[0]
        except (ZsevalError, OSError) as error:
            log.error(
                "Step %s is not saved in %s (%s). Its Run is still returned, and the next call "
                "tries to save it again.",
                record.info.step,
                self._path,
                first_line(error.__cause__ or error),
            )
            return
        try:
            self._write_page()
        except Exception as error:  # no page is worth a training
            log.error(
                "Step %s is saved, but its curve is not drawn (%s). To draw it, run `zseval report "
                "%s`.",
                record.info.step,
                first_line(error),
                self._path,
            )

    def _save(self, record: RunRecord) -> None:
        step = record.info.step
        assert step is not None, "the Evaluator asks for a step"
        created = datetime.fromisoformat(record.info.created)
        earlier = self._latest_by_step.get(step)
        if earlier and created <= earlier.created:
            # Curves take a repeated step's later run. It must be the later one even within one
            # second, or after a move to a machine whose clock is behind.
            created = earlier.created + timedelta(microseconds=1)
            info = msgspec.structs.replace(record.info, created=created.isoformat())
            record = replace(record, info=info)
        folder = self._free_folder(step)
        write_record(record, folder)
        self._remember(step, _Stored(folder, created))
        self._shown[folder] = Analysis(replace(record, folder=folder))

    def _free_folder(self, step: int) -> Path:
        folder = self._path / f"step-{step}"
        repeats = count(2)
        while folder.exists():
            folder = self._path / f"step-{step}-take-{next(repeats)}"
        return folder

    def _write_page(self) -> None:
        steps = steps_to_show(sorted(self._latest_by_step))
        shown = {}
        for step in steps:
            folder = self._latest_by_step[step].folder
            shown[folder] = self._shown.get(folder) or Analysis(read_record(folder))
        self._shown = shown
        report = run_report(list(shown.values()))
        if len(steps) < len(self._latest_by_step):
            note = (
                f"This page shows {len(steps)} of the {len(self._latest_by_step):,} saved steps. "
                f"`zseval report {self._path}` shows them all."
            )
            report = replace(report, caveats=[*report.caveats, note])
        write_whole(self._path / REPORT_FILE, as_html(report, self._path))
