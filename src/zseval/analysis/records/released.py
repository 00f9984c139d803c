"""The keys that each list's records have had since their release. docs/runs.md lists them."""

from zseval.analysis.records.results_and_changes import Json

_CELL = "model benchmark format rule strategy"
_ACCURACY = "n correct accuracy ci_low ci_high"
_TEST = "benchmark benchmarks n points ci_low ci_high standard_error p p_adjusted verdict"
_TEST += " detectable family_size"

RESULT = f"{_CELL} {_ACCURACY}"
MEAN_RESULT = f"{RESULT} chance"
HEADLINE_MEAN = f"model step benchmarks {_ACCURACY} chance"
GROUP_RESULT = f"{_CELL} group {_ACCURACY}"
MEASURE_RESULT = "model step benchmark format measure value ci_low ci_high n window"
SUMMARY_ROW = "model step benchmark measure value ci_low ci_high n"
RECIPE_RESULT = "model benchmark format rule measure n step value ci_low ci_high seed_sd"
RECIPE_RESULT += " above_chance seeds"

EFFECT = f"model effect {_TEST}"
BASELINE_EFFECT = f"model effect format rule baseline {_TEST}"
MODEL_EFFECT = f"{BASELINE_EFFECT} fixed broken changed divergence no_worse"
_MEASURE_CHANGE = "model baseline benchmark format rule measure n window base difference ci_low"
_MEASURE_CHANGE += " ci_high percent p p_adjusted verdict family_size"
MEASURE_CHANGE = f"{_MEASURE_CHANGE} no_worse"
RECIPE_CHANGE = f"{_MEASURE_CHANGE} step base_step seed_sd signal no_worse"

# The lists that hold only accuracies have names of their own for two keys.
_OTHER_NAMES = {"accuracy": "value", "points": "difference"}


def with_keys(keys: str, record: Json) -> Json:
    """Pick these keys of a record. One that does not apply, as `correct` to a mean, is left out."""
    sources = {key: _OTHER_NAMES.get(key, key) for key in keys.split()}
    return {key: record[source] for key, source in sources.items() if source in record}
