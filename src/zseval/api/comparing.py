"""`compare`, from Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zseval.analysis.checking import MAX_BITS_PERCENT, failures
from zseval.analysis.comparing import Comparison, comparisons_json
from zseval.analysis.summary import analyse
from zseval.api.run import Run
from zseval.errors import InputError
from zseval.paper.study import STUDY
from zseval.report.building import comparison_report
from zseval.report.differences import comparison_sentence
from zseval.report.html import as_fragment
from zseval.store.folders import read_runs, run_folders
from zseval.store.lm_eval_logs import results_files
from zseval.store.record import RunRecord
from zseval.types import PathLike


class Differences:
    """One model minus a base. Its attributes are the lists of `zseval compare --json`."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        records = comparisons_json([comparison])
        self.effects: list[dict[str, Any]] = records["effects"]
        self.mean_effects: list[dict[str, Any]] = records["mean_effects"]
        self.headline_mean_effects: list[dict[str, Any]] = records["headline_mean_effects"]
        self.measures: list[dict[str, Any]] = records["measures"]
        self.shared_items: dict[str, int] = records["shared_items"]

    def __repr__(self) -> str:
        return comparison_sentence(self._comparison)

    def _repr_html_(self) -> str:
        return as_fragment(comparison_report([self._comparison]))

    def failures(self, max_bits: float = MAX_BITS_PERCENT) -> list[str]:
        """What `compare --check` would fail on, as sentences."""
        return failures(self._comparison, max_bits)


def against_first(records: Sequence[RunRecord], margin: float | None) -> list[Comparison]:
    if margin is not None and not margin > 0:
        raise InputError(f"--margin must be over 0 points, not {margin:g}.")
    base, *others = analyse(records, STUDY)
    return [Comparison(base, other, margin).require_pairs() for other in others]


def one_run(given: Run | PathLike) -> RunRecord:
    if isinstance(given, Run):
        return given._analysis.record
    path = Path(given).expanduser()
    records = read_runs([path])
    if len(records) > 1 and not run_folders(path):
        logs = "".join(f"\n  {file}" for file in results_files(path))
        raise InputError(
            f"{given} holds {len(records)} runs of lm-eval. Name one by its results file:{logs}"
        )
    if len(records) > 1:
        raise InputError(f"{given} holds {len(records)} runs. Name one run's folder.")
    return records[0]


def compare(
    base: Run | PathLike, other: Run | PathLike, *, margin: float | None = None
) -> Differences:
    """Test `other` against `base`. Each is a Run, a run's folder, or a log of lm-eval's."""
    return Differences(*against_first([one_run(base), one_run(other)], margin))
