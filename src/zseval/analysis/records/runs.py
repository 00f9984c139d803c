"""Single runs, as `run` and `report` print them and as a CSV file has them."""

from collections.abc import Sequence
from statistics import median

from zseval.analysis.audit.findings import audit_runs
from zseval.analysis.audit.questions import Finding
from zseval.analysis.changes import Change, Result
from zseval.analysis.compare.columns import line_up
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.records import released
from zseval.analysis.records.comparisons import comparison_json
from zseval.analysis.records.released import with_keys
from zseval.analysis.records.results_and_changes import (
    Json,
    cell_key,
    change_record,
    of_the_headlines,
    record_of_test,
    result_record,
)
from zseval.analysis.run.analysis import Analysis, FormatRange
from zseval.analysis.run.best_method import Best
from zseval.analysis.run.diagnostics import brier_score, calibration_error, choices
from zseval.analysis.run.prompt_spread import PromptSpread
from zseval.analysis.study.effects import EffectResult
from zseval.analysis.summaries import summaries_of
from zseval.analysis.summaries.core_score import CORE_SCORE, CORRECTED_CORE, core_cells
from zseval.kinds.answered import AnsweredCell
from zseval.kinds.cell import Cell, item_count, measures_of_all
from zseval.kinds.choice import MEASURES, ChoiceCell
from zseval.kinds.loss import LOSS
from zseval.kinds.measure import ACCURACY
from zseval.stats.verdicts import Verdict
from zseval.types import MEAN

_BESIDE_ACCURACY = [measure for measure in MEASURES if measure is not ACCURACY]
_SPREAD_VERDICTS = {Verdict.BETTER: "narrows", Verdict.WORSE: "widens"}


def _short_name(cell: Cell) -> str:
    return cell.strategy.name if cell.strategy else str(cell.method)


def _beside_accuracy(cells: Sequence[Cell]) -> Json:
    """Give the other measures of multiple choice. A target lacks one, and so does its mean."""
    present = measures_of_all(cells)
    return {m.name: m.of(cells) if m in present else None for m in _BESIDE_ACCURACY}


def _accuracy(cells: Sequence[Cell], step: int | None = None) -> Json:
    return result_record(Result.of(ACCURACY, cells), step)


def cell_record(analysis: Analysis, cell: AnsweredCell) -> Json:
    return {
        **with_keys(released.RESULT, _accuracy([cell])),
        "ties": int(cell.is_tied.sum()),
        "chance": cell.chance,
        **_beside_accuracy([cell]),
        "brier": brier_score(cell),
        "ece": calibration_error(cell),
        "step": analysis.info.step,
        "shots": cell.benchmark.shots,
        "headline": cell.is_headline,
    }


def further_results(analysis: Analysis) -> list[Result]:
    """Give each figure that `results` has no key for, such as a perplexity."""
    return [
        Result.of(measure, [cell])
        for cell in analysis.cells
        if cell.is_headline or not cell.has_accuracy
        for measure in cell.measures
        if measure not in MEASURES
    ]


def measure_result_records(analysis: Analysis) -> list[Json]:
    results = further_results(analysis) + [Result.of(LOSS, [cell]) for cell in analysis.losses]
    records = [result_record(result, analysis.info.step) for result in results]
    return [with_keys(released.MEASURE_RESULT, record) for record in records]


def _mean_record(cells: Sequence[Cell]) -> Json:
    return with_keys(released.MEAN_RESULT, _accuracy(cells))


def _headline_mean_record(analysis: Analysis) -> Json:
    cells = analysis.accuracy_headlines
    record = with_keys(released.HEADLINE_MEAN, _accuracy(cells, analysis.info.step))
    return record | _beside_accuracy(cells)


def summary_results(analysis: Analysis) -> list[Result]:
    """Give the run's figure in each summary that has a measure of its own, such as CORE."""
    return [
        Result.of(measure, summary.cells)
        for summary in summaries_of(line_up([analysis]))
        for measure in summary.own_measures
    ]


def effect_record(result: EffectResult) -> Json:
    record = record_of_test(result.first_cells, result.test) | {"effect": result.effect.name}
    return with_keys(released.EFFECT, record)


def _baseline_record(change: Change) -> Json:
    names = {"effect": "baseline", "baseline": str(change.cells[0].method)}
    return with_keys(released.BASELINE_EFFECT, change_record(change) | names)


def _core_records(analysis: Analysis) -> list[Json]:
    """Give one record for a run that has any of CORE's tasks, and otherwise none."""
    cells = core_cells(analysis.accuracy_headlines)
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
                    record = _accuracy([cell]) | {"group": group.name}
                    records.append(with_keys(released.GROUP_RESULT, record))
    return records


def _bias_record(cell: ChoiceCell) -> Json:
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
        "results": [cell_record(analysis, cell) for cell in analysis.accuracy_cells],
        "measure_results": measure_result_records(analysis),
        "core": _core_records(analysis),
        "effects": list(map(effect_record, effects.per_benchmark)),
        "mean_results": list(map(_mean_record, analysis.means.values())),
        "headline_means": [_headline_mean_record(analysis)] if analysis.accuracy_headlines else [],
        "mean_effects": list(map(effect_record, effects.means)),
        "baseline_effects": list(map(_baseline_record, versus_baseline.per_benchmark)),
        "mean_baseline_effects": list(map(_baseline_record, versus_baseline.means)),
        "best": list(map(_best_record, analysis.best)),
        "prompt_spreads": list(map(_prompt_spread_record, analysis.prompt_spreads)),
        "spreads": list(map(_format_range_record, analysis.format_ranges)),
        "groups": _group_records(analysis),
        "bias": [_bias_record(cell) for cell in analysis.choice_cells],
        "runs": [analysis.info.as_json() | {"label": analysis.label}],
    }


def runs_json(analyses: Sequence[Analysis], comparison: Comparison | None = None) -> Json:
    """Give what `run` and `report` print: each run on all of its items, and their comparison."""
    combined: Json = {}
    for analysis in analyses:
        for name, records in _run_lists(analysis).items():
            combined.setdefault(name, []).extend(records)
    combined["audit"] = [_audit_record(finding) for finding in audit_runs(analyses)]
    if comparison and (comparison.every_pair or comparison.has_seeds):
        combined["comparison"] = comparison_json(comparison)
    if comparison and comparison.has_seeds:
        combined["recipes"] = combined["comparison"]["recipes"]
    return combined


def run_rows(analysis: Analysis) -> list[Json]:
    """Give a CSV file's row for each cell and each mean. The means leave other columns empty."""
    step = analysis.info.step
    results = [cell_record(analysis, cell) for cell in analysis.accuracy_cells]
    means = [_mean_record(cells) | {"step": step} for cells in analysis.means.values()]
    if len(analysis.accuracy_headlines) > 1:
        means.append(of_the_headlines(_headline_mean_record(analysis) | {"benchmark": MEAN}))
    mean_rows = [{key: mean.get(key) for key in results[0]} for mean in means]
    summary_rows = [
        with_keys(released.SUMMARY_ROW, result_record(result, step) | {"benchmark": MEAN})
        for result in summary_results(analysis)
    ]
    return [*results, *mean_rows, *measure_result_records(analysis), *summary_rows]
