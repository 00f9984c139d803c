"""A training's folder has a run for each step, and a further take where a step came again.

A step that comes again with other scores means that the training went another way from there. The
later steps of the old way stay on disk, but are no part of it any more.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zseval.names import in_words
from zseval.store.record import RunRecord
from zseval.store.run_files import is_run, read_info, read_record

_NAME = re.compile(r"step-(?P<step>\d+)(?P<take>-take-\d+)?")
_SAME_WITHIN = 1e-3  # nats, which other batches or another device can move a float32 score by
_MOST_NAMED = 4


class Takes(NamedTuple):
    current: list[Path]
    set_aside: list[Path]  # later steps from before a step came again


def note_on_set_aside(folders: Sequence[Path]) -> str:
    names = [folder.name for folder in folders]
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    return (
        f"In {folders[0].parent}, an earlier step came again with other scores. That "
        f"sets aside {in_words(names)}, from before it. Nothing was deleted."
    )


def free_folder(parent: Path, step: int) -> Path:
    folder = parent / f"step-{step}"
    takes = count(2)
    while is_run(folder):
        folder = parent / f"step-{step}-take-{next(takes)}"
    return folder


def have_the_same_scores(first: RunRecord, second: RunRecord) -> bool:
    ours, theirs = (record.scores["logprob"].to_numpy() for record in (first, second))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=_SAME_WITHIN)


def sort_out_takes(folders: Sequence[Path]) -> Takes:
    """Tell which of one folder's runs still count. Any that is not named as a step does."""
    names = {folder: name for folder in folders if (name := _NAME.fullmatch(folder.name))}
    if not any(name["take"] for name in names.values()):
        return Takes(list(folders), [])

    def when_saved(folder: Path) -> tuple[datetime, int]:
        return datetime.fromisoformat(read_info(folder).created), int(names[folder]["step"])

    by_step: dict[int, Path] = {}
    set_aside = []
    for folder in sorted(names, key=when_saved):
        step = int(names[folder]["step"])
        earlier = by_step.get(step)
        if earlier and not have_the_same_scores(read_record(earlier), read_record(folder)):
            later_steps = sorted(other for other in by_step if other > step)
            set_aside += [by_step.pop(other) for other in later_steps]
        by_step[step] = folder
    kept = set(by_step.values())
    return Takes([folder for folder in folders if folder in kept or folder not in names], set_aside)
