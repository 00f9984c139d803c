"""Random samples of a plan, each of which holds the smaller ones."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec
import pyarrow.compute as pc

from zseval.plans.plan import Plan
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.tasks.examples import shuffled


def window_counts(plan: Plan, encoder: RequestEncoder) -> dict[str, int]:
    """Count all the windows of each text in which `--sample` counts those."""
    return {
        name: sum(map(encoder.window_count, plan.groups_of(name)))
        for name in plan.info.texts_sampled_by_window
    }


class NestedSamples:
    """Draws from a plan the very items that `--sample` draws from the data."""

    def __init__(self, plan: Plan, window_counts: Mapping[str, int]) -> None:
        self.whole = plan
        self.sizes = plan.info.sizes(window_counts)
        self.largest = max(self.sizes.values())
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
            if size < self.sizes[benchmark.name]:
                benchmarks.append(msgspec.structs.replace(benchmark, sample=size))
            else:
                benchmarks.append(benchmark)
        selection = msgspec.structs.replace(plan.info.selection, sample=size)
        info = msgspec.structs.replace(plan.info, benchmarks=benchmarks, selection=selection)
        return replace(plan, info=info)
