"""The figures, as small panels: a page lays them out to fit a phone, and a file in a grid."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from zseval.analysis.cells import Cell, by_benchmark
from zseval.analysis.contrasts import UNCLEAR, study_effects
from zseval.analysis.records import grouped
from zseval.analysis.summary import Analysis
from zseval.prompts.rules import RULES
from zseval.report.findings import benchmark_title
from zseval.report.tables import cell_name
from zseval.types import LETTERS, Record

# Okabe and Ito's palette. Markers differ too, so that nothing rests on colour alone.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
MARKERS = "osD^vP"
GREY = "#667080"
_VERDICT_STYLES = {
    "helps": (COLOURS[0], COLOURS[0]),
    "hurts": (COLOURS[5], COLOURS[5]),
    UNCLEAR: (GREY, "white"),
}
_FEWEST_IN_A_JOINED_BIN = 10  # emptier bins are drawn, but are too noisy for the line
_SIZE_SUFFIX = re.compile(r"[-_](small|base|medium|large|xx?l|\d+(\.\d+)?[bm])\b.*", re.IGNORECASE)


class Panel(NamedTuple):
    title: str
    draw: Callable[[Axes], None]


class Section(NamedTuple):
    title: str
    caption: str
    panels: list[Panel]


def _style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def _columns(records: Sequence[Record], *keys: str) -> list[list[float]]:
    return [[record[key] for record in records] for key in keys]


def _legend(axes: Axes, columns: int) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=columns, columnspacing=1)


def _shown(analysis: Analysis) -> dict[str, int]:
    """The cells that get a colour, by name: the paper's strategies, or else the first few."""
    cells = [cell for cell in analysis.cells if cell.strategy] or analysis.cells
    names = list(dict.fromkeys(cell.name for cell in cells))[: len(COLOURS)]
    return {name: index for index, name in enumerate(names)}


def _extent(records: Sequence[Record]) -> tuple[float, float]:
    ends = [record[key] for record in records for key in ("ci_low", "ci_high", "chance")]
    return min(ends), max(ends)


def _accuracy(records: Sequence[Record], shown: dict[str, int], span: float, axes: Axes) -> None:
    values, low, high = _columns(records, "accuracy", "ci_low", "ci_high")
    for row, record in enumerate(records):
        style = _style(shown[cell_name(record)])
        axes.hlines(row, low[row], high[row], style["color"], linewidth=2)
        axes.plot(values[row], row, **style)
        axes.annotate(
            f"{values[row]:.1f}",
            (values[row], row),
            (0, 6),
            textcoords="offset points",
            ha="center",
        )
    axes.axvline(records[0]["chance"], color=GREY, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(records)), [cell_name(record) for record in records])
    axes.set(ylim=(len(records) - 0.5, -0.8), xlabel="accuracy (%)")
    left = max(-2, min(sum(_extent(records)) / 2 - span / 2, 102 - span))
    axes.set_xlim(left, left + span)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))


def _forest(records: Sequence[Record], limits: tuple[float, float], axes: Axes) -> None:
    axes.axvline(0, color=GREY, linewidth=1)
    for row, record in enumerate(records):
        colour, fill = _VERDICT_STYLES[record["verdict"]]
        axes.hlines(row, record["ci_low"], record["ci_high"], colour, linewidth=2)
        axes.plot(record["points"], row, "o", color=colour, markerfacecolor=fill)
    axes.set_yticks(range(len(records)), [benchmark_title(r["benchmark"])[:20] for r in records])
    axes.set(ylim=(len(records) - 0.5, -0.5), xlim=limits, xlabel="points")


def _bias(cells: list[Cell], shown: dict[str, int], axes: Axes) -> None:
    def shares(cell: Cell, side: str) -> list[float]:
        bias = cell.bias()[side]
        return [*bias["positions"], bias["shortest"]]

    gold = shares(cells[0], "gold")
    places, width = np.arange(len(gold)), 0.8 / len(cells)
    for at, cell in enumerate(cells):
        colour = _style(shown[cell.name])["color"]
        axes.bar(
            places - 0.4 + width * (at + 0.5),
            shares(cell, "predicted"),
            width,
            color=colour,
            label=cell.name,
        )
    axes.hlines(gold, places - 0.45, places + 0.45, "black", linewidth=1.5, label="gold")
    axes.set_xticks(places, [*LETTERS[: len(gold) - 1], "shortest"])
    axes.set(ylabel="% of items")
    _legend(axes, 5 if cells[0].strategy else 2)


def _reliability(cells: list[Cell], shown: dict[str, int], axes: Axes) -> None:
    axes.plot([0, 100], [0, 100], color=GREY, linestyle="--", linewidth=1)
    for cell in cells:
        confidence, right, counts = np.array(cell.reliability()).T
        style = _style(shown[cell.name])
        joined = counts >= _FEWEST_IN_A_JOINED_BIN
        line = (100 * confidence[joined], 100 * right[joined])
        axes.plot(*line, **style, markersize=3, linewidth=1, label=cell.name)
        axes.scatter(100 * confidence, 100 * right, 5 + 90 * counts / counts.sum(), **style)
    axes.set(xlabel="confidence (%)", ylabel="correct (%)", xlim=(0, 104), ylim=(-4, 104))
    _legend(axes, 4 if cells[0].strategy else 2)


