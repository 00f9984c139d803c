"""Score ever larger random samples of a plan, until the time is up or the verdict is known.

After each round there is a whole run, which is an ordinary sample.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

import msgspec

from zseval.analysis.compare.early_stopping import Looks, is_settled
from zseval.errors import InputError
from zseval.names import counted
from zseval.plans.plan import Plan
from zseval.plans.samples import NestedSamples
from zseval.results.base_run import BaseRun
from zseval.scoring.scorer import Scorer
from zseval.scoring.tally import Tally
from zseval.scoring.time_budget import TimeBudget
from zseval.settings import BudgetSettings
from zseval.store.record import RoundsInfo, RunRecord

log = logging.getLogger(__name__)

_TOLERATED_OVERRUN = 1.5  # times the --time, past which the user is told why


def check_can_be_sampled(plan: Plan) -> None:
    has_several_items = any(benchmark.items > 1 for benchmark in plan.info.benchmarks)
    if not has_several_items and not plan.info.texts_sampled_by_window:
        raise InputError(
            "--time and --stop-early score a sample of the items, and no benchmark here has more "
            "than one. Drop them, or take a text that has several documents, such as wikitext."
        )


class Rounds:
    """One model's rounds."""

    def __init__(
        self,
        samples: NestedSamples,
        budget: BudgetSettings,
        base: BaseRun | None,
        fixed_size: int | None,
    ) -> None:
        """With `fixed_size`, which an earlier model reached in its time, there is one round."""
        self._samples = samples
        self._budget = budget
        self._base = base
        self._fixed_size = fixed_size
        self._final_size = min(fixed_size or self._samples.largest, self._samples.largest)
        self._looks = None
        if budget.stop_early:
            self._looks = Looks(self._samples.largest, has_time_limit=budget.time is not None)

    def end_with(self, record: RunRecord) -> bool:
        """Whether this run needs no more items."""
        size = record.info.sample_size
        if size >= self._final_size:
            return True
        if self._looks is None or size not in self._looks.sizes:
            return False
        if record.info.level != self._looks.level_at(size):  # it was stored by another command
            return False
        assert self._base is not None, "--stop-early needs --against"
        return is_settled(self._base.compared_with(record), self._budget)

    def records(
        self,
        scorer: Scorer,
        score: Callable[[Plan, Tally], RunRecord],
        stored_size: int,
        progress: bool,
    ) -> Iterator[RunRecord]:
        """Yield the run after each round that takes it past the size that is already stored."""
        tally = scorer.new_tally(is_of_rounds=True)
        for size in self._sizes(scorer, tally, stored_size):
            record = self._with_rounds_noted(score(self._samples.of_size(size), tally))
            if size == 1:
                self._warn_if_overrun(record)
            if size <= stored_size:
                continue
            yield record
            if self.end_with(record):
                return
            if progress and self._looks and size in self._looks.sizes:
                log.info("Not settled after %s.", counted(record.info.total_size, "item"))

    def _sizes(self, scorer: Scorer, tally: Tally, stored_size: int) -> Iterator[int]:
        def load_model(size: int) -> None:
            scorer.warm_up(self._samples.of_size(size).groups, tally)

        def tokens_up_to(size: int) -> int:
            return scorer.tokens_needed(self._samples.of_size(size).groups, tally)

        time_budget = None
        if self._budget.time is not None and self._fixed_size is None:
            time_budget = TimeBudget(self._budget.time, scorer.clock, load_model)
        size = 0
        while size < self._final_size:
            goal = self._looks.after(max(size, stored_size)) if self._looks else self._final_size
            next_size = time_budget.next_size(size, goal, tokens_up_to) if time_budget else goal
            if next_size is None:
                return
            size = next_size
            yield size

    def _with_rounds_noted(self, record: RunRecord) -> RunRecord:
        rounds = RoundsInfo(
            items_available=sum(self._samples.sizes.values()),
            time=self._budget.time,
            level=self._looks.level_at(record.info.sample_size) if self._looks else None,
        )
        return replace(record, info=msgspec.structs.replace(record.info, rounds=rounds))

    def _warn_if_overrun(self, first_round: RunRecord) -> None:
        seconds = first_round.info.timings.scoring_seconds
        if self._fixed_size is not None or self._budget.time is None:
            return
        if seconds > _TOLERATED_OVERRUN * self._budget.time:
            log.warning(
                "The smallest sample, one item of each benchmark, took %.1f seconds, which is more "
                "than --time allows.",
                seconds,
            )
