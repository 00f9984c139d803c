"""An Evaluator's `out`: the training whose steps its calls are, on one rank or on several."""

import logging
import math
import os
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zseval.errors import InputError
from zseval.plans.plan import Plan
from zseval.results.curve_folder import CurveFolder
from zseval.results.steps import step_label
from zseval.store.record import RunRecord
from zseval.types import PathLike

if TYPE_CHECKING:
    from zseval.backends.ranks.group import Ranks

log = logging.getLogger(__name__)


def on_every_rank(is_distributed: bool) -> AbstractContextManager["Ranks | None"]:
    """Give the context in which an error on one rank is raised on all."""
    if not is_distributed:
        return nullcontext()
    from zseval.backends.ranks.group import together  # imports torch

    return together()


def checked_step(step: Any) -> int | None:
    if step is None:
        return None
    if not isinstance(step, Integral) or isinstance(step, bool) or int(step) < 0:
        raise InputError(f"step= must be a whole number, 0 or more, not {step!r}.")
    return int(step)  # NumPy's integers cannot be stored as JSON


def checked_losses(losses: Any) -> dict[str, float]:
    """Take numbers and tensors of one value. One that is not finite must not end a training."""
    try:
        values = {name: float(value) for name, value in ({} if losses is None else losses).items()}
    except (AttributeError, TypeError, ValueError, RuntimeError):
        values = None
    if values is None or not all(isinstance(name, str) and name for name in values):
        raise InputError(
            f"losses= takes numbers by name, as in {{'validation': 0.9}}, not {losses!r}."
        )
    for name, value in list(values.items()):
        if not math.isfinite(value):
            log.warning("The loss %s is %s, and so is left out.", name, values.pop(name))
    return values


class Training:
    def __init__(
        self, out: PathLike, label: str | None, plan: Plan, is_timed: bool, ranks: "Ranks | None"
    ) -> None:
        if not os.fspath(out):
            raise InputError("out= is empty. Give it a folder, or leave it out.")
        # It is made absolute now, since a training may change its working folder.
        path = Path(out).expanduser().resolve()
        self._name = label or path.name
        self._is_distributed = ranks is not None
        is_first_rank = ranks is None or ranks.rank == 0
        self._folder = CurveFolder(path, plan, self._name, is_timed) if is_first_rank else None

    def first_record(self, ranks: "Ranks | None") -> RunRecord | None:
        """Give the earliest step's run, if this training resumes."""
        record = self._folder.first_record if self._folder else None
        return ranks.exchange(record)[0] if ranks else record

    def label_of_call(self, step: int | None, label: str | None, items: object) -> str:
        """Refuse a call that would be no point of this curve."""
        if step is None:
            raise InputError(
                "With out=, each run is a point of a curve, so pass step=. To save a lone run, "
                "drop out= and call run.save(path)."
            )
        if items is not None:
            raise InputError("With out=, every point of the curve has all items. Drop items=.")
        if label not in (None, self._name):
            raise InputError(
                f"With out=, every step belongs to the training {self._name}. To call it {label}, "
                "pass label= where you make the Evaluator."
            )
        return step_label(self._name, step)

    def add(self, record: RunRecord) -> None:
        with on_every_rank(self._is_distributed):  # a refusal must end them all
            if self._folder:
                self._folder.check_belongs(record.info)
        if self._folder:
            self._folder.add(record)

    def wait_for_page(self) -> None:
        if self._folder:
            self._folder.page.wait()
