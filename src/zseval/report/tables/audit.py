"""The questions to check, as the sentences that follow the answer and as a section of the page."""

from collections.abc import Sequence

from zseval.analysis.audit.questions import Finding, places_in_words
from zseval.report.document import Block, Entry, Row, Section, Table
from zseval.report.phrases import capitalised

FLAGS_TITLE = "Check these questions before you trust the score:"
_MOST_ROWS = 50  # in the table of one finding
_TITLES = {
    "repeats": "Repeated questions",
    "key-position": "One position is right too often",
    "length": "An option's length gives the answer away",
    "unreadable-options": "Options that the tokenizer cannot tell apart",
    "no-question-needed": "Answered without the question",
    "doubtful-keys": "Marked answers that the models doubt",
}


def audit_section(findings: Sequence[Finding]) -> Section:
    """Give a table for each finding, with the questions that it is about."""
    tables: list[Block] = [_table(finding) for finding in findings]
    return Section("audit", "Questions to check", tables)


def _table(finding: Finding) -> Table:
    rows: list[Row] = []
    for question in finding.questions[:_MOST_ROWS]:
        item = question.item
        link = {"benchmark": finding.benchmark, "hash": question.item_hash}
        place = Entry(capitalised(places_in_words([question])), items=link)
        rows.append([place, item.question or item.context, item.options[item.gold]])
    note = finding.message
    if len(finding.questions) > _MOST_ROWS:
        note += f" The first {_MOST_ROWS} are shown; `zseval report --json` lists them all."
    header = ["Where", "Question", "Marked as right"]
    return Table("audit", f"{_TITLES[finding.check]}: {finding.benchmark}", header, rows, note, 3)
