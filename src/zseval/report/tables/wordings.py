"""The accuracy under each wording of a prompt."""

import json
from collections.abc import Sequence
from statistics import median

import pyarrow.compute as pc

from zseval.analysis.run.analysis import Analysis
from zseval.analysis.run.prompt_spread import PromptSpread
from zseval.kinds.cell import Cell
from zseval.report.document import BEST, Entry, Row, Table
from zseval.report.phrases import joined
from zseval.report.tables.entries import accuracy_entry
from zseval.report.vocabulary import (
    family_title,
    flags_of,
    format_title,
    method_title,
    terms_explained,
)


def spread_title(spread: PromptSpread) -> str:
    return f"{spread.cells[0].benchmark.title} ({family_title(spread.cells[0])})"


def spread_table(analysis: Analysis) -> Table:
    rows: list[Row] = []
    for spread in analysis.prompt_spreads:
        first = spread.cells[0]
        accuracies = spread.accuracies
        figures = (first.chance, min(accuracies), median(accuracies), max(accuracies))
        rows.append(
            [
                first.benchmark.title,
                family_title(first),
                f"{len(first):,}",
                *(f"{figure:.1f}" for figure in figures),
                f"{spread.spread:.1f}*" if spread.test.is_significant else "luck",
            ]
        )
    header = ["Benchmark", "Prompt", "Items", "Chance", "Lowest", "Median", "Highest", "Spread"]
    most = max(len(spread.cells) for spread in analysis.prompt_spreads)
    note = joined(
        [
            "Where the wordings differ significantly (*), Spread estimates by how much, as a "
            "standard deviation in points. Elsewhere luck alone could give the range.",
            terms_explained([spread.cells[0] for spread in analysis.prompt_spreads], [analysis]),
        ]
    )
    return Table("prompts", f"Accuracy over {most} wordings, %", header, rows, note, labels=2)


def wording_of(analysis: Analysis, cell: Cell) -> str:
    """Show a prompt as the model sees it, with <question> and <option> for an item's text."""
    item = cell.items.slice(0, 1).to_pylist()[0]
    rows = analysis.record.scores.filter(
        (pc.field("benchmark") == cell.benchmark.name)
        & (pc.field("format") == cell.method.format)
        & (pc.field("item") == item["item"])
        & (pc.field("view") == "question")
    ).to_pylist()
    text = rows[0]["context"] + rows[0]["continuation"]
    stand_ins = {row["option_text"]: "<option>" for row in rows}
    stand_ins |= {item["context"].strip(): "<passage>", item["question"].strip(): "<question>"}
    # The longest go first, since an option may be part of the question. A text of a letter or two
    # could also be part of the wording, so it stays.
    for original in sorted(stand_ins, key=len, reverse=True):
        if len(original) > 2:
            text = text.replace(original, stand_ins[original])
    return json.dumps(text, ensure_ascii=False)


def _wording_row(analysis: Analysis, cell: Cell, name: str, mark: str = "") -> Row:
    return [
        cell.benchmark.title,
        Entry(name, flags_of(cell)),
        wording_of(analysis, cell),
        accuracy_entry([cell], mark),
    ]


def _wordings_table(name: str, title: str, rows: Sequence[Row]) -> Table:
    header = ["Benchmark", "Wording", "Text", "Accuracy, %"]
    note = "`zseval report FOLDER --export best.yaml` saves the best, for `-f best.yaml`."
    return Table(name, title, header, rows, note, labels=3, brief=True)


def notable_wordings_table(analysis: Analysis) -> Table:
    """Show the text of each benchmark's best and worst wording, under the rule that does best."""
    rows = []
    for name in analysis.cells_by_benchmark:
        spreads = [s for s in analysis.prompt_spreads if s.cells[0].benchmark.name == name]
        if spreads:
            cells = max(spreads, key=lambda spread: max(spread.accuracies)).cells
            best = max(cells, key=lambda cell: cell.accuracy)
            worst = min(reversed(cells), key=lambda cell: cell.accuracy)
            rows.append(_wording_row(analysis, best, method_title(best), BEST))
            rows.append(_wording_row(analysis, worst, method_title(worst)))
    return _wordings_table("wordings", "The best and the worst wording", rows)


def all_wordings_tables(analysis: Analysis) -> list[Table]:
    tables = []
    for spread in analysis.prompt_spreads:
        ranked = sorted(spread.cells, key=lambda cell: -cell.accuracy)
        rows = [_wording_row(analysis, cell, format_title(cell.method.format)) for cell in ranked]
        tables.append(
            _wordings_table("all-wordings", f"Every wording on {spread_title(spread)}", rows)
        )
    return tables
