"""The table of an ablation: a row for each recipe, the best first."""

from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.systems import System
from zseval.analysis.summaries.summary import Summary
from zseval.kinds.measure import ACCURACY
from zseval.report.document import Entry, Row, Table
from zseval.report.phrases import capitalised, items_of, joined, number, significance_note
from zseval.report.tables.entries import change_entry, without_empty_columns
from zseval.report.tables.systems import BOLD_MEANS, TabledFigure, marks_of, summary_figures
from zseval.report.vocabulary import measures_explained


def ranking_summary(comparison: Comparison) -> Summary:
    """Pick the summary in which most systems are significantly behind the best."""
    return max(
        comparison.summaries,
        key=lambda summary: len(comparison.standing(summary.measure, summary.columns).behind),
    )


def _mean_and_spread(recipe: System, figure: TabledFigure, mark: str) -> Entry:
    if not recipe.has(figure.measure, figure.columns):
        return Entry("-")
    result = recipe.result(figure.measure, figure.columns)
    text = number(result.value, figure.measure.decimals)
    if len(recipe.runs) > 1:
        text += f" ± {number(result.seed_deviation, figure.measure.decimals)}"
    return Entry(text, mark=mark)


def recipes_tables(comparison: Comparison) -> list[Table]:
    if not comparison.summaries:
        return []
    leading = ranking_summary(comparison)
    standing = comparison.standing(leading.measure, leading.columns)
    if not standing.best:
        return []
    base, best = comparison.systems[0], standing.best[0]
    rivals = list(dict.fromkeys([base, best]))
    figures = summary_figures(comparison)
    marks = [marks_of(comparison, figure) for figure in figures]

    rows: list[Row] = []
    changes = []
    unranked = [recipe for recipe in comparison.systems if recipe not in standing.ranked]
    for recipe in standing.ranked + unranked:
        row: Row = [recipe.name, str(len(recipe.runs))]
        row.append("-" if recipe.step is None else f"{recipe.step:,}")
        for figure, of_figure in zip(figures, marks, strict=True):
            row.append(_mean_and_spread(recipe, figure, of_figure.get(recipe, "")))
        for rival in rivals:
            change = comparison.change_from(rival, recipe, leading.measure, leading.columns)
            row.append("" if recipe is rival else change_entry(change))
            changes += [change] if change else []
        rows.append(row)
    header: Row = ["Recipe", "Seeds", "Step", *(figure.heading for figure in figures)]
    change_heading = f"Change in {leading.measure.title} from"
    header += [Entry(change_heading, rival.name) for rival in rivals]
    header, rows = without_empty_columns(header, rows)

    cells = [column.first for column in comparison.shared_columns]
    unit = "in points of accuracy" if leading.measure is ACCURACY else f"in {leading.measure.title}"
    note = joined(
        [
            "Each figure is a mean over the seeds, ± the standard deviation between them.",
            f"{capitalised(leading.scope)}: {items_of(leading.cells)}.",
            f"Changes are {unit} there." if changes else "",
            "Paired changes are of the seeds that both have." if base.paired_seeds else "",
            significance_note([change.test for change in changes]),
            measures_explained([figure.measure for figure in figures], cells),
        ]
    )
    title = "Each recipe, the best first"
    return [
        Table(
            "recipes",
            title,
            header,
            rows,
            note,
            level=comparison.level,
            bold_means=BOLD_MEANS,
            measured=cells,
        )
    ]
