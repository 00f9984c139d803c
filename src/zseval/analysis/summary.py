"""Everything that is derived from one run."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import fmean

import numpy as np

from zseval.analysis.cells import accuracy, build_cells, has_views_for
from zseval.analysis.effects import Comparisons, against_baseline, shared_items, strategy_effects
from zseval.analysis.statistics import Z_95, mean_standard_error
from zseval.core import MEAN, Record, unique_names
from zseval.record import RunRecord
from zseval.rules import announce_left_out, rule_names

log = logging.getLogger(__name__)


def grouped(records: Iterable[Record], *keys: str) -> dict[tuple[str, ...], list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[key] for key in keys)].append(record)
    return dict(groups)


class Analysis:
    def __init__(
        self,
        record: RunRecord,
        label: str | None = None,
        rules: Sequence[str] | None = None,
        baseline: str | None = None,
    ) -> None:
        self.record = record
        self.meta = record.meta
        self.label: str = label or self.meta["label"]
        self.cells = list(build_cells(record, self.label, self._rules(rules)))
        self.baseline = baseline
        self.versus_baseline = (
            against_baseline(self.cells, baseline) if baseline else Comparisons([], [])
        )

    def _rules(self, asked: Sequence[str] | None) -> list[str]:
        if not asked:
            return list(self.meta["rules"])
        rules = rule_names(asked)
        if "all" in asked:
            absent = [r for r in rules if r not in asked and not has_views_for(self.record, r)]
            rules = [rule for rule in rules if rule not in absent]
            if absent:
                log.info("Not stored, so skipped: %s. `run -r all` stores them.", ", ".join(absent))
        traits = {(t["benchmark"], t["format"]): t["traits"] for t in self.meta["templates"]}
        announce_left_out(rules, traits)
        return rules

    @property
    def benchmarks(self) -> list[str]:
        return list(dict.fromkeys(cell.benchmark for cell in self.cells))

    @cached_property
    def results(self) -> list[Record]:
        return [cell.summary() for cell in self.cells]

    @cached_property
    def effects(self) -> Comparisons:
        return strategy_effects(self.cells, len(self.meta["benchmarks"]))

    @cached_property
    def means(self) -> list[Record]:
        """Mean accuracies, for the formats and rules that every benchmark has."""
        means = []
        for cells in grouped(self.results, "format", "rule").values():
            if len(cells) == len(self.benchmarks) > 1:
                mean = fmean(cell["accuracy"] for cell in cells)
                # Wilson's width, unlike the binomial error, is not zero at 0% and 100%.
                errors = [(cell["ci_high"] - cell["ci_low"]) / 2 / Z_95 for cell in cells]
                half = Z_95 * mean_standard_error(errors)
                strategies = {cell["strategy"] for cell in cells}
                means.append(
                    {
                        **{key: cells[0][key] for key in ("model", "format", "rule")},
                        "benchmark": MEAN,
                        "strategy": strategies.pop() if len(strategies) == 1 else None,
                        "n": sum(cell["n"] for cell in cells),
                        "accuracy": mean,
                        "ci_low": max(0.0, mean - half),
                        "ci_high": min(100.0, mean + half),
                        "chance": fmean(cell["chance"] for cell in cells),
                    }
                )
        return means

    @cached_property
    def spreads(self) -> list[Record]:
        """How far the choice of format alone moves each benchmark's accuracy."""
        spreads = []
        for (benchmark, rule), cells in grouped(self.results, "benchmark", "rule").items():
            if len(cells) > 1:
                worst, *_, best = sorted(cells, key=lambda cell: cell["accuracy"])
                spreads.append(
                    {
                        "model": self.label,
                        "benchmark": benchmark,
                        "rule": rule,
                        "points": best["accuracy"] - worst["accuracy"],
                        "lowest": worst["accuracy"],
                        "lowest_format": worst["format"],
                        "highest": best["accuracy"],
                        "highest_format": best["format"],
                    }
                )
        return spreads

    @cached_property
    def groups(self) -> list[Record]:
        """Accuracy by the category that --group-by named."""
        records = []
        for cell in self.cells:
            names, members = np.unique(cell.items["group"].to_numpy(), return_inverse=True)
            for index, name in enumerate(names if any(names) else ()):
                records.append(
                    {**cell.key, "group": name, **accuracy(cell.correct[members == index])}
                )
        return records

    def as_json(self) -> dict[str, list[Record]]:
        return {
            "results": self.results,
            "effects": self.effects.effects,
            "mean_results": self.means,
            "mean_effects": self.effects.means,
            "baseline_effects": self.versus_baseline.effects,
            "mean_baseline_effects": self.versus_baseline.means,
            "spreads": self.spreads,
            "groups": self.groups,
            "bias": [{**cell.key, **cell.bias()} for cell in self.cells],
            "runs": [{**self.meta, "label": self.label}],
        }


def analyse(
    records: Sequence[RunRecord], rules: Sequence[str] | None = None, baseline: str | None = None
) -> list[Analysis]:
    """Analyse runs that are shown together, under labels that tell them apart."""
    labels = unique_names(record.meta["label"] for record in records)
    return [Analysis(r, label, rules, baseline) for r, label in zip(records, labels, strict=True)]


def combined_json(analyses: Sequence[Analysis]) -> dict[str, list[Record]]:
    parts = [analysis.as_json() for analysis in analyses]
    return {key: [record for part in parts for record in part[key]] for key in parts[0]}


def setting_differences(first: Analysis, second: Analysis) -> list[str]:
    """What besides the model could explain a difference between two runs."""

    def settings(meta: Record) -> Record:
        chat = meta["chat"] and [meta["chat"]["system"]]
        return {
            "dtype": meta["dtype"],
            "--chat or --system": chat,
            "--as-published": meta["replay"],
        }

    ours, theirs = settings(first.meta), settings(second.meta)
    differences = [name for name in ours if ours[name] != theirs[name]]
    their_templates = grouped(second.meta["templates"], "benchmark", "format")
    pairs = shared_items(first.cells, second.cells)
    for template in first.meta["templates"]:
        match = pairs[template["benchmark"]][0] if template["benchmark"] in pairs else ""
        for other in their_templates.get((match, template["format"]), []):
            if other != {**template, "benchmark": match}:
                differences.append(f"the wording or tokenisation of {template['format']}")
    return list(dict.fromkeys(differences))
