"""A comparison of models as the plain records of the JSON, the CSV and the Python interface.

docs/runs.md lists their keys.
"""

from zseval.analysis.changes import Change
from zseval.analysis.comparison import Comparison, ModelPair
from zseval.analysis.core import CORE_MEASURES
from zseval.analysis.measures import ACCURACY
from zseval.analysis.record_parts import HEADLINE, Json, benchmark_name, change_record, finite


def model_effect_record(comparison: Comparison, change: Change) -> Json:
    return {
        **change_record(change, "model", change.base_cells[0].model),
        **change.flips._asdict(),
        "divergence": change.divergence,
        "no_worse": comparison.is_within_margin(change),
    }


def overall_effect_record(comparison: Comparison, pair: ModelPair) -> Json:
    change = pair.overall(ACCURACY)
    record = model_effect_record(comparison, change)
    return record | {"format": HEADLINE, "rule": HEADLINE} if change.is_mean else record


def measure_record(comparison: Comparison, change: Change) -> Json:
    base, other = change.pairs[0]
    return {
        "model": other.model,
        "baseline": base.model,
        "benchmark": benchmark_name(change.base_cells),
        "format": HEADLINE if change.is_mean else base.method.format,
        "rule": HEADLINE if change.is_mean else base.method.rule,
        "measure": change.measure.name,
        "n": change.n,
        "window": other.window,
        "base": finite(change.before),
        "difference": finite(change.difference.value),
        "ci_low": finite(change.difference.low),
        "ci_high": finite(change.difference.high),
        "percent": finite(change.in_percent.value) if change.in_percent else None,
        "p": change.difference.p,
        "p_adjusted": change.test.p_adjusted,
        "verdict": change.test.verdict.value,
        "family_size": change.test.family_size,
        "no_worse": comparison.is_within_margin(change),
    }


def core_change_records(comparison: Comparison, pair: ModelPair) -> list[Json]:
    """Give the changes in CORE and its corrected form, under the names that `metrics()` has."""
    records = []
    for measure in CORE_MEASURES:
        for change in pair.headlines(measure):
            records.append(
                measure_record(comparison, change) | {"measure": measure.key(change.base_cells)}
            )
    return records


def comparison_json(comparison: Comparison) -> Json:
    """Give what `compare` prints."""
    effects = []
    mean_effects = []
    measures: list[Json] = []
    shared_items: dict[str, int] = {}
    for pair in comparison.pairs:
        effects += [model_effect_record(comparison, change) for change in pair.cells(ACCURACY)]
        mean_effects += [model_effect_record(comparison, change) for change in pair.means(ACCURACY)]
        for measure in pair.measures:
            if measure is not ACCURACY:
                changes = pair.cells(measure) + pair.mean(measure)
                measures += [measure_record(comparison, change) for change in changes]
        measures += core_change_records(comparison, pair)
        shared_items |= {base.benchmark.name: len(base) for base, _ in pair.all_headline_pairs}
    return {
        "effects": effects,
        "mean_effects": mean_effects,
        "headline_mean_effects": [
            overall_effect_record(comparison, pair) for pair in comparison.accuracy_pairs
        ],
        "measures": measures,
        "shared_items": shared_items,
        "level": comparison.level,
    }
