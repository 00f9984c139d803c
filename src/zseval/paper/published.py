"""Measured beside published. published.csv has the 220 accuracies of Ma 2023, arXiv:2304.06962."""

import csv
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from zseval.analysis.records import grouped
from zseval.analysis.summary import Analysis
from zseval.errors import check_name
from zseval.paper.study import STUDY
from zseval.report.document import Entry, Rows, Table
from zseval.types import Record

SMALLEST_MODELS = ("openai-community/gpt2", "google-t5/t5-small", "google/flan-t5-small")


@cache
def _published() -> dict[tuple[str, str], dict[str, str]]:
    lines = Path(__file__).with_name("published.csv").read_text("utf-8").splitlines()
    return {(row["model"], row["benchmark"]): row for row in csv.DictReader(lines)}


def paper_models() -> list[str]:
    return list(dict.fromkeys(model for model, _ in _published()))


def paper_model(name: str) -> str:
    """The full Hub id of one of the paper's models, which may be named without its owner."""
    short_names = {model.partition("/")[2]: model for model in paper_models()}
    return short_names.get(name) or check_name("model of the paper", name, paper_models())


def beside_published(analysis: Analysis) -> list[Record]:
    records: list[Record] = []
    for result in analysis.results:
        published = float(
            _published()[analysis.info["model"]["id"], result["benchmark"]][str(result["strategy"])]
        )
        # The paper gives one decimal, so an exact match shows as 0.0.
        difference = round(round(result["accuracy"], 1) - published, 1)
        records.append({**result, "published": published, "difference": difference})
    return records


def comparison_table(records: Sequence[Record]) -> Table:
    def cell(record: Record) -> Entry:
        return Entry(
            f"{record['accuracy']:.1f}", "{published:.1f} ({difference:+.1f})".format_map(record)
        )

    rows: Rows = [
        [name, *map(cell, cells)] for (name,), cells in grouped(records, "benchmark").items()
    ]
    equal = sum(record["difference"] == 0 for record in records)
    note = f"Measured above published (difference). {equal} of {len(records)} are equal."
    return Table(
        "published",
        f"{records[0]['model']} beside the paper",
        ["benchmark", *(s.name for s in STUDY.strategies)],
        rows,
        note,
    )
