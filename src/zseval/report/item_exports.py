"""Each item's predictions as records, for `--items`."""

from collections.abc import Sequence

from zseval.analysis.cells import Cell
from zseval.analysis.comparison import Comparison
from zseval.analysis.run_analysis import Analysis
from zseval.analysis.run_records import cell_key
from zseval.analysis.targets import OTHER_TEXT
from zseval.analysis.texts import TextCell
from zseval.types import Record

_ITEM_KEYS = ("item", "id", "group", "context", "question", "gold")


def predictions(analyses: Sequence[Analysis]) -> list[Record]:
    """Give a record for each item under each model, format and rule."""
    records: list[Record] = []
    for cell in (cell for analysis in analyses for cell in analysis.all_cells):
        if isinstance(cell, TextCell):
            records += _documents(cell)
            continue
        if not cell.has_accuracy:
            records += _judged_by_their_task(cell)
            continue
        key = cell_key(cell)
        for row, item in enumerate(cell.items.to_pylist()):
            prediction = int(cell.predictions[row])
            options = item["options"]
            records.append(
                {
                    **key,
                    **{name: item[name] for name in _ITEM_KEYS},
                    "prediction": prediction,
                    "correct": prediction == item["gold"],
                    "tie": bool(cell.is_tied[row]),
                    "gold_text": options[item["gold"]],
                    "prediction_text": _option_text(item, prediction),
                    "results": cell.results[row, : len(options)].tolist(),
                    **_task_values(cell, row),
                }
            )
    return with_the_same_keys(records)


def _task_values(cell: Cell, row: int) -> Record:
    """Give an item's value in each metric that its task's own code computes."""
    return {
        f"metric_{measure.name}": float(values[row])
        for measure, (values, weights) in cell.task_values.items()
        if weights is not None and weights[row] > 0
    }


def _judged_by_their_task(cell: Cell) -> list[Record]:
    """Give a record for each item that has no one right answer, with its options' scores."""
    records: list[Record] = []
    for row, item in enumerate(cell.items.to_pylist()):
        content = {name: item[name] for name in _ITEM_KEYS if name != "gold"}
        results = cell.results[row, : len(item["options"])].tolist()
        records.append({**cell_key(cell), **content, "results": results, **_task_values(cell, row)})
    return records


def with_the_same_keys(records: Sequence[Record]) -> list[Record]:
    """Give every record the keys of all, as the rows of one table need."""
    keys = dict.fromkeys(key for record in records for key in record)
    return [{key: record.get(key) for key in keys} for record in records]


def _option_text(item: Record, prediction: int) -> str | None:
    """Give the option that was picked. What a model writes in a target's place is not stored."""
    return None if prediction == OTHER_TEXT else item["options"][prediction]


def _documents(cell: TextCell) -> list[Record]:
    """Give each document's score, with the counts that it is divided by."""
    totals = cell.by_document
    records: list[Record] = []
    for row, item in enumerate(cell.items.select(["item", "id", "group"]).to_pylist()):
        counts = {name: round(getattr(totals, name)[row]) for name in ("tokens", "bytes", "words")}
        logprob = -float(totals.nats[row])
        records.append(
            cell_key(cell) | item | {"logprob": logprob, **counts, "window": cell.window}
        )
    return records


def _kind_of_change(before: int, after: int, gold: int) -> str:
    if after == gold:
        return "fixed"
    return "broken" if before == gold else "changed"


def changed_items(comparison: Comparison) -> list[Record]:
    """Give a record for each item on which a headline's prediction is not the base's.

    A text has no predictions, so each of its documents comes with both scores. So does each
    item that only its task's code can judge.
    """
    records: list[Record] = []
    for pair in comparison.pairs:
        for base, other in pair.all_headline_pairs:
            if isinstance(base, TextCell) and isinstance(other, TextCell):
                for earlier, later in zip(_documents(base), _documents(other), strict=True):
                    base_keys = {"baseline": base.model, "base_logprob": earlier["logprob"]}
                    records.append({**later, **base_keys})
            elif not base.has_accuracy:
                for row, later in enumerate(_judged_by_their_task(other)):
                    earlier = {
                        f"base_{key}": value for key, value in _task_values(base, row).items()
                    }
                    records.append({**later, "baseline": base.model, **earlier})
    for base, other in (cells for pair in comparison.pairs for cells in pair.headline_pairs):
        for row, item in enumerate(base.items.to_pylist()):
            before = int(base.predictions[row])
            after = int(other.predictions[row])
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
                    "base_text": _option_text(item, before),
                    "prediction_text": _option_text(item, after),
                }
            )
    return with_the_same_keys(records)
