"""Write the generated parts of reproduction.md: python docs/generate_reproduction.py [RUN ...]

The table comes from measured.csv, which has the counts of right answers. Name folders of
`zseval reproduce` to add their counts, and their scores to scores/. The findings, the figure and
the table of rules are made from all the scores there, which needs the benchmarks' files.
"""

import contextlib
import io
import sys
from pathlib import Path

import paper_counts
import paper_scores

from zseval.analysis.run.analysis import analyse
from zseval.paper import published
from zseval.paper.study_report import study_report
from zseval.report import phrases
from zseval.report.figures import size
from zseval.report.render.exports import EXPORTS, only
from zseval.report.render.terminal import print_report
from zseval.store.folders import read_runs

PAGE = Path(__file__).with_name("reproduction.md")
FIGURE = Path(__file__).with_name("size.png")
# These need no more requests than the zero-shot prompt does.
FREE_RULES = ("sum", "per-token", "per-char", "per-byte", "length-fit")


def with_part(page, name, text):
    """Replace what stands between a part's two marks."""
    before, opening, rest = page.partition(f"<!-- {name} -->\n")
    _, closing, after = rest.partition("<!-- end -->")
    assert closing, f"{PAGE.name} has no marks for {name}"
    return before + opening + text + closing + after


def findings(report):
    """Give the command, and what it prints before its tables."""
    names = [analysis.info.model.id.partition("/")[2] for analysis in report.analyses]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        print_report(report)
    answer, evidence, *_ = printed.getvalue().split("\n\n")
    command = f"zseval reproduce {' '.join(names)} --figure size.png"
    return f"```console\n$ {command}\n{answer}\n\n{evidence}\n...\n```\n"


def table_of_rules(records):
    header = ["Model", "Calibrated", *(f"`{rule}`" for rule in FREE_RULES)]
    rows = []
    for analysis in analyse(records, rules=["all"], baseline="plain:pmi"):
        changes = {str(one.other.cells[0].method): one for one in analysis.versus_baseline.means}
        calibrated = changes["plain:sum"].base.value
        row = [published.model_title(analysis.info.model.id), phrases.number(calibrated)]
        for rule in FREE_RULES:
            change = changes[f"plain:{rule}"]
            mark = "*" if change.test.is_significant else ""
            row.append(phrases.signed(change.difference.value) + mark)
        rows.append(row)
    return paper_counts.markdown_table(header, rows)


def with_the_studys_results(page):
    """Put in what comes from the scores, and draw the figure."""
    records = paper_scores.whole_runs()
    records.sort(key=lambda record: paper_counts.place_of_model(record.info.model.id))
    analyses = analyse(records)
    paper_counts.check_counts_of(analyses)
    report = study_report(analyses)
    FIGURE.write_bytes(EXPORTS[".png"](only(report, size.NAME)))
    page = with_part(page, "findings", findings(report))
    return with_part(page, "rules", table_of_rules(records))


def current_page():
    return with_part(PAGE.read_text("utf-8"), "counts", paper_counts.table_with_summary())


def main(folders):
    new_records = read_runs(folders) if folders else []
    paper_counts.add(analyse(new_records))
    for record in new_records:
        if not record.info.identity.replay:
            paper_scores.keep(record)
    PAGE.write_text(with_the_studys_results(current_page()), "utf-8")


if __name__ == "__main__":
    main([Path(folder) for folder in sys.argv[1:]])
