"""Expand the models that a user names into single models, each with a label and a step."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from zseval.errors import InputError
from zseval.names import unique_names

_CHECKPOINT = re.compile(r"(?:checkpoint|ckpt|global[-_]?step|step|iter)[-_]?(\d+)")
MODEL_FILES = ("*model*.safetensors", "*model*.bin")


class Target(NamedTuple):
    name: str
    label: str
    step: int | None
    series: str | None = None  # the folder of checkpoints that it is in, to which more may come


def step_of(path: Path) -> int | None:
    match = _CHECKPOINT.fullmatch(path.name)
    return int(match[1]) if match and path.is_dir() else None


def single_target(name: str, label: str | None) -> Target:
    path = Path(name).expanduser()
    if not path.exists():
        return Target(name, label or name, None)
    path = path.resolve() if path.name in ("", "..") else path.absolute()
    step = step_of(path)
    own_label = path.name if step is None else f"{path.parent.name}/{path.name}"
    return Target(name, label or own_label, step)


def holds_model(name: str) -> bool:
    folder = Path(name).expanduser()
    return any(any(folder.glob(weights)) for weights in MODEL_FILES)


def checkpoints(name: str, label: str | None) -> list[Target]:
    """A folder's checkpoints, in numeric order, then any final model beside them."""
    folder = Path(name).expanduser()
    found = sorted((s, path.name) for path in folder.glob("*") if (s := step_of(path)) is not None)
    series = label or folder.resolve().name
    steps = [Target(str(Path(name, own)), f"{series}/{own}", step, name) for step, own in found]
    if steps and holds_model(name):
        steps.append(Target(name, f"{series}/final", None, name))
    return steps


def expand(names: Sequence[str], labels: Sequence[str]) -> list[Target]:
    if labels and len(labels) != len(names):
        raise InputError(
            f"There are {len(names)} models and {len(labels)} labels. Give --label once per model."
        )
    given: Sequence[str | None] = labels or [None] * len(names)
    targets = [
        target
        for name, label in zip(names, given, strict=True)
        for target in checkpoints(name, label) or [single_target(name, label)]
    ]
    unique = unique_names(target.label for target in targets)
    return [target._replace(label=label) for target, label in zip(targets, unique, strict=True)]
