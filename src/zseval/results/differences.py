"""`compare`: runs against a base, from Python or for the command."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, overload

from zseval.analysis.check import Checked, check
from zseval.analysis.comparison import Comparison
from zseval.analysis.comparison_records import comparison_json
from zseval.analysis.mismatches import share_an_item
from zseval.analysis.run_analysis import analyse
from zseval.errors import InputError
from zseval.report.check_outcome import check_records, objections
from zseval.report.html import as_fragment
from zseval.report.reports import comparison_report
from zseval.results.recipes import RecipeDifferences, compare_recipes
from zseval.results.run import Run
from zseval.store.folders import HOW_TO_COMPARE_RECIPES, read_runs, run_folders
from zseval.store.lm_eval_logs import results_files
from zseval.store.recipes import look_like_repeats
from zseval.store.record import RunRecord
from zseval.types import PathLike


class Differences:
    """One model minus a base. Its attributes are the lists of `zseval compare --json`."""

    def __init__(self, comparison: Comparison, checks: Sequence[Checked] = ()) -> None:
        self._comparison = comparison
        self.check = check_records(checks)
        records = comparison_json(comparison)
        self.effects: list[dict[str, Any]] = records["effects"]
        self.mean_effects: list[dict[str, Any]] = records["mean_effects"]
        self.headline_mean_effects: list[dict[str, Any]] = records["headline_mean_effects"]
        self.measures: list[dict[str, Any]] = records["measures"]
        self.shared_items: dict[str, int] = records["shared_items"]
        self.level: float = records["level"]

    def __repr__(self) -> str:
        return comparison_report(self._comparison).answer

    def _repr_html_(self) -> str:
        return as_fragment(comparison_report(self._comparison))

    def failures(self, max_bits: float | None = None) -> list[str]:
        """Give what `compare --check` would not pass, as sentences."""
        return objections(check(self._comparison, max_bits))


def against_first(records: Sequence[RunRecord], margin: float | None) -> Comparison:
    """Compare each run with the first, and refuse one that has nothing in common with it."""
    analyses = analyse(records)
    comparison = Comparison(analyses, margin=margin)
    base, *others = analyses
    for other in others:
        if comparison.pair_of(base, other):
            continue
        names = f"{base.label} and {other.label}"
        if not share_an_item(base, other):
            raise InputError(
                f"{names} share no items. Run both with the same -b, --split, --sample and --seed."
            )
        if Comparison([base, other]).pairs:
            raise InputError(
                f"What {names} share is not in the other runs. Compare those two by themselves."
            )
        raise InputError(f"{names} share no format and rule. Run both with the same -f and -r.")
    return comparison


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
        advice = f"Name one, such as {records[0].folder}."
        if look_like_repeats(records):
            advice = f"They look like repeats. {HOW_TO_COMPARE_RECIPES} Or else name one run."
        raise InputError(f"{given} holds {len(records)} runs. {advice}")
    return records[0]


@overload
def compare(
    base: Run | PathLike,
    other: Run | PathLike,
    *,
    margin: float | None = None,
    seeds: Literal[False] = False,
) -> Differences: ...


@overload
def compare(
    base: PathLike, other: PathLike, *, margin: float | None = None, seeds: Literal[True]
) -> RecipeDifferences: ...


def compare(
    base: Run | PathLike, other: Run | PathLike, *, margin: float | None = None, seeds: bool = False
) -> Differences | RecipeDifferences:
    """Test `other` against `base`. Each is a Run, a run's folder, or a log of lm-eval's.

    With `seeds`, each is a folder of one recipe's repeats, and the test allows for their noise.
    """
    if not seeds:
        return Differences(against_first([one_run(base), one_run(other)], margin))
    folders = []
    for given in (base, other):
        if not isinstance(given, str | os.PathLike):
            raise InputError(
                f"seeds=True takes a folder for each recipe, not a {type(given).__name__}. Save "
                'each seed\'s Run in one, as with run.save("recipe/seed-0").'
            )
        folders.append(Path(given).expanduser())
    return RecipeDifferences(compare_recipes(folders, margin=margin))
