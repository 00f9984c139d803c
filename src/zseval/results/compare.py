"""`compare`: runs against a base, from Python or for the command."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import overload

from zseval.analysis.compare.comparison import Comparison, compare_systems
from zseval.analysis.compare.mismatches import share_an_item
from zseval.analysis.compare.systems import System
from zseval.analysis.run.analysis import analyse
from zseval.errors import InputError
from zseval.results.differences import Differences, RecipeDifferences
from zseval.results.recipes import Judging, compare_recipes
from zseval.results.run import Run
from zseval.store.folders import HOW_TO_COMPARE_RECIPES, read_runs, run_folders
from zseval.store.lm_eval.logs import results_files
from zseval.store.recipes import holds_one_training, look_like_repeats
from zseval.store.record import RunRecord
from zseval.types import PathLike


def against_first(records: Sequence[RunRecord], margin: float | None) -> Comparison:
    """Compare each run with the first, and refuse one that has nothing in common with it."""
    analyses = analyse(records)
    comparison = compare_systems([System.of(analysis) for analysis in analyses], margin=margin)
    base, *others = analyses
    for other in others:
        if any(other in pair.other.runs for pair in comparison.every_pair):
            continue
        names = f"{base.label} and {other.label}"
        if not share_an_item(base, other):
            raise InputError(
                f"{names} share no items. Run both with the same -b, --split, --sample and --seed."
            )
        if {cell.method for cell in base.cells}.isdisjoint(cell.method for cell in other.cells):
            raise InputError(f"{names} share no format and rule. Run both with the same -f and -r.")
        if Comparison.of_runs([base, other]).pairs:
            raise InputError(
                f"What {names} share is not in the other runs. Compare those two by themselves."
            )
        raise InputError(
            f"{names} share under half of their items, which is too few for a test. Run both with "
            "the same --sample, --limit and --seed."
        )
    return comparison


def one_run(given: Run | PathLike, with_its_logs: bool = True) -> RunRecord:
    if isinstance(given, Run):
        return given._analysis.record
    path = Path(given).expanduser()
    records = read_runs([path], with_its_logs)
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


def is_of_trainings(base: Run | PathLike, judging: Judging) -> bool:
    """Whether the folders are read as trainings or recipes, and not as single runs."""
    if judging.is_asked:
        return True
    return not isinstance(base, Run) and holds_one_training(Path(base).expanduser())


@overload
def compare(
    base: Run | PathLike,
    other: Run | PathLike,
    *,
    margin: float | None = None,
    step: int | None = None,
    last: int | None = None,
) -> Differences: ...


@overload
def compare(  # with seeds
    base: PathLike,
    other: PathLike,
    *,
    margin: float | None = None,
    seeds: bool = False,
    paired_seeds: bool = False,
    step: int | None = None,
    last: int | None = None,
) -> RecipeDifferences: ...


def compare(
    base: Run | PathLike,
    other: Run | PathLike,
    *,
    margin: float | None = None,
    seeds: bool = False,
    paired_seeds: bool = False,
    step: int | None = None,
    last: int | None = None,
) -> Differences | RecipeDifferences:
    """Test `other` against `base`. Each is a Run, a run's folder, or a log of lm-eval's.

    Two folders of checkpoints are judged at their last steps, or at `step`, or by their means over
    the `last` few. With `seeds`, each is a folder of one recipe's repeats, the test allows for
    their noise, and the result is a `RecipeDifferences` in place of a `Differences`.
    `paired_seeds` also says that runs of one name share their seed.
    """
    judging = Judging(seeds=seeds, paired_seeds=paired_seeds, step=step, last=last)
    if not is_of_trainings(base, judging):
        return Differences(against_first([one_run(base), one_run(other)], margin))

    folders = []
    for given in (base, other):
        if not isinstance(given, str | os.PathLike):
            raise InputError(
                f"This takes a folder for each recipe or training, not a {type(given).__name__}. "
                'Save each seed\'s Run in one, as with run.save("recipe/seed-0").'
            )
        folders.append(Path(given).expanduser())
    comparison = compare_recipes(folders, judging, margin=margin)
    return RecipeDifferences(comparison) if comparison.has_seeds else Differences(comparison)
