"""Each item's predictions as records, for `--items`."""

from collections.abc import Sequence

from zseval.analysis.comparison import Comparison
from zseval.analysis.json_records import cell_key
from zseval.analysis.run_analysis import Analysis
from zseval.types import Record

_ITEM_KEYS = ("item", "id", "group", "context", "question", "gold")


def predictions(analyses: Sequence[Analysis]) -> list[Record]:
    """Give a record for each item under each model, format and rule."""
    records: list[Record] = []
    for cell in (cell for analysis in analyses for cell in analysis.cells):
        key = cell_key(cell)
        for row, item in enumerate(cell.items.to_pylist()):
            prediction, options = int(cell.predictions[row]), item["options"]
            records.append(
                {
                    **key,
                    **{name: item[name] for name in _ITEM_KEYS},
                    "prediction": prediction,
                    "correct": prediction == item["gold"],
                    "tie": bool(cell.is_tied[row]),
                    "gold_text": options[item["gold"]],
                    "prediction_text": options[prediction],
                    "results": cell.results[row, : len(options)].tolist(),
                }
            )
    return records


def _kind_of_change(before: int, after: int, gold: int) -> str:
    if after == gold:
        return "fixed"
    return "broken" if before == gold else "changed"


def changed_items(comparison: Comparison) -> list[Record]:
    """Give a record for each item on which a headline's prediction is not the base's."""
    records: list[Record] = []
    for base, other in (cells for pair in comparison.pairs for cells in pair.headline_pairs):
        for row, item in enumerate(base.items.to_pylist()):
            before, after = int(base.predictions[row]), int(other.predictions[row])
            if before == after:
                continue
            records.append(
                {
                    **cell_key(other),
                    "baseline": base.model,
                    **{name: item[name] for name in _ITEM_KEYS},
                    "change": _kind_of_change(before, after, item["gold"]),
                    "base_prediction": before,
                    "prediction": after,
                    "gold_text": item["options"][item["gold"]],
                    "base_text": item["options"][before],
                    "prediction_text": item["options"][after],
                }
            )
    return records
