"""Tables, figures and per-item predictions as files. A user's text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from zseval.analysis.summary import Analysis
from zseval.errors import InputError
from zseval.report import tables
from zseval.report.findings import caveats
from zseval.report.html import as_html
from zseval.types import Record

Writer = Callable[[Sequence[Analysis]], bytes]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&$~#]")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # arguments, after a row's end
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def _csv(records: Sequence[Record]) -> bytes:
    def inert(value: object) -> object:
        is_formula = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
        return f"'{value}" if is_formula else value

    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows({key: inert(value) for key, value in record.items()} for record in records)
    # Without the byte-order mark, Excel misreads all but ASCII.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def _json_lines(records: Sequence[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _parquet(records: Sequence[Record]) -> bytes:
    output = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), output)
    return output.getvalue()


def _tables(analyses: Sequence[Analysis]) -> Iterator[tables.Table]:
    """Each table on single lines, under a title that names its model."""

    def one_line(cell: str) -> str:
        main, *details = cell.splitlines() or [""]
        return f"{main} ({' '.join(details)})" if details else main

    if tables.has_suite(analyses):
        table = tables.headline_table(analyses)
        yield table._replace(header=list(map(one_line, table.header)))
    for analysis in analyses:
        grids = tables.grid_tables(analysis) + tables.spread_tables(analysis)
        for table in (
            *tables.accuracy_tables(analysis),
            *(grids if tables.is_grid(analysis) else ()),
            *tables.group_tables(analysis),
            *tables.effect_tables("Effects", analysis.effects),
            *tables.baseline_tables(analysis),
        ):
            yield table._replace(
                title=one_line(f"{analysis.label}: {table.title}"),
                rows=[[one_line(cell) for cell in row] for row in table.rows],
                note=" ".join([table.note, *caveats(analysis)]),
            )


def _markdown(analyses: Sequence[Analysis]) -> bytes:
    def escape(text: str) -> str:
        return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", text)

    lines = []
    for table in _tables(analyses):
        rule = ["---" if at < table.labels else "---:" for at in range(len(table.header))]
        rows = [f"| {' | '.join(map(escape, row))} |" for row in (table.header, rule, *table.rows)]
        lines += [f"### {escape(table.title)}", "", *rows, "", escape(table.note), ""]
    return "\n".join(lines).encode()


def _latex(analyses: Sequence[Analysis]) -> bytes:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    for table in _tables(analyses):
        columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
        lines += [
            r"\begin{table}\centering\footnotesize",
            rf"\caption{{{f'{table.title}. {table.note}'.translate(_LATEX_ESCAPES)}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines).encode()


def _figures(as_pdf: bool) -> Writer:
    def write(analyses: Sequence[Analysis]) -> bytes:
        from zseval.report import drawing, figures  # matplotlib is slow to import

        kinds = (figures.accuracy_sections, figures.effect_sections, figures.diagnostic_sections)
        sections = figures.across_model_sections(analyses) + [
            section._replace(title=f"{analysis.label}: {section.title}")
            for analysis in analyses
            for kind in kinds
            for section in kind(analysis)
        ]
        return drawing.as_pdf(sections) if as_pdf else drawing.as_png(sections)

    return write


def _predictions(analyses: Sequence[Analysis]) -> list[Record]:
    return [
        {
            **cell.key,
            **{key: item[key] for key in ("item", "id", "group", "context", "question", "gold")},
            "prediction": prediction,
            "correct": prediction == item["gold"],
            "tie": tie,
            "gold_text": item["options"][item["gold"]],
            "prediction_text": item["options"][prediction],
            "results": results[: len(item["options"])],
        }
        for analysis in analyses
        for cell in analysis.cells
        for item, prediction, tie, results in zip(
            cell.items.to_pylist(),
            cell.predictions.tolist(),
            cell.tied.tolist(),
            cell.results.tolist(),
            strict=True,
        )
    ]


EXPORTS: dict[str, Writer] = {
    ".csv": lambda analyses: _csv([result for a in analyses for result in a.results]),
    ".md": _markdown,
    ".tex": _latex,
    ".pdf": _figures(as_pdf=True),
    ".png": _figures(as_pdf=False),
    ".html": as_html,
}
ITEM_EXPORTS: dict[str, Writer] = {
    ".csv": lambda analyses: _csv(_predictions(analyses)),
    ".jsonl": lambda analyses: _json_lines(_predictions(analyses)),
    ".parquet": lambda analyses: _parquet(_predictions(analyses)),
}


def writer_for(path: Path, writers: Mapping[str, Writer]) -> Writer:
    if path.suffix.lower() not in writers:
        raise InputError(
            f"Cannot write {path.name}. End its name with one of {', '.join(writers)}."
        )
    return writers[path.suffix.lower()]
