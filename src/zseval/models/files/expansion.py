"""Expand the models that a user names into single models, each with a label and a step."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from zseval.errors import InputError
from zseval.grouping import grouped

_CHECKPOINT_NAME = re.compile(r"(?:checkpoint|ckpt|global[-_]?step|step|iter)[-_]?(\d+)")
_CALLED_A_STEP = re.compile(r"(?:step|iter)[-_=]?(\d+)", re.IGNORECASE)
MODEL_FILES = ("*model*.safetensors", "*model*.bin")


class Target(NamedTuple):
    """One model to score."""

    name: str
    label: str
    step: int | None
    series: str | None = None  # the folder of checkpoints that it is in, to which more may come


def step_of(path: Path) -> int | None:
    """The training step in a folder's name, such as 500 for `checkpoint-500`."""
    match = _CHECKPOINT_NAME.fullmatch(path.name)
    return int(match[1]) if match and path.is_dir() else None


def holds_model(name: str) -> bool:
    folder = Path(name).expanduser()
    return any(any(folder.glob(pattern)) for pattern in MODEL_FILES)


def _absolute(name: str) -> Path:
    """The full path. A link keeps the name that the user typed, unless `..` must be resolved."""
    path = Path(name).expanduser()
    return path.resolve() if ".." in path.parts else path.absolute()


def _checkpoint_folders(name: str) -> list[tuple[int, str]]:
    """The step and name of each checkpoint in a folder, in numeric order."""
    steps = {path.name: step_of(path) for path in Path(name).expanduser().glob("*")}
    return sorted((step, folder) for folder, step in steps.items() if step is not None)


def _labelling_path(name: str) -> Path:
    """The path that a label starts with: a checkpoint's parent, or else the path itself."""
    if _checkpoint_folders(name):
        return Path(name).expanduser().resolve()
    path = _absolute(name)
    return path if step_of(path) is None else path.parent


def distinct_ending(path: Path, all_paths: Collection[Path]) -> str:
    """The fewest last parts that tell `path` from the others: `A/seed0` beside `B/seed0`."""
    others = [other for other in all_paths if other != path]
    length = 1
    while any(other.parts[-length:] == path.parts[-length:] for other in others):
        length += 1
    return Path(*path.parts[-length:]).as_posix()


def single_target(name: str, label: str | None, all_paths: Collection[Path] = ()) -> Target:
    """One model. Its default label is its Hub id, or an ending that none of `all_paths` has."""
    path = _absolute(name)
    if not path.exists():
        return Target(name, label or name, None)
    step = step_of(path)
    if step is None:
        default_label = distinct_ending(path, all_paths)
    else:
        default_label = f"{distinct_ending(path.parent, all_paths)}/{path.name}"
    return Target(name, label or default_label, step)


def checkpoints(name: str, label: str | None) -> list[Target]:
    """A folder's checkpoints, in numeric order, then any final model beside them."""
    series_label = label or _labelling_path(name).name
    targets = [
        Target(str(Path(name, folder)), f"{series_label}/{folder}", step, series=name)
        for step, folder in _checkpoint_folders(name)
    ]
    if targets and holds_model(name):
        targets.append(Target(name, f"{series_label}/final", None, series=name))
    return targets


def expand(names: Sequence[str], labels: Sequence[str]) -> list[Target]:
    """Every model that `names` stand for, each with a label that no other has.

    A folder of checkpoints is labelled as a whole, so a new step changes no other step's label.
    """
    if labels and len(labels) != len(names):
        raise InputError(
            f"The number of labels, {len(labels)}, is not the number of models, {len(names)}. "
            "Give --label once for each model."
        )
    all_paths = {_labelling_path(name) for name in names if _absolute(name).exists()}
    series_labels: list[str] = []
    targets: list[Target] = []
    for index, name in enumerate(names):
        label = labels[index] if labels else None
        if _checkpoint_folders(name):
            label = label or distinct_ending(_labelling_path(name), all_paths)
            series_labels.append(_unless_taken(label, series_labels))
            new_targets = checkpoints(name, series_labels[-1])
        else:
            new_targets = [single_target(name, label, all_paths)]
        taken = [target.label for target in targets]
        targets += [new._replace(label=_unless_taken(new.label, taken)) for new in new_targets]
    return targets


def step_in(name: str) -> int | None:
    """Give the number that a name calls its step, as in step=900-loss=2.31, or else its last."""
    numbers = _CALLED_A_STEP.findall(name) or re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers else None


def _checkpoint_path(name: str) -> Path:
    """Give the path that names a checkpoint, which for step-500/model.pth is its folder."""
    path = _absolute(name)
    if path.is_dir():
        return path
    is_named_by_its_folder = step_of(path.parent) is not None
    return path.parent if is_named_by_its_folder else path.with_suffix("")


def loaded_targets(names: Sequence[str], labels: Sequence[str]) -> list[Target]:
    """The checkpoints of `--loader`. Those of one folder are a series, ordered by step."""
    paths = {name: _checkpoint_path(name) for name in names}
    names_by_folder = grouped(paths, lambda name: paths[name].parent)
    if labels and len(labels) != len(names_by_folder):
        raise InputError(
            f"With --loader, give --label once for each folder of checkpoints. These are in "
            f"{len(names_by_folder)}."
        )

    targets = []
    for index, (folder, members) in enumerate(names_by_folder.items()):
        series = labels[index] if labels else distinct_ending(folder, names_by_folder.keys())
        by_step: dict[int, Target] = {}
        without_a_step = []
        for name in members:
            step = step_in(paths[name].name)
            target = Target(name, f"{series}/{paths[name].name}", step, str(folder))
            if step is None:
                without_a_step.append(target)
            elif by_step.setdefault(step, target) is not target:
                raise InputError(
                    f"{by_step[step].name} and {name} both have the step {step} in their names. "
                    "Name only one training's model files."
                )
        targets += [by_step[step] for step in sorted(by_step)] + without_a_step
    return targets


def _unless_taken(label: str, taken: Collection[str]) -> str:
    """Mark a repeat with a word. A number would make GPT and GPT-2 of one model."""
    while label in taken:
        label += " again"
    return label
