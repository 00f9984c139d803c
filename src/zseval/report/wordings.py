"""How much the wording of the prompt matters, and which wording does best."""

import json
from collections.abc import Sequence
from statistics import median

import pyarrow.compute as pc

from zseval.analysis.cells import Cell
from zseval.analysis.measures import ACCURACY
from zseval.analysis.prompt_spread import PromptSpread
from zseval.analysis.run_analysis import Analysis
from zseval.report import phrases
from zseval.report.document import BEST, Answer, Block, Entry, Row, Sentences, Table
from zseval.report.figures import prompt_figure
from zseval.report.phrases import accuracy, counted, joined
from zseval.report.vocabulary import (
    benchmark_title,
    family_title,
    flags_of,
    format_title,
    method_title,
    terms_explained,
)
from zseval.stats.verdicts import Verdict


def _place(spread: PromptSpread) -> str:
    return f"{benchmark_title(spread.cells[0].benchmark)} ({family_title(spread.cells[0])})"


def answer(analysis: Analysis) -> Answer:
    spreads = analysis.prompt_spreads
    significant = [spread for spread in spreads if spread.test.is_significant]
    widest = max(
        significant or spreads, key=lambda spread: max(spread.accuracies) - min(spread.accuracies)
    )
    figures = (
        f"over {len(widest.cells)} wordings, {analysis.label}'s accuracy on {_place(widest)} runs "
        f"from {min(widest.accuracies):.1f}% to {max(widest.accuracies):.1f}%"
    )
    items = counted(len(widest.cells[0]), "item")
    if significant:
        sentences = [
            f"The wording matters: {figures}, which is more than luck on {items} explains."
        ]
        if others := [_place(spread) for spread in significant if spread is not widest]:
            sentences.append(f"It also matters on {phrases.listed(others)}.")
    else:
        sentences = [
            f"{items} cannot show that the wording matters: {figures}, and luck alone could give "
            "that range."
        ]
    best = next(best for best in analysis.best if best.cell.benchmark is widest.cells[0].benchmark)
    estimate = ACCURACY.estimate([best.cell])
    sentences.append(
        f"“{method_title(best.cell)}” did best there, with {accuracy([best.cell])}. Part of that "
        f"is luck: expect about {best.held_out:.0f}% on new questions, give or take "
        f"{(estimate.high - estimate.low) / 2:.0f} points."
    )
    blocks: list[Block] = [
        spread_table(analysis),
        Sentences(rule_sentences(analysis)),
        notable_wordings_table(analysis),
        *prompt_figure([analysis]),
    ]
    return Answer(joined(sentences), blocks)


def spread_table(analysis: Analysis) -> Table:
    rows: list[Row] = []
    for spread in analysis.prompt_spreads:
        first = spread.cells[0]
        accuracies = spread.accuracies
        figures = (first.chance, min(accuracies), median(accuracies), max(accuracies))
        rows.append(
            [
                benchmark_title(first.benchmark),
                family_title(first),
                f"{len(first):,}",
                *(f"{figure:.1f}" for figure in figures),
                Entry(f"{spread.spread:.1f}{'*' if spread.test.is_significant else ''}"),
            ]
        )
    header = ["Benchmark", "Prompt", "Items", "Chance", "Lowest", "Median", "Highest", "Spread"]
    most = max(len(spread.cells) for spread in analysis.prompt_spreads)
    any_differ = any(spread.test.is_significant for spread in analysis.prompt_spreads)
    note = joined(
        [
            "Spread estimates how far the wordings truly differ, as a standard deviation in "
            "points. It is 0 where luck explains the whole range.",
            "A * marks wordings that differ significantly." if any_differ else "",
            terms_explained([spread.cells[0] for spread in analysis.prompt_spreads], [analysis]),
        ]
    )
    return Table("prompts", f"Accuracy over {most} wordings, %", header, rows, note, labels=2)


def rule_sentences(analysis: Analysis) -> list[str]:
    """Say where calibration, or any later rule, significantly changes the spread of the first."""
    sentences = []
    for spread in analysis.prompt_spreads:
        if spread.change and spread.change.test.is_significant:
            verb = "narrows" if spread.change.test.verdict == Verdict.BETTER else "widens"
            sentences.append(
                f"On {_place(spread)}, that rule significantly {verb} the spread between wordings, "
                f"from {spread.change.spread_before:.1f} to {spread.spread:.1f} points."
            )
    return sentences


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
        benchmark_title(cell.benchmark),
        Entry(name, flags_of(cell)),
        wording_of(analysis, cell),
        phrases.accuracy_entry([cell], mark),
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
        tables.append(_wordings_table("all-wordings", f"Every wording on {_place(spread)}", rows))
    return tables
