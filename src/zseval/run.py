"""The Run that Python users hold."""

import copy
import os
from pathlib import Path

from zseval.analysis.summary import Analysis
from zseval.core import InputError, Record
from zseval.files import write_whole
from zseval.record import RunRecord, is_run, read_record, run_folders, write_record
from zseval.report.html import REPORT_FILE, as_html

_MEASURES = ("accuracy", "gold_probability", "bits_per_byte", "brier", "ece")


class Run:
    """One model's scores. Get one from `evaluate` or `load_run`."""

    def __init__(self, record: RunRecord) -> None:
        self._analysis = Analysis(record)

    def __repr__(self) -> str:
        return f"<zseval.Run of {self._analysis.label}: {len(self._analysis.cells)} cells>"

    @property
    def info(self) -> Record:
        """What run.json holds: the label, the step, the model, the settings and the counts."""
        return copy.deepcopy(self._analysis.meta)

    @property
    def results(self) -> list[Record]:
        """One record per benchmark, format and rule. Accuracies are in percent."""
        return copy.deepcopy(self._analysis.results)

    @property
    def effects(self) -> list[Record]:
        """The paired tests of calibration and the prompt, as far as the run has their cells."""
        return copy.deepcopy(self._analysis.effects.effects)

    def metrics(self) -> dict[str, float]:
        """A flat dict for a logger, keyed `benchmark/format/rule/measure`."""
        return {
            f"{result['benchmark']}/{result['format']}/{result['rule']}/{measure}": result[measure]
            for result in self._analysis.results
            for measure in _MEASURES
            if result[measure] is not None
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run folder and its report. A finished run is never overwritten."""
        folder = Path(path).expanduser()
        write_record(self._analysis.record, folder)
        write_whole(folder / REPORT_FILE, as_html([self._analysis]))


def load_run(path: str | os.PathLike[str]) -> Run:
    """Read one run's folder. It needs no model, data or network."""
    folder = Path(path).expanduser()
    if not is_run(folder) and (inside := run_folders(folder)):
        raise InputError(f"{folder} holds {len(inside)} runs. Load one, such as {inside[0]}.")
    return Run(read_record(folder))
