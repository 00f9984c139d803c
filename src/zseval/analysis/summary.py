"""Everything that is derived from one run."""

import logging
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

import numpy as np

from zseval.analysis.best import best_of
from zseval.analysis.cells import Cell, accuracy, build_cells, by_benchmark, has_views_for
from zseval.analysis.contrasts import Comparisons, against_baseline, study_effects
from zseval.analysis.labels import labels_of
from zseval.analysis.prompt_spread import prompt_spreads
from zseval.analysis.records import (
    Best,
    GroupResult,
    HeadlineMean,
    MeanAccuracy,
    MeanResult,
    PromptSpread,
    Result,
    Spread,
    grouped,
)
from zseval.analysis.statistics import Z_95, mean_standard_error
from zseval.analysis.study import Study
from zseval.names import in_words
from zseval.prompts.rules import Offer, announce_left_out, rule_names
from zseval.store.record import RunRecord
from zseval.tasks.benchmark import is_grouping
from zseval.types import MEAN, Record

log = logging.getLogger(__name__)


def _mean_of(cells: Sequence[Result]) -> MeanAccuracy:
    mean = fmean(cell["accuracy"] for cell in cells)
    # Wilson's width, unlike the binomial error, is not zero at 0% and 100%.
    half = Z_95 * mean_standard_error([(c["ci_high"] - c["ci_low"]) / 2 / Z_95 for c in cells])
    return {
        "n": sum(cell["n"] for cell in cells),
        "accuracy": mean,
        "ci_low": max(0.0, mean - half) if cells[1:] else cells[0]["ci_low"],
        "ci_high": min(100.0, mean + half) if cells[1:] else cells[0]["ci_high"],
        "chance": fmean(cell["chance"] for cell in cells),
    }


