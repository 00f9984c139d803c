"""The Run that Python users hold."""

import copy
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from zseval.analysis.summary import Analysis
from zseval.errors import InputError
from zseval.files import write_whole
from zseval.paper.study import STUDY
from zseval.report.building import run_report
from zseval.report.html import as_fragment, as_html
from zseval.store.folders import REPORT_FILE, newest, run_folders
from zseval.store.record import RunRecord
from zseval.store.run_files import is_run, read_record, write_record
from zseval.types import MEAN, Record

_MEASURES = ("accuracy", "gold_probability", "bits_per_byte", "brier", "ece")


def _copies(records: Iterable[Record]) -> list[dict[str, Any]]:
    return [copy.deepcopy(dict(record)) for record in records]


class Run:
    """One model's scores. Get one from `evaluate` or `load_run`."""

    def __init__(self, record: RunRecord) -> None:
        self._analysis = Analysis(record, STUDY)

    def __repr__(self) -> str:
        return f"<zseval.Run of {self._analysis.label}: {len(self._analysis.cells)} cells>"

    @property
    def info(self) -> dict[str, Any]:
        """What run.json holds: the label, the step, the model, the settings and the counts."""
        return copy.deepcopy(dict(self._analysis.info))

    @property
    def results(self) -> list[dict[str, Any]]:
        """One record per benchmark, format and rule. Accuracies are in percent."""
        return _copies(self._analysis.results)

    @property
    def effects(self) -> list[dict[str, Any]]:
        """The paired tests of calibration and the prompt, as far as the run has their cells."""
        return _copies(self._analysis.effects.effects)

    def _repr_html_(self) -> str:
        return as_fragment(run_report([self._analysis]))

    def items(self) -> pa.Table:
        """A row per item, with its headline's `prediction` and whether that is `correct`."""
        return pa.concat_tables(
            cell.items.append_column("prediction", pa.array(cell.predictions)).append_column(
                "correct", pa.array(cell.correct == 1)
            )
            for cell in self._analysis.headline_cells
        )

    def scores(self) -> pa.Table:
        """A row per request, with its strings and its log-probability."""
        return self._analysis.record.scores

    def metrics(self) -> dict[str, float]:
        """For a logger, keyed `benchmark/format/rule/measure` or `mean/headline/measure`."""
        mean: Record = self._analysis.headline_mean
        return {f"{MEAN}/headline/{measure}": mean[measure] for measure in _MEASURES[:3]} | {
            f"{result['benchmark']}/{result['format']}/{result['rule']}/{measure}": result[measure]
            for result in self.results
            for measure in _MEASURES
            if result[measure] is not None
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run folder and its report. A finished run is never overwritten."""
        folder = Path(path).expanduser()
        write_record(self._analysis.record, folder)
        write_whole(folder / REPORT_FILE, as_html(run_report([self._analysis])))


def load_run(path: str | os.PathLike[str]) -> Run:
    """Read one run's folder, or its newest rescoring. It needs no model, data or network."""
    folder = Path(path).expanduser()
    if not is_run(folder) and (inside := run_folders(folder)):
        raise InputError(f"{folder} holds {len(inside)} runs. Load one, such as {inside[0]}.")
    return Run(read_record(newest(folder)))
