"""measured.csv: the counts of right answers in the paper's cells, beside its accuracies."""

import csv
from pathlib import Path

from zseval.paper import published
from zseval.prompts import strategies
from zseval.tasks.catalog import PAPER_FIVE

COUNTS = Path(__file__).with_name("measured.csv")
PUBLISHED = Path(published.__file__).with_name("published.csv")
STRATEGIES = [strategy.name for strategy in strategies.STRATEGIES]
ORDINARY, REPLAY = "ordinary", "as-published"
FAMILY_OWNERS = ("openai-community", "google-t5", "google")  # of GPT-2, T5 and Flan-T5


def _read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def _key_of(row):
    return row["model"], row["benchmark"], row["scoring"]


def place_of_model(model):
    family = FAMILY_OWNERS.index(model.partition("/")[0])
    return family, published.paper_models().index(model)


def _place_of_row(row):
    model, benchmark, scoring = _key_of(row)
    return place_of_model(model), PAPER_FIVE.index(benchmark), scoring == REPLAY


def _rows_of(analyses):
    rows = []
    for analysis in analyses:
        assert published.is_published(analysis), f"{analysis.label} is no run of the paper's"
        for benchmark, cells in analysis.cells_by_benchmark.items():
            row = {
                "model": analysis.info.model.id,
                "benchmark": benchmark,
                "scoring": REPLAY if analysis.info.identity.replay else ORDINARY,
                "items": str(len(cells[0])),
            }
            counts = {cell.strategy.name: str(int(cell.correct.sum())) for cell in cells}
            rows.append(row | counts)
    return rows


def add(analyses):
    latest_rows = {_key_of(row): row for row in _read_rows(COUNTS) + _rows_of(analyses)}
    with COUNTS.open("w", encoding="utf-8", newline="") as file:
        columns = ["model", "benchmark", "scoring", "items", *STRATEGIES]
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(latest_rows.values(), key=_place_of_row))


def check_counts_of(analyses):
    stored_rows = _read_rows(COUNTS)
    for row in _rows_of(analyses):
        assert row in stored_rows, f"The kept scores give other counts than measured.csv: {row}"


def _gaps(model, scoring):
    """Give each measured accuracy minus the published one, by benchmark and strategy."""
    papers_rows = {row["benchmark"]: row for row in _read_rows(PUBLISHED) if row["model"] == model}
    gaps = {}
    for row in _read_rows(COUNTS):
        if row["model"] == model and row["scoring"] == scoring:
            for strategy in STRATEGIES:
                theirs = float(papers_rows[row["benchmark"]][strategy])
                ours = 100 * int(row[strategy]) / int(row["items"])
                gaps[row["benchmark"], strategy] = published.difference(ours, theirs)
    return gaps


def _exact_of_tried(gaps):
    return f"{list(gaps.values()).count(0)} of {len(gaps)}" if gaps else ""


def markdown_table(header, rows):
    lines = [f"| {' | '.join(entries)} |" for entries in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines) + "\n"


def table_with_summary():
    rows = []
    tried_count = exact_count = 0
    for model in dict.fromkeys(row["model"] for row in _read_rows(COUNTS)):
        ordinary, replayed = _gaps(model, ORDINARY), _gaps(model, REPLAY)
        tried_count += len(ordinary | replayed)
        exact_cells = {cell for gaps in (ordinary, replayed) for cell in gaps if gaps[cell] == 0}
        exact_count += len(exact_cells)
        largest_gap = f"{max(map(abs, ordinary.values())):.1f}"
        title = published.model_title(model)
        exact = [_exact_of_tried(ordinary), _exact_of_tried(replayed), str(len(exact_cells))]
        rows.append([title, largest_gap, *exact])
    summary = (
        f"Of the paper's {len(_read_rows(PUBLISHED)) * len(STRATEGIES)} accuracies, {tried_count} "
        f"have been tried, and {exact_count} come back exactly, in an ordinary run or a replay."
    )
    header = ["Model", "Largest gap, points", "Exact", "Exact in a replay", "In either"]
    return f"{summary}\n\n{markdown_table(header, rows)}"
