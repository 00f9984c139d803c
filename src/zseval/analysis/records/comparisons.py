"""A comparison of models or of recipes, as `compare` prints it and as a CSV file has it."""

from collections.abc import Iterator, Sequence

import numpy as np

from zseval.analysis.changes import Change
from zseval.analysis.compare.comparison import Comparison, shared_figures
from zseval.analysis.compare.fidelity import closeness, distances, others_figure, recovery
from zseval.analysis.compare.pairs import Family, Pair
from zseval.analysis.records import released
from zseval.analysis.records.released import with_keys
from zseval.analysis.records.results_and_changes import (
    Json,
    cell_key,
    change_record,
    finite,
    of_the_headlines,
    result_record,
)
from zseval.kinds.choice import MEASURES
from zseval.kinds.divergence import KL_DIVERGENCE, TOP_TOKEN_AGREEMENT
from zseval.kinds.loss import LOSS
from zseval.kinds.measure import ACCURACY
from zseval.kinds.text import TextCell
from zseval.stats.estimates import Estimate
from zseval.types import Record

_PERCENTILES = {"median": 50, "p99": 99, "p999": 99.9, "highest": 100}


def comparison_json(comparison: Comparison) -> Json:
    lists = _of_recipes(comparison) if comparison.has_seeds else _of_models(comparison)
    shared_items: dict[str, int] = {}
    for part in reversed(comparison.parts):
        cells = [column.first for column in part.shared_columns]
        shared_items |= {cell.benchmark.name: cell.size for cell in cells}
    return lists | {"shared_items": shared_items, "level": comparison.level}


def comparison_rows(comparison: Comparison) -> list[Json]:
    """Give a CSV file's rows: each test, or for a lone recipe each of its figures."""
    lists = comparison_json(comparison)
    if comparison.has_seeds and not comparison.pairs:
        return [record | {"seeds": len(record["seeds"])} for record in lists["recipe_results"]]
    if comparison.has_seeds:
        return [*lists["recipes"], *lists["recipe_methods"]]
    rows: list[Json] = []
    for pair in comparison.every_pair:
        rows += map(_model_effect, pair.cells(ACCURACY) + pair.means(ACCURACY))
        rows += [of_the_headlines(_model_effect(change)) for change in pair.mean(ACCURACY)]
    for pair in comparison.every_pair:
        further = [measure for measure in pair.measures if measure not in MEASURES]
        changes = [change for measure in further for change in pair.cells(measure)]
        rows += map(
            _measure_change, changes + _in_summaries_own_measures(pair) + pair.headlines(LOSS)
        )
    rows += [record for record in lists["fidelity"] if record["measure"] != "recovery"]
    for row in rows:
        row.pop("benchmarks", None)
    return with_the_same_keys(rows)


def with_the_same_keys(records: Sequence[Record]) -> list[Json]:
    """Give every record the keys of all, as the rows of one table need."""
    keys = dict.fromkeys(key for record in records for key in record)
    return [{key: record.get(key) for key in keys} for record in records]


def _model_effect(change: Change) -> Json:
    return with_keys(released.MODEL_EFFECT, change_record(change) | {"effect": "model"})


def _measure_change(change: Change) -> Json:
    return with_keys(released.MEASURE_CHANGE, of_the_headlines(change_record(change)))


def _in_summaries_own_measures(pair: Pair) -> list[Change]:
    changes = []
    for summary in pair.summaries:
        for measure in summary.own_measures:
            changes += pair.of_families(measure, Family.OVERALL)
    return changes


def _of_models(comparison: Comparison) -> Json:
    effects = []
    mean_effects = []
    overall_effects = []
    other_changes = []
    for pair in comparison.every_pair:
        effects += pair.cells(ACCURACY)
        mean_effects += pair.means(ACCURACY)
        overall_effects += pair.of_families(ACCURACY, Family.OVERALL)
        for measure in pair.measures:
            if measure is not ACCURACY:
                other_changes += pair.cells(measure) + pair.mean(measure)
        other_changes += _in_summaries_own_measures(pair) + pair.headlines(LOSS)
    return {
        "effects": list(map(_model_effect, effects)),
        "mean_effects": list(map(_model_effect, mean_effects)),
        "headline_mean_effects": [of_the_headlines(_model_effect(c)) for c in overall_effects],
        "measures": list(map(_measure_change, other_changes)),
        "fidelity": [record for part in comparison.parts for record in _fidelity(part)],
        "closer": list(map(_measure_change, closeness(comparison))),
    }


def _fidelity(comparison: Comparison) -> Iterator[Json]:
    for pair in comparison.pairs:
        for change in distances(pair, KL_DIVERGENCE, comparison.level):
            (cell,) = change.other.cells
            assert isinstance(cell, TextCell)
            spread = np.percentile(cell.token_divergences, list(_PERCENTILES.values())).tolist()
            record = _fidelity_record(change, KL_DIVERGENCE.name, others_figure(change))
            yield record | dict(zip(_PERCENTILES, spread, strict=True))
        for change in distances(pair, TOP_TOKEN_AGREEMENT, comparison.level):
            yield _fidelity_record(change, TOP_TOKEN_AGREEMENT.name, others_figure(change))
        for change in pair.headlines(ACCURACY) + pair.mean(ACCURACY):
            if share := recovery(change):
                yield _fidelity_record(change, "recovery", share)


def _fidelity_record(change: Change, measure: str, estimate: Estimate) -> Json:
    return {
        "model": change.other.name,
        "baseline": change.base.name,
        "benchmark": cell_key(*change.cells)["benchmark"],
        "measure": measure,
        "value": estimate.value,
        "ci_low": finite(estimate.low),
        "ci_high": finite(estimate.high),
    }


def _at_its_steps(change: Change, pair: Pair) -> Json:
    return change_record(change, pair.other.step) | {"base_step": pair.base.step}


def _of_recipes(comparison: Comparison) -> Json:
    main_records = []
    method_records = []
    for pair in comparison.every_pair:
        changes = [change for change in _in_summaries_own_measures(pair) if change.is_mean]
        changes += pair.main_changes + pair.headlines(LOSS)
        main_records += [of_the_headlines(_at_its_steps(change, pair)) for change in changes]
        method_records += [_at_its_steps(change, pair) for change in pair.other_changes]
    results = []
    for measure, columns in shared_figures(comparison):
        for system in comparison.systems:
            record = result_record(system.result(measure, columns), system.step)
            results.append(with_keys(released.RECIPE_RESULT, of_the_headlines(record)))
    return {
        "recipes": [with_keys(released.RECIPE_CHANGE, record) for record in main_records],
        "recipe_methods": [with_keys(released.RECIPE_CHANGE, record) for record in method_records],
        "recipe_results": results,
    }
