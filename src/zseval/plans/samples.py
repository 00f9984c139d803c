"""Random samples of a plan, each of which holds the smaller ones."""

from dataclasses import replace

import msgspec
import pyarrow.compute as pc

from zseval.plans.plan import Plan
from zseval.prompts.schema import PlanInfo
from zseval.tasks.examples import shuffled


def sample_size(plan: PlanInfo) -> int:
    """Give the N of the `--sample N` that has this many items: those of the largest benchmark."""
    return max(benchmark.items for benchmark in plan.benchmarks)


class NestedSamples:
    """Draws from a plan the very items that `--sample` draws from the data."""

    def __init__(self, plan: Plan) -> None:
        self.whole = plan
        self.largest = sample_size(plan.info)
        self._positions_as_drawn: dict[str, list[int]] = {}
        for benchmark in plan.info.benchmarks:
            rows = plan.items.filter(pc.field("benchmark") == benchmark.name)
            positions = set(rows["item"].to_pylist())
            # An item's turn depends only on its position and the seed, so a plan that is itself a
            # sample has its items drawn in the same order as the whole set.
            drawn = shuffled(range(max(positions) + 1), benchmark.seed)
            self._positions_as_drawn[benchmark.name] = [p for p in drawn if p in positions]

    def of_size(self, size: int) -> Plan:
        """Give the plan of `size` items of each benchmark, or of all where it has no more."""
        if size >= self.largest:
            return self.whole
        drawn = self._positions_as_drawn
        plan = self.whole.take({name: positions[:size] for name, positions in drawn.items()})
        benchmarks = []
        for benchmark in plan.info.benchmarks:
            if size < len(drawn[benchmark.name]):
                benchmarks.append(msgspec.structs.replace(benchmark, sample=size))
            else:
                benchmarks.append(benchmark)
        selection = msgspec.structs.replace(plan.info.selection, sample=size)
        info = msgspec.structs.replace(plan.info, benchmarks=benchmarks, selection=selection)
        return replace(plan, info=info)
