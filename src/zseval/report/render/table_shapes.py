"""Ways to make a table smaller, for LaTeX and the terminal, which cannot scroll."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from zseval.kinds.cell import Cell
from zseval.report.document import Entry, Table
from zseval.report.vocabulary import method_with_shots

INTERVAL = re.compile(r"[+-]?\d[\d.,e+]* to [+-]?\d[\d.,e+]*")


def without_details(table: Table, cells_in_caption: Sequence[Cell]) -> Table:
    """Drop the methods that the caption names, and what a brief table says below its labels."""
    in_caption = {(c.benchmark.title, method_with_shots([c])) for c in cells_in_caption}

    def trimmed(entry: Entry, column: int) -> Entry:
        is_brief_label = table.brief and column < table.labels
        if is_brief_label or (entry.text, entry.detail) in in_caption:
            return entry._replace(detail="")
        return entry

    rows = []
    for row in table.entries:
        rows.append([trimmed(entry, column) for column, entry in enumerate(row)])
    return replace(table, header=rows[0], rows=rows[1:])


def upright(table: Table) -> Table:
    """Swap a table's rows and columns, if it is wider than it is high."""
    if table.labels != 1 or len(table.header) <= len(table.rows) + 1:
        return table
    header, *rows = zip(*table.entries, strict=True)
    labelled_rows = []
    for heading, *figures in rows:
        label = f"{heading.text} ({heading.detail})" if heading.detail else heading.text
        labelled_rows.append([Entry(label), *figures])
    return replace(table, header=["", *header[1:]], rows=labelled_rows, minor=())


def apart_from_intervals(table: Table) -> tuple[Table, Table | None]:
    """Split a table into one of its figures and, if they have any, one of their intervals."""
    header, *rows = table.entries

    def interval_of(entry: Entry) -> str:
        return entry.detail if INTERVAL.fullmatch(entry.detail) else ""

    figure_rows = []
    for row in rows:
        figure_rows.append([e._replace(detail="") if interval_of(e) else e for e in row])
    figures = replace(table, rows=figure_rows)

    labels = table.labels
    columns = [c for c in range(labels, len(header)) if any(interval_of(row[c]) for row in rows)]
    if not columns:
        return figures, None
    interval_rows = []
    for row in rows:
        if any(interval_of(row[column]) for column in columns):
            names = [Entry(entry.text) for entry in row[:labels]]
            interval_rows.append([*names, *(Entry(interval_of(row[c]) or "-") for c in columns)])
    interval_header = [*header[:labels], *(header[column] for column in columns)]
    name = f"{table.name}-intervals"
    return figures, Table(name, table.title, interval_header, interval_rows, labels=labels)


def renamed(table: Table, short_names: Mapping[str, str]) -> Table:
    """Put a short name in place of each entry that has one."""
    rows = []
    for row in table.entries:
        rows.append([entry._replace(text=short_names.get(entry.text, entry.text)) for entry in row])
    return replace(table, header=rows[0], rows=rows[1:])
