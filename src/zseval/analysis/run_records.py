"""Runs as the plain records of the JSON, the CSV and the Python interface.

docs/runs.md lists their keys. Nothing else in zseval reads these records.
"""

from collections.abc import Sequence
from statistics import median

from zseval.analysis.audit import audit_runs
from zseval.analysis.audit_questions import Finding
from zseval.analysis.best import Best
from zseval.analysis.cells import Cell, item_count, mean_chance
from zseval.analysis.changes import Change
from zseval.analysis.comparison import Comparison
from zseval.analysis.comparison_records import comparison_json
from zseval.analysis.core import CORE_SCORE, CORRECTED_CORE, core_cells
from zseval.analysis.diagnostics import brier_score, calibration_error, choices
from zseval.analysis.effects import EffectResult
from zseval.analysis.measures import ACCURACY, MEASURES, Measure, measures_of_all
from zseval.analysis.prompt_spread import PromptSpread
from zseval.analysis.record_parts import Json, accuracy_test, benchmark_name, change_record, finite
from zseval.analysis.run_analysis import Analysis, FormatRange
from zseval.stats.verdicts import Verdict

_BESIDE_ACCURACY = [measure for measure in MEASURES if measure is not ACCURACY]
_SPREAD_VERDICTS = {Verdict.BETTER: "narrows", Verdict.WORSE: "widens"}


def _short_name(cell: Cell) -> str:
    return cell.strategy.name if cell.strategy else str(cell.method)


def cell_key(*cells: Cell) -> Json:
    """Name one cell, or the mean of several benchmarks under one format and rule."""
    strategy = cells[0].strategy
    is_one_strategy = all(cell.strategy == strategy for cell in cells)
    return {
        "model": cells[0].model,
        "benchmark": benchmark_name(cells),
        **cells[0].method._asdict(),
        "strategy": strategy.name if strategy and is_one_strategy else None,
    }


def _accuracy(cells: Sequence[Cell]) -> Json:
    accuracy = ACCURACY.estimate(cells)
    counts = {"n": item_count(cells)}
    if len(cells) == 1:
        counts["correct"] = int(cells[0].correct.sum())
    return {**counts, "accuracy": accuracy.value, "ci_low": accuracy.low, "ci_high": accuracy.high}


def _beside_accuracy(cells: Sequence[Cell]) -> Json:
    """Give the other measures of multiple choice. A target lacks one, and so does its mean."""
    present = measures_of_all(cells)
    return {m.name: m.of(cells) if m in present else None for m in _BESIDE_ACCURACY}


def _measure_result_record(analysis: Analysis, cell: Cell, measure: Measure) -> Json:
    estimate = measure.estimate([cell])
    return {
        "model": cell.model,
        "step": analysis.info.step,
        "benchmark": cell.benchmark.name,
        "format": cell.method.format,
        "measure": measure.name,
        "value": finite(estimate.value),
        "ci_low": finite(estimate.low),
        "ci_high": finite(estimate.high),
        "n": len(cell),
        "window": cell.window,
    }


def measure_result_records(analysis: Analysis) -> list[Json]:
    """Give a record for each figure that `results` has no key for, such as a perplexity."""
    return [
        _measure_result_record(analysis, cell, measure)
        for cell in analysis.all_headlines
        for measure in cell.further_measures
    ]


def result_record(analysis: Analysis, cell: Cell) -> Json:
    return {
        **cell_key(cell),
        **_accuracy([cell]),
        "ties": int(cell.is_tied.sum()),
        "chance": cell.chance,
        **_beside_accuracy([cell]),
        "brier": brier_score(cell),
        "ece": calibration_error(cell),
        "step": analysis.info.step,
        "shots": cell.benchmark.shots,
        "headline": cell.is_headline,
    }


def mean_record(cells: Sequence[Cell]) -> Json:
    return {**cell_key(*cells), **_accuracy(cells), "chance": mean_chance(cells)}


def headline_mean_record(analysis: Analysis) -> Json:
    cells = analysis.headlines
    return {
        "model": analysis.label,
        "step": analysis.info.step,
        "benchmarks": [cell.benchmark.name for cell in cells],
        **_accuracy(cells),
        "chance": mean_chance(cells),
        **_beside_accuracy(cells),
    }


def core_records(analysis: Analysis) -> list[Json]:
    """Give one record for a run that has any of CORE's tasks, and otherwise none."""
    cells = core_cells(analysis.headlines)
    if not cells:
        return []
    core = CORE_SCORE.estimate(cells)
    corrected = CORRECTED_CORE.estimate(cells)
    record = {
        "model": analysis.label,
        "step": analysis.info.step,
        "core": core.value,
        "ci_low": core.low,
        "ci_high": core.high,
        "corrected": corrected.value,
        "corrected_ci_low": corrected.low,
        "corrected_ci_high": corrected.high,
        "tasks": len(cells),
        "n": item_count(cells),
        "centred": {cell.benchmark.name: CORE_SCORE.of([cell]) for cell in cells},
    }
    return [record]