def accuracy_sections(analysis: Analysis) -> list[Section]:
    shown = _shown(analysis)
    records = [r for r in analysis.results_and_means if cell_name(r) in shown]
    benchmarks = grouped(records, "benchmark")
    # One scale for all panels, so that a small difference looks small.
    span = 4 + max(high - low for low, high in map(_extent, benchmarks.values()))
    panels = [
        Panel(benchmark_title(name), partial(_accuracy, own, shown, span))
        for (name,), own in benchmarks.items()
    ]
    return [
        Section(
            "Accuracy by strategy", "Lines are 95% intervals. The dashed line is chance.", panels
        )
    ]


def effect_sections(analysis: Analysis) -> list[Section]:
    records = analysis.effects.effects + analysis.effects.means
    if not records:
        return []
    limits = (
        min(0, *(r["ci_low"] for r in records)) - 1,
        max(0, *(r["ci_high"] for r in records)) + 1,
    )
    panels = [
        Panel(analysis.study.effect(effect).title, partial(_forest, own, limits))
        for (effect,), own in grouped(records, "effect").items()
    ]
    caption = "Lines are unadjusted 95% intervals. A filled point is clear after Holm's correction."
    return [Section("Effects", caption, panels)]


def diagnostic_sections(analysis: Analysis) -> list[Section]:
    shown = _shown(analysis)

    def panels(draw: Callable[..., None], cells: list[Cell]) -> list[Panel]:
        return [
            Panel(benchmark_title(n), partial(draw, own, shown))
            for n, own in by_benchmark(cells).items()
        ]

    cells = [cell for cell in analysis.cells if cell.name in shown]
    sections = [
        Section(
            "Position and length bias",
            "How often each position, and the shortest option, is predicted. Black marks gold.",
            panels(_bias, cells),
        ),
        Section(
            "Reliability",
            "Ten bins; a larger point has more items. Below the diagonal is overconfident.",
            panels(_reliability, [cell for cell in cells if RULES[cell.rule].gives_logprobs]),
        ),
    ]
    return [section for section in sections if section.panels]


def _curves(lines: Mapping[tuple[str, ...], Sequence[Record]], x: str, y: str, axes: Axes) -> None:
    for index, (name, records) in enumerate(lines.items()):
        records = sorted(records, key=lambda record: record[x])
        places, values, low, high = _columns(records, x, y, "ci_low", "ci_high")
        style = _style(index)
        axes.plot(places, values, **style, markersize=4, label=" ".join(name).strip())
        axes.vlines(places, low, high, style["color"], alpha=0.5)
    _legend(axes, 4 if max(len("".join(name)) for name in lines) < 8 else 2)


def _by_size(records: Sequence[Record], axes: Axes) -> None:
    axes.axhline(0, color=GREY, linewidth=1)
    _curves(grouped(records, "family"), "parameters", "points", axes)
    axes.set(xscale="log", xlabel="parameters", ylabel="points")
    sizes = [record["parameters"] for record in records]
    axes.set_xticks(
        sorted({float(f"{size:.2g}") for size in np.geomspace(min(sizes), max(sizes), 4)})
    )
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())


def _by_step(records: Sequence[Record], axes: Axes) -> None:
    axes.axhline(records[0]["chance"], color=GREY, linestyle="--", linewidth=1)
    _curves(grouped(records, "series", "cell"), "step", "accuracy", axes)
    axes.set(xlabel="training step", ylabel="accuracy (%)")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _family(model: Record) -> str:
    """GPT-2's sizes are one family; T5 and Flan-T5, though one architecture, are two."""
    return (
        _SIZE_SUFFIX.sub("", model["id"].rpartition("/")[2])
        if model["revision"]
        else model["family"]
    )


def _size_section(analyses: Sequence[Analysis]) -> Section:
    sized = [a for a in analyses if a.info["step"] is None and a.info["model"]["parameters"]]
    shared = [name for name in analyses[0].benchmarks if all(name in a.benchmarks for a in sized)]
    records = []
    for analysis in sized if len(sized) > 1 else ():
        effects, means = study_effects(
            analysis.study, [c for c in analysis.cells if c.benchmark in shared], len(shared)
        )
        model = analysis.info["model"]
        placed = {"family": _family(model), "parameters": model["parameters"]}
        records += [{**record, **placed} for record in means or effects]
    panels = [
        Panel(analyses[0].study.effect(e).title, partial(_by_size, own))
        for (e,), own in grouped(records, "effect").items()
    ]
    caption = (
        f"The mean over {', '.join(map(benchmark_title, shared))}, with unadjusted 95% intervals."
    )
    return Section("Effects against model size", caption, panels)


def _learning_section(analyses: Sequence[Analysis]) -> Section:
    stepped = [analysis for analysis in analyses if analysis.info["step"] is not None]
    series = [analysis.label.rpartition("/")[0] for analysis in stepped]
    records = [
        {
            **record,
            "step": a.info["step"],
            "cell": cell_name(record),
            "series": name * (len(set(series)) > 1),
        }
        for a, name in zip(stepped, series, strict=True)
        for record in a.results_and_means
        if len(stepped) > 1 and cell_name(record) in _shown(a)
    ]
    panels = [
        Panel(benchmark_title(n), partial(_by_step, own))
        for (n,), own in grouped(records, "benchmark").items()
    ]
    return Section("Learning curves", "Bars are 95% intervals. The dashed line is chance.", panels)


def across_model_sections(analyses: Sequence[Analysis]) -> list[Section]:
    return [
        section
        for section in (_learning_section(analyses), _size_section(analyses))
        if section.panels
    ]
