"""One model's accuracy under each way of asking."""

from collections.abc import Sequence

from zseval.analysis.run.analysis import Analysis
from zseval.kinds.cell import Cell, item_count, mean_chance
from zseval.report import phrases
from zseval.report.document import BEST, Entry, Row, Table
from zseval.report.phrases import joined
from zseval.report.tables.entries import accuracy_entry, points_entry
from zseval.report.vocabulary import flags_of, method_title, terms_explained

SIDE_BY_SIDE = 4  # methods that fit beside each other on a phone


def _facts(cells: Sequence[Cell]) -> Row:
    return [phrases.benchmark_name(cells), f"{item_count(cells):,}", f"{mean_chance(cells):.1f}"]


def methods_table(analysis: Analysis) -> Table:
    """Show every method if they are few, and otherwise each benchmark's first and best."""
    titles = list(dict.fromkeys(method_title(cell) for cell in analysis.accuracy_cells))
    if len(titles) > SIDE_BY_SIDE:
        return _first_and_best_table(analysis)
    rows = []
    for cells, best in zip(analysis.cells_by_benchmark.values(), analysis.best, strict=True):
        winners = [best.cell, *best.tied_with]
        entries = {
            method_title(cell): accuracy_entry([cell], BEST if cell in winners else "")
            for cell in cells
        }
        rows.append([*_facts(cells[:1]), *(entries.get(title, "-") for title in titles)])
    if analysis.means:
        entries = {
            method_title(cells[0]): accuracy_entry(cells) for cells in analysis.means.values()
        }
        rows.append(
            [*_facts(analysis.accuracy_headlines), *(entries.get(title, "-") for title in titles)]
        )
    header = ["Benchmark", "Items", "Chance", *titles]
    note = terms_explained(analysis.accuracy_cells, [analysis])
    return Table(
        "best", "Accuracy, %", header, rows, note, brief=True, measured=analysis.accuracy_headlines
    )


def _first_and_best_table(analysis: Analysis) -> Table:
    rows = []
    for first, best in zip(analysis.accuracy_headlines, analysis.best, strict=True):
        name = method_title(best.cell)
        if best.tied_with:
            name += f" ({len(best.tied_with)} more tied)"
        title, items, chance = _facts([first])
        rows.append(
            [
                title,
                Entry(name, flags_of(best.cell)),
                items,
                chance,
                accuracy_entry([first]),
                accuracy_entry([best.cell], BEST),
                points_entry(best.gain.test) if best.gain else "-",
                f"{best.held_out:.0f}" if best.candidates > SIDE_BY_SIDE else "-",
            ]
        )
    first_methods = {method_title(cell) for cell in analysis.accuracy_headlines}
    first_title = first_methods.pop() if len(first_methods) == 1 else "First method"
    header = ["Benchmark", "Best method", "Items", "Chance", first_title, "Best", "Gain", "Expect"]
    shown = [*analysis.accuracy_headlines, *(best.cell for best in analysis.best)]
    note = joined(
        [
            "The best of many methods is partly luck, so Expect is what it should get on new "
            "questions.",
            phrases.significance_note([best.gain.test for best in analysis.best if best.gain]),
            terms_explained(shown, [analysis]),
        ]
    )
    return Table(
        "best",
        "Accuracy, %",
        header,
        rows,
        note,
        labels=2,
        brief=True,
        measured=analysis.accuracy_headlines,
    )
