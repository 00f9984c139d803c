"""Each item's predictions as records, for `--items`."""

from collections.abc import Sequence

from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.records.comparisons import with_the_same_keys
from zseval.analysis.records.results_and_changes import Json, cell_key
from zseval.analysis.run.analysis import Analysis


def predictions(analyses: Sequence[Analysis]) -> list[Json]:
    """Give a record for each item under each model, format and rule."""
    records = []
    for analysis in analyses:
        for cell in analysis.cells:
            key = cell_key(cell)
            records += [{**key, **record} for record in cell.item_records()]
    return with_the_same_keys(records)


def changed_items(comparison: Comparison) -> list[Json]:
    """Give a record for each item on which a headline may differ from the base's."""
    records = []
    for pair in comparison.every_pair:
        for base, other in pair.headline_pairs:
            key = cell_key(other) | {"baseline": base.model}
            records += [{**key, **record} for record in base.changed_item_records(other)]
    return with_the_same_keys(records)