class Analysis:
    def __init__(
        self,
        record: RunRecord,
        study: Study,
        label: str | None = None,
        rules: Sequence[str] | None = None,
        baseline: str | None = None,
        group_by: str | None = None,
    ) -> None:
        self.record = record
        self.study = study
        self.info = record.info.as_json()
        self.label: str = label or self.info["label"]
        self.cells = list(build_cells(record, study, self.label, self._rules(rules)))
        self.baseline = baseline
        self.groupings = {
            b["name"]: b["group_by"]
            for b in self.info["benchmarks"]
            if b["show_groups"] or is_grouping(b["group_by"], group_by)
        }
        self.versus_baseline = (
            against_baseline(study, self.cells, baseline) if baseline else Comparisons([], [])
        )

    def _rules(self, asked: Sequence[str] | None) -> dict[str, list[str]]:
        """By benchmark. Its own first rule stays first, and so keeps the headline."""
        own = {benchmark["name"]: benchmark["rules"] for benchmark in self.info["benchmarks"]}
        if not asked:
            return own
        rules = rule_names(asked)
        if "all" in asked:
            absent = [r for r in rules if r not in asked and not has_views_for(self.record, r)]
            rules = [rule for rule in rules if rule not in absent]
            if absent:
                log.info("Not stored, so skipped: %s. `run -r all` stores them.", ", ".join(absent))
        templates = self.info["templates"]
        announce_left_out(
            [
                Offer(t["benchmark"], t["family"] or t["format"], t["traits"], rules)
                for t in templates
            ]
        )
        return {name: sorted(rules, key=first.__ne__) for name, (first, *_) in own.items()}

    @property
    def benchmarks(self) -> list[str]:
        return list(dict.fromkeys(cell.benchmark for cell in self.cells))

    @cached_property
    def results(self) -> list[Result]:
        return [cell.summary() for cell in self.cells]

    @property
    def headline_cells(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.is_headline]

    @cached_property
    def own_cells(self) -> list[Cell]:
        """Those that are shown one by one: all but the variants."""
        return [cell for cell in self.cells if not cell.is_variant]

    @cached_property
    def own_results(self) -> list[Result]:
        return [r for r, cell in zip(self.results, self.cells, strict=True) if not cell.is_variant]

    @cached_property
    def best(self) -> list[Best]:
        return list(map(best_of, by_benchmark(self.cells).values()))

    @cached_property
    def prompt_spreads(self) -> list[PromptSpread]:
        return prompt_spreads(self.cells)

    @cached_property
    def effects(self) -> Comparisons:
        return study_effects(self.study, self.cells, len(self.info["benchmarks"]))

    @cached_property
    def means(self) -> list[MeanResult]:
        """Mean accuracies, for the formats and rules that every benchmark has."""
        means: list[MeanResult] = []
        for cells in grouped(self.own_results, "format", "rule").values():
            if len(cells) == len(self.benchmarks) > 1:
                strategies = {cell["strategy"] for cell in cells}
                means.append(
                    {
                        "model": self.label,
                        "format": cells[0]["format"],
                        "rule": cells[0]["rule"],
                        "benchmark": MEAN,
                        "strategy": strategies.pop() if len(strategies) == 1 else None,
                        **_mean_of(cells),
                    }
                )
        return means

    @property
    def headlines(self) -> list[Result]:
        return [result for result in self.results if result["headline"]]

    @cached_property
    def headline_mean(self) -> HeadlineMean:
        return {
            "model": self.label,
            "step": self.info["step"],
            "benchmarks": self.benchmarks,
            **_mean_of(self.headlines),
            "gold_probability": fmean(result["gold_probability"] for result in self.headlines),
            "bits_per_byte": fmean(result["bits_per_byte"] for result in self.headlines),
        }

    @property
    def results_and_means(self) -> list[Record]:
        return [*self.own_results, *self.means]

    @cached_property
    def spreads(self) -> list[Spread]:
        """How far the choice of format alone moves each benchmark's accuracy."""
        spreads: list[Spread] = []
        for (benchmark, rule), cells in grouped(self.own_results, "benchmark", "rule").items():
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
    def groups(self) -> list[GroupResult]:
        """Accuracy by the category that --group-by named."""
        records: list[GroupResult] = []
        for cell in (cell for cell in self.own_cells if cell.benchmark in self.groupings):
            names, members = np.unique(cell.items["group"].to_numpy(), return_inverse=True)
            for index, name in enumerate(names if any(names) else ()):
                records.append(
                    {**cell.key, "group": name, **accuracy(cell.correct[members == index])}
                )
        return records

    def as_json(self) -> dict[str, Sequence[Record]]:
        return {
            "results": self.results,
            "effects": self.effects.effects,
            "mean_results": self.means,
            "headline_means": [self.headline_mean],
            "mean_effects": self.effects.means,
            "baseline_effects": self.versus_baseline.effects,
            "mean_baseline_effects": self.versus_baseline.means,
            "best": self.best,
            "prompt_spreads": self.prompt_spreads,
            "spreads": self.spreads,
            "groups": self.groups,
            "bias": [{**cell.key, **cell.bias()} for cell in self.cells],
            "runs": [{**self.info, "label": self.label}],
        }


def analyse(
    records: Sequence[RunRecord],
    study: Study,
    rules: Sequence[str] | None = None,
    baseline: str | None = None,
    group_by: str | None = None,
) -> list[Analysis]:
    """Analyse runs that are shown together, under labels that tell them apart."""
    labels = labels_of([record.info.as_json() for record in records])
    return [
        Analysis(r, study, label, rules, baseline, group_by)
        for r, label in zip(records, labels, strict=True)
    ]


def combined_json(analyses: Sequence[Analysis]) -> dict[str, Sequence[Record]]:
    parts = [analysis.as_json() for analysis in analyses]
    return {key: [record for part in parts for record in part[key]] for key in parts[0]}


def version_notes(analyses: Sequence[Analysis]) -> list[str]:
    """Where runs that are shown together were not scored by the same code."""
    infos = [analysis.info for analysis in analyses]
    notes = []
    if len(versions := sorted({info["scoring_version"] for info in infos})) > 1:
        older = [a.label for a in analyses if a.info["scoring_version"] < versions[-1]]
        notes.append(
            f"These runs mix scoring versions {in_words(map(str, versions))}, which can move a "
            f"score. Run {in_words(older)} again to bring them up to date."
        )
    if len(libraries := sorted({info["versions"]["transformers"] for info in infos})) > 1:
        notes.append(f"These runs were scored with transformers {in_words(libraries)}.")
    return notes
