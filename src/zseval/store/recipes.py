"""Find the repeats of a recipe in its folder, as `recipe/seed` or `recipe/seed/step`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from zseval.errors import InputError
from zseval.grouping import grouped
from zseval.models.files.expansion import distinct_ending
from zseval.names import unique_names
from zseval.store.folders import current_run_folders, newest, read_with_logs
from zseval.store.lm_eval.logs import read_log, results_files
from zseval.store.record import RunInfo, RunRecord
from zseval.store.run_files import is_run, read_info

LAYOUTS = "as RECIPE/SEED or RECIPE/SEED/STEP"
_SEED_IN_A_NAME = re.compile(r"(?<![a-z])(?:seed|rep|repeat|trial|s)[-_=]?(\d+)(?![a-z])", re.I)


class StoredRun(NamedTuple):
    """A run whose tables are read only if they are needed."""

    path: Path
    info: RunInfo
    read: Callable[[], RunRecord]


@dataclass(frozen=True)
class Seed:
    """One training: a lone run, or a series of checkpoints."""

    name: str
    runs: dict[int | None, StoredRun]  # by step
    is_series: bool

    @property
    def has_steps(self) -> bool:
        return None not in self.runs


@dataclass(frozen=True)
class RecipeFolder:
    name: str
    path: Path
    seeds: list[Seed]
    left_out: list[str]  # the labels of runs that stand beside the trainings and are none of them


def _stored_runs(folder: Path) -> list[StoredRun]:
    """List the runs in or directly under a folder."""
    runs = []
    for path in current_run_folders(folder):
        latest = newest(path)
        runs.append(StoredRun(path, read_info(latest), partial(read_with_logs, path)))
    return runs


def _lone_seed(name: str, run: StoredRun) -> Seed:
    return Seed(name, {run.info.step: run}, is_series=False)


def _series(name: str, checkpoints: Sequence[StoredRun]) -> Seed:
    # A step that comes again, as after a resumed training, replaces the earlier one.
    oldest_first = sorted(checkpoints, key=lambda run: run.info.created)
    return Seed(name, {run.info.step: run for run in oldest_first}, is_series=True)


def _seed_in(folder: Path, runs: Sequence[StoredRun]) -> Seed:
    """Make one seed of the runs under its folder. Any base model and final model are left out."""
    checkpoints = [run for run in runs if run.info.step is not None]
    trainings = {run.info.series for run in checkpoints}
    steps = {run.info.step for run in checkpoints}
    are_seeds = len(steps) == 1 and len(checkpoints) > 1
    if len(trainings) == 1 and not are_seeds:
        return _series(folder.name, checkpoints)
    if len(runs) == 1:
        return _lone_seed(folder.name, runs[0])
    raise InputError(
        f"{folder} holds {len(runs)} runs that are not the steps of one training, so it is not one "
        f"seed. If it is a recipe, name it in place of {folder.parent}."
    )


def _seeds_among(runs: Sequence[StoredRun]) -> list[Seed]:
    """Make seeds of the runs that stand directly in a recipe's folder.

    `zseval run A/seed0 A/seed1 --out runs/A` puts the checkpoints of both there, side by side.
    """
    checkpoints = [run for run in runs if run.info.step is not None]
    seeds = []
    for name, members in grouped(checkpoints, lambda run: run.info.series).items():
        if len({run.info.step for run in members}) > 1:
            seeds.append(_series(name.rpartition("/")[2], members))
        else:
            seeds += [_lone_seed(run.path.name, run) for run in members]
    return seeds + [_lone_seed(run.path.name, run) for run in runs if run.info.step is None]


def _subfolders(path: Path) -> list[Path]:
    return sorted(inner for inner in path.glob("*") if inner.is_dir())


def _logged_seeds(folder: Path) -> list[Seed]:
    """Make a seed of each of lm-eval's logs, in the folder itself or in one for each seed."""
    logs = set(results_files(folder))
    for subfolder in _subfolders(folder):
        logs.update(results_files(subfolder))
    seeds = []
    for log in sorted(logs):
        name = log.name if log == folder else log.relative_to(folder).parts[0]
        run = StoredRun(log, read_log(log).info, partial(read_log, log))
        seeds.append(_lone_seed(name.removesuffix(".json"), run))
    return seeds