def effect_record(result: EffectResult) -> Json:
    cells = result.first_cells
    key = {"model": cells[0].model, "effect": result.effect.name}
    return key | accuracy_test(cells, result.test)


def _baseline_record(change: Change) -> Json:
    return change_record(change, "baseline", str(change.base_cells[0].method))


def _best_record(best: Best) -> Json:
    gain = best.gain.test if best.gain else None
    return {
        **cell_key(best.cell),
        "accuracy": best.cell.accuracy,
        "held_out": best.held_out,
        "tied_with": [_short_name(cell) for cell in best.tied_with],
        "candidates": best.candidates,
        "points": gain.difference.value if gain else 0.0,
        "ci_low": gain.difference.low if gain else 0.0,
        "ci_high": gain.difference.high if gain else 0.0,
        "p_adjusted": gain.p_adjusted if gain else 1.0,
        "verdict": (gain.verdict if gain else Verdict.NOT_SIGNIFICANT).value,
    }


def _prompt_spread_record(spread: PromptSpread) -> Json:
    first = spread.cells[0]
    usual = spread.usual
    change = spread.change
    spread_verdict = None
    if change:
        spread_verdict = _SPREAD_VERDICTS.get(change.test.verdict, Verdict.NOT_SIGNIFICANT.value)
    return {
        "model": first.model,
        "benchmark": first.benchmark.name,
        "family": first.prompt_family,
        "rule": first.method.rule,
        "prompts": len(spread.cells),
        "lowest": min(spread.accuracies),
        "median": median(spread.accuracies),
        "highest": max(spread.accuracies),
        "base": usual.accuracy if usual else None,
        "base_rank": spread.rank_of(usual) if usual else None,
        "spread": spread.spread,
        "q": spread.test.difference.value,
        "p": spread.test.difference.p,
        "p_adjusted": spread.test.p_adjusted,
        "differ": spread.test.is_significant,
        "against_rule": change.first_rule if change else None,
        "spread_verdict": spread_verdict,
    }


def _format_range_record(formats: FormatRange) -> Json:
    lowest, highest = formats
    return {
        "model": lowest.model,
        "benchmark": lowest.benchmark.name,
        "rule": lowest.method.rule,
        "points": highest.accuracy - lowest.accuracy,
        "lowest": lowest.accuracy,
        "lowest_format": lowest.method.format,
        "highest": highest.accuracy,
        "highest_format": highest.method.format,
    }


def _group_records(analysis: Analysis) -> list[Json]:
    records = []
    for whole in analysis.shown_cells:
        for group in analysis.groups:
            for cell in group.cells:
                if cell.benchmark is whole.benchmark and cell.method == whole.method:
                    records.append({**cell_key(cell), "group": group.name, **_accuracy([cell])})
    return records


def _bias_record(cell: Cell) -> Json:
    predicted = choices(cell, cell.predictions)
    gold = choices(cell, cell.gold)
    return {**cell_key(cell), "predicted": predicted._asdict(), "gold": gold._asdict()}


def _audit_record(finding: Finding) -> Json:
    return {
        "benchmark": finding.benchmark,
        "check": finding.check,
        "lines": [question.line for question in finding.questions if question.line is not None],
        "items": [question.position for question in finding.questions],
        "message": finding.message,
    }


def _run_lists(analysis: Analysis) -> dict[str, list[Json]]:
    effects = analysis.effects
    versus_baseline = analysis.versus_baseline
    return {
        "results": [result_record(analysis, cell) for cell in analysis.cells],
        "measure_results": measure_result_records(analysis),
        "core": core_records(analysis),
        "effects": list(map(effect_record, effects.per_benchmark)),
        "mean_results": list(map(mean_record, analysis.means.values())),
        "headline_means": [headline_mean_record(analysis)] if analysis.headlines else [],
        "mean_effects": list(map(effect_record, effects.means)),
        "baseline_effects": list(map(_baseline_record, versus_baseline.per_benchmark)),
        "mean_baseline_effects": list(map(_baseline_record, versus_baseline.means)),
        "best": list(map(_best_record, analysis.best)),
        "prompt_spreads": list(map(_prompt_spread_record, analysis.prompt_spreads)),
        "spreads": list(map(_format_range_record, analysis.format_ranges)),
        "groups": _group_records(analysis),
        "bias": [_bias_record(cell) for cell in analysis.cells if cell.has_options],
        "runs": [analysis.info.as_json() | {"label": analysis.label}],
    }


def runs_json(analyses: Sequence[Analysis], comparison: Comparison | None = None) -> Json:
    """Give what `run` and `report` print: each run on all of its items, and their comparison."""
    combined: Json = {}
    for analysis in analyses:
        for name, records in _run_lists(analysis).items():
            combined.setdefault(name, []).extend(records)
    combined["audit"] = [_audit_record(finding) for finding in audit_runs(analyses)]
    if comparison and comparison.pairs:
        combined["comparison"] = comparison_json(comparison)
    return combined
