"""The report of `zseval reproduce`: the paper's findings first, and its figures beside ours."""

from collections.abc import Sequence
from dataclasses import replace

from zseval.analysis.run.analysis import Analysis
from zseval.analysis.study.sizes import ModelFamily, model_families
from zseval.names import in_words
from zseval.paper import published
from zseval.paper.findings import PaperFinding, Support, findings
from zseval.report import phrases
from zseval.report.document import Report, Section, Sentences
from zseval.report.figures import size
from zseval.report.reports import run_report
from zseval.tasks.catalog import PAPER_FIVE


def _answer(found: Sequence[PaperFinding], families: Sequence[ModelFamily]) -> str:
    model_count = sum(len(family.models) for family in families)
    titles = [title for family in families for title in phrases.titles(family.benchmarks)]
    runs = f"On {in_words(dict.fromkeys(titles))}, these {model_count} models"
    claims = [f"that {finding.claim}" for finding in found if finding.support is Support.FULL]
    if not claims:
        return f"{runs} fully support none of the paper's three findings."
    if len(claims) == len(found):
        return f"{runs} fully support all three of the paper's findings."
    return f"{runs} fully support {len(claims)} of the paper's three findings: {'; '.join(claims)}."


def _too_few_benchmarks(families: Sequence[ModelFamily]) -> str:
    if all(len(family.benchmarks) == len(PAPER_FIVE) for family in families):
        return ""
    return "To test the findings as the paper did, run all five benchmarks."


def _in_a_line(finding: PaperFinding) -> str:
    return f"{finding.support.value}: {finding.claim}. {finding.evidence}"


def study_report(analyses: Sequence[Analysis]) -> Report:
    """Report on the paper's runs. A folder that also holds other runs gets the usual report."""
    usual = run_report(analyses)
    if not all(map(published.is_published, analyses)):
        return usual
    table = published.table_beside_published(analyses)
    families = model_families(analyses)
    if sum(len(family.models) for family in families) < 2:
        return replace(usual, lead=[*usual.lead, table])

    found = findings(families)
    titled = [family._replace(name=published.model_title(family.name)) for family in families]
    figures = size.size_figure(titled, published.published_gain)
    sections = [
        Section("published", "Measured beside published", [table], is_summary=True),
        Section("models", "Which model is better", [Sentences([usual.answer]), *usual.lead]),
        *(section for section in usual.sections if section.name != size.NAME),
    ]
    return replace(
        usual,
        answer=phrases.joined([_answer(found, families), _too_few_benchmarks(families)]),
        lead=[Sentences([_in_a_line(finding) for finding in found]), *figures],
        sections=sections,
    )