def _recipe_folder(name: str, path: Path) -> RecipeFolder:
    if not path.exists():
        raise InputError(f"There is no {path}. Give one folder for each recipe or training.")
    seeds = []
    for subfolder in _subfolders(path) if not is_run(path) else ():
        if not is_run(subfolder) and (runs := _stored_runs(subfolder)):
            seeds.append(_seed_in(subfolder, runs))
    direct_seeds = _seeds_among(_stored_runs(path))
    if seeds and _are_one_training(direct_seeds):
        raise InputError(
            f"{path} holds the steps of one training, and also the folders of seeds, so it is not "
            "clear whether that training is a seed too. If it is, move its steps into a folder "
            "beside the other seeds'. If not, move them out."
        )
    seeds += direct_seeds
    seeds = seeds or _logged_seeds(path)

    left_out = []
    if any(seed.has_steps for seed in seeds):
        # Beside checkpoints, a run with no step is the model that they started from, or their end.
        left_out = [seed.runs[None].info.label for seed in seeds if not seed.has_steps]
        seeds = [seed for seed in seeds if seed.has_steps]
    if not seeds:
        raise InputError(f"{path} holds no seed. Give a folder of runs, {LAYOUTS}.")
    names = unique_names(seed.name for seed in seeds)
    seeds = [replace(seed, name=name) for name, seed in zip(names, seeds, strict=True)]
    return RecipeFolder(name, path, seeds, left_out)


def recipe_folders(paths: Sequence[Path]) -> list[RecipeFolder]:
    """Find each folder's seeds, and name each recipe by as much of its path as tells it apart."""
    full_paths = [path.resolve() for path in paths]
    recipes = []
    for path, full_path in zip(paths, full_paths, strict=True):
        if full_paths.count(full_path) > 1:
            raise InputError(f"{path} is named twice. Name each recipe's folder once.")
        recipes.append(_recipe_folder(distinct_ending(full_path, full_paths), path))
    return recipes


def steps_of_all(seeds: Sequence[Seed]) -> list[int]:
    """List the steps that every one of these seeds has, in order."""
    shared = set.intersection(*(set(seed.runs) for seed in seeds))
    return sorted(step for step in shared if step is not None)


def holds_one_training(path: Path) -> bool:
    """Whether all the checkpoints directly in a folder, of which there are several, are of one."""
    return not is_run(path) and _are_one_training(_seeds_among(_stored_runs(path)))


def _are_one_training(seeds: Sequence[Seed]) -> bool:
    with_steps = [seed for seed in seeds if seed.has_steps]
    return len(with_steps) == 1 and with_steps[0].is_series


def judged_steps(recipe: RecipeFolder, step: int | None, last: int) -> list[int]:
    """List the `last` steps that a recipe's seeds share, up to `step` or to the end.

    There are none where its runs are each judged as they are.
    """
    seeds = recipe.seeds
    are_lone_runs = not any(seed.is_series for seed in seeds)
    if not seeds[0].has_steps or (are_lone_runs and step is None and last == 1):
        return []
    shared = steps_of_all(seeds)
    lines = "".join(f"\n  {recipe.name}/{seed.name}: {_steps_in_words(seed)}" for seed in seeds)
    if not shared:
        raise InputError(
            "These runs share no step, so there is none at which to judge them. Score every seed "
            f"at one step, or keep just the run to compare of each, as RECIPE/SEED.{lines}"
        )
    if step is not None and step not in shared:
        raise InputError(f"{recipe.name} lacks step {step:,}. Give another --step.{lines}")
    up_to_it = [one for one in shared if step is None or one <= step]
    if len(up_to_it) < last:
        raise InputError(f"{recipe.name} has too few steps for --last {last}. Lower it.{lines}")
    return up_to_it[-last:]


def seeds_that_go_on(recipe: RecipeFolder) -> list[str]:
    """Name the seeds that have steps after the last that all of the recipe's share."""
    shared = steps_of_all(recipe.seeds)
    if not shared:
        return []
    return [seed.name for seed in recipe.seeds if steps_of_all([seed])[-1] > shared[-1]]


def _steps_in_words(seed: Seed) -> str:
    steps = [f"{step:,}" for step in steps_of_all([seed])]
    if len(steps) > 4:
        steps[2:-1] = ["..."]
    return f"step {steps[0]}" if len(steps) == 1 else f"steps {'; '.join(steps)}"


def look_like_repeats(records: Sequence[RunRecord]) -> bool:
    """Whether some runs have the same name but for a seed's number, as a/seed0 and a/seed1 do."""
    names = [record.info.series for record in records]
    names += ["/".join(record.folder.parts[-3:]) for record in records if record.folder]
    by_name_without_seed = grouped(set(names), lambda name: _SEED_IN_A_NAME.sub("", name))
    return any(len(namesakes) > 1 for namesakes in by_name_without_seed.values())
