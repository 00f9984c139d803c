"""Write the table of reproduction.md from measured.csv, which has the counts of right answers.

An entry such as 62.1% is from a run of which only the rounded figure was kept, and two counts fit.
Any folders of `zseval reproduce` that you name are put into measured.csv first.
"""

import csv
import re
import sys
from pathlib import Path

import zseval
from zseval.paper import published
from zseval.tasks.catalog import PAPER_FIVE

COUNTS = Path(__file__).with_name("measured.csv")
PAGE = Path(__file__).with_name("reproduction.md")
PUBLISHED = Path(published.__file__).with_name("published.csv")
GENERATED_PART = re.compile(r"(<!-- generated from measured.csv -->\n).*(<!-- end -->)", re.DOTALL)
STRATEGIES = ("ZS", "CA", "PE", "FULL")
REPLAY = "as-published"
FAMILY_OWNERS = ("openai-community", "google-t5", "google")  # of GPT-2, T5 and Flan-T5


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def key_of(row):
    return row["model"], row["benchmark"], row["scoring"]


def place_in_the_paper(row):
    model, benchmark, scoring = key_of(row)
    family = FAMILY_OWNERS.index(model.partition("/")[0])
    size = published.paper_models().index(model)
    return family, size, PAPER_FIVE.index(benchmark), scoring == REPLAY


def rows_of_run(folder):
    run = zseval.load_run(folder)
    rows = {}
    for result in run.results:
        row = rows.setdefault(result["benchmark"], {})
        row["model"] = run.info["model"]["id"]
        row["benchmark"] = result["benchmark"]
        row["scoring"] = REPLAY if run.info["replay"] else "ordinary"
        row["items"] = result["n"]
        row[result["strategy"]] = result["correct"]
    return list(rows.values())


def add_runs(folders):
    rows = read_rows(COUNTS)
    for folder in folders:
        rows += rows_of_run(folder)
    latest_rows = {key_of(row): row for row in rows}.values()
    with COUNTS.open("w", encoding="utf-8", newline="") as file:
        columns = ["model", "benchmark", "scoring", "items", *STRATEGIES]
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(latest_rows, key=place_in_the_paper))


def accuracy_of(row, strategy):
    if row[strategy].endswith("%"):
        return float(row[strategy].removesuffix("%"))
    return 100 * int(row[strategy]) / int(row["items"])


def table_with_summary():
    papers_rows = {(row["model"], row["benchmark"]): row for row in read_rows(PUBLISHED)}
    lines = ["| Model | Benchmark | ZS | CA | PE | FULL |", "|---|---|---|---|---|---|"]
    tried, exact = set(), set()
    for row in read_rows(COUNTS):
        model, benchmark, scoring = key_of(row)
        entries = [published.model_title(model), benchmark]
        if scoring == REPLAY:
            entries = ["", f"{benchmark}, `--as-published`"]
        for strategy in STRATEGIES:
            ours = accuracy_of(row, strategy)
            theirs = float(papers_rows[model, benchmark][strategy])
            tried.add((model, benchmark, strategy))
            if published.difference(ours, theirs) == 0:
                exact.add((model, benchmark, strategy))
                entries.append(f"**{ours:.1f}**")
            else:
                entries.append(f"{ours:.1f} ({theirs:.1f})")
        lines.append(f"| {' | '.join(entries)} |")
    summary = (
        f"Of the {len(papers_rows) * len(STRATEGIES)} accuracies, {len(tried)} have been tried, "
        f"and {len(exact)} come back exactly, in an ordinary run or with `--as-published`."
    )
    return "\n".join([summary, "", *lines, ""])


def current_page():
    return GENERATED_PART.sub(rf"\g<1>{table_with_summary()}\g<2>", PAGE.read_text("utf-8"))


if __name__ == "__main__":
    add_runs(sys.argv[1:])
    PAGE.write_text(current_page(), "utf-8")
