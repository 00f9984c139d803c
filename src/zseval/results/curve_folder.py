"""The folder of an Evaluator's `out`: a run for each step, and a page with their curve."""

import logging
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import filelock
import msgspec

from zseval.errors import InputError, ZsevalError, first_line
from zseval.names import in_words
from zseval.plans.plan import Plan
from zseval.results.curve_page import CurvePage
from zseval.results.steps import step_label
from zseval.store.folders import check_takes_several_runs, run_folders
from zseval.store.record import RunInfo, RunRecord
from zseval.store.repeated_steps import (
    free_folder,
    have_the_same_scores,
    note_on_set_aside,
    sort_out_takes,
)
from zseval.store.reuse import as_far_as_scored, differences_in_plan
from zseval.store.run_files import read_info, read_record, write_record

log = logging.getLogger(__name__)

_LOCK_FILE = ".training.lock"


class CurveFolder:
    def __init__(self, path: Path, plan: Plan, name: str, is_timed: bool = False) -> None:
        """Check the folder and find its runs, as of a training that resumes. Nothing is written."""
        check_takes_several_runs(path)
        self._path = path
        self._name = name
        # It is held until this object or its process ends.
        self._lock = filelock.FileLock(path / _LOCK_FILE, is_singleton=True, thread_local=False)
        self._holds_the_lock = False
        self._has_a_step_of_its_own = False
        self._unsaved: list[RunRecord] = []
        self.page = CurvePage(path)
        self._find_runs()
        self._check_same_questions(plan, is_timed)

    @property
    def first_record(self) -> RunRecord | None:
        return read_record(self._by_step[min(self._by_step)]) if self._by_step else None

    def _find_runs(self) -> None:
        self._infos = {folder: read_info(folder) for folder in run_folders(self._path)}
        takes = sort_out_takes(list(self._infos))
        self._set_aside = takes.set_aside
        self._by_step: dict[int, Path] = {}
        for folder in takes.current:
            info = self._infos[folder]
            if info.step is None or info.label != step_label(self._name, info.step):
                raise InputError(
                    f"{self._path} holds {info.label}, which is no step of the training "
                    f"{self._name}. Pick another out=, or to go on with a training, pass its name "
                    "as label=."
                )
            self._by_step[info.step] = folder

    def check_belongs(self, info: RunInfo) -> None:
        """Refuse a run that would make one curve of two trainings."""
        has_new_runs = not self._infos.keys() >= set(run_folders(self._path))
        if not self._take_the_lock() or (has_new_runs and self._has_a_step_of_its_own):
            raise InputError(
                f"Another training is writing to {self._path}. Give each an out= of its own. If "
                "these are the ranks of one training, pass distributed=True."
            )
        if has_new_runs:
            self._find_runs()
        if self._by_step and not self._has_a_step_of_its_own:
            last = self._infos[self._by_step[max(self._by_step)]]
            if differing := _differences_in_model(last, info):
                raise self._would_not_make_one_curve(differing)

    def _take_the_lock(self) -> bool:
        """Say whether no other process has it. A folder that cannot be written is told of later."""
        with suppress(OSError, NotImplementedError):
            if not self._holds_the_lock:
                try:
                    self._lock.acquire(blocking=False)
                except filelock.Timeout:
                    return False
                self._holds_the_lock = True
        return True

    def _would_not_make_one_curve(self, differing: list[str]) -> InputError:
        return InputError(
            f"The runs in {self._path} differ from this evaluation in their "
            f"{in_words(differing)}, so they would not make one curve. Pick another out=."
        )

    def _check_same_questions(self, plan: Plan, is_timed: bool) -> None:
        if not self._by_step:
            return
        last = read_record(self._by_step[max(self._by_step)])
        if is_timed:
            plan = as_far_as_scored(plan, last)
        if differing := differences_in_plan(last, plan):
            raise self._would_not_make_one_curve(differing)

    def add(self, record: RunRecord) -> None:
        """Save a step's run and draw the page again. A failure is logged, so training goes on."""
        self._has_a_step_of_its_own = True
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
        self.page.draw_again(record.info.step)

    def _save(self, record: RunRecord) -> None:
        step = record.info.step
        assert step is not None, "the Evaluator asks for a step"
        earlier = self._by_step.get(step)
        if earlier and have_the_same_scores(read_record(earlier), record):
            return
        record = self._as_the_newest(record)
        folder = free_folder(self._path, step)
        write_record(record, folder)
        self._infos[folder] = record.info
        self._by_step[step] = folder
        if earlier and max(self._by_step) > step:
            self._find_runs()
            if self._set_aside:
                log.warning("%s", note_on_set_aside(self._set_aside))

    def _as_the_newest(self, record: RunRecord) -> RunRecord:
        """Date a run after all the others, also within one second or on a clock that is behind."""
        times = [datetime.fromisoformat(info.created) for info in self._infos.values()]
        if not times or datetime.fromisoformat(record.info.created) > max(times):
            return record
        created = max(times) + timedelta(microseconds=1)
        return replace(
            record, info=msgspec.structs.replace(record.info, created=created.isoformat())
        )


def _differences_in_model(stored: RunInfo, new: RunInfo) -> list[str]:
    """Name what a resumed training may not change. Its device and its precision may."""
    found = stored.identity.differences_from(new.identity)
    found = [name for name in found if name not in ("dtype", "autocast")]
    if stored.model.parameters != new.model.parameters:
        found.append("model's size")
    if stored.model.family != new.model.family:
        found.append("model's class")
    return found
