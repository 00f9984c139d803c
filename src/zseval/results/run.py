"""The Run that Python users hold."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from zseval.analysis.records import runs as run_records
from zseval.analysis.records.results_and_changes import HEADLINE
from zseval.analysis.run.analysis import Analysis
from zseval.analysis.summaries.core_score import CORE_SCORE, core_cells
from zseval.errors import InputError
from zseval.files import write_whole
from zseval.kinds.answered import AnsweredCell
from zseval.kinds.cell import measures_of_all
from zseval.kinds.choice import MEASURES
from zseval.names import counted
from zseval.report.render.html import as_fragment, as_html
from zseval.report.reports import run_report
from zseval.results.differences import Differences
from zseval.store.folders import REPORT_FILE, read_with_logs, run_folders
from zseval.store.record import RunRecord
from zseval.store.run_files import is_run, write_record
from zseval.types import MEAN, PathLike


class Run:
    """One model's scores. Get one from `evaluate`, an `Evaluator` or `load_run`."""

    def __init__(self, record: RunRecord, comparison: Differences | None = None) -> None:
        self._analysis = Analysis(record)
        self.comparison = comparison  # with the run that `against=` named

    def __repr__(self) -> str:
        results = counted(len(self._analysis.cells), "result")
        return f"<zseval.Run of {self._analysis.label}: {results}>"

    def _repr_html_(self) -> str:
        return as_fragment(run_report([self._analysis]))

    @property
    def info(self) -> dict[str, Any]:
        """What run.json holds: the label, the step, the model, the settings and the counts."""
        return self._analysis.info.as_json()

    @property
    def results(self) -> list[dict[str, Any]]:
        """One record per benchmark, format and rule. Accuracies are in percent."""
        return [
            run_records.cell_record(self._analysis, cell) for cell in self._analysis.accuracy_cells
        ]

    @property
    def measure_results(self) -> list[dict[str, Any]]:
        """One record per perplexity, and per text's bits per byte, each with its interval."""
        return run_records.measure_result_records(self._analysis)

    @property
    def effects(self) -> list[dict[str, Any]]:
        """The paired tests of calibration and the prompt, as far as the run allows them."""
        return [
            run_records.effect_record(result) for result in self._analysis.effects.per_benchmark
        ]

    def items(self) -> pa.Table:
        """Give a row per item, with its `prediction` under the first format and rule.

        A target's is -1 where the model would write something else. A text has none.
        """
        tables = []
        for cell in self._analysis.headlines:
            predictions = pa.nulls(len(cell), pa.int64())
            correct = pa.nulls(len(cell), pa.bool_())
            if isinstance(cell, AnsweredCell):
                predictions = pa.array(cell.predictions)
                correct = pa.array(cell.correct == 1)
            table = cell.items.append_column("prediction", predictions)
            tables.append(table.append_column("correct", correct))
        return pa.concat_tables(tables)

    def scores(self) -> pa.Table:
        """Give a row per request, with its strings and its log-probability."""
        return self._analysis.record.scores

    def metrics(self) -> dict[str, float]:
        """Give figures for a logger, as `benchmark/format/rule/measure` or `mean/headline/...`.

        A perplexity, and a text's bits per byte, are `benchmark/measure`. CORE is `core`, or
        `core/partial` if a task is lacking.
        """
        metrics = {
            f"{MEAN}/{HEADLINE}/{measure.name}": measure.of(self._analysis.accuracy_headlines)
            for measure in measures_of_all(self._analysis.accuracy_headlines)
            if measure in MEASURES
        }
        metrics |= {f"losses/{name}": loss for name, loss in self._analysis.info.losses.items()}
        for result in run_records.further_results(self._analysis):
            metrics[f"{result.cells[0].benchmark.name}/{result.measure.name}"] = result.value
        for cell in core_cells(self._analysis.headlines):
            metrics[f"{cell.benchmark.name}/centred"] = CORE_SCORE.of([cell])
        for result in run_records.summary_results(self._analysis):
            key = result.measure.key(result.cells)
            metrics[key] = result.value
            metrics[f"{key}/ci_low"] = result.estimate.low
            metrics[f"{key}/ci_high"] = result.estimate.high
        names = [*(measure.name for measure in MEASURES), "brier", "ece"]
        for record in self.results:
            prefix = f"{record['benchmark']}/{record['format']}/{record['rule']}"
            metrics |= {
                f"{prefix}/{name}": record[name] for name in names if record[name] is not None
            }
        return metrics

    def save(self, path: PathLike) -> None:
        """Write the run's folder and its report. A finished run is never overwritten."""
        folder = Path(path).expanduser()
        write_record(self._analysis.record, folder)
        write_whole(folder / REPORT_FILE, as_html(run_report([self._analysis])))


def load_run(path: PathLike) -> Run:
    """Read one run's folder, or its newest rescoring. It needs no model, data or network."""
    folder = Path(path).expanduser()
    if not is_run(folder) and (inside := run_folders(folder)):
        runs = counted(len(inside), "run")
        raise InputError(f"{folder} holds {runs}. Load one, such as {inside[0]}.")
    return Run(read_with_logs(folder))
