"""One model against a base. Every figure is the other model minus the base, on shared items."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, Self

import numpy as np

from zseval.analysis.cells import Cell
from zseval.analysis.contrasts import UNCLEAR, Comparisons, Contrast, judged, with_means
from zseval.analysis.labels import differing_settings
from zseval.analysis.pairing import Pair, paired_cells, shared_items
from zseval.analysis.records import MeasureEffect, ModelEffect, Tested
from zseval.analysis.statistics import ALPHA, Estimate, holm
from zseval.analysis.summary import Analysis
from zseval.errors import InputError
from zseval.prompts.rules import Floats, log_softmax
from zseval.types import MEAN

HEADLINE = "headline"  # stands in place of a format and a rule, in a mean of headlines


def _sum_logprobs(cell: Cell) -> Floats:
    """A length rule would flatten the softmax, so these measures take the `sum` scores."""
    return log_softmax(cell.logprobs)


def _gold_probabilities(cell: Cell) -> Floats:
    return np.asarray(np.exp(_sum_logprobs(cell)[np.arange(len(cell.gold)), cell.gold]))


def _divergence(pair: Pair) -> float:
    width = min(cell.logprobs.shape[1] for cell in pair)  # the rest are NaN in shared items
    base, other = (_sum_logprobs(cell)[:, :width] for cell in pair)
    return float(np.nansum(np.exp(base) * (base - other), axis=1).mean())


# Each item's figure, and the sign of a change for the better.
MEASURES: dict[str, tuple[Callable[[Cell], Floats], int]] = {
    "gold_probability": (_gold_probabilities, 1),
    "bits_per_byte": (lambda cell: cell.bits_per_byte, -1),
}


def headline_mean(pairs: Sequence[Pair]) -> Contrast:
    first = pairs[0].contrast.key
    sums = {name: own for pair in pairs for name, own in pair.contrast.sums.items()}
    return Contrast({**first, "format": HEADLINE, "rule": HEADLINE}, sums)


class Comparison:
    def __init__(self, base: Analysis, other: Analysis, margin: float | None = None) -> None:
        self.base, self.other, self.margin = base, other, margin
        self.all_pairs = paired_cells(base.cells, other.cells)
        self.pairs = [pair for pair in self.all_pairs if not pair.base.is_variant]
        # The base's headline, or if the other lacks that, the first cell that they share.
        firsts = {pair.base.benchmark: pair for pair in reversed(self.pairs)}
        self.headlines = list(reversed(firsts.values()))

    def require_pairs(self) -> Self:
        if not shared_items(self.base.cells, self.other.cells):
            raise InputError("The two runs share no items. Run both with the same -b and --split.")
        if not self.pairs:
            raise InputError(
                "The two runs share no format and rule. Run both with the same -f and -r."
            )
        return self

    @property
    def shared_items(self) -> dict[str, int]:
        return {pair.base.benchmark: len(pair.base.gold) for pair in self.headlines}

    def with_flips(self, tested: Tested, pairs: Sequence[Pair]) -> ModelEffect:
        before, after = (
            np.concatenate([cell.correct for cell in side]) for side in zip(*pairs, strict=True)
        )
        moved = np.concatenate([base.predictions != other.predictions for base, other in pairs])
        return {
            **tested,
            "fixed": int((after > before).sum()),
            "broken": int((after < before).sum()),
            "changed": int((moved & (after == before)).sum()),
            "divergence": fmean(map(_divergence, pairs)),
            "no_worse": None if self.margin is None else tested["ci_low"] > -self.margin,
        }

    @cached_property
    def _tests(self) -> Comparisons:
        return with_means([pair.contrast for pair in self.pairs])

    @cached_property
    def effects(self) -> list[ModelEffect]:
        return [
            self.with_flips(t, [p]) for t, p in zip(self._tests.effects, self.pairs, strict=True)
        ]

    @cached_property
    def mean_effects(self) -> list[ModelEffect]:
        def members(mean: Tested) -> list[Pair]:
            return [
                p
                for p in self.pairs
                if (p.base.format, p.base.rule) == (mean["format"], mean["rule"])
            ]

        return [self.with_flips(mean, members(mean)) for mean in self._tests.means]

    @cached_property
    def headline_effects(self) -> list[ModelEffect]:
        return [
            e
            for e, p in zip(self.effects, self.pairs, strict=True)
            if any(p is h for h in self.headlines)
        ]

    @cached_property
    def overall(self) -> ModelEffect:
        """The mean of the headlines, or the only one."""
        if len(self.headlines) == 1:
            return self.headline_effects[0]
        return self.with_flips(judged([headline_mean(self.headlines)])[0], self.headlines)

    @cached_property
    def measures(self) -> list[MeasureEffect]:
        """For each format, and for the headlines' mean. Each measure is a family."""
        groups = list({(p.base.benchmark, p.base.format): [p] for p in self.pairs}.values())
        groups += [self.headlines] * (len(self.headlines) > 1)
        return [record for measure in MEASURES for record in self._measured(measure, groups)]

    def _measured(self, measure: str, groups: Sequence[Sequence[Pair]]) -> Iterator[MeasureEffect]:
        values, better = MEASURES[measure]
        changes = [
            Estimate.of([values(p.other) - values(p.base) for p in pairs]) for pairs in groups
        ]
        adjusted = holm([change.p for change in changes], len(changes))
        for pairs, change, p in zip(groups, changes, adjusted, strict=True):
            base = fmean(float(values(pair.base).mean()) for pair in pairs)
            yield {
                "model": self.other.label,
                "baseline": self.base.label,
                "benchmark": MEAN if pairs[1:] else pairs[0].base.benchmark,
                "format": HEADLINE if pairs[1:] else pairs[0].base.format,
                "measure": measure,
                "n": sum(len(pair.base.gold) for pair in pairs),
                "base": base,
                "difference": change.mean,
                "ci_low": change.low,
                "ci_high": change.high,
                "percent": 100 * change.mean / base if base else 0.0,
                "p": change.p,
                "p_adjusted": p,
                "verdict": UNCLEAR
                if p >= ALPHA
                else "helps"
                if better * change.mean > 0
                else "hurts",
                "family_size": len(changes),
            }

    def measure_beside(self, effect: Tested, measure: str) -> MeasureEffect:
        key = (measure, effect["benchmark"], effect["format"])
        return next(m for m in self.measures if (m["measure"], m["benchmark"], m["format"]) == key)

    def prompts_ahead(self) -> dict[tuple[str, str, str], Counter[int]]:
        """By benchmark, family and rule: prompts where the other leads (1), ties or trails."""
        counts: dict[tuple[str, str, str], Counter[int]] = defaultdict(Counter)
        for base, other in self.all_pairs:
            if base.family:
                counts[base.benchmark, base.family, base.rule][
                    int(np.sign(other.accuracy - base.accuracy))
                ] += 1
        return counts

    def other_differences(self) -> list[str]:
        """What besides the model could explain a difference."""
        found = differing_settings(self.base.info, self.other.info)
        wordings = [
            {(t["benchmark"], t["format"]): t for t in a.info["templates"]}
            for a in (self.base, self.other)
        ]
        for pair in self.pairs:
            ours, theirs = (
                {
                    key: value
                    for key, value in own[cell.benchmark, cell.format].items()
                    if key not in ("benchmark", "family")
                }
                for own, cell in zip(wordings, pair, strict=True)
            )
            # A log of lm-eval's has no template to compare.
            if ours != theirs and "context" in ours and "context" in theirs:
                found.append(f"the wording or tokenisation of {pair.base.format}")
            if pair.base.shots != pair.other.shots:
                found.append("--shots")
        return list(dict.fromkeys(found))


def comparisons_json(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    return {
        "effects": [record for c in comparisons for record in c.effects],
        "mean_effects": [record for c in comparisons for record in c.mean_effects],
        "headline_mean_effects": [c.overall for c in comparisons],
        "measures": [record for c in comparisons for record in c.measures],
        "shared_items": {
            name: n for c in reversed(comparisons) for name, n in c.shared_items.items()
        },
    }
